//! Whom a daemon serves, where it may listen, and how daemons recognise each other.

mod issuer;
mod links;
mod node_key;
mod owner;
mod ports;
mod secrets;
mod tls;
mod warnings;

use std::path::{Path, PathBuf};

use config::{ConfigError, Configuration, HTTP_POLICY, Origin, Scheme};
pub use issuer::{ISSUER_FILE, NodeIssuer, PublicKey, daemon_terms, new_key, signer_terms};
pub use links::{Acceptor, Peer, Stream};
pub use node_key::NodeKey;
pub use owner::{OwnerError, check_owner};
pub use ports::{ListenError, host_of, on_host, set_options};
pub use secrets::{Secrets, read_secret, write_secret};
pub use tls::{
    ANY_NODE, AUTHORITY_FILE, BROWSER_CERTIFICATE_FILE, CERTIFICATE_FILE, KEY_FILE, RESERVED_DOMAIN, Role,
    Trust, crypto_provider,
};
pub use warnings::warn_seldom;

pub const ENABLED: &str = "heddle.security.enabled";
pub const SECRETS_DIR: &str = "heddle.security.dir";
pub const ALLOW_UNAUTHENTICATED: &str = "heddle.security.allow-unauthenticated";

/// The folder of an agent's secrets. The folders beside it are named after the resource managers.
pub const NODE_FOLDER: &str = "node";
/// The file in an agent's secrets that names the one host that its certificate is for.
pub const HOST_FILE: &str = "host";

#[derive(Clone, Debug)]
pub enum Security {
    /// The daemon listens only on loopback, and serves only its own operating-system user and root.
    Local,
    /// The daemon listens on any address. Users present tokens, and daemons present certificates.
    Secure(Secrets),
    /// The daemon listens on any address, and authenticates nobody.
    Open,
}

impl Security {
    /// `dir` is the configuration folder, and `daemon` a resource manager's id or [`NODE_FOLDER`].
    pub fn read(conf: &Configuration, dir: &Path, role: Role, daemon: &str) -> Result<Self, ConfigError> {
        match (is_enabled(conf)?, conf.access_flag(ALLOW_UNAUTHENTICATED)?) {
            (true, true) => {
                Err(conf.invalid(ALLOW_UNAUTHENTICATED, &format!("false, since {ENABLED} is true")))
            }
            (true, false) => {
                let root = secrets_root(conf, dir)?;
                let secrets = Trust::load(dir).and_then(|trust| Secrets::open(&root, daemon, role, trust));
                secrets
                    .map(Self::Secure)
                    .map_err(|error| ConfigError::new(Origin::default(), error.to_string()))
            }
            (false, _) if Scheme::read(conf)? == Scheme::Https => Err(conf.invalid(
                HTTP_POLICY,
                &format!("HTTP_ONLY, since only a cluster with {ENABLED} has certificates"),
            )),
            (false, true) => Ok(Self::Open),
            (false, false) => Ok(Self::Local),
        }
    }

    pub fn is_secure(&self) -> bool {
        self.secrets().is_some()
    }

    /// Whether the owner of each connection's other end is checked.
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Local)
    }

    pub fn secrets(&self) -> Option<&Secrets> {
        match self {
            Self::Secure(secrets) => Some(secrets),
            Self::Local | Self::Open => None,
        }
    }

    pub fn trust(&self) -> Option<&Trust> {
        self.secrets().map(|secrets| &secrets.tls.trust)
    }

    /// Logs what is unsafe about a daemon whose web port is `web`.
    pub fn warn_of_risks(&self, scheme: Scheme, web: std::net::SocketAddr) {
        match self {
            Self::Open => tracing::warn!(
                "{ALLOW_UNAUTHENTICATED} is true: anyone who can reach this cluster's ports can run any \
                 command on its nodes. `heddle init` sets up a closed cluster"
            ),
            Self::Secure(_) if scheme == Scheme::Http && !web.ip().is_loopback() => tracing::warn!(
                "bearer tokens cross the network in clear; set {HTTP_POLICY} to HTTPS_ONLY on every host"
            ),
            Self::Secure(_) | Self::Local => {}
        }
    }
}

/// The folder that holds the secrets of this host's daemons. `dir` is the configuration folder.
pub fn secrets_root(conf: &Configuration, dir: &Path) -> Result<PathBuf, ConfigError> {
    Ok(dir.join(conf.text(SECRETS_DIR)?.as_deref().unwrap_or("secrets")))
}

/// Whether the cluster wants tokens. Unlike [`Security::read`], this needs no secrets.
pub fn is_enabled(conf: &Configuration) -> Result<bool, ConfigError> {
    conf.access_flag(ENABLED)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(keys: &[(&str, &str)]) -> Result<Security, String> {
        let mut conf = Configuration::default();
        for (key, value) in keys.iter() {
            conf.set(key, value);
        }
        Security::read(&conf, Path::new("/nowhere"), Role::Manager, "rm1").map_err(|error| error.to_string())
    }

    #[test]
    fn a_cluster_is_local_unless_one_key_clearly_says_otherwise() {
        assert!(matches!(read(&[]), Ok(Security::Local)));
        assert!(matches!(read(&[(ALLOW_UNAUTHENTICATED, "TRUE")]), Ok(Security::Open)));
        for (keys, reason) in [
            (&[(ENABLED, "yes")][..], "true or false"),
            (&[(ENABLED, "true"), (ALLOW_UNAUTHENTICATED, "true")], "false, since"),
            (&[(ENABLED, "true")], "/nowhere/heddle-ca.pem"),
            (&[(HTTP_POLICY, "HTTPS_ONLY")], "has certificates"),
        ] {
            assert!(read(keys).unwrap_err().contains(reason), "{keys:?}");
        }
    }
}
