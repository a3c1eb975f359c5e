//! The application registry: which applications exist, their ids, their uploads, and the bounded history.

mod kept_jobs;
mod node_notices;
mod pipelines;
mod quota;
mod schedules;
#[cfg(test)]
mod tests;
mod uploads;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use model::link::Order;
use model::records::{
    ApplicationId, LogUploadState, NodeChange, NodeId, Now, Refusal, Submission, Timestamp,
};
use scheduler::Admission;
use schema::Format;

use self::kept_jobs::KeptSizes;
use self::node_notices::NodeNotices;
use self::pipelines::Dependents;
use self::quota::Quotas;
use self::schedules::{DueRunsRequest, ScheduleIndex};
use crate::events::{
    Address, ApplicationEvent, ApplicationRegistryEvent, Child, Machine, Message, NodeEvent, RenewalEvent,
    Step, SubmissionContext, SubmittedTokens,
};
use crate::policy::Policy;
use crate::records::{
    AcceptedSubmission, ApplicationRecord, ApplicationRegistryRecord, ClusterChange, HistoryChange,
    NodeNumber, UploadChange, UploadPiece,
};
use crate::state::{ClusterState, Decision};

/// Ids are reserved in the log this many at a time. A failover skips the rest of a block.
const ID_BLOCK: i32 = 100;
/// How often the registry looks for uploads that were never followed by a submission, and for expired kept jobs.
const UPLOAD_RECHECK: Duration = Duration::from_secs(60);

pub struct ApplicationRegistry {
    record: ApplicationRegistryRecord,
    policy: Arc<Policy>,
    /// Absent until the cluster is founded, which happens before any call is served.
    cluster_timestamp: Option<Timestamp>,
    live: BTreeSet<ApplicationId>,
    ended: BTreeSet<ApplicationId>,
    last_issued: i32,
    quotas: Quotas,
    node_notices: NodeNotices,
    dependents: Dependents,
    kept_sizes: KeptSizes,
    schedule_index: ScheduleIndex,
    due_runs_request: DueRunsRequest,
}

impl ApplicationRegistry {
    pub fn new(state: &ClusterState, policy: Arc<Policy>) -> Self {
        let record = state.application_registry.clone();
        let ended: BTreeSet<_> = record.history.iter().copied().collect();
        let mut live = BTreeSet::new();
        let mut quotas = Quotas::default();
        for (id, application) in state.applications.iter().filter(|(id, _)| !ended.contains(id)) {
            live.insert(*id);
            quotas.inherit(&application.accepted.submission, &application.accepted.admission.user);
        }
        Self {
            dependents: Dependents::new(state),
            kept_sizes: KeptSizes::new(&record.kept),
            schedule_index: ScheduleIndex::new(&record, &live),
            due_runs_request: None,
            last_issued: record.reserved_through,
            record,
            policy,
            cluster_timestamp: state.cluster_timestamp(),
            live,
            ended,
            quotas,
            node_notices: NodeNotices::new(state.node_changes.count),
        }
    }

    fn decide(&mut self, change: ClusterChange, step: &mut Step) {
        change.apply_to_registry(&mut self.record, self.cluster_timestamp);
        step.decisions.push(Decision::Cluster(change));
    }

    fn node_changed(&mut self, node: NodeId, change: NodeChange, step: &mut Step) {
        if step.format == Format::FIRST {
            self.node_notices.add_unlogged(node, change);
        } else {
            step.decisions.push(Decision::NodeChanged(node, change));
            self.node_notices.logged += 1;
        }
        self.send_node_notices(step);
    }

    fn send_node_notices(&mut self, step: &mut Step) {
        while let Some(notice) = self.node_notices.take(self.live.len(), step.now.elapsed) {
            for id in &self.live {
                step.send(Message::Application(*id, ApplicationEvent::NodesChanged(notice.clone())));
            }
        }
    }

    fn knows(&self, id: ApplicationId) -> bool {
        self.live.contains(&id) || self.ended.contains(&id)
    }

    fn new_id(&mut self, step: &mut Step) -> Result<ApplicationId, Refusal> {
        let timestamp = self.cluster_timestamp.unwrap_or(0);
        // The next number may be taken, because a client can submit under an id that it made up.
        let id = (self.last_issued..i32::MAX)
            .map(|number| ApplicationId::new(timestamp, number + 1))
            .find(|id| !self.knows(*id) && !self.record.uploads.has(*id))
            .ok_or_else(|| Refusal::general("The cluster has used up its application ids"))?;
        self.last_issued = id.number;
        if id.number > self.record.reserved_through {
            self.decide(ClusterChange::Reserved { through: id.number.saturating_add(ID_BLOCK - 1) }, step);
        }
        Ok(id)
    }

    /// On a secure cluster an id can be used once, and only after it has been issued. The reason is that logs
    /// and tokens name an application by its id alone, and outlast its record.
    fn check_id(&self, id: ApplicationId) -> Result<(), Refusal> {
        let is_issued = self.record.is_reserved(id, self.cluster_timestamp) && id.number <= self.last_issued;
        if !self.policy.is_secure || (is_issued && !self.record.was_used(id)) {
            return Ok(());
        }
        Err(Refusal::general(format!(
            "{id} was never issued, was used before, or is too old; ask for a new id"
        )))
    }

    /// A repeated submission succeeds and changes nothing.
    fn submit(
        &mut self,
        mut submission: Submission,
        tokens: SubmittedTokens,
        context: SubmissionContext,
        verdict: Result<Admission, Refusal>,
        step: &mut Step,
    ) -> Result<(), Refusal> {
        let id = submission.id;
        if self.knows(id) {
            return Ok(());
        }
        let admission = verdict?;
        let is_aggregated = self.policy.aggregates_logs && step.format >= Format(2);
        submission.log_aggregation =
            is_aggregated.then(|| submission.log_aggregation.take().unwrap_or_default());
        self.check_id(id)?;
        self.record.uploads.check_submission(id, &admission.user)?;
        let upload = self.check_context(&submission, &admission.user, &context)?;
        self.quotas.admit(&submission, &admission.user, self.policy.user_quota)?;

        let start = if tokens.is_empty() {
            Message::Application(id, ApplicationEvent::Start)
        } else {
            let (user, cancels_at_end) = (admission.user.clone(), !submission.keeps_tokens);
            Message::Renewal(RenewalEvent::Submitted { id, user, tokens, cancels_at_end })
        };
        let max_attempts = self.policy.attempts_allowed(submission.max_attempts);
        let accepted =
            Arc::new(AcceptedSubmission { submission, admission, submitted: step.now.wall, max_attempts });
        self.live.insert(id);
        step.decisions.push(Decision::ApplicationCreated(accepted.clone()));
        let record = Box::new(ApplicationRecord::new(accepted.clone()));
        step.children.push(Child::Application { record, node_changes: self.node_notices.logged });
        step.send(start);
        self.application_created(&accepted, context, upload, step);
        Ok(())
    }

    fn upload(&mut self, piece: UploadPiece, user: Arc<str>, step: &mut Step) -> Result<(), Refusal> {
        let id = piece.id;
        if self.knows(id) {
            return Err(Refusal::general(format!("{id} has been submitted, and takes no more files")));
        }
        self.check_id(id)?;
        self.drop_abandoned_uploads(step);
        if let Some(change) = self.record.uploads.receive(piece, user, self.policy.uploads, step.now.wall)? {
            self.decide(ClusterChange::Uploads(change), step);
        }
        Ok(())
    }

    fn drop_abandoned_uploads(&mut self, step: &mut Step) {
        let abandoned = self.record.uploads.idle(step.now.wall).filter(|id| !self.live.contains(id));
        for id in abandoned.collect::<Vec<_>>() {
            self.decide(ClusterChange::Uploads(UploadChange::Dropped(id)), step);
        }
    }

    fn log_upload_reported(
        &mut self,
        id: ApplicationId,
        (node, number): (NodeId, NodeNumber),
        state: LogUploadState,
        step: &mut Step,
    ) {
        if state.is_final() {
            step.send(Message::Node(node, NodeEvent::Orders(vec![Order::AcknowledgeLogUpload(id)])));
        }
        step.send(Message::Renewal(RenewalEvent::LogUploadReported {
            id,
            node: number,
            is_over: state.is_final(),
        }));
        let known = self.record.log_uploads.get(&id);
        if self.knows(id) && known.is_none_or(|known| known.is_changed_by(number, &state)) {
            self.decide(ClusterChange::LogUploadReported(id, number, state), step);
        }
    }

    /// Moves an ended application into the history, and forgets the oldest ones if the history is full.
    fn archive(&mut self, id: ApplicationId, step: &mut Step) {
        self.live.remove(&id);
        self.quotas.release(id);
        self.ended.insert(id);
        self.decide(ClusterChange::Archived(id), step);
        if self.record.uploads.has(id) {
            self.decide(ClusterChange::Uploads(UploadChange::Dropped(id)), step);
        }
        while let Some(&oldest) = self.record.history.front()
            && self.record.history.len() > self.policy.max_completed_applications
        {
            self.ended.remove(&oldest);
            self.decide(ClusterChange::OldestDropped, step);
            step.decisions.push(Decision::ApplicationForgotten(oldest));
        }
    }
}

impl Machine for ApplicationRegistry {
    type Event = ApplicationRegistryEvent;

    fn address(&self) -> Address {
        Address::ApplicationRegistry
    }

    fn addressed(&self, event: ApplicationRegistryEvent) -> Message {
        Message::ApplicationRegistry(event)
    }

    fn on(&mut self, event: ApplicationRegistryEvent, step: &mut Step) {
        match event {
            ApplicationRegistryEvent::NewId(reply) => {
                let id = self.new_id(step);
                step.reply(reply, id);
            }
            ApplicationRegistryEvent::Submit { submission, tokens, context, verdict, reply } => {
                let result = self.submit(*submission, tokens, *context, verdict, step);
                step.reply(reply, result);
            }
            ApplicationRegistryEvent::Upload { piece, user, reply } => {
                let result = self.upload(piece, user, step);
                step.reply(reply, result);
            }
            ApplicationRegistryEvent::Schedule(event) => self.on_schedule_event(event, step),
            ApplicationRegistryEvent::ApplicationEnding(ending) => self.application_ending(ending, step),
            ApplicationRegistryEvent::RestoreHistory(rows, reply) => {
                step.decisions.push(Decision::History(HistoryChange::Restored(rows)));
                step.reply(reply, Ok(()));
            }
            ApplicationRegistryEvent::ApplicationEnded(id) => self.archive(id, step),
            ApplicationRegistryEvent::LogUploadReported(id, node, number, state) => {
                self.log_upload_reported(id, (node, number), state, step)
            }
            ApplicationRegistryEvent::NodeChanged(node, change) => self.node_changed(node, change, step),
            ApplicationRegistryEvent::Founded(timestamp) => self.cluster_timestamp = Some(timestamp),
            ApplicationRegistryEvent::NodeTokensOutdated => {
                for id in &self.live {
                    step.send(Message::Application(*id, ApplicationEvent::NodeKeysRolled));
                }
            }
            ApplicationRegistryEvent::Wake => {
                self.drop_abandoned_uploads(step);
                self.expire_kept_jobs(step);
                self.send_node_notices(step);
            }
        }
        self.offer_due_runs(step);
    }

    fn next_wake(&self, now: Now) -> Option<Duration> {
        let uploads = now.elapsed + UPLOAD_RECHECK;
        [Some(uploads), self.node_notices.next_wake(), self.next_schedule_wake(now)]
            .into_iter()
            .flatten()
            .min()
    }

    fn agrees_with(&self, state: &ClusterState) -> bool {
        let rebuilt = Self::new(state, self.policy.clone());
        self.record == rebuilt.record
            && self.cluster_timestamp == rebuilt.cluster_timestamp
            && self.dependents == rebuilt.dependents
            && self.kept_sizes == rebuilt.kept_sizes
            && self.schedule_index == rebuilt.schedule_index
            && self.live == rebuilt.live
            && self.ended == rebuilt.ended
            && self.node_notices.logged == rebuilt.node_notices.logged
    }
}
