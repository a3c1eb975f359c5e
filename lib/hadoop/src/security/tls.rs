//! The cluster's certificates.
//!
//! A certificate states its holder's role as a DNS name under a domain that no host can have. A
//! caller asks for the role's name in place of the host's. So TLS's ordinary check of the server
//! name proves the server's role, whichever address was dialled.

use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};
use std::{fs, io};

use model::certificate::Fingerprint;
use model::records::NodeId;
use rustls::client::{ResolvesClientCert, verify_server_name};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig, SignatureScheme};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{read_secret, warn_seldom};

/// The file in the configuration folder that holds the certificates of the CAs that the cluster trusts.
pub const AUTHORITY_FILE: &str = "heddle-ca.pem";
/// This file and the following ones are in a daemon's folder of secrets.
pub const CERTIFICATE_FILE: &str = "tls.crt";
pub const KEY_FILE: &str = "tls.key";
/// A certificate for the same key and host as [`CERTIFICATE_FILE`], but short-lived enough for every browser.
pub const BROWSER_CERTIFICATE_FILE: &str = "browser.crt";
/// An optional certificate from another CA, which browsers get instead.
const WEB_CERTIFICATE_FILE: &str = "web.crt";
const WEB_KEY_FILE: &str = "web.key";

pub const RESERVED_DOMAIN: &str = "heddle.invalid";
/// The name that replaces the host in a certificate that any node may use.
pub const ANY_NODE: &str = "any-node.heddle.invalid";
/// The name that marks a certificate which an RM has issued for one node's own key.
pub(super) const ISSUED_TO_A_NODE: &str = "one-node.heddle.invalid";

/// The name that identifies the node in an issued certificate. It is a hash, because a node's id
/// need not be a valid DNS name.
pub(super) fn name_of_node(node: &NodeId) -> String {
    let digits = Fingerprint::of(node.to_string().as_bytes()).to_string();
    format!("{}.id.{RESERVED_DOMAIN}", &digits[..48])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Manager,
    Node,
}

impl Role {
    /// The name that stands for the role in certificates.
    pub fn dns_name(self) -> &'static str {
        match self {
            Self::Manager => "rm.heddle.invalid",
            Self::Node => "node.heddle.invalid",
        }
    }
}

/// The certificates of a cluster's CAs. They are not secret.
#[derive(Clone, Debug)]
pub struct Trust(Arc<[CertificateDer<'static>]>);

impl Trust {
    /// `dir` is the configuration folder.
    pub fn load(dir: &Path) -> io::Result<Self> {
        certificates(&dir.join(AUTHORITY_FILE)).map(|certificates| Self(certificates.into()))
    }

    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.0
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, and is the provider that Heddle builds")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

pub(super) struct Tls {
    pub(super) trust: Trust,
    pub(super) acceptor: TlsAcceptor,
    pub(super) connector: TlsConnector,
    pub(super) web: ServerConfig,
    keys: Arc<Keys>,
}

impl Tls {
    /// Loads a daemon's certificates. One that the other daemons would refuse is refused here,
    /// where the error can name its file.
    pub(super) fn load(dir: &Path, role: Role, trust: Trust) -> io::Result<Self> {
        let provider = crypto_provider();
        let path = dir.join(CERTIFICATE_FILE);
        let own = certified_key(&path, &dir.join(KEY_FILE), &provider)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trust.certificates().iter().cloned());
        let roots = Arc::new(roots);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .map_err(|error| unusable(Path::new(AUTHORITY_FILE), error))?;
        verify_chain(&*verifier, &own).map_err(|reason| unusable(&path, reason))?;
        if !has_name(&own.cert[0], role.dns_name()) {
            return Err(unusable(&path, "it is for the other kind of daemon (a manager's or a node's)"));
        }

        let optional = |chain: &str, key: &str| {
            let chain = dir.join(chain);
            chain.exists().then(|| certified_key(&chain, &dir.join(key), &provider)).transpose()
        };
        let keys = Arc::new(Keys {
            role,
            from_folder: own.clone(),
            issued: RwLock::default(),
            for_browsers: optional(WEB_CERTIFICATE_FILE, WEB_KEY_FILE)?,
            short_lived: optional(BROWSER_CERTIFICATE_FILE, KEY_FILE)?,
            verifier: verifier.clone(),
        });
        let server = || ServerConfig::builder_with_provider(provider.clone());
        let mut accepting = (server().with_protocol_versions(&[&TLS13]).map_err(io::Error::other)?)
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(own)));
        accepting.send_tls13_tickets = 0;
        let dialling = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_client_cert_resolver(keys.clone());
        let web = (server().with_safe_default_protocol_versions().map_err(io::Error::other)?)
            .with_no_client_auth()
            .with_cert_resolver(keys.clone());
        let acceptor = Arc::new(accepting).into();
        let connector = Arc::new(dialling).into();
        Ok(Self { trust, acceptor, connector, web, keys })
    }

    /// Makes later connections present this certificate in place of the configuration folder's.
    pub(super) fn use_issued(&self, node: &NodeId, chain: &Path, key: &Path) -> io::Result<()> {
        let issued = certified_key(chain, key, &crypto_provider())?;
        verify_chain(&*self.keys.verifier, &issued).map_err(io::Error::other)?;
        if !has_name(&issued.cert[0], &name_of_node(node)) {
            return Err(io::Error::other(format!("it is not for the node {node}")));
        }
        *self.keys.issued.write().unwrap_or_else(PoisonError::into_inner) = Some(issued);
        Ok(())
    }

    pub(super) fn forget_issued(&self) {
        *self.keys.issued.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

fn verify_chain(verifier: &dyn ClientCertVerifier, key: &CertifiedKey) -> Result<(), String> {
    let verdict = verifier.verify_client_cert(&key.cert[0], &key.cert[1..], UnixTime::now());
    verdict.map(drop).map_err(|error| format!("{AUTHORITY_FILE} has no authority that accepts it ({error})"))
}

#[derive(Debug)]
struct Keys {
    role: Role,
    /// The certificate from the daemon's configuration folder.
    from_folder: Arc<CertifiedKey>,
    /// A node's own certificate, once an RM has issued it.
    issued: RwLock<Option<Arc<CertifiedKey>>>,
    /// A certificate from another CA, which replaces the others for browsers.
    for_browsers: Option<Arc<CertifiedKey>>,
    /// The certificate in [`BROWSER_CERTIFICATE_FILE`].
    short_lived: Option<Arc<CertifiedKey>>,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl Keys {
    /// The configuration folder's certificate for the web port. Once the short-lived certificate has expired,
    /// the long-lived one keeps the port working, except in browsers that limit a certificate's lifetime.
    fn for_web_port(&self) -> Arc<CertifiedKey> {
        let Some(short_lived) = &self.short_lived else { return self.from_folder.clone() };
        match verify_chain(&*self.verifier, short_lived) {
            Ok(()) => short_lived.clone(),
            Err(reason) => {
                warn_seldom(format!(
                    "Safari will refuse this web port, since {BROWSER_CERTIFICATE_FILE} is of no use: {reason}. To \
                     renew it, delete it from this host's folder of `heddle init`, and run that command again"
                ));
                self.from_folder.clone()
            }
        }
    }

    fn own(&self) -> Arc<CertifiedKey> {
        let issued = self.issued.read().unwrap_or_else(PoisonError::into_inner);
        issued.as_ref().unwrap_or(&self.from_folder).clone()
    }
}

impl ResolvesClientCert for Keys {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.own())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// Chooses the web port's certificate. A caller that asks for a name in the configuration folder's
/// certificate gets that certificate.
impl ResolvesServerCert for Keys {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let is_folder_for_one_host = || !has_name(&self.from_folder.cert[0], ANY_NODE);
        Some(match (hello.server_name(), &self.for_browsers) {
            (Some(name), _) if name == self.role.dns_name() => self.own(),
            (_, Some(for_browsers)) => for_browsers.clone(),
            (name, None) if name == Some(ANY_NODE) || is_folder_for_one_host() => self.for_web_port(),
            (_, None) => self.own(),
        })
    }
}

/// Whether the certificate is for `name`, which may be a role, a host's name or an IP address.
pub(super) fn has_name(certificate: &CertificateDer<'_>, name: &str) -> bool {
    match (ParsedCertificate::try_from(certificate), ServerName::try_from(name.trim_matches(['[', ']']))) {
        (Ok(certificate), Ok(name)) => verify_server_name(&certificate, &name).is_ok(),
        _ => false,
    }
}

/// Reads the certificates in a PEM file, which must hold at least one.
fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let pem = fs::read(path).map_err(|error| unusable(path, error))?;
    let found = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|found| !found.is_empty()).ok_or_else(|| unusable(path, "it holds no PEM certificate"))
}

fn certified_key(chain: &Path, key: &Path, provider: &CryptoProvider) -> io::Result<Arc<CertifiedKey>> {
    // Drop the parser's own error, because it could quote the key.
    let secret = PrivateKeyDer::from_pem_slice(&read_secret(key)?)
        .map_err(|_| unusable(key, "it holds no PEM private key"))?;
    let paired = CertifiedKey::from_der(certificates(chain)?, secret, provider);
    paired
        .map(Arc::new)
        .map_err(|error| unusable(key, format_args!("it does not match its certificate ({error})")))
}

pub(super) fn unusable(path: &Path, reason: impl Display) -> io::Error {
    io::Error::other(format!(
        "cannot use {}: {reason}; copy it again from the folder that `heddle init` wrote",
        path.display()
    ))
}
