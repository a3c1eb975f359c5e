//! The limits on users' tokens, uploads and unfinished submissions.

use config::{ConfigError, Configuration};
use model::records::Timestamp;

use super::at_least_one;
use crate::records::DAY_MS;

pub(crate) const MAX_LIFETIME_MS: Timestamp = 3650 * DAY_MS;
pub(crate) const APPLICATION_LIMIT: &str = "heddle.rm.uploads.application-mb";
pub(crate) const USER_LIMIT: &str = "heddle.rm.uploads.user-mb";
pub(crate) const TOTAL_LIMIT: &str = "heddle.rm.uploads.total-mb";
/// No upload limit may be higher than this, because every snapshot holds all uploads.
const HIGHEST_LIMIT_MB: u32 = 1024;
pub(crate) const MAX_APPLICATIONS: &str = "heddle.rm.user.max-applications";
pub(crate) const MAX_MIB: &str = "heddle.rm.user.max-submitted-mb";

#[derive(Clone, Debug)]
pub(crate) struct TokenPolicy {
    pub(crate) key_lifetime_ms: Timestamp,
    /// This and `max_lifetime_ms` apply to a call that names no lifetime, as those of Hadoop's clients do.
    pub(crate) renewal_ms: Timestamp,
    pub(crate) max_lifetime_ms: Timestamp,
}

impl TokenPolicy {
    pub(super) fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        let span = |key, default| match conf.number(key, default)? {
            span @ 1..=MAX_LIFETIME_MS => Ok(span),
            _ => Err(conf.invalid(key, "from 1 millisecond to ten years")),
        };
        Ok(Self {
            key_lifetime_ms: span("yarn.resourcemanager.delegation.key.update-interval", DAY_MS)?,
            renewal_ms: span("yarn.resourcemanager.delegation.token.renew-interval", DAY_MS)?,
            max_lifetime_ms: span("yarn.resourcemanager.delegation.token.max-lifetime", 7 * DAY_MS)?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct UploadLimits {
    pub(crate) application: u64,
    pub(crate) user: u64,
    pub(crate) total: u64,
}

impl UploadLimits {
    pub(super) fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        let bytes = |key, default_mb: u32| match conf.number(key, default_mb)? {
            mb @ ..=HIGHEST_LIMIT_MB => Ok(u64::from(mb) << 20),
            _ => Err(conf.invalid(key, &format!("at most {HIGHEST_LIMIT_MB}"))),
        };
        Ok(Self {
            application: bytes(APPLICATION_LIMIT, 64)?,
            user: bytes(USER_LIMIT, 128)?,
            total: bytes(TOTAL_LIMIT, 256)?,
        })
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Amount {
    pub(crate) applications: usize,
    pub(crate) bytes: usize,
}

impl Amount {
    pub(super) fn read_limit(conf: &Configuration) -> Result<Self, ConfigError> {
        let applications = at_least_one(conf, MAX_APPLICATIONS, 10_000)? as usize;
        let mib = at_least_one(conf, MAX_MIB, 512)? as usize;
        Ok(Self { applications, bytes: mib << 20 })
    }
}
