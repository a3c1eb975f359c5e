//! The `yarn.*` and `heddle.*` keys that Heddle acts on. Every other one is reported as having no effect.

use std::fmt;

use model::text::shown;

use super::{ConfigError, Configuration, Origin, nearest};

/// Keys with this prefix depend on the tree of queues, so the scheduler checks them.
pub const QUEUE_PREFIX: &str = "yarn.scheduler.capacity.";

const MAX_REPORTED: usize = 1000;

/// The prefixes of keys that Hadoop's clients read from the same folder.
const CLIENT_PREFIXES: [&str; 6] = [
    "yarn.app.mapreduce.",
    "yarn.application.classpath",
    "yarn.client.",
    "yarn.nodemanager.recovery.enabled",
    "yarn.resourcemanager.connect.",
    "yarn.resourcemanager.ha.automatic-failover.enabled",
];

/// Keys outside `yarn.*` that Heddle also reads. No other real key looks like a misspelling of one of them.
const COMMON_KEYS: [&str; 12] = [
    "fs.defaultFS",
    "hadoop.proxyuser.*.groups",
    "hadoop.proxyuser.*.hosts",
    "hadoop.proxyuser.*.users",
    "hadoop.rpc.protection",
    "hadoop.security.authorization",
    "hadoop.security.group.mapping",
    "hadoop.security.groups.cache.secs",
    "hadoop.user.group.static.mapping.overrides",
    "net.topology.node.switch.mapping.impl",
    "net.topology.script.file.name",
    "net.topology.table.file.name",
];

/// The keys, sorted and one to a line. Each has a row in `docs/configuration.md`. `*` stands for an
/// id or a name.
const KEYS: &[&str] = &[
    "heddle.log.format",
    "heddle.log.level",
    "heddle.log.max-mb",
    "heddle.nm.cgroup.parent",
    "heddle.nm.container.max-processes",
    "heddle.nm.container.shrink-grace-ms",
    "heddle.nm.disk.timeout-ms",
    "heddle.nm.enforcement",
    "heddle.nm.localization.ca-file",
    "heddle.nm.localization.max-resource-mb",
    "heddle.nm.localization.no-proxy",
    "heddle.nm.localization.proxy",
    "heddle.nm.localization.timeout-ms",
    "heddle.nm.named-by-address",
    "heddle.nm.rack",
    "heddle.nm.rack.script",
    "heddle.nm.rack.table",
    "heddle.nm.s3.instance-credentials",
    "heddle.nm.s3.keys-file",
    "heddle.nm.shuffle.shared-dir",
    "heddle.nm.users.allowed",
    "heddle.nm.users.banned",
    "heddle.nm.users.min-uid",
    "heddle.nm.users.trusted",
    "heddle.rm.audit.dir",
    "heddle.rm.audit.max-mb",
    "heddle.rm.data-dir",
    "heddle.rm.history.max-mb",
    "heddle.rm.history.retain-seconds",
    "heddle.rm.kept-jobs.descriptions-mb",
    "heddle.rm.kept-jobs.retain-seconds",
    "heddle.rm.kept-jobs.uploads-mb",
    "heddle.rm.peer.address",
    "heddle.rm.peer.address.*",
    "heddle.rm.raft.election-max-ms",
    "heddle.rm.raft.election-min-ms",
    "heddle.rm.raft.heartbeat-ms",
    "heddle.rm.snapshot.after-entries",
    "heddle.rm.snapshot.keep-entries",
    "heddle.rm.token-renewal.namenodes",
    "heddle.rm.uploads.application-mb",
    "heddle.rm.uploads.total-mb",
    "heddle.rm.uploads.user-mb",
    "heddle.rm.user.max-applications",
    "heddle.rm.user.max-schedules",
    "heddle.rm.user.max-submitted-mb",
    "heddle.security.allow-unauthenticated",
    "heddle.security.dir",
    "heddle.security.enabled",
    "heddle.security.gssapi-library",
    "heddle.security.ldap.ca-file",
    "heddle.security.public-metrics",
    "heddle.web.host-names",
    "yarn.acl.enable",
    "yarn.acl.reservation-enable",
    "yarn.admin.acl",
    "yarn.am.liveness-monitor.expiry-interval-ms",
    "yarn.app.attempt.diagnostics.limit.kc",
    "yarn.cluster.max-application-priority",
    "yarn.http.policy",
    "yarn.log-aggregation-enable",
    "yarn.log-aggregation-status.time-out.ms",
    "yarn.log-aggregation.TFile.remote-app-log-dir",
    "yarn.log-aggregation.TFile.remote-app-log-dir-suffix",
    "yarn.log-aggregation.enable-local-cleanup",
    "yarn.log-aggregation.retain-check-interval-seconds",
    "yarn.log-aggregation.retain-seconds",
    "yarn.nm.liveness-monitor.expiry-interval-ms",
    "yarn.node-labels.enabled",
    "yarn.nodemanager.address",
    "yarn.nodemanager.admin-env",
    "yarn.nodemanager.admin-env.*",
    "yarn.nodemanager.aux-services",
    "yarn.nodemanager.aux-services.*.class",
    "yarn.nodemanager.aux-services.*.classpath",
    "yarn.nodemanager.bind-host",
    "yarn.nodemanager.container-log-monitor.dir-size-limit-bytes",
    "yarn.nodemanager.container-log-monitor.enable",
    "yarn.nodemanager.container-log-monitor.total-size-limit-bytes",
    "yarn.nodemanager.container-monitor.interval-ms",
    "yarn.nodemanager.disk-health-checker.enable",
    "yarn.nodemanager.disk-health-checker.interval-ms",
    "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage",
    "yarn.nodemanager.disk-health-checker.min-free-space-per-disk-mb",
    "yarn.nodemanager.env-whitelist",
    "yarn.nodemanager.health-checker.*.interval-ms",
    "yarn.nodemanager.health-checker.*.opts",
    "yarn.nodemanager.health-checker.*.path",
    "yarn.nodemanager.health-checker.*.timeout-ms",
    "yarn.nodemanager.health-checker.interval-ms",
    "yarn.nodemanager.health-checker.scripts",
    "yarn.nodemanager.health-checker.timeout-ms",
    "yarn.nodemanager.hostname",
    "yarn.nodemanager.keytab",
    "yarn.nodemanager.linux-container-executor.cgroups.strict-resource-usage",
    "yarn.nodemanager.local-dirs",
    "yarn.nodemanager.localizer.cache.target-size-mb",
    "yarn.nodemanager.log-aggregation.debug-enabled",
    "yarn.nodemanager.log-aggregation.num-log-files-per-app",
    "yarn.nodemanager.log-aggregation.policy.class",
    "yarn.nodemanager.log-aggregation.policy.parameters",
    "yarn.nodemanager.log-aggregation.roll-monitoring-interval-seconds",
    "yarn.nodemanager.log-aggregation.roll-monitoring-interval-seconds.min",
    "yarn.nodemanager.log-dirs",
    "yarn.nodemanager.log.retain-seconds",
    "yarn.nodemanager.node-attributes.provider",
    "yarn.nodemanager.node-attributes.provider.configured-node-attributes",
    "yarn.nodemanager.opportunistic-containers-max-queue-length",
    "yarn.nodemanager.opportunistic-containers-queue-policy",
    "yarn.nodemanager.opportunistic-containers-use-pause-for-preemption",
    "yarn.nodemanager.principal",
    "yarn.nodemanager.recovery.dir",
    "yarn.nodemanager.recovery.supervised",
    "yarn.nodemanager.remote-app-log-dir",
    "yarn.nodemanager.remote-app-log-dir-suffix",
    "yarn.nodemanager.remote-app-log-dir.groupname",
    "yarn.nodemanager.resource-type.*",
    "yarn.nodemanager.resource.cpu-vcores",
    "yarn.nodemanager.resource.detect-hardware-capabilities",
    "yarn.nodemanager.resource.memory-mb",
    "yarn.nodemanager.resource.pcores-vcores-multiplier",
    "yarn.nodemanager.resource.percentage-physical-cpu-limit",
    "yarn.nodemanager.resource.system-reserved-memory-mb",
    "yarn.nodemanager.sleep-delay-before-sigkill.ms",
    "yarn.nodemanager.user-home-dir",
    "yarn.nodemanager.webapp.address",
    "yarn.nodemanager.webapp.https.address",
    "yarn.nodemanager.webapp.spnego-keytab-file",
    "yarn.nodemanager.webapp.spnego-principal",
    "yarn.resource-types",
    "yarn.resource-types.*.maximum-allocation",
    "yarn.resource-types.*.minimum-allocation",
    "yarn.resource-types.*.units",
    "yarn.resourcemanager.address",
    "yarn.resourcemanager.address.*",
    "yarn.resourcemanager.admin.address",
    "yarn.resourcemanager.admin.address.*",
    "yarn.resourcemanager.am-rm-tokens.master-key-rolling-interval-secs",
    "yarn.resourcemanager.am-scheduling.node-blacklisting-disable-threshold",
    "yarn.resourcemanager.am-scheduling.node-blacklisting-enabled",
    "yarn.resourcemanager.am.global.max-attempts",
    "yarn.resourcemanager.am.max-attempts",
    "yarn.resourcemanager.application.max-tag.length",
    "yarn.resourcemanager.application.max-tags",
    "yarn.resourcemanager.auto-update.containers",
    "yarn.resourcemanager.bind-host",
    "yarn.resourcemanager.container-tokens.master-key-rolling-interval-secs",
    "yarn.resourcemanager.delegation-token-renewer.thread-count",
    "yarn.resourcemanager.delegation-token-renewer.thread-timeout",
    "yarn.resourcemanager.delegation-token.always-cancel",
    "yarn.resourcemanager.delegation.key.update-interval",
    "yarn.resourcemanager.delegation.token.max-lifetime",
    "yarn.resourcemanager.delegation.token.renew-interval",
    "yarn.resourcemanager.ha.enabled",
    "yarn.resourcemanager.ha.id",
    "yarn.resourcemanager.ha.rm-ids",
    "yarn.resourcemanager.hostname",
    "yarn.resourcemanager.hostname.*",
    "yarn.resourcemanager.keytab",
    "yarn.resourcemanager.max-completed-applications",
    "yarn.resourcemanager.monitor.capacity.preemption.intra-queue-preemption.enabled",
    "yarn.resourcemanager.monitor.capacity.preemption.intra-queue-preemption.max-allowable-limit",
    "yarn.resourcemanager.monitor.capacity.preemption.intra-queue-preemption.minimum-threshold",
    "yarn.resourcemanager.monitor.capacity.preemption.intra-queue-preemption.preemption-order-policy",
    "yarn.resourcemanager.monitor.capacity.preemption.max_ignored_over_capacity",
    "yarn.resourcemanager.monitor.capacity.preemption.max_wait_before_kill",
    "yarn.resourcemanager.monitor.capacity.preemption.monitoring_interval",
    "yarn.resourcemanager.monitor.capacity.preemption.natural_termination_factor",
    "yarn.resourcemanager.monitor.capacity.preemption.observe_only",
    "yarn.resourcemanager.monitor.capacity.preemption.total_preemption_per_round",
    "yarn.resourcemanager.nm-tokens.master-key-rolling-interval-secs",
    "yarn.resourcemanager.node-labels.am.allow-non-exclusive-allocation",
    "yarn.resourcemanager.nodemanager-graceful-decommission-timeout-secs",
    "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms",
    "yarn.resourcemanager.nodes.exclude-path",
    "yarn.resourcemanager.nodes.include-path",
    "yarn.resourcemanager.opportunistic-container-allocation.enabled",
    "yarn.resourcemanager.principal",
    "yarn.resourcemanager.principal.pattern",
    "yarn.resourcemanager.proxy-user-privileges.enabled",
    "yarn.resourcemanager.proxyuser.*.groups",
    "yarn.resourcemanager.proxyuser.*.hosts",
    "yarn.resourcemanager.proxyuser.*.users",
    "yarn.resourcemanager.reservation-system.enable",
    "yarn.resourcemanager.reservation-system.max-periodicity",
    "yarn.resourcemanager.reservation-system.planfollower.time-step",
    "yarn.resourcemanager.resource-profiles.enabled",
    "yarn.resourcemanager.resource-profiles.source-file",
    "yarn.resourcemanager.resource-tracker.address",
    "yarn.resourcemanager.resource-tracker.address.*",
    "yarn.resourcemanager.rm.container-allocation.expiry-interval-ms",
    "yarn.resourcemanager.scheduler.address",
    "yarn.resourcemanager.scheduler.address.*",
    "yarn.resourcemanager.scheduler.monitor.enable",
    "yarn.resourcemanager.scheduler.monitor.policies",
    "yarn.resourcemanager.submission-preprocessor.enabled",
    "yarn.resourcemanager.submission-preprocessor.file-path",
    "yarn.resourcemanager.submission-preprocessor.file-refresh-interval-ms",
    "yarn.resourcemanager.system-credentials.valid-time-remaining",
    "yarn.resourcemanager.webapp.address",
    "yarn.resourcemanager.webapp.address.*",
    "yarn.resourcemanager.webapp.https.address",
    "yarn.resourcemanager.webapp.https.address.*",
    "yarn.resourcemanager.webapp.spnego-keytab-file",
    "yarn.resourcemanager.webapp.spnego-principal",
    "yarn.scheduler.maximum-allocation-mb",
    "yarn.scheduler.maximum-allocation-vcores",
    "yarn.scheduler.minimum-allocation-mb",
    "yarn.scheduler.minimum-allocation-vcores",
    "yarn.scheduler.queue-placement-rules.app-name",
    "yarn.webapp.filter-entity-list-by-user",
];

/// A key that neither Heddle nor Hadoop's clients act on. It is shown as a sentence.
#[derive(Clone, Debug)]
pub struct IneffectiveKey {
    pub key: String,
    /// The real key, if this one is misspelt.
    pub meant: Option<String>,
    origin: Origin,
}

impl fmt::Display for IneffectiveKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice =
            self.meant.as_ref().map_or(String::new(), |real| format!("; did you mean {}?", shown(real)));
        ConfigError::new(self.origin.clone(), format!("{} has no effect{advice}", shown(&self.key))).fmt(f)
    }
}

/// Lists each `yarn.*` or `heddle.*` key that Heddle does not act on, and each misspelling of a key
/// that it does act on.
pub fn ineffective_keys(conf: &Configuration) -> Vec<IneffectiveKey> {
    let report = |key: &str| {
        nearest(key.split('.').next()?, ["yarn", "heddle", "hadoop", "net", "fs"])?;
        let is_read_elsewhere =
            CLIENT_PREFIXES.iter().chain([&QUEUE_PREFIX]).any(|start| key.starts_with(start));
        if is_read_elsewhere || KEYS.iter().chain(&COMMON_KEYS).any(|pattern| key_matches(pattern, key)) {
            return None;
        }
        let meant = nearest(key, spellings(key)).filter(|real| !has_extra_word(key, real));
        let meant = meant.or_else(|| as_queue_key(key));
        let is_ours = key.starts_with("yarn.") || key.starts_with("heddle.");
        (is_ours || meant.is_some()).then(|| IneffectiveKey {
            key: key.to_owned(),
            meant,
            origin: conf.origin(key),
        })
    };
    conf.iter().filter_map(|(key, _)| report(key)).take(MAX_REPORTED).collect()
}

/// Whether `key` is `real` with one more word. That makes it a different key, however short the
/// word is: `zk-address` is not a misspelling of `address`.
fn has_extra_word(key: &str, real: &str) -> bool {
    let words: Vec<_> = key.split(['.', '-', '_']).collect();
    let real_words: Vec<_> = real.split(['.', '-', '_']).collect();
    let without = |index: usize| [&words[..index], &words[index + 1..]].concat();
    (0..words.len()).any(|index| !words[index].is_empty() && without(index) == real_words)
}

/// If the key starts with a misspelling of [`QUEUE_PREFIX`], returns the corrected key.
fn as_queue_key(key: &str) -> Option<String> {
    let (end, _) = key.match_indices('.').nth(2)?;
    nearest(&key[..=end], [QUEUE_PREFIX]).map(|prefix| format!("{prefix}{}", &key[end + 1..]))
}

/// Whether the key fits the pattern, in which one `*` may stand for any text that is not empty.
pub fn key_matches(pattern: &str, key: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => key.strip_prefix(start).is_some_and(|rest| rest.ends_with(end) && rest != end),
        None => pattern == key,
    }
}

/// The real keys that `key` may have meant, with each `*` filled in from the same place in `key`.
fn spellings(key: &str) -> impl Iterator<Item = String> {
    let parts: Vec<&str> = key.split('.').collect();
    KEYS.iter().chain(&COMMON_KEYS).filter_map(move |pattern| match pattern.split_once('*') {
        Some((start, end)) => {
            let filling =
                parts.get(start.matches('.').count()..parts.len().checked_sub(end.matches('.').count())?)?;
            (!filling.is_empty()).then(|| format!("{start}{}{end}", filling.join(".")))
        }
        None => Some((*pattern).to_owned()),
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_manual_has_a_row_for_each_key_and_for_no_other() {
        let rows = include_str!("../../../docs/configuration.md").lines();
        let documented: BTreeSet<String> = rows
            .filter_map(|row| row.strip_prefix("| `")?.split('`').next())
            .filter(|key| key.starts_with("yarn.") || key.starts_with("heddle."))
            .map(|key| key.replace("ID", "*").replace("NAME", "*"))
            .flat_map(|key| [key.replace("[.*]", ""), key.replace("[.*]", ".*")])
            .collect();
        let listed: BTreeSet<String> = KEYS.iter().map(|&key| key.to_owned()).collect();
        assert_eq!(listed.symmetric_difference(&documented).collect::<Vec<_>>(), [""; 0]);
    }
}
