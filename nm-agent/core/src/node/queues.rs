//! The two queues in which containers wait for room, and who gives way to whom.

use std::cmp::Reverse;
use std::collections::VecDeque;

use model::records::ExecutionType::{Guaranteed, Opportunistic};
use model::records::{Container, ContainerId, ExecutionType, ExitStatus, Resources};

use super::{Effect, Node, QueuePolicy, Step};
use crate::state::{ContainerStage, ExitReason, JournalRecord, LiveContainer};

// Clients match on these phrases.
const QUEUE_FULL: &str = "Opportunistic container queue is full";
const KILLED: &str = "Container Killed to make room for Guaranteed Container";
pub(super) const PAUSED: &str = "Container Paused to make room for Guaranteed Container";
const DEQUEUED: &str = "Container De-queued to meet NM queuing limits";

impl LiveContainer {
    fn size(&self) -> &Resources {
        &self.claim.container.size
    }

    fn has_room(&self) -> bool {
        matches!(self.stage, ContainerStage::Running(_))
    }

    fn is_opportunistic(&self) -> bool {
        self.claim.container.execution == Opportunistic
    }
}

fn total<'a>(containers: impl Iterator<Item = &'a LiveContainer>) -> Resources {
    containers.fold(Resources::ZERO, |sum, live| sum.plus(live.size()))
}

impl Node {
    pub(super) fn queue_of(&mut self, execution: ExecutionType) -> &mut VecDeque<ContainerId> {
        match execution {
            Guaranteed => &mut self.guaranteed,
            Opportunistic => &mut self.opportunistic,
        }
    }

    /// Returns whether the container was queued.
    pub(super) fn dequeue(&mut self, id: ContainerId) -> bool {
        for queue in [&mut self.guaranteed, &mut self.opportunistic] {
            if let Some(place) = queue.iter().position(|&queued| queued == id) {
                queue.remove(place);
                return true;
            }
        }
        false
    }

    pub(super) fn is_queued(&self, id: ContainerId) -> bool {
        self.guaranteed.contains(&id) || self.opportunistic.contains(&id)
    }

    fn running(&self) -> impl Iterator<Item = &LiveContainer> {
        self.containers.live.values().filter(|live| live.has_room())
    }

    fn members<'a>(&'a self, queue: &'a VecDeque<ContainerId>) -> impl Iterator<Item = &'a LiveContainer> {
        queue.iter().filter_map(|id| self.containers.live.get(id))
    }

    /// The container has its resources. Only now does it join a queue, so that a slow fetch holds up no other.
    pub fn localized(&mut self, id: ContainerId, step: &mut Step) {
        let Some(live) = self.containers.live.get(&id) else { return };
        if live.is_relaunching() {
            // It has kept its room.
            return step.effects.push(Effect::Launch(id));
        }
        if live.is_opportunistic() && !self.admits(live.size()) {
            return self.finish(id, ExitReason::new(ExitStatus::EVICTED, QUEUE_FULL), None, step);
        }
        self.queue_of(live.claim.container.execution).push_back(id);
        self.schedule(step);
    }

    fn admits(&self, size: &Resources) -> bool {
        match self.policy.queue {
            QueuePolicy::ByLength(limit) => self.opportunistic.len() < limit as usize,
            QueuePolicy::ByResources => {
                let queued = self.members(&self.guaranteed).chain(self.members(&self.opportunistic));
                total(self.running().chain(queued)).plus(size).fits_in(&self.policy.capacity)
            }
        }
    }

    /// Moves a live container to its next version.
    pub(super) fn apply_update(&mut self, container: Container, step: &mut Step) {
        let Some(live) = self.containers.live.get(&container.id) else { return };
        let Container { id, execution, .. } = container;
        let has_grown = live.has_room() && !container.size.fits_in(live.size());
        if execution != live.claim.container.execution && self.dequeue(id) {
            self.queue_of(execution).push_back(id);
        }
        self.record(JournalRecord::Updated(container), step);
        step.effects.push(Effect::Reconcile(id));
        if has_grown {
            self.make_room(step);
        }
        self.schedule(step);
    }

    pub(super) fn schedule(&mut self, step: &mut Step) {
        self.start_guaranteed(step);
        if !self.guaranteed.is_empty() {
            self.make_room(step);
            self.start_guaranteed(step);
        }
        while self.guaranteed.is_empty() && self.next_fits(&self.opportunistic) {
            self.start_next(Opportunistic, step);
        }
    }

    fn start_guaranteed(&mut self, step: &mut Step) {
        while !self.guaranteed.is_empty() && (self.next_fits(&self.guaranteed) || !self.can_room_appear()) {
            self.start_next(Guaranteed, step);
        }
    }

    fn next_fits(&self, queue: &VecDeque<ContainerId>) -> bool {
        let next = self.members(queue).next();
        next.is_some_and(|next| total(self.running()).plus(next.size()).fits_in(&self.policy.capacity))
    }

    /// Whether the next guaranteed container, which does not fit, has a reason to wait.
    ///
    /// An RM that counts only memory grants more vcores than the node has, and waiting for those could last for
    /// ever. A node that takes no opportunistic work trusts the RM on memory too.
    fn can_room_appear(&self) -> bool {
        let next = self.members(&self.guaranteed).take(1);
        let lacks_memory = total(self.running().chain(next)).memory_mb > self.policy.capacity.memory_mb;
        self.running().any(|live| live.stop.is_some() || live.is_opportunistic())
            || (lacks_memory && self.policy.queue != QueuePolicy::ByLength(0))
    }

    fn start_next(&mut self, execution: ExecutionType, step: &mut Step) {
        let Some(id) = self.queue_of(execution).pop_front() else { return };
        let is_paused =
            self.containers.live.get(&id).is_some_and(|live| live.stage == ContainerStage::Paused);
        self.record(JournalRecord::GivenRoom(id), step);
        step.effects.push(if is_paused { Effect::Reconcile(id) } else { Effect::Launch(id) });
    }

    /// Evicts opportunistic containers, the newest first, until all guaranteed work would fit.
    fn make_room(&mut self, step: &mut Step) {
        let staying = || self.running().filter(|live| live.stop.is_none() || live.is_in_grace());
        let mut needed = total(staying().chain(self.members(&self.guaranteed)));
        let newest_first = |live: &LiveContainer| match live.stage {
            ContainerStage::Running(since) if live.is_opportunistic() => {
                Some((Reverse(since), live.claim.container.id, live.size().clone()))
            }
            _ => None,
        };
        let mut candidates: Vec<_> = staying().filter_map(newest_first).collect();
        candidates.sort();
        for (_, id, size) in candidates {
            if needed.fits_in(&self.policy.capacity) {
                break;
            }
            needed -= &size;
            // A container that is being stopped, or is changing from one process to the next, cannot be resumed.
            let is_ending = |live: &LiveContainer| {
                live.stop.is_some() || live.is_relaunching() || live.replaced_since().is_some()
            };
            if self.policy.pauses && !self.containers.live.get(&id).is_some_and(is_ending) {
                self.record(JournalRecord::Paused(id), step);
                self.opportunistic.push_back(id);
                step.effects.push(Effect::Reconcile(id));
            } else {
                self.begin_stop(id, ExitReason::new(ExitStatus::EVICTED, KILLED), step);
            }
        }
    }

    pub(super) fn limit_queue(&mut self, limit: usize, step: &mut Step) {
        let waiting = self.members(&self.opportunistic).filter(|live| live.stage == ContainerStage::Waiting);
        let excess: Vec<ContainerId> = waiting.skip(limit).map(|live| live.claim.container.id).collect();
        for id in excess {
            self.begin_stop(id, ExitReason::new(ExitStatus::EVICTED, DEQUEUED), step);
        }
        self.schedule(step);
    }
}
