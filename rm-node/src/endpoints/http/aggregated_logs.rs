//! The routes under `/api/v1` that read aggregated logs. The RM that is called reads the store, as itself.

use std::convert::Infallible;
use std::io;
use std::time::{Duration, Instant};

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::{Bytes, Data, Json, Path, Query};
use aggregation::{NodeLogs, Store};
use model::calls::{
    ArchivePosition, LogFrame, LogPosition, RESULT_STREAM_TYPE, ResultFrame, log_stream_type,
};
use model::records::{ApplicationId, ContainerId, NodeId};
use rest::{Api, Failure};
use schema::Format;
use serde::Deserialize;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use utoipa::IntoParams;

use super::caller::HttpCaller;
use crate::service::{AggregatedLogs, FindAggregatedLogs, Service};

/// Each read of the store has a thread of its own. So a store that hangs takes up these, and no others.
static READERS: Semaphore = Semaphore::const_new(32);
const PERMIT_TIMEOUT: Duration = Duration::from_secs(5);
const STORE_TIMEOUT: Duration = Duration::from_secs(30);
/// A caller who takes nothing for this long loses the stream, and can resume it.
const CALLER_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const BATCH_BYTES: usize = 128 << 10;

pub(super) fn routes(api: &mut Api) {
    let summary = "Stream what one node has uploaded of an application's logs, in the frames that `heddle app logs` reads";
    api.get("/apps/{id}/aggregated-logs", "streamAggregatedLogs", summary, stream);
    let summary =
        "List or stream the results that one node has uploaded, in the frames that `heddle app fetch` reads";
    api.get("/apps/{id}/aggregated-results", "streamAggregatedResults", summary, results);
    let summary = "The nodes that have uploaded logs of an application, and that the managers have forgotten";
    api.get("/apps/{id}/forgotten-nodes", "listForgottenNodes", summary, forgotten_nodes);
}

/// Starts `work` on a thread of its own. It gets the store, or the reason why that cannot be opened.
async fn spawn_reader(
    service: &Service,
    work: impl FnOnce(anyhow::Result<Store>) + Send + 'static,
) -> Result<(), Failure> {
    let settings = service.settings.log_aggregation.clone();
    let settings = settings
        .ok_or_else(|| unreadable(format!("{} is not true on this manager", aggregation::ENABLED)))?;
    let permit =
        timeout(PERMIT_TIMEOUT, READERS.acquire()).await.map_err(|_| unreadable("many are being read"))?;
    let thread = std::thread::Builder::new().name("log-reader".to_owned()).spawn(move || {
        let _permit = permit;
        work(Store::open_as_daemon(settings));
    });
    thread.map(drop).map_err(unreadable)
}

pub(super) async fn with_store<T: Send + 'static>(
    service: &Service,
    work: impl FnOnce(&Store) -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let (reply, answer) = oneshot::channel();
    spawn_reader(service, move |store| _ = reply.send(store.and_then(|store| work(&store)))).await?;
    wait_for_store(answer).await
}

async fn wait_for_store<T>(answer: oneshot::Receiver<anyhow::Result<T>>) -> Result<T, Failure> {
    match timeout(STORE_TIMEOUT, answer).await {
        Ok(Ok(result)) => result.map_err(|error| unreadable(format!("{error:#}"))),
        _ => Err(unreadable(format!("their file system has not answered for {STORE_TIMEOUT:?}"))),
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Failure {
    Failure::new(
        StatusCode::BAD_GATEWAY,
        format!("The resource manager cannot read the aggregated logs: {cause}"),
    )
}

async fn forgotten_nodes(
    caller: HttpCaller,
    id: Path<String>,
    service: Data<Service>,
) -> Result<Json<Vec<String>>, Failure> {
    let id: ApplicationId = rest::parse("application id", &id)?;
    let AggregatedLogs { user, known_nodes, .. } = caller.call(FindAggregatedLogs { id, node: None }).await?;
    let nodes = with_store(&service, move |store| store.other_nodes(&user, id, &known_nodes)).await?;
    Ok(Json(nodes.iter().map(NodeId::to_string).collect()))
}

#[derive(Deserialize, IntoParams)]
struct StreamQuery {
    #[param(value_type = String)]
    node: NodeId,
    /// Only this container.
    #[param(value_type = Option<String>)]
    container: Option<ContainerId>,
    /// Where to start in files that the caller has had part of, as a comma list of `CONTAINER.IDENTITY.OFFSET`.
    resume: Option<String>,
}

/// The stream ends with `Complete` if the store has the node's last file, and else with `CaughtUp`.
async fn stream(
    caller: HttpCaller,
    id: Path<String>,
    Query(StreamQuery { node, container, resume }): Query<StreamQuery>,
    service: Data<Service>,
) -> Result<HttpResponse, Failure> {
    let id: ApplicationId = rest::parse("application id", &id)?;
    let resume = LogPosition::split(resume.as_deref().unwrap_or_default()).ok_or_else(|| {
        Failure::bad_request("Invalid resume: give a comma list of CONTAINER.IDENTITY.OFFSET")
    })?;
    let send = move |sender: &mut Sender, logs: &NodeLogs, is_complete| {
        sender.send_logs(logs, container, &resume, is_complete)
    };
    respond(&caller, &service, id, node, &log_stream_type(Format(2)), send).await
}

#[derive(Deserialize, IntoParams)]
struct ResultsQuery {
    #[param(value_type = String)]
    node: NodeId,
    /// The archives to send, as a comma list of `CONTAINER.OFFSET`. Without it, the tasks' runs are listed.
    archives: Option<String>,
}

async fn results(
    caller: HttpCaller,
    id: Path<String>,
    Query(ResultsQuery { node, archives }): Query<ResultsQuery>,
    service: Data<Service>,
) -> Result<HttpResponse, Failure> {
    let id: ApplicationId = rest::parse("application id", &id)?;
    let positions =
        archives.as_deref().map(ArchivePosition::split).transpose().map_err(Failure::bad_request)?;
    let send = move |sender: &mut Sender, logs: &NodeLogs, is_complete| {
        sender.send_results(logs, positions, is_complete)
    };
    respond(&caller, &service, id, node, RESULT_STREAM_TYPE, send).await
}

/// Streams what `send` makes of one node's uploads. It is told whether those are all that the node will upload.
async fn respond(
    caller: &HttpCaller,
    service: &Service,
    id: ApplicationId,
    node: NodeId,
    content_type: &str,
    send: impl FnOnce(&mut Sender, &NodeLogs, bool) -> anyhow::Result<()> + Send + 'static,
) -> Result<HttpResponse, Failure> {
    let uploads = caller.call(FindAggregatedLogs { id, node: Some(node.clone()) }).await?;
    let (opening, opened) = oneshot::channel();
    let (batches, mut body) = mpsc::channel(8);
    let mut sender = Sender { batches, batch: Vec::new() };
    let read = move |store: anyhow::Result<Store>| {
        let store = match store {
            Ok(store) => store,
            Err(error) => return drop(opening.send(Err(error))),
        };
        match store.logs_of(&uploads.user, id, &node) {
            Ok(logs) => {
                let _ = opening.send(Ok(()));
                // The caller notices a stream that lacks its last frame.
                let _ = send(&mut sender, &logs, uploads.are_complete(logs.latest));
            }
            Err(error) => _ = opening.send(Err(error)),
        }
    };
    spawn_reader(service, read).await?;
    wait_for_store(opened).await?;
    let body = futures_util::stream::poll_fn(move |context| body.poll_recv(context));
    Ok(HttpResponse::Ok().content_type(content_type).streaming(body))
}

struct Sender {
    batches: mpsc::Sender<Result<Bytes, Infallible>>,
    batch: Vec<u8>,
}

impl Sender {
    fn send_logs(
        &mut self,
        logs: &NodeLogs,
        container: Option<ContainerId>,
        resume: &[LogPosition],
        is_complete: bool,
    ) -> anyhow::Result<()> {
        logs.stream(container, resume, |frame| self.send(frame))?;
        for reason in logs.damage.iter().cloned() {
            self.send(LogFrame::Lost { source: None, file: None, reason })?;
        }
        self.send(if is_complete { LogFrame::Complete(()) } else { LogFrame::CaughtUp })?;
        Ok(self.flush()?)
    }

    fn send(&mut self, frame: LogFrame) -> io::Result<()> {
        frame.append_to(Format(2), &mut self.batch);
        self.flush_if_full()
    }

    fn send_results(
        &mut self,
        logs: &NodeLogs,
        positions: Option<Vec<ArchivePosition>>,
        is_complete: bool,
    ) -> anyhow::Result<()> {
        let mut send = |frame: ResultFrame| {
            frame.append_to(&mut self.batch);
            self.flush_if_full()
        };
        match positions {
            Some(positions) => logs.stream_archives(&positions, &mut send)?,
            None => logs.task_runs().map(ResultFrame::Run).try_for_each(&mut send)?,
        }
        send(ResultFrame::End { is_complete: is_complete && logs.damage.is_empty() })?;
        Ok(self.flush()?)
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        if self.batch.len() >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    /// It is called from within the store's client, where a thread may not block on a runtime. So it polls.
    fn flush(&mut self) -> io::Result<()> {
        let deadline = Instant::now() + CALLER_TIMEOUT;
        let mut batch = Ok(Bytes::from(std::mem::take(&mut self.batch)));
        loop {
            match self.batches.try_send(batch) {
                Ok(()) => return Ok(()),
                Err(mpsc::error::TrySendError::Full(unsent)) if Instant::now() < deadline => batch = unsent,
                Err(_) => return Err(io::ErrorKind::BrokenPipe.into()),
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
