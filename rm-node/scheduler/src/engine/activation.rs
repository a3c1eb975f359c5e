//! Which applications may start: the limits on masters and on parallel applications.

use std::mem;

use model::records::{ApplicationId, Resources};
use model::wait::Limit;

use super::Scheduler;
use crate::index::Alarm;
use crate::queues::QueueId;
use crate::resources::Sign;
use crate::state::Change;

/// When an application leaves, so many of those that wait in a leaf are examined at once, and the rest
/// within a heartbeat interval.
const EXAMINED_AT_ONCE: usize = 64;

/// What keeps an application from being activated.
pub(super) struct Barrier {
    pub limit: Limit,
    pub queue: QueueId,
}

impl Scheduler {
    pub(super) fn activate_waiting(&mut self) {
        let leaves = mem::take(&mut self.agenda.leaves);
        let examined = |queue: &QueueId| if *queue == QueueId::ROOT { usize::MAX } else { EXAMINED_AT_ONCE };
        let waiting =
            leaves.iter().flat_map(|queue| self.roster(*queue).waiting.iter().take(examined(queue)));
        let waiting = waiting.map(|(_, id)| *id);
        let mut candidates: Vec<_> = waiting.collect();
        candidates.extend(mem::take(&mut self.agenda.arrivals));
        candidates.sort_by_cached_key(|id| (-i64::from(self.record_of(*id).priority), *id));
        candidates.dedup();
        for id in candidates {
            if self.record_of(id).is_active {
                continue;
            }
            match self.barriers(id).first().map(|barrier| barrier.limit) {
                None => self.activate(id),
                Some(Limit::QueueParallelApplications | Limit::UserParallelApplications) => {
                    self.agenda.leaves_at_parallel_limit.insert(self.apps[&id].leaf);
                }
                Some(_) => {}
            }
        }
    }

    fn activate(&mut self, id: ApplicationId) {
        self.book_roster(id, Sign::Minus);
        self.change_record(id, Change::Activated);
        self.book_roster(id, Sign::Plus);
        self.sync_master(id);
        self.sync_requests(id);
        self.agenda.growths.extend(self.ledger.applications[&id].growths.keys());
    }

    pub(super) fn barriers(&self, id: ApplicationId) -> Vec<Barrier> {
        let app = &self.apps[&id];
        let is_reached = |limit: Option<u64>, count: usize| limit.is_some_and(|limit| count as u64 >= limit);
        let crowded = self.tree.lineage(app.leaf);
        let crowded =
            crowded.filter(|queue| is_reached(queue.max_parallel_apps, self.roster(queue.id).active.len()));
        let mut barriers: Vec<_> = crowded
            .map(|queue| Barrier { limit: Limit::QueueParallelApplications, queue: queue.id })
            .collect();
        let mut bar = |limit: Limit| barriers.push(Barrier { limit, queue: app.leaf });

        let running = self.active_by_user.get(&app.user).map_or(0, |active| active.len());
        if is_reached(self.tree.settings().max_parallel_apps_of(&app.user), running) {
            bar(Limit::UserParallelApplications);
        }
        let Some(ask) = self.record_of(id).admission.master_asks.first() else { return barriers };
        let allowance = self.allowance(app.leaf, &self.master_partition(id));
        let passes =
            |used: &Resources, limit| allowance.partition.measure.exceeds(&used.plus(&ask.size), &limit);
        let account = allowance.account;
        if self.nodes.is_empty() {
            bar(Limit::NoNodes);
        } else if !account.masters.is_zero() {
            // The first master always starts, or a small queue could never run anything.
            if passes(&account.masters, allowance.master_limit()) {
                bar(Limit::QueueMasterLimit);
            } else if passes(
                &account.member(&app.user).masters,
                allowance.user_master_limit(&app.user, self.roster(app.leaf).users.len()),
            ) {
                bar(Limit::UserMasterLimit);
            }
        }
        barriers
    }

    pub(super) fn note_departure(&mut self, leaf: QueueId) {
        self.agenda.leaves.insert(leaf);
        self.agenda.leaves.append(&mut self.agenda.leaves_at_parallel_limit);
        self.agenda.is_stirred = true;
        self.review_waiting_later();
        self.expire_if_idle(&self.tree[leaf].path.clone());
    }

    pub(super) fn review_all_waiting(&mut self) {
        self.agenda.leaves.insert(QueueId::ROOT);
    }

    /// The limit on masters moves with other queues' use, too often to follow each change.
    pub(super) fn review_waiting_later(&mut self) {
        if !self.roster(QueueId::ROOT).waiting.is_empty() {
            self.alarms.set_by(Alarm::Activation, self.now.elapsed.saturating_add(self.timers.heartbeat));
        }
    }
}
