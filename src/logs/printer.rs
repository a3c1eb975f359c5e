//! Prints logs, and is the only writer to the terminal meanwhile. It runs on a thread of its own, so that a slow
//! reader of the output delays the logs but not Ctrl-C.

use anyhow::Result;
use client::logs::{LogEvent, Loss, NodeEvent, Piece};
use client::results::Observer;
use model::calls::{LogSource, STANDARD_STREAMS, name_before_rolling};
use model::records::{ApplicationId, ExitStatus, NodeId, TaskSet};
use serde_json::json;
use tokio::sync::{mpsc, watch};

use super::runs::{Edit, Runs};
use super::screen::{Destination, Screen};
use super::{Found, Selection, Style};
use crate::output;

const MAX_LOSSES_NAMED: usize = 20;
const MAX_OTHER_FILES: usize = 20;
const COMMAND_NOT_FOUND: ExitStatus = ExitStatus(127);

pub(crate) enum Item {
    Log(LogEvent),
    Note(String),
    LeaveStandardOutputFree,
    /// Replaces the line at the bottom of the terminal.
    Progress(String),
    /// It is shown every later event.
    Observer(Observer),
}

impl From<LogEvent> for Item {
    fn from(event: LogEvent) -> Self {
        Self::Log(event)
    }
}

/// Which output could not be printed correctly, and why tasks failed.
#[derive(Default)]
pub(crate) struct Delivery {
    /// A line for each of the first losses.
    pub(crate) losses: Vec<String>,
    /// The job's tasks for which no successful run's output has arrived complete.
    pub(crate) missing: TaskSet,
    /// A job's tasks for which standard output holds parts of two runs.
    pub(crate) mixed: TaskSet,
    /// Why the last task failed, among those that failed for a cause that `heddle run` has a hint for.
    pub(crate) cause: Option<FailureCause>,
    pub(super) found: Found,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailureCause {
    OutOfMemory,
    OutOfTime,
    /// The node could not start the task's program, as opposed to a command that the program ran.
    ProgramNotFound,
}

struct Printer {
    id: ApplicationId,
    style: Style,
    selection: Selection,
    screen: Screen,
    leaves_standard_output_free: bool,
    runs: Runs,
    has_noted_restart: bool,
    delivery: Delivery,
}

/// Blocks until every sender is gone, or until a write fails. It sets `has_all_output` once all the `expected` tasks have
/// succeeded and their output has been printed.
pub(super) fn print(
    mut items: mpsc::Receiver<Item>,
    id: ApplicationId,
    style: Style,
    selection: Selection,
    expected: &TaskSet,
    has_all_output: &watch::Sender<bool>,
) -> Result<Delivery> {
    let mut printer = Printer {
        id,
        style,
        selection,
        screen: Screen::new(),
        leaves_standard_output_free: false,
        runs: Runs::default(),
        has_noted_restart: false,
        delivery: Delivery::default(),
    };
    let expected_count = expected.len();
    let mut observer: Option<Observer> = None;
    while let Some(item) = items.blocking_recv() {
        if let (Some(observer), Item::Log(event)) = (&observer, &item) {
            observer.observe(event);
        }
        match item {
            Item::Observer(new) => observer = Some(new),
            Item::Log(event) => printer.event(event)?,
            Item::LeaveStandardOutputFree => printer.leaves_standard_output_free = true,
            Item::Note(text) => printer.screen.note(&text)?,
            Item::Progress(text) => printer.screen.progress = text,
        }
        if items.is_empty() || printer.screen.is_full() {
            printer.screen.flush()?;
            printer.screen.show_progress();
            has_all_output.send_replace(expected_count > 0 && printer.runs.succeeded == expected_count);
        }
    }
    printer.finish(expected)
}

impl Printer {
    fn event(&mut self, event: LogEvent) -> Result<()> {
        match event {
            LogEvent::FromNode(_, NodeEvent::Output(piece)) => self.piece(piece),
            LogEvent::FromNode(_, NodeEvent::Ended { source, exit, has_run }) => {
                self.ended(&source, exit, has_run)
            }
            LogEvent::FromNode(node, NodeEvent::Lost(loss)) => {
                self.lost(&node, &loss);
                Ok(())
            }
            LogEvent::FromNode(_, NodeEvent::Results { .. }) => Ok(()),
            LogEvent::WaitingForNode { node, reason } => {
                self.screen.note(&format!("heddle: waiting for node {node}, which holds output: {reason}"))
            }
            LogEvent::NodesForgotten(count) => {
                let line = format!(
                    "{count} of its nodes: the managers have forgotten them, and no upload has their logs"
                );
                self.delivery.losses.push(line);
                Ok(())
            }
            LogEvent::LeaderLost(reason) => {
                self.screen.note(&format!("warning: {reason}\nStill following {}.", self.id))
            }
            LogEvent::LeaderFound => self.screen.note("heddle: the cluster has a leader again"),
        }
    }

    fn piece(&mut self, piece: Piece) -> Result<()> {
        let Piece { source, file, bytes, .. } = &piece;
        if !self.selection.includes(source) {
            return Ok(());
        }
        self.delivery.found.has_container = true;
        if !self.is_selected(None, Some(file)) {
            let others = &mut self.delivery.found.other_files;
            if others.len() < MAX_OTHER_FILES {
                others.insert(file.clone());
            }
            return Ok(());
        }
        self.delivery.found.has_output = true;
        let text = || String::from_utf8_lossy(bytes);
        match self.style {
            Style::Job { .. } if source.is_master && file == "stdout" => {
                for line in text().lines() {
                    self.screen.note(&format!("heddle: {line}"))?;
                }
            }
            Style::Job { .. } if source.is_master => {}
            Style::Job { .. } => return self.task_piece(piece),
            Style::Labelled => {
                self.screen.write_untrusted(&prefixed(&format!("[{} {file}] ", label(source)), bytes))
            }
            Style::Raw => self.screen.write_untrusted(bytes),
            Style::Json => {
                let LogSource { container, task, is_master } = source;
                for line in text().lines() {
                    let record = json!({"container": container, "task": task, "am": is_master, "file": file, "line": line});
                    self.screen.write((output::escape_json(&record.to_string()) + "\n").as_bytes());
                }
            }
        }
        Ok(())
    }

    /// An absent source or file matches any selection.
    fn is_selected(&self, source: Option<&LogSource>, file: Option<&str>) -> bool {
        let is_file_selected = |file: &str| match self.style {
            Style::Job { .. } => STANDARD_STREAMS.contains(&name_before_rolling(file)),
            _ => self.selection.includes_file(file),
        };
        source.is_none_or(|source| self.selection.includes(source)) && file.is_none_or(is_file_selected)
    }

    fn task_piece(&mut self, Piece { source, file, mut bytes, is_unfinished }: Piece) -> Result<()> {
        let Some(task) = source.task else { return Ok(()) };
        if self.style.splitting().is_by_line(&source) {
            bytes = prefixed(&format!("[{task}] "), &bytes);
        }
        self.runs.note_run(task, source.container);
        self.note_restart()?;
        // A person reads standard error and a terminal, and wants to see every run, so repeats are not dropped there.
        if name_before_rolling(&file) == "stderr" || self.leaves_standard_output_free {
            self.screen.write_error(&bytes)?;
        } else if self.is_watched() || self.is_gang() {
            self.screen.write(&bytes);
        } else if is_unfinished {
            self.runs.unfinished_line(task, source.container, &bytes);
        } else {
            let edits = self.runs.output(task, source.container, bytes);
            self.edit(task, edits)?;
        }
        Ok(())
    }

    fn is_watched(&self) -> bool {
        matches!(self.screen.destination, Destination::Terminal | Destination::Device)
    }

    /// A gang's later run usually goes on from a checkpoint, so its output continues that of the earlier run.
    fn is_gang(&self) -> bool {
        matches!(self.style, Style::Job { is_gang: true, .. })
    }

    fn note_restart(&mut self) -> Result<()> {
        let is_saved = !self.is_watched() && !self.leaves_standard_output_free;
        if self.has_noted_restart || !self.runs.has_reruns || !self.is_gang() || !is_saved {
            return Ok(());
        }
        self.has_noted_restart = true;
        self.screen
            .note("heddle: the gang was restarted; standard output has all its runs, one after the other")
    }

    fn edit(&mut self, task: u32, edits: Vec<Edit>) -> Result<()> {
        for edit in edits {
            match edit {
                Edit::Write(bytes) => self.screen.write_for(task, &bytes),
                Edit::Rewind(count) => {
                    if !self.screen.rewind(task, count)? {
                        self.delivery.mixed.insert(task);
                    }
                }
            }
        }
        Ok(())
    }

    fn ended(&mut self, source: &LogSource, exit: ExitStatus, has_run: bool) -> Result<()> {
        self.delivery.found.has_container |= self.selection.includes(source);
        let Style::Job { .. } = self.style else { return Ok(()) };
        let Some(task) = source.task else { return Ok(()) };
        match exit {
            ExitStatus::EXCEEDED_MEMORY => self.delivery.cause = Some(FailureCause::OutOfMemory),
            ExitStatus::EXCEEDED_TIME_LIMIT => self.delivery.cause = Some(FailureCause::OutOfTime),
            COMMAND_NOT_FOUND if !has_run => self.delivery.cause = Some(FailureCause::ProgramNotFound),
            _ => {}
        }
        let edits = self.runs.ended(task, source.container, exit);
        self.note_restart()?;
        self.edit(task, edits)
    }

    fn lost(&mut self, node: &NodeId, Loss { source, file, reason }: &Loss) {
        if !self.is_selected(source.as_ref(), file.as_deref()) {
            return;
        }
        if let Some(LogSource { container, task: Some(task), .. }) = source {
            self.runs.lost(*task, *container);
        }
        let file = file.iter().map(|file| format!("{file} of "));
        let container = source.iter().map(|source| match source.task {
            Some(task) => format!("task {task} ({}) on ", source.container),
            None => format!("{} on ", source.container),
        });
        let line = format!("{}node {node}: {reason}", file.chain(container).collect::<String>());
        let losses = &mut self.delivery.losses;
        if losses.len() <= MAX_LOSSES_NAMED && !losses.contains(&line) {
            losses.push(if losses.len() < MAX_LOSSES_NAMED { line } else { "and more".to_owned() });
        }
    }

    fn finish(mut self, expected: &TaskSet) -> Result<Delivery> {
        for (task, edits) in self.runs.finish() {
            self.edit(task, edits)?;
        }
        self.screen.flush()?;
        self.screen.end_line();
        self.delivery.missing = self.runs.missing(expected);
        Ok(self.delivery)
    }
}

fn label(source: &LogSource) -> String {
    match (source.task, source.is_master, source.container.attempt.number) {
        (Some(task), ..) => task.to_string(),
        (None, true, 1) => "am".to_owned(),
        (None, true, attempt) => format!("am{attempt}"),
        (None, false, _) => source.container.to_string(),
    }
}

fn prefixed(prefix: &str, lines: &[u8]) -> Vec<u8> {
    let mut all = Vec::with_capacity(lines.len() + prefix.len());
    for line in lines.split_inclusive(|byte| *byte == b'\n') {
        all.extend(prefix.as_bytes());
        all.extend(line);
    }
    all
}
