//! The shell around the [`Node`]: it journals each decision, and then carries it out.

mod commit;
mod effects;
mod launching;
mod session;
mod upkeep;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Result, anyhow};
use model::link::Health;
use model::records::{ContainerId, Keyring, Manager, NodeId, wall_clock};
use nm_core::{Node, NodeContainers, Step};
use schema::Format;
use tokio::sync::{Notify, watch};

use self::commit::{Batch, Committer, JournalState};
use self::effects::{Activity, waits_for_journal};
pub(crate) use self::session::Standing;
use crate::disks::Disks;
use crate::enforce::{Enforcement, cgroup};
use crate::journal::Journal;
use crate::keeper::{Keeper, Pool};
use crate::launch::Launcher;
use crate::localize::{Cache, Downloader, Entry};
use crate::managers::Managers;
use crate::settings::Settings;
use crate::{health, lock, logs};

pub(crate) struct Agent {
    pub(crate) id: NodeId,
    pub(crate) settings: Settings,
    pub(crate) managers: Arc<Managers>,
    pub(crate) disks: Arc<Disks>,
    /// Absent until the first welcome. They are never stored.
    pub(crate) keys: watch::Sender<Option<Arc<Keyring>>>,
    /// The RMs, as the last welcome named them.
    pub(crate) members: watch::Sender<Vec<Manager>>,
    pub(crate) logs: logs::Store,
    pub(crate) enforcement: Enforcement,
    launcher: Launcher,
    cache: Cache,
    changes: watch::Sender<()>,
    committer: Committer,
    /// Held only for one decision, never across a wait or a file call.
    core: Mutex<Core>,
}

struct Core {
    node: Node,
    batch: Batch,
    journal: JournalState,
    activities: HashMap<ContainerId, Activity>,
    /// The folder of the index that lists each container, once one does.
    indexes: HashMap<ContainerId, PathBuf>,
    keepers: Pool,
    /// How many keepers of this agent have a container, or are cleaning up after one.
    busy_keepers: usize,
    /// What each health script said last.
    verdicts: Vec<Health>,
    /// The last agent's cache entries, until the containers that use them have been adopted.
    leftovers: BTreeMap<PathBuf, Arc<Entry>>,
}

impl Agent {
    /// Takes over the containers in the containers.
    pub(crate) fn start(
        id: NodeId,
        settings: Settings,
        disks: Arc<Disks>,
        launcher: Launcher,
        enforcement: Enforcement,
        containers: NodeContainers,
        format: Format,
    ) -> Result<Arc<Self>> {
        let folders = &settings.folders;
        let managers = Arc::new(Managers::new(&settings, disks.clone()));
        let downloader = Downloader { managers: managers.clone(), security: settings.security.clone() };
        let cache = Cache::new(&settings, downloader, disks.clone())?;
        let in_use: Vec<_> = containers
            .live
            .values()
            .filter_map(|live| live.location.as_ref()?.tree.cgroup.as_ref())
            .collect();
        if let Some(group) = &enforcement.group {
            cgroup::remove_children(group, &in_use);
        }
        let journal = Journal::create(folders.journal(), format, containers.clone())
            .map_err(|error| anyhow!(Journal::unwritable(&folders.journal(), &error)))?;
        let committer = Committer {
            journal: Arc::new(Mutex::new(journal)),
            has_work: Notify::new(),
            is_awaited: Notify::new(),
            released: watch::Sender::new(containers.revision),
        };
        let mut leftovers = BTreeMap::new();
        for folder in containers
            .live
            .values()
            .filter_map(|live| live.location.as_ref())
            .flat_map(|location| &location.cached)
        {
            let entry = || Arc::new(Entry::new(folder.clone(), folder.clone(), disks.clone()));
            leftovers.entry(folder.clone()).or_insert_with(entry);
        }
        tokio::spawn(disks.clone().watch(leftovers.keys().cloned().collect()));
        let core = Mutex::new(Core {
            batch: Batch::default(),
            journal: JournalState { format, written: containers.revision, fault: None, needs_rewrite: false },
            node: Node::new(settings.policy.clone(), containers),
            activities: HashMap::new(),
            indexes: HashMap::new(),
            keepers: Pool::new(folders.exits()),
            busy_keepers: 0,
            verdicts: vec![Health::Good; settings.scripts.len()],
            leftovers,
        });
        let logs = logs::Store::open(folders, disks.clone());
        let agent = Arc::new(Self {
            id,
            settings,
            managers,
            disks,
            keys: watch::Sender::new(None),
            members: watch::Sender::default(),
            logs,
            enforcement,
            launcher,
            cache,
            changes: watch::Sender::new(()),
            committer,
            core,
        });
        tokio::spawn(agent.clone().commit_batches());
        agent.decide(Node::recover);
        agent.core().leftovers.clear();
        Ok(agent)
    }

    fn core(&self) -> MutexGuard<'_, Core> {
        lock(&self.core)
    }

    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&Node) -> T) -> T {
        look(&self.core().node)
    }

    pub(crate) fn decide<T>(self: &Arc<Self>, event: impl FnOnce(&mut Node, &mut Step) -> T) -> T {
        self.decide_in(&mut self.core(), event)
    }

    fn decide_in<T>(self: &Arc<Self>, core: &mut Core, event: impl FnOnce(&mut Node, &mut Step) -> T) -> T {
        let mut step = Step::at(wall_clock());
        let result = event(&mut core.node, &mut step);
        let (later, now): (Vec<_>, Vec<_>) = step.effects.into_iter().partition(waits_for_journal);
        core.batch.records.append(&mut step.records);
        core.batch.effects.extend(later);
        now.into_iter().for_each(|effect| self.perform(core, effect));
        let is_awaited = !core.batch.effects.is_empty() || !core.batch.index_lines.is_empty();
        if is_awaited {
            self.committer.is_awaited.notify_one();
        }
        if is_awaited || !core.batch.records.is_empty() {
            self.committer.has_work.notify_one();
        }
        result
    }

    /// Takes on the cluster's format, if it is later than the journal's.
    pub(crate) fn raise_format(&self, format: Format) {
        if format > self.core().journal.format {
            self.disks.change_contents(|contents| contents.format = format);
            self.core().journal.format = format;
            self.rewrite_journal();
        }
    }

    /// Fires when the RM or a reader of logs may have something to learn.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(crate) fn health(&self) -> Health {
        let core = self.core();
        let complaints = self.disks.complaints().into_iter().chain(core.journal.fault.clone());
        let takes_work = self.disks.take_new_work() && core.journal.fault.is_none();
        health::combine(&core.verdicts, complaints.collect(), takes_work)
    }

    pub(crate) fn note_verdict(&self, script: usize, verdict: Health) {
        if std::mem::replace(&mut self.core().verdicts[script], verdict.clone()) == verdict {
            return;
        }
        match verdict {
            Health::Good => tracing::info!("the health script {} passes", self.settings.scripts[script].path),
            Health::Bad(reason) => tracing::warn!("the node is unhealthy: {reason}"),
            other => tracing::warn!("{}", other.report()),
        }
        self.changes.send_replace(());
    }

    pub(crate) fn give_back(&self, keeper: Keeper) {
        self.core().keepers.give_back(keeper);
    }

    /// Whether no container has a process or a work folder.
    pub(crate) fn is_idle(&self) -> bool {
        let core = self.core();
        core.node.containers().live.is_empty() && core.busy_keepers == 0
    }
}
