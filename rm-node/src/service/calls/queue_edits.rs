//! The calls that read the queue configuration as keys, and change a few of them.

use std::sync::Arc;

use hadoop::rpc::Caller;
use model::calls;
use model::records::Refusal;
use scheduler::Scheduler;
use scheduler::queues::{QueueEdit, QueueSource};

use super::queues::{QueuesChanged, refused};
use crate::epoch::Leader;
use crate::service::Serve;

calls! {
    /// The reply has the version too.
    "getQueueKeys": pub(crate) struct GetQueueKeys {} -> (u64, Arc<QueueSource>);

    "editQueues": pub(crate) struct EditQueues { pub(crate) edit: QueueEdit } -> QueuesChanged;

    /// The reply is the source that the edit would give.
    "tryQueueEdit": pub(crate) struct TryQueueEdit { pub(crate) edit: QueueEdit } -> QueueSource;
}

/// Done in the scheduler's actor, so that two edits at once cannot undo each other.
fn edited(scheduler: &Scheduler, edit: &QueueEdit) -> Result<QueueSource, Refusal> {
    let present = scheduler.ledger().queue_source().cloned().unwrap_or_default();
    edit.apply_to(&present).map_err(|problem| refused(vec![problem]))
}

impl Serve for GetQueueKeys {
    const IS_FOR_ADMINS: bool = true;

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
        let ledger = &leader.read().await?.ledger;
        Ok((ledger.queue_version(), ledger.queue_source().cloned().unwrap_or_default()))
    }
}

impl Serve for EditQueues {
    const IS_FOR_ADMINS: bool = true;
    const MAY_REPEAT: bool = false;

    fn change(&self) -> Option<String> {
        Some(format!("edit the queues: {}", self.edit))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<QueuesChanged, Refusal> {
        let warnings = leader.with_scheduler(move |scheduler| {
            let source = edited(scheduler, &self.edit)?;
            scheduler.configure(Arc::new(source)).map_err(refused)
        });
        Ok(QueuesChanged::new(&warnings.await?, leader))
    }
}

impl Serve for TryQueueEdit {
    const IS_FOR_ADMINS: bool = true;

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<QueueSource, Refusal> {
        let source = leader.with_scheduler(move |scheduler| {
            let source = edited(scheduler, &self.edit)?;
            scheduler.preview(&source).map(|_| source).map_err(refused)
        });
        source.await
    }
}
