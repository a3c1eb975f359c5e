//! Resolves one queue's settings from its keys, its parent and the defaults.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use config::{Number, amount, split_list};
use model::records::Resources;
use model::text::shown;

use super::acl::{Acl, read_acls, read_priority_rules};
use super::capacity::{MEMORY, VCORES, read_pairs};
use super::queue::in_partition;
use super::reader::{Reader, Scope};
use super::{
    ApplicationOrder, AutoCreation, Capacity, Entitlement, Labels, Queue, QueueId, QueueOrder, Settings,
};

/// Reads one queue. Keys that do nothing on its kind of queue stay unread, and are reported as such.
pub(super) struct Resolver<'r, 'a> {
    pub keys: &'r mut Reader<'a>,
    pub settings: &'r Settings,
    pub scope: Scope,
    pub parent: Option<&'r Queue>,
    /// How the queue is being created, unless it is in the file.
    pub created_by: Option<AutoCreation>,
}

impl<'a> Resolver<'_, 'a> {
    pub(super) fn queue(mut self, id: QueueId, path: String, has_children: bool) -> Queue {
        let auto_creation = self.auto_creation(has_children);
        let is_leaf = !has_children && auto_creation.is_none() && self.parent.is_some();
        let labels = self.labels();
        let (maximum_lifetime, default_lifetime, written_default_lifetime) = self.lifetimes();
        let parent = self.parent;
        let defaults = &self.settings.defaults;
        let mut queue = Queue {
            id,
            parent: parent.map(|parent| parent.id),
            children: Vec::new(),
            is_leaf,
            auto_creation,
            template: None,
            is_stopped: self.is_stopped(&path),
            path,
            default_label: self.default_label(&labels, is_leaf),
            labels,
            partitions: self.partitions(is_leaf),
            am_fraction: defaults.am_fraction,
            minimum_user_limit_percent: defaults.minimum_user_limit_percent,
            user_limit_factor: None,
            user_weights: parent.map(|parent| parent.user_weights.clone()).unwrap_or_default(),
            maximum_applications: None,
            max_parallel_apps: self
                .read("max-parallel-apps", Reader::number::<i64>)
                .map_or(defaults.max_parallel_apps, |n| n.try_into().ok()),
            maximum_allocation: self.maximum_allocation(),
            application_order: ApplicationOrder::Fifo,
            queue_order: if is_leaf { QueueOrder::Utilization } else { self.queue_order() },
            priority: self.number("priority").unwrap_or(0),
            default_application_priority: 0,
            maximum_lifetime,
            default_lifetime,
            written_default_lifetime,
            preemption_disabled: self
                .inherited_flag("disable_preemption", |parent| parent.preemption_disabled),
            intra_queue_preemption_disabled: self
                .inherited_flag("intra-queue-preemption.disable_preemption", |parent| {
                    parent.intra_queue_preemption_disabled
                }),
            plan_role: self.plan_role(is_leaf),
            submit_acls: self.acls("acl_submit_applications", |parent| &parent.submit_acls),
            administer_acls: self.acls("acl_administer_queue", |parent| &parent.administer_acls),
            priority_rules: Vec::new(),
        };
        self.add_user_weights(&mut queue);
        if is_leaf {
            self.add_leaf_settings(&mut queue);
        }
        queue
    }

    fn add_leaf_settings(&mut self, leaf: &mut Queue) {
        let (am_fraction, factor) = match self.created_by {
            Some(AutoCreation::Flexible { .. }) => (1.0, -1.0),
            _ => (leaf.am_fraction, self.settings.defaults.user_limit_factor),
        };
        leaf.am_fraction = self.read("maximum-am-resource-percent", Reader::fraction).unwrap_or(am_fraction);
        leaf.minimum_user_limit_percent =
            self.number("minimum-user-limit-percent").unwrap_or(leaf.minimum_user_limit_percent);
        let factor = self.number("user-limit-factor").unwrap_or(factor);
        leaf.user_limit_factor = (factor != -1.0).then_some(factor.max(0.0));
        // A legacy leaf may be waiting for capacity, so its share must not limit its applications.
        let is_legacy = matches!(self.created_by, Some(AutoCreation::Legacy { .. }));
        leaf.maximum_applications = self
            .read("maximum-applications", Reader::count)
            .or(is_legacy.then_some(self.settings.maximum_applications));
        leaf.application_order = self.application_order();
        leaf.default_application_priority = self.number("default-application-priority").unwrap_or(0);
        leaf.priority_rules = self.read("acl_application_max_priority", read_priority_rules);
    }

    fn key(&mut self, setting: &str) -> String {
        self.keys.key(&self.scope, setting)
    }

    fn read<T>(&mut self, setting: &str, read: impl FnOnce(&mut Reader<'a>, &str) -> T) -> T {
        let key = self.key(setting);
        read(self.keys, &key)
    }

    fn number<T: Number>(&mut self, setting: &str) -> Option<T> {
        self.read(setting, Reader::number)
    }

    fn inherited_flag(&mut self, setting: &str, of_parent: fn(&Queue) -> bool) -> bool {
        self.read(setting, Reader::flag).unwrap_or(self.parent.is_some_and(of_parent))
    }

    fn acls(&mut self, setting: &str, of_parent: fn(&Queue) -> &Vec<Arc<Acl>>) -> Vec<Arc<Acl>> {
        let key = self.key(setting);
        read_acls(self.keys, &key, self.parent.map(of_parent), self.settings.acls_enabled)
    }

    fn auto_creation(&mut self, has_children: bool) -> Option<AutoCreation> {
        let is_on = |this: &mut Self, kind: &str| {
            this.created_by.is_none() && this.read(&format!("{kind}.enabled"), Reader::flag) == Some(true)
        };
        if is_on(self, "auto-create-child-queue") {
            return Some(AutoCreation::Legacy {
                max_queues: self.number("auto-create-child-queue.max-queues").unwrap_or(1000),
                refuse_when_full: self
                    .read("auto-create-child-queue.fail-on-exceeding-parent-capacity", Reader::flag)
                    == Some(true),
            });
        }
        let is_created_parent = has_children && self.created_by.is_some();
        if !is_created_parent && !is_on(self, "auto-queue-creation-v2") {
            return None;
        }
        Some(AutoCreation::Flexible {
            max_queues: self.number("auto-queue-creation-v2.max-queues").unwrap_or(1000),
            max_depth: self
                .number("auto-queue-creation-v2.maximum-queue-depth")
                .unwrap_or(self.settings.defaults.max_depth),
        })
    }

    fn is_stopped(&mut self, path: &str) -> bool {
        let key = self.key("state");
        let written =
            self.keys.parsed(&key, "RUNNING or STOPPED", |state| match state.to_ascii_uppercase().as_str() {
                "RUNNING" => Some(false),
                "STOPPED" => Some(true),
                _ => None,
            });
        match (written, self.parent.filter(|parent| parent.is_stopped)) {
            (Some(false), Some(parent)) if self.created_by.is_none() => {
                let expected = format!("STOPPED or no value, since its parent {} is stopped", parent.path);
                self.keys.refuse(&key, &expected);
                true
            }
            (_, Some(_)) => true,
            (Some(is_stopped), None) => is_stopped,
            (None, None) => {
                let is_kept = self.keys.source.kept_stopped.contains(path);
                if is_kept {
                    self.keys.warn(&key, "the queue was stopped, and stays so until this key says RUNNING");
                }
                is_kept
            }
        }
    }

    fn labels(&mut self) -> Labels {
        let key = self.key("accessible-node-labels");
        let written = self.keys.untrimmed(&key).map(|list| {
            let names: BTreeSet<String> = split_list(list).map(str::to_owned).collect();
            if names.contains("*") { Labels::All } else { Labels::Only(Arc::new(names)) }
        });
        let Some(parent) = self.parent else {
            if written.is_some_and(|labels| labels != Labels::All) {
                self.keys.warn(&key, "root always has every label, so this has no effect");
            }
            return Labels::All;
        };
        let Some(labels) = written else { return parent.labels.clone() };
        if !labels.names().iter().all(|label| parent.labels.allow(label)) {
            let allowed = shown(&parent.labels.names().join(","));
            self.keys
                .refuse(&key, &format!("only labels that its parent {} has: {{{allowed}}}", parent.path));
        }
        labels
    }

    fn default_label(&mut self, labels: &Labels, is_leaf: bool) -> Option<String> {
        let key = self.key("default-node-label-expression");
        let inherited = || self.parent.filter(|parent| parent.labels == *labels)?.default_label.as_deref();
        let expression =
            self.keys.untrimmed(&key).map(str::trim).or_else(inherited).filter(|text| !text.is_empty())?;
        if expression.len() > 255 {
            self.keys.refuse(&key, "one label, of at most 255 characters");
            return None;
        }
        if is_leaf && !expression.split("&&").all(|label| labels.allow(label.trim())) {
            let allowed = shown(&labels.names().join(","));
            let expected = format!(
                "a label that the queue may use, which `{}` is not: {{{allowed}}}",
                shown(expression)
            );
            self.keys.refuse(&key, &expected);
        } else if is_leaf && expression.contains("&&") {
            self.keys.warn(&key, "an ask can have only one label, so asks that name none will be refused");
        }
        Some(expression.to_owned())
    }

    fn partitions(&mut self, is_leaf: bool) -> BTreeMap<String, Entitlement> {
        let source = self.keys.source;
        let own =
            self.scope.0.iter().flat_map(|prefix| source.under(&format!("{prefix}accessible-node-labels.")));
        let mut labels: BTreeSet<&str> = own.filter_map(|(key, _)| Some(key.split_once('.')?.0)).collect();
        match (self.parent, self.created_by) {
            (None, _) => labels.extend(source.named_labels().map(|(label, _)| label)),
            (Some(parent), Some(AutoCreation::Flexible { .. })) => {
                labels.extend(parent.partitions.keys().map(String::as_str))
            }
            _ => {}
        }
        labels.insert("");
        let mut partitions = BTreeMap::new();
        for label in labels {
            partitions.insert(label.to_owned(), self.entitlement(label, is_leaf));
        }
        partitions
    }

    fn entitlement(&mut self, partition: &str, is_leaf: bool) -> Entitlement {
        let capacity_key = self.key(&in_partition(partition, "capacity"));
        let maximum_key = self.key(&in_partition(partition, "maximum-capacity"));
        let is_label = !partition.is_empty();
        let capacity = if self.parent.is_some() {
            self.capacity(&capacity_key)
        } else {
            self.root_capacity(&capacity_key)
        };
        let maximum = if self.parent.is_none() && is_label {
            None
        } else {
            Capacity::read_maximum(self.keys, &maximum_key, is_label, self.settings)
        };
        let mut maximum = maximum.unwrap_or(Capacity::ALL);
        if self.settings.legacy_mode
            && maximum != Capacity::ALL
            && maximum.is_absolute() != capacity.is_absolute()
        {
            let form = if capacity.is_absolute() { "amounts in brackets" } else { "a percentage" };
            let why =
                format!("with this queue's capacity only {form} can be its maximum, so this has no effect");
            self.keys.warn(&maximum_key, &why);
            maximum = Capacity::ALL;
        }
        let am_setting = in_partition(partition, "maximum-am-resource-percent");
        let am_fraction = if is_leaf && is_label { self.read(&am_setting, Reader::fraction) } else { None };
        Entitlement { capacity, maximum, am_fraction }
    }

    fn capacity(&mut self, key: &str) -> Capacity {
        let written = Capacity::read(self.keys, key, self.settings);
        match (self.created_by, written) {
            (Some(AutoCreation::Flexible { .. }), Some(Capacity::Percent(_) | Capacity::Each(_)))
                if self.settings.legacy_mode =>
            {
                self.keys.warn(key, "flexible auto-creation works by weight, so the queues get 1w");
                Capacity::Weight(1.0)
            }
            (Some(AutoCreation::Flexible { .. }), None) => Capacity::Weight(1.0),
            (_, written) => written.unwrap_or(Capacity::NONE),
        }
    }

    /// Root has everything whatever is written. A weight only lets its children's percentages sum to 0.
    fn root_capacity(&mut self, key: &str) -> Capacity {
        let Some(text) = self.keys.text(key) else { return Capacity::ALL };
        if let Some(weight) = text.strip_suffix('w').and_then(f64::read) {
            return Capacity::Weight(weight);
        }
        if f64::read(text) != Some(100.0) {
            self.keys.warn(key, "root always has 100%, so this has no effect");
        }
        Capacity::ALL
    }

    fn add_user_weights(&mut self, queue: &mut Queue) {
        let source = self.keys.source;
        let own = self.scope.0.iter().flat_map(|prefix| source.under(&format!("{prefix}user-settings.")));
        let users: BTreeSet<&str> = own.filter_map(|(key, _)| key.strip_suffix(".weight")).collect();
        for user in users {
            let key = self.key(&format!("user-settings.{user}.weight"));
            let weight = self
                .keys
                .parsed(&key, "a number, 0 or more", |text| f64::read(text).filter(|&weight| weight >= 0.0));
            if let Some(weight) = weight {
                queue.user_weights.insert(user.to_owned(), weight);
            }
        }
    }

    fn maximum_allocation(&mut self) -> Resources {
        let cluster = &self.settings.maximum_allocation;
        let types = &self.settings.resource_types;
        let mut largest = self.parent.map_or(cluster, |parent| &parent.maximum_allocation).clone();
        let list_key = self.key("maximum-allocation");
        let mut written = Vec::new();
        if let Some(list) = self.keys.text(&list_key) {
            let list = list.trim_start_matches('[').trim_end_matches(']');
            let expected = "amounts such as memory-mb=4096,vcores=2";
            let pairs = read_pairs(self.keys, &list_key, list, types, expected, amount);
            for (name, amount) in pairs.into_iter().flatten() {
                written.push((list_key.clone(), name, amount));
            }
        } else {
            for (setting, name) in [("maximum-allocation-mb", MEMORY), ("maximum-allocation-vcores", VCORES)]
            {
                let key = self.key(setting);
                if let Some(amount) = self.keys.number::<i64>(&key).filter(|&amount| amount >= 0) {
                    written.push((key, name.to_owned(), amount));
                }
            }
        }
        for (key, name, amount) in written {
            let before = largest.clone();
            match types.get(&name) {
                Some(declared) => largest = largest.with(name, amount, declared.unit),
                None if name == MEMORY => largest.memory_mb = amount,
                None => largest.vcores = amount,
            }
            if !largest.fits_in(cluster) {
                self.keys.refuse(&key, &above_cluster(cluster, &largest));
                largest = before;
            }
        }
        largest
    }

    fn application_order(&mut self) -> ApplicationOrder {
        let key = self.key("ordering-policy");
        let expected = "fifo, fair, fifo-with-partitions or fifo-for-pending-apps on a leaf";
        if self.keys.parsed(&key, expected, is_fair) != Some(true) {
            // Tools write this key for every leaf, so it is marked as read to avoid a warning.
            self.key("ordering-policy.fair.enable-size-based-weight");
            return ApplicationOrder::Fifo;
        }
        let size_based_weight =
            self.read("ordering-policy.fair.enable-size-based-weight", Reader::flag) == Some(true);
        ApplicationOrder::Fair { size_based_weight }
    }

    fn queue_order(&mut self) -> QueueOrder {
        let key = self.key("ordering-policy");
        match self.keys.text(&key) {
            Some("utilization") => return QueueOrder::Utilization,
            Some("priority-utilization") => return QueueOrder::PriorityUtilization,
            // A template's policy for leaves also reaches the parents that are created on the way.
            Some(policy) if is_fair(policy).is_some() && self.created_by.is_some() => {}
            Some("fifo" | "fair") => self.keys.warn(&key, "that orders a leaf's applications and has no effect on a parent, which takes utilization or priority-utilization"),
            Some(_) => self.keys.refuse(&key, "utilization or priority-utilization on a parent"),
            None => {}
        }
        self.parent.map_or(QueueOrder::Utilization, |parent| parent.queue_order)
    }

    /// Returns the maximum lifetime, the default lifetime, and the default that children inherit.
    fn lifetimes(&mut self) -> (Option<Duration>, Option<Duration>, Option<u64>) {
        let positive = |seconds: u64| (seconds > 0).then(|| Duration::from_secs(seconds));
        let inherited = self.parent.and_then(|parent| parent.maximum_lifetime);
        let maximum = self.read("maximum-application-lifetime", Reader::count).map_or(inherited, positive);
        let key = self.key("default-application-lifetime");
        let own = self.keys.count(&key);
        if let Some(maximum) = maximum.filter(|maximum| own > Some(maximum.as_secs())) {
            let seconds = maximum.as_secs();
            self.keys.refuse(&key, &format!("at most the queue's maximum-application-lifetime, {seconds}"));
        }
        let written = own.or(self.parent.and_then(|parent| parent.written_default_lifetime));
        (maximum, written.and_then(positive).into_iter().chain(maximum).min(), written)
    }
}

/// Whether a leaf's policy, given by its name or by Hadoop's class, is the fair one. `None` if it is unknown.
fn is_fair(policy: &str) -> Option<bool> {
    match policy.trim_start_matches("org.apache.hadoop.yarn.server.resourcemanager.scheduler.policy.") {
        "fair" | "FairOrderingPolicy" => Some(true),
        "fifo" | "fifo-with-partitions" | "fifo-for-pending-apps" | "FifoOrderingPolicy" => Some(false),
        _ => None,
    }
}

fn above_cluster(cluster: &Resources, asked: &Resources) -> String {
    let key = match (asked.memory_mb > cluster.memory_mb, asked.vcores > cluster.vcores) {
        (true, _) => "yarn.scheduler.maximum-allocation-mb",
        (_, true) => "yarn.scheduler.maximum-allocation-vcores",
        _ => "yarn.resource-types.NAME.maximum-allocation",
    };
    format!("at most the cluster's maximum allocation, {cluster}, which {key} raises")
}
