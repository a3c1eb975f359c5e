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

use super::pieces::{Event, Loss, Pieces};
use super::printer::Item;
use crate::cluster::Cluster;
use crate::cluster::http::Target;
use crate::units;

enum Failure {
    /// A later try may do better.
    NoAnswer(String),
    Refused(String),
}

/// A living agent says something every few seconds.
const SILENCE_LIMIT: Duration = Duration::from_secs(15);
/// How far apart the end of the application and the end of its stream may be.
const GRACE: Duration = Duration::from_secs(1);
/// The same, while a task that is being stopped may still print.
const GRACE_FOR_TASKS: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A shorter wait for a node is not mentioned.
const QUIET_WAIT: Duration = Duration::from_secs(2);
/// A node that has left the cluster has this long to return, since its agent may only be restarting.
const RETURN_PATIENCE: Duration = Duration::from_secs(15);
const FRAMES_AHEAD: usize = 16;

/// The application has ended, or only what the nodes hold now is wanted.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub(super) time: Instant,
    /// How long to wait for a node that does not answer, if the managers still count on it.
    pub(super) patience: Duration,
}

/// What the managers last said of a node.
pub(super) struct Standing {
    /// It can change when the agent restarts.
    pub(super) web: String,
    /// The node's state, if they have given up on it.
    pub(super) departure: Option<NodeState>,
}

pub(super) struct Feed {
    pub(super) cluster: Cluster,
    pub(super) application: ApplicationId,
    pub(super) node: NodeId,
    pub(super) standing: watch::Receiver<Standing>,
    /// Rung to have the standing brought up to date.
    pub(super) inquiry: Arc<Notify>,
    /// With the query that selects containers.
    pub(super) path: String,
    pub(super) pieces: Pieces,
    pub(super) printer: mpsc::Sender<Item>,
    pub(super) end: watch::Receiver<Option<End>>,
    /// Every task of a job has come whole, so a node that does not answer has nothing that is needed.
    pub(super) is_whole: watch::Receiver<bool>,
    /// Rung when an AM's container ends, since the application's report is then about to change.
    pub(super) bell: Arc<Notify>,
    pub(super) outage: Option<Outage>,
    /// The node was there while this command ran, so it gets [`RETURN_PATIENCE`] even if it has left the cluster.
    pub(super) may_return: bool,
}

/// A time in which the node has given nothing new.
pub(super) struct Outage {
    since: Instant,
    is_announced: bool,
}

impl Feed {
    /// Returns when all of the node's output has gone to the printer, or else the reason why not.
    pub(super) async fn run(mut self) {
        let failure = self.read_all().await.err();
        let mut events = self.pieces.finish();
        events.extend(failure.map(|reason| Event::Lost(Loss { source: None, file: None, reason })));
        for event in events {
            let _ = self.printer.send(Item::Event(self.node.clone(), event)).await;
        }
    }

    async fn read_all(&mut self) -> Result<(), String> {
        while !self.printer.is_closed() {
            let follow = self.end.borrow().is_none();
            match self.read(follow).await {
                Ok(()) if !follow => break,
                // Should the application go on, the node may be given more of its containers.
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
        if *self.is_whole.borrow() {
            return Err(why.to_owned());
        }
        let departure = self.standing.borrow().departure;
        if let Some(state) = departure.filter(|_| !self.may_return || now - outage.since >= RETURN_PATIENCE) {
            return Err(format!("it is {state}, and does not answer: {why}"));
        }
        let waited = now - outage.since.max(end.time);
        if waited >= end.patience {
            return Err(format!("it has not answered for {}: {why}", units::time(waited)));
        }
        if waited >= QUIET_WAIT && !outage.is_announced {
            outage.is_announced = true;
            let text = format!("heddle: waiting for node {}, which holds output: {why}", self.node);
            let _ = self.printer.send(Item::Note(text)).await;
        }
        self.inquiry.notify_one();
        sleep(RETRY_PAUSE).await;
        Ok(())
    }

    fn target(&mut self, follow: bool) -> Target {
        let target = self.cluster.log_target(self.application, &self.standing.borrow().web, &self.path);
        let positions = LogPosition::join(&self.pieces.reconnect());
        target
            .with("format", &Format::NEWEST.to_string())
            .with("follow", &follow.to_string())
            .with("resume", &positions)
    }

    /// Succeeds only if the stream was complete, or nobody reads the output any more.
    async fn read(&mut self, follow: bool) -> Result<(), Failure> {
        let target = self.target(follow);
        let (sender, mut frames) = mpsc::channel(FRAMES_AHEAD);
        // The read blocks for as long as the node is silent, so it can only be abandoned.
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
                let grace = if self.pieces.awaits_a_task() { GRACE_FOR_TASKS } else { GRACE };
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
                LogFrame::Ended { source, .. } if source.is_master => self.bell.notify_one(),
                _ => {}
            }
            for event in self.pieces.take(frame) {
                if !matches!(event, Event::Lost(_)) {
                    self.outage = None;
                }
                if self.printer.send(Item::Event(self.node.clone(), event)).await.is_err() {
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
    let format = format.ok_or_else(|| Failure::NoAnswer("its reply is no stream of logs".to_owned()))?;
    while LogFrame::read_from(format, &mut body)
        .map_err(|error| Failure::NoAnswer(error.to_string()))?
        .is_some_and(&deliver)
    {}
    Ok(())
}
