//! Whether a cluster's web ports speak HTTP or HTTPS.

use std::fmt;

use super::{ConfigError, Configuration};

pub const HTTP_POLICY: &str = "yarn.http.policy";

/// The scheme that all the web ports of a cluster use. It displays as in a URL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scheme {
    #[default]
    Http,
    Https,
}

impl Scheme {
    pub fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        match conf.text(HTTP_POLICY)?.map(|policy| policy.to_ascii_uppercase()).as_deref() {
            None | Some("HTTP_ONLY") => Ok(Self::Http),
            Some("HTTPS_ONLY") => Ok(Self::Https),
            Some(_) => Err(conf.invalid(HTTP_POLICY, "HTTP_ONLY or HTTPS_ONLY")),
        }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Http => "http",
            Self::Https => "https",
        })
    }
}
