//! The simulated hosts that run RMs, and the handles by which faults reach them.

use std::cell::{Cell, RefCell};
use std::fs;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use config::{Configuration, QUEUE_FILE, YARN_SITE};
use fastrand::Rng;
use model::records::SigningKey;
use raft_store::{Listener, Replica, Transport};
use rm_core::state::{ClusterState, LogEntry, Position};
use scheduler::QueueSource;
use schema::Format;
use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};
use turmoil::Sim;

use super::network::{Network, Port, address, manager_id};
use super::wrappers::WatchedState;
use super::{calls, checker, cluster, network, wrappers};
use crate::endpoints;
use crate::epoch::Epochs;
use crate::replica::Applied;
use crate::service::{FinishUpgrade, Service};
use crate::settings::{Outside, Settings};

/// What the leader is asked to do.
pub(super) enum Command {
    HandOver(usize),
    Remove(usize),
    Add(usize),
    /// Propose an entry again, as if a deposed leader's proposal had been held up.
    RepeatEntry,
}

/// How far the cluster has come from the first format to the newest.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Upgrade {
    /// The cluster was founded in the newest format, or an admin has been told that the upgrade is finished.
    #[default]
    Finished,
    NotAskedFor,
    AskedFor,
}

#[derive(Clone)]
pub(super) struct Managers(Rc<Shared>);

struct Shared {
    folder: PathBuf,
    pauses: Vec<watch::Sender<bool>>,
    leader: Cell<usize>,
    command: RefCell<Option<Command>>,
    /// Set once the faults are over, when the leader adds every member that is missing.
    is_restoring_members: Cell<bool>,
    upgrade: Cell<Upgrade>,
    /// Each RM's copy of the state, while it runs.
    copies: RefCell<Vec<Option<Applied>>>,
    /// The service of the RM that was started last.
    service: RefCell<Weak<Service>>,
}

impl Managers {
    pub(super) fn new(folder: &Path, count: usize, keys: &[(&str, &str)], queues: &QueueSource) -> Self {
        let ids: Vec<String> = (0..count).map(manager_id).collect();
        let mut site = Configuration::default();
        let usual = [
            ("hadoop.user.group.static.mapping.overrides", "user="),
            ("heddle.rm.data-dir", "data"),
            ("yarn.resourcemanager.am.global.max-attempts", "50"),
            ("yarn.resourcemanager.ha.enabled", "true"),
            ("yarn.resourcemanager.ha.rm-ids", &ids.join(",")),
        ];
        for (key, value) in usual.iter().chain(keys) {
            site.set(key, value);
        }
        for (index, id) in ids.iter().enumerate() {
            site.set(&format!("yarn.resourcemanager.address.{id}"), &address(index, Port::Calls));
            site.set(
                &format!("yarn.resourcemanager.resource-tracker.address.{id}"),
                &address(index, Port::Tracker),
            );
            site.set(&format!("heddle.rm.peer.address.{id}"), &address(index, Port::Peer));
        }
        let mut queue_file = Configuration::default();
        for (key, value) in queues.iter() {
            queue_file.set(key, value);
        }
        fs::write(folder.join(YARN_SITE), site.to_xml()).unwrap();
        fs::write(folder.join(QUEUE_FILE), queue_file.to_xml()).unwrap();
        let pauses = ids.iter().map(|_| watch::Sender::new(false)).collect();
        let copies = RefCell::new(vec![None; count]);
        Self(Rc::new(Shared {
            folder: folder.to_owned(),
            pauses,
            leader: Cell::new(0),
            command: RefCell::default(),
            is_restoring_members: Cell::new(false),
            upgrade: Cell::default(),
            copies,
            service: RefCell::default(),
        }))
    }

    pub(super) fn count(&self) -> usize {
        self.0.pauses.len()
    }

    pub(super) fn last_leader(&self) -> usize {
        self.0.leader.get()
    }

    pub(super) fn command(&self, command: Command) {
        self.0.command.replace(Some(command));
    }

    pub(super) fn restore_members(&self) {
        self.0.is_restoring_members.set(true);
    }

    pub(super) fn upgrade(&self) -> Upgrade {
        self.0.upgrade.get()
    }

    pub(super) fn set_upgrade(&self, upgrade: Upgrade) {
        self.0.upgrade.set(upgrade);
    }

    /// The RMs whose folders the first release would refuse.
    pub(super) fn with_raised_folders(&self) -> Vec<usize> {
        let is_raised = |identity: Vec<u8>| Format(identity[7]) == Format::NEWEST;
        (0..self.count())
            .filter(|index| fs::read(self.data(*index).join("identity")).is_ok_and(is_raised))
            .collect()
    }

    /// An RM that has not applied the log up to `position`, or lacks the newest format.
    pub(super) fn any_behind(&self, position: Position) -> Option<String> {
        let is_behind = |copy: &Option<Applied>| {
            copy.as_ref().is_none_or(|copy| {
                let state = copy.borrow();
                state.position < position || state.format < Format::NEWEST
            })
        };
        self.0.copies.borrow().iter().position(is_behind).map(manager_id)
    }

    pub(super) fn all_have_folders(&self) -> bool {
        (0..self.count()).all(|index| self.data(index).join("identity").exists())
    }

    /// Stops the actors and the journal, while the clocks run on.
    pub(super) fn pause(&self, index: usize, is_paused: bool) {
        self.0.pauses[index].send_replace(is_paused);
    }

    pub(super) fn state(&self, index: usize) -> Arc<ClusterState> {
        self.0.copies.borrow()[index].as_ref().expect("the RM runs").borrow().clone()
    }

    pub(super) fn service(&self) -> Arc<Service> {
        self.0.service.borrow().upgrade().expect("the RM runs")
    }

    pub(super) fn data(&self, index: usize) -> PathBuf {
        self.0.folder.join("data").join(manager_id(index))
    }

    /// The log is written out when it is dropped. Any part of what was not synced is cut off again.
    pub(super) fn crash(&self, sim: &mut Sim, index: usize, random: &mut Rng) {
        network::crash(sim, index);
        self.0.copies.borrow_mut()[index] = None;
        let Some(synced) = checker::take_synced_bytes(&self.data(index)) else { return };
        let files = fs::read_dir(self.data(index).join("log")).unwrap().map(|entry| entry.unwrap().path());
        let newest = files.filter(|path| path.extension().is_some()).max().unwrap();
        let file = File::options().write(true).open(newest).unwrap();
        let kept = if random.bool() { synced } else { random.u64(synced..=file.metadata().unwrap().len()) };
        file.set_len(kept).unwrap();
    }

    pub(super) fn lose_disk(&self, index: usize) {
        fs::remove_dir_all(self.data(index)).unwrap();
    }

    pub(super) fn add_to(&self, sim: &mut Sim) {
        for index in 0..self.count() {
            let managers = self.clone();
            sim.host(manager_id(index), move || managers.clone().run(index));
        }
    }

    async fn run(self, index: usize) -> turmoil::Result {
        let outside = Outside {
            transport: Arc::new(Network),
            wall_clock: cluster::wall_clock,
            new_key: |id| SigningKey { id, secret: [0; 32] },
        };
        let loaded = Settings::load(&self.0.folder, Some(&manager_id(index)))?;
        let settings = Arc::new(Settings { read_at: (outside.wall_clock)(), outside, ..loaded });
        let copy = WatchedState::new();
        let applied = copy.applied.clone();
        self.0.copies.borrow_mut()[index] = Some(applied.clone());
        let replica =
            Replica::start_on_this_runtime(settings.replication.clone(), Box::new(copy), Arc::new(Network))
                .await?;
        let epochs = Epochs::new(replica.clone(), applied.clone(), settings.clone());
        let (service, forwarding) =
            Service::new(settings, replica.clone(), applied.clone(), epochs.current_leader());
        self.0.service.replace(Arc::downgrade(&service));
        tokio::spawn(forwarding);
        tokio::spawn(endpoints::link::serve(
            Network.listen(&address(index, Port::Tracker)).await?,
            service.clone(),
        ));
        tokio::spawn(answer_calls(Network.listen(&address(index, Port::Calls)).await?, service.clone()));
        spawn_local(self.clone().finish_upgrade(service));
        spawn_local(self.clone().obey(index, replica.clone()));

        let actors = LocalSet::new();
        let mut leading = pin!(actors.run_until(async {
            if self.upgrade() != Upgrade::Finished {
                found_in_first_format(&replica, applied.clone()).await;
            }
            wrappers::lead(&epochs, &applied).await
        }));
        let mut pause = self.0.pauses[index].subscribe();
        loop {
            pause.wait_for(|is_paused| !is_paused).await?;
            tokio::select! {
                biased;
                _ = pause.changed() => {}
                Err(error) = &mut leading => panic!("{error:#}"),
                reason = replica.failed() => panic!("replication stopped: {reason}"),
            }
        }
    }

    /// Repeats the admin's call until one succeeds, and never after that. So the checks notice a raise that was
    /// acknowledged and then lost.
    async fn finish_upgrade(self, service: Arc<Service>) {
        while self.upgrade() != Upgrade::Finished {
            sleep(Duration::from_millis(50)).await;
            if self.upgrade() == Upgrade::AskedFor
                && service.call(&calls::caller(None), FinishUpgrade {}).await.is_ok()
            {
                self.set_upgrade(Upgrade::Finished);
            }
        }
    }

    /// Carries out the commands while this RM leads. A command may fail or be refused, but must break no rule.
    async fn obey(self, index: usize, replica: Replica) {
        loop {
            sleep(Duration::from_millis(20)).await;
            let leadership = replica.leadership().await;
            self.0.leader.set(index);
            let members = replica.view().borrow().members.clone();
            let is_missing =
                |index: &usize| members.get(&manager_id(*index)).is_none_or(|member| !member.voter);
            let missing = (0..self.count()).find(is_missing).filter(|_| self.0.is_restoring_members.get());
            let Some(command) = self.0.command.take().or(missing.map(Command::Add)) else { continue };
            let carry_out = async {
                match command {
                    Command::HandOver(to) => drop(replica.hand_over(Some(manager_id(to))).await),
                    Command::Remove(member) => drop(replica.remove_member(&manager_id(member)).await),
                    Command::Add(member) => {
                        drop(replica.add_member(&manager_id(member), &address(member, Port::Peer)).await)
                    }
                    Command::RepeatEntry => {
                        if let Some(entry) = checker::old_entry() {
                            drop(leadership.propose(entry));
                        }
                    }
                }
            };
            let _ = timeout(Duration::from_secs(3), carry_out).await;
        }
    }
}

/// Begins the first epoch as the first release would have.
async fn found_in_first_format(replica: &Replica, mut applied: Applied) {
    let propose = async {
        loop {
            let _ = replica.leadership().await.propose(LogEntry::begin(Format::FIRST, 1)).await;
        }
    };
    tokio::select! {
        biased;
        _ = applied.wait_for(|state| state.position.epoch > 0) => {}
        () = propose => {}
    }
}

async fn answer_calls(mut listener: Box<dyn Listener>, service: Arc<Service>) {
    while let Ok(socket) = listener.accept().await {
        let service = service.clone();
        let answer = move |(caller, request)| async move { Some(service.answer_rpc(&caller, request).await) };
        tokio::spawn(calls::serve(socket, answer));
    }
}

impl endpoints::link::ConnectionSource for Box<dyn raft_store::Listener> {
    async fn next(&mut self) -> std::io::Result<(Box<dyn raft_store::Socket>, hadoop::security::Peer)> {
        Ok((self.accept().await?, hadoop::security::Peer::default()))
    }
}
