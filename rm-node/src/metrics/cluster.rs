//! The leader's metrics of queues, applications and nodes.

use std::collections::{BTreeMap, BTreeSet};

use model::records::{
    ApplicationState, NodeState, QueueReport, QueueShare, Refusal, ReservationId, Resources, wall_clock,
};
use rest::monitoring::{BYTES_PER_MB, Scrape};
use rm_core::events::{QueueOverview, SchedulerQuery};
use rm_core::state::ClusterState;
use serde::Serialize;
use serde_json::{Value, json};

use crate::epoch::{Leader, LiveStatus};

pub(super) async fn report(scrape: &Scrape, leader: &Leader) -> Result<(), Refusal> {
    let QueueOverview { sizes, queues: reports, pending_containers: pending } =
        leader.ask(SchedulerQuery::Queues).await?;
    let state = leader.applied();
    let status = leader.live_status();
    scrape.gauge("pending_containers", "Containers that are asked for and not granted", pending as f64);
    queues(scrape, &reports);
    applications(scrape, &state, &status);
    nodes(scrape, &state, &status, &sizes);
    Ok(())
}

fn queues(scrape: &Scrape, reports: &[QueueReport]) {
    type Part = fn(&QueueShare) -> &Resources;
    const LABELS: [&str; 2] = ["queue", "partition"];
    let parts: [(&str, &str, Part); 5] = [
        ("queue_guaranteed", "A queue's guarantee", |share| &share.guaranteed),
        ("queue_maximum", "The most that a queue may use", |share| &share.maximum),
        ("queue_used", "What a queue's guaranteed containers hold", |share| &share.used),
        ("queue_reserved", "Room that is held on nodes for a queue's asks", |share| &share.reserved),
        ("queue_pending", "What a queue's applications still ask for", |share| &share.pending),
    ];
    let parts = parts.map(|(name, help, part)| (scrape.resources(name, help, &LABELS), part));
    let containers = scrape.gauges("queue_containers", "A queue's guaranteed containers", &LABELS);
    let active = scrape.gauges("queue_active_applications", "Applications that a queue serves", &["queue"]);
    let help = "Applications that the limits on masters and on parallel applications hold back";
    let waiting = scrape.gauges("queue_waiting_applications", help, &["queue"]);

    // Queues that are created on demand get no series of their own, but their parents' figures include them.
    let is_created =
        |report: &&QueueReport| report.is_auto_created || report.info.name.parse::<ReservationId>().is_ok();
    let (created, configured): (Vec<_>, Vec<_>) = reports.iter().partition(is_created);
    let help = "Queues that were made on demand or for a reservation";
    scrape.gauge("auto_created_queues", help, created.len() as f64);
    for info in configured.into_iter().map(|report| &report.info) {
        active.with_label_values(&[&info.path]).set(info.active_applications.into());
        waiting.with_label_values(&[&info.path]).set(info.waiting_applications.into());
        for (partition, share) in &info.partitions {
            let labels = [info.path.as_str(), partition];
            for (gauges, part) in &parts {
                gauges.add(&labels, part(share));
            }
            containers.with_label_values(&labels).set(share.containers.into());
        }
    }
}

fn applications(scrape: &Scrape, state: &ClusterState, status: &LiveStatus) {
    let mut counts: BTreeMap<_, _> = ApplicationState::ALL
        .iter()
        .map(|each| (*each, state.forgotten.get(each).copied().unwrap_or(0)))
        .collect();
    let now = wall_clock();
    let mut longest_wait_ms = 0;
    for record in state.applications.values() {
        let seen = record.phase.visible();
        // A finishing application shows as FINISHED, but it is counted as running until its end is final.
        let counted =
            if seen.has_ended() && !record.phase.has_ended() { ApplicationState::Running } else { seen };
        *counts.entry(counted).or_default() += 1;
        // An application that waits for its start conditions has no attempt, and that wait does not count.
        let first =
            record.attempt.filter(|attempt| seen == ApplicationState::Accepted && attempt.number == 1);
        if let Some(attempt) = first.and_then(|first| state.attempts.get(&first)) {
            longest_wait_ms = longest_wait_ms.max(now.saturating_sub(attempt.started));
        }
    }
    let live = scrape.gauges("applications", "Applications that have not ended", &["state"]);
    let ended = scrape.counters("applications_ended_total", "Applications that have ended", &["state"]);
    for (each, count) in counts {
        if each.has_ended() {
            ended.with_label_values(&[each.name()]).inc_by(count as f64);
        } else {
            live.with_label_values(&[each.name()]).set(count as f64);
        }
    }
    let help = "The age of the oldest application whose first master has yet to register";
    scrape.gauge("longest_wait_seconds", help, longest_wait_ms as f64 / 1e3);

    let held =
        scrape.gauges("held_applications", "Applications with an ask that this limit holds back", &["limit"]);
    for waits in status.waits.values() {
        let limits: BTreeSet<_> = waits.iter().map(|wait| variant_name(wait.limit)).collect();
        for limit in limits {
            held.with_label_values(&[limit]).inc();
        }
    }
}

/// A variant's name in JSON. A variant with a field is an object there, whose only key is the name.
fn variant_name(variant: impl Serialize) -> String {
    match json!(variant) {
        Value::Object(object) => object.into_iter().map(|(name, _)| name).collect(),
        name => name.as_str().unwrap_or_default().to_owned(),
    }
}

fn nodes(scrape: &Scrape, state: &ClusterState, status: &LiveStatus, sizes: &BTreeMap<String, Resources>) {
    let counts = scrape.gauges("nodes", "Nodes that the cluster remembers", &["state"]);
    for each in NodeState::ALL {
        let count = state.nodes.values().filter(|node| node.state == *each).count();
        counts.with_label_values(&[each.name()]).set(count as f64);
    }
    let capacity = scrape.resources("cluster_capacity", "What the usable nodes offer", &["partition"]);
    for (partition, size) in sizes {
        capacity.add(&[partition], size);
    }

    let measured =
        || status.heartbeats.values().flat_map(|heartbeat| &heartbeat.utilization).map(|(_, used)| used);
    let memory_mb: f64 = measured().map(|used| used.memory_mb as f64).sum();
    let cores: f64 = measured().map(|used| f64::from(used.cores)).sum();
    // The sum of no floating-point numbers is -0, which `abs` turns into 0.
    let help = "What all containers really use";
    scrape.gauge("cluster_measured_memory_bytes", help, memory_mb.abs() * BYTES_PER_MB);
    scrape.gauge("cluster_measured_cores", "How many cores all containers keep busy", cores.abs());
}

#[cfg(test)]
mod tests {
    use model::wait::{Figure, Limit};

    use super::variant_name;

    #[test]
    fn a_variant_has_a_name_with_or_without_a_field() {
        assert_eq!(variant_name(Limit::NoRoom), "no_room");
        assert_eq!(variant_name(Figure::Applications(1)), "applications");
    }
}
