//! The key that an agent makes for itself, and the certificate that the leader gives it for that key.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use model::records::NodeId;
use rcgen::KeyPair;

use super::issuer::new_key;
use super::{CERTIFICATE_FILE, KEY_FILE, PublicKey, Secrets, read_secret, write_secret};

/// Until it has a certificate, the agent shows that of its configuration folder. The methods wait on the disk.
#[derive(Clone)]
pub struct NodeKey {
    secrets: Secrets,
    node: NodeId,
    key: PathBuf,
    certificate: PathBuf,
}

impl NodeKey {
    /// Takes up the certificate in `dir`, unless that has expired or is for another node or cluster.
    pub fn open(secrets: &Secrets, node: &NodeId, dir: &Path) -> Self {
        let (key, certificate) = (dir.join(KEY_FILE), dir.join(CERTIFICATE_FILE));
        let own = Self { secrets: secrets.clone(), node: node.clone(), key, certificate };
        if own.certificate.exists()
            && let Err(reason) = own.show()
        {
            tracing::warn!(
                "this node will ask for a new certificate in place of {}: {reason}",
                own.certificate.display()
            );
        }
        own
    }

    fn show(&self) -> io::Result<()> {
        self.secrets.tls.show_issued(&self.node, &self.certificate, &self.key)
    }

    /// A new key is stored before the leader hears of it, so a lost reply leads to a request for the same key.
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

    /// Stores the certificates, and shows them on every later connection.
    pub fn adopt(&self, chain: &str) -> io::Result<()> {
        write_secret(&self.certificate, chain.as_bytes())?;
        self.show()
    }

    pub fn discard(&self) -> io::Result<()> {
        self.secrets.tls.forget_issued();
        for path in [&self.certificate, &self.key] {
            if let Err(error) = fs::remove_file(path)
                && error.kind() != ErrorKind::NotFound
            {
                return Err(io::Error::new(
                    error.kind(),
                    format!("cannot remove {}: {error}", path.display()),
                ));
            }
        }
        Ok(())
    }
}
