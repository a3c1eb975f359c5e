//! One pass: timers, then increases, then asks in the order of the queues, then what is left over.

use model::records::ApplicationId;

use super::Scheduler;
use super::limits::Allowance;
use super::turn::{Holding, Rest, Turn};
use crate::Label;
use crate::index::{Alarm, Partition, Stall, Standing};
use crate::queues::QueueId;

/// Where a descent from root ends.
enum Descent {
    Application(ApplicationId),
    /// Nothing in this queue can be served.
    DeadEnd(QueueId),
}

impl Scheduler {
    /// Grants what can be granted. It stops at about `max_grants`, since a gang is never split, and
    /// [`next_wake`](Self::next_wake) then asks for another pass at once.
    pub fn schedule(&mut self, max_grants: usize) {
        while let Some(alarm) = self.alarms.pop_due(self.now.elapsed) {
            self.ring(alarm);
        }
        let mut budget = max_grants;
        while self.agenda.is_stirred && budget > 0 {
            self.apportion();
            self.activate_waiting();
            self.agenda.is_stirred = false;
            self.grow();
            for label in self.partitions.keys().cloned().collect::<Vec<_>>() {
                self.serve_partition(&label, &mut budget);
            }
            self.lend(&mut budget);
            self.place_opportunistic(&mut budget);
            if budget > 0 {
                self.preempt_if_due();
            }
        }
    }

    fn ring(&mut self, alarm: Alarm) {
        match alarm {
            Alarm::Unused(id) => self.expire_unused(id),
            Alarm::UnusedIncrease(id) => self.roll_back_increase(id),
            Alarm::Retry(id) => self.retry(id),
            Alarm::Activation => self.review_all_waiting(),
            Alarm::IdleQueue(path) => self.remove_if_idle(path),
            Alarm::Plans => self.follow_plans(),
            Alarm::PreemptionRound => self.agenda.is_preemption_due = true,
            Alarm::Grace(id) => self.end_grace(id),
        }
        self.agenda.is_stirred = true;
    }

    fn serve_partition(&mut self, label: &Label, budget: &mut usize) {
        while *budget > 0 {
            for id in self.open_partition(label).take_roused() {
                self.wake_in(id, label);
            }
            let partition = &self.partitions[label];
            let next = match partition.ahead.first() {
                Some(id) => Descent::Application(*id),
                // On full nodes the line stays as it is, so that the next release finds its head at once.
                None if !partition.has_spare() || partition.root().stall.is_some() => return,
                None if partition.root().children.is_empty() => return,
                None => self.descend(partition),
            };
            match next {
                Descent::Application(id) => *budget = budget.saturating_sub(self.take_turn(id, label)),
                Descent::DeadEnd(queue) => self.open_partition(label).stall(queue, Stall::AtLimit),
            }
        }
    }

    /// Follows the least served child down to a leaf, and there the first user who is within the limit.
    fn descend(&self, partition: &Partition) -> Descent {
        let (measure, mut queue) = (&partition.measure, QueueId::ROOT);
        loop {
            let account = &partition.accounts[&queue];
            if account.is_capped
                && !measure.fits(&account.taken().plus(&measure.minimum), &account.share.maximum)
            {
                return Descent::DeadEnd(queue);
            }
            let Some(child) = account.children.first() else {
                let allowance = Allowance::new(&self.tree[queue], partition);
                let first = account.line.heads().find(|(_, user)| !allowance.is_over_limit(user));
                return first.map_or(Descent::DeadEnd(queue), |(id, _)| Descent::Application(id));
            };
            queue = child.id;
        }
    }

    /// Returns how many containers it was granted.
    fn take_turn(&mut self, id: ApplicationId, label: &Label) -> usize {
        match self.consider(id, label) {
            Turn::Grant(key, slots) => return self.grant(id, &key, &slots),
            // What it holds cannot be used, and it has jumped the line to learn so.
            Turn::Yield | Turn::Save(_) if self.apps[&id].demands[label].standing == Standing::Ahead => {
                self.drop_hold(id, label);
            }
            Turn::Yield => {
                let leaf = self.apps[&id].leaf;
                self.open_partition(label).stall(leaf, Stall::AtLimit);
            }
            Turn::Save(queue) => self.open_partition(label).stall(queue, Stall::SavingFor(id)),
            Turn::Rest(Rest { sleep, until, hold }) => {
                match hold {
                    Holding::Nothing => self.set_hold(id, label, None),
                    Holding::AsBefore => {}
                    Holding::New(hold) => self.set_hold(id, label, Some(*hold)),
                }
                self.stand(id, label, Standing::Asleep(sleep));
                if let Some(until) = until {
                    self.alarms.set_by(Alarm::Retry(id), until);
                }
            }
        }
        0
    }
}
