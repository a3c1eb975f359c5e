//! The limits on users' tokens, uploads, unfinished submissions and kept jobs.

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
pub(crate) const MAX_SCHEDULES: &str = "heddle.rm.user.max-schedules";
pub const KEPT_RETENTION: &str = "heddle.rm.kept-jobs.retain-seconds";
pub const KEPT_DESCRIPTIONS_LIMIT: &str = "heddle.rm.kept-jobs.descriptions-mb";
pub(crate) const KEPT_UPLOADS_LIMIT: &str = "heddle.rm.kept-jobs.uploads-mb";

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

fn limit_in_bytes(conf: &Configuration, key: &str, default_mb: u32) -> Result<u64, ConfigError> {
    match conf.number(key, default_mb)? {
        mb @ ..=HIGHEST_LIMIT_MB => Ok(u64::from(mb) << 20),
        _ => Err(conf.invalid(key, &format!("at most {HIGHEST_LIMIT_MB}"))),
    }
}

impl UploadLimits {
    pub(super) fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        Ok(Self {
            application: limit_in_bytes(conf, APPLICATION_LIMIT, 64)?,
            user: limit_in_bytes(conf, USER_LIMIT, 128)?,
            total: limit_in_bytes(conf, TOTAL_LIMIT, 256)?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct KeptLimits {
    pub retention_ms: Timestamp,
    pub description_bytes: u64,
    pub(crate) upload_bytes: u64,
}

impl KeptLimits {
    pub(super) fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        Ok(Self {
            retention_ms: Timestamp::from(conf.number(KEPT_RETENTION, 604_800u32)?) * 1000,
            description_bytes: limit_in_bytes(conf, KEPT_DESCRIPTIONS_LIMIT, 32)?,
            upload_bytes: limit_in_bytes(conf, KEPT_UPLOADS_LIMIT, 128)?,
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
