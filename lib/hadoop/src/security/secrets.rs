//! Files that only their owner may read.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;

use super::NodeIssuer;
use super::tls::{Role, Tls, Trust};

const MAX_BYTES: u64 = 1 << 20;

/// One daemon's folder of secrets, and the certificate that was in it.
#[derive(Clone)]
pub struct Secrets {
    root: PathBuf,
    dir: PathBuf,
    pub(super) tls: Arc<Tls>,
    issuer: Option<Arc<NodeIssuer>>,
}

impl Secrets {
    pub(super) fn open(root: &Path, daemon: &str, role: Role, trust: Trust) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        let dir = root.join(daemon);
        if fs::metadata(&dir).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Err(io::Error::other(format!(
                "{} is missing; use the folder that `heddle init` made for this host, with its `secrets`",
                dir.display()
            )));
        }
        let tls = Arc::new(Tls::load(&dir, role, trust)?);
        Ok(Self { tls, issuer: NodeIssuer::read(&dir)?.map(Arc::new), root, dir })
    }

    /// The issuer of nodes' certificates. Only a resource manager has one.
    pub fn issuer(&self) -> Option<&NodeIssuer> {
        self.issuer.as_deref()
    }

    /// The folder that holds the secrets of all this host's daemons.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        read_secret(&self.path(name))
    }

    /// The TLS configuration for the daemon's web port.
    pub fn web_server(&self) -> ServerConfig {
        self.tls.web.clone()
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Secrets").field(&self.dir).finish()
    }
}

/// Refuses a file that others could read or change. Every error names the file.
pub fn read_secret(path: &Path) -> io::Result<Vec<u8>> {
    let shown = path.display();
    let failed = |error: io::Error| io::Error::new(error.kind(), format!("cannot read {shown}: {error}"));
    let file = File::open(path).map_err(failed)?;
    let mode = file.metadata().map_err(failed)?.permissions().mode() & 0o777;
    if mode & 0o077 != 0 {
        let message = format!("{shown} is a secret, but has mode {mode:04o}; run `chmod 600 {shown}`");
        return Err(io::Error::new(ErrorKind::PermissionDenied, message));
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(failed)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(format!(
            "{shown} is over 1 MiB, so it is not the secret that belongs there"
        )));
    }
    Ok(bytes)
}

/// Replaces the file whole or not at all, with mode 0600. Folders that it makes have mode 0700.
pub fn write_secret(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let write = || {
        durable::create_folders(path.parent().unwrap_or(path), 0o700)?;
        durable::replace(path, 0o600, bytes).map(drop)
    };
    write().map_err(|error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_that_others_can_read_is_refused_with_the_repair() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/key");
        write_secret(&path, b"hush").unwrap();
        assert_eq!(read_secret(&path).unwrap(), b"hush");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        let refusal = read_secret(&path).unwrap_err().to_string();
        assert!(refusal.contains("0640") && refusal.contains("chmod 600"), "{refusal}");
    }
}
