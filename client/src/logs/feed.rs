//! Reads an application's logs from one node, through restarts of its agent and broken connections.

use std::sync::Arc;
use std::time::Duration;

use model::calls::{LogFrame, LogPosition, log_stream_format};
use model::records::{ApplicationId, NodeId, NodeState};
use schema::Format;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::download::{self, Failure};
use super::event::{LogEvent, Loss, NodeEvent};
use super::pieces::Pieces;
use super::uploads::Uploads;
use crate::cluster::Cluster;
use crate::cluster::http::Target;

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
    /// Present if the application's logs are aggregated.
    pub(super) uploads: Option<Uploads>,
}

/// A period in which the node has sent nothing new.
pub(super) struct Outage {
    since: Instant,
    is_announced: bool,
    /// Whether the node's uploads have been read during it.
    has_tried: bool,
    has_tried_since_end: bool,
}

impl Outage {
    fn new() -> Self {
        Self { since: Instant::now(), is_announced: false, has_tried: false, has_tried_since_end: false }
    }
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
        if self.known.borrow().web.is_empty() && self.uploads.is_some() {
            return self.complete_from_uploads("the managers have forgotten it".to_owned()).await;
        }
        while !self.events.is_closed() {
            let follow = self.end.borrow().is_none();
            match self.read(follow).await {
                Ok(()) if !follow => break,
                // If the application goes on, the node may get more of its containers, so the feed connects again.
                Ok(()) if timeout(GRACE, self.end.wait_for(Option::is_some)).await.is_ok() => break,
                Ok(()) => {}
                Err(Failure::Refused(why)) => return self.complete_from_uploads(why).await,
                Err(Failure::NoAnswer(why)) if !follow && *self.has_all_output.borrow() => return Err(why),
                Err(Failure::NoAnswer(_)) if self.try_uploads_in_outage().await => break,
                Err(Failure::NoAnswer(why)) => {
                    if let Err(why) = self.wait_for_node(&why, follow).await {
                        return self.complete_from_uploads(why).await;
                    }
                }
            }
        }
        Ok(())
    }

    /// The node cannot send the rest of its output, for the reason `why`. Succeeds if its uploads have it all.
    async fn complete_from_uploads(&mut self, why: String) -> Result<(), String> {
        match self.read_uploads().await {
            None => Err(why),
            Some(Ok(true)) => Ok(()),
            Some(Ok(false)) => Err(format!("{why}; the aggregated logs do not have all of its output")),
            Some(Err(cause)) => Err(format!("{why}; {cause}")),
        }
    }

    /// Delivers what a silent node has uploaded: once if the outage lasts, and once more when the application has
    /// ended. Returns whether that was all of its output.
    async fn try_uploads_in_outage(&mut self) -> bool {
        let has_ended = self.end.borrow().is_some();
        let outage = self.outage.get_or_insert_with(Outage::new);
        let is_due = if has_ended {
            !outage.has_tried_since_end
        } else {
            !outage.has_tried && outage.since.elapsed() >= QUIET_WAIT
        };
        if !is_due || *self.has_all_output.borrow() {
            return false;
        }
        outage.has_tried = true;
        outage.has_tried_since_end = has_ended;
        // A node that has left may come back while the application runs.
        self.read_uploads().await == Some(Ok(true)) && has_ended
    }

    /// `None` if the logs are not aggregated. Otherwise it is whether the uploads had all of the node's output.
    async fn read_uploads(&mut self) -> Option<Result<bool, String>> {
        let uploads = self.uploads.as_ref()?;
        Some(uploads.read(&self.cluster, &self.node, &mut self.pieces, &self.events).await)
    }

    /// Pauses before the next try, or gives up. While the application runs, it never gives up.
    async fn wait_for_node(&mut self, why: &str, was_following: bool) -> Result<(), String> {
        let outage = self.outage.get_or_insert_with(Outage::new);
        let now = Instant::now();
        let end = *self.end.borrow();
        let Some(end) = end else {
            sleep(RETRY_PAUSE).await;
            return Ok(());
        };
        if was_following {
            return Ok(());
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
        let mut frames = download::start::<LogFrame>(self.target(follow).await, log_stream_format)?;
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
                // The node has removed the application's logs, which it does once they are uploaded.
                LogFrame::Lost { source: None, reason, .. } if self.uploads.is_some() => {
                    return Err(Failure::Refused(reason.clone()));
                }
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
