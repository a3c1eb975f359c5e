//! A deterministic simulation of a whole cluster, on turmoil.
//!
//! The RMs are real from the service layer down to the log's files. Their network, clocks and syncs are
//! simulated, and so are the agents, AMs and clients. `HEDDLE_SEEDS=0..2000` chooses the seeds.

mod checker;
mod clients;
mod faults;
mod formats;
mod manager;
mod network;
mod wrappers;

use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use crate::actors::test_peers::World;
use checker::Flaw;
use fastrand::Rng;
use faults::{FAULTS, FaultCounts, FaultInjector};
use manager::Managers;

const JOBS: i32 = 8;
const FAULTS_END: Duration = Duration::from_secs(8);
/// A connection that lost a packet is given up only by a timeout, so recovery can take several.
const LIMIT: Duration = Duration::from_secs(180);

/// Returns a digest of everything that was applied and when, or the first rule that was broken.
fn simulate(seed: u64, flaw: Option<Flaw>, counts: &mut FaultCounts) -> Result<u64, String> {
    if std::env::var_os("HEDDLE_LOG").is_some() {
        daemon::logging::start_plain();
    }
    checker::begin(seed, flaw);
    let outcome = catch_unwind(AssertUnwindSafe(|| run(seed, counts)));
    let digest = checker::end()?;
    outcome.map_err(|_| "the simulation panicked".to_owned())?.map(|()| digest)
}

fn new_sim<'a>(seed: u64, max_latency: Duration) -> turmoil::Sim<'a> {
    turmoil::Builder::new()
        .rng_seed(seed)
        .epoch(UNIX_EPOCH + Duration::from_secs(1_800_000_000))
        .tick_duration(Duration::from_millis(2))
        .simulation_duration(LIMIT)
        .max_message_latency(max_latency)
        .tcp_capacity(4096)
        .build()
}

fn run(seed: u64, counts: &mut FaultCounts) -> Result<(), String> {
    let mut random = Rng::with_seed(seed);
    let folder = tempfile::tempdir().unwrap();
    let managers = Managers::new(folder.path(), if random.u8(..4) == 0 { 5 } else { 3 }, &mut random);
    let world = Rc::new(RefCell::new(World::new(seed, JOBS)));
    let mut sim = new_sim(seed, Duration::from_millis(random.u64(1..40)));
    managers.add_to(&mut sim);
    let others = clients::add_to(&mut sim, &world, managers.count());
    let mut injector = FaultInjector::new(random, managers.clone(), others, counts);
    let mut last_position = None;
    while !checker::has_seen_a_violation() {
        injector.act(&mut sim);
        if !sim.step().map_err(|error| format!("the work does not finish: {error}"))? {
            continue;
        }
        match managers.one_behind(*last_position.get_or_insert_with(checker::latest_position)) {
            None => break,
            Some(id) if sim.elapsed() > LIMIT => {
                return Err(format!("{id} never catches up, or never gets the newest format"));
            }
            Some(_) => {}
        }
    }
    tracing::info!(at = ?sim.elapsed(), "the simulation ends");
    Ok(())
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("HEDDLE_SEEDS") else { return 0..8 };
    let (first, end) = text.split_once("..").expect("HEDDLE_SEEDS is a range such as 0..2000");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_promise_holds_through_faults() {
    let (mut counts, mut failures, mut digests) = (FaultCounts::new(), Vec::new(), 0);
    for seed in seeds() {
        match simulate(seed, None, &mut counts) {
            Ok(digest) => digests ^= digest,
            Err(rule) => {
                println!("seed {seed}: {rule}");
                failures.push(seed);
            }
        }
    }
    println!("seeds {:?} drew {counts:?}, and their digest is {digests:016x}", seeds());
    assert!(failures.is_empty(), "these seeds broke a rule: {failures:?}");
    assert!(seeds().count() < 8 || counts.len() == FAULTS.len(), "a kind of fault was never drawn");
}

#[cfg(tokio_unstable)]
#[test]
fn a_seed_replays_exactly() {
    let [first, again, other] = [1, 1, 2].map(|seed| simulate(seed, None, &mut FaultCounts::new()).unwrap());
    assert!(first == again && first != other);
}

#[track_caller]
fn assert_caught(flaw: Flaw, rules: &[&str]) {
    let is_caught = |seed| {
        simulate(seed, Some(flaw), &mut FaultCounts::new())
            .is_err_and(|broken| rules.iter().any(|rule| broken.contains(rule)))
    };
    assert!((0..50).any(is_caught));
}

#[test]
fn a_reply_released_before_its_commit_is_caught() {
    assert_caught(Flaw::EarlyRelease, &["was acknowledged and is lost"]);
}

#[test]
fn a_dropped_epoch_fence_is_caught() {
    assert_caught(Flaw::NoFence, &["differs from the log", "over-committed", "replicas differ"]);
}
