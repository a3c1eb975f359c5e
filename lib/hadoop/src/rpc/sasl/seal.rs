//! Signing and encrypting messages after the handshake.
//!
//! A sealed message is `message padding signature version sequence`. Under privacy the first three are
//! encrypted, and only a block cipher has padding.

use hmac::{Hmac, Mac};
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use super::SaslError;
use super::cipher::{Cipher, CipherKind};

const SIGNATURE_BYTES: usize = 10;
const TRAILER_BYTES: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Client,
    Server,
}

/// Both directions of a connection, as one side sees them.
pub(in crate::rpc) struct Seals {
    pub(in crate::rpc) outgoing: Seal,
    pub(in crate::rpc) incoming: Seal,
}

impl Seals {
    pub(super) fn new(session_key: &[u8; 16], cipher: Option<CipherKind>, side: Side) -> Self {
        let (outgoing, incoming) = match side {
            Side::Client => ("client-to-server", "server-to-client"),
            Side::Server => ("server-to-client", "client-to-server"),
        };
        let seal = |direction: &str, encrypting: bool| {
            let derive = |label: String| Md5::new().chain_update(session_key).chain_update(label).finalize();
            let signing = derive(format!("Digest session key to {direction} signing key magic constant"));
            let sealing = derive(format!("Digest H(A1) to {direction} sealing key magic constant"));
            Seal {
                signer: Hmac::new_from_slice(&signing).expect("HMAC takes a key of any length"),
                cipher: cipher.map(|kind| Cipher::new(kind, &sealing.into(), encrypting)),
                sequence: 0,
            }
        };
        Self { outgoing: seal(outgoing, true), incoming: seal(incoming, false) }
    }
}

/// The keys and message count of one direction.
pub(in crate::rpc) struct Seal {
    signer: Hmac<Md5>,
    cipher: Option<Cipher>,
    sequence: u32,
}

impl Seal {
    pub(in crate::rpc) fn wrap(&mut self, message: &[u8]) -> Vec<u8> {
        let mut sealed = Vec::with_capacity(message.len() + 8 + SIGNATURE_BYTES + TRAILER_BYTES);
        sealed.extend_from_slice(message);
        if let Some(block) = self.block_bytes() {
            let padding = block - (message.len() + SIGNATURE_BYTES) % block;
            sealed.resize(message.len() + padding, padding as u8);
        }
        sealed.extend_from_slice(&self.sign(message));
        if let Some(cipher) = &mut self.cipher {
            cipher.apply(&mut sealed);
        }
        sealed.extend_from_slice(&self.trailer());
        self.sequence = self.sequence.wrapping_add(1);
        sealed
    }

    pub(in crate::rpc) fn open(&mut self, sealed: &[u8]) -> Result<Vec<u8>, SaslError> {
        let body = sealed.strip_suffix(&self.trailer()).ok_or(SaslError::BrokenSeal)?;
        if body.len() < SIGNATURE_BYTES || body.len() % self.block_bytes().unwrap_or(1) != 0 {
            return Err(SaslError::BrokenSeal);
        }
        let mut message = body.to_vec();
        if let Some(cipher) = &mut self.cipher {
            cipher.apply(&mut message);
        }
        let signature = message.split_off(message.len() - SIGNATURE_BYTES);
        if self.block_bytes().is_some() {
            // A wrong count is left for the signature to catch, so that the two faults look the same.
            let padding = message.last().copied().unwrap_or(0);
            message.truncate(message.len().saturating_sub(padding.into()));
        }
        if !bool::from(self.sign(&message).ct_eq(&signature)) {
            return Err(SaslError::BrokenSeal);
        }
        self.sequence = self.sequence.wrapping_add(1);
        Ok(message)
    }

    fn block_bytes(&self) -> Option<usize> {
        self.cipher.as_ref()?.block_bytes()
    }

    fn sign(&self, message: &[u8]) -> [u8; SIGNATURE_BYTES] {
        let signer = self.signer.clone().chain_update(self.sequence.to_be_bytes()).chain_update(message);
        let signature = signer.finalize().into_bytes();
        std::array::from_fn(|index| signature[index])
    }

    fn trailer(&self) -> [u8; TRAILER_BYTES] {
        let [a, b, c, d] = self.sequence.to_be_bytes();
        [0, 1, a, b, c, d]
    }
}
