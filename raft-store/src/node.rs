//! One running member: openraft, and the state that the tasks around it share.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use openraft::{ServerState, SnapshotPolicy};
use schema::Version;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use crate::blocking::off_thread;
use crate::election::lease::Lease;
use crate::election::promise::Promise;
use crate::election::{Voters, campaign, leading};
use crate::membership::survey::{Floor, Origin, Standing};
use crate::peer::client::{CallError, Client, Dialer};
use crate::peer::server;
use crate::records::{Position, Vote};
use crate::storage::folder::{Checked, Folder, Identity};
use crate::storage::log::{LogStore, WeakLogStore};
use crate::storage::machine::Signals;
use crate::types::{LogId, Name, Raft, StoredMembership, Types};
use crate::{
    Compaction, Config, Consent, FollowerProgress, Leadership, Listener, Member, Progress, Role, StartError,
    Timing, Transport, View,
};

/// How long a disk may take before the member behind it counts as gone.
pub(crate) const STALL: Duration = Duration::from_secs(20);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Node {
    pub(crate) name: Name,
    pub(crate) timing: Timing,
    pub(crate) raft: Raft,
    pub(crate) dialer: Dialer,
    pub(crate) promise: Mutex<Promise>,
    pub(crate) lease: watch::Sender<Lease>,
    pub(crate) leadership: watch::Sender<Option<Leadership>>,
    pub(crate) view: watch::Sender<View>,
    pub(crate) floor: Floor,
    /// Held through a hand-over or a change of members, each of which upsets the other.
    pub(crate) reshaping: Mutex<()>,
    /// The latest that is in the data folder.
    pub(crate) consent: Mutex<Option<Consent>>,
    folder: Weak<Folder>,
    log: WeakLogStore,
    /// The program of each member, when it last answered a heartbeat of this one.
    versions: std::sync::Mutex<BTreeMap<Name, Version>>,
    signals: Arc<Signals>,
    /// The last warning about each member that could not be reached, and when it was given.
    warnings: std::sync::Mutex<BTreeMap<Name, (String, Instant)>>,
}

impl Node {
    pub(crate) async fn start(
        config: Config,
        folder: Checked,
        origin: Origin,
        transport: Arc<dyn Transport>,
    ) -> Result<Arc<Self>, StartError> {
        let floor = origin.floor;
        let has_past = folder.origin.is_some() || floor.term > 0;
        let identity = Identity { member: config.id.clone(), founders: origin.founders };
        let identity = Arc::new(identity);
        let dialer =
            Dialer { transport, identity, configured: Arc::new(config.members), format: folder.format() };
        let identity = dialer.identity.clone();
        let weak_folder = folder.folder();
        let consent = origin.consent.clone();
        let (log, machine) = off_thread(move || folder.open(&identity, floor, consent.as_ref())).await?;
        let (name, signals) = (Name::new(&config.id), machine.signals.clone());
        let failed = |error: Fatal<Types>| StartError::Raft(error.to_string());
        let settings = Arc::new(settings(config.compaction));
        let store = LogStore::new(log);
        let log = store.downgrade();
        let raft = Raft::new(name.clone(), settings, dialer.clone(), store, machine).await.map_err(failed)?;
        // Once openraft answers, its metrics hold the stored term and members.
        raft.is_initialized().await.map_err(failed)?;
        let has_peers = raft.server_metrics().borrow_watched().membership_config.nodes().count() > 1;
        let mut promise = Promise::new(config.timing, has_past && has_peers, Instant::now());
        promise.learn_term(floor.term);
        let node = Self {
            name,
            timing: config.timing,
            raft,
            dialer,
            promise: Mutex::new(promise),
            lease: watch::Sender::new(Lease::none(config.timing, Instant::now())),
            leadership: watch::Sender::new(None),
            view: watch::Sender::default(),
            floor,
            reshaping: Mutex::new(()),
            consent: Mutex::new(origin.consent),
            folder: weak_folder,
            log,
            versions: std::sync::Mutex::default(),
            signals,
            warnings: std::sync::Mutex::default(),
        };
        node.show_members();
        Ok(Arc::new(node))
    }

    /// Returns only if openraft stops, with the reason.
    pub(crate) async fn run(self: &Arc<Self>, listener: Box<dyn Listener>) -> String {
        let Err(noticed) = tokio::select! {
            biased;
            never = server::serve(self, listener) => Ok(never),
            stopped = self.play_roles() => stopped,
            stopped = self.compact() => stopped,
        };
        self.raft.is_initialized().await.err().unwrap_or(noticed).to_string()
    }

    pub(crate) async fn stop(&self) {
        self.step_down();
        self.show_leader(None);
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!(%error, "replication did not stop cleanly");
        }
    }

    /// Leads or campaigns, and starts afresh whenever the term led or the membership changes.
    async fn play_roles(&self) -> Result<Infallible, Fatal<Types>> {
        let mut metrics = self.raft.server_metrics();
        let standing = |metrics: &openraft::metrics::RaftServerMetrics<Types>| {
            let vote = Vote::from(&metrics.vote);
            let leads = metrics.state == ServerState::Leader && vote.candidate == self.name;
            (leads.then_some(vote.term), *metrics.membership_config.log_id())
        };
        loop {
            let current = standing(&metrics.borrow_watched());
            self.show_members();
            let role = async {
                match current.0 {
                    Some(term) => leading::lead(self, term).await,
                    None => campaign::campaign(self).await,
                }
            };
            let changed = async {
                while standing(&metrics.borrow_watched()) == current {
                    metrics.changed().await.map_err(|_| Fatal::Stopped)?;
                }
                Ok::<(), Fatal<Types>>(())
            };
            tokio::select! {
                biased;
                changed = changed => changed?,
                stopped = role => return stopped,
            }
            self.step_down();
        }
    }

    async fn compact(&self) -> Result<Infallible, Fatal<Types>> {
        loop {
            self.signals.snapshot_due.notified().await;
            // Entries are large, so keeping a number of them behind the snapshot would not bound the disk.
            let previous = self.raft.data_metrics().borrow_watched().snapshot;
            if let Some(previous) = previous {
                self.raft.trigger().purge_log(previous.index).await?;
            }
            self.raft.trigger().snapshot().await?;
        }
    }

    fn step_down(&self) {
        self.lease.send_modify(Lease::resign);
        self.withdraw_leadership();
    }

    pub(crate) fn withdraw_leadership(&self) {
        if self.view.borrow().role == Role::Leader {
            self.show_leader(None);
        }
        if let Some(leadership) = self.leadership.send_replace(None) {
            leadership.ended().cancel();
        }
    }

    pub(crate) fn show_leader(&self, leader: Option<(&Name, u64)>) {
        let votes = self.membership().voter_ids().any(|name| name == self.name);
        let role = match leader {
            Some((name, _)) if *name == self.name => Role::Leader,
            _ if !votes => Role::Learner,
            Some(_) => Role::Follower,
            None => Role::Candidate,
        };
        self.view.send_if_modified(|view| {
            let term = leader.map_or(view.term, |(_, term)| term);
            let shown = (role, leader.map(|(name, _)| name.to_string()), term);
            let changed = (view.role, &view.leader, view.term) != (shown.0, &shown.1, shown.2);
            (view.role, view.leader, view.term) = shown;
            changed
        });
    }

    fn show_members(&self) {
        let (membership, voters) = (self.membership(), self.voters());
        let member = |name, logged| Member {
            address: self.dialer.address(name, logged),
            voter: voters.all().contains(name),
        };
        let members =
            membership.nodes().map(|(name, node)| (name.to_string(), member(name, &node.addr))).collect();
        self.view.send_if_modified(|view| std::mem::replace(&mut view.members, members) != view.members);
    }

    /// Warns when the reason is new, and now and then while it lasts.
    pub(crate) fn note_unreachable(&self, member: &Name, error: &CallError) {
        let reason = error.to_string();
        let mut warnings = self.warnings.lock().expect("no panic under this lock");
        if warnings.get(member).is_none_or(|(last, at)| *last != reason || at.elapsed() > WARNING_INTERVAL) {
            tracing::warn!(%member, %reason, "cannot reach a member");
            warnings.insert(member.clone(), (reason, Instant::now()));
        }
    }

    pub(crate) fn note_version(&self, member: &Name, version: &Version) {
        let mut versions = self.versions.lock().expect("no panic under this lock");
        if versions.get(member) != Some(version) {
            versions.insert(member.clone(), version.clone());
        }
    }

    pub(crate) fn term(&self) -> u64 {
        self.raft.metrics().borrow_watched().current_term
    }

    pub(crate) fn last_position(&self) -> Option<Position> {
        self.raft.data_metrics().borrow_watched().last_log.map(Into::into)
    }

    /// Whether this member has made up for whatever it forgot, and so may vote for itself.
    pub(crate) fn is_above_floor(&self) -> bool {
        self.term() >= self.floor.term && self.last_position() >= self.floor.last
    }

    pub(crate) async fn store_consent(&self, consent: Consent) -> std::io::Result<()> {
        let mut stored = self.consent.lock().await;
        if stored.as_ref() != Some(&consent) {
            let folder =
                self.folder.upgrade().ok_or_else(|| std::io::Error::other("the member has stopped"))?;
            let consent = off_thread(move || folder.store_consent(&consent).map(|()| consent)).await?;
            *stored = Some(consent);
        }
        Ok(())
    }

    pub(crate) async fn standing(&self) -> std::io::Result<Standing> {
        // The asker will wait for a leader that has come this far, so it must not be told what may be lost.
        let floor = self.log.reached().await?.max(self.floor);
        let View { role, members, .. } = self.view.borrow().clone();
        Ok(Standing {
            founders: self.dialer.identity.founders.clone(),
            members,
            floor,
            leads: role == Role::Leader,
            consent: self.consent.lock().await.clone(),
        })
    }

    /// Whether the member has lately answered this leader.
    pub(crate) fn answers(&self, member: &Name) -> bool {
        self.lease.borrow().last_answer(member).is_some_and(|at| at.elapsed() < self.timing.patience())
    }

    /// The last entry that this leader knows the member to hold.
    pub(crate) fn matched(&self, member: &Name) -> Option<u64> {
        let metrics = self.raft.data_metrics();
        let metrics = metrics.borrow_watched();
        metrics.replication.as_ref()?.get(member)?.map(|position| position.index)
    }

    fn membership(&self) -> Arc<StoredMembership> {
        self.raft.server_metrics().borrow_watched().membership_config.clone()
    }

    pub(crate) fn voters(&self) -> Voters {
        Voters(self.membership().get_joint_config().clone())
    }

    /// A new client for each of the other members.
    pub(crate) fn peers(&self) -> Vec<(Name, Client)> {
        let membership = self.membership();
        let others = membership.nodes().filter(|(name, _)| **name != self.name);
        others.map(|(name, node)| (name.clone(), self.dialer.client(name, &node.addr))).collect()
    }

    pub(crate) fn progress(&self) -> Progress {
        let metrics = self.raft.data_metrics().borrow_watched().clone();
        let index = |position: Option<LogId>| position.map_or(0, |position| position.index);
        let others = metrics.replication.into_iter().flatten().filter(|(name, _)| *name != self.name);
        let followers = others.map(|(name, matched)| {
            let silent_ms = self.lease.borrow().last_answer(&name).map(|at| at.elapsed().as_millis() as u64);
            let version = self.versions.lock().expect("no panic under this lock").get(&name).cloned();
            let version = version.filter(|_| self.answers(&name));
            (name.to_string(), FollowerProgress { matched_index: index(matched), silent_ms, version })
        });
        Progress {
            term: self.term(),
            first_index: metrics.purged.map_or(0, |purged| purged.index + 1),
            last_index: index(metrics.last_log),
            applied_index: index(metrics.last_applied),
            snapshot_index: index(metrics.snapshot),
            snapshots_installed: self.signals.snapshots_installed.load(Ordering::Relaxed),
            followers: followers.collect(),
        }
    }
}

fn settings(compaction: Compaction) -> openraft::Config {
    let stall_ms = STALL.as_millis() as u64;
    openraft::Config {
        // `election` keeps the time. What is left of these three is the limit on a probe, the limit on a
        // vote, and how long after the last acknowledgement a leader still accepts writes.
        enable_tick: false,
        heartbeat_interval: stall_ms / 2,
        election_timeout_min: stall_ms,
        election_timeout_max: stall_ms * 2,
        // Otherwise a leader that is restarted quickly resumes its term, with a state that is behind.
        enable_leader_restore: Some(false),
        // Otherwise openraft could name a successor while the lease still holds.
        removed_leader_step_down: openraft::StepDownPolicy::Never,
        // A member whose damaged folder was moved aside comes back with an empty log.
        allow_log_reversion: Some(true),
        // The journal has batched the entries already, and a caller waits for each.
        broadcast_submitted_on_append: Some(true),
        backoff: "50ms 100ms ...2s".to_owned(),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(compaction.after_entries),
        max_in_snapshot_log_to_keep: compaction.keep_entries,
        ..openraft::Config::default()
    }
}
