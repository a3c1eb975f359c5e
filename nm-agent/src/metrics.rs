//! An agent's metrics, and the lines that it logs about each container.

use std::sync::LazyLock;

use model::records::{Completion, ContainerClaim, ExecutionType, ExitStatus, Resources};
use nm_core::{ContainerStage, Node};
use prometheus::{IntCounter, IntCounterVec, Opts};
use rest::monitoring::{BYTES_PER_MB, Scrape};

use crate::agent::Agent;

const OUTCOMES: [&str; 5] = ["succeeded", "failed", "out_of_memory", "preempted", "killed"];

static ACCEPTED: LazyLock<IntCounter> = LazyLock::new(|| {
    IntCounter::new("node_containers_accepted_total", "Containers that this agent has taken")
        .expect("a valid name")
});
static ENDED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let options = Opts::new("node_containers_ended_total", "Containers that have ended under this agent");
    let ended = IntCounterVec::new(options, &["outcome"]).expect("a valid name");
    OUTCOMES.iter().for_each(|outcome| ended.with_label_values(&[outcome]).reset());
    ended
});

pub(crate) fn container_accepted(claim: &ContainerClaim) {
    let (application, container) = (claim.container.id.application(), claim.container.id);
    tracing::debug!(%application, %container, "accepted a container");
    ACCEPTED.inc();
}

/// By default it is logged only if the node ended it for a limit, or could not start it.
pub(crate) fn container_ended(completion: &Completion) {
    let Completion { id: container, exit, diagnostics, .. } = completion;
    let (application, cause) = (container.application(), &**diagnostics);
    if [ExitStatus::EXCEEDED_MEMORY, ExitStatus::EXCESS_LOGS, ExitStatus::INVALID].contains(exit) {
        tracing::info!(%application, %container, exit = exit.0, cause, "a container failed");
    } else {
        tracing::debug!(%application, %container, exit = exit.0, cause, "a container ended");
    }
    let [succeeded, failed, out_of_memory, preempted, killed] = OUTCOMES;
    let outcome = match *exit {
        ExitStatus::SUCCESS => succeeded,
        ExitStatus::EXCEEDED_MEMORY => out_of_memory,
        ExitStatus::PREEMPTED | ExitStatus::EVICTED => preempted,
        ExitStatus::ABORTED
        | ExitStatus::KILLED_BY_MASTER
        | ExitStatus::KILLED_BY_MANAGER
        | ExitStatus::KILLED_AFTER_APPLICATION_END => killed,
        _ => failed,
    };
    ENDED.with_label_values(&[outcome]).inc();
}

pub(crate) fn scrape(agent: &Agent, is_connected: bool) -> Scrape {
    let scrape = Scrape::of("nm");
    scrape.include(&*ACCEPTED);
    scrape.include(&*ENDED);
    scrape.gauge("node_connected", "1 if the agent is connected to the leader", is_connected.into());
    scrape.gauge(
        "node_healthy",
        "1 if the disks and health scripts allow new work",
        agent.health().takes_new_work().into(),
    );
    let bad_folders = agent.disks.complaints().len() as f64;
    scrape.gauge(
        "node_bad_folders",
        "How many of the agent's folders are full, failed or stalled",
        bad_folders,
    );
    agent.inspect(|node| containers(&scrape, node));
    scrape
}

fn containers(scrape: &Scrape, node: &Node) {
    scrape.resources("node_capacity", "What the node offers", &[]).add(&[], node.capacity());
    let counts = scrape.gauges("node_containers", "The node's containers", &["stage", "execution"]);
    let allocated = scrape.resources("node_allocated", "What running containers may use", &["execution"]);
    let name = |stage| match stage {
        ContainerStage::Waiting => "waiting",
        ContainerStage::Running(_) => "running",
        ContainerStage::Paused => "paused",
    };
    for execution in ExecutionType::ALL {
        allocated.add(&[execution.name()], &Resources::ZERO);
        for stage in [ContainerStage::Waiting, ContainerStage::Running(0), ContainerStage::Paused] {
            counts.with_label_values(&[name(stage), execution.name()]).set(0.0);
        }
    }
    for live in node.containers().live.values() {
        let container = &live.claim.container;
        counts.with_label_values(&[name(live.stage), container.execution.name()]).inc();
        if matches!(live.stage, ContainerStage::Running(_)) {
            allocated.add(&[container.execution.name()], &container.size);
        }
    }
    let memory_mb: f64 =
        node.utilization().map(|(_, used)| used.memory_mb as f64).fold(0.0, |sum, part| sum + part);
    let cores: f64 =
        node.utilization().map(|(_, used)| f64::from(used.cores)).fold(0.0, |sum, part| sum + part);
    scrape.gauge(
        "node_measured_memory_bytes",
        "What the node's containers really use",
        memory_mb * BYTES_PER_MB,
    );
    scrape.gauge("node_measured_cores", "How many cores the node's containers keep busy", cores);
}
