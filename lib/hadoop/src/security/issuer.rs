//! Makes certificates. It has the parameters that all of them share, and the issuer with which an
//! RM certifies nodes.

use std::io;
use std::path::Path;

use chrono::{Datelike, Days, NaiveDate, Utc};
use model::certificate::{Fingerprint, NODE_CERTIFICATE_DAYS};
use model::records::NodeId;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, GeneralSubtree,
    IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints, PKCS_ECDSA_P256_SHA256, PublicKeyData,
    SignatureAlgorithm,
};
use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize};

use super::tls::{ISSUED_TO_A_NODE, RESERVED_DOMAIN, Role, name_of_node, unusable};
use super::{read_secret, write_secret};

/// These two files are in an RM's folder of secrets.
const ISSUER_KEY_FILE: &str = "issuer.key";
pub const ISSUER_FILE: &str = "issuer.crt";

const AUTHORITY_DAYS: u64 = 30 * 365;
/// The size of an uncompressed point on the curve P-256.
const PUBLIC_KEY_BYTES: usize = 65;

/// Generates a P-256 key. That curve has the quickest handshake that browsers accept, and after a
/// failover every node needs a handshake.
pub fn new_key() -> io::Result<KeyPair> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)
}

/// The parameters of a CA certificate, with at most `depth` further CAs below it. The subject
/// depends only on the title and the key, so that later certificates name the same issuer.
pub fn signer_terms(title: &str, key: &KeyPair, depth: u8) -> CertificateParams {
    let mark: String = key.public_key_raw().iter().rev().take(6).map(|byte| format!("{byte:02x}")).collect();
    let mut params = CertificateParams::default();
    set_subject_and_validity(&mut params, format!("{title} {mark}"), AUTHORITY_DAYS);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(depth));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

/// The parameters of a daemon's certificate, which holds its role and these names and addresses.
pub fn daemon_terms(role: Role, names: &[&str], days: u64) -> io::Result<CertificateParams> {
    let names = names.iter().map(|name| name.trim_matches(['[', ']'])).chain([role.dns_name()]);
    let mut params =
        CertificateParams::new(Vec::from_iter(names.map(str::to_owned))).map_err(io::Error::other)?;
    set_subject_and_validity(&mut params, format!("Heddle {role:?}"), days);
    params.is_ca = IsCa::ExplicitNoCa;
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    Ok(params)
}

/// Sets the subject and the validity. The validity starts two days ago, to allow for hosts whose
/// clocks are behind.
fn set_subject_and_validity(params: &mut CertificateParams, name: String, days: u64) {
    let first = Utc::now().date_naive() - Days::new(2);
    let midnight = |date: NaiveDate| rcgen::date_time_ymd(date.year(), date.month() as u8, date.day() as u8);
    params.not_before = midnight(first);
    params.not_after = midnight(first + Days::new(days));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
}

/// The public half of the key that a node has made for itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublicKey(pub(super) Vec<u8>);

impl PublicKey {
    pub fn is_well_formed(&self) -> bool {
        self.0.len() == PUBLIC_KEY_BYTES
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.subject_public_key_info())
    }
}

impl PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

/// An RM's intermediate CA for nodes' certificates. The cluster's CA has signed it, with a name
/// constraint that excludes RMs' certificates.
pub struct NodeIssuer {
    issuer: Issuer<'static, KeyPair>,
    /// The issuer's own certificate, in PEM.
    certificate: String,
}

impl NodeIssuer {
    /// Writes a new issuer into an RM's folder of secrets.
    pub fn create(dir: &Path, authority: &Issuer<'_, KeyPair>) -> io::Result<()> {
        let key = new_key()?;
        let certificate = Self::params(&key).signed_by(&key, authority).map_err(io::Error::other)?;
        write_secret(&dir.join(ISSUER_KEY_FILE), key.serialize_pem().as_bytes())?;
        write_secret(&dir.join(ISSUER_FILE), certificate.pem().as_bytes())
    }

    /// `None` for a folder that an earlier release wrote.
    pub(super) fn read(dir: &Path) -> io::Result<Option<Self>> {
        let certificate = match read_secret(&dir.join(ISSUER_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => String::from_utf8_lossy(&read?).into_owned(),
        };
        let path = dir.join(ISSUER_KEY_FILE);
        let key = KeyPair::from_pem(&String::from_utf8_lossy(&read_secret(&path)?))
            .map_err(|_| unusable(&path, "it holds no PEM private key"))?;
        Ok(Some(Self { issuer: Issuer::new(Self::params(&key), key), certificate }))
    }

    fn params(key: &KeyPair) -> CertificateParams {
        let mut params = signer_terms("Heddle node issuer", key, 0);
        let managers = GeneralSubtree::DnsName(Role::Manager.dns_name().to_owned());
        params.name_constraints =
            Some(NameConstraints { permitted_subtrees: Vec::new(), excluded_subtrees: vec![managers] });
        params.use_authority_key_identifier_extension = true;
        params
    }

    /// Returns the node's certificate and then this issuer's, in PEM. Browsers trust the host name
    /// in a certificate, so the name is included only if the node is known to be on that host.
    pub fn issue(&self, node: &NodeId, is_on_its_host: bool, key: &PublicKey) -> io::Result<String> {
        let own_name = name_of_node(node);
        let host = node.host.trim_matches(['[', ']']);
        let mut names = vec![ISSUED_TO_A_NODE, &own_name];
        if is_on_its_host
            && ServerName::try_from(host).is_ok()
            && !host.to_lowercase().contains(RESERVED_DOMAIN)
        {
            names.push(host);
        }
        let mut params = daemon_terms(Role::Node, &names, NODE_CERTIFICATE_DAYS)?;
        // Use a random serial number. The default one is derived from the key, and a renewed
        // certificate has the same key.
        params.serial_number = Some(model::records::random_bytes::<16>().to_vec().into());
        let certificate = params.signed_by(key, &self.issuer).map_err(io::Error::other)?;
        Ok(certificate.pem() + &self.certificate)
    }
}
