//! A deterministic simulation of a whole cluster under faults, on turmoil.
//!
//! The RMs are real from the service layer down to the log's files. The agents run `nm-core`, and the AMs run
//! `am-client`'s session. Networks, clocks, disk syncs and the containers' processes are simulated.
//! `HEDDLE_SEEDS=0..2000` chooses the seeds.

mod agent;
mod agent_sockets;
mod calls;
mod checker;
mod clients;
mod cluster;
mod faults;
mod formats;
mod host;
mod manager;
mod master;
mod network;
mod process;
mod run;
mod wrappers;

use std::ops::Range;

use self::checker::{Covered, Flaw};
use self::faults::FAULTS;
use self::run::{Totals, simulate};

/// So many seeds must inject every kind of fault, and cover everything that is counted.
const USUAL_SEEDS: u64 = 8;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("HEDDLE_SEEDS") else { return 0..USUAL_SEEDS };
    let (first, end) = text.split_once("..").expect("HEDDLE_SEEDS is a range such as 0..2000");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_promise_holds_through_faults() {
    let mut totals = Totals::default();
    let mut failures = Vec::new();
    let mut digests = 0;
    for seed in seeds() {
        match simulate(seed, None, &mut totals) {
            Ok(digest) => digests ^= digest,
            Err(rule) => {
                println!("seed {seed}: {rule}");
                failures.push(seed);
            }
        }
    }
    println!("seeds {:?} had {totals:?}, and their digest is {digests:016x}", seeds());
    assert!(failures.is_empty(), "these seeds broke a rule: {failures:?}");
    if seeds().count() as u64 >= USUAL_SEEDS {
        for (fault, _) in FAULTS {
            assert!(totals.faults.contains_key(&fault), "no seed had the fault {fault:?}");
        }
        for covered in Covered::ALL {
            assert!(totals.coverage.contains_key(&covered), "no seed covered {covered:?}");
        }
    }
}

#[cfg(tokio_unstable)]
#[test]
fn a_seed_replays_exactly() {
    let [first, again, other] = [3, 3, 2].map(|seed| simulate(seed, None, &mut Totals::default()).unwrap());
    assert!(first == again && first != other);
}

#[track_caller]
fn assert_caught(flaw: Flaw, rules: &[&str]) {
    let is_caught = |seed| {
        simulate(seed, Some(flaw), &mut Totals::default())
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

#[test]
fn a_journal_that_forgets_started_containers_is_caught() {
    assert_caught(Flaw::ForgottenStarts, &["was started twice"]);
}
