//! Reservable queues. Each is a parent, with a leaf for every active reservation and one for other work.

use std::sync::Arc;

use config::Number;
use model::records::{ReservationId, Resources};

use super::capacity::{MEMORY, VCORES};
use super::reader::Reader;
use super::resolve::Resolver;
use super::{Acl, Amount, Capacity, Queue, QueueId, QueueTree, Settings};

const SYSTEM: &str = "yarn.resourcemanager.reservation-system";
const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;
/// Ten years, which keeps sums of times far from overflow.
const LONGEST_MS: i64 = 3650 * DAY_MS;

pub(super) const PLAN_KEYS: [&str; 8] = [
    "acl_administer_reservations",
    "acl_list_reservations",
    "acl_submit_reservations",
    "average-capacity",
    "instantaneous-max-capacity",
    "reservation-enforcement-window",
    "reservation-move-on-expiry",
    "reservation-window",
];

#[derive(Clone, Debug, PartialEq)]
pub struct ReservationSettings {
    pub enabled: bool,
    pub acls_enabled: bool,
    /// Every plan's times are multiples of this.
    pub step_ms: i64,
    /// The period of every recurring reservation must divide this.
    pub longest_period_ms: i64,
}

/// What a queue has to do with reservations.
#[derive(Clone, Debug, PartialEq)]
pub enum PlanRole {
    None,
    /// The reservable queue itself. It has a leaf's settings, which its children copy.
    Plan(Arc<PlanRules>),
    /// The leaf that has what no reservation holds.
    Unreserved,
    Reservation(ReservationId),
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlanRules {
    /// The fraction of the plan that one user may hold at once.
    pub user_peak: f64,
    /// The fraction that one user may hold on average, over any stretch of `window_ms`.
    pub user_average: f64,
    /// The span over which `user_average` applies. An ended reservation is also remembered for this long.
    pub window_ms: i64,
    /// How far ahead the plan must fit when its capacity falls.
    pub enforcement_ms: i64,
    /// Whether the applications of an ended reservation move to the unreserved leaf. Otherwise they are killed.
    pub move_on_expiry: bool,
    pub submitters: Acl,
    pub listers: Acl,
    pub administrators: Acl,
}

impl ReservationSettings {
    pub(super) fn read(keys: &mut Reader) -> Self {
        let is_secure = super::settings::is_secure(keys);
        let mut is_on = |key: &str| keys.flag(key) == Some(true);
        Self {
            enabled: is_on(&format!("{SYSTEM}.enable")),
            acls_enabled: (is_on("yarn.acl.enable") && is_on("yarn.acl.reservation-enable")) || is_secure,
            step_ms: milliseconds(keys, &format!("{SYSTEM}.planfollower.time-step")).unwrap_or(1000),
            longest_period_ms: milliseconds(keys, &format!("{SYSTEM}.max-periodicity")).unwrap_or(DAY_MS),
        }
    }
}

impl Resolver<'_, '_> {
    pub(super) fn plan_role(&mut self, is_leaf: bool) -> PlanRole {
        let key = self.keys.key(&self.scope, "reservable");
        if self.keys.flag(&key) != Some(true) {
            return PlanRole::None;
        }
        if !is_leaf {
            self.keys.refuse(&key, "false on a parent; only a leaf can take reservations");
        } else if self.created_by.is_some() {
            self.keys.warn(&key, "an auto-created queue cannot take reservations");
        } else {
            return PlanRole::Plan(Arc::new(PlanRules::read(self.keys, &self.scope.0[0], self.settings)));
        }
        PlanRole::None
    }
}

impl PlanRules {
    fn read(keys: &mut Reader, prefix: &str, settings: &Settings) -> Self {
        let key = |setting: &str| format!("{prefix}{setting}");
        let mut acl = |setting: &str| Acl::parse(keys.untrimmed(&key(setting)).unwrap_or("*"));
        let mut rules = Self {
            submitters: acl("acl_submit_reservations"),
            listers: acl("acl_list_reservations"),
            administrators: acl("acl_administer_reservations"),
            user_peak: percentage(keys, &key("instantaneous-max-capacity")),
            user_average: percentage(keys, &key("average-capacity")),
            window_ms: milliseconds(keys, &key("reservation-window")).unwrap_or(DAY_MS),
            enforcement_ms: milliseconds(keys, &key("reservation-enforcement-window")).unwrap_or(HOUR_MS),
            move_on_expiry: keys.flag(&key("reservation-move-on-expiry")).unwrap_or(true),
        };
        rules.administrators.everyone &= !settings.is_secure;
        let system = &settings.reservations;
        let restricts = !rules.submitters.everyone || !rules.listers.everyone;
        if system.acls_enabled && restricts && rules.administrators.everyone {
            let why = "everyone may administer reservations, which includes submitting and listing them";
            keys.warn(&key("acl_administer_reservations"), why);
        }
        if !system.enabled {
            keys.warn(&key("reservable"), &format!("nothing can be reserved until {SYSTEM}.enable is true"));
        }
        rules
    }
}

fn milliseconds(keys: &mut Reader, key: &str) -> Option<i64> {
    let is_valid = |ms: &i64| (1..=LONGEST_MS).contains(ms);
    keys.parsed(key, "milliseconds, from 1 up to ten years", |text| i64::read(text).filter(is_valid))
}

fn percentage(keys: &mut Reader, key: &str) -> f64 {
    let percent: f64 = keys.number(key).unwrap_or(100.0);
    if percent < 0.0 {
        keys.refuse(key, "a percentage of the plan, from 0 to 100");
    }
    percent.clamp(0.0, 100.0) / 100.0
}

impl Queue {
    /// Returns `None` unless this is a reservable queue.
    pub fn plan_rules(&self) -> Option<&PlanRules> {
        if let PlanRole::Plan(rules) = &self.plan_role { Some(rules) } else { None }
    }

    /// Whether it is one of the leaves of a reservable queue. These have no keys of their own.
    pub fn follows_plan(&self) -> bool {
        matches!(self.plan_role, PlanRole::Unreserved | PlanRole::Reservation(_))
    }

    pub fn reservation(&self) -> Option<ReservationId> {
        if let PlanRole::Reservation(id) = self.plan_role { Some(id) } else { None }
    }
}

impl QueueTree {
    /// The reservable queues.
    pub fn plans(&self) -> impl Iterator<Item = (&Queue, &PlanRules)> {
        self.iter().filter_map(|queue| Some((queue, queue.plan_rules()?)))
    }

    /// The leaf that takes a reservable queue's applications when they have no reservation.
    pub fn unreserved_leaf(&self, plan: &Queue) -> Option<&Queue> {
        plan.plan_rules().and(plan.children.first()).map(|&id| &self[id])
    }

    /// For a leaf of a reservable queue, returns the reservable queue, which the file names. Otherwise returns the
    /// queue.
    pub fn as_configured<'a>(&'a self, queue: &'a Queue) -> &'a Queue {
        queue.parent.filter(|_| queue.follows_plan()).map_or(queue, |plan| &self[plan])
    }

    pub fn reservation_leaf(&self, plan: &Queue, id: ReservationId) -> Option<&Queue> {
        self.get(&format!("{}.{id}", plan.path))
    }

    /// Gives a reservation's leaf this guarantee, and creates the leaf if need be. Returns whether anything changed.
    pub fn entitle_reservation(&mut self, plan: QueueId, id: ReservationId, guarantee: &Resources) -> bool {
        let custom = guarantee.custom().iter().map(|resource| (&*resource.name, resource.amount));
        let amounts = [(MEMORY, guarantee.memory_mb), (VCORES, guarantee.vcores)].into_iter().chain(custom);
        let capacity = amounts.map(|(name, amount)| (name.to_owned(), Amount::Absolute(amount))).collect();
        self.set_reservation_leaf(plan, id, Capacity::Each(capacity))
    }

    pub fn remove_reservation_leaf(&mut self, leaf: QueueId) {
        if self[leaf].reservation().is_some() {
            self.remove(leaf);
        }
    }

    fn set_reservation_leaf(&mut self, plan: QueueId, id: ReservationId, capacity: Capacity) -> bool {
        let existing = self.reservation_leaf(&self[plan], id).map(|leaf| leaf.id);
        let is_new = existing.is_none();
        let leaf = match existing {
            Some(leaf) => leaf,
            None => self.add_plan_leaf(plan, &id.to_string(), PlanRole::Reservation(id), &Capacity::NONE),
        };
        let Some(own) = self.get_mut(leaf).and_then(|leaf| leaf.partitions.get_mut("")) else {
            return is_new;
        };
        let is_changed = own.capacity != capacity;
        own.capacity = capacity;
        is_new || is_changed
    }

    /// This is the last step of parsing. Until now a reservable queue was read and checked as the leaf that it is in
    /// the file.
    pub(super) fn add_unreserved_leaves(&mut self) {
        let plans: Vec<_> =
            self.plans().map(|(plan, _)| (plan.id, format!("{}-default", plan.name()))).collect();
        for (plan, name) in plans {
            self.add_plan_leaf(plan, &name, PlanRole::Unreserved, &Capacity::ALL);
            if let Some(plan) = self.get_mut(plan) {
                plan.is_leaf = false;
            }
        }
    }

    /// Takes over the leaves of active reservations from the tree that this one replaces.
    pub(super) fn inherit_reservation_leaves(&mut self, old: &Self) {
        for leaf in old.iter() {
            let plan = leaf.parent.and_then(|parent| self.get(&old[parent].path));
            if let (Some(id), Some(plan)) =
                (leaf.reservation(), plan.filter(|plan| plan.plan_rules().is_some()))
            {
                self.set_reservation_leaf(plan.id, id, leaf.partitions[""].capacity.clone());
            }
        }
    }

    fn add_plan_leaf(&mut self, plan: QueueId, name: &str, role: PlanRole, capacity: &Capacity) -> QueueId {
        let plan = &self[plan];
        let mut partitions = plan.partitions.clone();
        for own in partitions.values_mut() {
            own.capacity = capacity.clone();
            own.maximum = Capacity::ALL;
        }
        self.insert(Queue {
            id: self.next_id,
            parent: Some(plan.id),
            children: Vec::new(),
            path: format!("{}.{name}", plan.path),
            is_leaf: true,
            plan_role: role,
            partitions,
            ..plan.clone()
        })
    }
}
