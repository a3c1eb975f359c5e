//! How `heddle task` talks to a job's AM: one line of JSON each way, on the port that the AM registered.

use std::io;
use std::time::Duration;

use protocol::records::{ApplicationId, ContainerId, ExecutionType, NodeId, TaskSet};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const MAX_ORDER_BYTES: u64 = 4096;
const MAX_ANSWER_BYTES: u64 = 256 << 20;
const MAX_CONNECTIONS: usize = 64;
const TIME_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    List,
    Show(u32),
    Change(u32, Change),
    /// As `Show`, but answered only once no change to the task is under way.
    Await(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Promote,
    Demote,
    Resize { memory_mb: Option<i64>, vcores: Option<i64> },
}

/// All tasks, or the one that an order names. A task in none of these waits for a container.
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

/// The id guards against a port that another job's AM has taken over.
#[derive(Serialize, Deserialize)]
struct Envelope {
    application: ApplicationId,
    order: Order,
}

pub async fn send(host: &str, port: u16, application: ApplicationId, order: Order) -> io::Result<Answer> {
    let exchange = async {
        let mut stream = TcpStream::connect((host, port)).await?;
        write_line(&mut stream, &Envelope { application, order }).await?;
        read_line(&mut stream, MAX_ANSWER_BYTES).await
    };
    timeout(TIME_LIMIT, exchange).await?
}

pub(super) type Mailbox = mpsc::Sender<(Order, oneshot::Sender<Answer>)>;

pub(super) async fn serve(listener: TcpListener, application: ApplicationId, mailbox: Mailbox) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, _)) => {
                connections.spawn(timeout(TIME_LIMIT, answer(stream, application, mailbox.clone())));
            }
            // Most likely out of file descriptors, which takes time to mend.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn answer(mut stream: TcpStream, application: ApplicationId, mailbox: Mailbox) -> io::Result<()> {
    let answer = match read_line::<Envelope>(&mut stream, MAX_ORDER_BYTES).await {
        Ok(envelope) if envelope.application == application => {
            let (reply, answer) = oneshot::channel();
            mailbox.send((envelope.order, reply)).await.map_err(io::Error::other)?;
            answer.await.map_err(io::Error::other)?
        }
        Ok(envelope) => Err(format!("the AM of {} is gone; try again", envelope.application)),
        Err(error) => Err(format!("the job's AM cannot read this request: {error}")),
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
