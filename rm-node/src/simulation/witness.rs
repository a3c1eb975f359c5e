//! Sees every RM of a simulation at once, and checks what no single one can.
//!
//! A simulation runs on one thread, so the code under test reaches the witness through a thread-local.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Once;
use std::time::Duration;

use fastrand::Rng;

use super::world::NODE_MEMORY_MB;
use crate::state::{ClusterState, Position};

/// A fault planted in the RM, to show that the checks can fail.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flaw {
    EarlyRelease,
    NoFence,
}

struct Witness {
    flaw: Option<Flaw>,
    random: Rng,
    states: BTreeMap<Position, u64>,
    trace: DefaultHasher,
    /// The latest entries, of which one may be made to arrive again.
    entries: Vec<Vec<u8>>,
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
            with(|witness| _ = witness.violation.get_or_insert_with(|| panic.to_string()));
            report(panic);
        }));
    });
    let (states, trace, entries) = Default::default();
    WITNESS.set(Some(Witness {
        flaw,
        random: Rng::with_seed(seed),
        states,
        trace,
        entries,
        violation: None,
    }));
    raft_store::simulate_disk(Some(sync_delay));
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

pub(super) fn has_seen_a_violation() -> bool {
    with(|witness| witness.violation.is_some()) == Some(true)
}

pub(crate) fn is_watching() -> bool {
    with(|_| ()).is_some()
}

pub(crate) fn is_planted(flaw: Flaw) -> bool {
    with(|witness| witness.flaw) == Some(Some(flaw))
}

/// One RM has applied an entry, or installed a snapshot.
pub(crate) fn applied(state: &ClusterState, entry: Option<&[u8]>) {
    if !is_watching() {
        return;
    }
    for node in state.nodes.keys() {
        require(state.ledger.node_use(node).0.memory_mb <= NODE_MEMORY_MB, || {
            format!("{node} is over-committed")
        });
    }
    let mut hasher = DefaultHasher::new();
    state.to_snapshot().hash(&mut hasher);
    let digest = hasher.finish();
    let first = with(|witness| {
        // Not the digest: the queues remember their file, whose temporary path differs from run to run.
        let records = codec::encode(&(state.position, &state.applications, &state.attempts, &state.nodes));
        (turmoil::sim_elapsed(), records, entry.map(<[u8]>::len)).hash(&mut witness.trace);
        if !witness.states.contains_key(&state.position) {
            witness.entries.extend(entry.map(<[u8]>::to_vec));
            witness.entries.drain(..witness.entries.len().saturating_sub(100));
        }
        *witness.states.entry(state.position).or_insert(digest)
    });
    require(first == Some(digest), || format!("replicas differ at {:?}", state.position));
}

/// Ends the simulation at its next step. A panic in one of Raft's tasks would abort the process.
fn require(holds: bool, violation: impl FnOnce() -> String) {
    if !holds {
        with(|witness| _ = witness.violation.get_or_insert_with(violation));
    }
}

/// The leader of `epoch` lets outputs leave.
pub(crate) fn released(epoch: u64) {
    let latest =
        with(|witness| witness.states.last_key_value().map(|(position, _)| position.epoch)).flatten();
    assert!(latest <= Some(epoch), "the leader of epoch {epoch} released an output in epoch {latest:?}");
}

pub(super) fn old_entry() -> Option<Vec<u8>> {
    with(|witness| witness.random.choice(&witness.entries).cloned()).flatten()
}
