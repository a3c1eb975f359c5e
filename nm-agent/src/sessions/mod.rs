//! The node's end of `heddle task exec` and `heddle run -i`.
//!
//! ```text
//! caller <== encrypted ==> relay <-- pipes, or a terminal --> a process of the container
//!                            `-- control socket --> keeper, which starts and ends that process
//! ```
//!
//! The agent checks the permit and the container's state, and hands the connection to a relay. That is a process of its
//! own, so a session outlives the agent as its container does.

mod relay;
mod slots;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use exec::{Admitted, Channel, Message, Obstacle};
use model::exec::{SessionAction, SessionRequest};
use model::records::{ContainerPhase, Keyring};
use model::text::shown;
use nm_core::ProcessTree;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use self::relay::Assignment;
pub(crate) use self::relay::{RELAY, serve_as_relay};
use self::slots::Slots;
use crate::mailbox::{AgentHandle, ContainerSummary, Request};
use crate::system::lock;

/// The caller gets its permit within this time, which allows for an election.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a session waits for a task that is about to start, or is suspended.
const START_TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// Anyone can show a false permit, so the log gets at most one such line in this time.
const WARNING_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Sessions {
    slots: Slots,
    last_warning: Mutex<Option<Instant>>,
}

impl Sessions {
    /// Returns when the session has ended. The session goes on if the future is dropped after it has begun.
    pub(crate) async fn serve(
        &self,
        mut socket: TcpStream,
        keys: &Keyring,
        agent: &AgentHandle,
    ) -> io::Result<()> {
        let caller = socket.peer_addr()?;
        let Some(Admitted { request, key }) =
            timeout(HANDSHAKE_TIMEOUT, exec::admit(&mut socket, keys)).await??
        else {
            self.warn_of_false_permit(caller);
            return Ok(());
        };
        let session = format!("the session of {caller} with {}", request.container);
        let ready = wait_for_task(&request, agent)
            .await
            .and_then(|(user, tree)| Ok((self.slots.take(user.clone(), &request.action)?, user, tree)));
        let obstacle = match ready {
            Ok((_slot, user, tree)) => {
                match relay::start(&socket, &Assignment { request, key: key.clone(), tree }).await {
                    Ok(mut relay) => {
                        drop(socket);
                        tracing::info!("{session} of user {} begins", shown(&user));
                        let exit = relay.wait().await?;
                        tracing::info!("{session} {}", relay::describe(exit));
                        return Ok(());
                    }
                    Err(error) => {
                        Obstacle::Other(format!("its node cannot start a process for the session: {error}"))
                    }
                }
            }
            Err(obstacle) => obstacle,
        };
        tracing::info!(?obstacle, "{session} was refused");
        Channel::of_node(socket, &key).send_now(&Message::Answer(Err(obstacle))).await
    }

    fn warn_of_false_permit(&self, caller: SocketAddr) {
        let mut last = lock(&self.last_warning);
        if last.is_none_or(|last| last.elapsed() >= WARNING_PAUSE) {
            *last = Some(Instant::now());
            tracing::warn!("{caller} has asked for a session that no resource manager has permitted");
        }
    }
}

/// Returns the task's user and processes.
async fn wait_for_task(
    request: &SessionRequest,
    agent: &AgentHandle,
) -> Result<(Arc<str>, ProcessTree), Obstacle> {
    let began = Instant::now();
    loop {
        let container = agent.ask(|reply| Request::Container(request.container, reply)).await;
        match readiness(container, &request.action) {
            Err(Obstacle::NotStarted | Obstacle::Suspended) if began.elapsed() < START_TIMEOUT => {
                sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
            }
            settled => return settled,
        }
    }
}

fn readiness(
    container: Option<ContainerSummary>,
    action: &SessionAction,
) -> Result<(Arc<str>, ProcessTree), Obstacle> {
    // The RM grants a container before its AM sends it to the node.
    let ContainerSummary { user, status, location, .. } = container.ok_or(Obstacle::NotStarted)?;
    let is_suspended = match status.phase {
        ContainerPhase::Scheduled => return Err(Obstacle::NotStarted),
        ContainerPhase::Completing | ContainerPhase::Done => return Err(Obstacle::TaskEnded),
        ContainerPhase::Paused => true,
        ContainerPhase::Running => status.memory.is_some_and(|memory| memory.held_at_limit),
    };
    // A new process would be frozen as it joined the cgroup.
    if is_suspended && *action != SessionAction::Attach {
        return Err(Obstacle::Suspended);
    }
    let tree = location.map(|location| location.tree).filter(|tree| tree.root.is_some());
    Ok((user, tree.ok_or(Obstacle::NotStarted)?))
}

#[cfg(test)]
mod tests {
    use model::exec::StandardInput;
    use model::records::{ApplicationId, ContainerStatus, ExecutionType, ExitStatus, MemoryUse, Resources};
    use nm_core::{Process, RunLocation};

    use super::*;

    #[test]
    fn a_command_needs_a_task_that_runs_and_input_may_wait_in_a_suspended_one() {
        use ContainerPhase::{Completing, Done, Paused, Running, Scheduled};
        use Obstacle::{NotStarted, Suspended, TaskEnded};
        let exec = SessionAction::Exec { command: vec![b"ls".to_vec()], input: StandardInput::Null };
        assert_eq!(readiness(None, &exec), Err(NotStarted));
        for (phase, held_at_limit, expected) in [
            (Scheduled, false, [Some(NotStarted), Some(NotStarted)]),
            (Running, false, [None, None]),
            (Running, true, [Some(Suspended), None]),
            (Paused, false, [Some(Suspended), None]),
            (Completing, false, [Some(TaskEnded), Some(TaskEnded)]),
            (Done, false, [Some(TaskEnded), Some(TaskEnded)]),
        ] {
            let obstacle = |action| {
                let status = ContainerStatus {
                    id: ApplicationId::new(1, 1).attempt(1).container(2),
                    phase,
                    exit: ExitStatus::INVALID,
                    diagnostics: String::new(),
                    size: Resources::new(256, 1),
                    execution: ExecutionType::Guaranteed,
                    memory: Some(MemoryUse { held_at_limit, ..MemoryUse::default() }),
                };
                let tree = ProcessTree { root: Some(Process::default()), ..ProcessTree::default() };
                let location = Some(RunLocation { tree, ..RunLocation::default() });
                readiness(
                    Some(ContainerSummary { user: "ann".into(), status, stage: None, location }),
                    action,
                )
                .err()
            };
            assert_eq!([obstacle(&exec), obstacle(&SessionAction::Attach)], expected, "{phase}");
        }
    }
}
