//! One run: the cluster and the jobs that a seed draws, and the loop that steps through it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use scheduler::QueueSource;
use turmoil::Sim;

use super::agent;
use super::checker::{self, Coverage, Flaw};
use super::clients::{self, PLAN_STEP};
use super::cluster::{Cluster, Job, JobKind, NODES};
use super::faults::{FaultCounts, FaultInjector};
use super::manager::Managers;
use super::master::RESIZE_STEP_MB;
use super::network::{CLIENT_HOST, agent_host};

/// Without the borrower.
const JOBS: usize = 8;
/// A connection that lost a packet is given up only by a timeout, so recovery can take several of those.
const LIMIT: Duration = Duration::from_secs(180);

/// What has happened in all runs so far.
#[derive(Debug, Default)]
pub(super) struct Totals {
    pub(super) faults: FaultCounts,
    pub(super) coverage: Coverage,
    pub(super) simulated_time: Duration,
}

/// Returns a digest of everything that was applied and when, or the first rule that was broken.
pub(super) fn simulate(seed: u64, flaw: Option<Flaw>, totals: &mut Totals) -> Result<u64, String> {
    if std::env::var_os("HEDDLE_LOG").is_some() {
        daemon::logging::start_plain();
    }
    checker::begin(seed, flaw);
    let outcome = catch_unwind(AssertUnwindSafe(|| run(seed, totals)));
    let digest = checker::end(&mut totals.coverage)?;
    outcome.map_err(|_| "the simulation panicked".to_owned())?.map(|()| digest)
}

fn run(seed: u64, totals: &mut Totals) -> Result<(), String> {
    let mut random = Rng::with_seed(seed);
    let folder = tempfile::tempdir().unwrap();
    let manager_count = if random.u8(..4) == 0 { 5 } else { 3 };
    let cluster = Rc::new(Cluster::new(random.u64(..), manager_count, random.bool()));
    let managers = draw_managers(folder.path(), &cluster, &mut random);
    let mut sim = new_sim(seed, Duration::from_millis(random.u64(1..40)));
    managers.add_to(&mut sim);
    // These two are not drawn, so that any four seeds in a row have every combination.
    let has_borrower = seed % 2 == 1;
    let has_upgrade = seed % 4 >= 2;
    add_agents_and_clients(&mut sim, &cluster, draw_jobs(has_borrower, &mut random));
    let mut injector = FaultInjector::new(random, managers.clone(), cluster, has_upgrade, &mut totals.faults);
    let mut last_position = None;
    while !checker::has_seen_a_violation() {
        injector.act(&mut sim);
        let have_clients_finished =
            sim.step().map_err(|error| format!("the work does not finish: {error}"))?;
        if !have_clients_finished {
            continue;
        }
        match managers.any_behind(*last_position.get_or_insert_with(checker::latest_position)) {
            None => break,
            Some(id) if sim.elapsed() > LIMIT => {
                return Err(format!("{id} never catches up, or never gets the newest format"));
            }
            Some(_) => {}
        }
    }
    tracing::info!(at = ?sim.elapsed(), "the simulation ends");
    totals.simulated_time += sim.elapsed();
    Ok(())
}

pub(super) fn new_sim<'a>(seed: u64, max_latency: Duration) -> Sim<'a> {
    // Idle steps are much of the cost of a run, so a slow network gets longer ones. Timers still fire on time.
    let step_ms = (max_latency.as_millis() as u64 / 5).clamp(2, 6);
    turmoil::Builder::new()
        .rng_seed(seed)
        .epoch(UNIX_EPOCH + Duration::from_secs(1_800_000_000))
        .tick_duration(Duration::from_millis(step_ms))
        .simulation_duration(LIMIT)
        .max_message_latency(max_latency)
        .tcp_capacity(4096)
        .build()
}

pub(super) fn add_agents_and_clients(sim: &mut Sim, cluster: &Rc<Cluster>, jobs: Vec<Job>) {
    for index in 0..NODES {
        let cluster = cluster.clone();
        sim.host(agent_host(index), move || agent::run(cluster.clone(), index));
    }
    sim.client(CLIENT_HOST, clients::run(cluster.clone(), jobs));
}

fn draw_managers(folder: &Path, cluster: &Cluster, random: &mut Rng) -> Managers {
    let keys = [
        ("heddle.rm.snapshot.after-entries", &*random.u32(10..200).to_string()),
        ("heddle.rm.snapshot.keep-entries", &random.u32(..20).to_string()),
        ("yarn.nm.liveness-monitor.expiry-interval-ms", &random.u32(1500..20_000).to_string()),
        ("yarn.resourcemanager.auto-update.containers", &cluster.is_auto_update_on.to_string()),
        (
            "yarn.resourcemanager.monitor.capacity.preemption.max_wait_before_kill",
            &random.u32(20..200).to_string(),
        ),
        ("yarn.resourcemanager.monitor.capacity.preemption.monitoring_interval", "100"),
        ("yarn.resourcemanager.monitor.capacity.preemption.natural_termination_factor", "1"),
        ("yarn.resourcemanager.monitor.capacity.preemption.total_preemption_per_round", "1"),
        ("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", "300"),
        ("yarn.resourcemanager.opportunistic-container-allocation.enabled", "true"),
        ("yarn.resourcemanager.reservation-system.enable", "true"),
        (
            "yarn.resourcemanager.reservation-system.planfollower.time-step",
            &PLAN_STEP.as_millis().to_string(),
        ),
        ("yarn.resourcemanager.scheduler.monitor.enable", "true"),
        ("yarn.scheduler.minimum-allocation-mb", &RESIZE_STEP_MB.to_string()),
    ];
    let queues = QueueSource::from_pairs([
        ("maximum-am-resource-percent", "0.25"),
        ("user-limit-factor", "10"),
        ("root.queues", "batch,default,plan"),
        ("root.batch.capacity", "12.5"),
        ("root.default.capacity", "50"),
        ("root.plan.capacity", "37.5"),
        ("root.plan.reservable", "true"),
    ]);
    Managers::new(folder, cluster.managers, &keys, &queues)
}

/// The tasks are smaller beside a borrower, since the other jobs then have only their queues' guarantees.
fn draw_jobs(has_borrower: bool, random: &mut Rng) -> Vec<Job> {
    let master_mb = 256;
    let task_mb = if has_borrower { 512 } else { 1024 };
    // The reserved job fits its reservation even while one node is lost.
    let mut jobs = vec![Job { kind: JobKind::Reserved, tasks: 2, master_mb, task_mb: 512 }];
    for _ in 1..JOBS {
        let kind = if random.bool() { JobKind::Changing } else { JobKind::Plain };
        jobs.push(Job { kind, tasks: random.u32(1..6), master_mb, task_mb });
    }
    if has_borrower {
        jobs.push(Job { kind: JobKind::Borrower, tasks: 8, master_mb, task_mb: 1024 });
    }
    jobs
}
