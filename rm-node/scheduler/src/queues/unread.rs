//! Keys that nothing read: why each has no effect, and what it may have been meant to be.

use config::{MAX_EDIT_DISTANCE, QUEUE_PREFIX, nearest};
use model::text::shown;

use super::plans::PLAN_KEYS;
use super::reader::{MAX_PROBLEMS, Reader};
use super::source::full_key;
use super::{Problem, Queue, QueueTree};

/// Guessing what was meant is costly, so these bound the keys looked at and the queues tried for each.
const MAX_EXAMINED: usize = 5000;
const MAX_SIBLINGS_TRIED: usize = 200;

const GLOBAL_KEYS: [&str; 17] = [
    "auto-queue-creation-v2.maximum-queue-depth",
    "auto-queue-creation-v2.queue-expiration-time",
    "global-queue-max-application",
    "legacy-queue-mode.enabled",
    "mapping-rule-format",
    "mapping-rule-json",
    "mapping-rule-json-file",
    "max-parallel-apps",
    "maximum-am-resource-percent",
    "maximum-applications",
    "minimum-user-limit-percent",
    "node-locality-delay",
    "queue-mappings",
    "queue-mappings-override.enable",
    "rack-locality-additional-delay",
    "resource-calculator",
    "user-limit-factor",
];

const LEAF_KEYS: [&str; 7] = [
    "acl_application_max_priority",
    "default-application-priority",
    "maximum-am-resource-percent",
    "maximum-applications",
    "minimum-user-limit-percent",
    "ordering-policy.fair.enable-size-based-weight",
    "user-limit-factor",
];

const OTHER_QUEUE_KEYS: [&str; 26] = [
    "accessible-node-labels",
    "acl_administer_queue",
    "acl_submit_applications",
    "allow-zero-capacity-sum",
    "auto-create-child-queue.enabled",
    "auto-create-child-queue.fail-on-exceeding-parent-capacity",
    "auto-create-child-queue.max-queues",
    "auto-queue-creation-v2.enabled",
    "auto-queue-creation-v2.max-queues",
    "auto-queue-creation-v2.maximum-queue-depth",
    "capacity",
    "default-application-lifetime",
    "default-node-label-expression",
    "disable_preemption",
    "intra-queue-preemption.disable_preemption",
    "max-parallel-apps",
    "maximum-allocation",
    "maximum-allocation-mb",
    "maximum-allocation-vcores",
    "maximum-application-lifetime",
    "maximum-capacity",
    "ordering-policy",
    "priority",
    "queues",
    "reservable",
    "state",
];

/// Keys that Hadoop 1 read, and that management tools still write.
const RENAMED_KEYS: [(&str, &str); 2] =
    [("acl_administer_jobs", "acl_administer_queue"), ("acl_submit_jobs", "acl_submit_applications")];

/// What may stand between a queue's path and one of its keys. `*` is a label.
const INFIXES: [&str; 6] = [
    "",
    "accessible-node-labels.*.",
    "auto-queue-creation-v2.leaf-template.",
    "auto-queue-creation-v2.parent-template.",
    "auto-queue-creation-v2.template.",
    "leaf-queue-template.",
];

pub(super) struct Unread {
    pub key: String,
    pub warning: Problem,
    pub is_misspelt: bool,
    /// Whether it was meant as an ACL that keeps somebody out. Going on without it could leave the queue open.
    pub drops_acl: bool,
}

enum Cause {
    /// The field is the key that was probably meant.
    Misspelt(String),
    Other(String),
    Unknown,
}

pub(super) fn keys(tree: &QueueTree, keys: &Reader) -> Vec<Unread> {
    let all = keys.source.under(QUEUE_PREFIX);
    let unread = all.filter(|(key, value)| !value.is_empty() && !keys.read.contains(&full_key(key)));
    let report = |(key, value): (&str, &str)| {
        let cause = cause(tree, key)?;
        let is_unset_acl =
            |meant: &str| meant.contains(".acl_") && keys.source.untrimmed(&full_key(meant)).is_none();
        let drops_acl =
            value.trim() != "*" && matches!(&cause, Cause::Misspelt(meant) if is_unset_acl(meant));
        let why = match &cause {
            Cause::Misspelt(meant) => format!("; did you mean {}?", shown(&full_key(meant))),
            Cause::Other(why) => format!(": {why}"),
            Cause::Unknown => String::new(),
        };
        let key = full_key(key);
        let warning = Problem::new(keys.source.origin(&key), format!("{} has no effect{why}", shown(&key)));
        Some(Unread { key, warning, is_misspelt: matches!(cause, Cause::Misspelt(_)), drops_acl })
    };
    let mut found: Vec<Unread> = unread.take(MAX_EXAMINED).filter_map(report).collect();
    // The limit must not hide an ACL.
    found.sort_by_key(|key| !key.drops_acl);
    found.truncate(MAX_PROBLEMS);
    found
}

fn queue_keys() -> impl Iterator<Item = &'static str> + Clone {
    LEAF_KEYS.into_iter().chain(OTHER_QUEUE_KEYS).chain(PLAN_KEYS)
}

/// Returns `None` for a key of a queue that may yet be auto-created.
fn cause(tree: &QueueTree, key: &str) -> Option<Cause> {
    let Some((queue, rest)) = tree.deepest_on(key) else { return Some(global_cause(tree, key)) };
    if let Some((_, today)) = RENAMED_KEYS.iter().find(|(old, _)| *old == rest) {
        return Some(Cause::Other(format!("it is an old name of {}", queue.key(today))));
    }
    // The real key that `rest` ends in, and what comes before it.
    let split = queue_keys()
        .filter_map(|setting| Some((rest.strip_suffix(setting)?.strip_suffix('.')?, setting)))
        .min_by_key(|(start, _)| start.len());
    let label = rest.split('.').nth(1).unwrap_or("");
    let infixes = INFIXES.map(|infix| infix.replace('*', label));
    let spellings = infixes.iter().flat_map(|infix| {
        let could_be_meant =
            |setting: &&str| (infix.len() + setting.len()).abs_diff(rest.len()) <= MAX_EDIT_DISTANCE;
        queue_keys().filter(could_be_meant).map(move |setting| format!("{infix}{setting}"))
    });
    let user = rest.split_once('.').and_then(|(_, end)| end.rsplit_once('.'));
    let weight = user.map(|(user, _)| format!("user-settings.{user}.weight"));
    // A real key after an unknown name means that the path is misspelt, not the key.
    let is_plausible = |meant: &String| split.is_none() || meant.contains('.');
    Some(match (nearest(rest, spellings.chain(weight).filter(is_plausible)), split) {
        (Some(meant), _) if meant != rest => Cause::Misspelt(format!("{}.{meant}", queue.path)),
        (Some(_), _) => Cause::Other(misplaced(queue, rest)),
        (None, Some(_)) if queue.auto_creation.is_some() || rest.starts_with("*.") => return None,
        (None, Some((start, _))) => {
            let (name, end) = rest.split_at(start.find('.').unwrap_or(start.len()));
            // In a short name, one letter is all that tells siblings apart.
            let siblings = tree
                .children(queue)
                .take(MAX_SIBLINGS_TRIED)
                .map(Queue::name)
                .filter(|sibling| name.len() > 3 || sibling.eq_ignore_ascii_case(name));
            let elsewhere = tree.named(name).next().map(|meant| meant.path.clone());
            let meant = nearest(name, siblings)
                .map(|sibling| format!("{}.{sibling}", queue.path))
                .or(elsewhere)
                .map(|path| path + end);
            match meant.filter(|meant| tree.source.untrimmed(&full_key(meant)).is_none()) {
                Some(meant) => Cause::Misspelt(meant),
                None => Cause::Other(format!("{} does not list `{}`", queue.key("queues"), shown(name))),
            }
        }
        (None, None) if GLOBAL_KEYS.contains(&rest) => Cause::Misspelt(rest.to_owned()),
        (None, None) => Cause::Unknown,
    })
}

/// Why a real key does nothing on this queue.
fn misplaced(queue: &Queue, setting: &str) -> String {
    let why = if setting.contains("template.") || setting.starts_with("auto-") {
        "does not create queues in that way"
    } else if !queue.is_leaf && LEAF_KEYS.iter().any(|key| setting.ends_with(key)) {
        "is a parent, and this key is for leaves and is not inherited"
    } else if PLAN_KEYS.contains(&setting) {
        "is not reservable"
    } else if setting.starts_with("maximum-allocation-") {
        "has a maximum-allocation, which comes first"
    } else {
        "has no use for it"
    };
    format!("{} {why}", queue.path)
}

fn global_cause(tree: &QueueTree, key: &str) -> Cause {
    if key.starts_with("per-node-heartbeat.") || key.starts_with("schedule-asynchronously.") {
        return Cause::Other(
            "Heddle schedules when an ask arrives or room appears, not on heartbeats".to_owned(),
        );
    }
    if key == "reservations-continue-look-all-nodes" {
        return Cause::Other("an ask that holds a node always takes any other that fits".to_owned());
    }
    let (first, end) = key.split_at(key.find('.').unwrap_or(key.len()));
    let user = end.rsplit_once('.').map(|(user, _)| format!("user{user}.max-parallel-apps"));
    // The start of the path may be missing, or misspelt.
    let queue = || tree.named(first).next().or_else(|| nearest(first, ["root"]).map(|_| tree.root()));
    match nearest(key, GLOBAL_KEYS.iter().copied().chain(user.as_deref())) {
        Some(meant) if meant != key => Cause::Misspelt(meant.to_owned()),
        Some(_) => {
            Cause::Other("mapping-rule-format and the other mapping keys choose different rules".to_owned())
        }
        None => queue().map_or(Cause::Unknown, |queue| Cause::Misspelt(format!("{}{end}", queue.path))),
    }
}
