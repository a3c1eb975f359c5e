//! The cluster's certificates.
//!
//! A certificate states its holder's role as a DNS name under a domain that no host can have. A caller asks
//! for the role in place of the host, so the ordinary check of a server's name proves what the server is,
//! whichever address reached it.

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

/// In the configuration folder: the certificates of the authorities that the cluster trusts.
pub const AUTHORITY_FILE: &str = "heddle-ca.pem";
/// In a daemon's secrets.
pub const CERTIFICATE_FILE: &str = "tls.crt";
pub const KEY_FILE: &str = "tls.key";
/// For the same key and host as [`CERTIFICATE_FILE`], but short-lived enough for every browser.
pub const BROWSER_CERTIFICATE_FILE: &str = "browser.crt";
/// In a daemon's secrets, if browsers are to see a certificate from some other authority.
const WEB_CERTIFICATE_FILE: &str = "web.crt";
const WEB_KEY_FILE: &str = "web.key";

pub const RESERVED_DOMAIN: &str = "heddle.invalid";
/// In place of a host, in a certificate that any node may use.
pub const ANY_NODE: &str = "any-node.heddle.invalid";
/// In a certificate that an RM has issued for one node's own key.
pub(super) const ISSUED_TO_A_NODE: &str = "one-node.heddle.invalid";

/// The name in such a certificate that says which node it is for. A node's id need not be valid as a name.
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

/// The authorities of a cluster. This is no secret.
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
    verifier: Arc<dyn ClientCertVerifier>,
    keys: Arc<Keys>,
}

impl Tls {
    /// A certificate that the other daemons would refuse is refused here, where its file can be named.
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
        vouch(&*verifier, &own).map_err(|reason| unusable(&path, reason))?;
        if !names(&own.cert[0], role.dns_name()) {
            return Err(unusable(&path, "it is for the other kind of daemon"));
        }

        let for_browsers = dir.join(WEB_CERTIFICATE_FILE);
        let for_browsers = match for_browsers.exists() {
            true => Some(certified_key(&for_browsers, &dir.join(WEB_KEY_FILE), &provider)?),
            false => None,
        };
        let short_lived = dir.join(BROWSER_CERTIFICATE_FILE);
        let short_lived = short_lived
            .exists()
            .then(|| certified_key(&short_lived, &dir.join(KEY_FILE), &provider))
            .transpose()?;
        let keys = Arc::new(Keys {
            short_lived,
            verifier: verifier.clone(),
            role,
            of_folder: own.clone(),
            issued: RwLock::default(),
            for_browsers,
        });
        let server = || ServerConfig::builder_with_provider(provider.clone());
        let mut accepting = (server().with_protocol_versions(&[&TLS13]).map_err(io::Error::other)?)
            .with_client_cert_verifier(verifier.clone())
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
        let (acceptor, connector) = (Arc::new(accepting).into(), Arc::new(dialling).into());
        Ok(Self { trust, acceptor, connector, web, verifier, keys })
    }

    /// Later connections show this certificate in place of the folder's.
    pub(super) fn show_issued(&self, node: &NodeId, chain: &Path, key: &Path) -> io::Result<()> {
        let issued = certified_key(chain, key, &crypto_provider())?;
        vouch(&*self.verifier, &issued).map_err(io::Error::other)?;
        if !names(&issued.cert[0], &name_of_node(node)) {
            return Err(io::Error::other(format!("it is not for the node {node}")));
        }
        *self.keys.issued.write().unwrap_or_else(PoisonError::into_inner) = Some(issued);
        Ok(())
    }

    pub(super) fn forget_issued(&self) {
        *self.keys.issued.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

fn vouch(verifier: &dyn ClientCertVerifier, key: &CertifiedKey) -> Result<(), String> {
    let verdict = verifier.verify_client_cert(&key.cert[0], &key.cert[1..], UnixTime::now());
    verdict.map(drop).map_err(|error| format!("{AUTHORITY_FILE} does not vouch for it ({error})"))
}

#[derive(Debug)]
struct Keys {
    role: Role,
    /// From the daemon's configuration folder.
    of_folder: Arc<CertifiedKey>,
    /// A node's own, once an RM has certified it.
    issued: RwLock<Option<Arc<CertifiedKey>>>,
    for_browsers: Option<Arc<CertifiedKey>>,
    short_lived: Option<Arc<CertifiedKey>>,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl Keys {
    /// The folder's certificate for the web port. Once the short-lived one has expired, the other keeps the port
    /// working for all but the browsers that limit a certificate's life.
    fn of_host(&self) -> Arc<CertifiedKey> {
        let Some(short_lived) = &self.short_lived else { return self.of_folder.clone() };
        match vouch(&*self.verifier, short_lived) {
            Ok(()) => short_lived.clone(),
            Err(reason) => {
                warn_seldom(format!(
                    "Safari will refuse this web port, since {BROWSER_CERTIFICATE_FILE} is of no use: {reason}. To \
                     renew it, delete it from this host's folder of `heddle init`, and run that command again"
                ));
                self.of_folder.clone()
            }
        }
    }

    fn own(&self) -> Arc<CertifiedKey> {
        let issued = self.issued.read().unwrap_or_else(PoisonError::into_inner);
        issued.as_ref().unwrap_or(&self.of_folder).clone()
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

/// For the web port. A caller who asks for a name that the folder's certificate has gets that certificate.
impl ResolvesServerCert for Keys {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let is_folder_for_one_host = || !names(&self.of_folder.cert[0], ANY_NODE);
        Some(match (hello.server_name(), &self.for_browsers) {
            (Some(name), _) if name == self.role.dns_name() => self.own(),
            (_, Some(for_browsers)) => for_browsers.clone(),
            (name, None) if name == Some(ANY_NODE) || is_folder_for_one_host() => self.of_host(),
            (_, None) => self.own(),
        })
    }
}

/// Whether the certificate is for `name`, which may be a role, a host's name or an IP address.
pub(super) fn names(certificate: &CertificateDer<'_>, name: &str) -> bool {
    match (ParsedCertificate::try_from(certificate), ServerName::try_from(name.trim_matches(['[', ']']))) {
        (Ok(certificate), Ok(name)) => verify_server_name(&certificate, &name).is_ok(),
        _ => false,
    }
}

/// At least one.
fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let pem = fs::read(path).map_err(|error| unusable(path, error))?;
    let found = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|found| !found.is_empty()).ok_or_else(|| unusable(path, "it holds no PEM certificate"))
}

fn certified_key(chain: &Path, key: &Path, provider: &CryptoProvider) -> io::Result<Arc<CertifiedKey>> {
    // The parser's own error could quote the key.
    let secret = PrivateKeyDer::from_pem_slice(&read_secret(key)?)
        .map_err(|_| unusable(key, "it holds no PEM private key"))?;
    let paired = CertifiedKey::from_der(certificates(chain)?, secret, provider);
    paired
        .map(Arc::new)
        .map_err(|error| unusable(key, format_args!("it does not fit its certificate ({error})")))
}

pub(super) fn unusable(path: &Path, reason: impl Display) -> io::Error {
    io::Error::other(format!(
        "cannot use {}: {reason}; copy it again from the folder that `heddle init` wrote",
        path.display()
    ))
}
