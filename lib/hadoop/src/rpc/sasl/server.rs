//! The server's side of the handshake, for a protocol other than Hadoop RPC.

use super::{Challenge, Protection};

/// One handshake. It only authenticates, so the bytes that follow are sent unchanged.
pub struct DigestServer(Challenge);

impl Default for DigestServer {
    fn default() -> Self {
        Self(Challenge::new(&[Protection::Authentication]))
    }
}

impl DigestServer {
    pub fn challenge(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    /// Returns the server's proof, if the answer is well formed and shows that the client knows the password.
    pub fn verify(self, answer: &[u8], password: &str) -> Option<Vec<u8>> {
        let proof = self.0.read_answer(answer).ok()?.verify_text(password).ok()?;
        Some(proof.to_bytes())
    }
}
