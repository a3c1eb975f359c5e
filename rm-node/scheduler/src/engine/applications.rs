//! Applications and attempts arrive, move and leave.

use std::sync::Arc;

use model::records::{
    ApplicationId, Ask, AttemptId, BlacklistChange, ContainerId, ExecutionType, ExitStatus, Refusal,
    RefusalKind, Submission, UsageReport,
};

use super::Scheduler;
use crate::index::IndexChange;
use crate::policy::{admission, limits};
use crate::queues::QueueId;
use crate::state::{
    Admission, AppChange, AskCount, AskKey, AskPhase, AskRow, ContainerAllocation, GrantTerms, LeafQueue,
    SchedulerChange, User,
};

const ATTEMPT_OVER: &str = "Container of a completed application";

impl Scheduler {
    /// Checks a submission, and changes nothing. As in Hadoop, a submission is accepted even if its queue cannot take
    /// the application, and [`add_application`](Self::add_application) then fails it.
    pub fn check_submission(&self, submission: &Submission, user: &User) -> Result<Admission, Refusal> {
        admission::check_submission(self.view(), submission, user)
    }

    /// With an error the application fails, and the error is its diagnostics.
    pub fn add_application(&mut self, admission: &Admission) -> Result<(), String> {
        let Admission { id, user, .. } = admission;
        if self.view().find_app(*id).is_some() {
            return Ok(());
        }
        let leaf = self.leaf_for(admission);
        let leaf =
            leaf.map_err(|why| format!("Application {id} submitted by user {user} is rejected: {why}"))?;
        self.index.commit(SchedulerChange::Admitted(Arc::new(admission.clone()), self.leaf_record(leaf)));
        Ok(())
    }

    /// Finds or creates the leaf of an application, and checks that it may take one more.
    fn leaf_for(&mut self, admission: &Admission) -> Result<QueueId, String> {
        if let Some(why) = &admission.rejection {
            return Err(why.clone());
        }
        admission::check_cluster_takes_one_more(self.view(), &admission.queue)?;
        self.index.note(IndexChange::SharesRefreshed);
        let leaf = match admission.reservation {
            Some(reservation) => admission::reserved_leaf(self.view(), reservation, &admission.queue)?,
            None => {
                self.create_leaf_if_missing(&admission.queue)?;
                self.view().tree().leaf(&admission.queue)?
            }
        };
        admission::check_leaf_takes_one_more(self.view(), leaf, &admission.user)?;
        Ok(leaf.id)
    }

    fn leaf_record(&self, leaf: QueueId) -> LeafQueue {
        let queue = &self.view().tree()[leaf];
        LeafQueue { path: queue.path.clone(), fraction: limits::largest_fraction(self.view(), queue) as f32 }
    }

    /// Asks for the master's container, unless the application is unmanaged. `avoid` lists the hosts where earlier
    /// masters failed.
    pub fn start_attempt(&mut self, attempt: AttemptId, avoid: &[String]) {
        let id = attempt.application;
        let record = self.state().applications.get(&id);
        let Some(record) = record.filter(|record| record.attempt.number < attempt.number) else { return };
        let admission = record.admission.clone();
        self.stop_granting(record.attempt);
        let started = AppChange::AttemptStarted { number: attempt.number, master_blacklist: avoid.to_vec() };
        self.commit_to(id, started);
        self.commit_rows(id, admission.master_asks.iter().map(master_row));
    }

    /// Drops an attempt's asks, its pending updates, and the grants that it has not received.
    pub fn stop_granting(&mut self, attempt: AttemptId) {
        let record = self.view().record_of_attempt(attempt);
        let Some(record) = record.filter(|record| record.phase != AskPhase::Closed) else { return };
        let pending_updates = record.pending_updates.clone();
        let undelivered = record.undelivered.clone();
        self.commit_to(attempt.application, AppChange::Closed);
        for container in pending_updates.keys() {
            self.set_pending_update(*container, None);
        }
        for container in undelivered.keys() {
            self.kill(*container, ExitStatus::ABORTED, ATTEMPT_OVER);
        }
    }

    /// Ends the attempt's containers. With `keep_running`, those that have started stay, except the master.
    pub fn end_attempt(&mut self, attempt: AttemptId, keep_running: bool) {
        let Some(record) = self.view().record_of_attempt(attempt) else { return };
        let stays =
            |allocation: &ContainerAllocation| keep_running && allocation.is_started && !allocation.is_master;
        let ending = record.containers.values().filter(|allocation| !stays(allocation));
        let ending: Vec<ContainerId> = ending.map(|allocation| allocation.container.id).collect();
        let removals = if keep_running { Vec::new() } else { record.blacklist.iter().cloned().collect() };
        self.stop_granting(attempt);
        for container in ending {
            self.kill(container, ExitStatus::ABORTED, ATTEMPT_OVER);
        }
        if !removals.is_empty() {
            let change = BlacklistChange { additions: Vec::new(), removals };
            self.commit_to(attempt.application, AppChange::Blacklisted(change));
        }
    }

    /// Ends all of the application's containers, and returns its total usage.
    pub fn remove_application(&mut self, id: ApplicationId) -> Option<UsageReport> {
        let attempt = self.state().applications.get(&id)?.attempt;
        self.end_attempt(attempt, false);
        let usage = self.state().usage(id, self.view().now().wall);
        self.index.commit(SchedulerChange::Removed(id));
        usage
    }

    /// Returns the full path of the application's new leaf, or of the reservable queue above that leaf.
    pub fn move_application(
        &mut self,
        id: ApplicationId,
        queue: &str,
        user: &User,
    ) -> Result<String, Refusal> {
        self.index.note(IndexChange::SharesRefreshed);
        let view = self.view();
        let app = view.find_app(id).ok_or_else(|| not_scheduled(id))?;
        let target = admission::check_move(view, app, queue, user)?;
        let path = view.tree().as_configured(target).path.clone();
        if target.id != app.leaf {
            self.transfer(id, target.id);
        }
        Ok(path)
    }

    /// Moves an application with its usage and its asks, and checks no limit.
    pub(super) fn transfer(&mut self, id: ApplicationId, leaf: QueueId) {
        self.commit_to(id, AppChange::Moved(self.leaf_record(leaf)));
    }

    /// Returns the priority that the application gets.
    pub fn set_priority(&mut self, id: ApplicationId, asked: i32, user: &User) -> Result<i32, Refusal> {
        let view = self.view();
        let app = view.find_app(id).ok_or_else(|| not_scheduled(id))?;
        let priority = admission::permitted_priority(view, &view.tree()[app.leaf], Some(asked), user)?;
        if priority != view.record(id).priority {
            self.commit_to(id, AppChange::Prioritised(priority));
        }
        Ok(priority)
    }
}

fn master_row(ask: &Ask) -> (AskKey, AskRow) {
    let execution = ExecutionType::Guaranteed;
    let partition = ask.label.as_deref().unwrap_or("").into();
    let row = AskRow {
        location: ask.location.clone(),
        asked: AskCount { count: 1, is_relaxed: ask.relax_locality },
        terms: GrantTerms { size: ask.size.clone(), execution, partition },
        tasks: None,
    };
    (AskKey { priority: 0, request_id: 0, execution, asked: ask.size.clone() }, row)
}

fn not_scheduled(id: ApplicationId) -> Refusal {
    Refusal::new(RefusalKind::ApplicationNotFound, format!("Application {id} is in no queue"))
}
