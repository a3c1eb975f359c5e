//! Applications and attempts arrive, move and leave.

use std::sync::Arc;

use config::QUEUE_PREFIX;
use model::records::{
    ApplicationId, AttemptId, BlacklistChange, ContainerId, ExecutionType, ExitStatus, Refusal, RefusalKind,
    UsageReport,
};
use model::text::shown;

use super::Scheduler;
use crate::index::Alarm;
use crate::queues::{Queue, QueueId};
use crate::resources::Sign;
use crate::state::{AskKey, Change, Entry, Leaf, Lease, Phase, Place, Row, Terms};
use crate::{Admission, User};

const ATTEMPT_OVER: &str = "Container of a completed application";

impl Scheduler {
    /// An error is the diagnostics of the application, which fails.
    pub fn add_application(&mut self, admission: &Admission) -> Result<(), String> {
        let Admission { id, user, .. } = admission;
        if self.apps.contains_key(id) {
            return Ok(());
        }
        let leaf = self.leaf_for(admission);
        let leaf =
            leaf.map_err(|why| format!("Application {id} submitted by user {user} is rejected: {why}"))?;
        self.decide(Entry::Admitted(Arc::new(admission.clone()), self.leaf_entry(leaf)));
        self.enrol(*id);
        Ok(())
    }

    fn leaf_for(&mut self, admission: &Admission) -> Result<QueueId, String> {
        if let Some(why) = &admission.rejection {
            return Err(why.clone());
        }
        let (held, limit) = (self.roster(QueueId::ROOT).len(), self.tree.settings().maximum_applications);
        if held >= limit {
            return Err(format!(
                "the cluster already has {held} applications, so queue {} takes no more; see \
                 {QUEUE_PREFIX}maximum-applications",
                admission.queue
            ));
        }
        self.apportion();
        let leaf = match admission.reservation {
            Some(reservation) => self.reserved_leaf(reservation, &admission.queue)?.id,
            None => self.open_leaf(&admission.queue)?,
        };
        self.check_takes_one_more(&self.tree[leaf], &admission.user)?;
        Ok(leaf)
    }

    fn check_takes_one_more(&self, queue: &Queue, user: &str) -> Result<(), String> {
        let path = &queue.path;
        if queue.is_stopped {
            return Err(format!(
                "queue {path} is STOPPED and cannot accept applications; see {}",
                queue.key("state")
            ));
        }
        let (roster, (limit, user_limit)) = (self.roster(queue.id), self.application_limits(queue));
        let (held, own) = (roster.len(), roster.users.get(user).copied().unwrap_or(0));
        let key = queue.key("maximum-applications");
        if held >= limit {
            let cause =
                if queue.maximum_applications.is_none() { ", by its share of the cluster" } else { "" };
            return Err(format!(
                "queue {path} already has {held} applications and may have {limit}{cause}; see {key}"
            ));
        }
        if u64::from(own) >= user_limit {
            return Err(format!(
                "queue {path} already has {own} applications from user {user}, who may have {user_limit}; see \
                 {key} and {}",
                queue.key("user-limit-factor")
            ));
        }
        Ok(())
    }

    fn leaf_entry(&self, leaf: QueueId) -> Leaf {
        let queue = &self.tree[leaf];
        Leaf { path: queue.path.clone(), fraction: self.largest_fraction(queue) as f32 }
    }

    /// Asks for the master's container, unless the application is unmanaged. `avoid` is the hosts where
    /// earlier masters failed.
    pub fn start_attempt(&mut self, attempt: AttemptId, avoid: &[String]) {
        let id = attempt.application;
        let record =
            self.ledger.applications.get(&id).filter(|record| record.attempt.number < attempt.number);
        let Some(record) = record.cloned() else { return };
        self.stop_granting(record.attempt);
        self.change_record(id, Change::AttemptStarted { number: attempt.number, avoid: avoid.to_vec() });
        for ask in &record.admission.master_asks {
            let execution = ExecutionType::Guaranteed;
            let partition = ask.label.as_deref().unwrap_or("").into();
            let row = Row {
                location: ask.location.clone(),
                place: Place { count: 1, is_relaxed: ask.relax_locality },
                terms: Terms { size: ask.size.clone(), execution, partition },
                tasks: None,
            };
            let key = AskKey { priority: 0, request_id: 0, execution, asked: ask.size.clone() };
            self.change_record(id, Change::Asked(key, Box::new(row)));
        }
        self.sync_master(id);
        self.sync_requests(id);
    }

    /// Drops an attempt's asks, and the grants that it has not received.
    pub fn stop_granting(&mut self, attempt: AttemptId) {
        let id = attempt.application;
        let Some(record) = self.current(attempt).filter(|record| record.phase != Phase::Closed) else {
            return;
        };
        let (growths, undelivered) = (record.growths.clone(), record.undelivered.clone());
        self.forget_requests(id);
        self.change_record(id, Change::Closed);
        growths.keys().for_each(|container| self.set_growth(*container, None));
        undelivered.keys().for_each(|container| self.kill(*container, ExitStatus::ABORTED, ATTEMPT_OVER));
    }

    /// Ends the master and every other container; or, with `keep_running`, those that never started.
    pub fn end_attempt(&mut self, attempt: AttemptId, keep_running: bool) {
        let id = attempt.application;
        let Some(record) = self.current(attempt) else { return };
        let survives = |lease: &Lease| keep_running && lease.is_started && !lease.is_master;
        let ending = record.containers.values().filter(|lease| !survives(lease));
        let ending: Vec<ContainerId> = ending.map(|lease| lease.container.id).collect();
        let removals: Vec<String> = record.blacklist.iter().filter(|_| !keep_running).cloned().collect();
        self.stop_granting(attempt);
        ending.into_iter().for_each(|container| self.kill(container, ExitStatus::ABORTED, ATTEMPT_OVER));
        if !removals.is_empty() {
            self.change_record(id, Change::Blacklisted(BlacklistChange { additions: Vec::new(), removals }));
        }
    }

    /// Ends all its containers, and returns what it used in all.
    pub fn remove_application(&mut self, id: ApplicationId) -> Option<UsageReport> {
        let attempt = self.ledger.applications.get(&id)?.attempt;
        self.end_attempt(attempt, false);
        let usage = self.ledger.usage(id, self.now.wall);
        self.withdraw(id);
        self.alarms.cancel(Alarm::Retry(id));
        self.news.remove(&attempt);
        self.alarms.cancel_unused(id);
        self.decide(Entry::Removed(id));
        usage
    }

    /// Returns the full path of the application's new leaf, or of the reservable queue above it.
    pub fn move_application(
        &mut self,
        id: ApplicationId,
        queue: &str,
        user: &User,
    ) -> Result<String, Refusal> {
        self.apportion();
        let app = self.apps.get(&id).ok_or_else(|| not_scheduled(id))?;
        let refuse =
            |why: String| Refusal::general(format!("Cannot move {id} to queue {}: {why}", shown(queue)));
        let target = self.tree.leaf(queue).map_err(|why| {
            let hides_queues = self.tree.settings().acls_enabled && self.tree.find(queue).is_err();
            Refusal {
                kind: if hides_queues { RefusalKind::AccessControl } else { RefusalKind::General },
                ..refuse(why)
            }
        })?;
        self.check_may_submit(target, user)?;
        self.check_may_use(target.reservation(), user)?;
        let (leaf, path) = (target.id, self.tree.as_configured(target).path.clone());
        if leaf == app.leaf {
            return Ok(path);
        }
        self.check_takes_one_more(target, &app.user).map_err(refuse)?;
        let asked = self.record_of(id).labels.iter();
        let missing: Vec<&str> =
            asked.map(|label| &**label).filter(|label| !target.labels.allow(label)).collect();
        if !missing.is_empty() {
            return Err(refuse(format!(
                "it has asked for the labels {{{}}}, and the queue has access only to {{{}}}",
                missing.join(","),
                target.labels.names().join(",")
            )));
        }
        self.transfer(id, leaf);
        Ok(path)
    }

    /// Moves an application, with its use and its asks, whatever the limits.
    pub(super) fn transfer(&mut self, id: ApplicationId, leaf: QueueId) {
        self.withdraw(id);
        self.change_record(id, Change::Moved(self.leaf_entry(leaf)));
        self.enrol(id);
    }

    /// Returns the priority that the application gets.
    pub fn set_priority(&mut self, id: ApplicationId, asked: i32, user: &User) -> Result<i32, Refusal> {
        let app = self.apps.get(&id).ok_or_else(|| not_scheduled(id))?;
        let priority = self.permitted_priority(&self.tree[app.leaf], Some(asked), user)?;
        if priority != self.record_of(id).priority {
            self.book_roster(id, Sign::Minus);
            self.change_record(id, Change::Prioritised(priority));
            self.book_roster(id, Sign::Plus);
            self.wake(id);
        }
        Ok(priority)
    }
}

fn not_scheduled(id: ApplicationId) -> Refusal {
    Refusal::new(RefusalKind::ApplicationNotFound, format!("Application {id} is in no queue"))
}
