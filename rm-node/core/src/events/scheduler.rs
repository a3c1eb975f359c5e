//! The events of the scheduler's machine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::calls::{Allocate, ListReservations, ReplaceLabels, SubmitReservation, UpdateReservation};
use model::link::ReportedContainer;
use model::records::{
    ApplicationId, ApplicationState, AttemptId, Completion, Container, NodeId, NodeLabel, NodeState,
    QueueInfo, QueuePreview, QueueReport, QueueShare, Reservation, ReservationId, Resources, Submission,
    Timestamp, Utilization,
};
use model::wait::Wait;
use scheduler::queues::{QueueEdit, QueueSource};
use scheduler::{NodeSpec, Problem, Right, User};
use serde::{Deserialize, Serialize};

use super::{Responder, SubmissionContext, SubmittedTokens};
use crate::records::AcceptedSubmission;

pub enum SchedulerEvent {
    /// A new leader gives its queue configuration.
    Configure(Arc<QueueSource>),
    /// Check a submission against the queues, and pass it on to the application registry.
    Submit {
        submission: Box<Submission>,
        tokens: SubmittedTokens,
        context: Box<SubmissionContext>,
        user: User,
        reply: Responder<()>,
    },
    StartAttempt {
        id: AttemptId,
        accepted: Arc<AcceptedSubmission>,
        avoid: Vec<String>,
    },
    /// Tell the container's node to launch the AM, unless the container has ended. Launches and kills both
    /// come from the scheduler, so a launch cannot arrive after the kill of its container.
    LaunchMaster(Container, Arc<AcceptedSubmission>),
    /// An allocate call, or `None` to ask again for a long poll. It is answered after the next pass.
    Allocate(AttemptId, Option<Box<Allocate>>),
    StopGranting(AttemptId),
    EndAttempt {
        id: AttemptId,
        keep_running: bool,
    },
    RemoveApplication(ApplicationId),
    Move {
        id: ApplicationId,
        queue: String,
        caller: User,
        reply: Responder<()>,
    },
    Prioritise {
        id: ApplicationId,
        priority: i32,
        caller: User,
        reply: Responder<i32>,
    },
    Node(NodeId, NodeUpdate),
    Query(Box<SchedulerQuery>),
    Command(Box<SchedulerCommand>),
    /// Every other message of the wave has been handled.
    Pass,
    Wake,
}

/// What a node tells the scheduler.
pub enum NodeUpdate {
    Usable(NodeSpec),
    Unusable(NodeState),
    /// An admin has set this size, which replaces the one in the node's `Usable`.
    Resized(Resources),
    /// Preempt containers until the node holds no more than its size.
    Shed,
    /// A draining node has been heard from.
    Draining,
    Accepting(bool),
    /// This many containers wait in the agent's local queue.
    Queued(u32),
    /// If `is_full`, `containers` has everything that the node runs. Otherwise it has only what changed.
    Report {
        containers: Vec<ReportedContainer>,
        completed: Vec<Completion>,
        is_full: bool,
    },
}

/// A question about something that the scheduler derives and the log does not hold. It changes nothing.
pub enum SchedulerQuery {
    /// Why an application waits.
    Explain(ApplicationId, Responder<Vec<Wait>>),
    Totals(Responder<Totals>),
    Queues(Responder<QueueOverview>),
    QueueInfo {
        queue: String,
        with_children: bool,
        recursive: bool,
        reply: Responder<Option<QueueInfo>>,
    },
    /// The applications that are in or below these queues.
    QueueApplications(BTreeSet<String>, Responder<BTreeSet<ApplicationId>>),
    /// The user's rights in each queue, by path.
    QueueRights(User, Responder<Vec<(String, Vec<Right>)>>),
    /// Those of the queues that the user may administer.
    AdministeredQueues(BTreeSet<String>, User, Responder<BTreeSet<String>>),
    /// The limits on a container's size in one queue, or in the cluster.
    AllocationLimits(Option<String>, Responder<AllocationLimits>),
    MaximumLifetime(String, Responder<Option<Duration>>),
    /// What applying this queue configuration would do.
    PreviewQueues(QueueSource, Responder<QueuePreview>),
    /// The valid queue configuration that this edit would give.
    PreviewQueueEdit(QueueEdit, Responder<QueueSource>),
    Reservations(ListReservations, User, Responder<Vec<Arc<Reservation>>>),
    /// The user's reservations that would lack room without these nodes.
    ShortReservations(BTreeSet<NodeId>, User, Responder<Vec<ReservationId>>),
}

/// A change of the queues, labels or reservations.
pub enum SchedulerCommand {
    /// Replace the queue configuration. The reply has the warnings.
    ApplyQueues(Arc<QueueSource>, Responder<Vec<Problem>>),
    /// The scheduler applies the edit itself, so that two edits at once cannot undo each other.
    EditQueues(QueueEdit, Responder<Vec<Problem>>),
    /// If `from` is given, roll back only if that is still the version in force.
    RollBackQueues {
        from: Option<u64>,
        reply: Responder<()>,
    },
    /// Replace the queue configuration with what the leader has just read from its queue file and site files.
    RefreshQueues(Arc<QueueSource>, Responder<()>),
    /// Replace only the keys that come from the site files.
    RefreshSiteKeys(QueueSource, Responder<()>),
    AddLabels(Vec<NodeLabel>, Responder<()>),
    RemoveLabels(BTreeSet<String>, Responder<()>),
    ReplaceLabels(ReplaceLabels, Responder<()>),
    NewReservation {
        cluster_timestamp: Timestamp,
        user: User,
        reply: Responder<ReservationId>,
    },
    SubmitReservation(SubmitReservation, User, Responder<()>),
    UpdateReservation(UpdateReservation, User, Responder<()>),
    DeleteReservation(ReservationId, User, Responder<()>),
}

/// The scheduler leaves `applications` and `utilization` empty, and the service layer fills them in.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Totals {
    /// The count in each state of all applications that the cluster has had, including forgotten ones.
    pub applications: BTreeMap<ApplicationState, u64>,
    /// The size of each partition.
    pub sizes: BTreeMap<String, Resources>,
    /// The root queue's share of each partition.
    pub shares: BTreeMap<String, QueueShare>,
    pub pending_containers: u64,
    pub reserved_containers: usize,
    /// What all containers really use.
    pub utilization: Utilization,
}

pub struct QueueOverview {
    /// The cluster's size, by partition.
    pub sizes: BTreeMap<String, Resources>,
    pub queues: Vec<QueueReport>,
    pub pending_containers: u64,
}

pub struct AllocationLimits {
    pub maximum_allocation: Resources,
    /// Whether scheduling counts vcores as well as memory.
    pub counts_vcores: bool,
}
