//! Turns frames, which may repeat and may end anywhere, into each byte once. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use protocol::calls::{LogFrame, LogSource};
use protocol::records::ContainerId;

/// A longer line is broken, so that a task that never ends one cannot fill the memory.
const MAX_LINE_BYTES: usize = 4 << 20;

/// New output of one file.
pub(super) struct Piece {
    pub(super) source: LogSource,
    pub(super) file: String,
    pub(super) bytes: Vec<u8>,
}

pub(super) struct Pieces {
    /// Whether a file's pieces must end in a newline.
    by_line: Box<dyn Fn(&LogSource) -> bool>,
    open: BTreeMap<ContainerId, (LogSource, BTreeMap<String, File>)>,
    ended: BTreeSet<ContainerId>,
}

#[derive(Default)]
struct File {
    seen: u64,
    unfinished_line: Vec<u8>,
}

impl Pieces {
    pub(super) fn new(by_line: impl Fn(&LogSource) -> bool + 'static) -> Self {
        Self { by_line: Box::new(by_line), open: BTreeMap::new(), ended: BTreeSet::new() }
    }

    pub(super) fn take(&mut self, frame: LogFrame) -> Vec<Piece> {
        match frame {
            LogFrame::Output { source, .. } if self.ended.contains(&source.container) => Vec::new(),
            LogFrame::Output { source, file, offset, bytes } => {
                let (_, files) = self.open.entry(source.container).or_insert((source, BTreeMap::new()));
                let state = files.entry(file.clone()).or_default();
                let new = state.advance(offset, &bytes);
                let bytes = if (self.by_line)(&source) { state.whole_lines(new) } else { new.to_vec() };
                if bytes.is_empty() { Vec::new() } else { vec![Piece { source, file, bytes }] }
            }
            LogFrame::Ended { source, .. } => {
                self.ended.insert(source.container);
                self.open.remove(&source.container).into_iter().flat_map(last_lines).collect()
            }
            LogFrame::CaughtUp => Vec::new(),
        }
    }

    /// The unfinished lines of containers whose end never came.
    pub(super) fn finish(self) -> impl Iterator<Item = Piece> {
        self.open.into_values().flat_map(last_lines)
    }
}

impl File {
    fn advance<'a>(&mut self, offset: u64, bytes: &'a [u8]) -> &'a [u8] {
        let repeated = self.seen.saturating_sub(offset).min(bytes.len() as u64) as usize;
        self.seen = self.seen.max(offset.saturating_add(bytes.len() as u64));
        &bytes[repeated..]
    }

    fn whole_lines(&mut self, new: &[u8]) -> Vec<u8> {
        let Some(last) = new.iter().rposition(|byte| *byte == b'\n') else {
            self.unfinished_line.extend(new);
            if self.unfinished_line.len() < MAX_LINE_BYTES {
                return Vec::new();
            }
            return self.whole_lines(b"\n");
        };
        let mut lines = std::mem::replace(&mut self.unfinished_line, new[last + 1..].to_vec());
        lines.extend(&new[..=last]);
        lines
    }
}

fn last_lines((source, files): (LogSource, BTreeMap<String, File>)) -> impl Iterator<Item = Piece> {
    let unfinished = files.into_iter().filter(|(_, state)| !state.unfinished_line.is_empty());
    unfinished.map(move |(file, mut state)| Piece { source, file, bytes: state.whole_lines(b"\n") })
}

#[cfg(test)]
mod tests {
    use protocol::records::{ApplicationId, ExitStatus};

    use super::*;

    fn source(task: u32) -> LogSource {
        let container = ApplicationId::new(1, 1).attempt(1).container(task.into());
        LogSource { container, task: Some(task), is_master: false }
    }

    fn output(task: u32, offset: u64, text: &str) -> LogFrame {
        LogFrame::Output {
            source: source(task),
            file: "stdout".into(),
            offset,
            bytes: text.to_owned().into(),
        }
    }

    fn ended(task: u32) -> LogFrame {
        LogFrame::Ended {
            source: source(task),
            exit: ExitStatus::SUCCESS,
            diagnostics: String::new(),
            cost: None,
        }
    }

    fn texts(by_line: bool, frames: impl IntoIterator<Item = LogFrame>) -> Vec<String> {
        let mut pieces = Pieces::new(move |_| by_line);
        let mut all: Vec<_> = frames.into_iter().flat_map(|frame| pieces.take(frame)).collect();
        all.extend(pieces.finish());
        all.into_iter().map(|piece| String::from_utf8(piece.bytes).unwrap()).collect()
    }

    #[test]
    fn lines_of_different_tasks_never_mix() {
        let frames = [output(0, 0, "a"), output(1, 0, "x\ny"), output(0, 1, "b\nc"), ended(0)];
        assert_eq!(texts(true, frames), ["x\n", "ab\n", "c\n", "y\n"]);
    }

    #[test]
    fn a_new_connection_repeats_nothing() {
        let first = [output(0, 0, "abc"), output(1, 0, "x"), ended(1)];
        let second = [output(0, 0, "ab"), output(0, 2, "cde"), output(1, 0, "x"), ended(1)];
        assert_eq!(texts(false, first.into_iter().chain(second)), ["abc", "x", "de"]);
    }

    #[test]
    fn an_endless_line_is_broken() {
        let half = "x".repeat(MAX_LINE_BYTES / 2);
        let frames = (0..3).map(|index| output(0, index * half.len() as u64, &half));
        let lengths: Vec<_> = texts(true, frames).iter().map(String::len).collect();
        assert_eq!(lengths, [MAX_LINE_BYTES + 1, half.len() + 1]);
    }
}
