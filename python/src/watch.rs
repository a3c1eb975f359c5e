//! Follows a job's logs, and tells the executor how each run of a task has ended.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use client::Cluster;
use client::logs::{LogEvent, LogOptions, LogReader, NodeEvent, Splitting};
use model::records::{ApplicationId, ContainerId, ExitStatus};
use pyo3::prelude::*;
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::cluster::Client;
use crate::errors::{HeddleError, from_client, parse};

const MAX_QUEUED_EVENTS: usize = 1024;
/// How much of the end of a failed run's standard error is kept.
const STDERR_BYTES: usize = 2000;

#[pyclass(frozen, module = "heddle._native")]
pub(crate) struct Watch {
    client: Py<Client>,
    state: Mutex<State>,
}

struct State {
    /// The channel closes once the job has ended and its logs have been read, or the reader has failed.
    events: mpsc::Receiver<LogEvent>,
    reader: JoinHandle<Result<()>>,
    runs: Runs,
}

/// It does no I/O.
#[derive(Default)]
struct Runs {
    unfinished: BTreeMap<ContainerId, Run>,
    newest_ended: BTreeMap<u32, ContainerId>,
}

#[derive(Default)]
struct Run {
    stderr: Vec<u8>,
    has_results: bool,
}

#[pymethods]
impl Watch {
    #[new]
    fn new(py: Python, client: Py<Client>, id: &str) -> PyResult<Self> {
        let id = parse(id)?;
        let (sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let start = async |cluster: &Cluster| Ok(tokio::spawn(follow(cluster.clone(), id, sender)));
        let reader = client.get().0.call(py, start)?;
        Ok(Self { client, state: Mutex::new(State { events, reader, runs: Runs::default() }) })
    }

    /// Returns the runs that have ended within the next `seconds`, and whether no more can follow.
    fn take(&self, py: Python, seconds: f64) -> PyResult<(String, bool)> {
        self.client.get().0.call(py, async |_| {
            let State { events, reader, runs } = &mut *self.state.lock().await;
            let mut ends = Vec::new();
            let receiving = async {
                while let Some(event) = events.recv().await {
                    ends.extend(runs.take(event));
                }
            };
            let is_over = timeout(Duration::from_secs_f64(seconds), receiving).await.is_ok();
            if is_over {
                reader
                    .await
                    .map_err(|error| HeddleError::new_err(error.to_string()))?
                    .map_err(from_client)?;
            }
            Ok((Value::from(ends).to_string(), is_over))
        })
    }
}

/// It ends early if nobody receives the events.
async fn follow(cluster: Cluster, id: ApplicationId, events: mpsc::Sender<LogEvent>) -> Result<()> {
    let (_never_set, has_all_output) = watch::channel(false);
    let options =
        LogOptions { container: None, splitting: Splitting::None, is_own_job: true, has_all_output };
    let mut reader = LogReader::new(&cluster, id, options, events);
    while let Some(report) = reader.next_report().await? {
        if report.state.has_ended() {
            return reader.finish().await;
        }
    }
    Ok(())
}

impl Runs {
    /// Returns the end of a run, unless a later run of its task has already ended.
    fn take(&mut self, event: LogEvent) -> Option<Value> {
        let LogEvent::FromNode(node, event) = event else { return None };
        match event {
            NodeEvent::Output(piece) if piece.file == "stderr" => {
                let stderr = &mut self.unfinished.entry(piece.source.container).or_default().stderr;
                stderr.extend(piece.bytes);
                stderr.drain(..stderr.len().saturating_sub(STDERR_BYTES));
                stderr.shrink_to(STDERR_BYTES);
                None
            }
            NodeEvent::Results { source, .. } => {
                self.unfinished.entry(source.container).or_default().has_results = true;
                None
            }
            NodeEvent::Ended { source, exit, .. } => {
                let run = self.unfinished.remove(&source.container).unwrap_or_default();
                let task = source.task?;
                let newest = self.newest_ended.entry(task).or_insert(source.container);
                *newest = source.container.max(*newest);
                let stderr = if exit == ExitStatus::SUCCESS { &[][..] } else { &run.stderr };
                (source.container == *newest).then(|| {
                    json!({
                        "task": task,
                        "node": node,
                        "exit_code": exit.0,
                        "blameless": exit.is_blameless(),
                        "has_results": run.has_results,
                        "stderr": String::from_utf8_lossy(stderr),
                    })
                })
            }
            _ => None,
        }
    }
}
