//! What the node must still know after a restart, and the records that change it.
//!
//! These types are the journal's format. CONTRIBUTING.md says how to change them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use model::records::{
    ApplicationId, Completion, Container, ContainerClaim, ContainerId, ExitStatus, LaunchContext,
    MEMORY_CEILING_VARIABLE, Timestamp, Token,
};
use serde::{Deserialize, Serialize};

use crate::enforce::{Process, Tree};

/// How many ended containers still have a status.
const RECENT_ENDS: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// The RPC port of the last run, which is part of the node's name.
    pub(crate) port: u16,
    /// Rises with each record. A connection has been told of everything up to some revision.
    pub(crate) revision: u64,
    pub(crate) live: BTreeMap<ContainerId, Live>,
    /// Each with the revision that ended it.
    pub(super) unacknowledged: BTreeMap<ContainerId, (u64, Completion)>,
    pub(super) recent: VecDeque<(ContainerClaim, Completion)>,
    /// Ids that must not start, or not again, for as long as a token for them could be valid.
    pub(super) barred: BTreeMap<ContainerId, Bar>,
    /// The newest version of containers that the RM updated before they came here, and when to forget it.
    pub(super) foretold: BTreeMap<ContainerId, (i32, Timestamp)>,
    /// Those with folders here.
    pub(crate) applications: BTreeSet<ApplicationId>,
    /// Those that have ended, and when to forget them.
    pub(crate) finished: BTreeMap<ApplicationId, Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Bar {
    until: Timestamp,
    /// Of the launch context, if the container was accepted.
    pub(super) fingerprint: Option<u32>,
}

/// A container that has been accepted and has not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Live {
    pub(crate) claim: ContainerClaim,
    /// The revision that accepted or last updated it.
    pub(super) changed: u64,
    /// How far it may grow, if it is elastic.
    pub(crate) ceiling_mb: i64,
    /// Dropped once the process has started.
    pub(crate) launch: Option<Arc<Launch>>,
    pub(crate) stage: Stage,
    pub(crate) site: Option<Site>,
    /// Why it is being stopped. The first reason wins.
    pub(crate) stop: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// Localising, or queued.
    Waiting,
    /// It has had its room since this revision.
    Running(u64),
    Paused,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) context: LaunchContext,
    pub(crate) master: Option<MasterFacts>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MasterFacts {
    pub(crate) token: Token,
    pub(crate) submitted: Timestamp,
    pub(crate) max_attempts: u32,
}

/// Where a container runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Site {
    pub(crate) tree: Tree,
    pub(crate) work: PathBuf,
    pub(crate) logs: PathBuf,
    /// The cache entries that it links to.
    pub(crate) cached: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) exit: ExitStatus,
    pub(crate) diagnostics: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Record {
    Snapshot(Box<Ledger>),
    Accepted {
        claim: ContainerClaim,
        launch: Arc<Launch>,
        fingerprint: u32,
        barred_until: Timestamp,
    },
    Updated(Container),
    /// It starts, or resumes.
    GivenRoom(ContainerId),
    Placed(ContainerId, Box<Site>),
    Started(ContainerId, Process),
    /// The agent died, or lost a disk or a file, before the container's keeper had heard of it.
    Rewound(ContainerId),
    Paused(ContainerId),
    Stopping(ContainerId, Ending),
    Ended(Completion),
    Acknowledged(Vec<ContainerId>),
    Barred(ContainerId, Timestamp),
    Foretold(ContainerId, i32, Timestamp),
    Finished(ApplicationId, Timestamp),
    CleanedUp(ApplicationId),
}

impl Ending {
    pub(crate) fn new(exit: ExitStatus, diagnostics: impl Into<Arc<str>>) -> Self {
        Self { exit, diagnostics: diagnostics.into() }
    }
}

impl Launch {
    pub(super) fn fingerprint(&self) -> u32 {
        crc32fast::hash(&schema::encode_oldest(&self.context))
    }

    fn ceiling_mb(&self) -> i64 {
        let exact = self.context.exact.iter().flat_map(|exact| &exact.environment);
        let exact = exact.filter(|(name, _)| name == MEMORY_CEILING_VARIABLE).map(|(_, value)| &value[..]);
        let plain = self.context.environment.get(MEMORY_CEILING_VARIABLE).map(String::as_bytes);
        let number = |value| str::from_utf8(value).ok()?.trim().parse::<i32>().ok();
        exact.chain(plain).next().and_then(number).map_or(0, i64::from)
    }
}

impl Ledger {
    pub(crate) fn apply(&mut self, record: Record) {
        self.revision += 1;
        let revision = self.revision;
        match record {
            Record::Snapshot(ledger) => *self = *ledger,
            Record::Accepted { claim, launch, fingerprint, barred_until } => {
                let (id, ceiling_mb) = (claim.container.id, launch.ceiling_mb());
                let (launch, stage) = (Some(launch), Stage::Waiting);
                let live =
                    Live { claim, changed: revision, ceiling_mb, launch, stage, site: None, stop: None };
                self.live.insert(id, live);
                self.barred.insert(id, Bar { until: barred_until, fingerprint: Some(fingerprint) });
                self.foretold.remove(&id);
                self.applications.insert(id.application());
            }
            Record::Updated(container) => {
                self.change(container.id, |live| {
                    (live.claim.container, live.changed) = (container, revision)
                });
            }
            Record::GivenRoom(id) => self.change(id, |live| live.stage = Stage::Running(revision)),
            Record::Placed(id, site) => self.change(id, |live| live.site = Some(*site)),
            Record::Started(id, root) => self.change(id, |live| {
                live.launch = None;
                live.site.iter_mut().for_each(|site| site.tree.root = Some(root));
            }),
            Record::Rewound(id) => self.change(id, |live| (live.stage, live.site) = (Stage::Waiting, None)),
            Record::Paused(id) => self.change(id, |live| live.stage = Stage::Paused),
            Record::Stopping(id, ending) => self.change(id, |live| live.stop = Some(ending)),
            Record::Ended(completion) => self.end(completion),
            Record::Acknowledged(ids) => ids.iter().for_each(|id| drop(self.unacknowledged.remove(id))),
            Record::Barred(id, until) => {
                let bar = self.barred.entry(id).or_insert(Bar { until, fingerprint: None });
                bar.until = bar.until.max(until);
            }
            Record::Foretold(id, version, until) => drop(self.foretold.insert(id, (version, until))),
            Record::Finished(id, until) => {
                // One entry now stands for all of its containers.
                let bars = self.barred.extract_if(.., |container, _| container.application() == id);
                self.finished.insert(id, bars.map(|(_, bar)| bar.until).fold(until, Timestamp::max));
            }
            Record::CleanedUp(id) => drop(self.applications.remove(&id)),
        }
    }

    fn change(&mut self, id: ContainerId, change: impl FnOnce(&mut Live)) {
        self.live.get_mut(&id).map(change);
    }

    fn end(&mut self, completion: Completion) {
        let Some(live) = self.live.remove(&completion.id) else { return };
        if self.recent.len() == RECENT_ENDS {
            self.recent.pop_front();
        }
        self.recent.push_back((live.claim, completion.clone()));
        self.unacknowledged.insert(completion.id, (self.revision, completion));
    }

    /// Needs no record, since a restarted agent comes to the same result.
    pub(super) fn forget_expired(&mut self, now: Timestamp) {
        self.barred.retain(|id, bar| bar.until >= now || self.live.contains_key(id));
        self.foretold.retain(|_, (_, until)| *until >= now);
        self.finished.retain(|id, until| *until >= now || self.applications.contains(id));
    }
}
