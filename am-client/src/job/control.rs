//! How `heddle task` talks to a job's AM, in lines of JSON on the port that the AM registered.
//!
//! The AM greets each connection with a challenge. The caller has an RM sign that and its order, sends the order
//! with the resulting permit, and gets one answer. So only the RM decides who may control a job.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use hadoop::job_key::JobKey;
use model::api::PermitRequest;
use model::records::{ApplicationId, ContainerId, ExecutionType, NodeId, TaskSet};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const MAX_ORDER_BYTES: u64 = 4096;
const MAX_ANSWER_BYTES: u64 = 256 << 20;
const MAX_CONNECTIONS: usize = 64;
const TIME_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskOrder {
    List,
    Show(u32),
    Change(u32, TaskChange),
    /// Like `Show`, but the answer waits until no change to the task is in progress.
    Await(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskChange {
    Promote,
    Demote,
    Resize { memory_mb: Option<i64>, vcores: Option<i64> },
}

/// The state of all tasks, or of the one that an order names. A task that is not listed waits for a container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub tasks: u32,
    pub running: Vec<RunningTask>,
    pub succeeded: TaskSet,
    pub failed: TaskSet,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunningTask {
    pub task: u32,
    pub container: ContainerId,
    pub node: NodeId,
    pub memory_mb: i64,
    pub vcores: i64,
    pub execution: ExecutionType,
    pub seconds: u64,
    /// A change that has not reached the node yet.
    pub pending: Option<String>,
    /// Why the last change failed.
    pub refusal: Option<String>,
}

pub type Answer = Result<Listing, String>;

#[derive(Serialize, Deserialize)]
struct ControlGreeting {
    application: ApplicationId,
    challenge: String,
}

#[derive(Serialize, Deserialize)]
struct SignedOrder {
    /// A [`TaskOrder`] in JSON, exactly as it was signed.
    order: String,
    permit: String,
}

/// A connection that waits for the permit for its order.
pub struct OrderConnection {
    stream: TcpStream,
    pub permit_request: PermitRequest,
}

impl OrderConnection {
    pub async fn open(host: &str, port: u16, id: ApplicationId, order: TaskOrder) -> io::Result<Self> {
        let opening = async {
            let mut stream = TcpStream::connect((host.trim_matches(['[', ']']), port)).await?;
            let greeting: ControlGreeting = read_line(&mut stream, MAX_ORDER_BYTES).await?;
            if greeting.application != id {
                return Err(io::Error::other("another job's AM has taken over the port"));
            }
            let permit_request =
                PermitRequest { challenge: greeting.challenge, order: serde_json::to_string(&order)? };
            Ok(Self { stream, permit_request })
        };
        timeout(TIME_LIMIT, opening).await?
    }

    pub async fn send(mut self, permit: String) -> io::Result<Answer> {
        let exchange = async {
            write_line(&mut self.stream, &SignedOrder { order: self.permit_request.order, permit }).await?;
            read_line(&mut self.stream, MAX_ANSWER_BYTES).await
        };
        timeout(TIME_LIMIT, exchange).await?
    }
}

type OrderSender = mpsc::Sender<(TaskOrder, oneshot::Sender<Answer>)>;

pub(super) async fn serve(listener: TcpListener, id: ApplicationId, key: JobKey, orders: OrderSender) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // The process is most likely out of file descriptors, so an immediate retry would fail too.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // The oldest connection is closed, so that idle connections cannot lock the job's owner out.
        // A caller whose connection is closed repeats its order.
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let connection = answer(stream, id, key.clone(), orders.clone());
        connections.push_back(tokio::spawn(timeout(TIME_LIMIT, connection)));
    }
}

async fn answer(
    mut stream: TcpStream,
    id: ApplicationId,
    key: JobKey,
    orders: OrderSender,
) -> io::Result<()> {
    let greeting = ControlGreeting { application: id, challenge: JobKey::new_challenge() };
    write_line(&mut stream, &greeting).await?;
    let order = read_line(&mut stream, MAX_ORDER_BYTES).await.and_then(|SignedOrder { order, permit }| {
        if !key.accepts(&permit, &greeting.challenge, &order) {
            return Err(io::Error::other("no resource manager has permitted it"));
        }
        Ok(serde_json::from_str(&order)?)
    });
    let answer = match order {
        Ok(order) => {
            let (reply, answer) = oneshot::channel();
            orders.send((order, reply)).await.map_err(io::Error::other)?;
            answer.await.map_err(io::Error::other)?
        }
        Err(error) => Err(format!("the job's AM refuses this request: {error}")),
    };
    write_line(&mut stream, &answer).await
}

async fn write_line(stream: &mut TcpStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line).await
}

async fn read_line<T: DeserializeOwned>(stream: &mut TcpStream, limit: u64) -> io::Result<T> {
    let mut line = Vec::new();
    BufReader::new(stream.take(limit)).read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::spec::Spec;

    /// A job's AM may be of an earlier release than the command that started it or talks to it.
    #[test]
    fn a_jobs_description_and_orders_keep_the_layout_of_each_format() {
        support::assert_layouts("job.layout", |layout| {
            layout.add::<(Spec, ControlGreeting, SignedOrder, TaskOrder, Answer)>()
        });
    }
}
