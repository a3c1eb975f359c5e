//! Which containers may be taken for an ask, and in what order.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use model::records::{ContainerId, NodeId};

use super::claim::Relief;
use crate::engine::Scheduler;
use crate::engine::placement::Want;
use crate::index::{App, Partition, Score};
use crate::queues::{ApplicationOrder, QueueId};
use crate::resources::{left, scale_down};
use crate::state::Lease;

/// What gives an ask the better right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ground {
    /// Its queue is within its guarantee, and the victim's is over.
    Guarantee,
    /// The same for a reservation, for which even a queue that is only a little over gives way.
    Reservation,
    /// They share a leaf, and it has the higher priority or the victim's user has more than a fair part.
    Rank,
}

/// The containers that a round may look at, the first to go first.
pub(super) struct Victims {
    pub ground: Ground,
    pub all: Vec<Arc<Lease>>,
    pub by_node: BTreeMap<NodeId, Vec<Arc<Lease>>>,
}

impl Scheduler {
    /// Borrowed containers go first and masters last. Between them: the leaf that is furthest over its
    /// guarantee, the application that is last in its order, the least urgent container, the newest.
    pub(super) fn victims(&self, label: &str, ground: Ground, within: QueueId) -> Victims {
        let partition = &self.partitions[label];
        let mut ranked = Vec::new();
        for app in partition.accounts[&within].holders.iter().map(|id| &self.apps[id]) {
            let account = &partition.accounts[&app.leaf];
            let overuse =
                Score::from(partition.measure.utilization(&account.used, &account.share.guaranteed));
            let (is_exposed, rank) =
                (ground != Ground::Guarantee || self.is_exposed(partition, app.leaf), self.rank(app.id));
            for lease in self.record_of(app.id).containers.values() {
                let container = &lease.container;
                if (is_exposed || lease.is_borrowed)
                    && lease.charge().is_some()
                    && self.nodes[&container.node].partition == partition.label
                {
                    let order = Reverse((overuse, rank, container.priority, container.id));
                    ranked.push(((lease.is_master, !lease.is_borrowed, order), lease.clone()));
                }
            }
        }
        ranked.sort_unstable_by_key(|(order, _)| *order);
        let all: Vec<_> = ranked.into_iter().map(|(_, lease)| lease).collect();
        let mut by_node: BTreeMap<_, Vec<_>> = BTreeMap::new();
        all.iter()
            .for_each(|lease| by_node.entry(lease.container.node.clone()).or_default().push(lease.clone()));
        Victims { ground, all, by_node }
    }

    /// A leaf that is only a little over its guarantee is left alone.
    fn is_exposed(&self, partition: &Partition, leaf: QueueId) -> bool {
        let (account, ignored) =
            (&partition.accounts[&leaf], self.tree.settings().preemption.ignored_over_capacity);
        partition.measure.exceeds(&account.used, &scale_down(&account.share.guaranteed, 1.0 + ignored))
    }

    /// Whether a container may be taken for an ask, on top of those that make up `relief`.
    pub(super) fn may_take(&self, lease: &Lease, want: &Want, ground: Ground, relief: &Relief) -> bool {
        let victim = &self.apps[&lease.container.id.application()];
        match ground {
            Ground::Guarantee | Ground::Reservation => {
                victim.leaf != want.app.leaf && self.is_over_guarantee(lease, victim, want, relief)
            }
            Ground::Rank => {
                victim.id != want.app.id && !lease.is_master && self.is_outranked(lease, victim, want, relief)
            }
        }
    }

    pub(super) fn is_still_takeable(&self, victim: ContainerId, want: &Want) -> bool {
        let is_neighbour = self.apps[&victim.application()].leaf == want.app.leaf;
        let ground = if is_neighbour { Ground::Rank } else { Ground::Guarantee };
        self.ledger.lease(victim).is_some_and(|lease| self.may_take(lease, want, ground, &Relief::default()))
    }

    /// The victim's whole branch has to be over, up to where it meets the asker's. Otherwise what it has is
    /// its own parent's to lend.
    fn is_over_guarantee(&self, lease: &Lease, victim: &App, want: &Want, relief: &Relief) -> bool {
        let (queue, measure) = (&self.tree[victim.leaf], want.measure());
        let account = &want.partition.accounts[&victim.leaf];
        let master_share =
            || scale_down(&account.share.guaranteed, queue.am_fraction_in(&want.partition.label));
        let mut branch =
            want.partition.lineage(victim.leaf).take_while(|(id, _)| !self.is_below(want.app.leaf, *id));
        !queue.preemption_disabled
            && (!lease.is_master || measure.exceeds(&account.masters, &master_share()))
            && (lease.is_borrowed
                || branch.all(|(id, account)| {
                    measure.exceeds(&left(&account.used, relief.of_queue(id)), &account.share.guaranteed)
                }))
    }

    fn is_outranked(&self, lease: &Lease, victim: &App, want: &Want, relief: &Relief) -> bool {
        let allowance = self.allowance_of(want);
        let is_by_priority = allowance.queue.application_order == ApplicationOrder::Fifo;
        let lead = if is_by_priority {
            i64::from(want.record.priority) - i64::from(self.record_of(victim.id).priority)
        } else {
            0
        };
        let keeps_fair_part = || {
            let used = left(&allowance.account.member(&victim.user).used, relief.of_user(victim));
            !want.measure().exceeds(&allowance.user_limit(&victim.user), &left(&used, &lease.container.size))
        };
        let within = &self.tree.settings().preemption.within_queues;
        if victim.user == want.app.user {
            lead > 0
        } else if within.as_ref().is_some_and(|settings| settings.priority_first) {
            lead > 0 || (lead == 0 && keeps_fair_part())
        } else {
            keeps_fair_part()
        }
    }
}
