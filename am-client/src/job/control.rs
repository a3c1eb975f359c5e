//! How `heddle task` talks to a job's AM, in lines of JSON on the port that the AM registered.
//!
//! The AM greets each connection with a challenge. The caller has an RM sign that and its order, sends the order
//! with a proof of the resulting permit, and gets one encrypted answer. So only the RM decides who may control a
//! job, and who may see its tasks.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use hadoop::job_key::JobKey;
use model::api::PermitRequest;
use model::records::{ApplicationId, ContainerId, ExecutionType, NodeId, TaskSet};
use schema::{DroppedBefore, VariantSince};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::answer_key::AnswerKey;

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
    /// Ends the task for good. The answer lists it as running if it is still in its grace time.
    Kill(#[serde(with = "VariantSince::<2>")] u32),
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
    /// The tasks that the job runs, unless those are all below `tasks`.
    #[serde(default, with = "DroppedBefore::<2>")]
    pub indexes: Option<TaskSet>,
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
    /// False for an AM that release 0.1.0 started, which may outlast the upgrade.
    #[serde(default, with = "DroppedBefore::<2>")]
    encrypts: bool,
}

#[derive(Serialize, Deserialize)]
struct SignedOrder {
    /// A [`TaskOrder`] in JSON, exactly as it was signed.
    order: String,
    /// The proof of the permit. The permit itself gets an answer in clear.
    permit: String,
}

/// A connection that waits for the permit for its order.
pub struct OrderConnection {
    stream: TcpStream,
    is_encrypted: bool,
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
            Ok(Self { stream, is_encrypted: greeting.encrypts, permit_request })
        };
        timeout(TIME_LIMIT, opening).await?
    }

    pub async fn send(mut self, permit: String) -> io::Result<Answer> {
        let key = self.is_encrypted.then(|| AnswerKey::from_permit(&permit));
        let permit = key.as_ref().map_or(permit, AnswerKey::proof);
        let exchange = async {
            write_line(&mut self.stream, &SignedOrder { order: self.permit_request.order, permit }).await?;
            match key {
                Some(key) => read_encrypted_answer(&mut self.stream, key).await,
                None => read_line(&mut self.stream, MAX_ANSWER_BYTES).await,
            }
        };
        timeout(TIME_LIMIT, exchange).await?
    }
}

async fn read_encrypted_answer(stream: &mut TcpStream, key: AnswerKey) -> io::Result<Answer> {
    /// An AM that does not accept the proof shares no key with the caller, so it refuses in clear.
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Reply {
        Encrypted(String),
        Refused {
            #[serde(rename = "Err")]
            reason: String,
        },
    }
    match read_line(stream, MAX_ANSWER_BYTES).await? {
        Reply::Encrypted(text) => {
            let answer =
                key.decrypt(&text).ok_or_else(|| io::Error::other("its answer was changed on the way"))?;
            Ok(serde_json::from_slice(&answer)?)
        }
        Reply::Refused { reason } => Ok(Err(reason)),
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
    let greeting = ControlGreeting { application: id, challenge: JobKey::new_challenge(), encrypts: true };
    write_line(&mut stream, &greeting).await?;
    let signed = read_line(&mut stream, MAX_ORDER_BYTES).await;
    let (order, answer_key) = match signed.and_then(|signed| check_permit(&signed, &key, &greeting.challenge))
    {
        Ok(permitted) => permitted,
        Err(error) => {
            let refusal: Answer = Err(format!("the job's AM refuses this request: {error}"));
            return write_line(&mut stream, &refusal).await;
        }
    };
    let (reply, answer) = oneshot::channel();
    orders.send((order, reply)).await.map_err(io::Error::other)?;
    let answer = answer.await.map_err(io::Error::other)?;
    match answer_key {
        Some(key) => write_line(&mut stream, &key.encrypt(serde_json::to_vec(&answer)?)).await,
        None => write_line(&mut stream, &answer).await,
    }
}

/// Returns the order, and the key for its answer if the caller has kept the permit secret.
fn check_permit(
    SignedOrder { order, permit }: &SignedOrder,
    key: &JobKey,
    challenge: &str,
) -> io::Result<(TaskOrder, Option<AnswerKey>)> {
    let answer_key = AnswerKey::from_permit(&key.permit(challenge, order));
    let is_proof = answer_key.is_proven_by(permit);
    if !is_proof && !key.accepts(permit, challenge, order) {
        return Err(io::Error::other("no resource manager has permitted it"));
    }
    Ok((serde_json::from_str(order)?, is_proof.then_some(answer_key)))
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
    use hadoop::token::Credentials;
    use job::Spec;

    use super::*;

    const JOB: ApplicationId = ApplicationId { cluster_timestamp: 1, number: 1 };
    const TASKS: u32 = 123_456_789;

    fn new_key() -> JobKey {
        let mut credentials = Credentials::default();
        JobKey::add_new_to(&mut credentials);
        JobKey::find_in(&credentials).unwrap()
    }

    /// Lists a job's tasks through a relay, which may change the AM's answer. Also returns the permit,
    /// and all that the relay saw.
    async fn list_through_relay(
        own_key: JobKey,
        signer: JobKey,
        change: fn(String) -> String,
    ) -> (io::Result<Answer>, String, String) {
        let master = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (master_address, port) = (master.local_addr().unwrap(), relay.local_addr().unwrap().port());
        let (sender, mut orders) = mpsc::channel(1);
        tokio::spawn(serve(master, JOB, own_key, sender));
        tokio::spawn(async move {
            while let Some((_, reply)) = orders.recv().await {
                reply.send(Ok(Listing { tasks: TASKS, ..Listing::default() })).unwrap();
            }
        });
        let seen = tokio::spawn(async move {
            let mut caller = BufReader::new(relay.accept().await.unwrap().0);
            let mut master = BufReader::new(TcpStream::connect(master_address).await.unwrap());
            let [mut greeting, mut order, mut answer] = [const { String::new() }; 3];
            master.read_line(&mut greeting).await.unwrap();
            caller.write_all(greeting.as_bytes()).await.unwrap();
            caller.read_line(&mut order).await.unwrap();
            master.write_all(order.as_bytes()).await.unwrap();
            master.read_line(&mut answer).await.unwrap();
            caller.write_all(change(answer.clone()).as_bytes()).await.unwrap();
            greeting + &order + &answer
        });
        let connection = OrderConnection::open("127.0.0.1", port, JOB, TaskOrder::List).await.unwrap();
        let permit = signer.permit(&connection.permit_request.challenge, &connection.permit_request.order);
        (connection.send(permit.clone()).await, permit, seen.await.unwrap())
    }

    #[tokio::test]
    async fn the_network_sees_neither_the_permit_nor_the_tasks() {
        let key = new_key();
        let (answer, permit, seen) = list_through_relay(key.clone(), key, |answer| answer).await;
        assert_eq!(answer.unwrap().unwrap().tasks, TASKS);
        assert!(!seen.contains(&permit) && !seen.contains(&TASKS.to_string()), "{seen}");
    }

    #[tokio::test]
    async fn an_answer_that_was_changed_or_replaced_is_refused() {
        let key = new_key();
        let changed = |answer: String| answer.replacen('"', "\"AAAA", 1);
        let in_clear = |_| serde_json::to_string(&Answer::Ok(Listing::default())).unwrap() + "\n";
        for change in [changed, in_clear] {
            let (answer, ..) = list_through_relay(key.clone(), key.clone(), change).await;
            assert!(answer.is_err(), "{answer:?}");
        }
    }

    #[tokio::test]
    async fn the_permit_of_another_job_gets_a_refusal() {
        let (answer, ..) = list_through_relay(new_key(), new_key(), |answer| answer).await;
        assert!(answer.unwrap().unwrap_err().contains("no resource manager has permitted it"));
    }

    /// A job's AM may be of an earlier release than the command that started it or talks to it.
    #[test]
    fn a_jobs_description_and_orders_keep_the_layout_of_each_format() {
        support::assert_layouts("job.layout", |layout| {
            layout.add::<(Spec, ControlGreeting, SignedOrder, TaskOrder, Answer)>()
        });
    }
}
