//! The few metrics that must be counted as things happen. All others are read when `/metrics` is scraped.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{Histogram, HistogramOpts, IntCounter};
use raft_store::View;
use tokio::sync::watch;

const LATENCY_BUCKETS: [f64; 14] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

pub(crate) struct Counters {
    pub(crate) grant_latency: Histogram,
    pub(crate) commit_latency: Histogram,
    pub(crate) granted: IntCounter,
    pub(crate) elections: IntCounter,
}

pub(crate) static COUNTERS: LazyLock<Counters> = LazyLock::new(|| {
    let latency = |name: &str, help: &str| {
        Histogram::with_opts(HistogramOpts::new(name, help).buckets(LATENCY_BUCKETS.into()))
            .expect("a valid name")
    };
    let counter = |name: &str, help: &str| IntCounter::new(name, help).expect("a valid name");
    Counters {
        grant_latency: latency(
            "grant_latency_seconds",
            "From an allocate call's arrival at the leader to its committed reply, if that grants containers",
        ),
        commit_latency: latency("commit_latency_seconds", "From sealing a batch of decisions to applying it"),
        granted: counter("containers_granted_total", "Containers that this manager has handed to masters"),
        elections: counter("elections_total", "Elections whose winner this manager has known"),
    }
});

/// Counts the containers in one allocate reply. `latency` is absent for a long poll.
pub(crate) fn granted(containers: usize, latency: Option<Duration>) {
    if containers == 0 {
        return;
    }
    COUNTERS.granted.inc_by(containers as u64);
    if let Some(latency) = latency {
        COUNTERS.grant_latency.observe(latency.as_secs_f64());
    }
}

/// Counts each term in which this RM learns of a leader.
pub(crate) async fn count_elections(mut view: watch::Receiver<View>) {
    let mut counted = None;
    loop {
        let Ok(elected) = view.wait_for(|view| view.leader.is_some() && Some(view.term) != counted).await
        else {
            return;
        };
        counted = Some(elected.term);
        COUNTERS.elections.inc();
    }
}
