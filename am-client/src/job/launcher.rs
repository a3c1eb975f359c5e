//! Gives each task its variables, and starts it on its node.

use std::collections::BTreeMap;

use anyhow::Context;
use futures_util::future::join_all;
use job::{InputFile, Inputs, Spec};
use model::records::{ApplicationId, ContainerId, NodeId};
use tokio::sync::Semaphore;

use super::meeting::Meeting;
use crate::container::Container;
use crate::error::{Error, Result};
use crate::launch::Launch;
use crate::nodes::Nodes;

/// Keeps a call that starts many tasks well within the node's frame limit.
const MAX_CALL_BYTES: usize = 1 << 20;
/// The most that all calls in progress carry, so that thousands of tasks with large inputs fit in the AM's memory.
const MAX_BYTES_IN_CALLS: usize = 16 << 20;
const START_OVERHEAD_BYTES: usize = 1024;

/// The containers that did not start.
type Failures = Vec<(ContainerId, Error)>;

pub(super) struct Launcher {
    spec: Spec,
    id: String,
    inputs: Option<InputFile>,
    /// About the most that a task adds to a call.
    task_bytes: usize,
    bytes_in_calls: Semaphore,
}

/// Tasks and their containers.
pub(super) type Starts = Vec<(u32, Container)>;

pub(super) fn by_node(starts: Starts) -> impl Iterator<Item = Starts> {
    let mut nodes = BTreeMap::<NodeId, Starts>::new();
    for (task, container) in starts {
        nodes.entry(container.node().clone()).or_default().push((task, container));
    }
    nodes.into_values()
}

impl Launcher {
    pub(super) fn new(spec: Spec, id: ApplicationId) -> anyhow::Result<Self> {
        let open = |_| InputFile::open(Inputs::FILE_NAME.as_ref(), spec.tasks);
        let inputs =
            spec.sweep.inputs.as_ref().map(open).transpose().context("cannot open the tasks' inputs")?;
        let input_bytes = spec.sweep.inputs.as_ref().map_or(0, |inputs| inputs.largest_bytes as usize);
        let task_bytes = spec.launch_bytes() + input_bytes + START_OVERHEAD_BYTES;
        Ok(Self {
            spec,
            id: id.to_string(),
            inputs,
            task_bytes,
            bytes_in_calls: Semaphore::new(MAX_BYTES_IN_CALLS),
        })
    }

    /// `members` has the container of each task, in the order of the tasks.
    pub(super) async fn start_gang(&self, nodes: &Nodes, members: Vec<Container>, restarts: u32) -> Failures {
        let Some(first) = members.first() else { return Vec::new() };
        let port = match nodes.free_port(first).await {
            Ok(port) => Some(port),
            // An agent that has not been upgraded refuses the call, and a gang may not need the port.
            Err(Error::Refused(_)) => None,
            Err(error) => return members.iter().map(|member| (member.id(), error.clone())).collect(),
        };
        let host_of = |member: &Container| member.node().host.trim_matches(['[', ']']).to_owned();
        let meeting = Meeting::new(members.iter().map(host_of).collect(), port, restarts);
        let calls =
            by_node((0..).zip(members).collect()).map(|starts| self.start(nodes, starts, Some(&meeting)));
        join_all(calls).await.concat()
    }

    /// The containers are all on one node.
    pub(super) async fn start(&self, nodes: &Nodes, starts: Starts, meeting: Option<&Meeting>) -> Failures {
        let task_bytes = self.task_bytes + meeting.map_or(0, Meeting::bytes);
        let mut failures = Vec::new();
        for batch in starts.chunks((MAX_CALL_BYTES / task_bytes).max(1)) {
            let bytes = (batch.len() * task_bytes).min(MAX_BYTES_IN_CALLS);
            let _permit = self.bytes_in_calls.acquire_many(bytes as u32).await;
            let mut launches = Vec::new();
            for (task, container) in batch {
                match self.launch(*task, meeting) {
                    Ok(launch) => launches.push((container.clone(), launch)),
                    Err(error) => failures.push((container.id(), error)),
                }
            }
            failures.extend(nodes.start_all(launches).await);
        }
        failures
    }

    fn launch(&self, task: u32, meeting: Option<&Meeting>) -> Result<Launch> {
        let mut launch = self.spec.launch(task);
        launch.set_variable("HEDDLE_APP_ID", &self.id);
        if let Some((inputs, file)) = self.spec.sweep.inputs.as_ref().zip(self.inputs.as_ref()) {
            let values = file
                .values(task)
                .map_err(|error| Error::Setup(format!("the AM cannot read its input: {error}")))?;
            for (name, value) in inputs.names.iter().zip(values) {
                launch.set_variable(name, value);
            }
        }
        if let Some(meeting) = meeting {
            meeting.add_to(&mut launch, task);
        }
        Ok(Launch(launch))
    }
}
