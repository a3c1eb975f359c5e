//! What the node must still know after a restart, and the records that change it.
//!
//! These types are the journal's format. CONTRIBUTING.md says how to change them.

mod log_upload;
mod names;
mod processes;
mod runs;
mod services;
mod time_limit;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use model::records::{
    ApplicationId, Completion, Container, ContainerClaim, ContainerId, ExitStatus, LaunchContext,
    LogUploadState, MEMORY_CEILING_VARIABLE, Timestamp, Token,
};
use schema::{DroppedBefore, Since, VariantSince};
use serde::{Deserialize, Serialize};

pub use self::log_upload::LogUpload;
pub use self::names::{link_name, link_names};
pub use self::processes::{Cgroup, CgroupV1, Process, ProcessTree};
pub use self::runs::{
    Replacement, ReplacementKind, ResourceState, RunChange, RunPlan, RunResource, Runs, run_name,
};
pub use self::services::{Executor, ExecutorFolder, Secret, ServiceUse, ServiceUses};

/// The most ended containers that still have a status.
const RECENT_ENDS: usize = 1024;

/// The node's stored state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeContainers {
    /// The RPC port of the agent's last run, which is part of the node's id.
    pub port: u16,
    /// Rises by one with each record. A report tells the RM about a range of revisions.
    pub revision: u64,
    pub live: BTreeMap<ContainerId, LiveContainer>,
    /// The completions that the RM has not acknowledged, each with the revision that ended the container.
    pub unacknowledged: BTreeMap<ContainerId, (u64, Completion)>,
    /// The containers that ended last, oldest first.
    pub recent: VecDeque<(ContainerClaim, Completion)>,
    /// The ids that were accepted here or killed by the RM. None of them may start (again).
    pub used_ids: BTreeMap<ContainerId, UsedId>,
    /// The containers that the RM updated before their AM started them: the newest version, and when to forget it.
    pub early_updates: BTreeMap<ContainerId, (i32, Timestamp)>,
    /// The applications that have folders on this node.
    pub applications: BTreeSet<ApplicationId>,
    /// The applications that have ended, and when to forget each.
    pub finished: BTreeMap<ApplicationId, Timestamp>,
    /// The port of each auxiliary service in the agent's last run, which AMs remember.
    #[serde(with = "DroppedBefore::<2>")]
    pub service_ports: BTreeMap<String, u16>,
    /// An application stays here until it ends, also when the node has none of its containers.
    #[serde(with = "Since::<2>")]
    pub services: ServiceUses,
    /// The applications whose logs are aggregated, from their first container until the RM knows the upload's end.
    #[serde(with = "Since::<2>")]
    pub log_uploads: BTreeMap<ApplicationId, LogUpload>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsedId {
    /// After this time no token for the id can be valid, so the node may forget it.
    pub until: Timestamp,
    /// A hash of the launch context, if the container was accepted.
    pub fingerprint: Option<u32>,
}

/// A container that has been accepted and has not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LiveContainer {
    pub claim: ContainerClaim,
    /// The revision that accepted or last updated the container.
    pub changed: u64,
    /// How far an elastic container may grow. It is 0 for other containers.
    pub ceiling_mb: i64,
    /// Present until the process has started, and again while a later run is launched.
    pub launch: Option<Arc<LaunchRequest>>,
    pub stage: ContainerStage,
    pub location: Option<RunLocation>,
    /// Why the container is being stopped. The first reason wins, unless a later one ends the grace time.
    pub stop: Option<ExitReason>,
    /// Present once the first process has started, unless that was in the first format.
    #[serde(with = "Since::<2>")]
    pub runs: Option<Box<Runs>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ContainerStage {
    /// The container is localising, or is queued.
    Waiting,
    /// The container has had its room since this revision.
    Running(u64),
    Paused,
}

/// What an AM, or the RM for an AM's own container, asks the node to run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LaunchRequest {
    pub context: LaunchContext,
    pub master: Option<MasterDetails>,
}

/// What an AM's container gets in addition to its launch context.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MasterDetails {
    /// The AMRM token.
    pub token: Token,
    pub submitted: Timestamp,
    pub max_attempts: u32,
}

/// Where a container runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunLocation {
    pub tree: ProcessTree,
    pub work: PathBuf,
    pub logs: PathBuf,
    /// The cache entries that the work folder links to at the start, in the order of the resources' names.
    pub cached: Vec<PathBuf>,
}

/// Why a container has ended, or is being stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExitReason {
    pub exit: ExitStatus,
    pub diagnostics: Arc<str>,
}

/// One change to the [`NodeContainers`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JournalRecord {
    Snapshot(Box<NodeContainers>),
    Accepted {
        claim: ContainerClaim,
        launch: Arc<LaunchRequest>,
        fingerprint: u32,
        used_until: Timestamp,
    },
    Updated(Container),
    /// The container starts, or resumes after a pause.
    GivenRoom(ContainerId),
    Placed(ContainerId, Box<RunLocation>),
    Started(ContainerId, Process),
    /// The launch starts over. The agent died, or lost a disk or a file, before a keeper had the container.
    LaunchReset(ContainerId),
    Paused(ContainerId),
    Stopping(ContainerId, ExitReason),
    Ended(Completion),
    Acknowledged(Vec<ContainerId>),
    /// The RM has ended the container, so its id must not start before this time.
    KillOrdered(ContainerId, Timestamp),
    /// The RM has raised the version of a container that has not arrived. The node remembers that until this time.
    UpdatedEarly(ContainerId, i32, Timestamp),
    /// The application has ended. The node remembers that until this time.
    Finished(ApplicationId, Timestamp),
    CleanedUp(ApplicationId),
    /// The application has given the named service a secret, at this time.
    SecretGiven(#[serde(with = "VariantSince::<2>")] ApplicationId, String, Secret, Timestamp),
    /// The strings are the service's name and the executor's id.
    ExecutorRegistered(#[serde(with = "VariantSince::<2>")] ApplicationId, String, String, Arc<Executor>),
    Run(#[serde(with = "VariantSince::<2>")] ContainerId, Box<RunChange>),
    /// At this time the ended application had no container left, so its logs are complete.
    LogsClosed(#[serde(with = "VariantSince::<2>")] ApplicationId, Timestamp),
    LogUploadChanged(#[serde(with = "VariantSince::<2>")] ApplicationId, LogUploadState),
    LogUploadAcknowledged(#[serde(with = "VariantSince::<2>")] ApplicationId),
}

impl JournalRecord {
    /// Whether the record can change [`NodeContainers::services`].
    pub(crate) fn concerns_services(&self) -> bool {
        matches!(self, Self::SecretGiven(..) | Self::ExecutorRegistered(..) | Self::Finished(..))
    }
}

impl ExitReason {
    pub fn new(exit: ExitStatus, diagnostics: impl Into<Arc<str>>) -> Self {
        Self { exit, diagnostics: diagnostics.into() }
    }
}

impl LaunchRequest {
    pub(crate) fn fingerprint(&self) -> u32 {
        crc32fast::hash(&schema::encode_oldest(&self.context))
    }

    fn ceiling_mb(&self) -> i64 {
        self.number::<i32>(MEMORY_CEILING_VARIABLE).map_or(0, i64::from)
    }

    fn number<T: FromStr>(&self, variable: &str) -> Option<T> {
        str::from_utf8(self.context.variable(variable)?).ok()?.trim().parse().ok()
    }
}

impl NodeContainers {
    pub fn apply(&mut self, record: JournalRecord) {
        self.revision += 1;
        let revision = self.revision;
        match record {
            JournalRecord::Snapshot(containers) => *self = *containers,
            JournalRecord::Accepted { claim, launch, fingerprint, used_until } => {
                let id = claim.container.id;
                self.open_log_upload(&claim, &launch.context);
                let live = LiveContainer {
                    claim,
                    changed: revision,
                    ceiling_mb: launch.ceiling_mb(),
                    launch: Some(launch),
                    stage: ContainerStage::Waiting,
                    location: None,
                    stop: None,
                    runs: None,
                };
                self.live.insert(id, live);
                self.used_ids.insert(id, UsedId { until: used_until, fingerprint: Some(fingerprint) });
                self.early_updates.remove(&id);
                self.applications.insert(id.application());
            }
            JournalRecord::Updated(container) => self.change(container.id, |live| {
                live.claim.container = container;
                live.changed = revision;
            }),
            JournalRecord::GivenRoom(id) => {
                self.change(id, |live| live.stage = ContainerStage::Running(revision))
            }
            JournalRecord::Placed(id, location) => self.change(id, |live| live.location = Some(*location)),
            JournalRecord::Started(id, root) => self.change(id, |live| {
                live.launch = None;
                if let Some(location) = &mut live.location {
                    location.tree.root = Some(root);
                }
            }),
            JournalRecord::LaunchReset(id) => self.change(id, |live| {
                live.stage = ContainerStage::Waiting;
                live.location = None;
            }),
            JournalRecord::Paused(id) => self.change(id, |live| live.stage = ContainerStage::Paused),
            JournalRecord::Stopping(id, reason) => self.change(id, |live| live.stop = Some(reason)),
            JournalRecord::Ended(completion) => self.end(completion),
            JournalRecord::Acknowledged(ids) => {
                for id in ids {
                    self.unacknowledged.remove(&id);
                }
            }
            JournalRecord::KillOrdered(id, until) => {
                let used = self.used_ids.entry(id).or_insert(UsedId { until, fingerprint: None });
                used.until = used.until.max(until);
            }
            JournalRecord::UpdatedEarly(id, version, until) => {
                self.early_updates.insert(id, (version, until));
            }
            JournalRecord::Finished(id, mut until) => {
                // The application's entry replaces the entries of all its containers.
                for (_, used) in self.used_ids.extract_if(.., |container, _| container.application() == id) {
                    until = until.max(used.until);
                }
                self.finished.insert(id, until);
                self.services.remove(&id);
            }
            JournalRecord::CleanedUp(id) => {
                self.applications.remove(&id);
            }
            JournalRecord::SecretGiven(application, service, secret, at) => {
                let service_use = self.service_use(application, service);
                service_use.secret = secret;
                service_use.since = at;
            }
            JournalRecord::ExecutorRegistered(application, service, id, executor) => {
                self.service_use(application, service).register(id, executor);
            }
            JournalRecord::Run(id, change) => {
                if let RunChange::Requested(ReplacementKind::Reinitialize { launch, .. }) = &*change
                    && let Some(upload) = self.log_uploads.get_mut(&id.application())
                {
                    upload.add_tokens(&launch.context.tokens);
                }
                self.change(id, |live| live.apply_run_change(*change, revision))
            }
            JournalRecord::LogsClosed(id, at) => self.change_log_upload(id, |upload| {
                upload.closed = Some(at);
                upload.state = LogUploadState::Running;
            }),
            JournalRecord::LogUploadChanged(id, state) => {
                self.change_log_upload(id, |upload| upload.state = state)
            }
            JournalRecord::LogUploadAcknowledged(id) => {
                self.log_uploads.remove(&id);
            }
        }
    }

    fn open_log_upload(&mut self, claim: &ContainerClaim, launch: &LaunchContext) {
        let Some(context) = &claim.log_aggregation else { return };
        let upload = self.log_uploads.entry(claim.container.id.application()).or_insert_with(|| LogUpload {
            user: claim.user.clone(),
            context: context.clone(),
            acls: launch.acls.clone(),
            tokens: Vec::new(),
            closed: None,
            state: LogUploadState::NotStarted,
            changed: self.revision,
        });
        upload.add_tokens(&launch.tokens);
    }

    fn change_log_upload(&mut self, id: ApplicationId, change: impl FnOnce(&mut LogUpload)) {
        if let Some(upload) = self.log_uploads.get_mut(&id) {
            change(upload);
            upload.changed = self.revision;
        }
    }

    fn service_use(&mut self, application: ApplicationId, service: String) -> &mut ServiceUse {
        Arc::make_mut(self.services.entry(application).or_default().entry(service).or_default())
    }

    fn change(&mut self, id: ContainerId, change: impl FnOnce(&mut LiveContainer)) {
        if let Some(live) = self.live.get_mut(&id) {
            change(live);
        }
    }

    fn end(&mut self, completion: Completion) {
        let Some(live) = self.live.remove(&completion.id) else { return };
        if self.recent.len() == RECENT_ENDS {
            self.recent.pop_front();
        }
        self.recent.push_back((live.claim, completion.clone()));
        self.unacknowledged.insert(completion.id, (self.revision, completion));
    }

    /// This needs no record, because a restarted agent comes to the same result.
    pub(crate) fn forget_expired(&mut self, now: Timestamp) {
        self.used_ids.retain(|id, used| used.until >= now || self.live.contains_key(id));
        self.early_updates.retain(|_, (_, until)| *until >= now);
        self.finished.retain(|id, until| *until >= now || self.applications.contains(id));
    }
}
