//! Users' tokens: Hadoop's RM delegation tokens, and the files and text that they travel in.

use std::io::{self, ErrorKind, Read};
use std::net::ToSocketAddrs;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

use super::identifiers::{self, UserIdentifier};
use super::{Authenticated, Claim, Credentials, USER_TOKEN_KIND, credentials, invalid};
use crate::config::Manager;
use crate::records::{Refusal, SigningKey, Timestamp, Token, wall_clock};
use crate::security::{read_secret, write_secret};

/// In each RM's folder of secrets. Whoever holds it can make an admin's token.
pub const KEY_FILE: &str = "token.key";

const FOUNDING_LIFETIME_MS: Timestamp = 365 * 86_400_000;
/// For the text of a token, and for a file of them.
const MAX_BYTES: usize = 16 << 20;

/// What the identifier of a user's token says. The RMs honour it only while they have a record of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserClaim {
    pub id: u32,
    pub user: String,
    /// Who may renew it. Empty for nobody.
    pub renewer: String,
    pub issued: Timestamp,
    /// No renewal takes it past this.
    pub last_expiry: Timestamp,
    pub key_id: u32,
}

impl UserClaim {
    /// Of the token that is made away from the cluster, with the key in [`KEY_FILE`].
    pub const FOUNDING_ID: u32 = 0;

    /// Checks the form alone.
    pub fn read(identifier: &[u8]) -> Result<Self, Refusal> {
        identifiers::read_user(identifier)
    }

    pub fn is_founding(&self) -> bool {
        self.id == Self::FOUNDING_ID
    }

    pub fn sign(&self, key: &SigningKey, service: String) -> Token {
        key.issue(&UserIdentifier::new(self), USER_TOKEN_KIND, service)
    }

    /// The password that would prove `identifier`, from which this claim was read.
    pub fn challenge(self, identifier: &[u8], key: &SigningKey) -> Authenticated {
        Authenticated { key_id: self.key_id, password: key.sign(identifier), claim: Claim::User(self) }
    }
}

/// Makes the founding token, whose user is an admin, and first the key in `secrets` if there is none.
pub fn found(secrets: &Path, admin: &str, managers: &[Manager], token_file: &Path) -> io::Result<()> {
    let path = secrets.join(KEY_FILE);
    if !path.try_exists()? {
        let text = STANDARD.encode(SigningKey::generate(0).secret) + "\n";
        write_secret(&path, text.as_bytes())?;
    }
    founding_token(&SigningKey::read_file(&path)?, admin, managers)?.write_file(token_file)
}

/// Good for a year, or until the cluster sees a later one.
pub fn founding_token(key: &SigningKey, admin: &str, managers: &[Manager]) -> io::Result<Token> {
    crate::user::check(admin).map_err(|problem| io::Error::new(ErrorKind::InvalidInput, problem))?;
    let issued = wall_clock();
    let claim = UserClaim {
        id: UserClaim::FOUNDING_ID,
        user: admin.to_owned(),
        renewer: String::new(),
        issued,
        last_expiry: issued.saturating_add(FOUNDING_LIFETIME_MS),
        key_id: key.id,
    };
    Ok(claim.sign(key, service_of(managers)))
}

/// Hadoop's client uses a token only if its service holds the address being dialled, as a name or a number
/// according to its settings. So this looks the names up, and lists both.
pub fn service_of(managers: &[Manager]) -> String {
    let mut forms = Vec::new();
    for Manager { client, .. } in managers {
        let resolved = client.to_socket_addrs().into_iter().flatten().map(|address| address.to_string());
        for form in std::iter::once(client.to_lowercase()).chain(resolved) {
            if !forms.contains(&form) {
                forms.push(form);
            }
        }
    }
    forms.join(",")
}

impl SigningKey {
    /// Reads a [`KEY_FILE`].
    pub fn read_file(path: &Path) -> io::Result<Self> {
        let secret =
            STANDARD.decode(read_secret(path)?.trim_ascii()).ok().and_then(|key| key.try_into().ok());
        let damaged = || {
            let text = format!("{} is damaged; copy it from another resource manager", path.display());
            io::Error::new(ErrorKind::InvalidData, text)
        };
        Ok(Self { id: 0, secret: secret.ok_or_else(damaged)? })
    }

    /// A key under this one's id that nobody can work out without both.
    #[must_use]
    pub fn bound_to(&self, other: &Self) -> Self {
        self.derived_for(&other.secret)
    }
}

impl Token {
    /// Hadoop's URL-safe form, which is a bearer token and a value for `HADOOP_TOKEN`. It holds the password.
    pub fn to_text(&self) -> String {
        URL_SAFE_NO_PAD.encode(credentials::encode_token(self))
    }

    /// Also takes a whole token file in base64, and either alphabet. The error never repeats the text.
    pub fn from_text(text: &str) -> Result<Self, Refusal> {
        let unreadable =
            || invalid("it is not the text of a user's token, which `heddle token bearer` prints");
        if text.len() > MAX_BYTES {
            return Err(unreadable());
        }
        let plain = text.trim().trim_end_matches('=').replace('+', "-").replace('/', "_");
        let bytes = URL_SAFE_NO_PAD.decode(plain).map_err(|_| unreadable())?;
        let token = match Credentials::parse(&bytes) {
            Ok(file) => file.find(USER_TOKEN_KIND).cloned(),
            Err(_) => credentials::decode_token(&bytes).ok(),
        };
        token.ok_or_else(unreadable)
    }

    /// The user's token in a Hadoop token file.
    pub fn read_file(path: &Path) -> io::Result<Self> {
        let absent = || io::Error::new(ErrorKind::InvalidData, "it holds no token for a resource manager");
        Credentials::read_file(path)?.find(USER_TOKEN_KIND).cloned().ok_or_else(absent)
    }

    /// Writes a Hadoop token file that only its owner can read.
    pub fn write_file(&self, path: &Path) -> io::Result<()> {
        let mut file = Credentials::default();
        file.add(&self.service, self.clone());
        write_secret(path, &file.to_bytes())
    }
}

impl Credentials {
    pub fn read_file(path: &Path) -> io::Result<Self> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(MAX_BYTES as u64).read_to_end(&mut bytes)?;
        Self::parse(&bytes).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    }
}
