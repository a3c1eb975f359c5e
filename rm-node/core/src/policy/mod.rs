//! The settings that the state machines decide by.

mod limits;
mod renewal;

use std::sync::Arc;
use std::time::Duration;

use config::{ConfigError, Configuration};
use model::pace::Pace;
use scheduler::Timers;

pub(crate) use self::limits::{
    APPLICATION_LIMIT, Amount, KEPT_UPLOADS_LIMIT, MAX_APPLICATIONS, MAX_LIFETIME_MS, MAX_MIB, MAX_SCHEDULES,
    TOTAL_LIMIT, TokenPolicy, USER_LIMIT, UploadLimits,
};
pub use self::limits::{KEPT_DESCRIPTIONS_LIMIT, KEPT_RETENTION, KeptLimits};
pub(crate) use self::renewal::RENEWAL_TIMEOUT;
pub use self::renewal::RenewalPolicy;
use crate::records::{NodeSizes, Reading};

const MASTER_EXPIRY: &str = "yarn.am.liveness-monitor.expiry-interval-ms";
const KEY_LIFETIME: &str = "yarn.resourcemanager.am-rm-tokens.master-key-rolling-interval-secs";
/// One keyring signs both kinds of token, so the shorter of these two lifetimes applies.
const NODE_KEY_LIFETIMES: [&str; 2] = [
    "yarn.resourcemanager.container-tokens.master-key-rolling-interval-secs",
    "yarn.resourcemanager.nm-tokens.master-key-rolling-interval-secs",
];

#[derive(Clone, Debug)]
pub struct Policy {
    pub is_secure: bool,
    pub heartbeat: Duration,
    pub master_expiry: Duration,
    pub node_expiry: Duration,
    pub allocation_expiry: Duration,
    pub master_key_lifetime: Duration,
    pub node_key_lifetime: Duration,
    pub(crate) tokens: TokenPolicy,
    pub renewal: RenewalPolicy,
    pub(crate) user_quota: Amount,
    pub max_completed_applications: usize,
    /// Whether the logs of new applications are aggregated.
    pub aggregates_logs: bool,
    /// How long after an application's end its nodes have to report the upload of its logs.
    pub log_aggregation_timeout: Duration,
    /// A negative timeout never expires.
    pub drain_timeout_seconds: i32,
    /// The node sizes that this RM read when it started.
    pub node_sizes: Reading<NodeSizes>,
    pub(crate) uploads: UploadLimits,
    pub kept_jobs: KeptLimits,
    /// For each user.
    pub(crate) max_schedules: usize,
    default_attempts: u32,
    max_attempts: u32,
    diagnostics_chars: usize,
}

pub fn drain_timeout(conf: &Configuration) -> Result<i32, ConfigError> {
    conf.number("yarn.resourcemanager.nodemanager-graceful-decommission-timeout-secs", 3600)
}

fn at_least_one(conf: &Configuration, key: &str, default: u32) -> Result<u32, ConfigError> {
    match conf.number(key, default)? {
        0 => Err(conf.invalid(key, "at least 1")),
        count => Ok(count),
    }
}

impl Policy {
    /// `is_secure` says whether the cluster requires tokens and certificates.
    pub fn read(conf: &Configuration, is_secure: bool) -> Result<Self, ConfigError> {
        let interval = |key, default_ms| match conf.millis(key, default_ms)? {
            Duration::ZERO => Err(conf.invalid(key, "at least 1 millisecond")),
            interval => Ok(interval),
        };
        let default_attempts = at_least_one(conf, "yarn.resourcemanager.am.max-attempts", 2)?;
        let max_attempts =
            at_least_one(conf, "yarn.resourcemanager.am.global.max-attempts", default_attempts)?;
        let diagnostics_kc = at_least_one(conf, "yarn.app.attempt.diagnostics.limit.kc", 64)?;
        let [container_seconds, node_seconds] = NODE_KEY_LIFETIMES.map(|key| at_least_one(conf, key, 86_400));
        let policy = Self {
            is_secure,
            heartbeat: interval("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", 1000)?,
            master_expiry: interval(MASTER_EXPIRY, 900_000)?,
            node_expiry: interval("yarn.nm.liveness-monitor.expiry-interval-ms", 600_000)?,
            allocation_expiry: interval(
                "yarn.resourcemanager.rm.container-allocation.expiry-interval-ms",
                600_000,
            )?,
            master_key_lifetime: Duration::from_secs(at_least_one(conf, KEY_LIFETIME, 86_400)?.into()),
            node_key_lifetime: Duration::from_secs(container_seconds?.min(node_seconds?).into()),
            tokens: TokenPolicy::read(conf)?,
            renewal: RenewalPolicy::read(conf)?,
            user_quota: Amount::read_limit(conf)?,
            max_completed_applications: conf
                .number("yarn.resourcemanager.max-completed-applications", 1000u32)?
                as usize,
            aggregates_logs: false,
            log_aggregation_timeout: conf.millis("yarn.log-aggregation-status.time-out.ms", 600_000)?,
            drain_timeout_seconds: drain_timeout(conf)?,
            node_sizes: Reading::default(),
            uploads: UploadLimits::read(conf)?,
            kept_jobs: KeptLimits::read(conf)?,
            max_schedules: conf.number(MAX_SCHEDULES, 100u32)? as usize,
            default_attempts,
            max_attempts,
            diagnostics_chars: diagnostics_kc as usize * 1024,
        };
        if policy.master_key_lifetime <= policy.master_expiry.saturating_mul(3) {
            let seconds = policy.master_expiry.as_secs() * 3;
            let expected = format!("more than {seconds}, which is three times {MASTER_EXPIRY}");
            return Err(conf.invalid(KEY_LIFETIME, &expected));
        }
        Ok(policy)
    }

    pub fn timers(&self) -> Timers {
        Timers { heartbeat: self.heartbeat, allocation_expiry: self.allocation_expiry }
    }

    /// How often agents report in a cluster of this size. A node always reports ten times within its expiry interval.
    pub fn pace(&self, nodes: usize) -> Pace {
        Pace::of_cluster(nodes, self.heartbeat, self.node_expiry / 10)
    }

    pub fn attempts_allowed(&self, asked: i32) -> u32 {
        let wanted = if asked > 0 { asked.cast_unsigned() } else { self.default_attempts };
        wanted.min(self.max_attempts)
    }

    /// Shortens diagnostics to the limit. It keeps their end, which most often has the cause of a failure.
    pub fn clip_diagnostics(&self, text: &str) -> Arc<str> {
        match text.char_indices().nth_back(self.diagnostics_chars - 1) {
            Some((start, _)) if start > 0 => format!("...{}", &text[start..]).into(),
            Some(_) | None => text.into(),
        }
    }
}
