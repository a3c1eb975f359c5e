//! The key with which managers permit a `heddle task` order to a job's application master.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, Mac};
use model::records::random_bytes;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::token::Credentials;

const KEY_NAME: &[u8] = b"heddle.job.key";

/// Known to a job's AM and to the RMs, since it travels among the AM's credentials. The AM sets each caller a
/// challenge, and an RM signs it only for someone who may modify the application.
#[derive(Clone)]
pub struct JobKey(Vec<u8>);

impl JobKey {
    pub fn add_new_to(credentials: &mut Credentials) {
        credentials.secrets.insert(KEY_NAME.into(), random_bytes::<32>().into());
    }

    pub fn find_in(credentials: &Credentials) -> Option<Self> {
        credentials.secrets.get(KEY_NAME).cloned().map(Self)
    }

    pub fn new_challenge() -> String {
        URL_SAFE_NO_PAD.encode(random_bytes::<18>())
    }

    /// Good for this order alone, on the connection that was set this challenge.
    pub fn permit(&self, challenge: &str, order: &str) -> String {
        let signer = Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        let signer = signer.chain_update(schema::encode_oldest(&(challenge, order)));
        URL_SAFE_NO_PAD.encode(signer.finalize().into_bytes())
    }

    pub fn accepts(&self, permit: &str, challenge: &str, order: &str) -> bool {
        self.permit(challenge, order).as_bytes().ct_eq(permit.as_bytes()).into()
    }
}
