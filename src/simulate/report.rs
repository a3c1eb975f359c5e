//! A simulation's outcome, for people.

use std::time::Duration;

use simulator::{Failover, Outcome, Sample, Waits};

use crate::output::{Table, fields};
use crate::units::{self, count};

/// Only a run of at least this length gets a table of its figures over time.
const LONG_RUN_SECONDS: f64 = 60.0;
const SAMPLES_SHOWN: usize = 10;

pub(super) fn text(outcome: &Outcome) -> String {
    let mut parts = vec![summary(outcome)];
    if !outcome.queues.is_empty() {
        parts.push(queues(outcome).to_string());
    }
    if outcome.duration_s >= LONG_RUN_SECONDS {
        parts.push(timeline(&outcome.samples).to_string());
    }
    parts.join("\n\n")
}

fn summary(outcome: &Outcome) -> String {
    let Outcome { grants, grants_per_s, memory_percent, vcores_percent, running_containers, .. } = outcome;
    let simulated = format!(
        "{} and {} for {}, after {} to join and {} to warm up",
        count(outcome.nodes, "node"),
        count(outcome.applications, "application"),
        seconds(outcome.duration_s),
        seconds(outcome.join_s),
        seconds(outcome.warm_up_s)
    );
    let wait = outcome.wait.map(|Waits { p50_ms, p99_ms, max_ms }| {
        format!("median {}, 99th percentile {}, longest {}", ms(p50_ms), ms(p99_ms), ms(max_ms))
    });
    let cpu = list([
        outcome.leader_cpu_us_per_grant.map(|us| format!("leader {us:.1} µs")),
        outcome.followers_cpu_us_per_grant.map(|us| format!("followers {us:.1} µs")),
        outcome.simulator_cpu_us_per_grant.map(|us| format!("simulator {us:.1} µs")),
    ]);
    let leader = list([
        outcome.leader_cpu_percent.map(|percent| format!("{percent:.0}% of a core")),
        outcome.leader_memory_mib.map(|size| format!("{} resident", mib(size))),
        outcome.leader_peak_memory_mib.map(|size| format!("{} at its peak", mib(size))),
        outcome.disk_mib.map(|size| format!("{} on disk", mib(size))),
    ]);
    let stability = format!(
        "{}, {}, {} and {} lost, {}, {}",
        count(outcome.elections, "election"),
        count(outcome.snapshots, "snapshot"),
        count(outcome.nodes_lost, "node"),
        count(outcome.containers_lost, "container"),
        count(outcome.disconnections, "disconnection"),
        count(outcome.late_heartbeats, "late heartbeat")
    );
    let failover = outcome.failover.map(|Failover { submit_ms, nodes_back_ms, .. }| {
        let after = |time: Option<f64>| time.map_or("never".to_owned(), |time| format!("after {}", ms(time)));
        format!("a submission accepted {}, all nodes back {}", after(submit_ms), after(nodes_back_ms))
    });
    let used = format!(
        "{memory_percent:.1}% of memory, {vcores_percent:.1}% of vcores; {} at the end",
        count(running_containers, "container")
    );
    fields(&[
        ("Simulated", &simulated),
        ("Grants", &format!("{grants_per_s:.0} a second, {grants} in all")),
        ("Wait", &wait.unwrap_or_default()),
        ("Utilisation", &used),
        ("CPU a grant", &cpu),
        ("Leader", &leader),
        ("Stability", &stability),
        ("Failover", &failover.unwrap_or_default()),
    ])
}

fn queues(outcome: &Outcome) -> Table<11> {
    let mut table = Table::new([
        "QUEUE",
        "MEMORY",
        "GRANTS",
        "WAIT",
        "P99",
        "LONGEST",
        "WAITING",
        "PREEMPTED",
        "APP-WAIT",
        "APPS-WAITING",
        "FINISHED",
    ]);
    for queue in &outcome.queues {
        let [median, p99, longest] =
            queue.wait.map(|wait| [wait.p50_ms, wait.p99_ms, wait.max_ms].map(ms)).unwrap_or_default();
        table.row([
            &queue.queue,
            &format!("{:.1}%", queue.memory_percent),
            &queue.grants,
            &median,
            &p99,
            &longest,
            &queue.waiting_containers,
            &queue.preempted,
            &queue.start_wait.map(|wait| ms(wait.p50_ms)).unwrap_or_default(),
            &queue.waiting_applications,
            &queue.finished_applications,
        ]);
    }
    table
}

fn timeline(samples: &[Sample]) -> Table<5> {
    let mut table = Table::new(["UNTIL", "GRANTS/S", "CONTAINERS", "MEMORY", "DISK"]);
    for stretch in samples.chunks(samples.len().div_ceil(SAMPLES_SHOWN).max(1)) {
        let Some(last) = stretch.last() else { continue };
        let rate = stretch.iter().map(|sample| sample.grants_per_s).sum::<f64>() / stretch.len() as f64;
        let most = |size: fn(&Sample) -> Option<f64>| {
            stretch.iter().filter_map(size).reduce(f64::max).map(mib).unwrap_or_default()
        };
        let memory = most(|sample| sample.leader_memory_mib);
        let disk = most(|sample| sample.disk_mib);
        table.row([&seconds(last.at_s), &rate.round(), &last.running_containers, &memory, &disk]);
    }
    table
}

fn list<const N: usize>(parts: [Option<String>; N]) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn seconds(seconds: f64) -> String {
    units::time(Duration::from_secs_f64(seconds))
}

fn ms(ms: f64) -> String {
    match ms {
        ..10.0 => format!("{ms:.1}ms"),
        10.0..10_000.0 => format!("{ms:.0}ms"),
        _ => seconds(ms / 1e3),
    }
}

fn mib(size: f64) -> String {
    units::size(size.round() as i64)
}
