//! Sees every RM of a simulation at once, and checks what no single one can.
//!
//! A simulation runs on one thread, so the wrappers around each RM reach the checker through a thread-local.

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

use super::cluster::NODE_MEMORY_MB;

/// A bug that the simulation's wrappers plant, to show that the checks can fail.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flaw {
    /// An RM releases outputs before their decisions are committed.
    EarlyRelease,
    /// An RM applies a batch of an earlier epoch.
    NoFence,
    /// An agent's journal loses the ids of the containers that have been started.
    ForgottenStarts,
}

/// Something that must happen in a few seeds, or the checks about it would pass without testing anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Covered {
    PreemptionNotice,
    Preemption,
    Increase,
    Decrease,
    Promotion,
    Demotion,
    /// A node has killed an opportunistic container to make room.
    Eviction,
    /// A task has succeeded inside a reservation.
    ReservedTask,
    OverbookingRefused,
    /// A restarted agent has taken over a process.
    Adoption,
    /// An agent has crashed with decisions that were not in its journal.
    JournalRecordsLost,
    /// An agent has been asked to start a container that an earlier agent had started.
    StartRepeatedAfterRestart,
    /// An AM has dropped a call in flight to send a change.
    LongPollAbandoned,
}

impl Covered {
    pub(super) const ALL: [Self; 13] = [
        Self::PreemptionNotice,
        Self::Preemption,
        Self::Increase,
        Self::Decrease,
        Self::Promotion,
        Self::Demotion,
        Self::Eviction,
        Self::ReservedTask,
        Self::OverbookingRefused,
        Self::Adoption,
        Self::JournalRecordsLost,
        Self::StartRepeatedAfterRestart,
        Self::LongPollAbandoned,
    ];
}

pub(super) type Coverage = BTreeMap<Covered, u64>;

struct Checker {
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
    coverage: Coverage,
    violation: Option<String>,
}

thread_local!(static CHECKER: RefCell<Option<Checker>> = const { RefCell::new(None) });

fn with<T>(look: impl FnOnce(&mut Checker) -> T) -> Option<T> {
    CHECKER.with(|checker| checker.try_borrow_mut().ok()?.as_mut().map(look))
}

pub(super) fn begin(seed: u64, flaw: Option<Flaw>) {
    // Rules are assertions, and a runtime may swallow a task's panic.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            with(|checker| {
                if checker.violation.is_none() {
                    // The seed is printed now, because a panic in one of Raft's tasks can abort the process.
                    eprintln!("in seed {}:", checker.seed);
                    checker.violation = Some(panic.to_string());
                }
            });
            report(panic);
        }));
    });
    CHECKER.set(Some(Checker {
        seed,
        flaw,
        random: Rng::with_seed(seed),
        states: BTreeMap::new(),
        trace: DefaultHasher::new(),
        entries: Vec::new(),
        synced: BTreeMap::new(),
        coverage: Coverage::new(),
        raised_at: None,
        violation: None,
    }));
    let synced = |folder: &Path, bytes| _ = with(|checker| checker.synced.insert(folder.to_owned(), bytes));
    raft_store::simulate_disk(Some(SimulatedDisk { delay: sync_delay, synced }));
}

/// Adds the run's counts to `coverage`. Returns the run's digest, or the first rule that was broken.
pub(super) fn end(coverage: &mut Coverage) -> Result<u64, String> {
    raft_store::simulate_disk(None);
    let checker = CHECKER.take().expect("a simulation has begun");
    for (covered, count) in checker.coverage {
        *coverage.entry(covered).or_default() += count;
    }
    checker.violation.map_or(Ok(checker.trace.finish()), Err)
}

pub(super) fn count(covered: Covered) {
    with(|checker| *checker.coverage.entry(covered).or_default() += 1);
}

/// Now and then a disk stalls for longer than the lease.
fn sync_delay() -> Duration {
    let draw = |random: &mut Rng| if random.u8(..100) == 0 { random.u64(..400) } else { random.u64(..6) };
    Duration::from_millis(with(|checker| draw(&mut checker.random)).unwrap_or(0))
}

pub(super) fn take_synced_bytes(folder: &Path) -> Option<u64> {
    with(|checker| checker.synced.remove(folder)).flatten()
}

pub(super) fn has_seen_a_violation() -> bool {
    with(|checker| checker.violation.is_some()) == Some(true)
}

fn is_watching() -> bool {
    with(|_| ()).is_some()
}

pub(super) fn is_planted(flaw: Flaw) -> bool {
    with(|checker| checker.flaw) == Some(Some(flaw))
}

/// One RM has applied an entry, or installed a snapshot.
pub(super) fn applied(state: &ClusterState, entry: Option<&[u8]>) {
    if !is_watching() {
        return;
    }
    let digest = crc32fast::hash(&state.to_snapshot());
    let first = with(|checker| {
        (turmoil::sim_elapsed(), state.position.epoch, state.position.entries).hash(&mut checker.trace);
        if !checker.states.contains_key(&state.position) {
            // An epoch's first batch may name the queue file, whose temporary path differs from run to run.
            entry.filter(|_| state.position.entries > 1).map(crc32fast::hash).hash(&mut checker.trace);
            checker.entries.extend(entry.map(<[u8]>::to_vec));
            checker.entries.drain(..checker.entries.len().saturating_sub(100));
        }
        *checker.states.entry(state.position).or_insert(digest)
    });
    for node in state.nodes.keys() {
        require(state.scheduler.node_use(node).0.memory_mb <= NODE_MEMORY_MB, || {
            format!("{node} is over-committed")
        });
    }
    let is_lowered = with(|checker| {
        if state.format == Format::NEWEST {
            checker.raised_at = Some(checker.raised_at.map_or(state.position, |at| at.min(state.position)));
        }
        state.format < Format::NEWEST && checker.raised_at.is_some_and(|at| at < state.position)
    });
    require(is_lowered != Some(true), || format!("the format has fallen at {:?}", state.position));
    require(first == Some(digest), || format!("replicas differ at {:?}", state.position));
}

/// Ends the simulation at its next step. A panic in one of Raft's tasks would abort the process.
fn require(holds: bool, violation: impl FnOnce() -> String) {
    if !holds {
        with(|checker| _ = checker.violation.get_or_insert_with(violation));
    }
}

/// The leader of `epoch` lets outputs leave.
pub(super) fn released(epoch: u64) {
    let latest = latest_position().epoch;
    assert!(latest <= epoch, "the leader of epoch {epoch} released an output in epoch {latest}");
}

/// The furthest that any RM has come.
pub(super) fn latest_position() -> Position {
    with(|checker| checker.states.keys().next_back().copied()).flatten().unwrap_or_default()
}

pub(super) fn old_entry() -> Option<Vec<u8>> {
    with(|checker| checker.random.choice(&checker.entries).cloned()).flatten()
}
