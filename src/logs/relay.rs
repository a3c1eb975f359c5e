//! Joins a reader of an application's logs to the thread that prints them.

use anyhow::Result;
use client::Cluster;
use client::logs::{LogOptions, LogReader};
use client::results::Observer;
use job::Spec;
use model::records::{ApplicationId, TaskSet};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, spawn_blocking};

use super::printer::{self, Delivery, Item};
use super::{Selection, Style};

const MAX_QUEUED_ITEMS: usize = 64;

pub(crate) struct Relay<'a> {
    pub(crate) reader: LogReader<'a, Item>,
    items: mpsc::Sender<Item>,
    printer: JoinHandle<Result<Delivery>>,
}

impl<'a> Relay<'a> {
    pub(crate) fn new(cluster: &'a Cluster, id: ApplicationId, style: Style, selection: Selection) -> Self {
        Self::start(cluster, id, style, selection, TaskSet::default())
    }

    /// Prints the output of a job as `heddle run` does.
    pub(crate) fn of_job(cluster: &'a Cluster, id: ApplicationId, spec: &Spec) -> Self {
        Self::start(
            cluster,
            id,
            Style::Job { tasks: spec.tasks, is_gang: spec.gang },
            Selection::default(),
            spec.tasks_to_run(),
        )
    }

    fn start(
        cluster: &'a Cluster,
        id: ApplicationId,
        style: Style,
        selection: Selection,
        expected: TaskSet,
    ) -> Self {
        let (items, receiver) = mpsc::channel(MAX_QUEUED_ITEMS);
        let (completeness, has_all_output) = watch::channel(false);
        let options = LogOptions {
            container: selection.container,
            splitting: style.splitting(),
            is_own_job: matches!(style, Style::Job { .. }),
            has_all_output,
        };
        let reader = LogReader::new(cluster, id, options, items.clone());
        let printer =
            spawn_blocking(move || printer::print(receiver, id, style, selection, &expected, &completeness));
        Self { reader, items, printer }
    }

    /// Call it before the first report is read.
    pub(crate) async fn add_observer(&self, observer: Observer) {
        let _ = self.items.send(Item::Observer(observer)).await;
    }

    /// Sends the tasks' standard output to standard error. Call it before any output is read.
    pub(crate) async fn leave_standard_output_free(&self) {
        let _ = self.items.send(Item::LeaveStandardOutputFree).await;
    }

    pub(crate) async fn note(&self, text: String) {
        let _ = self.items.send(Item::Note(text)).await;
    }

    /// Drops the line if the printer is busy, because a newer line will follow.
    pub(crate) fn progress(&self, text: String) {
        let _ = self.items.try_send(Item::Progress(text));
    }

    /// Prints the remaining output, and reports what could not be printed.
    pub(crate) async fn finish(self) -> Result<Delivery> {
        self.reader.finish().await?;
        drop(self.items);
        self.printer.await?
    }
}
