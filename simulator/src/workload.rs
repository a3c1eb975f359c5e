//! What to simulate.

use std::time::Duration;

use model::records::{NodeId, Resources};

/// No name server answers for `.invalid`, so nothing that reads a report can dial a simulated node.
const HOST_SUFFIX: &str = ".simulated.invalid";

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub nodes: Vec<NodeGroup>,
    pub applications: Vec<ApplicationGroup>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeGroup {
    pub count: u32,
    pub size: Resources,
}

/// Applications that behave alike. None of its lists is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct ApplicationGroup {
    /// How many run at once. They are assigned to the queues in turn, and within a queue to the users in turn.
    pub count: u32,
    pub queues: Vec<String>,
    pub users: Vec<String>,
    pub master_size: Resources,
    /// An application asks for these in turn.
    pub sizes: Vec<Resources>,
    /// How many containers each keeps running.
    pub containers: u32,
    /// How many more containers each keeps requested. Each such grant ends its oldest container.
    pub turnover: u32,
    /// The mean time for which a container runs. Without one, only `turnover` ends containers.
    pub task_time: Option<Duration>,
    /// An application finishes when this many containers have succeeded.
    pub tasks: Option<u64>,
    /// Whether another application takes the place of one that has finished.
    pub repeats: bool,
    /// Whether each container is a row of its own in the request table.
    pub asks_singly: bool,
    /// How far into the measurement they are submitted. With `None`, they are submitted in the warm-up.
    pub start: Option<Duration>,
}

impl Workload {
    pub fn node_count(&self) -> usize {
        self.nodes.iter().map(|group| group.count as usize).sum()
    }

    pub fn application_count(&self) -> usize {
        self.applications.iter().map(|group| group.count as usize).sum()
    }

    pub fn capacity(&self) -> Resources {
        self.nodes.iter().fold(Resources::ZERO, |sum, group| sum.plus(&group.size.times(group.count.into())))
    }

    /// Whether every application comes to an end.
    pub fn is_finite(&self) -> bool {
        let ends = |group: &ApplicationGroup| group.tasks.is_some() && !group.repeats;
        !self.applications.is_empty() && self.applications.iter().all(ends)
    }
}

pub fn is_simulated(node: &NodeId) -> bool {
    node.host.ends_with(HOST_SUFFIX)
}

pub(crate) fn node_id(index: usize) -> NodeId {
    NodeId::new(&format!("n{index}{HOST_SUFFIX}"), 8041)
}

pub(crate) fn node_index(node: &NodeId) -> Option<usize> {
    node.host.strip_suffix(HOST_SUFFIX)?.strip_prefix('n')?.parse().ok()
}
