//! A cluster that a test can stop, restart and partition.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all, select_all};
use schema::Format;
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::sync::watch;

use super::tcp::Tcp;
use crate::records::MemberIdentity;
use crate::storage::folder;
use crate::*;

/// Entries that start with `#` are ignored, and those that start with `!` cannot be decoded.
#[derive(Clone, Default)]
pub(super) struct Journal(Arc<Mutex<Vec<bytes::Bytes>>>);

impl Journal {
    pub(super) fn entries(&self) -> Vec<bytes::Bytes> {
        self.0.lock().unwrap().clone()
    }
}

impl StateMachine for Journal {
    fn apply(&mut self, entry: &[u8]) -> Result<bool, String> {
        match entry {
            [b'#', ..] => return Ok(false),
            [b'!', ..] => return Err("no such decision".to_owned()),
            _ => self.0.lock().unwrap().push(entry.to_vec().into()),
        }
        Ok(true)
    }

    fn capture(&self) -> Box<dyn FnOnce() -> Vec<u8> + Send> {
        let entries = self.entries();
        Box::new(move || schema::encode_newest(&entries))
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), String> {
        *self.0.lock().unwrap() =
            schema::decode(Format::NEWEST, snapshot).map_err(|error| error.to_string())?;
        Ok(())
    }
}

/// An entry with this text, and a snapshot that ends with it, has the newest format.
pub(super) const NEW_ENTRY: &str = "in the newest format";

fn format_of(bytes: &[u8]) -> Format {
    if bytes.ends_with(NEW_ENTRY.as_bytes()) { Format::NEWEST } else { Format::FIRST }
}

/// Waits for `work`, and fails the test if it hangs.
pub(super) async fn soon<T>(what: &str, work: impl Future<Output = T>) -> T {
    let limit = Duration::from_secs(120);
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub(super) async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    soon(what, async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

/// The pairs of caller's and callee's addresses between which nothing passes.
type Cuts = BTreeSet<(String, String)>;

/// TCP whose connections fall silent while they are cut.
struct Cuttable {
    from: String,
    cuts: watch::Receiver<Cuts>,
}

impl Transport for Cuttable {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Tcp.listen(address)
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        let link = (self.from.clone(), address.to_owned());
        let mut cuts = self.cuts.clone();
        Box::pin(async move {
            let mut far = Tcp.connect(address).await?;
            let (near, mut relay) = tokio::io::duplex(256 << 10);
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = cuts.wait_for(|cuts| cuts.contains(&link)) => {}
                    _ = tokio::io::copy_bidirectional(&mut relay, &mut far) => return,
                }
                let _ = cuts.wait_for(|cuts| !cuts.contains(&link)).await;
            });
            Ok(Box::new(near) as Box<dyn Socket>)
        })
    }
}

pub(super) struct Cluster {
    pub(super) compaction: Compaction,
    pub(super) members: BTreeMap<MemberId, String>,
    running: BTreeMap<MemberId, (Replica, Journal)>,
    acknowledged: Vec<Vec<u8>>,
    /// Set if the members' links can be cut.
    cuts: Option<watch::Sender<Cuts>>,
    /// These sockets are bound but not listening, which reserves each port while its member is down.
    _ports: Vec<TcpSocket>,
    root: TempDir,
}

impl Cluster {
    pub(super) fn new(size: usize) -> Self {
        let reserve = |_| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).unwrap();
            socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
            socket
        };
        let ports: Vec<_> = (0..size).map(reserve).collect();
        let addresses = ports.iter().map(|port| port.local_addr().unwrap().to_string());
        Self {
            compaction: Compaction::default(),
            members: (1..).map(|number| format!("rm{number}")).zip(addresses).collect(),
            running: BTreeMap::new(),
            acknowledged: Vec::new(),
            cuts: None,
            _ports: ports,
            root: TempDir::new().unwrap(),
        }
    }

    pub(super) fn cuttable(size: usize) -> Self {
        Self { cuts: Some(watch::Sender::default()), ..Self::new(size) }
    }

    pub(super) fn dir(&self, id: &str) -> PathBuf {
        self.root.path().join(id)
    }

    pub(super) fn config(&self, id: &str) -> Config {
        let members = self.members.clone();
        let compaction = self.compaction;
        Config {
            id: id.to_owned(),
            dir: self.dir(id),
            members,
            timing: Timing::default(),
            compaction,
            format_of,
            joining: Default::default(),
        }
    }

    async fn launch(&self, id: &str) -> (MemberId, (Replica, Journal)) {
        let journal = Journal::default();
        let config = self.config(id);
        let machine = Box::new(journal.clone());
        let replica = match &self.cuts {
            Some(cuts) => {
                let transport = Cuttable { from: self.members[id].clone(), cuts: cuts.subscribe() };
                Replica::start_on_this_runtime(config, machine, Arc::new(transport)).await
            }
            None => Replica::start(config, machine, Arc::new(Tcp)).await,
        };
        (id.to_owned(), (replica.unwrap(), journal))
    }

    /// Starts the members together, because a member with an empty folder waits for the others.
    pub(super) async fn start_these(&mut self, ids: &[MemberId]) {
        let started = soon("members to start", join_all(ids.iter().map(|id| self.launch(id)))).await;
        self.running.extend(started);
    }

    pub(super) async fn start(&mut self, id: &str) {
        self.start_these(&[id.to_owned()]).await;
    }

    pub(super) async fn start_all(&mut self) {
        self.start_these(&self.others("")).await;
    }

    /// Fills the members' folders, with nobody elected, so that each can then start alone.
    pub(super) async fn bootstrap(&self) {
        for id in self.members.keys() {
            let identity = MemberIdentity { member: id.clone(), initial_members: self.members.clone() };
            let folder = folder::check(&self.config(id), Box::new(Journal::default())).unwrap();
            let released = folder.released.clone();
            drop(folder.open(&identity, Default::default(), None).unwrap());
            released.cancelled().await;
        }
    }

    pub(super) async fn stop(&mut self, id: &str) {
        soon("a member to stop", self.running.remove(id).unwrap().0.shutdown()).await;
    }

    pub(super) async fn stop_all(&mut self) {
        while let Some(id) = self.running.keys().next().cloned() {
            self.stop(&id).await;
        }
    }

    pub(super) fn others(&self, id: &str) -> Vec<MemberId> {
        self.members.keys().filter(|other| *other != id).cloned().collect()
    }

    pub(super) fn replica(&self, id: &str) -> &Replica {
        &self.running[id].0
    }

    pub(super) fn entries(&self, id: &str) -> Vec<bytes::Bytes> {
        self.running[id].1.entries()
    }

    pub(super) fn cut(&self, one: &str, other: &str) {
        let one = self.members[one].clone();
        let other = self.members[other].clone();
        self.cuts
            .as_ref()
            .unwrap()
            .send_modify(|cuts| cuts.extend([(one.clone(), other.clone()), (other, one)]));
    }

    pub(super) fn heal(&self) {
        self.cuts.as_ref().unwrap().send_modify(Cuts::clear);
    }

    pub(super) async fn leader(&self) -> (MemberId, Leadership) {
        self.leader_among(&self.running.keys().cloned().collect::<Vec<_>>()).await
    }

    pub(super) async fn leader_among(&self, ids: &[MemberId]) -> (MemberId, Leadership) {
        let waits =
            ids.iter().map(|id| Box::pin(async move { (id.clone(), self.replica(id).leadership().await) }));
        soon("a leader", select_all(waits)).await.0
    }

    /// Retries through the changes of leader that a loaded machine can cause, so an entry may be logged twice.
    pub(super) async fn commit(&mut self, entry: impl Into<Vec<u8>>) {
        let entry = entry.into();
        soon("a commit", async { while self.leader().await.1.propose(entry.clone()).await != Ok(true) {} })
            .await;
        self.acknowledged.push(entry);
    }

    /// Waits until the running members are identical and hold every acknowledged entry, in order.
    pub(super) async fn converge(&self) {
        until("the members to converge", || {
            let journals: Vec<_> = self.running.keys().map(|id| self.entries(id)).collect();
            let mut logged = journals[0].iter();
            journals.iter().all(|journal| *journal == journals[0])
                && self.acknowledged.iter().all(|entry| logged.any(|logged| logged == entry))
        })
        .await;
    }

    /// Hands over until `id` leads.
    pub(super) async fn make_leader(&self, id: &str) -> Leadership {
        soon("a hand-over", async {
            loop {
                let (leader, leadership) = self.leader().await;
                if leader == id {
                    return leadership;
                }
                let _ = self.replica(&leader).hand_over(Some(id.to_owned())).await;
            }
        })
        .await
    }
}
