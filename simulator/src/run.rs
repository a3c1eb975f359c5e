//! A run from start to end: the nodes join, the first applications fill the cluster, and the measurement follows.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::pending;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use hadoop::rpc::{Client, Identity};
use model::calls::{GetClusterMetrics, KillApplication, ManagerStatus};
use model::records::{Manager, NodeState};
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::cluster::SimulatedCluster;
use crate::failover;
use crate::link::Link;
use crate::master::{ApplicationSlot, client};
use crate::monitor::{Cpu, ManagerMonitor};
use crate::outcome::{Failover, Outcome, Sample};
use crate::stats::WaitTimes;
use crate::workload::{ApplicationGroup, Workload};

const TICK: Duration = Duration::from_millis(50);
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SAMPLES: u32 = 600;
/// The longest wait for the next node to join, and for the clean-up at the end.
const TIMEOUT: Duration = Duration::from_secs(60);
/// The warm-up ends if the cluster has grown no fuller for this long, because a queue limit may keep it from filling.
const WARM_UP_STALL: Duration = Duration::from_secs(5);

/// The options of one run.
pub struct RunOptions {
    pub workload: Workload,
    pub managers: Vec<Manager>,
    /// The parent of the resource managers' data folders, if they run on this machine.
    pub data: Option<PathBuf>,
    /// How long to measure. The measurement ends sooner if every application has ended.
    pub duration: Duration,
    /// When to kill the leader. This is only for resource managers that this process started.
    pub kill_leader_at: Option<Duration>,
    pub calls_follower: bool,
    /// Whether to remove the applications and nodes at the end, because the cluster outlives the run.
    pub cleans_up: bool,
}

/// What a run needs of the program around it.
pub trait Observer {
    /// The status of each resource manager that answers.
    fn statuses(&self) -> impl Future<Output = Vec<ManagerStatus>>;

    fn announce(&self, progress: &str);
}

/// If `stop` comes during the measurement, the outcome covers the time until then.
pub async fn run(
    mut options: RunOptions,
    observer: &impl Observer,
    stop: impl Future<Output = ()>,
) -> Result<Outcome> {
    let mut monitor = ManagerMonitor::new(options.data.clone());
    monitor.record(observer.statuses().await);
    let leader = &monitor.leader.as_ref().context("the cluster has no leader; `heddle status` says why")?.id;
    options.managers.sort_by_key(|manager| (manager.id == *leader) == options.calls_follower);
    let cluster = Rc::new(SimulatedCluster::new(options.managers.clone(), options.workload.node_count()));
    let run = Run {
        options,
        observer,
        cluster,
        monitor: RefCell::new(monitor),
        nodes: RefCell::default(),
        applications: RefCell::default(),
        submitters: RefCell::default(),
    };
    let whole = async {
        let outcome = run.run_phases(stop).await;
        if run.options.cleans_up && timeout(TIMEOUT, run.clean_up()).await.is_err() {
            observer
                .announce("Some simulated nodes or applications are still in the cluster, and will expire.");
        }
        outcome
    };
    LocalSet::new().run_until(whole).await
}

struct Run<'a, S> {
    options: RunOptions,
    observer: &'a S,
    cluster: Rc<SimulatedCluster>,
    monitor: RefCell<ManagerMonitor>,
    nodes: RefCell<JoinSet<()>>,
    applications: RefCell<JoinSet<()>>,
    /// One client for each user.
    submitters: RefCell<BTreeMap<String, Client>>,
}

impl<S: Observer> Run<'_, S> {
    async fn run_phases(&self, stop: impl Future<Output = ()>) -> Result<Outcome> {
        let mut stop = pin!(stop);
        let samples = RefCell::default();
        let failover = RefCell::default();
        let preparation = async {
            let began = Instant::now();
            self.join().await?;
            let joined = began.elapsed();
            self.warm_up().await;
            anyhow::Ok((joined, began.elapsed() - joined))
        };
        let (join, warm_up) = tokio::select! {
            times = preparation => times?,
            () = self.keep_polling_managers() => bail!("cannot watch the resource managers"),
            () = &mut stop => bail!("stopped before the measurement began"),
        };

        self.observer.announce("Measuring.");
        self.cluster.stats.borrow_mut().begin_measuring();
        self.monitor.borrow_mut().count_cpu();
        self.monitor.borrow_mut().cpu = Cpu::default();
        let began = Instant::now();
        for group in &self.options.workload.applications {
            if let Some(delay) = group.start {
                self.submit(group, began + delay);
            }
        }
        let measurement =
            async { tokio::try_join!(self.wait_for_end(began), self.fail_over(began, &failover)) };
        let mut counted = began;
        tokio::select! {
            ending = measurement => drop(ending?),
            () = self.keep_polling_managers() => {}
            () = self.keep_sampling(began, &mut counted, &samples) => {}
            () = stop => {}
        }
        self.cluster.stats.borrow_mut().add_usage(counted.elapsed());
        let outcome = Outcome {
            join_s: join.as_secs_f64(),
            warm_up_s: warm_up.as_secs_f64(),
            samples: samples.take(),
            failover: failover.take(),
            ..self.outcome(began.elapsed().as_secs_f64())
        };
        Ok(self.with_manager_figures(outcome).await)
    }

    async fn join(&self) -> Result<()> {
        let search = &self.cluster.search;
        let count = self.cluster.nodes.len();
        self.observer.announce(&format!("Connecting {count} simulated nodes."));
        let groups = self.options.workload.nodes.iter();
        let sizes = groups.flat_map(|group| std::iter::repeat_n(&group.size, group.count as usize));
        for (index, size) in sizes.enumerate() {
            self.nodes.borrow_mut().spawn_local(Link::new(self.cluster.clone(), index, size.clone()).run());
        }
        loop {
            sleep(TICK).await;
            let connected = search.connected(None);
            if search.is_any_node_refused.get() {
                bail!(self.cluster.stats.borrow().problems[0].clone());
            } else if connected == count {
                return Ok(());
            } else if search.last_welcome.get().elapsed() > TIMEOUT {
                bail!("only {connected} of {count} nodes could connect ({})", search.last_fault.take());
            }
        }
    }

    async fn warm_up(&self) {
        let groups = &self.options.workload.applications;
        if groups.iter().any(|group| group.task_time.is_some()) {
            let cluster = self.cluster.clone();
            tokio::task::spawn_local(async move { cluster.end_tasks_on_time().await });
        }
        let mut wanted = 0;
        for group in groups.iter().filter(|group| group.start.is_none()) {
            self.submit(group, Instant::now());
            wanted += u64::from(group.count) * (u64::from(group.containers) + 1);
        }
        let mut peak = 0;
        let mut since = Instant::now();
        if wanted > 0 {
            self.observer.announce(&format!("Warming up to {wanted} containers."));
        }
        while peak < wanted && since.elapsed() < WARM_UP_STALL && !self.have_all_ended() {
            sleep(TICK).await;
            // While containers are being replaced, a slightly higher peak comes by chance and does not count.
            let running = self.cluster.stats.borrow().running;
            if running > peak + peak / 200 || running >= wanted {
                peak = running;
                since = Instant::now();
            }
        }
    }

    fn submit(&self, group: &ApplicationGroup, moment: Instant) {
        let group = Rc::new(group.clone());
        let queues = group.queues.len();
        for index in 0..group.count as usize {
            let slot = ApplicationSlot {
                cluster: self.cluster.clone(),
                queue: group.queues[index % queues].clone(),
                submitter: self.submitter(&group.users[index / queues % group.users.len()]),
                group: group.clone(),
            };
            self.applications.borrow_mut().spawn_local(async move {
                sleep_until(moment).await;
                slot.run().await;
            });
        }
    }

    fn submitter(&self, user: &str) -> Client {
        let addresses = self.cluster.managers.iter().map(|manager| &manager.client);
        let connect = || client(addresses, Identity::User(user.to_owned()));
        self.submitters.borrow_mut().entry(user.to_owned()).or_insert_with(connect).clone()
    }

    fn have_all_ended(&self) -> bool {
        let mut applications = self.applications.borrow_mut();
        while applications.try_join_next().is_some() {}
        applications.is_empty()
    }

    async fn wait_for_end(&self, began: Instant) -> Result<()> {
        let end = began + self.options.duration;
        let is_idle = self.options.workload.applications.is_empty();
        while Instant::now() < end && (is_idle || !self.have_all_ended()) {
            sleep_until(end.min(Instant::now() + TICK)).await;
        }
        Ok(())
    }

    async fn keep_polling_managers(&self) {
        loop {
            sleep(STATUS_INTERVAL).await;
            self.poll_managers().await;
        }
    }

    async fn poll_managers(&self) {
        let statuses = self.observer.statuses().await;
        let mut monitor = self.monitor.borrow_mut();
        monitor.count_cpu();
        monitor.record(statuses);
    }

    /// `counted` is the moment up to which the use of the cluster has been added up.
    async fn keep_sampling(&self, began: Instant, counted: &mut Instant, samples: &RefCell<Vec<Sample>>) {
        let interval = STATUS_INTERVAL.max(self.options.duration / MAX_SAMPLES);
        let mut sampled = began;
        let mut grants_before = 0;
        loop {
            sleep(TICK).await;
            let now = Instant::now();
            let mut stats = self.cluster.stats.borrow_mut();
            let monitor = self.monitor.borrow();
            stats.add_usage(now - *counted);
            *counted = now;
            if now - sampled >= interval {
                samples.borrow_mut().push(Sample {
                    at_s: (now - began).as_secs_f64(),
                    grants_per_s: (stats.measured.grants - grants_before) as f64
                        / (now - sampled).as_secs_f64(),
                    running_containers: stats.running,
                    leader_memory_mib: monitor.leader_memory_mib("VmRSS"),
                    disk_mib: monitor.disk_mib(),
                });
                sampled = now;
                grants_before = stats.measured.grants;
            }
        }
    }

    async fn fail_over(&self, began: Instant, outcome: &RefCell<Option<Failover>>) -> Result<()> {
        let Some(delay) = self.options.kill_leader_at else { return Ok(()) };
        sleep_until(began + delay).await;
        self.poll_managers().await;
        let Some(leader) = self.monitor.borrow().leader.clone() else { return pending().await };
        self.observer.announce(&format!("Killing the leader, {} (pid {}).", leader.id, leader.pid));
        let group = self.options.workload.applications.first();
        let user = group.map_or_else(hadoop::user::name, |group| group.users[0].clone());
        let queue = group.map_or("default", |group| &group.queues[0]).to_owned();
        let probe = failover::kill_and_submit(leader.pid, self.cluster.managers.clone(), user, queue);
        let running_containers = self.cluster.stats.borrow().running;
        let dead = self.cluster.managers.iter().position(|manager| manager.id == leader.id);
        let nodes_back = async {
            while self.cluster.search.connected(dead) < self.cluster.nodes.len() {
                sleep(TICK).await;
            }
            self.cluster.search.last_welcome.get()
        };
        let (probed, back) = tokio::join!(probe, timeout(failover::TIMEOUT, nodes_back));
        let (killed, submit) = probed?;
        let ms = |time: Duration| time.as_secs_f64() * 1e3;
        let nodes_back_ms = back.ok().map(|moment| ms(moment - killed));
        outcome.replace(Some(Failover { running_containers, submit_ms: submit.map(ms), nodes_back_ms }));
        Ok(())
    }

    /// The figures that come from the counts of the measurement.
    fn outcome(&self, seconds: f64) -> Outcome {
        self.monitor.borrow_mut().count_cpu();
        let stats = self.cluster.stats.borrow();
        let monitor = self.monitor.borrow();
        let workload = &self.options.workload;
        let measured = &stats.measured;
        let capacity = workload.capacity();
        let mut waits = WaitTimes::default();
        for queue in &stats.queues {
            waits.merge(&queue.measured.waits);
        }
        let mb_seconds = capacity.memory_mb as f64 * seconds;
        let per_grant = |cpu: f64| (measured.grants > 0).then(|| cpu * 1e6 / measured.grants as f64);
        Outcome {
            nodes: workload.node_count(),
            applications: workload.application_count(),
            duration_s: seconds,
            grants: measured.grants,
            grants_per_s: measured.grants as f64 / seconds,
            allocates_per_s: measured.allocates as f64 / seconds,
            wait: waits.summary(),
            running_containers: stats.running,
            memory_percent: 100.0 * measured.memory_mb_seconds / mb_seconds,
            vcores_percent: 100.0 * measured.vcore_seconds / (capacity.vcores as f64 * seconds),
            leader_cpu_us_per_grant: per_grant(monitor.cpu.leader).filter(|_| monitor.is_local()),
            followers_cpu_us_per_grant: per_grant(monitor.cpu.followers).filter(|_| monitor.is_local()),
            simulator_cpu_us_per_grant: per_grant(monitor.cpu.simulator),
            leader_cpu_percent: monitor.is_local().then(|| 100.0 * monitor.cpu.leader / seconds),
            nodes_lost: stats.lost_nodes.len(),
            containers_lost: stats.lost_containers,
            disconnections: stats.disconnections,
            late_heartbeats: stats.late_heartbeats,
            queues: stats.queue_outcomes(mb_seconds),
            problems: stats.problems.clone(),
            ..Outcome::default()
        }
    }

    /// Adds what only the resource managers know. They may answer slowly, so the rates are taken before this.
    async fn with_manager_figures(&self, outcome: Outcome) -> Outcome {
        let rpc = self.submitter(&hadoop::user::name());
        let counts = timeout(TIMEOUT, rpc.call(&GetClusterMetrics {})).await.ok().and_then(Result::ok);
        let lost = counts.and_then(|counts| counts.get(&NodeState::Lost).copied()).unwrap_or(0);
        self.poll_managers().await;
        let monitor = self.monitor.borrow();
        Outcome {
            leader_memory_mib: monitor.leader_memory_mib("VmRSS"),
            leader_peak_memory_mib: monitor.leader_memory_mib("VmHWM"),
            disk_mib: monitor.disk_mib(),
            elections: monitor.elections(),
            snapshots: monitor.snapshots,
            nodes_lost: outcome.nodes_lost.max(lost as usize),
            ..outcome
        }
    }

    async fn clean_up(&self) {
        self.applications.take().shutdown().await;
        let rpc = &self.submitter(&hadoop::user::name());
        let kill = |id| async move { rpc.call(&KillApplication { id, reason: None }).await };
        join_all(self.cluster.launches.take().into_keys().map(kill)).await;
        self.cluster.is_over.set(true);
        for node in &self.cluster.nodes {
            node.changed.notify_one();
        }
        self.nodes.take().join_all().await;
    }
}
