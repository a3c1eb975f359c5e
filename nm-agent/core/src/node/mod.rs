//! The node's decisions: which containers it accepts, when each starts, and which ones give way.

mod localization;
mod log_uploads;
mod queues;
mod reports;
mod requests;
mod runs;
mod services;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use model::link::Order;
use model::records::{
    ApplicationId, Completion, Container, ContainerClaim, ContainerId, ExitStatus, LocalizationStatus,
    MemoryUse, Resources, RunCost, Signal, Timestamp,
};
use schema::Format;

pub use self::log_uploads::UploadFailure;
use self::runs::RUNS_SINCE;
pub use self::runs::{ContainerChange, LocalizationFailure};
pub use self::services::{ServiceData, ServiceDataReader, ServicePolicy};
use crate::state::{
    ContainerStage, ExitReason, JournalRecord, LiveContainer, NodeContainers, Process, RunChange,
    RunLocation, ServiceUses,
};

#[derive(Clone, Debug)]
pub struct NodePolicy {
    pub capacity: Resources,
    pub queue: QueuePolicy,
    /// Whether an opportunistic container that must give way is paused, rather than killed.
    pub pauses: bool,
    /// How long a container token is valid, and so how long the node remembers an id that it has used.
    pub token_lifetime_ms: i64,
    /// The auxiliary services, by name.
    pub services: BTreeMap<String, ServicePolicy>,
}

/// Which opportunistic containers the node takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QueuePolicy {
    /// It takes any, while fewer than this many wait.
    ByLength(u32),
    /// It takes those that fit beside everything that runs or waits.
    ByResources,
}

/// The time of an event, and what the node decided about it. One step may serve several events.
#[derive(Debug)]
pub struct Step {
    pub now: Timestamp,
    pub records: Vec<JournalRecord>,
    pub effects: Vec<Effect>,
}

/// What the driver must do, or may want to know.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// The node has taken a container. This needs no answer.
    Accepted(ContainerClaim),
    /// Fetch the resources that the container's process needs, and drop whatever was under way for an earlier process.
    /// Answer with [`Node::localized`], [`Node::localization_failed`] or [`Node::ended`].
    Localize(ContainerId),
    /// Start the container's process. Answer with [`Node::placed`] before it starts, then [`Node::started`], and at last
    /// [`Node::ended`]. If it has not started, [`Node::retry_launch`] or [`Node::ended`] may come at any point.
    Launch(ContainerId),
    /// Take over a container that an earlier agent placed. Read its entry as for [`Effect::Reconcile`], because it may be
    /// stopping already. Answer with [`Node::ended`], or with [`Node::retry_launch`] if it never started.
    Adopt(ContainerId),
    /// Make the processes match the container's [entry](NodeContainers::live): its size or type has changed, or it is to
    /// pause or resume. If the entry has a `stop`, or its process is [being replaced](crate::LiveContainer::replaced_since),
    /// end the processes and answer with [`Node::ended`].
    Reconcile(ContainerId),
    /// Send a signal to the container's processes, if it has any. This needs no answer.
    Signal(ContainerId, Signal),
    /// The container has ended. Drop whatever was under way for it. This needs no answer.
    Ended(Completion),
    /// Remove the application's work folders. Answer with [`Node::cleaned_up`].
    CleanUp(ApplicationId),
    /// Fetch the resource of this name, and link it into the running container's work folder. Answer with
    /// [`Node::resource_added`].
    AddResource(ContainerId, String),
    /// Fetch the resources of the container's [replacement](crate::LiveContainer::replacement), and see to it that the
    /// work folder outlasts the present process. Answer with [`Node::prepared`].
    Prepare(ContainerId),
    /// The container may have fewer [cache entries](crate::LiveContainer::cache_entries). This needs no answer.
    ReleaseFiles(ContainerId),
    /// Remove the work folder of an ended container, which was kept for a later run. This needs no answer.
    RemoveWork(PathBuf),
}

/// What a running container uses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Measurement {
    pub memory: MemoryUse,
    pub cores: f32,
    /// The version of the container whose limits were in force.
    pub version: i32,
}

/// The state machine for a node's containers. The crate's front page says how to drive it.
#[derive(Clone, Debug)]
pub struct Node {
    policy: NodePolicy,
    containers: NodeContainers,
    /// The two queues hold the containers that are localised or paused, and wait for room.
    guaranteed: VecDeque<ContainerId>,
    opportunistic: VecDeque<ContainerId>,
    measurements: BTreeMap<ContainerId, Measurement>,
    /// The containers that ended last for lack of a resource, oldest first. A restart forgets them.
    missing_resources: VecDeque<(ContainerId, LocalizationStatus)>,
    is_leaving: bool,
    format: Format,
    /// The uses of services that their applications have asked to keep out of the journal.
    unstored_services: ServiceUses,
    service_changes: u64,
}

impl Step {
    pub fn at(now: Timestamp) -> Self {
        Self { now, records: Vec::new(), effects: Vec::new() }
    }
}

impl Node {
    pub fn new(policy: NodePolicy, containers: NodeContainers) -> Self {
        Self {
            policy,
            containers,
            guaranteed: VecDeque::new(),
            opportunistic: VecDeque::new(),
            measurements: BTreeMap::new(),
            missing_resources: VecDeque::new(),
            is_leaving: false,
            format: Format::FIRST,
            unstored_services: ServiceUses::new(),
            service_changes: 0,
        }
    }

    pub fn containers(&self) -> &NodeContainers {
        &self.containers
    }

    fn record(&mut self, record: JournalRecord, step: &mut Step) {
        self.service_changes += u64::from(record.concerns_services());
        step.records.push(record.clone());
        self.containers.apply(record);
    }

    /// The latest time at which a token that exists now can be valid.
    fn last_token_expiry(&self, step: &Step) -> Timestamp {
        step.now.saturating_add(self.policy.token_lifetime_ms)
    }

    /// Continues the work that the stored state shows to be unfinished.
    pub fn recover(&mut self, step: &mut Step) {
        for (id, live) in self.containers.live.clone() {
            if live.location.is_none() {
                self.reset_launch(id, step);
                continue;
            }
            step.effects.push(Effect::Adopt(id));
            self.resume_changes(id, step);
            if live.stage == ContainerStage::Paused && live.stop.is_none() {
                self.queue_of(live.claim.container.execution).push_back(id);
            }
        }
        self.reopen_log_uploads(step);
        for &id in &self.containers.applications {
            self.clean_up_if_done(id, step);
        }
        self.schedule(step);
    }

    /// Takes a container whose process never started back to localisation.
    fn reset_launch(&mut self, id: ContainerId, step: &mut Step) {
        self.dequeue(id);
        if self.containers.live.get(&id).is_some_and(|live| live.run() > 0) {
            self.record_run(id, RunChange::Unplaced, step);
        } else {
            self.record(JournalRecord::LaunchReset(id), step);
        }
        match self.containers.live.get(&id).and_then(|live| live.stop.clone()) {
            Some(reason) => self.finish(id, reason, None, step),
            None => step.effects.push(Effect::Localize(id)),
        }
    }

    /// A folder or file that the container needed has gone before its process started. It is localised again. Other
    /// containers may take its room meanwhile, unless it has run before.
    pub fn retry_launch(&mut self, id: ContainerId, step: &mut Step) {
        self.reset_launch(id, step);
        self.schedule(step);
    }

    /// Takes an order from [`Action::Obey`](crate::Action::Obey).
    pub fn obey(&mut self, order: Order, step: &mut Step) {
        match order {
            Order::StartMaster(master) => self.start_master(*master, step),
            Order::Kill { id, exit, diagnostics } => {
                if !self.containers.finished.contains_key(&id.application()) {
                    self.record(JournalRecord::KillOrdered(id, self.last_token_expiry(step)), step);
                }
                self.stop(id, ExitReason { exit, diagnostics }, step);
            }
            Order::Update(container) => self.update_for_manager(*container, step),
            Order::Signal { id, signal } => step.effects.push(Effect::Signal(id, signal)),
            Order::Acknowledge(ids) if ids.is_empty() => {}
            Order::Acknowledge(ids) => self.record(JournalRecord::Acknowledged(ids), step),
            Order::CleanUp(id) => self.application_ended(id, step),
            Order::AcknowledgeLogUpload(id) => self.forget_log_upload(id, step),
            Order::LimitQueue(limit) => self.limit_queue(limit as usize, step),
            Order::Resize(capacity) => {
                self.policy.capacity = capacity;
                self.schedule(step);
            }
            // These orders are for the session.
            Order::Welcome { .. }
            | Order::Enrol(_)
            | Order::Pace(_)
            | Order::TryElsewhere { .. }
            | Order::Shutdown { .. } => {}
        }
    }

    fn update_for_manager(&mut self, container: Container, step: &mut Step) {
        let Container { id, version, .. } = container;
        match self.containers.live.get(&id) {
            Some(live) if version > live.claim.container.version => self.apply_update(container, step),
            None if self.containers.early_updates.get(&id).is_none_or(|&(known, _)| version > known) => {
                self.record(JournalRecord::UpdatedEarly(id, version, self.last_token_expiry(step)), step);
            }
            _ => {}
        }
    }

    fn application_ended(&mut self, application: ApplicationId, step: &mut Step) {
        if self.has_containers_of(application) {
            let diagnostics = "Container killed because its application has ended";
            let reason = ExitReason::new(ExitStatus::KILLED_AFTER_APPLICATION_END, diagnostics);
            self.stop_each(|id| id.application() == application, &reason, step);
        }
        self.unstored_services.remove(&application);
        self.record(JournalRecord::Finished(application, self.last_token_expiry(step)), step);
        self.clean_up_if_done(application, step);
    }

    fn has_containers_of(&self, application: ApplicationId) -> bool {
        self.containers.live.keys().any(|id| id.application() == application)
    }

    fn clean_up_if_done(&self, id: ApplicationId, step: &mut Step) {
        let NodeContainers { finished, applications, .. } = &self.containers;
        if finished.contains_key(&id) && applications.contains(&id) && !self.has_containers_of(id) {
            step.effects.push(Effect::CleanUp(id));
        }
    }

    pub fn cleaned_up(&mut self, id: ApplicationId, step: &mut Step) {
        self.close_logs(id, step);
        self.record(JournalRecord::CleanedUp(id), step);
    }

    /// Stops every container, and takes no more.
    pub fn leave(&mut self, step: &mut Step) {
        self.is_leaving = true;
        let reason =
            ExitReason::new(ExitStatus::ABORTED, "Container killed because its node is shutting down");
        self.stop_each(|_| true, &reason, step);
    }

    fn stop_each(&mut self, is_chosen: impl Fn(&ContainerId) -> bool, reason: &ExitReason, step: &mut Step) {
        let ids: Vec<ContainerId> = self.containers.live.keys().copied().filter(is_chosen).collect();
        for id in ids {
            self.begin_stop(id, reason.clone(), step);
        }
        self.schedule(step);
    }

    /// Stops a container for a reason of the node's own, such as a limit that it has passed.
    pub fn stop(&mut self, id: ContainerId, reason: ExitReason, step: &mut Step) {
        self.begin_stop(id, reason, step);
        self.schedule(step);
    }

    /// A waiting container ends at once. One that has processes keeps its room until they are gone.
    fn begin_stop(&mut self, id: ContainerId, reason: ExitReason, step: &mut Step) {
        let is_news =
            |live: &&LiveContainer| live.stop.is_none() || (live.is_in_grace() && !reason.allows_grace());
        let Some(live) = self.containers.live.get(&id).filter(is_news) else { return };
        if live.stage == ContainerStage::Waiting || (live.is_relaunching() && live.location.is_none()) {
            return self.finish(id, reason, None, step);
        }
        self.dequeue(id);
        self.record(JournalRecord::Stopping(id, reason), step);
        step.effects.push(Effect::Reconcile(id));
    }

    /// From here on a restarted agent adopts the container, and does not launch it again.
    pub fn placed(&mut self, id: ContainerId, location: RunLocation, step: &mut Step) {
        self.record(JournalRecord::Placed(id, Box::new(location)), step);
    }

    pub fn started(&mut self, id: ContainerId, root: Process, step: &mut Step) {
        if self.format < RUNS_SINCE {
            return self.record(JournalRecord::Started(id, root), step);
        }
        self.record_run(id, RunChange::Started(root), step);
        if self.containers.live.get(&id).is_some_and(|live| live.run() > 0) {
            self.resume_changes(id, step);
            step.effects.push(Effect::ReleaseFiles(id));
        }
    }

    /// Heartbeats give the use of only those containers that have been measured.
    pub fn measured(&mut self, id: ContainerId, measurement: Measurement) {
        if self.containers.live.contains_key(&id) {
            self.measurements.insert(id, measurement);
        }
    }

    /// The container's processes are gone, or it could not be started. If the node was stopping the container, the reason
    /// for that replaces `reason`. The container goes on if another run follows. One that is not live is ignored.
    pub fn ended(&mut self, id: ContainerId, reason: ExitReason, cost: Option<RunCost>, step: &mut Step) {
        if !self.begin_next_run(id, &reason, cost, step) {
            self.finish(id, reason, cost, step);
            self.schedule(step);
        }
    }

    fn finish(&mut self, id: ContainerId, reason: ExitReason, cost: Option<RunCost>, step: &mut Step) {
        let Some(live) = self.containers.live.get(&id) else { return };
        let ExitReason { exit, diagnostics } = live.stop.clone().unwrap_or(reason);
        let runs = live.runs.as_deref();
        let completion =
            Completion { id, exit, diagnostics, cost: runs.map_or(cost, |runs| runs.total_cost(cost)) };
        step.effects
            .extend(runs.filter(|runs| runs.keeps_work).map(|runs| Effect::RemoveWork(runs.work.clone())));
        self.dequeue(id);
        self.measurements.remove(&id);
        self.record(JournalRecord::Ended(completion.clone()), step);
        step.effects.push(Effect::Ended(completion));
        self.clean_up_if_done(id.application(), step);
    }

    /// Forgets the ids and applications for which no token can still be valid.
    pub fn forget_expired(&mut self, now: Timestamp) {
        self.containers.forget_expired(now);
    }
}
