//! A run from start to end: the nodes join, the standing load fills the cluster, and then it is measured.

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

use crate::cluster::World;
use crate::failover::{self, Probe};
use crate::histogram::Histogram;
use crate::link::Link;
use crate::master::{Seat, client};
use crate::monitor::{Cpu, Watch};
use crate::{ApplicationGroup, Failover, Outcome, Sample, Workload};

const TICK: Duration = Duration::from_millis(50);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SAMPLES: u32 = 600;
/// How long the nodes may take to join without one more succeeding, and the cluster to be left tidy.
const PATIENCE: Duration = Duration::from_secs(60);
/// The warm-up ends if the cluster has grown no fuller for this long, since limits may keep it so.
const WARM_UP_STALL: Duration = Duration::from_secs(5);

pub struct Course {
    pub workload: Workload,
    pub managers: Vec<Manager>,
    /// The folder that holds the resource managers' own, if they run on this machine.
    pub data: Option<PathBuf>,
    /// The measurement ends sooner if every application has.
    pub duration: Duration,
    /// Only for resource managers that this process started.
    pub kill_leader_at: Option<Duration>,
    pub calls_follower: bool,
    /// Whether the cluster lasts, so that the applications and nodes have to be taken out of it.
    pub tidies_up: bool,
}

/// What a run needs of the program around it.
pub trait Stage {
    /// Of each resource manager that answers.
    fn statuses(&self) -> impl Future<Output = Vec<ManagerStatus>>;

    fn announce(&self, progress: &str);
}

/// If `stop` comes during the measurement, the outcome covers the time until then.
pub async fn run(mut course: Course, stage: &impl Stage, stop: impl Future<Output = ()>) -> Result<Outcome> {
    let mut watch = Watch::new(course.data.clone());
    watch.note(stage.statuses().await);
    let leader = &watch.leader.as_ref().context("the cluster has no leader; `heddle status` says why")?.id;
    course.managers.sort_by_key(|manager| (manager.id == *leader) == course.calls_follower);
    let world = Rc::new(World::new(course.managers.clone(), course.workload.node_count()));
    let (nodes, applications, submitters) = Default::default();
    let run = Run { course, stage, world, watch: RefCell::new(watch), nodes, applications, submitters };
    let whole = async {
        let outcome = run.play(stop).await;
        if run.course.tidies_up && timeout(PATIENCE, run.tidy_up()).await.is_err() {
            stage.announce("Some simulated nodes or applications are still in the cluster, and will expire.");
        }
        outcome
    };
    LocalSet::new().run_until(whole).await
}

struct Run<'a, S> {
    course: Course,
    stage: &'a S,
    world: Rc<World>,
    watch: RefCell<Watch>,
    nodes: RefCell<JoinSet<()>>,
    applications: RefCell<JoinSet<()>>,
    /// By user.
    submitters: RefCell<BTreeMap<String, Client>>,
}

impl<S: Stage> Run<'_, S> {
    async fn play(&self, stop: impl Future<Output = ()>) -> Result<Outcome> {
        let (mut stop, samples, failover) = (pin!(stop), RefCell::default(), RefCell::default());
        let preparation = async {
            let began = Instant::now();
            self.join().await?;
            let joined = began.elapsed();
            self.warm_up().await;
            anyhow::Ok((joined, began.elapsed() - joined))
        };
        let (join, warm_up) = tokio::select! {
            times = preparation => times?,
            () = self.keep_looking() => bail!("cannot watch the resource managers"),
            () = &mut stop => bail!("stopped before the measurement began"),
        };

        self.stage.announce("Measuring.");
        self.world.tally.borrow_mut().begin_measuring();
        self.watch.borrow_mut().count_cpu();
        self.watch.borrow_mut().cpu = Cpu::default();
        let began = Instant::now();
        for group in &self.course.workload.applications {
            group.start.iter().for_each(|delay| self.submit(group, began + *delay));
        }
        let measurement = async { tokio::try_join!(self.last(began), self.fail_over(began, &failover)) };
        let mut counted = began;
        tokio::select! {
            ending = measurement => drop(ending?),
            () = self.keep_looking() => {}
            () = self.keep_sampling(began, &mut counted, &samples) => {}
            () = stop => {}
        }
        self.world.tally.borrow_mut().pass(counted.elapsed());
        let outcome = Outcome {
            join_s: join.as_secs_f64(),
            warm_up_s: warm_up.as_secs_f64(),
            samples: samples.take(),
            failover: failover.take(),
            ..self.outcome(began.elapsed().as_secs_f64())
        };
        Ok(self.with_last_look(outcome).await)
    }

    async fn join(&self) -> Result<()> {
        let (dialler, count) = (&self.world.dialler, self.world.nodes.len());
        self.stage.announce(&format!("Connecting {count} simulated nodes."));
        let groups = self.course.workload.nodes.iter();
        let sizes = groups.flat_map(|group| std::iter::repeat_n(&group.size, group.count as usize));
        for (index, size) in sizes.enumerate() {
            self.nodes.borrow_mut().spawn_local(Link::new(self.world.clone(), index, size.clone()).run());
        }
        loop {
            sleep(TICK).await;
            let connected = dialler.connected(None);
            if dialler.is_any_dismissed.get() {
                bail!(self.world.tally.borrow().problems[0].clone());
            } else if connected == count {
                return Ok(());
            } else if dialler.last_welcome.get().elapsed() > PATIENCE {
                bail!("only {connected} of {count} nodes could connect ({})", dialler.last_fault.take());
            }
        }
    }

    async fn warm_up(&self) {
        let (world, groups) = (self.world.clone(), &self.course.workload.applications);
        if groups.iter().any(|group| group.task_time.is_some()) {
            tokio::task::spawn_local(async move { world.end_tasks_on_time().await });
        }
        let mut wanted = 0;
        for group in groups.iter().filter(|group| group.start.is_none()) {
            self.submit(group, Instant::now());
            wanted += u64::from(group.count) * (u64::from(group.containers) + 1);
        }
        let (mut fullest, mut since) = (0, Instant::now());
        if wanted > 0 {
            self.stage.announce(&format!("Warming up to {wanted} containers."));
        }
        while fullest < wanted && since.elapsed() < WARM_UP_STALL && !self.have_all_ended() {
            sleep(TICK).await;
            // Under a load that turns over, a new peak comes by chance now and then.
            let running = self.world.tally.borrow().running;
            if running > fullest + fullest / 200 || running >= wanted {
                (fullest, since) = (running, Instant::now());
            }
        }
    }

    fn submit(&self, group: &ApplicationGroup, moment: Instant) {
        let (group, queues) = (Rc::new(group.clone()), group.queues.len());
        for index in 0..group.count as usize {
            let seat = Seat {
                world: self.world.clone(),
                queue: group.queues[index % queues].clone(),
                submitter: self.submitter(&group.users[index / queues % group.users.len()]),
                group: group.clone(),
            };
            self.applications.borrow_mut().spawn_local(async move {
                sleep_until(moment).await;
                seat.run().await;
            });
        }
    }

    fn submitter(&self, user: &str) -> Client {
        let addresses = self.world.managers.iter().map(|manager| &manager.client);
        let connect = || client(addresses, Identity::User(user.to_owned()));
        self.submitters.borrow_mut().entry(user.to_owned()).or_insert_with(connect).clone()
    }

    fn have_all_ended(&self) -> bool {
        let mut applications = self.applications.borrow_mut();
        while applications.try_join_next().is_some() {}
        applications.is_empty()
    }

    async fn last(&self, began: Instant) -> Result<()> {
        let (end, is_idle) = (began + self.course.duration, self.course.workload.applications.is_empty());
        while Instant::now() < end && (is_idle || !self.have_all_ended()) {
            sleep_until(end.min(Instant::now() + TICK)).await;
        }
        Ok(())
    }

    async fn keep_looking(&self) {
        loop {
            sleep(LOOK_INTERVAL).await;
            self.look().await;
        }
    }

    async fn look(&self) {
        let statuses = self.stage.statuses().await;
        let mut watch = self.watch.borrow_mut();
        watch.count_cpu();
        watch.note(statuses);
    }

    /// `counted` is the moment up to which the use of the cluster has been added up.
    async fn keep_sampling(&self, began: Instant, counted: &mut Instant, samples: &RefCell<Vec<Sample>>) {
        let interval = LOOK_INTERVAL.max(self.course.duration / MAX_SAMPLES);
        let (mut sampled, mut grants_before) = (began, 0);
        loop {
            sleep(TICK).await;
            let (now, mut tally, watch) =
                (Instant::now(), self.world.tally.borrow_mut(), self.watch.borrow());
            tally.pass(now - std::mem::replace(counted, now));
            if now - sampled >= interval {
                samples.borrow_mut().push(Sample {
                    at_s: (now - began).as_secs_f64(),
                    grants_per_s: (tally.measured.grants - grants_before) as f64
                        / (now - sampled).as_secs_f64(),
                    running_containers: tally.running,
                    leader_memory_mib: watch.leader_memory_mib("VmRSS"),
                    disk_mib: watch.disk_mib(),
                });
                (sampled, grants_before) = (now, tally.measured.grants);
            }
        }
    }

    async fn fail_over(&self, began: Instant, outcome: &RefCell<Option<Failover>>) -> Result<()> {
        let Some(delay) = self.course.kill_leader_at else { return Ok(()) };
        sleep_until(began + delay).await;
        self.look().await;
        let Some(leader) = self.watch.borrow().leader.clone() else { return pending().await };
        self.stage.announce(&format!("Killing the leader, {} (pid {}).", leader.id, leader.pid));
        let group = self.course.workload.applications.first();
        let probe = Probe {
            addresses: self.world.managers.iter().map(|manager| manager.client.clone()).collect(),
            user: group.map_or_else(hadoop::user::name, |group| group.users[0].clone()),
            queue: group.map_or("default", |group| &group.queues[0]).to_owned(),
        };
        let running_containers = self.world.tally.borrow().running;
        let dead = self.world.managers.iter().position(|manager| manager.id == leader.id);
        let nodes_back = async {
            while self.world.dialler.connected(dead) < self.world.nodes.len() {
                sleep(TICK).await;
            }
            self.world.dialler.last_welcome.get()
        };
        let (probed, back) =
            tokio::join!(probe.kill_and_submit(leader.pid), timeout(failover::PATIENCE, nodes_back));
        let (killed, submit) = probed?;
        let ms = |time: Duration| time.as_secs_f64() * 1e3;
        let nodes_back_ms = back.ok().map(|moment| ms(moment - killed.into_std()));
        outcome.replace(Some(Failover { running_containers, submit_ms: submit.map(ms), nodes_back_ms }));
        Ok(())
    }

    fn outcome(&self, seconds: f64) -> Outcome {
        self.watch.borrow_mut().count_cpu();
        let (tally, watch, workload) =
            (self.world.tally.borrow(), self.watch.borrow(), &self.course.workload);
        let (measured, capacity, mut waits) = (&tally.measured, workload.capacity(), Histogram::default());
        tally.queues.iter().for_each(|queue| waits.merge(&queue.measured.waits));
        let mb_seconds = capacity.memory_mb as f64 * seconds;
        let per_grant = |cpu: f64| (measured.grants > 0).then(|| cpu * 1e6 / measured.grants as f64);
        Outcome {
            nodes: workload.node_count(),
            applications: workload.application_count(),
            join_s: 0.0,
            warm_up_s: 0.0,
            duration_s: seconds,
            grants: measured.grants,
            grants_per_s: measured.grants as f64 / seconds,
            allocates_per_s: measured.allocates as f64 / seconds,
            wait: waits.summary(),
            running_containers: tally.running,
            memory_percent: 100.0 * measured.memory_mb_seconds / mb_seconds,
            vcores_percent: 100.0 * measured.vcore_seconds / (capacity.vcores as f64 * seconds),
            leader_cpu_us_per_grant: per_grant(watch.cpu.leader).filter(|_| watch.is_local()),
            followers_cpu_us_per_grant: per_grant(watch.cpu.followers).filter(|_| watch.is_local()),
            simulator_cpu_us_per_grant: per_grant(watch.cpu.simulator),
            leader_cpu_percent: watch.is_local().then(|| 100.0 * watch.cpu.leader / seconds),
            leader_memory_mib: None,
            leader_peak_memory_mib: None,
            disk_mib: None,
            elections: 0,
            snapshots: 0,
            nodes_lost: tally.lost_nodes.len(),
            containers_lost: tally.lost_containers,
            disconnections: tally.disconnections,
            late_heartbeats: tally.late_heartbeats,
            failover: None,
            queues: tally.queue_outcomes(mb_seconds),
            samples: Vec::new(),
            problems: tally.problems.clone(),
        }
    }

    /// Adds what only the resource managers know. They may be slow to say, so the rates are taken first.
    async fn with_last_look(&self, outcome: Outcome) -> Outcome {
        let rpc = self.submitter(&hadoop::user::name());
        let counts = timeout(PATIENCE, rpc.call(&GetClusterMetrics {})).await.ok().and_then(Result::ok);
        let lost = counts.and_then(|counts| counts.get(&NodeState::Lost).copied()).unwrap_or(0);
        self.look().await;
        let watch = self.watch.borrow();
        Outcome {
            leader_memory_mib: watch.leader_memory_mib("VmRSS"),
            leader_peak_memory_mib: watch.leader_memory_mib("VmHWM"),
            disk_mib: watch.disk_mib(),
            elections: watch.elections(),
            snapshots: watch.snapshots,
            nodes_lost: outcome.nodes_lost.max(lost as usize),
            ..outcome
        }
    }

    async fn tidy_up(&self) {
        self.applications.take().shutdown().await;
        let rpc = &self.submitter(&hadoop::user::name());
        let kill = |id| async move { rpc.call(&KillApplication { id, reason: None }).await };
        join_all(self.world.launches.take().into_keys().map(kill)).await;
        self.world.is_over.set(true);
        self.world.nodes.iter().for_each(|node| node.changed.notify_one());
        self.nodes.take().join_all().await;
    }
}
