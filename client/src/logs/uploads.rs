//! Reads what one node has uploaded of an application's logs, through an RM.

use std::time::Duration;

use model::calls::{LogFrame, LogPosition, log_stream_format};
use model::records::NodeId;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::download::{self, Failure};
use super::event::{LogEvent, NodeEvent};
use super::pieces::Pieces;
use crate::cluster::Cluster;
use crate::cluster::http::Target;

/// An RM gives up on a silent file system sooner than this.
const SILENCE_LIMIT: Duration = Duration::from_secs(45);
/// How many tries in a row may deliver nothing new. Each goes to the next RM.
const MAX_TRIES: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Uploads {
    /// The route on an RM, with the query that selects containers.
    pub(super) path: String,
}

impl Uploads {
    /// Delivers the output that `pieces` has not had yet. Returns whether the node had uploaded all of its output.
    pub(super) async fn read<E: From<LogEvent>>(
        &self,
        cluster: &Cluster,
        node: &NodeId,
        pieces: &mut Pieces,
        events: &mpsc::Sender<E>,
    ) -> Result<bool, String> {
        let managers = cluster.targets(&self.path).await;
        let mut failures = 0;
        let mut last_failure = String::new();
        for manager in managers.iter().cycle() {
            let target = manager.clone().with("node", &node.to_string());
            let target = target.with("resume", &LogPosition::join(&pieces.reconnect()));
            let mut has_progressed = false;
            match read_stream(target, node, pieces, events, &mut has_progressed).await {
                Ok(is_complete) => return Ok(is_complete),
                Err(Failure::Refused(why)) => return Err(why),
                Err(Failure::NoAnswer(why)) => last_failure = why,
            }
            failures = if has_progressed { 0 } else { failures + 1 };
            if failures >= MAX_TRIES.max(managers.len()) {
                break;
            }
            sleep(RETRY_PAUSE).await;
        }
        Err(last_failure)
    }
}

async fn read_stream<E: From<LogEvent>>(
    target: Target,
    node: &NodeId,
    pieces: &mut Pieces,
    events: &mpsc::Sender<E>,
    has_progressed: &mut bool,
) -> Result<bool, Failure> {
    let mut frames = download::start::<LogFrame>(target, log_stream_format)?;
    loop {
        let frame = timeout(SILENCE_LIMIT, frames.recv()).await.ok().flatten();
        let frame = frame
            .ok_or_else(|| Failure::NoAnswer("the stream of its aggregated logs broke off".to_owned()))??;
        match frame {
            LogFrame::Complete(()) => return Ok(true),
            LogFrame::CaughtUp => return Ok(false),
            _ => {}
        }
        for event in pieces.take(frame) {
            *has_progressed |= !matches!(event, NodeEvent::Lost(_));
            if events.send(LogEvent::FromNode(node.clone(), event).into()).await.is_err() {
                return Ok(true);
            }
        }
    }
}
