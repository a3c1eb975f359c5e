//! Chooses where to ask for one node's results: the node, or an RM for what the node has uploaded.

use std::time::Duration;

use model::calls::{GetNodes, RESULT_STREAM_FORMAT, RESULT_STREAM_TYPE, ResultFrame};
use model::records::{ApplicationId, NodeAddress, NodeState};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::Cluster;
use crate::job::Warn;
use crate::logs::download::{self, Failure};

const NODE_SILENCE_LIMIT: Duration = Duration::from_secs(15);
/// An RM gives up on a silent file system sooner than this.
const MANAGER_SILENCE_LIMIT: Duration = Duration::from_secs(45);
/// How many tries in a row may deliver nothing. Each goes to the next RM.
const MAX_MANAGER_TRIES: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(300);
/// A shorter wait for a node is not reported.
const QUIET_WAIT: Duration = Duration::from_secs(2);
/// A node that has been shut down, or has left during the fetch, has this long to return. Its agent may only be restarting.
const RETURN_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_BATCH_FRAMES: usize = 64;

pub(super) struct Source<'a> {
    cluster: &'a Cluster,
    id: ApplicationId,
    node: NodeAddress,
    is_aggregated: bool,
    /// How long to wait for a node that does not answer, as long as the managers count it as live.
    patience: Duration,
    warn: Warn,
    has_answered: bool,
    outage: Option<Outage>,
    /// Present while the uploads are asked in place of the node.
    uploads: Option<Uploads>,
}

struct Outage {
    since: Instant,
    is_announced: bool,
}

struct Uploads {
    /// Why the node is not asked.
    node_failure: String,
    /// Whether the node has been given up.
    is_last_resort: bool,
    manager: usize,
    failures: usize,
}

pub(super) struct Stream {
    frames: mpsc::Receiver<Result<ResultFrame, Failure>>,
    silence_limit: Duration,
    failure: Option<Failure>,
}

impl Stream {
    /// Waits for a frame, and returns it with any others that have arrived.
    pub(super) async fn next_batch(&mut self) -> Result<Vec<ResultFrame>, Failure> {
        let mut arrived = Vec::new();
        if self.failure.is_none() {
            let receiving =
                timeout(self.silence_limit, self.frames.recv_many(&mut arrived, MAX_BATCH_FRAMES));
            receiving.await.map_err(|_| Failure::NoAnswer(format!("silent for {:?}", self.silence_limit)))?;
        }
        let mut batch = Vec::new();
        for item in arrived {
            match item {
                Ok(frame) => batch.push(frame),
                Err(failure) => self.failure = Some(failure),
            }
        }
        if batch.is_empty() {
            let broken = || Failure::NoAnswer("its stream of results broke off".to_owned());
            return Err(self.failure.take().unwrap_or_else(broken));
        }
        Ok(batch)
    }
}

impl<'a> Source<'a> {
    /// A node that the managers have forgotten has no web address.
    pub(super) fn new(
        cluster: &'a Cluster,
        id: ApplicationId,
        node: NodeAddress,
        is_aggregated: bool,
        patience: Duration,
        warn: Warn,
    ) -> Self {
        let uploads =
            node.web.is_empty().then(|| Uploads::new("the managers have forgotten it".to_owned(), true));
        Self { cluster, id, node, is_aggregated, patience, warn, has_answered: false, outage: None, uploads }
    }

    pub(super) fn is_node(&self) -> bool {
        self.uploads.is_none()
    }

    /// Without `archives`, the stream lists the runs.
    pub(super) async fn open(&self, archives: Option<&str>) -> Result<Stream, Failure> {
        let id = self.id;
        let (mut target, silence_limit) = match &self.uploads {
            None => {
                let path = format!("/api/v1/apps/{id}/results");
                (self.cluster.log_target(id, &self.node.web, &path).await, NODE_SILENCE_LIMIT)
            }
            Some(uploads) => {
                let mut managers =
                    self.cluster.targets(&format!("/api/v1/apps/{id}/aggregated-results")).await;
                let manager = managers.swap_remove(uploads.manager % managers.len());
                (manager.with("node", &self.node.id.to_string()), MANAGER_SILENCE_LIMIT)
            }
        };
        if let Some(archives) = archives {
            target = target.with("archives", archives);
        }
        let frames =
            download::start(target, |kind| (kind == RESULT_STREAM_TYPE).then_some(RESULT_STREAM_FORMAT))?;
        Ok(Stream { frames, silence_limit, failure: None })
    }

    pub(super) fn note_progress(&mut self) {
        match &mut self.uploads {
            Some(uploads) => uploads.failures = 0,
            None => {
                self.has_answered = true;
                self.outage = None;
            }
        }
    }

    /// Prepares for the next try, or gives up and returns the reason.
    pub(super) async fn recover(&mut self, failure: Failure) -> Result<(), String> {
        match (self.uploads.take(), failure) {
            (Some(uploads), Failure::NoAnswer(_))
                if uploads.failures + 1 < MAX_MANAGER_TRIES.max(self.cluster.managers.len()) =>
            {
                sleep(RETRY_PAUSE).await;
                self.uploads =
                    Some(Uploads { manager: uploads.manager + 1, failures: uploads.failures + 1, ..uploads });
                Ok(())
            }
            (Some(uploads), Failure::NoAnswer(why) | Failure::Refused(why)) => {
                if uploads.is_last_resort {
                    Err(format!("{}; {why}", uploads.node_failure))
                } else {
                    Ok(())
                }
            }
            (None, Failure::Refused(why)) => self.give_node_up(why),
            (None, Failure::NoAnswer(why)) => self.wait_for_node(why).await,
        }
    }

    fn give_node_up(&mut self, why: String) -> Result<(), String> {
        if !self.is_aggregated {
            return Err(why);
        }
        self.uploads = Some(Uploads::new(why, true));
        Ok(())
    }

    async fn wait_for_node(&mut self, why: String) -> Result<(), String> {
        if self.patience.is_zero() {
            return self.give_node_up(format!("it does not answer: {why}"));
        }
        let is_new = self.outage.is_none();
        let outage = self.outage.get_or_insert_with(|| Outage { since: Instant::now(), is_announced: false });
        if is_new && self.is_aggregated {
            self.uploads = Some(Uploads::new(why, false));
            return Ok(());
        }
        let waited = outage.since.elapsed();
        if waited >= QUIET_WAIT && !std::mem::replace(&mut outage.is_announced, true) {
            (self.warn)(format!("waiting for node {}, which may hold results: {why}", self.node.id));
        }
        if waited >= self.patience {
            return self.give_node_up(format!("it has not answered for {} seconds: {why}", waited.as_secs()));
        }
        if let Some(state) = self.departure().await {
            let may_return = self.has_answered || state == NodeState::Shutdown;
            if !may_return || waited >= RETURN_TIMEOUT {
                return self.give_node_up(format!("it is {state}, and does not answer: {why}"));
            }
        }
        sleep(RETRY_PAUSE.max(waited / 10)).await;
        Ok(())
    }

    /// The node's state, if it has left the cluster. This also learns the web address of an agent that has restarted.
    async fn departure(&mut self) -> Option<NodeState> {
        use NodeState::{Decommissioned, Decommissioning, Lost, Running, Shutdown, Unhealthy};
        let states = [Running, Unhealthy, Decommissioning, Decommissioned, Lost, Shutdown].into();
        let reports = self.cluster.call(&GetNodes { states }).await.ok()?;
        let Some(report) = reports.iter().find(|report| report.id == self.node.id) else { return Some(Lost) };
        if !report.state.is_live() {
            return Some(report.state);
        }
        self.node.web.clone_from(&report.web);
        None
    }
}

impl Uploads {
    fn new(node_failure: String, is_last_resort: bool) -> Self {
        Self { node_failure, is_last_resort, manager: 0, failures: 0 }
    }
}
