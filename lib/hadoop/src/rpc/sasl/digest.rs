//! The handshake: the server's [`Challenge`], the client's [`Answer`], and the server's [`Proof`] in return.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use model::records::random_bytes;
use subtle::ConstantTimeEq;

use super::cipher::CipherKind;
use super::directives::{Directives, list_contains, malformed, quote};
use super::layer::{SecurityLayer, Side};
use super::{Protection, SaslError};

/// Hadoop has one realm, and names every server the same.
const REALM: &str = "default";
const DIGEST_URI: &str = "/default";
/// A nonce is used once, so its use count never changes.
const NONCE_COUNT: &str = "00000001";

/// What a server offers.
pub(in crate::rpc) struct Challenge {
    pub(super) realm: String,
    pub(super) nonce: String,
    pub(super) qops: String,
    pub(super) ciphers: String,
}

/// What a client chose, and the digest which shows that it knows the token's password.
pub(in crate::rpc) struct Answer {
    /// The token's identifier.
    pub(in crate::rpc) identifier: Vec<u8>,
    realm: String,
    nonce: String,
    client_nonce: String,
    uri: String,
    protection: Protection,
    cipher: Option<CipherKind>,
    digest: String,
}

/// The result of a handshake, which both sides compute. The server sends its digest to show that it
/// knows the password.
pub(in crate::rpc) struct Proof {
    digest: String,
    /// Absent unless the protection is integrity or privacy.
    pub(in crate::rpc) layer: Option<SecurityLayer>,
}

impl Challenge {
    pub(in crate::rpc) fn new(protection: &[Protection]) -> Self {
        let ciphers = if protection.contains(&Protection::Privacy) { &CipherKind::ALL[..] } else { &[] };
        Self {
            realm: REALM.to_owned(),
            nonce: fresh_nonce(),
            qops: qop_list(protection),
            ciphers: ciphers.iter().map(|cipher| cipher.name()).collect::<Vec<_>>().join(","),
        }
    }

    pub(in crate::rpc) fn parse(message: &[u8]) -> Result<Self, SaslError> {
        let directives = Directives::parse(message)?;
        Ok(Self {
            realm: directives.get("realm").unwrap_or(REALM).to_owned(),
            nonce: directives.require("nonce")?.to_owned(),
            qops: directives.get("qop").unwrap_or("auth").to_owned(),
            ciphers: directives.get("cipher").unwrap_or_default().to_owned(),
        })
    }

    pub(in crate::rpc) fn to_bytes(&self) -> Vec<u8> {
        let realm = quote(&self.realm);
        let nonce = quote(&self.nonce);
        let qops = quote(&self.qops);
        let mut text = format!("realm={realm},nonce={nonce},qop={qops},charset=utf-8,algorithm=md5-sess");
        if !self.ciphers.is_empty() {
            text += &format!(",cipher={}", quote(&self.ciphers));
        }
        text.into_bytes()
    }

    /// The client's step: chooses the first level in `wanted` that the server offers. Also returns
    /// the proof to expect from the server.
    pub(in crate::rpc) fn answer(
        &self,
        identifier: &[u8],
        password: &[u8],
        wanted: &[Protection],
    ) -> Result<(Answer, Proof), SaslError> {
        self.answer_with_nonce(identifier, password, wanted, fresh_nonce())
    }

    pub(super) fn answer_with_nonce(
        &self,
        identifier: &[u8],
        password: &[u8],
        wanted: &[Protection],
        client_nonce: String,
    ) -> Result<(Answer, Proof), SaslError> {
        let (protection, cipher) = self.agree(wanted, &CipherKind::ALL)?;
        let mut answer = Answer {
            identifier: identifier.to_vec(),
            realm: self.realm.clone(),
            nonce: self.nonce.clone(),
            client_nonce,
            uri: DIGEST_URI.to_owned(),
            protection,
            cipher,
            digest: String::new(),
        };
        let key = answer.session_key(&BASE64_STANDARD.encode(password));
        answer.digest = answer.digest_for(&key, Side::Client);
        let proof = answer.proof(&key, Side::Client);
        Ok((answer, proof))
    }

    /// The server's first step. The answer is still to be checked with [`Answer::verify`].
    pub(in crate::rpc) fn read_answer(&self, message: &[u8]) -> Result<Answer, SaslError> {
        let directives = Directives::parse(message)?;
        if directives.require("nonce")? != self.nonce || directives.require("nc")? != NONCE_COUNT {
            return Err(malformed("its nonce or nonce count does not match the challenge"));
        }
        let qop = directives.get("qop").unwrap_or("auth");
        let wanted = Protection::ALL.into_iter().find(|level| level.qop() == qop);
        let cipher = CipherKind::ALL.into_iter().find(|kind| Some(kind.name()) == directives.get("cipher"));
        let (protection, cipher) = self.agree(wanted.as_slice(), cipher.as_slice())?;
        let identifier = BASE64_STANDARD.decode(directives.require("username")?);
        Ok(Answer {
            identifier: identifier
                .map_err(|_| malformed("the username is not a token identifier in base64"))?,
            realm: self.realm.clone(),
            nonce: self.nonce.clone(),
            client_nonce: directives.require("cnonce")?.to_owned(),
            uri: directives.require("digest-uri")?.to_owned(),
            protection,
            cipher,
            digest: directives.require("response")?.to_owned(),
        })
    }

    fn agree(
        &self,
        wanted: &[Protection],
        ciphers: &[CipherKind],
    ) -> Result<(Protection, Option<CipherKind>), SaslError> {
        let Some(&protection) = wanted.iter().find(|level| list_contains(&self.qops, level.qop())) else {
            return Err(SaslError::NoCommonProtection {
                offered: self.qops.clone(),
                wanted: qop_list(wanted),
            });
        };
        if protection != Protection::Privacy {
            return Ok((protection, None));
        }
        let cipher = ciphers.iter().find(|cipher| list_contains(&self.ciphers, cipher.name()));
        Ok((protection, Some(*cipher.ok_or(SaslError::NoCommonCipher)?)))
    }
}

impl Answer {
    pub(in crate::rpc) fn to_bytes(&self) -> Vec<u8> {
        let mut text = format!(
            "charset=utf-8,username={},realm={},nonce={},nc={NONCE_COUNT},cnonce={},digest-uri={},\
             maxbuf=65536,response={},qop={}",
            quote(&BASE64_STANDARD.encode(&self.identifier)),
            quote(&self.realm),
            quote(&self.nonce),
            quote(&self.client_nonce),
            quote(&self.uri),
            self.digest,
            self.protection.qop(),
        );
        if let Some(cipher) = self.cipher {
            text += &format!(",cipher={}", quote(cipher.name()));
        }
        text.into_bytes()
    }

    /// The server's second step, once it has worked out the password that belongs to the identifier.
    pub(in crate::rpc) fn verify(&self, password: &[u8]) -> Result<Proof, SaslError> {
        self.verify_text(&BASE64_STANDARD.encode(password))
    }

    /// Takes the password as the text that goes into the digest.
    pub(super) fn verify_text(&self, password: &str) -> Result<Proof, SaslError> {
        let key = self.session_key(password);
        if !constant_time_eq(&self.digest_for(&key, Side::Client), &self.digest) {
            return Err(SaslError::WrongPassword);
        }
        Ok(self.proof(&key, Side::Server))
    }

    fn session_key(&self, password: &str) -> [u8; 16] {
        let username = BASE64_STANDARD.encode(&self.identifier);
        let secret = Md5::digest(format!("{username}:{}:{password}", self.realm));
        let nonces = format!(":{}:{}", self.nonce, self.client_nonce);
        Md5::new().chain_update(secret).chain_update(nonces).finalize().into()
    }

    fn digest_for(&self, key: &[u8; 16], sender: Side) -> String {
        let method = if sender == Side::Client { "AUTHENTICATE" } else { "" };
        let mut request = format!("{method}:{}", self.uri);
        if self.protection != Protection::Authentication {
            request += ":00000000000000000000000000000000";
        }
        let key = u128::from_be_bytes(*key);
        let request = Md5::digest(request);
        let qop = self.protection.qop();
        let Self { nonce, client_nonce, .. } = self;
        let text = format!("{key:032x}:{nonce}:{NONCE_COUNT}:{client_nonce}:{qop}:{request:x}");
        format!("{:x}", Md5::digest(text))
    }

    fn proof(&self, key: &[u8; 16], side: Side) -> Proof {
        let wrapped = self.protection != Protection::Authentication;
        Proof {
            digest: self.digest_for(key, Side::Server),
            layer: wrapped.then(|| SecurityLayer::new(key, self.cipher, side)),
        }
    }
}

impl Proof {
    pub(in crate::rpc) fn to_bytes(&self) -> Vec<u8> {
        format!("rspauth={}", self.digest).into_bytes()
    }

    /// The client's last step: checks the proof that the server sent.
    pub(in crate::rpc) fn confirm(&self, message: &[u8]) -> Result<(), SaslError> {
        let matches = Directives::parse(message)?
            .get("rspauth")
            .is_some_and(|sent| constant_time_eq(sent, &self.digest));
        matches.then_some(()).ok_or(SaslError::UnprovenServer)
    }
}

fn constant_time_eq(left: &str, right: &str) -> bool {
    left.as_bytes().ct_eq(right.as_bytes()).into()
}

fn fresh_nonce() -> String {
    BASE64_STANDARD.encode(random_bytes::<30>())
}

fn qop_list(levels: &[Protection]) -> String {
    levels.iter().map(|level| level.qop()).collect::<Vec<_>>().join(",")
}
