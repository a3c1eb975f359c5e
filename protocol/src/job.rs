//! What `heddle run` jobs need from RMs and agents: a place for their files, and permits for `heddle task`.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::records::{LocalResource, LocalResourceKind, ResourceUrl, Visibility};
use crate::token::{Credentials, random_bytes};

/// The scheme of a resource in its application's upload: `upload:/OFFSET/NAME`, of the resource's size. The URL
/// names no application, so that no container can ask for another's.
pub const UPLOAD_SCHEME: &str = "upload";
/// The most that one request adds to an upload.
pub const UPLOAD_PIECE_BYTES: usize = 1 << 20;

const KEY_NAME: &[u8] = b"heddle.job.key";

impl LocalResource {
    /// `name` decides by its suffix how an archive is unpacked.
    pub fn uploaded(offset: usize, size: usize, name: &str, kind: LocalResourceKind) -> Self {
        let (scheme, path) = (UPLOAD_SCHEME.to_owned(), format!("/{offset}/{name}"));
        Self {
            url: ResourceUrl { scheme, path, ..ResourceUrl::default() },
            kind,
            visibility: Visibility::Application,
            size: size.try_into().unwrap_or(i64::MAX),
            modified: 0,
            pattern: None,
        }
    }

    /// The offset and length of an uploaded resource.
    pub fn place_in_upload(&self) -> Option<(u64, u64)> {
        let offset = self.url.path.split('/').nth(1)?.parse().ok()?;
        Some((offset, self.size.try_into().ok()?))
    }
}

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
        let signer = signer.chain_update(codec::encode_oldest(&(challenge, order)));
        URL_SAFE_NO_PAD.encode(signer.finalize().into_bytes())
    }

    pub fn accepts(&self, permit: &str, challenge: &str, order: &str) -> bool {
        self.permit(challenge, order).as_bytes().ct_eq(permit.as_bytes()).into()
    }
}
