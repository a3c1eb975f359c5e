//! The events of an application, and of the application registry.

use std::sync::Arc;

use model::records::{
    ApplicationId, AttemptId, Completion, Container, ExitStatus, FinalStatus, HostName, LogUploadState,
    NodeChange, NodeId, Refusal, RefusalKind, StepKind, Submission, TaskNotes, Timestamp, UsageReport,
};
use scheduler::{Admission, User};

use super::{
    Ending, Message, NodeEvent, NodeNotice, Responder, ScheduleEvent, SchedulerEvent, Step,
    SubmissionContext, SubmittedTokens,
};
use crate::records::{NodeNumber, UploadPiece};

pub enum ApplicationEvent {
    Start,
    DependencyEnded(ApplicationId, FinalStatus),
    EndSchedule {
        by: Arc<str>,
        reply: Responder<()>,
    },
    Accepted,
    Rejected(String),
    MasterLaunched,
    AttemptRegistered,
    AttemptFinishing(Option<FinalStatus>),
    AttemptFinished {
        outcome: Option<FinalStatus>,
        diagnostics: Arc<str>,
    },
    AttemptFailed(AttemptFailure),
    /// Only a client's kill has a reply, which says whether the application had already ended.
    Kill {
        text: Option<String>,
        reply: Option<Responder<bool>>,
    },
    Move {
        queue: String,
        caller: User,
        reply: Responder<()>,
    },
    Moved {
        queue: String,
        by: Arc<str>,
        reply: Responder<()>,
    },
    Prioritise {
        priority: i32,
        caller: User,
        reply: Responder<i32>,
    },
    Prioritised {
        priority: i32,
        by: Arc<str>,
        reply: Responder<i32>,
    },
    SetDeadline {
        deadline: Timestamp,
        by: Arc<str>,
        reply: Responder<Timestamp>,
    },
    /// The attempt or the registry reports a step for the application's timeline, with its cause.
    Happened(StepKind, String),
    /// A node has reported its first container of this application.
    RanOn(NodeId, NodeNumber),
    NodesChanged(NodeNotice),
    NodeKeysRolled,
    /// All that is now wrong with its delegation tokens.
    TokenWarnings(Arc<str>),
    /// Containers other than the AM's have ended.
    ContainersEnded(Vec<EndedContainer>),
    /// The AM has sent these with an allocate call.
    TasksNoted(TaskNotes),
    /// An attempt ended before its AM heard of these completions.
    Undelivered(AttemptId, Vec<Completion>),
    /// The scheduler has removed the application, and gives its final usage.
    Settled(Option<Box<UsageReport>>),
    Wake,
}

pub struct EndedContainer {
    pub container: Container,
    pub completion: Completion,
    /// Whether the AM gave the container back.
    pub is_released: bool,
}

/// Why an attempt failed.
#[derive(Clone, Debug, Default)]
pub struct AttemptFailure {
    pub diagnostics: Arc<str>,
    /// How and on which host the AM's container ended, if that was the cause.
    pub exit: Option<(ExitStatus, HostName)>,
}

impl ApplicationEvent {
    /// Handles an event for an application that has no actor, because it has ended or never existed.
    pub fn undeliverable(self, id: ApplicationId, step: &mut Step) {
        match self {
            Self::Kill { reply: Some(reply), .. } => step.reply(reply, Err(application_not_found(id))),
            Self::Move { reply, .. } | Self::Moved { reply, .. } => {
                step.reply(reply, Err(application_not_found(id)));
            }
            Self::Prioritise { reply, .. } | Self::Prioritised { reply, .. } => {
                step.reply(reply, Err(application_not_found(id)));
            }
            Self::SetDeadline { reply, .. } => step.reply(reply, Err(application_not_found(id))),
            Self::EndSchedule { reply, .. } => step.reply(reply, Ok(())),
            // A kill in the same wave as the start reaches the scheduler before the first attempt does.
            Self::Accepted => step.send(Message::Scheduler(SchedulerEvent::RemoveApplication(id))),
            Self::RanOn(node, _) => step.send(Message::Node(node, NodeEvent::CleanUp(id))),
            Self::Kill { reply: None, .. }
            | Self::Start
            | Self::DependencyEnded(..)
            | Self::Rejected(_)
            | Self::MasterLaunched
            | Self::AttemptRegistered
            | Self::AttemptFinishing(_)
            | Self::AttemptFinished { .. }
            | Self::AttemptFailed(_)
            | Self::Happened(..)
            | Self::NodesChanged(_)
            | Self::NodeKeysRolled
            | Self::TokenWarnings(_)
            | Self::ContainersEnded(_)
            | Self::TasksNoted(_)
            | Self::Undelivered(..)
            | Self::Settled(_)
            | Self::Wake => {}
        }
    }
}

pub fn application_not_found(id: ApplicationId) -> Refusal {
    let text = format!(
        "Application with id '{id}' doesn't exist in RM. Check the id; old applications are forgotten."
    );
    Refusal::new(RefusalKind::ApplicationNotFound, text)
}

pub enum ApplicationRegistryEvent {
    NewId(Responder<ApplicationId>),
    /// The scheduler has checked the submission, with `verdict` as the result.
    Submit {
        submission: Box<Submission>,
        tokens: SubmittedTokens,
        context: Box<SubmissionContext>,
        verdict: Result<Admission, Refusal>,
        reply: Responder<()>,
    },
    Upload {
        piece: UploadPiece,
        user: Arc<str>,
        reply: Responder<()>,
    },
    /// Logs rows of a backup's history, so that every RM gets them.
    RestoreHistory(bytes::Bytes, Responder<()>),
    /// It comes just before `ApplicationEnded`.
    ApplicationEnding(Ending),
    ApplicationEnded(ApplicationId),
    Schedule(ScheduleEvent),
    /// A node has reported how far it has uploaded an application's logs.
    LogUploadReported(ApplicationId, NodeId, NodeNumber, LogUploadState),
    NodeChanged(NodeId, NodeChange),
    /// The first leader has chosen this cluster timestamp.
    Founded(Timestamp),
    /// At least one node has new keys, so AMs need new NM tokens.
    NodeTokensOutdated,
    Wake,
}
