//! The key with which a manager authorises a `heddle task` order to a job's application master.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, Mac};
use model::records::random_bytes;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::token::Credentials;

const KEY_NAME: &[u8] = b"heddle.job.key";

/// A secret that a job's AM and the RMs share, because it travels in the AM's credentials. The AM gives each
/// caller a challenge. An RM signs the challenge only for a user who may modify the application.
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

    /// Signs an order. The signature is valid only for this order, on the connection that got this challenge.
    pub fn permit(&self, challenge: &str, order: &str) -> String {
        let signer = Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        let signer = signer.chain_update(schema::encode_oldest(&(challenge, order)));
        URL_SAFE_NO_PAD.encode(signer.finalize().into_bytes())
    }

    pub fn accepts(&self, permit: &str, challenge: &str, order: &str) -> bool {
        self.permit(challenge, order).as_bytes().ct_eq(permit.as_bytes()).into()
    }
}
