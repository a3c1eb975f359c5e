//! The events of an attempt.

use std::sync::Arc;

use model::calls::{Allocate, FinishMaster, RegisterMaster};
use model::records::{
    AttemptId, Completion, Container, NodeChange, NodeId, Refusal, RefusalKind, UpdateError,
};
use scheduler::Delivery;

use super::{ApplicationEvent, Message, Responder, Step};
use crate::records::StoredResponse;

pub enum AttemptEvent {
    /// The AM is to be placed on none of the hosts in `avoid`.
    Start {
        avoid: Vec<String>,
    },
    /// The scheduler has taken the attempt.
    Scheduled,
    MasterGranted(Container),
    MasterStarted,
    MasterEnded(Completion),
    Register(RegisterMaster, Responder<()>),
    Allocate(Box<Allocate>, Responder<Arc<StoredResponse>>),
    /// The scheduler's answer to the pending allocate call.
    Delivered(Result<(Delivery, Vec<UpdateError>), Refusal>),
    /// The scheduler has something to deliver.
    Ready,
    Completed(Vec<Completion>),
    NodesChanged(NodeNotice),
    NodeKeysRolled,
    Finish(FinishMaster, Responder<()>),
    Fail(Responder<()>),
    Kill,
    /// A new leader has rebuilt the attempt.
    Resume,
    Wake,
}

#[derive(Clone)]
pub enum NodeNotice {
    /// The cluster has logged this many node changes.
    Logged(u64),
    /// Format 1 has no shared log of node changes, so the attempt must log this change itself.
    Unlogged(NodeId, NodeChange),
}

impl AttemptEvent {
    /// Handles an event for an attempt that has no actor, because it has ended or never existed.
    pub fn undeliverable(self, id: AttemptId, step: &mut Step) {
        match self {
            Self::Register(_, reply) | Self::Finish(_, reply) | Self::Fail(reply) => {
                step.reply(reply, Err(attempt_not_found(id)));
            }
            Self::Allocate(_, reply) => step.reply(reply, Err(attempt_not_found(id))),
            Self::Completed(completions) => {
                let undelivered = ApplicationEvent::Undelivered(id, completions);
                step.send(Message::Application(id.application, undelivered));
            }
            Self::Start { .. }
            | Self::Scheduled
            | Self::MasterGranted(_)
            | Self::MasterStarted
            | Self::MasterEnded(_)
            | Self::Delivered(_)
            | Self::Ready
            | Self::NodesChanged(_)
            | Self::NodeKeysRolled
            | Self::Kill
            | Self::Resume
            | Self::Wake => {}
        }
    }
}

pub fn attempt_not_found(id: AttemptId) -> Refusal {
    let text = format!("Application attempt {id} doesn't exist in RM: it has ended, or never began.");
    Refusal::new(RefusalKind::ApplicationAttemptNotFound, text)
}
