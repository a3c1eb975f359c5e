//! Sessions with the running tasks of a `heddle run` job: a command beside a task, or the task's own standard input.

mod copying;

use std::io::{self, ErrorKind};
use std::time::Duration;

use am_client::job::control::TaskOrder;
use anyhow::{Context, Result, anyhow, bail};
use exec::{Channel, Message};
pub use exec::{Ending, Obstacle};
use job::APPLICATION_KIND;
use model::calls::{GetApplicationReport, GetContainers};
use model::exec::{SessionAction, SessionPermit, SessionPermitRequest, SessionRequest};
use model::records::{ApplicationId, ApplicationState, ContainerId, NodeId};
use model::text::escaped;
use tokio::net::TcpStream;
use tokio::time::timeout;

pub use self::copying::{Closing, Fault, Session, Streams};
use crate::cluster::Cluster;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// This is longer than a node waits for the task to start and for its keeper to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// The container that a task has been given. The task may not have started in it yet.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskContainer {
    pub task: u32,
    pub id: ContainerId,
    pub node: NodeId,
}

/// The connection to a task's node failed before the node had answered. Another try may do better.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NodeUnreachable(String);

impl Cluster {
    /// The containers that a job's tasks have now. Only the RMs are asked, so this works while the job has no AM.
    pub async fn task_containers(&self, id: ApplicationId) -> Result<Vec<TaskContainer>> {
        let report = self.call(&GetApplicationReport { id }).await?;
        let is_live = matches!(report.state, ApplicationState::Accepted | ApplicationState::Running);
        // The report for those who may not view an application names no attempt.
        if report.kind != APPLICATION_KIND || !is_live || report.attempt.number <= 0 {
            return Ok(Vec::new());
        }
        let containers = self.call(&GetContainers { attempt: report.attempt }).await?;
        let of_tasks = containers.into_iter().map(|report| report.container).filter_map(|container| {
            Some(TaskContainer { task: container.task?, id: container.id, node: container.node })
        });
        Ok(of_tasks.collect())
    }

    /// The error says why a task has no container.
    pub async fn task_container(&self, id: ApplicationId, task: u32) -> Result<TaskContainer> {
        if let Some(found) = self.task_containers(id).await?.into_iter().find(|found| found.task == task) {
            return Ok(found);
        }
        let running = self.send_order(id, TaskOrder::Show(task)).await?.running.pop();
        let running = running.with_context(|| format!("task {task} is not running"))?;
        Ok(TaskContainer { task, id: running.container, node: running.node })
    }

    /// Has an RM permit the action, and asks it of the container's node. The inner error is that node's refusal.
    pub async fn open_session(
        &self,
        container: &TaskContainer,
        action: SessionAction,
    ) -> Result<Result<Session, Obstacle>> {
        action.check().map_err(anyhow::Error::msg)?;
        let node = &container.node;
        let unreachable = |error: io::Error| {
            NodeUnreachable(format!(
                "the node {node}, which runs task {}, does not answer: {error}",
                container.task
            ))
        };
        let (mut socket, challenge) = match within(CONNECT_TIMEOUT, connect(node)).await {
            Err(error) if error.kind() == ErrorKind::InvalidData => bail!(
                "the node {node} takes no sessions. If its agent is of an earlier release, upgrade every manager and \
                 agent, and then run `heddle upgrade finish`"
            ),
            connected => connected.map_err(|error| {
                let NodeUnreachable(text) = unreachable(error);
                NodeUnreachable(format!(
                    "{text}. Check that its agent runs, and that no firewall keeps this host from its port {}",
                    node.port
                ))
            })?,
        };
        let body =
            SessionPermitRequest { challenge, request: SessionRequest { container: container.id, action } };
        let permit: SessionPermit = self.request("POST", "/api/v1/session-permits", Some(&body)).await?;
        let verdict = within(CONNECT_TIMEOUT, exec::ask(&mut socket, &permit, &body.request)).await;
        verdict.map_err(unreachable)?.map_err(|why| anyhow!("the node {node} refuses: {}", escaped(&why)))?;
        let channel = Channel::of_caller(socket, &permit.key);
        match within(ANSWER_TIMEOUT, channel.receive()).await.map_err(unreachable)? {
            Message::Answer(answer) => Ok(answer.map(|()| Session::new(channel, node.clone()))),
            _ => bail!("the node {node} does not answer as Heddle does"),
        }
    }
}

async fn connect(node: &NodeId) -> io::Result<(TcpStream, [u8; 16])> {
    let mut socket = TcpStream::connect((node.host.trim_matches(['[', ']']), node.port)).await?;
    hadoop::security::set_options(&socket)?;
    let challenge = exec::greet(&mut socket).await?;
    Ok((socket, challenge))
}

async fn within<T>(limit: Duration, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, step).await.map_err(|_| io::Error::other(format!("silent for {limit:?}")))?
}
