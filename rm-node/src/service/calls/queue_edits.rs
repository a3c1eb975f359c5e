//! The calls that read the queue configuration as keys, and change a few of them.

use std::sync::Arc;

use hadoop::rpc::Caller;
use model::api::QueuesChanged;
use model::calls;
use model::records::Refusal;
use rm_core::events::{SchedulerCommand, SchedulerQuery};
use scheduler::queues::{QueueEdit, QueueSource};

use super::queues::queues_changed;
use crate::epoch::Leader;
use crate::service::Serve;

calls! {
    /// The reply is the version of the queue configuration, and its keys.
    "getQueueKeys": pub(crate) struct GetQueueKeys {} -> (u64, Arc<QueueSource>);

    "editQueues": pub(crate) struct EditQueues { pub(crate) edit: QueueEdit } -> QueuesChanged;

    /// The reply is the source that the edit would give.
    "tryQueueEdit": pub(crate) struct TryQueueEdit { pub(crate) edit: QueueEdit } -> QueueSource;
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
