//! Reads an application's logs from one node, through restarts of its agent and broken connections.

use std::io::{BufReader, Read};
use std::sync::Arc;
use std::time::Duration;

use model::calls::{ApiError, LogFrame, LogPosition, log_stream_format};
use model::records::{ApplicationId, NodeId, NodeState};
use model::text::shown;
use schema::Format;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::event::{LogEvent, Loss, NodeEvent};
use super::pieces::Pieces;
use crate::cluster::Cluster;
use crate::cluster::http::Target;

enum Failure {
    /// A later try may do better.
    NoAnswer(String),
    Refused(String),
}

/// A running agent sends a frame every few seconds.
const SILENCE_LIMIT: Duration = Duration::from_secs(15);
/// How long the end of a stream may come before or after the end of the application.
const GRACE: Duration = Duration::from_secs(1);
/// How long a stream may outlast the application while a task that is being stopped can still print.
const GRACE_FOR_TASKS: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A shorter wait for a node is not reported.
const QUIET_WAIT: Duration = Duration::from_secs(2);
/// A node that has left the cluster has this long to return, because its agent may only be restarting.
const RETURN_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_QUEUED_FRAMES: usize = 16;

/// Tells a feed to stop following, because the application has ended or only the present output is wanted.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub(super) time: Instant,
    /// How long to wait for a node that does not answer, as long as the managers count it as live.
    pub(super) timeout: Duration,
}

/// What the managers last reported about a node.
pub(super) struct KnownNode {
    /// The node's web address, which can change when its agent restarts.
    pub(super) web: String,
    /// The node's state, if the node has left the cluster.
    pub(super) departure: Option<NodeState>,
}

pub(super) struct Feed<E> {
    pub(super) cluster: Cluster,
    pub(super) application: ApplicationId,
    pub(super) node: NodeId,
    pub(super) known: watch::Receiver<KnownNode>,
    /// Asks the reader to update `known`.
    pub(super) node_update_request: Arc<Notify>,
    /// The route on the node, with the query that selects containers.
    pub(super) path: String,
    pub(super) pieces: Pieces,
    pub(super) events: mpsc::Sender<E>,
    pub(super) end: watch::Receiver<Option<End>>,
    /// Once this is true, the feed does not wait for a node that does not answer.
    pub(super) has_all_output: watch::Receiver<bool>,
    /// Tells the reader that an AM's container has ended, so the application's report is about to change.
    pub(super) master_ended: Arc<Notify>,
    pub(super) outage: Option<Outage>,
    /// Whether the node was live while the reader ran. It then gets [`RETURN_TIMEOUT`] even if it has left the cluster.
    pub(super) may_return: bool,
}

/// A period in which the node has sent nothing new.
pub(super) struct Outage {
    since: Instant,
    is_announced: bool,
}

impl<E: From<LogEvent>> Feed<E> {
    /// Delivers all of the node's output, or else a loss that says why some is missing.
    pub(super) async fn run(mut self) {
        let failure = self.read_all().await.err();
        let mut events = self.pieces.finish();
        events.extend(failure.map(|reason| NodeEvent::Lost(Loss { source: None, file: None, reason })));
        for event in events {
            let _ = self.events.send(LogEvent::FromNode(self.node.clone(), event).into()).await;
        }
    }

    async fn read_all(&mut self) -> Result<(), String> {
        while !self.events.is_closed() {
            let follow = self.end.borrow().is_none();
            match self.read(follow).await {
                Ok(()) if !follow => break,
                // If the application goes on, the node may get more of its containers, so the feed connects again.
                Ok(()) if timeout(GRACE, self.end.wait_for(Option::is_some)).await.is_ok() => break,
                Ok(()) => {}
                Err(Failure::Refused(why)) => return Err(why),
                Err(Failure::NoAnswer(why)) => self.wait_for_node(&why, follow).await?,
            }
        }
        Ok(())
    }

    /// Pauses before the next try, or gives up. While the application runs, it never gives up.
    async fn wait_for_node(&mut self, why: &str, was_following: bool) -> Result<(), String> {
        let now = Instant::now();
        let outage = self.outage.get_or_insert(Outage { since: now, is_announced: false });
        let end = *self.end.borrow();
        let Some(end) = end else {
            sleep(RETRY_PAUSE).await;
            return Ok(());
        };
        if was_following {
            return Ok(());
        }
        if *self.has_all_output.borrow() {
            return Err(why.to_owned());
        }
        let departure = self.known.borrow().departure;
        if let Some(state) = departure.filter(|_| !self.may_return || now - outage.since >= RETURN_TIMEOUT) {
            return Err(format!("it is {state}, and does not answer: {why}"));
        }
        let waited = now - outage.since.max(end.time);
        if waited >= end.timeout {
            return Err(format!("it has not answered for {} seconds: {why}", waited.as_secs()));
        }
        if waited >= QUIET_WAIT && !outage.is_announced {
            outage.is_announced = true;
            let event = LogEvent::WaitingForNode { node: self.node.clone(), reason: why.to_owned() };
            let _ = self.events.send(event.into()).await;
        }
        self.node_update_request.notify_one();
        sleep(RETRY_PAUSE).await;
        Ok(())
    }

    async fn target(&mut self, follow: bool) -> Target {
        let web = self.known.borrow().web.clone();
        let target = self.cluster.log_target(self.application, &web, &self.path).await;
        let positions = LogPosition::join(&self.pieces.reconnect());
        target
            .with("format", &Format::NEWEST.to_string())
            .with("follow", &follow.to_string())
            .with("resume", &positions)
    }

    /// Reads one stream. Succeeds only if the stream was complete, or if nobody receives the events any more.
    async fn read(&mut self, follow: bool) -> Result<(), Failure> {
        let target = self.target(follow).await;
        let (sender, mut frames) = mpsc::channel(MAX_QUEUED_FRAMES);
        // The read blocks for as long as the node is silent and cannot be cancelled, so it gets a thread of its own.
        let reader = std::thread::Builder::new().spawn(move || {
            if let Err(failure) = download(&target, |frame| sender.blocking_send(Ok(frame)).is_ok()) {
                let _ = sender.blocking_send(Err(failure));
            }
        });
        reader.map_err(|error| Failure::NoAnswer(error.to_string()))?;
        let no_answer = |why: &str| Failure::NoAnswer(why.to_owned());
        loop {
            let overdue = async {
                let end = self.end.wait_for(Option::is_some).await.ok().and_then(|end| *end);
                let grace = if self.pieces.has_unfinished_task() { GRACE_FOR_TASKS } else { GRACE };
                sleep_until(end.map_or_else(Instant::now, |end| end.time + grace)).await;
            };
            let frame = tokio::select! {
                biased;
                frame = frames.recv() => frame.ok_or_else(|| no_answer("its stream of logs broke off"))??,
                () = overdue, if follow => return Err(no_answer("the stream outlasts the application")),
                () = sleep(SILENCE_LIMIT) => return Err(no_answer(&format!("silent for {SILENCE_LIMIT:?}"))),
            };
            self.may_return = true;
            match &frame {
                LogFrame::Complete(()) => return Ok(()),
                LogFrame::CaughtUp if !follow => return Ok(()),
                LogFrame::CaughtUp => self.outage = None,
                LogFrame::Ended { source, .. } if source.is_master => self.master_ended.notify_one(),
                _ => {}
            }
            for event in self.pieces.take(frame) {
                if !matches!(event, NodeEvent::Lost(_)) {
                    self.outage = None;
                }
                if self.events.send(LogEvent::FromNode(self.node.clone(), event).into()).await.is_err() {
                    return Ok(());
                }
            }
        }
    }
}

/// Blocks until the stream ends, or `deliver` returns false.
fn download(target: &Target, deliver: impl Fn(LogFrame) -> bool) -> Result<(), Failure> {
    let response = target.open("GET", None, None).map_err(|error| Failure::NoAnswer(error.to_string()))?;
    let status = response.status();
    let format = response.body().mime_type().and_then(log_stream_format);
    let mut body = BufReader::new(response.into_body().into_reader());
    if !status.is_success() {
        let mut text = String::new();
        let _ = body.take(4096).read_to_string(&mut text);
        let why = match serde_json::from_str(&text) {
            Ok(ApiError { error, .. }) => error,
            Err(_) => format!("HTTP {status} {}", shown(text.trim())),
        };
        return Err(if status.is_server_error() { Failure::NoAnswer(why) } else { Failure::Refused(why) });
    }
    let format = format.ok_or_else(|| Failure::NoAnswer("its reply is not a stream of logs".to_owned()))?;
    loop {
        let frame =
            LogFrame::read_from(format, &mut body).map_err(|error| Failure::NoAnswer(error.to_string()))?;
        let Some(frame) = frame else { return Ok(()) };
        if !deliver(frame) {
            return Ok(());
        }
    }
}
