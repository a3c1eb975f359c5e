//! The containers that have ended, and the updates that containers have had. The replicated state forgets both at
//! once, and sampling it would miss short containers and every exit status. So they are recorded as the log is applied.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use console::{ContainerEvents, Ended, Update};
use model::records::{ApplicationId, Completion, ExitStatus, Timestamp};
use rm_core::records::AttemptChange;
use rm_core::state::{ClusterState, Decision};
use scheduler::{ContainerEvent, LiveContainer};

/// Further events in the same second are skipped, so that a busy cluster does not pay for the console.
const MAX_EVENTS_PER_SECOND: u32 = 500;
/// An application keeps at most this many ends, and as many updates.
const MAX_PER_APPLICATION: usize = 200;
/// An application's first containers stay, so that the log that its page opens does not keep changing.
const FIRST_KEPT: usize = 50;
const MAX_IN_ALL: usize = 50_000;

#[derive(Clone, Default)]
pub(crate) struct ContainerHistory(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    by_application: BTreeMap<ApplicationId, ContainerEvents>,
    /// The applications in the order of their first entry, which is the order in which they are dropped.
    arrivals: VecDeque<ApplicationId>,
    count: usize,
}

impl ContainerHistory {
    pub(crate) fn of(&self, id: ApplicationId) -> ContainerEvents {
        self.entries().by_application.get(&id).cloned().unwrap_or_default()
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entries {
    fn change(&mut self, id: ApplicationId, change: impl FnOnce(&mut ContainerEvents)) {
        let entries = |events: &ContainerEvents| events.ended.len() + events.updates.len();
        if !self.by_application.contains_key(&id) {
            self.arrivals.push_back(id);
        }
        let events = self.by_application.entry(id).or_default();
        self.count -= entries(events);
        change(events);
        self.count += entries(events);
        while self.count > MAX_IN_ALL
            && let Some(oldest) = self.arrivals.pop_front()
        {
            self.count -= self.by_application.remove(&oldest).as_ref().map_or(0, entries);
        }
    }

    fn add_end(&mut self, end: Ended) {
        self.change(end.container.id.application(), |events| {
            if events.ended.len() >= MAX_PER_APPLICATION {
                let has_succeeded = |ended: &Ended| ended.exit == ExitStatus::SUCCESS;
                let succeeded = events.ended[FIRST_KEPT..].iter().position(has_succeeded);
                events.ended.remove(FIRST_KEPT + succeeded.unwrap_or(0));
            }
            events.ended.push(end);
        });
    }

    fn add_update(&mut self, update: Update) {
        self.change(update.id.application(), |events| {
            if events.updates.len() >= MAX_PER_APPLICATION {
                events.updates.remove(0);
            }
            events.updates.push(update);
        });
    }

    fn add_peaks(&mut self, id: ApplicationId, completions: &[Completion]) {
        let Some(events) = self.by_application.get_mut(&id) else { return };
        for Completion { id, cost, .. } in completions.iter().take(MAX_PER_APPLICATION) {
            if let Some(ended) = events.ended.iter_mut().rfind(|ended| ended.container.id == *id) {
                ended.peak_memory_mb = cost.map(|cost| cost.peak_memory_mb).filter(|peak| *peak > 0);
            }
        }
    }
}

/// Writes a [`ContainerHistory`].
#[derive(Default)]
pub(crate) struct HistoryRecorder {
    history: ContainerHistory,
    second: Timestamp,
    events: u32,
}

impl HistoryRecorder {
    pub(crate) fn history(&self) -> ContainerHistory {
        self.history.clone()
    }

    /// Records what the decision does to a container. `state` has not applied the decision yet.
    #[inline]
    pub(crate) fn observe(&mut self, state: &ClusterState, decision: &Decision) {
        match decision {
            Decision::Scheduler(decision) => match decision.container_event() {
                Some((at, event)) if self.admits(at) => self.note(state, at, &event),
                _ => {}
            },
            Decision::Attempt(id, AttemptChange::Completed(all)) if self.events < MAX_EVENTS_PER_SECOND => {
                self.history.entries().add_peaks(id.application, all);
            }
            _ => {}
        }
    }

    fn admits(&mut self, at: Timestamp) -> bool {
        if at / 1000 != self.second {
            self.second = at / 1000;
            self.events = 0;
        }
        self.events = self.events.saturating_add(1);
        self.events <= MAX_EVENTS_PER_SECOND
    }

    fn note(&self, state: &ClusterState, at: Timestamp, event: &ContainerEvent) {
        match *event {
            ContainerEvent::Ended(id, exit) => {
                let Some(LiveContainer { container, granted, .. }) = state.scheduler.container(id) else {
                    return;
                };
                let end = Ended { container, granted, at, exit, peak_memory_mb: None };
                self.history.entries().add_end(end);
            }
            ContainerEvent::Updated(id, kind, size) => {
                self.history.entries().add_update(Update { id, kind, size: size.clone(), at });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use model::records::{Container, ExecutionType, NodeId, Resources};

    use super::*;

    fn end(application: i32, number: i64, exit: i32) -> Ended {
        let container = Container {
            id: ApplicationId::new(1, application).attempt(1).container(number),
            node: NodeId::new("a", 1),
            size: Resources::new(1, 1),
            priority: 0,
            request_id: 0,
            execution: ExecutionType::Guaranteed,
            version: 0,
            task: None,
        };
        Ended { container, granted: 0, at: 1, exit: ExitStatus(exit), peak_memory_mb: None }
    }

    #[test]
    fn an_application_keeps_its_first_its_failed_and_its_latest_containers() {
        let history = ContainerHistory::default();
        for number in 0..1000 {
            history.entries().add_end(end(1, number, (number == 300).into()));
        }
        let kept = history.of(ApplicationId::new(1, 1)).ended;
        let numbers = Vec::from_iter(kept.iter().map(|ended| ended.container.id.number));
        assert_eq!(numbers, Vec::from_iter((0..50).chain([300]).chain(851..1000)));
    }

    #[test]
    fn the_oldest_applications_make_room() {
        let mut entries = Entries::default();
        for number in 0..MAX_IN_ALL as i64 + 100 {
            entries.add_end(end(number as i32 / 100, number, 0));
        }
        assert_eq!((entries.count, entries.arrivals.len()), (MAX_IN_ALL, MAX_IN_ALL / 100));
        assert_eq!(entries.by_application.keys().next(), Some(&ApplicationId::new(1, 1)));
    }

    #[test]
    fn each_second_admits_only_so_many_events() {
        let mut recorder = HistoryRecorder::default();
        let admitted = (0..6000).filter(|tick| recorder.admits(tick / 3)).count();
        assert_eq!(admitted, 2 * MAX_EVENTS_PER_SECOND as usize);
    }
}
