//! What an RM reports when `/metrics` is scraped.
//!
//! No label holds an application, a user, a node or an auto-created queue, since those have no bound.

mod cluster;

use std::time::Duration;

use raft_store::Replica;
use rest::monitoring::Scrape;
use schema::Format;
use tokio::time::timeout;

use crate::counters::COUNTERS;
use crate::service::Service;

/// How long a scrape waits for the scheduler. A leader that cannot commit must still report on itself.
const SCHEDULER_TIMEOUT: Duration = Duration::from_secs(3);

/// Only the leader reports on the cluster, so that a sum over all RMs counts everything once.
pub(crate) async fn scrape(service: &Service) -> Scrape {
    let scrape = Scrape::of("rm");
    let leader = service.leader();
    scrape.include(&COUNTERS.grant_latency);
    scrape.include(&COUNTERS.commit_latency);
    scrape.include(&COUNTERS.granted);
    scrape.include(&COUNTERS.elections);
    scrape.gauge("leader", "1 on the manager that leads and serves", leader.is_some().into());
    let help = "1 if this manager is in touch with a leader";
    scrape.gauge("has_leader", help, service.missing_leader().is_none().into());
    replication(&scrape, &service.replica, leader.is_some());
    if let Some(leader) = leader {
        let help = "The format in which the cluster stores and sends";
        scrape.gauge("cluster_format", help, leader.format.0.into());
        let help = "1 while the leader knows a later format, and waits for `heddle upgrade finish`";
        scrape.gauge("upgrade_pending", help, (leader.format < Format::NEWEST).into());
        let (depth, capacity) = leader.mailbox();
        let help = "Calls and node reports that wait for the leader's actors";
        scrape.gauge("mailbox_depth", help, depth as f64);
        scrape.gauge("mailbox_capacity", "The depth at which callers are slowed down", capacity as f64);
        let _ = timeout(SCHEDULER_TIMEOUT, cluster::report(&scrape, &leader)).await;
    }
    scrape
}

fn replication(scrape: &Scrape, replica: &Replica, is_leader: bool) {
    let progress = replica.progress();
    let voters = replica.view().borrow().members.values().filter(|member| member.voter).count();
    scrape.gauge("raft_voters", "The managers that vote", voters as f64);
    scrape.gauge("raft_term", "The latest term that this manager knows of", progress.term as f64);
    scrape.gauge("raft_last_index", "The last entry in this manager's log", progress.last_index as f64);
    scrape.gauge("raft_applied_index", "The last entry that it has applied", progress.applied_index as f64);
    let help = "The last entry that its snapshot covers";
    scrape.gauge("raft_snapshot_index", help, progress.snapshot_index as f64);

    let gauges = |name, help| scrape.gauges(name, help, &["follower"]);
    let lag = gauges("follower_lag_entries", "Entries of the leader's log that a follower lacks");
    let silence =
        gauges("follower_silence_seconds", "Since a follower last answered; +Inf if never in this term");
    for (id, follower) in progress.followers.iter().filter(|_| is_leader) {
        lag.with_label_values(&[id]).set(progress.last_index.saturating_sub(follower.matched_index) as f64);
        silence.with_label_values(&[id]).set(follower.silent_ms.map_or(f64::INFINITY, |ms| ms as f64 / 1e3));
    }
}
