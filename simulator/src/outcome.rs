//! What a run found. These names are the keys of `heddle simulate --json`.

use serde::Serialize;

/// Figures cover the measurement, unless they say otherwise. Figures about the resource managers'
/// processes are absent if those run on other machines.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Outcome {
    pub nodes: usize,
    pub applications: usize,
    pub join_s: f64,
    pub warm_up_s: f64,
    pub duration_s: f64,
    pub grants: u64,
    pub grants_per_s: f64,
    pub allocates_per_s: f64,
    /// The time from the ask until the master has the container.
    pub wait: Option<Waits>,
    /// The count at the end, masters included.
    pub running_containers: u64,
    pub memory_percent: f64,
    pub vcores_percent: f64,
    pub leader_cpu_us_per_grant: Option<f64>,
    pub followers_cpu_us_per_grant: Option<f64>,
    pub simulator_cpu_us_per_grant: Option<f64>,
    pub leader_cpu_percent: Option<f64>,
    pub leader_memory_mib: Option<f64>,
    pub leader_peak_memory_mib: Option<f64>,
    pub disk_mib: Option<f64>,
    /// This and the next five cover the whole run.
    pub elections: u64,
    pub snapshots: u64,
    pub nodes_lost: usize,
    pub containers_lost: u64,
    pub disconnections: u64,
    /// Heartbeats that went unanswered for so long that the node asked the other resource managers.
    pub late_heartbeats: u64,
    pub failover: Option<Failover>,
    pub queues: Vec<QueueOutcome>,
    pub samples: Vec<Sample>,
    /// Why applications failed or nodes were turned away.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Waits {
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct QueueOutcome {
    pub queue: String,
    pub grants: u64,
    pub wait: Option<Waits>,
    /// The share of the cluster's memory, without masters.
    pub memory_percent: f64,
    pub preempted: u64,
    /// The count at the end.
    pub waiting_containers: u64,
    /// The time from the submission until the master has registered. This and the rest cover the whole run.
    pub start_wait: Option<Waits>,
    pub waiting_applications: u64,
    pub finished_applications: u64,
    pub failed_applications: u64,
}

/// Times count from the `kill -9`, and are absent if the moment never came.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Failover {
    pub running_containers: u64,
    pub submit_ms: Option<f64>,
    pub nodes_back_ms: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Sample {
    pub at_s: f64,
    /// The rate since the previous sample.
    pub grants_per_s: f64,
    pub running_containers: u64,
    pub leader_memory_mib: Option<f64>,
    pub disk_mib: Option<f64>,
}
