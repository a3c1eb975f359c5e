//! The settings that hold for the whole cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use config::{amount, resource_types_from, split_list};
use model::records::{ResourceType, ResourceTypes, Resources, Unit};

use super::plans::ReservationSettings;
use super::reader::Reader;
use super::source::{QueueSource, full_key};

const MONITOR: &str = "yarn.resourcemanager.scheduler.monitor";
const PREEMPTION: &str = "yarn.resourcemanager.monitor.capacity.preemption";

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub calculator: Calculator,
    pub resource_types: ResourceTypes,
    pub minimum_allocation: Resources,
    /// It has an amount for every declared resource type.
    pub maximum_allocation: Resources,
    pub maximum_applications: u64,
    /// The value of `global-queue-max-application`.
    pub queue_maximum_applications: Option<u64>,
    pub maximum_application_priority: i32,
    pub labels_enabled: bool,
    pub acls_enabled: bool,
    /// On a secure cluster ACLs always apply, and `*` makes nobody an administrator.
    pub is_secure: bool,
    /// Siblings must use one form of capacity, and percentages must add up.
    pub legacy_mode: bool,
    /// Whether a master may run in a non-exclusive partition that it did not ask for.
    pub am_may_borrow: bool,
    pub node_locality_delay: i32,
    pub rack_locality_additional_delay: i32,
    pub opportunistic_enabled: bool,
    /// `auto-update.containers`: every update goes to the node without the master's help.
    pub updates_reach_nodes: bool,
    pub reservations: ReservationSettings,
    /// The share of a partition's nodes at which a master's blacklist is lifted. `None` keeps no blacklist.
    pub am_blacklist_threshold: Option<f64>,
    /// How long an auto-created queue may stay empty. `None` keeps it for ever.
    pub auto_queue_expiry: Option<Duration>,
    pub preemption: Preemption,
    user_parallel_apps: Option<u64>,
    parallel_apps_by_user: BTreeMap<String, Option<u64>>,
    pub(super) defaults: QueueDefaults,
}

/// Which resources count when amounts are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calculator {
    Memory,
    Dominant,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Preemption {
    pub enabled: bool,
    /// Whether the monitor runs, which it may do for other policies alone.
    is_monitored: bool,
    pub observe_only: bool,
    pub interval: Duration,
    /// The time from telling a master of a preemption to killing the container.
    pub grace: Duration,
    /// The share of the cluster that one round may take.
    pub round_fraction: f64,
    pub ignored_over_capacity: f64,
    pub natural_termination_factor: f64,
    pub within_queues: Option<IntraQueuePreemption>,
}

impl Preemption {
    /// The key that keeps queues from taking their guarantees back, if one does.
    pub(crate) fn switched_off_by(&self) -> Option<String> {
        match (self.is_monitored, self.enabled) {
            (false, _) => Some(format!("{MONITOR}.enable")),
            (true, false) => Some(format!("{MONITOR}.policies")),
            (true, true) => self.observe_only.then(|| format!("{PREEMPTION}.observe_only")),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct IntraQueuePreemption {
    pub minimum_threshold: f64,
    pub max_allowable_limit: f64,
    /// Whether priorities count before user limits do.
    pub priority_first: bool,
}

/// Global keys that stand in for a queue's key of the same name.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct QueueDefaults {
    pub am_fraction: f64,
    pub minimum_user_limit_percent: f64,
    pub user_limit_factor: f64,
    pub max_parallel_apps: Option<u64>,
    pub max_depth: usize,
}

impl Settings {
    /// How many of one user's applications may run at once in the whole cluster.
    pub fn max_parallel_apps_of(&self, user: &str) -> Option<u64> {
        self.parallel_apps_by_user.get(user).copied().unwrap_or(self.user_parallel_apps)
    }

    pub(super) fn read(keys: &mut Reader) -> Self {
        // Other mistyped flags count as their defaults, but these would then let everybody in.
        for key in QueueSource::ACCESS_KEYS {
            if keys.source.text(key).is_some() && keys.source.switch(key).is_none() {
                keys.refuse(key, "true or false");
            }
        }
        let resource_types = resource_types(keys);
        let (minimum_allocation, maximum_allocation) = allocations(keys, &resource_types);
        let expiry =
            keys.number::<i64>(&full_key("auto-queue-creation-v2.queue-expiration-time")).unwrap_or(300);
        let mut switch = |name: &str| keys.flag(&format!("yarn.resourcemanager.{name}")).unwrap_or(false);
        Self {
            am_may_borrow: switch("node-labels.am.allow-non-exclusive-allocation"),
            updates_reach_nodes: switch("auto-update.containers"),
            opportunistic_enabled: switch("opportunistic-container-allocation.enabled"),
            am_blacklist_threshold: am_blacklist_threshold(keys),
            calculator: calculator(keys),
            resource_types,
            minimum_allocation,
            maximum_allocation,
            maximum_applications: keys.count(&full_key("maximum-applications")).unwrap_or(10_000),
            queue_maximum_applications: keys
                .count(&full_key("global-queue-max-application"))
                .filter(|&n| n > 0),
            maximum_application_priority: keys.number("yarn.cluster.max-application-priority").unwrap_or(0),
            labels_enabled: keys.flag("yarn.node-labels.enabled").unwrap_or(false),
            acls_enabled: keys.flag("yarn.acl.enable").unwrap_or(false) || is_secure(keys),
            is_secure: is_secure(keys),
            legacy_mode: keys.flag(&full_key("legacy-queue-mode.enabled")).unwrap_or(true),
            node_locality_delay: keys.number(&full_key("node-locality-delay")).unwrap_or(40),
            rack_locality_additional_delay: keys
                .number(&full_key("rack-locality-additional-delay"))
                .unwrap_or(-1),
            auto_queue_expiry: expiry.try_into().ok().map(Duration::from_secs),
            preemption: preemption(keys),
            reservations: ReservationSettings::read(keys),
            user_parallel_apps: keys.count(&full_key("user.max-parallel-apps")),
            parallel_apps_by_user: parallel_apps_by_user(keys),
            defaults: queue_defaults(keys),
        }
    }
}

fn am_blacklist_threshold(keys: &mut Reader) -> Option<f64> {
    const PREFIX: &str = "yarn.resourcemanager.am-scheduling.node-blacklisting";
    if keys.flag(&format!("{PREFIX}-enabled")) != Some(true) {
        return None;
    }
    Some(keys.fraction(&format!("{PREFIX}-disable-threshold")).unwrap_or(0.2))
}

fn resource_types(keys: &mut Reader) -> ResourceTypes {
    let source = keys.source;
    let text = |key: &str| Ok(source.text(key).map(str::to_owned));
    match resource_types_from(text, |key, expected| source.invalid(key, expected)) {
        Ok(types) => types,
        Err(problem) => {
            keys.error(problem);
            ResourceTypes::default()
        }
    }
}

pub(super) fn is_secure(keys: &mut Reader) -> bool {
    keys.flag("heddle.security.enabled") == Some(true)
}

fn calculator(keys: &mut Reader) -> Calculator {
    const PACKAGE: &str = "org.apache.hadoop.yarn.util.resource.";
    let expected = format!("{PACKAGE}DefaultResourceCalculator or {PACKAGE}DominantResourceCalculator");
    let calculator = keys.parsed(&full_key("resource-calculator"), &expected, |class| {
        match class.strip_prefix(PACKAGE)? {
            "DefaultResourceCalculator" => Some(Calculator::Memory),
            "DominantResourceCalculator" => Some(Calculator::Dominant),
            _ => None,
        }
    });
    calculator.unwrap_or(Calculator::Memory)
}

/// The smallest and the largest container.
fn allocations(keys: &mut Reader, types: &ResourceTypes) -> (Resources, Resources) {
    let memory = allocation_range(keys, "memory-mb", Some("mb"), Unit::Mebi, (1024, 8192));
    let vcores = allocation_range(keys, "vcores", Some("vcores"), Unit::One, (1, 4));
    let mut minimum = Resources::new(memory.0, vcores.0);
    let mut maximum = Resources::new(memory.1, vcores.1);
    for ResourceType { name, unit } in &types.custom {
        let (least, most) = allocation_range(keys, name, None, *unit, (0, i64::MAX));
        minimum = minimum.with(name.clone(), least, *unit);
        maximum = maximum.with(name.clone(), most, *unit);
    }
    (minimum, maximum)
}

/// Memory and vcores also have an older pair of keys, which end in `old_suffix`.
fn allocation_range(
    keys: &mut Reader,
    name: &str,
    old_suffix: Option<&str>,
    unit: Unit,
    defaults: (i64, i64),
) -> (i64, i64) {
    let mut bound = |which: &str, default: i64| {
        let key = format!("yarn.resource-types.{name}.{which}-allocation");
        let old_key = old_suffix.map(|suffix| format!("yarn.scheduler.{which}-allocation-{suffix}"));
        let key = old_key.filter(|_| keys.text(&key).is_none()).unwrap_or(key);
        (keys.parsed(&key, "a whole number, 0 or more", |text| amount(text, unit)).unwrap_or(default), key)
    };
    let (minimum, minimum_key) = bound("minimum", defaults.0);
    let (maximum, maximum_key) = bound("maximum", defaults.1);
    if minimum == 0 && old_suffix.is_some() {
        keys.refuse(&minimum_key, "1 or more");
    } else if minimum > maximum && keys.text(&minimum_key).is_some() {
        keys.refuse(&minimum_key, &format!("at most {maximum_key}, which is {maximum}"));
    } else if minimum > maximum {
        keys.refuse(&maximum_key, &format!("at least {minimum_key}, which is {minimum}"));
    }
    // Sizes are divided by the minimum, so it must not be zero even in a restored tree that has faults.
    let minimum = minimum.max(old_suffix.is_some().into());
    (minimum, maximum.max(minimum))
}

fn parallel_apps_by_user(keys: &mut Reader) -> BTreeMap<String, Option<u64>> {
    let prefix = full_key("user.");
    let source = keys.source;
    let mut limits = BTreeMap::new();
    for (key, _) in source.under(&prefix) {
        if let Some(user) = key.strip_suffix(".max-parallel-apps") {
            limits.insert(user.to_owned(), keys.count(&format!("{prefix}{key}")));
        }
    }
    limits
}

fn queue_defaults(keys: &mut Reader) -> QueueDefaults {
    QueueDefaults {
        am_fraction: keys.fraction(&full_key("maximum-am-resource-percent")).unwrap_or(0.1),
        minimum_user_limit_percent: keys.number(&full_key("minimum-user-limit-percent")).unwrap_or(100.0),
        user_limit_factor: keys.number(&full_key("user-limit-factor")).unwrap_or(1.0),
        max_parallel_apps: keys.count(&full_key("max-parallel-apps")),
        max_depth: keys.number(&full_key("auto-queue-creation-v2.maximum-queue-depth")).unwrap_or(2),
    }
}

fn preemption(keys: &mut Reader) -> Preemption {
    let key = |name: &str| format!("{PREEMPTION}.{name}");
    // Hadoop's monitor runs other policies too; a list that leaves out preemption switches it off.
    let is_listed = keys.text(&format!("{MONITOR}.policies")).is_none_or(|classes| {
        split_list(classes).any(|class| class.ends_with("ProportionalCapacityPreemptionPolicy"))
    });
    let is_monitored = keys.flag(&format!("{MONITOR}.enable")).unwrap_or(false);
    let mut millis =
        |name: &str, default: u32| Duration::from_millis(keys.number(&key(name)).unwrap_or(default).into());
    Preemption {
        interval: millis("monitoring_interval", 3000).max(Duration::from_millis(1)),
        grace: millis("max_wait_before_kill", 15_000),
        enabled: is_monitored && is_listed,
        is_monitored,
        observe_only: keys.flag(&key("observe_only")).unwrap_or(false),
        round_fraction: keys.fraction(&key("total_preemption_per_round")).unwrap_or(0.1),
        ignored_over_capacity: keys.fraction(&key("max_ignored_over_capacity")).unwrap_or(0.1),
        natural_termination_factor: keys.fraction(&key("natural_termination_factor")).unwrap_or(0.2),
        within_queues: intra_queue_preemption(keys),
    }
}

fn intra_queue_preemption(keys: &mut Reader) -> Option<IntraQueuePreemption> {
    let key = |name: &str| format!("{PREEMPTION}.intra-queue-preemption.{name}");
    let priority_first = |order: &str| match order.to_ascii_lowercase().as_str() {
        "userlimit_first" => Some(false),
        "priority_first" => Some(true),
        _ => None,
    };
    if keys.flag(&key("enabled")) != Some(true) {
        return None;
    }
    Some(IntraQueuePreemption {
        minimum_threshold: keys.fraction(&key("minimum-threshold")).unwrap_or(0.5),
        max_allowable_limit: keys.fraction(&key("max-allowable-limit")).unwrap_or(0.2),
        priority_first: keys
            .parsed(&key("preemption-order-policy"), "userlimit_first or priority_first", priority_first)
            .unwrap_or(false),
    })
}
