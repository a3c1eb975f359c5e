//! The shell around the [`Node`]: it journals each decision, and then carries it out.

mod effects;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use codec::Format;
use futures_util::future::join_all;
use protocol::config::Manager;
use protocol::link::{Health, Heartbeat};
use protocol::records::{ContainerId, Keyring, NodeId, wall_clock};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use self::effects::Activity;
use crate::enforce::Group;
use crate::folders::entries;
use crate::health::{Disks, Findings};
use crate::journal::Journal;
use crate::keeper::{Keeper, Outcome, Pool};
use crate::launch::Launcher;
use crate::localize::{self, Cache, Downloader, Entry};
use crate::managers::Managers;
use crate::node::{Ledger, Node, Step};
use crate::settings::Settings;
use crate::{blocking, logs};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Agent {
    pub(crate) id: NodeId,
    pub(crate) settings: Settings,
    pub(crate) managers: Arc<Managers>,
    /// Absent until the first welcome. They are never stored.
    pub(crate) keys: watch::Sender<Option<Arc<Keyring>>>,
    /// The RMs, as the last welcome named them.
    pub(crate) members: watch::Sender<Vec<Manager>>,
    pub(crate) logs: logs::Store,
    launcher: Launcher,
    cache: Cache,
    group: Option<Group>,
    changes: watch::Sender<()>,
    /// Held only for one decision, never across a wait.
    core: Mutex<Core>,
}

struct Core {
    node: Node,
    journal: Journal,
    activities: HashMap<ContainerId, Activity>,
    keepers: Pool,
    /// How many keepers of this agent have a container, or are cleaning up after one.
    busy_keepers: usize,
    findings: Findings,
    /// The last agent's cache entries, until the containers that use them have been adopted.
    leftovers: BTreeMap<PathBuf, Arc<Entry>>,
}

impl Core {
    fn health(&self) -> Health {
        self.findings.health(self.journal.fault())
    }
}

impl Agent {
    /// Takes over the containers in the ledger.
    pub(crate) fn start(
        id: NodeId,
        settings: Settings,
        launcher: Launcher,
        group: Option<Group>,
        ledger: Ledger,
        format: Format,
    ) -> Result<Arc<Self>> {
        let folders = &settings.folders;
        folders.create()?;
        let managers = Arc::new(Managers::new(&settings));
        let cache = Cache::new(
            &settings,
            Downloader { managers: managers.clone(), security: settings.security.clone() },
        )?;
        let in_use: Vec<_> =
            ledger.live.values().filter_map(|live| live.site.as_ref()?.tree.group.as_ref()).collect();
        group.iter().for_each(|group| group.remove_children(&in_use));
        let journal = Journal::create(folders.journal(), format, &ledger)
            .map_err(|error| anyhow!(Journal::unwritable(&folders.journal(), &error)))?;
        let core = Mutex::new(Core {
            node: Node::new(settings.policy.clone(), ledger),
            journal,
            activities: HashMap::new(),
            keepers: Pool::new(folders.exits()),
            busy_keepers: 0,
            findings: Findings {
                scripts: vec![None; settings.scripts.len()],
                disks: Disks::check(folders, settings.disks),
            },
            leftovers: localize::leftovers(folders.caches()),
        });
        let (keys, changes) = (watch::Sender::new(None), watch::Sender::new(()));
        let members = watch::Sender::default();
        let logs = logs::Store::open(folders);
        let agent = Arc::new(Self {
            id,
            settings,
            managers,
            keys,
            members,
            logs,
            launcher,
            cache,
            group,
            changes,
            core,
        });
        agent.decide(Node::recover);
        agent.core().leftovers.clear();
        Ok(agent)
    }

    fn core(&self) -> MutexGuard<'_, Core> {
        self.core.lock().unwrap_or_else(PoisonError::into_inner)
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
        // The index first: it may hold a line twice, but must not lack one.
        step.effects.iter().for_each(|effect| self.index(effect));
        core.journal.append(&step.records, core.node.ledger());
        step.effects.into_iter().for_each(|effect| self.perform(core, effect));
        if !step.records.is_empty() {
            self.changes.send_replace(());
        }
        result
    }

    /// Takes on the cluster's format, if it is later than the journal's. The folders are marked first, so that an
    /// older agent never meets a journal that it cannot read.
    pub(crate) fn raise_format(&self, format: Format) -> Result<()> {
        let core = &mut *self.core();
        if format > core.journal.format() {
            let folders = &self.settings.folders;
            folders
                .raise_format(format)
                .with_context(|| format!("cannot write in {}", folders.state.display()))?;
            core.journal.raise_format(format, core.node.ledger());
        }
        Ok(())
    }

    /// Fires when the RM or a reader of logs may have something to learn.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// The news after a revision of the ledger, and the revision that it reaches.
    pub(crate) fn heartbeat(&self, after: u64, with_utilization: bool) -> (Heartbeat, u64) {
        let core = self.core();
        (core.node.heartbeat(after, core.health(), with_utilization), core.node.ledger().revision)
    }

    pub(crate) fn health(&self) -> Health {
        self.core().health()
    }

    pub(crate) fn note_findings(&self, change: impl FnOnce(&mut Findings)) {
        let mut core = self.core();
        let before = core.health();
        change(&mut core.findings);
        match core.health() {
            same if same == before => return,
            Health::Good => tracing::info!("the node is healthy again"),
            Health::Full(reason) => tracing::warn!("the node takes no new work: {reason}"),
            Health::Bad(reason) => tracing::warn!("the node is unhealthy: {reason}"),
        }
        self.changes.send_replace(());
    }

    pub(crate) fn give_back(&self, keeper: Keeper) {
        self.core().keepers.give_back(keeper);
    }

    /// Whether no container has a process or a work folder.
    pub(crate) fn is_idle(&self) -> bool {
        let core = self.core();
        core.node.ledger().live.is_empty() && core.busy_keepers == 0
    }

    /// Syncs the journal, and dismisses the keepers that have waited too long, or all that are idle.
    pub(crate) async fn settle(&self, dismiss_all: bool) {
        let (unsynced, keepers) = {
            let core = &mut *self.core();
            if core.journal.fault().is_some() {
                core.journal.rewrite(core.node.ledger());
            }
            (core.journal.take_unsynced(), core.keepers.surplus(dismiss_all))
        };
        join_all(keepers.into_iter().map(Keeper::dismiss)).await;
        if let Some(file) = unsynced
            && let Err(error) = blocking(move || file.sync_data()).await
        {
            tracing::warn!("cannot sync the journal, so it is written afresh: {error}");
            let core = &mut *self.core();
            core.journal.rewrite(core.node.ledger());
        }
    }

    pub(crate) async fn keep_house(self: Arc<Self>) {
        let mut next_sweep = Instant::now();
        loop {
            sleep(UPKEEP_INTERVAL).await;
            self.settle(false).await;
            if Instant::now() >= next_sweep {
                self.sweep().await;
                next_sweep = Instant::now() + SWEEP_INTERVAL;
            }
        }
    }

    /// Forgets and removes whatever has had its time.
    async fn sweep(self: &Arc<Self>) {
        self.core().node.forget_expired(wall_clock());
        self.cache.trim();
        let agent = self.clone();
        blocking(move || {
            // A keeper cannot know whether the agent that died had already journalled its last outcome.
            let exits = agent.settings.folders.exits();
            for path in entries(&exits) {
                let is_its = |id: &ContainerId| Outcome::path(&exits, *id) == path.with_extension("");
                if !agent.inspect(|node| node.ledger().live.keys().any(is_its)) {
                    let _ = std::fs::remove_file(&path);
                }
            }
        })
        .await;
    }
}
