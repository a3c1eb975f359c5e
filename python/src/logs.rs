//! Collects one log file of an application's containers.

use std::collections::BTreeMap;

use anyhow::Result;
use client::Cluster;
use client::logs::{LogEvent, LogOptions, LogReader, Loss, NodeEvent, Splitting};
use model::calls::LogSource;
use model::records::{ApplicationReport, ContainerId, ExitStatus};
use pyo3::prelude::*;
use tokio::sync::{mpsc, watch};

const MAX_QUEUED_EVENTS: usize = 64;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Selection {
    /// The AM's output, and not that of the other containers.
    master: bool,
    task: Option<u32>,
    file: String,
}

/// The bytes of each selected container, in the order of their tasks. Then a sentence for each loss.
pub(crate) type Output = (Vec<Vec<u8>>, Vec<String>);

/// A task, or else a container that is no task's.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Writer {
    Task(u32),
    Container(ContainerId),
}

struct Run {
    container: ContainerId,
    bytes: Vec<u8>,
    loss: Option<String>,
    has_succeeded: bool,
}

/// Keeps only the newest run of each task. It does no I/O.
struct Collector<'a> {
    selection: &'a Selection,
    runs: BTreeMap<Writer, Run>,
    lost_nodes: Vec<String>,
}

pub(crate) async fn read(
    cluster: &Cluster,
    report: &ApplicationReport,
    selection: &Selection,
) -> Result<Output> {
    let (sender, mut events) = mpsc::channel(MAX_QUEUED_EVENTS);
    let (_never_set, has_all_output) = watch::channel(false);
    let options =
        LogOptions { container: None, splitting: Splitting::None, is_own_job: false, has_all_output };
    let mut reader = LogReader::<LogEvent>::new(cluster, report.id, options, sender);
    let reading = async move {
        reader.read_once(report).await?;
        reader.finish().await
    };
    let mut collector = Collector { selection, runs: BTreeMap::new(), lost_nodes: Vec::new() };
    let collecting = async {
        while let Some(event) = events.recv().await {
            collector.take(event);
        }
    };
    tokio::join!(reading, collecting).0?;
    Ok(collector.finish())
}

impl Collector<'_> {
    fn take(&mut self, event: LogEvent) {
        match event {
            LogEvent::FromNode(_, NodeEvent::Output(piece)) => {
                let is_selected = piece.file == self.selection.file;
                if let Some(run) = self.run(piece.source).filter(|_| is_selected) {
                    run.bytes.extend(piece.bytes);
                }
            }
            LogEvent::FromNode(_, NodeEvent::Ended { source, exit, .. }) => {
                if let Some(run) = self.run(source) {
                    run.has_succeeded = exit == ExitStatus::SUCCESS;
                }
            }
            LogEvent::FromNode(node, NodeEvent::Lost(Loss { source: None, reason, .. })) => {
                self.lost_nodes.push(format!("node {node}: {reason}"));
            }
            LogEvent::FromNode(_, NodeEvent::Lost(Loss { source: Some(source), file, reason })) => {
                let is_selected = file.is_none_or(|file| file == self.selection.file);
                if let Some(run) = self.run(source).filter(|_| is_selected) {
                    run.loss = Some(format!("{}: {reason}", source.container));
                }
            }
            LogEvent::NodesForgotten(count) => {
                self.lost_nodes.push(format!("the managers have forgotten {count} of its nodes"));
            }
            _ => {}
        }
    }

    /// `None` if the container is not selected, or a later run of its task has replaced it.
    fn run(&mut self, LogSource { container, task, is_master }: LogSource) -> Option<&mut Run> {
        if is_master != self.selection.master || self.selection.task.is_some_and(|only| task != Some(only)) {
            return None;
        }
        let new = || Run { container, bytes: Vec::new(), loss: None, has_succeeded: false };
        let run =
            self.runs.entry(task.map_or(Writer::Container(container), Writer::Task)).or_insert_with(new);
        if container > run.container {
            *run = new();
        }
        (container == run.container).then_some(run)
    }

    fn finish(mut self) -> Output {
        // No run follows one that has succeeded, so a lost node holds nothing of that task's.
        if self.selection.task.is_some() && self.runs.values().any(|run| run.has_succeeded) {
            self.lost_nodes.clear();
        }
        let (output, losses): (_, Vec<_>) = self.runs.into_values().map(|run| (run.bytes, run.loss)).unzip();
        (output, losses.into_iter().flatten().chain(self.lost_nodes).collect())
    }
}
