//! Follows an application: reads its reports, and starts a feed for each node that they name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use model::calls::{GetApplicationReport, GetNodes};
use model::records::{ApplicationId, ApplicationReport, FinalStatus, NodeAddress, NodeId, NodeState};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep};

use super::feed::{End, Feed, Standing};
use super::pieces::Pieces;
use super::printer::{self, Delivery, Item};
use super::{Selection, Style};
use crate::cluster::{Cluster, Unavailable};

/// YARN's client protocol has no call that waits, so reports are read at pauses that grow between these.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const ITEMS_AHEAD: usize = 64;
/// How often the managers are asked about the nodes while one of them does not answer.
const INQUIRY_INTERVAL: Duration = Duration::from_secs(2);
/// How long a node that does not answer is waited for at the end, unless the managers give up on it sooner.
const PATIENCE: Duration = Duration::from_secs(60);
/// The same for a job that succeeded, where nothing else stands between `heddle run` and exit status 0.
const PATIENCE_AFTER_SUCCESS: Duration = Duration::from_secs(600);

pub(crate) struct Relay<'a> {
    cluster: &'a Cluster,
    id: ApplicationId,
    path: String,
    pause: Duration,
    style: Style,
    nodes: BTreeMap<NodeId, watch::Sender<Standing>>,
    inquiry: Arc<Notify>,
    feeds: JoinSet<()>,
    is_whole: watch::Receiver<bool>,
    end: watch::Sender<Option<End>>,
    bell: Arc<Notify>,
    items: mpsc::Sender<Item>,
    printer: JoinHandle<Result<Delivery>>,
}

impl<'a> Relay<'a> {
    pub(crate) fn new(cluster: &'a Cluster, id: ApplicationId, style: Style, selection: Selection) -> Self {
        let query =
            selection.container.map(|container| format!("?container={container}")).unwrap_or_default();
        let (items, receiver) = mpsc::channel(ITEMS_AHEAD);
        let (whole_sender, is_whole) = watch::channel(false);
        Self {
            cluster,
            style,
            id,
            path: format!("/api/v1/apps/{id}/logs{query}"),
            pause: Duration::ZERO,
            nodes: BTreeMap::new(),
            inquiry: Arc::default(),
            feeds: JoinSet::new(),
            is_whole,
            end: watch::Sender::new(None),
            bell: Arc::default(),
            items,
            printer: tokio::task::spawn_blocking(move || {
                printer::print(receiver, style, selection, &whole_sender)
            }),
        }
    }

    /// Waits a little and reads the report, through any outage. `None` once nobody reads the output.
    pub(crate) async fn next_report(&mut self) -> Result<Option<ApplicationReport>> {
        let mut is_outage = false;
        loop {
            self.pause = tokio::select! {
                () = sleep(self.pause) => (self.pause * 5 / 4).clamp(FIRST_PAUSE, LONGEST_PAUSE),
                () = self.bell.notified() => FIRST_PAUSE,
                () = self.items.closed() => return Ok(None),
            };
            match self.cluster.call(&GetApplicationReport { id: self.id }).await {
                Ok(report) => {
                    if is_outage {
                        self.note("heddle: the cluster has a leader again".to_owned()).await;
                    }
                    if report.state.has_ended() {
                        let is_job = matches!(self.style, Style::Job { .. });
                        let has_succeeded = is_job && report.final_status == FinalStatus::Succeeded;
                        self.end_within(if has_succeeded { PATIENCE_AFTER_SUCCESS } else { PATIENCE });
                    }
                    report.nodes.iter().for_each(|node| self.attach(node));
                    return Ok(Some(report));
                }
                Err(error) if !error.is::<Unavailable>() => return Err(error),
                Err(_) if is_outage => {}
                Err(error) => {
                    self.note(format!("warning: {error}\nStill following {}.", self.id)).await;
                    is_outage = true;
                }
            }
        }
    }

    /// Prints what the nodes hold now, one node after the other.
    pub(super) async fn read_once(&mut self, nodes: &[NodeAddress]) -> Result<()> {
        self.end_within(PATIENCE);
        for node in nodes {
            self.attach(node);
            self.drain().await?;
        }
        Ok(())
    }

    pub(crate) async fn note(&self, text: String) {
        let _ = self.items.send(Item::Note(text)).await;
    }

    /// Is dropped while the printer is busy, since a newer one will come.
    pub(crate) fn progress(&self, text: String) {
        let _ = self.items.try_send(Item::Progress(text));
    }

    /// Prints the rest, and says what could not be printed.
    pub(crate) async fn finish(mut self) -> Result<Delivery> {
        self.end_within(PATIENCE);
        self.drain().await?;
        drop(self.items);
        self.printer.await?
    }

    /// Only the first call counts.
    fn end_within(&self, patience: Duration) {
        if self.end.borrow().is_none() {
            self.end.send_replace(Some(End { time: Instant::now(), patience }));
        }
    }

    fn attach(&mut self, node: &NodeAddress) {
        if let Some(standing) = self.nodes.get(&node.id) {
            return standing.send_modify(|standing| standing.web.clone_from(&node.web));
        }
        let standing = watch::Sender::new(Standing { web: node.web.clone(), departure: None });
        let feed = Feed {
            cluster: self.cluster.clone(),
            application: self.id,
            node: node.id.clone(),
            standing: standing.subscribe(),
            inquiry: self.inquiry.clone(),
            path: self.path.clone(),
            pieces: Pieces::new(self.style),
            printer: self.items.clone(),
            end: self.end.subscribe(),
            is_whole: self.is_whole.clone(),
            bell: self.bell.clone(),
            outage: None,
            may_return: matches!(self.style, Style::Job { .. }),
        };
        self.nodes.insert(node.id.clone(), standing);
        self.feeds.spawn(feed.run());
    }

    /// Waits for the feeds, and meanwhile answers their inquiries.
    async fn drain(&mut self) -> Result<()> {
        let mut inquiries = std::pin::pin!(async {
            loop {
                self.inquiry.notified().await;
                update_standings(self.cluster, &self.nodes).await;
                sleep(INQUIRY_INTERVAL).await;
            }
        });
        loop {
            tokio::select! {
                feed = self.feeds.join_next() => match feed {
                    Some(ended) => ended?,
                    None => return Ok(()),
                },
                () = &mut inquiries => {}
            }
        }
    }
}

/// Without a leader they stay as they are.
async fn update_standings(cluster: &Cluster, nodes: &BTreeMap<NodeId, watch::Sender<Standing>>) {
    use NodeState::{Decommissioned, Decommissioning, Lost, Running, Shutdown, Unhealthy};
    let states = [Running, Unhealthy, Decommissioning, Decommissioned, Lost, Shutdown].into();
    let Ok(reports) = cluster.call(&GetNodes { states }).await else { return };
    let reports: BTreeMap<_, _> = reports.iter().map(|report| (&report.id, report)).collect();
    for (id, standing) in nodes {
        standing.send_modify(|standing| match reports.get(id) {
            Some(report) if report.state.is_live() => {
                standing.web.clone_from(&report.web);
                standing.departure = None;
            }
            report => standing.departure = Some(report.map_or(Lost, |report| report.state)),
        });
    }
}
