//! The calls that read and change the queues, and say why an application waits.
//!
//! These ask the scheduler's actor, since limits and shares are worked out there and not replicated.

use std::collections::BTreeMap;
use std::sync::Arc;

use hadoop::rpc::Caller;
use model::api::{Queues, QueuesChanged};
use model::calls;
use model::calls::{GetApplications, GetQueueInfo, ListScope};
use model::records::{ApplicationId, ApplicationState, QueueInfo, QueuePreview, Refusal};
use model::wait::Wait;
use rm_core::events::{QueueOverview, SchedulerCommand, SchedulerQuery};
use rm_core::state::ClusterState;
use scheduler::queues::{Problem, QueueEdit, QueueSource};

use super::Found;
use crate::epoch::Leader;
use crate::service::Serve;

calls! {
    "explain": pub(crate) struct Explain { pub(crate) id: ApplicationId } -> (ApplicationState, Vec<Wait>);

    /// The reply is the version of the queue configuration, and its keys.
    "getQueueKeys": pub(crate) struct GetQueueKeys {} -> (u64, Arc<QueueSource>);

    "editQueues": pub(crate) struct EditQueues { pub(crate) edit: QueueEdit } -> QueuesChanged;

    /// The reply is the source that the edit would give.
    "tryQueueEdit": pub(crate) struct TryQueueEdit { pub(crate) edit: QueueEdit } -> QueueSource;

    "listQueues": pub(crate) struct ListQueues {} -> Queues;

    "applyQueues": pub(crate) struct ApplyQueues { pub(crate) source: Arc<QueueSource> } -> QueuesChanged;

    "checkQueues": pub(crate) struct CheckQueues { pub(crate) source: Arc<QueueSource> } -> QueuePreview;

    /// If `from` is given, the call rolls back only while that version is in force.
    #[derive(utoipa::IntoParams)]
    "rollBackQueues": pub(crate) struct RollBackQueues { pub(crate) from: Option<u64> } -> QueuesChanged;
}

fn queues_changed(warnings: &[Problem], leader: &Leader) -> QueuesChanged {
    QueuesChanged {
        version: leader.applied().scheduler.queue_version(),
        warnings: warnings.iter().map(Problem::to_string).collect(),
    }
}

/// The queue configuration in force. Its keys from the site files also apply to a new configuration.
fn site_in_force(leader: &Leader) -> Arc<QueueSource> {
    leader.applied().scheduler.queue_source().cloned().unwrap_or_default()
}

/// Adds the ended applications that are remembered to the counts of these queues and of their children.
fn count_ended(state: &ClusterState, mut queues: Vec<&mut QueueInfo>) {
    let mut ended = BTreeMap::<(&str, ApplicationState), u64>::new();
    for record in state.applications.values().filter(|record| record.phase.has_ended()) {
        let path = record.queue.as_str();
        for end in path.match_indices('.').map(|(end, _)| end).chain([path.len()]) {
            *ended.entry((&path[..end], record.phase.visible())).or_default() += 1;
        }
    }
    while let Some(QueueInfo { path, counts, children, .. }) = queues.pop() {
        let count = |state| ended.get(&(path.as_str(), state)).copied().unwrap_or(0);
        let counts = counts.get_or_insert_default();
        counts.finished_applications = count(ApplicationState::Finished);
        counts.failed_applications = count(ApplicationState::Failed);
        counts.killed_applications = count(ApplicationState::Killed);
        queues.extend(children);
    }
}

impl Serve for Explain {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
        let Found { record, .. } = Found::to_view(self.id, caller, leader).await?;
        let waits = leader.ask(|reply| SchedulerQuery::Explain(self.id, reply)).await?;
        Ok((record.phase.visible(), waits))
    }
}

impl Serve for GetQueueInfo {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Option<QueueInfo>, Refusal> {
        let Self { queue, with_applications, with_children, recursive } = self;
        let mut info =
            leader.ask(|reply| SchedulerQuery::QueueInfo { queue, with_children, recursive, reply }).await?;
        count_ended(&leader.applied(), info.iter_mut().collect());
        if let Some(info) = info.as_mut().filter(|_| with_applications) {
            let active = GetApplications {
                queues: [info.path.clone()].into(),
                states: ApplicationState::ALL.iter().copied().filter(|state| !state.has_ended()).collect(),
                scope: ListScope::Viewable,
                ..GetApplications::default()
            };
            info.applications = active.serve(caller, leader).await?;
        }
        Ok(info)
    }
}

impl Serve for ListQueues {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Queues, Refusal> {
        let QueueOverview { sizes: cluster_size, mut queues, .. } =
            leader.ask(SchedulerQuery::Queues).await?;
        count_ended(&leader.applied(), queues.iter_mut().map(|queue| &mut queue.info).collect());
        Ok(Queues { version: leader.applied().scheduler.queue_version(), cluster_size, queues })
    }
}

impl Serve for CheckQueues {
    const IS_FOR_ADMINS: bool = true;

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<QueuePreview, Refusal> {
        let source = self.source.with_site_of(&site_in_force(leader));
        leader.ask(|reply| SchedulerQuery::PreviewQueues(source, reply)).await
    }
}

impl Serve for ApplyQueues {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some("replace the queues".to_owned())
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<QueuesChanged, Refusal> {
        // A client's site files must not switch ACLs or preemption off.
        let source = Arc::new(self.source.with_site_of(&site_in_force(leader)));
        let warnings = leader.ask(|reply| SchedulerCommand::ApplyQueues(source, reply)).await?;
        Ok(queues_changed(&warnings, leader))
    }
}

impl Serve for RollBackQueues {
    const IS_FOR_ADMINS: bool = true;
    const MAY_REPEAT: bool = false;

    fn change(&self) -> Option<String> {
        Some("roll the queues back".to_owned())
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<QueuesChanged, Refusal> {
        leader.ask(|reply| SchedulerCommand::RollBackQueues { from: self.from, reply }).await?;
        Ok(queues_changed(&[], leader))
    }
}

impl Serve for GetQueueKeys {
    const IS_FOR_ADMINS: bool = true;

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
        let scheduler = &leader.read().await?.scheduler;
        Ok((scheduler.queue_version(), scheduler.queue_source().cloned().unwrap_or_default()))
    }
}

impl Serve for EditQueues {
    const IS_FOR_ADMINS: bool = true;
    const MAY_REPEAT: bool = false;

    fn change(&self) -> Option<String> {
        Some(format!("edit the queues: {}", self.edit))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<QueuesChanged, Refusal> {
        let warnings = leader.ask(|reply| SchedulerCommand::EditQueues(self.edit, reply)).await?;
        Ok(queues_changed(&warnings, leader))
    }
}

impl Serve for TryQueueEdit {
    const IS_FOR_ADMINS: bool = true;

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<QueueSource, Refusal> {
        leader.ask(|reply| SchedulerQuery::PreviewQueueEdit(self.edit, reply)).await
    }
}
