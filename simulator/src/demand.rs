//! What one simulated master asks for, and which of its containers it ends.
//!
//! Every ask has a new request id. So no count is ever replaced while grants for it are on their way,
//! nothing is granted twice, and each grant's wait is known.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use model::records::{Completion, Container, ContainerId, ExitStatus, Resources};
use tokio::time::Instant;

use crate::workload::ApplicationGroup;

/// Keeps a call far below the size limit. The rest are asked for in the next.
const MAX_ROWS_PER_CALL: u64 = 5000;

pub(crate) struct Demand<'a, Handle> {
    group: &'a ApplicationGroup,
    /// The tasks that have yet to succeed.
    pub(crate) tasks_left: u64,
    /// The asks that still lack containers, by request id.
    open: BTreeMap<i64, OpenAsk>,
    /// The containers that are asked for and not granted yet.
    pub(crate) asked: u64,
    /// The containers that are granted and whose completion has not arrived.
    granted: u64,
    /// For each size, the granted containers that the master has not ended, oldest first. Empty without turnover.
    running: Vec<VecDeque<(ContainerId, Handle)>>,
    next_request: i64,
    next_size: usize,
}

/// A new row for the request table.
pub(crate) struct NewAsk {
    pub(crate) request_id: i64,
    pub(crate) size: Resources,
    pub(crate) count: u32,
}

struct OpenAsk {
    made: Instant,
    /// An index into the group's sizes.
    size: usize,
    remaining: u32,
}

impl<'a, Handle> Demand<'a, Handle> {
    pub(crate) fn new(group: &'a ApplicationGroup, tasks_left: u64) -> Self {
        let open = BTreeMap::new();
        let running = group.sizes.iter().map(|_| VecDeque::new()).collect();
        Self { group, tasks_left, open, asked: 0, granted: 0, running, next_request: 1, next_size: 0 }
    }

    fn wanted(&self) -> u64 {
        let containers = u64::from(self.group.containers);
        let turnover = u64::from(self.group.turnover);
        let running: usize = self.running.iter().map(VecDeque::len).sum();
        // Containers that the master has ended count too, so it never runs far ahead of its nodes' reports.
        let in_all = (containers + 2 * turnover).min(self.tasks_left).saturating_sub(self.granted);
        in_all.min((containers + turnover).saturating_sub(running as u64)).saturating_sub(self.asked)
    }

    pub(crate) fn take_asks(&mut self, now: Instant) -> Vec<NewAsk> {
        let wanted = self.wanted();
        let sizes = &self.group.sizes;
        let rows = wanted.min(if self.group.asks_singly { MAX_ROWS_PER_CALL } else { sizes.len() as u64 });
        let wanted = if self.group.asks_singly { rows } else { wanted };
        let mut asks = Vec::with_capacity(rows as usize);
        for row in 0..rows {
            let size = (self.next_size + row as usize) % sizes.len();
            let count = (wanted - row).div_ceil(rows) as u32;
            asks.push(NewAsk { request_id: self.next_request, size: sizes[size].clone(), count });
            self.open.insert(self.next_request, OpenAsk { made: now, size, remaining: count });
            self.next_request += 1;
        }
        self.next_size = (self.next_size + wanted as usize) % sizes.len();
        self.asked += wanted;
        asks
    }

    /// Returns how long the grant took, and the container that it replaces. That one has the same size, so
    /// the application's share stays the same. Returns `None` if the master did not ask for this container.
    pub(crate) fn granted(
        &mut self,
        container: &Container,
        handle: Handle,
        now: Instant,
    ) -> Option<(Duration, Option<Handle>)> {
        let request = self.open.get_mut(&container.request_id)?;
        let wait = now - request.made;
        let size = request.size;
        request.remaining -= 1;
        if request.remaining == 0 {
            self.open.remove(&container.request_id);
        }
        self.asked -= 1;
        self.granted += 1;
        let share = (self.group.containers as usize).saturating_sub(size).div_ceil(self.running.len());
        let running = &mut self.running[size];
        if self.group.turnover > 0 {
            running.push_back((container.id, handle));
        }
        let oldest = if running.len() > share { running.pop_front() } else { None };
        Some((wait, oldest.map(|(_, handle)| handle)))
    }

    pub(crate) fn completed(&mut self, completion: &Completion) {
        self.granted = self.granted.saturating_sub(1);
        if completion.exit == ExitStatus::SUCCESS {
            self.tasks_left = self.tasks_left.saturating_sub(1);
        } else {
            for running in &mut self.running {
                running.retain(|(id, _)| *id != completion.id);
            }
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use model::records::{ApplicationId, ExecutionType, Resources};

    use super::*;
    use crate::workload::node_id;

    pub(crate) fn container(number: i64, request_id: i64) -> Container {
        Container {
            id: ApplicationId::new(7, 1).attempt(1).container(number),
            node: node_id(0),
            size: Resources::new(1024, 1),
            priority: 1,
            request_id,
            execution: ExecutionType::Guaranteed,
            version: 0,
            task: None,
        }
    }

    fn group(containers: u32, turnover: u32) -> ApplicationGroup {
        ApplicationGroup {
            count: 1,
            queues: vec!["a".to_owned()],
            users: vec!["u".to_owned()],
            master_size: Resources::new(1024, 1),
            sizes: [1024, 2048].map(|memory_mb| Resources::new(memory_mb, 1)).into(),
            containers,
            turnover,
            task_time: None,
            tasks: None,
            repeats: false,
            asks_singly: false,
            start: None,
        }
    }

    /// Grants all that is asked for, numbering from `first`. Returns the counts, and the containers that end.
    fn serve(demand: &mut Demand<i64>, first: i64) -> (Vec<(i64, u32)>, Vec<i64>) {
        let now = Instant::now();
        let mut numbers = first..;
        let mut ended = Vec::new();
        let asks = demand.take_asks(now);
        for ask in &asks {
            for number in numbers.by_ref().take(ask.count as usize) {
                let granted = container(number, ask.request_id);
                ended.extend(demand.granted(&granted, number, now).unwrap().1);
            }
        }
        (asks.iter().map(|ask| (ask.size.memory_mb, ask.count)).collect(), ended)
    }

    fn complete(demand: &mut Demand<i64>, number: i64, exit: ExitStatus) {
        demand.completed(&Completion::new(container(number, 0).id, exit, ""));
    }

    #[test]
    fn turnover_ends_the_oldest_of_the_same_size_and_waits_for_their_completions() {
        let group = group(4, 1);
        let mut demand = Demand::new(&group, u64::MAX);
        assert_eq!(serve(&mut demand, 1), (vec![(1024, 3), (2048, 2)], vec![1]));
        assert_eq!(serve(&mut demand, 6), (vec![(2048, 1)], vec![4]));
        assert_eq!(serve(&mut demand, 7), (vec![], vec![]));
        complete(&mut demand, 1, ExitStatus::SUCCESS);
        complete(&mut demand, 3, ExitStatus::PREEMPTED);
        assert_eq!(serve(&mut demand, 7), (vec![(1024, 1), (2048, 1)], vec![5]));
    }

    #[test]
    fn a_job_asks_again_only_for_tasks_that_have_not_succeeded() {
        let group = ApplicationGroup { asks_singly: true, ..group(3, 0) };
        let mut demand = Demand::new(&group, 4);
        assert_eq!(serve(&mut demand, 1).0, [(1024, 1), (2048, 1), (1024, 1)]);
        assert_eq!(demand.granted(&container(9, 1), 9, Instant::now()), None);
        complete(&mut demand, 1, ExitStatus::SUCCESS);
        complete(&mut demand, 2, ExitStatus::SUCCESS);
        complete(&mut demand, 3, ExitStatus::PREEMPTED);
        assert_eq!((demand.tasks_left, serve(&mut demand, 4).0.len()), (2, 2));
    }
}
