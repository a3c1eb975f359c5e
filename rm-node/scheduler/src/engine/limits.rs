//! How much a queue, a user and their masters may have.

use model::records::{ApplicationId, Resources};

use super::Scheduler;
use crate::index::{Account, App, Partition};
use crate::queues::{Queue, QueueId};
use crate::resources::{Measure, least, left, most, scale_down, scale_up};

/// One leaf in one partition.
#[derive(Clone, Copy)]
pub(super) struct Allowance<'a> {
    pub queue: &'a Queue,
    pub partition: &'a Partition,
    pub account: &'a Account,
    measure: &'a Measure,
}

impl<'a> Allowance<'a> {
    pub(super) fn new(queue: &'a Queue, partition: &'a Partition) -> Self {
        Self { queue, partition, account: &partition.accounts[&queue.id], measure: &partition.measure }
    }

    /// The guarantee, but at least one container.
    fn capacity(&self) -> Resources {
        self.measure.larger(self.account.share.guaranteed.clone(), self.measure.minimum.clone())
    }

    /// What the limits on users and masters are parts of. For a leaf that follows a plan it is the plan's
    /// guarantee, since its own comes and goes.
    fn basis(&self) -> &Resources {
        let plan = self.account.parent.filter(|_| self.queue.follows_plan());
        &plan.map_or(self.account, |plan| &self.partition.accounts[&plan]).share.guaranteed
    }

    fn weighted(&self, amount: &Resources, user: &str) -> Resources {
        self.measure.down(&scale_down(&self.measure.up(amount), self.queue.user_weight(user)))
    }

    fn ceiling(&self) -> Resources {
        let share = &self.account.share;
        match self.queue.user_limit_factor {
            Some(factor) if self.measure.share(self.basis()) > 0.0 => {
                let basis = self.measure.larger(self.basis().clone(), self.measure.minimum.clone());
                let ceiling = scale_down(&basis, factor);
                // A reservation was promised to one user, whatever the factor.
                if self.queue.reservation().is_some() { most(&ceiling, &share.guaranteed) } else { ceiling }
            }
            _ => self.measure.down(&share.maximum),
        }
    }

    /// What a user's limit comes to when nobody else wants anything.
    pub(super) fn user_ceiling(&self, user: &str) -> Resources {
        self.weighted(&self.ceiling(), user)
    }

    /// A user who has no unmet asks is given the limit that would apply to the first.
    pub(super) fn user_limit(&self, user: &str) -> Resources {
        let Self { account, measure, queue, .. } = self;
        let (capacity, used) = (self.capacity(), measure.up(&account.used));
        let current = if measure.exceeds(&capacity, &used) { capacity } else { used.plus(&measure.minimum) };
        let promised = scale_up(&current, queue.minimum_user_limit_percent / 100.0);

        let mut active_used = account.active_used.plus(&measure.minimum);
        let mut active_weight = account.active_weight as f64 / Account::WEIGHT_UNIT;
        let member = account.member(user);
        if member.wanting == 0 {
            active_used += &member.used;
            active_weight += queue.user_weight(user);
        }
        let even = scale_up(&active_used, if active_weight > 0.0 { 1.0 / active_weight } else { 1.0 });
        self.weighted(&measure.smaller(measure.larger(even, promised), self.ceiling()), user)
    }

    /// The container that crosses the limit is the user's last.
    pub(super) fn is_over_limit(&self, user: &str) -> bool {
        let used = &self.account.member(user).used;
        !used.is_zero() && self.measure.exceeds(used, &self.user_limit(user))
    }

    /// The queues, from the leaf upwards, whose maximum leaves no room for `need` on top of `taken`.
    pub(super) fn maximums_passed(
        &self,
        need: &Resources,
        taken: impl Fn(QueueId, &Account) -> Resources,
    ) -> impl Iterator<Item = (QueueId, &'a Account)> {
        self.partition.lineage(self.queue.id).filter(move |(id, account)| {
            account.is_capped && !self.measure.fits(&taken(*id, account).plus(need), &account.share.maximum)
        })
    }

    /// How much more the leaf could take, given its maximums and what other queues use.
    fn room(&self) -> Resources {
        let rooms = self.partition.lineage(self.queue.id);
        let rooms = rooms.map(|(_, account)| left(&account.share.maximum, &account.taken()));
        rooms.fold(self.measure.total.clone(), |room, other| least(&room, &other))
    }

    pub(super) fn headroom(&self, user: &str) -> Resources {
        let own = left(&self.user_limit(user), &self.account.member(user).used);
        self.measure.down(&least(&own, &self.room()))
    }

    /// In the default partition, room that other queues leave idle counts too.
    pub(super) fn master_limit(&self) -> Resources {
        let mut base = self.basis().clone();
        if self.partition.label.is_empty() {
            base = self.measure.larger(base, self.measure.down(&self.room().plus(&self.account.taken())));
        }
        self.measure.up(&scale_up(&base, self.queue.am_fraction_in(&self.partition.label)))
    }

    /// `users` is how many have applications in the leaf.
    pub(super) fn user_master_limit(&self, user: &str, users: usize) -> Resources {
        let even = (self.queue.minimum_user_limit_percent / 100.0).max(1.0 / users.max(1) as f64);
        let part = |factor: f64| factor * (self.queue.user_weight(user) * even).min(1.0);
        let fraction =
            self.queue.am_fraction_in(&self.partition.label) * self.queue.user_limit_factor.map_or(1.0, part);
        let own = self.measure.up(&scale_up(self.basis(), fraction));
        self.measure.smaller(own, self.master_limit())
    }
}

impl Scheduler {
    pub(super) fn allowance(&self, leaf: QueueId, partition: &str) -> Allowance<'_> {
        Allowance::new(&self.tree[leaf], &self.partitions[partition])
    }

    /// Over the default partition, and each other one that the application has asked for.
    pub(super) fn headroom(&self, id: ApplicationId) -> Resources {
        let App { leaf, user, .. } = &self.apps[&id];
        let labels = self.record_of(id).labels.iter().map(|label| &**label).filter(|label| !label.is_empty());
        let partitions = labels.chain([""]).filter_map(|label| self.partitions.get(label));
        partitions.fold(Resources::ZERO, |sum, partition| {
            sum.plus(&Allowance::new(&self.tree[*leaf], partition).headroom(user))
        })
    }

    /// The largest container in a queue. No resource exceeds the most that any node has of it.
    pub(super) fn largest_container(&self, queue: Option<&Queue>) -> Resources {
        let allowed =
            queue.map_or(&self.tree.settings().maximum_allocation, |queue| &queue.maximum_allocation);
        if self.nodes.is_empty() {
            return allowed.clone();
        }
        let capacities = self.partitions.values().map(|partition| &partition.nodes.top().capacity);
        least(allowed, &capacities.fold(Resources::ZERO, |largest, other| most(&largest, other)))
    }

    /// How many applications a leaf may hold, waiting or active; and how many of them one user may have.
    pub(super) fn application_limits(&self, queue: &Queue) -> (u64, u64) {
        let queue = self.tree.as_configured(queue);
        // Amounts are no share of anything until there are nodes.
        let fraction =
            if queue.is_absolute() && self.nodes.is_empty() { 1.0 } else { self.largest_fraction(queue) };
        let limit = self.tree.application_ceiling(queue, fraction);
        let part = |factor: f64| times(limit, factor * queue.minimum_user_limit_percent / 100.0).min(limit);
        (limit, queue.user_limit_factor.map_or(limit, part))
    }

    /// A queue's largest guarantee in any partition, as a fraction of that partition.
    pub(super) fn largest_fraction(&self, queue: &Queue) -> f64 {
        let fraction = |label: &String| match self.partitions.get(label.as_str()) {
            Some(partition) => partition.accounts[&queue.id].share.absolute_capacity,
            None => self.tree.shares(label, &Resources::ZERO)[&queue.id].absolute_capacity,
        };
        queue.partitions.keys().map(fraction).fold(0.0, f64::max)
    }
}

fn times(count: u64, factor: f64) -> u64 {
    (count as f64 * factor + 1e-6) as u64
}
