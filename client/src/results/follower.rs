//! Fetches a job's results while it runs. It learns of them from the job's logs, so it makes no request for a job that
//! succeeds and leaves no files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use job::{OutputPattern, Spec};
use model::calls::TaskRun;
use model::records::ApplicationId;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::Fetched;
use super::fetcher::Fetcher;
use super::folder::Destination;
use super::transfer::lock;
use crate::cluster::Cluster;
use crate::job::Warn;
use crate::logs::{LogEvent, NodeEvent};

/// The tasks that end within this time share a request.
const ROUND_PAUSE: Duration = Duration::from_millis(500);

pub struct Follower {
    fetcher: Arc<Fetcher>,
    /// Dropping it ends the rounds.
    stop: oneshot::Sender<()>,
    rounds: JoinHandle<()>,
}

/// Takes the events of the job's logs, on any thread.
pub struct Observer(Arc<Fetcher>);

impl Follower {
    pub fn start(
        cluster: &Cluster,
        id: ApplicationId,
        spec: &Spec,
        destination: Destination,
        warn: Warn,
    ) -> Self {
        let patterns = spec.files.patterns.iter().filter_map(|text| OutputPattern::new(text).ok()).collect();
        let fetcher =
            Arc::new(Fetcher::new(cluster, id, destination, Some(spec.tasks_to_run()), patterns, warn));
        let (stop, mut stopped) = oneshot::channel();
        // A gang's task that has succeeded may still run again.
        let early = (!spec.gang).then(|| fetcher.clone());
        let rounds = tokio::spawn(async move {
            let Some(fetcher) = early else { return };
            while timeout(ROUND_PAUSE, &mut stopped).await.is_err() {
                // The last fetch reports what is still missing.
                let _ = fetcher.fetch_early().await;
            }
        });
        Self { fetcher, stop, rounds }
    }

    pub fn observer(&self) -> Observer {
        Observer(self.fetcher.clone())
    }

    /// The folder that the results go to. A new one is chosen only when the first of them arrives.
    pub fn folder(&self) -> impl Fn() -> Option<PathBuf> + use<> {
        let fetcher = self.fetcher.clone();
        move || lock(&fetcher.shared.folder).chosen()
    }

    /// Fetches the rest. Call it once the job has ended.
    pub async fn finish(self) -> Result<Fetched> {
        drop(self.stop);
        self.rounds.await?;
        self.fetcher.fetch_all(true).await
    }
}

impl Observer {
    pub fn observe(&self, event: &LogEvent) {
        let LogEvent::FromNode(node, event) = event else { return };
        let (source, exit, results) = match event {
            NodeEvent::Results { source, results } => (source, None, Some(results.clone())),
            NodeEvent::Ended { source, exit, .. } => (source, Some(*exit), None),
            NodeEvent::Output(_) | NodeEvent::Lost(_) => return,
        };
        if let Some(task) = source.task {
            let run = TaskRun { task, container: source.container, exit, is_running: false, results };
            lock(&self.0.catalog).note(node, run);
        }
    }
}
