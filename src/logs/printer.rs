//! The one writer of the terminal while logs flow. It has a thread of its own, so that a slow reader of
//! the output holds up the logs, but not Ctrl-C.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use protocol::calls::{LogFrame, LogSource};
use serde_json::json;
use tokio::sync::mpsc;

use super::Selection;
use super::pieces::{Piece, Pieces};
use crate::output;

const MAX_UNWRITTEN_BYTES: usize = 64 << 10;
const ERASE_LINE: &str = "\r\x1b[K";
/// A line that wrapped could not be erased, so the terminal is told to cut it.
const NO_WRAP: &str = "\x1b[?7l";
const WRAP: &str = "\x1b[?7h";

pub(crate) enum Item {
    Frame(LogFrame),
    Note(String),
    /// Replaces the line at the bottom of the terminal.
    Progress(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    /// As if the tasks ran here: their two streams stay apart, and the AM speaks for `heddle`.
    Job {
        is_prefixed: bool,
    },
    /// Every line says where it is from.
    Labelled,
    Raw,
    Json,
}

struct Printer {
    style: Style,
    selection: Selection,
    is_terminal: bool,
    has_printed: bool,
    unwritten: Vec<u8>,
    progress: String,
    is_progress_shown: bool,
    /// The terminal's last line is a task's, and unfinished.
    is_mid_line: bool,
}

/// Blocks until every sender is gone, or standard output fails.
pub(super) fn print(mut items: mpsc::Receiver<Item>, style: Style, selection: Selection) -> Result<()> {
    let mut pieces = Pieces::new(move |source| match style {
        Style::Job { is_prefixed } => is_prefixed || source.is_master,
        Style::Labelled | Style::Json => true,
        Style::Raw => false,
    });
    let mut printer = Printer {
        style,
        selection,
        is_terminal: io::stdout().is_terminal(),
        has_printed: false,
        unwritten: Vec::new(),
        progress: String::new(),
        is_progress_shown: false,
        is_mid_line: false,
    };
    while let Some(item) = items.blocking_recv() {
        match item {
            Item::Frame(frame) => pieces.take(frame).iter().try_for_each(|piece| printer.piece(piece))?,
            Item::Note(text) => printer.note(&text)?,
            Item::Progress(text) => printer.progress = text,
        }
        if items.is_empty() || printer.unwritten.len() >= MAX_UNWRITTEN_BYTES {
            printer.flush()?;
            printer.show_progress();
        }
    }
    pieces.finish().try_for_each(|piece| printer.piece(&piece))?;
    printer.flush()?;
    printer.end_line();
    if !printer.has_printed && !matches!(style, Style::Job { .. }) {
        output::note("No output was found.");
    }
    Ok(())
}

impl Printer {
    fn piece(&mut self, Piece { source, file, bytes }: &Piece) -> Result<()> {
        if !self.selection.includes(source, file) {
            return Ok(());
        }
        self.has_printed = true;
        let text = || String::from_utf8_lossy(bytes);
        match self.style {
            Style::Job { .. } if source.is_master && file == "stdout" => {
                return text().lines().try_for_each(|line| self.note(&format!("heddle: {line}")));
            }
            Style::Job { .. } if source.is_master => {}
            Style::Job { is_prefixed } => {
                let prefix = if is_prefixed { format!("[{}] ", label(source)) } else { String::new() };
                match file.as_str() {
                    "stdout" => self.unwritten.extend(prefixed(&prefix, bytes)),
                    "stderr" => self.write_error(&prefixed(&prefix, bytes))?,
                    _ => {}
                }
            }
            Style::Labelled => self.foreign(&prefixed(&format!("[{} {file}] ", label(source)), bytes)),
            Style::Raw => self.foreign(bytes),
            Style::Json => {
                let LogSource { container, task, is_master } = source;
                for line in text().lines() {
                    let record = json!({"container": container, "task": task, "am": is_master, "file": file, "line": line});
                    self.unwritten.extend((output::inert_json(&record.to_string()) + "\n").bytes());
                }
            }
        }
        Ok(())
    }

    /// What may be another user's output must not act on the terminal. A file or a pipe gets every byte.
    fn foreign(&mut self, bytes: &[u8]) {
        if self.is_terminal {
            self.unwritten.extend(output::inert(&String::from_utf8_lossy(bytes)).bytes());
        } else {
            self.unwritten.extend(bytes);
        }
    }

    fn note(&mut self, text: &str) -> Result<()> {
        self.flush()?;
        self.end_line();
        output::note(text);
        Ok(())
    }

    fn write_error(&mut self, bytes: &[u8]) -> Result<()> {
        self.flush()?;
        self.hide_progress();
        self.is_mid_line = !bytes.ends_with(b"\n");
        to_standard_error(bytes);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let Some(&last) = self.unwritten.last() else { return Ok(()) };
        // Through a pipe such as `| tee`, the output may reach the same terminal.
        self.hide_progress();
        if self.is_terminal {
            self.is_mid_line = last != b'\n';
        }
        output::stream(&std::mem::take(&mut self.unwritten))
    }

    fn end_line(&mut self) {
        self.hide_progress();
        if std::mem::take(&mut self.is_mid_line) {
            to_standard_error(b"\n");
        }
    }

    fn show_progress(&mut self) {
        if !self.progress.is_empty() && !self.is_mid_line {
            to_standard_error(format!("{ERASE_LINE}{NO_WRAP}{}{WRAP}", self.progress).as_bytes());
            self.is_progress_shown = true;
        }
    }

    fn hide_progress(&mut self) {
        if std::mem::take(&mut self.is_progress_shown) {
            to_standard_error(ERASE_LINE.as_bytes());
        }
    }
}

/// There is nowhere left to report a failure to.
fn to_standard_error(bytes: &[u8]) {
    let _ = io::stderr().write_all(bytes);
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
