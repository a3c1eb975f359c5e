//! Sees every RM of a simulation at once, and checks what no single one can.
//!
//! A simulation runs on one thread, so the wrappers around each RM reach the witness through a thread-local.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use fastrand::Rng;
use raft_store::SimulatedDisk;
use rm_core::state::{ClusterState, Position};
use schema::Format;

use super::world::NODE_MEMORY_MB;

/// A fault planted in the RM, to show that the checks can fail.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flaw {
    EarlyRelease,
    NoFence,
}

struct Witness {
    seed: u64,
    flaw: Option<Flaw>,
    random: Rng,
    states: BTreeMap<Position, u32>,
    trace: DefaultHasher,
    /// The latest entries, of which one may be made to arrive again.
    entries: Vec<Vec<u8>>,
    /// For each running RM's folder, how much of the newest log file is synced.
    synced: BTreeMap<PathBuf, u64>,
    /// The first position that has the newest format.
    raised_at: Option<Position>,
    violation: Option<String>,
}

thread_local!(static WITNESS: RefCell<Option<Witness>> = const { RefCell::new(None) });

fn with<T>(look: impl FnOnce(&mut Witness) -> T) -> Option<T> {
    WITNESS.with(|witness| witness.try_borrow_mut().ok()?.as_mut().map(look))
}

pub(super) fn begin(seed: u64, flaw: Option<Flaw>) {
    // Rules are assertions, and a runtime may swallow a task's panic.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            with(|witness| {
                witness.violation.get_or_insert_with(|| {
                    // A panic in one of Raft's tasks can abort the process.
                    eprintln!("in seed {}:", witness.seed);
                    panic.to_string()
                });
            });
            report(panic);
        }));
    });
    let (states, trace, entries, synced) = Default::default();
    WITNESS.set(Some(Witness {
        seed,
        flaw,
        random: Rng::with_seed(seed),
        states,
        trace,
        entries,
        synced,
        raised_at: None,
        violation: None,
    }));
    let synced = |folder: &Path, bytes| _ = with(|witness| witness.synced.insert(folder.to_owned(), bytes));
    raft_store::simulate_disk(Some(SimulatedDisk { delay: sync_delay, synced }));
}

pub(super) fn end() -> Result<u64, String> {
    raft_store::simulate_disk(None);
    let witness = WITNESS.take().expect("a simulation has begun");
    witness.violation.map_or(Ok(witness.trace.finish()), Err)
}

/// Now and then a disk stalls for longer than the lease.
fn sync_delay() -> Duration {
    let draw = |random: &mut Rng| if random.u8(..100) == 0 { random.u64(..400) } else { random.u64(..6) };
    Duration::from_millis(with(|witness| draw(&mut witness.random)).unwrap_or(0))
}

pub(super) fn take_synced_bytes(folder: &Path) -> Option<u64> {
    with(|witness| witness.synced.remove(folder)).flatten()
}

pub(super) fn has_seen_a_violation() -> bool {
    with(|witness| witness.violation.is_some()) == Some(true)
}

pub(super) fn is_watching() -> bool {
    with(|_| ()).is_some()
}

pub(super) fn is_planted(flaw: Flaw) -> bool {
    with(|witness| witness.flaw) == Some(Some(flaw))
}

/// One RM has applied an entry, or installed a snapshot.
pub(super) fn applied(state: &ClusterState, entry: Option<&[u8]>) {
    if !is_watching() {
        return;
    }
    let digest = crc32fast::hash(&state.to_snapshot());
    let first = with(|witness| {
        (turmoil::sim_elapsed(), state.position.epoch, state.position.entries).hash(&mut witness.trace);
        if !witness.states.contains_key(&state.position) {
            // An epoch's first batch may name the queue file, whose temporary path differs from run to run.
            entry.filter(|_| state.position.entries > 1).map(crc32fast::hash).hash(&mut witness.trace);
            witness.entries.extend(entry.map(<[u8]>::to_vec));
            witness.entries.drain(..witness.entries.len().saturating_sub(100));
        }
        *witness.states.entry(state.position).or_insert(digest)
    });
    for node in state.nodes.keys() {
        require(state.scheduler.node_use(node).0.memory_mb <= NODE_MEMORY_MB, || {
            format!("{node} is over-committed")
        });
    }
    let is_lowered = with(|witness| {
        if state.format == Format::NEWEST {
            witness.raised_at = Some(witness.raised_at.map_or(state.position, |at| at.min(state.position)));
        }
        state.format < Format::NEWEST && witness.raised_at.is_some_and(|at| at < state.position)
    });
    require(is_lowered != Some(true), || format!("the format has fallen at {:?}", state.position));
    require(first == Some(digest), || format!("replicas differ at {:?}", state.position));
}

/// Ends the simulation at its next step. A panic in one of Raft's tasks would abort the process.
fn require(holds: bool, violation: impl FnOnce() -> String) {
    if !holds {
        with(|witness| _ = witness.violation.get_or_insert_with(violation));
    }
}

/// The leader of `epoch` lets outputs leave.
pub(super) fn released(epoch: u64) {
    let latest = latest_position().epoch;
    assert!(latest <= epoch, "the leader of epoch {epoch} released an output in epoch {latest}");
}

/// The furthest that any RM has come.
pub(super) fn latest_position() -> Position {
    with(|witness| witness.states.keys().next_back().copied()).flatten().unwrap_or_default()
}

pub(super) fn old_entry() -> Option<Vec<u8>> {
    with(|witness| witness.random.choice(&witness.entries).cloned()).flatten()
}
