//! Passes events to a [`Job`], and carries out its effects. It makes no decisions.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hadoop::job_key::JobKey;
use job::Spec;
use model::records::{ContainerId, ContainerPhase, FinalStatus, RefusalKind, Resources};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::control::{self, Answer, TaskOrder};
use super::launcher::{Launcher, by_node};
use super::state::{Effect, Job, NodeReply};
use crate::cluster::{Cluster, credentials_from_env};
use crate::container::Container;
use crate::error::Error;
use crate::master::{Master, Request};
use crate::nodes::Nodes;

const TICK: Duration = Duration::from_millis(100);
/// How long a node may go on refusing to stop a container, because the call that starts it has yet to arrive.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const APPLY_TIMEOUT: Duration = Duration::from_secs(20);

struct Shell {
    spec: Spec,
    job: Job,
    master: Master,
    launcher: Arc<Launcher>,
    /// Each call to a node is a task of its own, so that a slow node holds up nothing else.
    node_calls: JoinSet<NodeReply>,
    /// The orders that wait for their answer. Each connection has at most one.
    orders: Vec<(TaskOrder, oneshot::Sender<Answer>)>,
}

pub(super) async fn run() -> anyhow::Result<()> {
    let (mut spec, key) = Spec::find_in(&credentials_from_env()?)?;
    let cluster = Cluster::from_env()?;
    let variable = |name| std::env::var(name).with_context(|| format!("{name} is not set"));
    let container: ContainerId = variable("CONTAINER_ID")?.parse()?;
    // The AM listens on its node's address, so it is no more exposed than the node is.
    let ip = variable("HEDDLE_BIND_ADDRESS")?;
    let listener = TcpListener::bind((&*ip, 0)).await.with_context(|| format!("cannot listen on {ip}"))?;
    let master =
        cluster.master().address(variable("NM_HOST")?, listener.local_addr()?.port()).register().await?;

    let largest_mb = master.maximum_allocation().memory_mb;
    if spec.is_elastic() && spec.max_memory_mb > largest_mb {
        print_notice(&format!(
            "tasks can grow only to {largest_mb} MiB, the most that this queue allows one container"
        ));
        spec.max_memory_mb = largest_mb.max(spec.memory_mb);
    }
    let step_mb = cluster.conf.number("yarn.scheduler.minimum-allocation-mb", 1024)?;
    let mut job = Job::new(spec.clone(), step_mb, master.task_history(), master.survivors());
    if container.attempt.number > 1 {
        job.count_unseen_restart();
    }
    let launcher = Arc::new(Launcher::new(spec.clone(), container.application())?);
    let mut shell = Shell { spec, job, master, launcher, node_calls: JoinSet::new(), orders: Vec::new() };

    let (status, diagnostics) = match shell.run(listener, container, key).await {
        Ok(report) => report,
        // Another attempt would be refused the same request.
        Err(Error::Refused(refusal)) if is_about_the_request(refusal.kind) => {
            (FinalStatus::Failed, format!("The RM refused the tasks' request: {refusal}"))
        }
        Err(error) => return Err(error.into()),
    };
    Ok(shell.master.finish(status, &diagnostics).await?)
}

fn is_about_the_request(kind: RefusalKind) -> bool {
    use RefusalKind::{General, InvalidLabelResourceRequest, InvalidResourceRequest};
    matches!(kind, General | InvalidResourceRequest | InvalidLabelResourceRequest)
}

impl Shell {
    async fn run(
        &mut self,
        listener: TcpListener,
        container: ContainerId,
        key: JobKey,
    ) -> Result<(FinalStatus, String), Error> {
        let (order_sender, mut orders) = mpsc::channel(16);
        tokio::spawn(control::serve(listener, container.application(), key, order_sender));
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let began = Instant::now();
        loop {
            self.answer_orders(began.elapsed());
            self.perform_effects()?;
            if let Some(report) = self.job.final_report() {
                return Ok(report);
            }
            tokio::select! {
                event = self.master.next_event() => {
                    self.job.on_event(event?, began.elapsed());
                    while let Some(event) = self.master.try_next_event() {
                        self.job.on_event(event, began.elapsed());
                    }
                }
                Some(Ok(reply)) = self.node_calls.join_next() => self.job.on_node_reply(reply, began.elapsed()),
                Some(order) = orders.recv() => self.orders.push(order),
                _ = ticks.tick(), if self.job.needs_ticks() => {
                    self.job.on_tick(began.elapsed());
                    self.job.on_kills_stored(&self.master.stored_notes().killed);
                }
            }
        }
    }

    fn answer_orders(&mut self, now: Duration) {
        for (order, reply) in std::mem::take(&mut self.orders) {
            match self.job.on_order(order, now) {
                Some(answer) => _ = reply.send(answer),
                None if reply.is_closed() => {}
                None => self.orders.push((order, reply)),
            }
        }
    }

    fn perform_effects(&mut self) -> Result<(), Error> {
        let mut starts = Vec::new();
        for effect in self.job.take_effects() {
            match effect {
                Effect::Ask { memory_mb, tasks } => {
                    self.master.request_tasks(&self.request(memory_mb), tasks)?
                }
                Effect::Start(task, container) => starts.push((task, container)),
                Effect::StartGang { members, restarts } => {
                    let launcher = self.launcher.clone();
                    self.call_node(async move |nodes| {
                        NodeReply::NotStarted(launcher.start_gang(&nodes, members, restarts).await)
                    });
                }
                Effect::Stop(container) => self.call_node(async move |nodes| NodeReply::Stopped {
                    id: container.id(),
                    is_accepted: stop(&nodes, &container).await,
                }),
                Effect::Note(notes) => self.master.note(&notes),
                Effect::Release(id) => self.master.release(id),
                Effect::Update(container, update) => self.master.update(&container, update)?,
                Effect::Apply(container) => {
                    self.call_node(async move |nodes| {
                        let refusal = apply(&nodes, &container).await.err();
                        NodeReply::Applied { id: container.id(), version: container.version(), refusal }
                    });
                }
                Effect::Measure(node, ids) => {
                    self.call_node(async move |nodes| {
                        let statuses = nodes.statuses(&node, ids).await.unwrap_or_default();
                        NodeReply::Measured(node, statuses)
                    });
                }
                Effect::Notice(text) => print_notice(&text),
            }
        }
        for starts in by_node(starts) {
            let launcher = self.launcher.clone();
            self.call_node(async move |nodes| {
                NodeReply::NotStarted(launcher.start(&nodes, starts, None).await)
            });
        }
        self.master.set_progress(self.job.progress());
        Ok(())
    }

    /// A task that restarts with more memory has a higher priority. Otherwise smaller tasks would take all
    /// memory as it becomes free.
    fn request(&self, memory_mb: i64) -> Request {
        let priority = if memory_mb > self.spec.memory_mb { 1 } else { 2 };
        let request =
            Request::new(Resources::new(memory_mb, self.spec.vcores)).id(memory_mb).priority(priority);
        if self.spec.opportunistic { request.opportunistic() } else { request }
    }

    fn call_node<F: Future<Output = NodeReply> + Send + 'static>(&mut self, call: impl FnOnce(Nodes) -> F) {
        self.node_calls.spawn(call(self.master.nodes().clone()));
    }
}

/// Sends a container's new version to its node until the node enforces it. A refusal is not final: the RM
/// may have sent this version first, or the node may not have reported the previous change yet.
pub async fn apply(nodes: &Nodes, container: &Container) -> Result<(), String> {
    let deadline = Instant::now() + APPLY_TIMEOUT;
    let mut pause = Duration::from_millis(2);
    loop {
        let refusal = nodes.update(container).await.err();
        let status = nodes.status(container).await.map_err(|error| error.to_string())?;
        if status.phase == ContainerPhase::Done {
            return Err("the task has ended".to_owned());
        }
        let is_enforced = status.memory.is_some() || status.phase != ContainerPhase::Running;
        if is_enforced && status.size == *container.size() && status.execution == container.execution() {
            return match status.memory {
                Some(memory) if memory.limit_mb > status.size.memory_mb => Err(format!(
                    "it uses {} MiB, so its node keeps the limit at {} MiB for now",
                    memory.present_mb, memory.limit_mb
                )),
                _ => Ok(()),
            };
        }
        if Instant::now() > deadline {
            let why = refusal.map_or(status.diagnostics, |error| error.to_string());
            return Err(format!("its node has not made the change: {why}"));
        }
        sleep(pause).await;
        pause = TICK.min(pause * 2);
    }
}

/// Returns whether the node has begun to stop the container.
async fn stop(nodes: &Nodes, container: &Container) -> bool {
    let deadline = Instant::now() + STOP_TIMEOUT;
    loop {
        match nodes.stop(container).await {
            Err(Error::Refused(_)) if Instant::now() < deadline => sleep(TICK).await,
            outcome => return outcome.is_ok(),
        }
    }
}

/// Ignores a failed write, so that a full disk does not end the job.
fn print_notice(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}
