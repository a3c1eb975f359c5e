//! One running member: openraft, and the state that the tasks around it share.

mod campaign;
pub(crate) mod hand_over;
mod leading;
pub(crate) mod membership;
mod server;
mod voting;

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
use crate::election::Voters;
use crate::election::follower_lease::FollowerLease;
use crate::election::lease::Lease;
use crate::peer::client::{CallError, Client, Dialer};
use crate::peer::messages::MemberState;
use crate::records::{Floor, LogPosition, MemberIdentity, Origin, Vote};
use crate::storage::folder::{Checked, Folder};
use crate::storage::log::{LogStore, WeakLogStore};
use crate::storage::machine::{Machine, Signals};
use crate::types::{LogId, Name, StoredMembership, Types};
use crate::{
    Compaction, Config, FollowerProgress, Leadership, Listener, Member, Progress, RecoveryConsent, Role,
    StartError, Timing, Transport, View,
};

/// How long a disk may stall before its member counts as failed.
pub(crate) const DISK_TIMEOUT: Duration = Duration::from_secs(20);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Node {
    pub(crate) name: Name,
    pub(crate) timing: Timing,
    pub(crate) raft: openraft::Raft<Types, Machine>,
    pub(crate) dialer: Dialer,
    pub(crate) follower_lease: Mutex<FollowerLease>,
    pub(crate) lease: watch::Sender<Lease>,
    pub(crate) leadership: watch::Sender<Option<Leadership>>,
    pub(crate) view: watch::Sender<View>,
    pub(crate) floor: Floor,
    /// Held during a hand-over or a change of membership, because the two must not overlap.
    pub(crate) membership_lock: Mutex<()>,
    /// The latest consent in the data folder.
    pub(crate) consent: Mutex<Option<RecoveryConsent>>,
    folder: Weak<Folder>,
    log: WeakLogStore,
    /// The version that each member ran when it last answered a heartbeat from this member.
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
        let identity = MemberIdentity { member: config.id.clone(), initial_members: origin.initial_members };
        let identity = Arc::new(identity);
        let dialer =
            Dialer { transport, identity, configured: Arc::new(config.members), format: folder.format() };
        let identity = dialer.identity.clone();
        let weak_folder = folder.folder();
        let consent = origin.consent.clone();
        let (log, machine) = off_thread(move || folder.open(&identity, floor, consent.as_ref())).await?;
        let name = Name::new(&config.id);
        let signals = machine.signals.clone();
        let failed = |error: Fatal<Types>| StartError::Raft(error.to_string());
        let settings = Arc::new(settings(config.compaction));
        let store = LogStore::new(log);
        let log = store.downgrade();
        let raft = openraft::Raft::new(name.clone(), settings, dialer.clone(), store, machine)
            .await
            .map_err(failed)?;
        // Once openraft answers, its metrics hold the stored term and members.
        raft.is_initialized().await.map_err(failed)?;
        let has_peers = raft.server_metrics().borrow_watched().membership_config.nodes().count() > 1;
        let mut follower_lease = FollowerLease::new(config.timing, has_past && has_peers, Instant::now());
        follower_lease.learn_term(floor.term);
        let node = Self {
            name,
            timing: config.timing,
            raft,
            dialer,
            follower_lease: Mutex::new(follower_lease),
            lease: watch::Sender::new(Lease::none(config.timing, Instant::now())),
            leadership: watch::Sender::new(None),
            view: watch::Sender::default(),
            floor,
            membership_lock: Mutex::new(()),
            consent: Mutex::new(origin.consent),
            folder: weak_folder,
            log,
            versions: std::sync::Mutex::default(),
            signals,
            warnings: std::sync::Mutex::default(),
        };
        node.publish_members();
        Ok(Arc::new(node))
    }

    /// Returns only if openraft stops, with the reason.
    pub(crate) async fn run(self: &Arc<Self>, listener: Box<dyn Listener>) -> String {
        let Err(noticed) = tokio::select! {
            biased;
            never = server::serve(self, listener) => Ok(never),
            stopped = self.run_roles() => stopped,
            stopped = self.compact() => stopped,
        };
        self.raft.is_initialized().await.err().unwrap_or(noticed).to_string()
    }

    pub(crate) async fn stop(&self) {
        self.step_down();
        self.publish_leader(None);
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!(%error, "replication did not stop cleanly");
        }
    }

    /// Leads or campaigns. Starts again whenever the membership changes, or this member wins or loses a term.
    async fn run_roles(&self) -> Result<Infallible, Fatal<Types>> {
        let mut metrics = self.raft.server_metrics();
        let role_of = |metrics: &openraft::metrics::RaftServerMetrics<Types>| {
            let vote = Vote::from(&metrics.vote);
            let leads = metrics.state == ServerState::Leader && vote.candidate == self.name;
            (leads.then_some(vote.term), *metrics.membership_config.log_id())
        };
        loop {
            let current = role_of(&metrics.borrow_watched());
            self.publish_members();
            let role = async {
                match current.0 {
                    Some(term) => leading::lead(self, term).await,
                    None => campaign::campaign(self).await,
                }
            };
            let changed = async {
                while role_of(&metrics.borrow_watched()) == current {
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
            // The entries are large, so keeping a fixed number of them behind the snapshot would
            // not bound the disk use.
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
            self.publish_leader(None);
        }
        if let Some(leadership) = self.leadership.send_replace(None) {
            leadership.ended.cancel();
        }
    }

    pub(crate) fn publish_leader(&self, leader: Option<(&Name, u64)>) {
        let votes = self.membership().voter_ids().any(|name| name == self.name);
        let role = match leader {
            Some((name, _)) if *name == self.name => Role::Leader,
            _ if !votes => Role::Learner,
            Some(_) => Role::Follower,
            None => Role::Candidate,
        };
        self.view.send_if_modified(|view| {
            let term = leader.map_or(view.term, |(_, term)| term);
            let leader = leader.map(|(name, _)| name.to_string());
            let changed = view.role != role || view.leader != leader || view.term != term;
            view.role = role;
            view.leader = leader;
            view.term = term;
            changed
        });
    }

    fn publish_members(&self) {
        let membership = self.membership();
        let voters = self.voters();
        let member = |name, logged| Member {
            address: self.dialer.address(name, logged),
            voter: voters.all().contains(name),
        };
        let members =
            membership.nodes().map(|(name, node)| (name.to_string(), member(name, &node.addr))).collect();
        self.view.send_if_modified(|view| {
            let changed = view.members != members;
            view.members = members;
            changed
        });
    }

    /// Logs a warning when the reason is new, and repeats it every `WARNING_INTERVAL`.
    pub(crate) fn note_unreachable(&self, member: &Name, error: &CallError) {
        let reason = error.to_string();
        let mut warnings = self.warnings.lock().expect("no thread panics while it holds this lock");
        if warnings.get(member).is_none_or(|(last, at)| *last != reason || at.elapsed() > WARNING_INTERVAL) {
            tracing::warn!(%member, %reason, "cannot reach a member");
            warnings.insert(member.clone(), (reason, Instant::now()));
        }
    }

    pub(crate) fn note_version(&self, member: &Name, version: &Version) {
        let mut versions = self.versions.lock().expect("no thread panics while it holds this lock");
        if versions.get(member) != Some(version) {
            versions.insert(member.clone(), version.clone());
        }
    }

    pub(crate) fn term(&self) -> u64 {
        self.raft.metrics().borrow_watched().current_term
    }

    pub(crate) fn last_position(&self) -> Option<LogPosition> {
        self.raft.data_metrics().borrow_watched().last_log.map(Into::into)
    }

    /// Whether this member has caught up with its [`Floor`], and so may be a candidate.
    pub(crate) fn is_above_floor(&self) -> bool {
        self.term() >= self.floor.term && self.last_position() >= self.floor.last
    }

    pub(crate) async fn store_consent(&self, consent: RecoveryConsent) -> std::io::Result<()> {
        let mut stored = self.consent.lock().await;
        if stored.as_ref() != Some(&consent) {
            let folder =
                self.folder.upgrade().ok_or_else(|| std::io::Error::other("the member has stopped"))?;
            let consent = off_thread(move || folder.store_consent(&consent).map(|()| consent)).await?;
            *stored = Some(consent);
        }
        Ok(())
    }

    pub(crate) async fn member_state(&self) -> std::io::Result<MemberState> {
        // The caller will vote only for a candidate whose log reaches this floor, so report only
        // what is synced to the disk.
        let floor = self.log.reached().await?.max(self.floor);
        let View { role, members, .. } = self.view.borrow().clone();
        Ok(MemberState {
            initial_members: self.dialer.identity.initial_members.clone(),
            members,
            floor,
            leads: role == Role::Leader,
            consent: self.consent.lock().await.clone(),
        })
    }

    /// Whether the member has recently answered this leader.
    pub(crate) fn answers(&self, member: &Name) -> bool {
        self.lease.borrow().last_answer(member).is_some_and(|at| at.elapsed() < self.timing.quorum_timeout())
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
            let version =
                self.versions.lock().expect("no thread panics while it holds this lock").get(&name).cloned();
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
    let stall_ms = DISK_TIMEOUT.as_millis() as u64;
    openraft::Config {
        // `election` has the real timers. These three values now set only the timeout of a probe, the timeout
        // of a vote, and how long after the last acknowledgement a leader still accepts writes.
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
        // The application has batched its entries already, and a caller waits for each one.
        broadcast_submitted_on_append: Some(true),
        backoff: "50ms 100ms ...2s".to_owned(),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(compaction.after_entries),
        max_in_snapshot_log_to_keep: compaction.keep_entries,
        ..openraft::Config::default()
    }
}
