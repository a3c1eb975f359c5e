//! Turns applied decisions into records for the store. It runs as the log is applied, so it does no I/O.

use std::sync::{Arc, mpsc};

use model::records::{ApplicationId, Completion, ContainerId, ExitStatus, Timestamp};
use rm_core::records::{ApplicationChange, ApplicationRecord, AttemptChange, ClusterChange, HistoryChange};
use rm_core::state::{ClusterState, Decision};
use rustc_hash::FxHashMap;
use scheduler::{ContainerEvent, LiveContainer};

use crate::application::EndedApplication;
use crate::containers::{ContainerEnd, ContainerKey, ContainerUpdate};
use crate::database::log_position;
use crate::handle::History;
use crate::queue::{Account, Item, Record};

const MAX_REASON_BYTES: usize = 200;

pub struct Recorder {
    history: History,
    /// The accounts of the live applications that have had a container end.
    accounts: FxHashMap<ApplicationId, Arc<Account>>,
    /// The applications that a restore kills, and when each was last known to run. They are not charged for the time
    /// between the backup and the restore.
    last_heard: FxHashMap<ApplicationId, Timestamp>,
    /// This and the remaining fields are about the entry that is being applied.
    records: Vec<Record>,
    /// Where each container's end is in `records`. Its cost comes in a later decision of the same entry.
    ends: FxHashMap<ContainerId, usize>,
    /// The applications that have ended and are not in `records` yet, each with its last record if it is a job.
    ended: Vec<(ApplicationId, Option<Arc<ApplicationRecord>>)>,
    backup_has_history: bool,
}

impl Recorder {
    pub fn new(history: History) -> Self {
        Self {
            history,
            accounts: FxHashMap::default(),
            last_heard: FxHashMap::default(),
            records: Vec::new(),
            ends: FxHashMap::default(),
            ended: Vec::new(),
            backup_has_history: false,
        }
    }

    /// `state` has not applied the decision yet.
    #[inline]
    pub fn observe(&mut self, state: &ClusterState, decision: &Decision) {
        match decision {
            Decision::Scheduler(decision) => {
                if let Some((at, event)) = decision.container_event() {
                    self.container_changed(state, at, &event);
                }
            }
            Decision::Attempt(_, AttemptChange::Completed(completions)) => {
                for completion in completions {
                    self.completed(completion);
                }
            }
            Decision::History(HistoryChange::MasterCost(id, cost)) => {
                if let Some(end) = self.end_of(*id) {
                    end.cost = Some(*cost);
                }
            }
            Decision::Application(id, ApplicationChange::Moved(_)) => drop(self.accounts.remove(id)),
            Decision::Application(id, ApplicationChange::Settled(_)) => {
                let record = state.applications.get(id);
                let job = record.filter(|record| record.accepted.submission.kind == job::APPLICATION_KIND);
                self.ended.push((*id, job.cloned()));
                self.last_heard.remove(id);
                self.accounts.remove(id);
            }
            Decision::Cluster(ClusterChange::OldestDropped) => self.oldest_dropped(state),
            Decision::History(HistoryChange::InBackup) => self.backup_has_history = true,
            Decision::Restored(restored) => self.restored(state, restored),
            Decision::History(HistoryChange::Restored(rows)) => {
                self.records.push(Record::RestoredRows(rows.clone()));
            }
            _ => {}
        }
    }

    /// Hands over the records of the entry that `state` has just applied. No reader may see `state` before this.
    pub fn entry_applied(&mut self, state: &ClusterState) {
        for (id, job) in std::mem::take(&mut self.ended) {
            self.application_ended(state, id, job);
        }
        if !self.records.is_empty() {
            self.ends.clear();
            let records = std::mem::take(&mut self.records);
            self.history.queue().push(Item::Entry(log_position(state.position), records));
        }
    }

    /// No reader may see `state` before this.
    pub fn snapshot_loaded(&mut self, state: Arc<ClusterState>) {
        self.start_from(&state);
        self.history.queue().push(Item::Snapshot(state));
    }

    /// Returns a function that blocks until the store has synced all that led to `state`. If the store has failed, it
    /// blocks for ever, so that no snapshot lets the log drop those entries.
    pub fn sync(&self, state: &ClusterState) -> impl FnOnce() + Send + use<> {
        let (done, wait) = mpsc::channel();
        self.history.queue().push(Item::Sync(log_position(state.position), done.clone()));
        move || {
            let _keeps_waiting = done;
            let _ = wait.recv();
        }
    }

    /// False while the writer is far behind.
    pub fn has_room(&self) -> bool {
        !self.history.is_open() || self.history.queue().has_room()
    }

    fn start_from(&mut self, state: &ClusterState) {
        self.accounts.clear();
        self.last_heard.clear();
        for (id, _) in state.live_applications().filter(|(id, _)| state.killed_by_restore.contains(*id)) {
            let calls = state.attempts_of(*id).map(|(_, attempt)| attempt.last_response.answer.at);
            self.last_heard.insert(*id, calls.max().unwrap_or(0));
        }
    }

    fn account(&mut self, state: &ClusterState, id: ApplicationId) -> Option<Arc<Account>> {
        if let Some(account) = self.accounts.get(&id) {
            return Some(account.clone());
        }
        let account = Arc::new(Account::of(state.applications.get(&id)?));
        self.accounts.insert(id, account.clone());
        Some(account)
    }

    fn container_changed(&mut self, state: &ClusterState, at: Timestamp, event: &ContainerEvent) {
        let (ContainerEvent::Ended(id, _) | ContainerEvent::Updated(id, ..)) = *event;
        let Some(LiveContainer { container, granted, acquired, is_started, .. }) =
            state.scheduler.container(id)
        else {
            return;
        };
        let Some(account) = self.account(state, id.application()) else { return };
        let key = ContainerKey::of(id);
        match *event {
            ContainerEvent::Ended(_, exit) => {
                let end = ContainerEnd {
                    key,
                    task: container.task,
                    node: container.node,
                    size: container.size,
                    execution: container.execution,
                    granted,
                    ended: self.last_heard.get(&id.application()).map_or(at, |heard| granted.max(*heard)),
                    exit,
                    cost: None,
                    reason: None,
                    was_acquired: acquired,
                    was_started: is_started,
                };
                self.ends.insert(id, self.records.len());
                self.records.push(Record::ContainerEnded(account, end));
            }
            ContainerEvent::Updated(_, kind, size, execution) => {
                let before = (container.size, container.execution);
                let update =
                    ContainerUpdate { key, kind, at, granted, before, after: (size.clone(), execution) };
                self.records.push(Record::ContainerUpdated(account, Box::new(update), container.task));
            }
        }
    }

    fn end_of(&mut self, id: ContainerId) -> Option<&mut ContainerEnd> {
        match &mut self.records[*self.ends.get(&id)?] {
            Record::ContainerEnded(_, end) => Some(end),
            _ => None,
        }
    }

    fn completed(&mut self, completion: &Completion) {
        let Some(end) = self.end_of(completion.id) else { return };
        end.cost = completion.cost;
        if completion.exit != ExitStatus::SUCCESS {
            let line = completion.diagnostics.trim_start().lines().next().unwrap_or_default();
            end.reason = Some(line[..line.floor_char_boundary(MAX_REASON_BYTES)].into());
        }
    }

    fn application_ended(
        &mut self,
        state: &ClusterState,
        id: ApplicationId,
        job: Option<Arc<ApplicationRecord>>,
    ) {
        if let Some(application) = EndedApplication::from_state(state, id) {
            self.records.push(Record::ApplicationEnded(Box::new(application), job));
        }
    }

    /// The state is about to forget an application, which may even have ended in this entry.
    fn oldest_dropped(&mut self, state: &ClusterState) {
        let registry = &state.application_registry;
        let Some(&oldest) = registry.history.front() else { return };
        if let Some(index) = self.ended.iter().position(|(id, _)| *id == oldest) {
            let (_, job) = self.ended.remove(index);
            self.application_ended(state, oldest, job);
        } else if registry.log_uploads.contains_key(&oldest)
            && let Some(application) = EndedApplication::from_state(state, oldest)
        {
            self.records.push(Record::ApplicationRevised(Box::new(application)));
        }
    }

    fn restored(&mut self, present: &ClusterState, restored: &ClusterState) {
        self.start_from(restored);
        let has_history = std::mem::take(&mut self.backup_has_history);
        // A recovery from a minority restores the present state, and keeps its history.
        let is_recovery = !has_history
            && restored.forgotten == present.forgotten
            && restored.applications.keys().eq(present.applications.keys());
        if !is_recovery {
            self.records.push(Record::Restored { state: Box::new(restored.clone()), has_history });
        }
    }
}
