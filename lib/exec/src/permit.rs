//! Derives a session's permit from a node's signing key.

use model::exec::{SessionPermit, SessionRequest};
use model::records::{SigningKey, random_bytes};

/// What makes a permit good for only one connection.
#[derive(Clone, Copy)]
pub(crate) struct Occasion {
    pub(crate) challenge: [u8; 16],
    pub(crate) salt: [u8; 16],
}

impl Occasion {
    pub(crate) fn key(self, node_key: &SigningKey) -> Vec<u8> {
        node_key.derived_for(b"session keys").sign(&[self.challenge, self.salt].concat())
    }

    pub(crate) fn signature(self, node_key: &SigningKey, request: &SessionRequest) -> Vec<u8> {
        let signed = schema::encode_oldest(&(self.challenge, self.salt, request));
        node_key.derived_for(b"session requests").sign(&signed)
    }
}

/// `node_key` is the key of the node that runs the request's container.
pub fn issue_permit(node_key: &SigningKey, challenge: [u8; 16], request: &SessionRequest) -> SessionPermit {
    let occasion = Occasion { challenge, salt: random_bytes() };
    SessionPermit {
        key_id: node_key.id,
        salt: occasion.salt,
        signature: occasion.signature(node_key, request),
        key: occasion.key(node_key),
    }
}
