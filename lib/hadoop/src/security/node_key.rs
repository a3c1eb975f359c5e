//! The key that an agent makes for itself, and the certificate that the leader gives it for that key.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use model::records::NodeId;
use rcgen::KeyPair;

use super::issuer::new_key;
use super::{CERTIFICATE_FILE, KEY_FILE, PublicKey, Secrets, read_secret, write_secret};

/// An agent's own key and certificate. Until the agent has that certificate, it presents the one
/// from its configuration folder. The methods block on the disk.
#[derive(Clone)]
pub struct NodeKey {
    secrets: Secrets,
    node: NodeId,
    key: PathBuf,
    certificate: PathBuf,
}

impl NodeKey {
    /// Uses the certificate in `dir`, unless it has expired or is for another node or cluster.
    pub fn open(secrets: &Secrets, node: &NodeId, dir: &Path) -> Self {
        let key = dir.join(KEY_FILE);
        let certificate = dir.join(CERTIFICATE_FILE);
        let own = Self { secrets: secrets.clone(), node: node.clone(), key, certificate };
        if own.certificate.exists()
            && let Err(reason) = own.activate()
        {
            tracing::warn!(
                "this node will ask for a new certificate in place of {}: {reason}",
                own.certificate.display()
            );
        }
        own
    }

    fn activate(&self) -> io::Result<()> {
        self.secrets.tls.use_issued(&self.node, &self.certificate, &self.key)
    }

    /// Returns the public key, and generates the key if there is none. A new key is stored before
    /// it is sent to the leader, so after a lost reply the agent asks again for the same key.
    pub fn public_key(&self) -> io::Result<PublicKey> {
        let stored = match read_secret(&self.key) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => KeyPair::from_pem(&String::from_utf8_lossy(&read?)).ok(),
        };
        let key = match stored {
            Some(key) => key,
            None => {
                let key = new_key()?;
                write_secret(&self.key, key.serialize_pem().as_bytes())?;
                key
            }
        };
        Ok(PublicKey(key.public_key_raw().to_vec()))
    }

    /// Stores the certificate chain, and presents it on every later connection.
    pub fn adopt(&self, chain: &str) -> io::Result<()> {
        write_secret(&self.certificate, chain.as_bytes())?;
        self.activate()
    }

    pub fn discard(&self) -> io::Result<()> {
        self.secrets.tls.forget_issued();
        for path in [&self.certificate, &self.key] {
            if let Err(error) = fs::remove_file(path)
                && error.kind() != ErrorKind::NotFound
            {
                let message = format!("cannot remove {}: {error}", path.display());
                return Err(io::Error::new(error.kind(), message));
            }
        }
        Ok(())
    }
}
