//! How much a queue, a user and their masters may have.

use model::records::{ApplicationId, Resources};

use super::ask::PendingAsk;
use crate::index::{Partition, QueueUsage, View};
use crate::queues::{Queue, QueueId};
use crate::resources::{
    ROUNDING_ERROR, ResourceCalculator, max_each, min_each, remaining, scale_down, scale_up, sum,
};

/// The limits of one leaf in one partition.
#[derive(Clone, Copy)]
pub(crate) struct LeafLimits<'a> {
    pub queue: &'a Queue,
    pub partition: &'a Partition,
    pub usage: &'a QueueUsage,
    calculator: &'a ResourceCalculator,
}

impl<'a> LeafLimits<'a> {
    pub(crate) fn new(queue: &'a Queue, partition: &'a Partition) -> Self {
        Self { queue, partition, usage: &partition.queues[&queue.id], calculator: &partition.calculator }
    }

    pub(crate) fn of(view: View<'a>, leaf: QueueId, partition: &str) -> Self {
        Self::new(&view.tree()[leaf], view.partition(partition))
    }

    fn at_least_one_container(&self, amount: &Resources) -> Resources {
        self.calculator.larger(amount.clone(), self.calculator.minimum.clone())
    }

    /// The guarantee of which the limits on users and masters are fractions. A leaf of a reservable queue uses its
    /// parent's guarantee, because its own changes with the reservations.
    fn basis(&self) -> &Resources {
        let plan = self.usage.parent.filter(|_| self.queue.follows_plan());
        &plan.map_or(self.usage, |plan| &self.partition.queues[&plan]).share.guaranteed
    }

    fn weighted(&self, amount: &Resources, user: &str) -> Resources {
        let weighted = scale_down(&self.calculator.round_up(amount), self.queue.user_weight(user));
        self.calculator.round_down(&weighted)
    }

    fn unweighted_user_maximum(&self) -> Resources {
        let share = &self.usage.share;
        match self.queue.user_limit_factor {
            Some(factor) if self.calculator.share(self.basis()) > 0.0 => {
                let maximum = scale_down(&self.at_least_one_container(self.basis()), factor);
                // A reservation was promised to one user, who may use all of it whatever the factor is.
                if self.queue.reservation().is_some() {
                    max_each(&maximum, &share.guaranteed)
                } else {
                    maximum
                }
            }
            _ => self.calculator.round_down(&share.maximum),
        }
    }

    /// A user's limit when nobody else asks for anything.
    pub(super) fn user_maximum(&self, user: &str) -> Resources {
        self.weighted(&self.unweighted_user_maximum(), user)
    }

    /// For a user who has no unmet asks, this is the limit that would apply to the first ask.
    pub(crate) fn user_limit(&self, user: &str) -> Resources {
        let Self { usage, calculator, queue, .. } = self;
        let capacity = self.at_least_one_container(&usage.share.guaranteed);
        let used = calculator.round_up(&usage.used);
        let current =
            if calculator.exceeds(&capacity, &used) { capacity } else { used.plus(&calculator.minimum) };
        let minimum = scale_up(&current, queue.minimum_user_limit_percent / 100.0);

        let mut active_used = usage.active_used.plus(&calculator.minimum);
        let mut active_weight = usage.active_weight as f64 / QueueUsage::WEIGHT_UNIT;
        let own = usage.user(user);
        if own.asking == 0 {
            active_used += &own.used;
            active_weight += queue.user_weight(user);
        }
        let even = scale_up(&active_used, if active_weight > 0.0 { 1.0 / active_weight } else { 1.0 });
        let limit = calculator.smaller(calculator.larger(even, minimum), self.unweighted_user_maximum());
        self.weighted(&limit, user)
    }

    /// A user may be granted the container that crosses the limit, and none after it.
    pub(super) fn is_over_user_limit(&self, user: &str) -> bool {
        let used = &self.usage.user(user).used;
        !used.is_zero() && self.calculator.exceeds(used, &self.user_limit(user))
    }

    /// The lowest queue, from the leaf upwards, whose maximum leaves no room for `need` on top of `taken`.
    pub(crate) fn maximum_in_the_way(
        &self,
        need: &Resources,
        taken: impl Fn(QueueId, &QueueUsage) -> Resources,
    ) -> Option<QueueId> {
        let is_in_the_way = |(id, usage): &(QueueId, &QueueUsage)| {
            usage.is_capped && !self.calculator.fits(&taken(*id, usage).plus(need), &usage.share.maximum)
        };
        self.partition.lineage(self.queue.id).find(is_in_the_way).map(|(id, _)| id)
    }

    /// How much more the leaf could take, given its own and its ancestors' maximums.
    fn room(&self) -> Resources {
        let mut room = self.calculator.total.clone();
        for (_, usage) in self.partition.lineage(self.queue.id) {
            room = min_each(&room, &remaining(&usage.share.maximum, &usage.taken()));
        }
        room
    }

    fn headroom(&self, user: &str) -> Resources {
        let own = remaining(&self.user_limit(user), &self.usage.user(user).used);
        self.calculator.round_down(&min_each(&own, &self.room()))
    }

    /// In the default partition, this limit also grows with the room that other queues leave idle.
    pub(crate) fn master_limit(&self) -> Resources {
        let mut base = self.basis().clone();
        if self.partition.label.is_empty() {
            let reachable = self.calculator.round_down(&self.room().plus(&self.usage.taken()));
            base = self.calculator.larger(base, reachable);
        }
        self.calculator.round_up(&scale_up(&base, self.queue.am_fraction_in(&self.partition.label)))
    }

    /// `users` is the number of users who have applications in the leaf.
    pub(crate) fn user_master_limit(&self, user: &str, users: usize) -> Resources {
        let even = (self.queue.minimum_user_limit_percent / 100.0).max(1.0 / users.max(1) as f64);
        let part = |factor: f64| factor * (self.queue.user_weight(user) * even).min(1.0);
        let fraction =
            self.queue.am_fraction_in(&self.partition.label) * self.queue.user_limit_factor.map_or(1.0, part);
        let own = self.calculator.round_up(&scale_up(self.basis(), fraction));
        self.calculator.smaller(own, self.master_limit())
    }
}

/// A limit that an ask has reached for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reached {
    UserLimit,
    /// The user is within the limit, but the whole gang would take the user over the most that one user may have.
    UserMaximum,
    QueueMaximum(QueueId),
}

/// The limits that keep an ask from being granted now. The user's limit comes first.
pub(crate) fn reached(ask: &PendingAsk) -> impl Iterator<Item = Reached> + use<> {
    let limits = ask.limits();
    let by_user = if limits.is_over_user_limit(&ask.app.user) {
        Some(Reached::UserLimit)
    } else {
        gang_exceeds_user_maximum(ask, &limits.usage.user(&ask.app.user).used).then_some(Reached::UserMaximum)
    };
    let own_hold = ask.held();
    let by_queue = limits.maximum_in_the_way(&ask.need(), |_, usage| usage.taken().minus(&own_hold));
    by_user.into_iter().chain(by_queue.map(Reached::QueueMaximum))
}

/// A gang's last container may cross the user's maximum, as a single container may.
pub(super) fn gang_exceeds_user_maximum(ask: &PendingAsk, used: &Resources) -> bool {
    if ask.count <= 1 {
        return false;
    }
    let before_last = used.plus(&ask.size().times(i64::from(ask.count) - 1));
    ask.calculator().exceeds(&before_last, &ask.limits().user_maximum(&ask.app.user))
}

/// The sum of an application's headroom in the default partition and in each other one that it has asked for.
pub(crate) fn headroom(view: View, id: ApplicationId) -> Resources {
    let app = view.app(id);
    let labels = view.record(id).labels.iter().map(|label| &**label).filter(|label| !label.is_empty());
    let partitions = labels.chain([""]).filter_map(|label| view.partitions().get(label));
    sum(partitions.map(|partition| LeafLimits::new(&view.tree()[app.leaf], partition).headroom(&app.user)))
}

/// The largest container in a queue, or in the cluster. No resource exceeds the most that any node has of it.
pub(crate) fn largest_container(view: View, queue: Option<&Queue>) -> Resources {
    let allowed = queue.map_or(&view.settings().maximum_allocation, |queue| &queue.maximum_allocation);
    if view.nodes().is_empty() {
        return allowed.clone();
    }
    let capacities = view.partitions().values().map(|partition| &partition.nodes.largest().capacity);
    min_each(allowed, &capacities.fold(Resources::ZERO, |largest, other| max_each(&largest, other)))
}

/// Returns how many applications a leaf may hold, waiting or active, and how many of them one user may have.
pub(crate) fn application_limits(view: View, queue: &Queue) -> (u64, u64) {
    let queue = view.tree().as_configured(queue);
    // An absolute capacity cannot be turned into a fraction until the cluster has nodes.
    let fraction =
        if queue.is_absolute() && view.nodes().is_empty() { 1.0 } else { largest_fraction(view, queue) };
    let limit = view.tree().application_ceiling(queue, fraction);
    let Some(factor) = queue.user_limit_factor else { return (limit, limit) };
    let user_fraction = factor * queue.minimum_user_limit_percent / 100.0;
    let user_limit = (limit as f64 * user_fraction + ROUNDING_ERROR) as u64;
    (limit, user_limit.min(limit))
}

/// A queue's largest guarantee in any partition, as a fraction of that partition.
pub(crate) fn largest_fraction(view: View, queue: &Queue) -> f64 {
    let fraction = |label: &String| match view.partitions().get(label.as_str()) {
        Some(partition) => partition.queues[&queue.id].share.absolute_capacity,
        None => view.tree().shares(label, &Resources::ZERO)[&queue.id].absolute_capacity,
    };
    queue.partitions.keys().map(fraction).fold(0.0, f64::max)
}
