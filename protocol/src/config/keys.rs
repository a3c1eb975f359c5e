//! The `yarn.*` and `heddle.*` keys that Heddle acts on. Every other one is reported as having no effect.

use super::{ConfigError, Configuration, shown};

/// Keys with this prefix depend on the tree of queues, so the scheduler judges them.
pub const QUEUE_PREFIX: &str = "yarn.scheduler.capacity.";

const MAX_REPORTED: usize = 1000;

/// In order, one a line. `*` stands for a manager's id or a resource's name.
const KEYS: &[&str] = &[
    "heddle.rm.peer.address",
    "heddle.rm.peer.address.*",
    "yarn.acl.enable",
    "yarn.acl.reservation-enable",
    "yarn.admin.acl",
    "yarn.cluster.max-application-priority",
    "yarn.node-labels.enabled",
    "yarn.nodemanager.node-attributes.provider",
    "yarn.nodemanager.node-attributes.provider.configured-node-attributes",
    "yarn.resource-types",
    "yarn.resource-types.*.maximum-allocation",
    "yarn.resource-types.*.minimum-allocation",
    "yarn.resource-types.*.units",
    "yarn.resourcemanager.address",
    "yarn.resourcemanager.address.*",
    "yarn.resourcemanager.admin.address",
    "yarn.resourcemanager.admin.address.*",
    "yarn.resourcemanager.am-scheduling.node-blacklisting-disable-threshold",
    "yarn.resourcemanager.am-scheduling.node-blacklisting-enabled",
    "yarn.resourcemanager.ha.enabled",
    "yarn.resourcemanager.ha.rm-ids",
    "yarn.resourcemanager.hostname",
    "yarn.resourcemanager.hostname.*",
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
    "yarn.resourcemanager.node-labels.am.allow-non-exclusive-allocation",
    "yarn.resourcemanager.reservation-system.enable",
    "yarn.resourcemanager.reservation-system.max-periodicity",
    "yarn.resourcemanager.reservation-system.planfollower.time-step",
    "yarn.resourcemanager.resource-tracker.address",
    "yarn.resourcemanager.resource-tracker.address.*",
    "yarn.resourcemanager.scheduler.address",
    "yarn.resourcemanager.scheduler.address.*",
    "yarn.resourcemanager.scheduler.monitor.enable",
    "yarn.resourcemanager.scheduler.monitor.policies",
    "yarn.resourcemanager.webapp.address",
    "yarn.resourcemanager.webapp.address.*",
    "yarn.scheduler.maximum-allocation-mb",
    "yarn.scheduler.maximum-allocation-vcores",
    "yarn.scheduler.minimum-allocation-mb",
    "yarn.scheduler.minimum-allocation-vcores",
    "yarn.scheduler.queue-placement-rules.app-name",
];

/// A sentence for each `yarn.*` or `heddle.*` key that Heddle does not act on, with its place and, for a
/// misspelt one, the nearest real key.
pub fn ineffective_keys(conf: &Configuration) -> Vec<String> {
    let report = |key: &str| {
        let is_ours = key.starts_with("yarn.") || key.starts_with("heddle.");
        nearest(key.split('.').next()?, ["yarn", "heddle"])?;
        if key.starts_with(QUEUE_PREFIX) || KEYS.iter().any(|pattern| matches(pattern, key)) {
            return None;
        }
        let advice = match nearest(key, spellings(key)).or_else(|| as_queue_key(key)) {
            Some(real) => format!("; did you mean {}?", shown(&real)),
            None if is_ours => String::new(),
            None => return None,
        };
        Some(ConfigError::new(conf.origin(key), format!("{} has no effect{advice}", shown(key))).to_string())
    };
    conf.iter().filter_map(|(key, _)| report(key)).take(MAX_REPORTED).collect()
}

/// The key with a slip in the queues' prefix put right.
fn as_queue_key(key: &str) -> Option<String> {
    let (end, _) = key.match_indices('.').nth(2)?;
    nearest(&key[..=end], [QUEUE_PREFIX]).map(|prefix| format!("{prefix}{}", &key[end + 1..]))
}

fn matches(pattern: &str, key: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => key.strip_prefix(start).is_some_and(|rest| rest.ends_with(end) && rest != end),
        None => pattern == key,
    }
}

/// The real keys that `key` may have meant, with each `*` filled in from the same place in `key`.
fn spellings(key: &str) -> impl Iterator<Item = String> {
    let parts: Vec<&str> = key.split('.').collect();
    KEYS.iter().filter_map(move |pattern| match pattern.split_once('*') {
        Some((start, end)) => {
            let filling =
                parts.get(start.matches('.').count()..parts.len().checked_sub(end.matches('.').count())?)?;
            (!filling.is_empty()).then(|| format!("{start}{}{end}", filling.join(".")))
        }
        None => Some((*pattern).to_owned()),
    })
}

/// The candidate that `word` is most likely a slip for, if any is close. Letter case is no distance at all.
pub fn nearest<T: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    const MAX_WORD_BYTES: usize = 512;
    if word.len() > MAX_WORD_BYTES {
        return None;
    }
    let allowed = (word.len() / 4).clamp(1, 3);
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .filter(|candidate| candidate.as_ref().len().abs_diff(word.len()) <= allowed)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.as_ref().to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}
