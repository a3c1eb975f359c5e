//! Turns one node's frames into output in which each byte appears once. This file does no I/O.
//!
//! Frames can end anywhere, even within a line, and a new connection repeats some of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use model::calls::{LogFrame, LogPosition, LogSource};
use model::records::ContainerId;

use super::event::{Loss, NodeEvent, Piece};

/// A longer line is broken, so that a task that never ends one cannot fill the memory.
const MAX_LINE_BYTES: usize = 4 << 20;
/// After a reconnection, this many bytes at a file's end are read again to check that the file has not changed.
const OVERLAP_BYTES: usize = 256;
/// A new connection resumes this many of the largest files. It reads the others from the start, and skips old bytes.
const MAX_POSITIONS: usize = 64;

/// Which containers' output is delivered in whole lines. All other output is delivered as it arrives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Splitting {
    Lines,
    MasterLines,
    None,
}

impl Splitting {
    pub fn is_by_line(self, source: &LogSource) -> bool {
        self == Self::Lines || (self == Self::MasterLines && source.is_master)
    }
}

pub(super) struct Pieces {
    splitting: Splitting,
    /// The files of each container, by their identities.
    open: BTreeMap<ContainerId, (LogSource, BTreeMap<u64, File>)>,
    ended: BTreeSet<ContainerId>,
    /// The ends of the largest files of the containers that have ended.
    ended_positions: Vec<LogPosition>,
}

#[derive(Default)]
struct File {
    name: String,
    /// How many of the file's bytes have been delivered.
    seen: u64,
    /// The last of the bytes that have been delivered.
    tail: Vec<u8>,
    /// The offset that the present connection has reached in the file.
    reached: Option<u64>,
    unfinished_line: Vec<u8>,
}

impl Pieces {
    pub(super) fn new(splitting: Splitting) -> Self {
        Self { splitting, open: BTreeMap::new(), ended: BTreeSet::new(), ended_positions: Vec::new() }
    }

    /// Prepares for a new connection, and returns the positions at which it should start.
    pub(super) fn reconnect(&mut self) -> Vec<LogPosition> {
        let mut positions = self.ended_positions.clone();
        for (container, (_, files)) in &mut self.open {
            for (identity, file) in files {
                file.reached = None;
                positions.push(file.position(*container, *identity));
            }
        }
        keep_largest(&mut positions);
        positions
    }

    /// Whether a task has printed something, and its end has not come yet.
    pub(super) fn has_unfinished_task(&self) -> bool {
        self.open.values().any(|(source, _)| !source.is_master)
    }

    pub(super) fn take(&mut self, frame: LogFrame) -> Vec<NodeEvent> {
        if frame.source().is_some_and(|source| self.ended.contains(&source.container)) {
            return Vec::new();
        }
        match frame {
            LogFrame::Part { source, file, identity, offset, bytes } => {
                self.take_bytes(source, file, identity, offset, &bytes)
            }
            LogFrame::Output { source, file, offset, bytes } => {
                let identity = identity_by_name(&file);
                self.take_bytes(source, file, identity, offset, &bytes)
            }
            LogFrame::Truncated { source, identity, copy } => self.take_truncation(source, identity, copy),
            LogFrame::Ended { source, exit, cost, .. } => {
                self.ended.insert(source.container);
                let mut events = Vec::new();
                for (identity, file) in
                    self.open.remove(&source.container).into_iter().flat_map(|(_, files)| files)
                {
                    self.ended_positions.push(file.position(source.container, identity));
                    events.extend(file.close(source));
                }
                keep_largest(&mut self.ended_positions);
                events.push(NodeEvent::Ended { source, exit, has_run: cost.is_some() });
                events
            }
            LogFrame::Lost { source, file, reason } => vec![NodeEvent::Lost(Loss { source, file, reason })],
            LogFrame::Results { source, results } => vec![NodeEvent::Results { source, results }],
            LogFrame::CaughtUp | LogFrame::Complete(()) => Vec::new(),
        }
    }

    /// Returns the unfinished last lines of the containers whose end never arrived.
    pub(super) fn finish(self) -> Vec<NodeEvent> {
        let last_lines = |(source, files): (LogSource, BTreeMap<u64, File>)| {
            files.into_values().filter_map(move |file| file.last_line(source))
        };
        self.open.into_values().flat_map(last_lines).collect()
    }

    fn take_bytes(
        &mut self,
        source: LogSource,
        name: String,
        identity: u64,
        offset: u64,
        bytes: &[u8],
    ) -> Vec<NodeEvent> {
        let (_, files) = self.open.entry(source.container).or_insert((source, BTreeMap::new()));
        if !files.contains_key(&identity) {
            carry_over(files, &name, identity);
        }
        let file = files.entry(identity).or_insert_with(|| File { name, ..File::default() });
        let mut events = Vec::new();
        if !file.is_continued_by(offset, bytes) {
            events.push(file.rewritten(source));
        }
        let new = file.advance(offset, bytes);
        let bytes = if self.splitting.is_by_line(&source) { file.whole_lines(new) } else { new.to_vec() };
        if !bytes.is_empty() {
            let piece = Piece { source, file: file.name.clone(), bytes, is_unfinished: false };
            events.push(NodeEvent::Output(piece));
        }
        events
    }

    fn take_truncation(&mut self, source: LogSource, identity: u64, copy: Option<u64>) -> Vec<NodeEvent> {
        let Some((_, files)) = self.open.get_mut(&source.container) else { return Vec::new() };
        match (files.remove(&identity), copy) {
            (Some(file), Some(copy)) => {
                files.insert(copy, file);
                Vec::new()
            }
            (file, _) => file.and_then(|file| file.last_line(source)).into_iter().collect(),
        }
    }
}

/// A stream of format 1 tells files apart only by their names.
fn identity_by_name(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

/// Keeps the place in a file if its node's agent has been upgraded from format 1, or taken back to it.
fn carry_over(files: &mut BTreeMap<u64, File>, name: &str, identity: u64) {
    let by_name = identity_by_name(name);
    let earlier = if identity == by_name {
        files.iter().find(|(_, file)| file.name == name).map(|(earlier, _)| *earlier)
    } else {
        Some(by_name)
    };
    if let Some(file) = earlier.and_then(|earlier| files.remove(&earlier)) {
        files.insert(identity, file);
    }
}

fn keep_largest(positions: &mut Vec<LogPosition>) {
    positions.retain(|position| position.offset > 0);
    positions.sort_unstable_by_key(|position| Reverse(position.offset));
    positions.truncate(MAX_POSITIONS);
}

impl File {
    fn position(&self, container: ContainerId, identity: u64) -> LogPosition {
        LogPosition { container, identity, offset: self.seen - self.tail.len() as u64 }
    }

    /// Whether these bytes leave no gap, and agree with what they repeat.
    fn is_continued_by(&self, offset: u64, bytes: &[u8]) -> bool {
        let tail_start = self.seen - self.tail.len() as u64;
        let start = offset.max(tail_start);
        let known = self.tail.iter().skip((start - tail_start) as usize);
        let repeated = bytes.iter().skip((start - offset) as usize);
        offset <= self.seen && known.zip(repeated).all(|(known, repeated)| known == repeated)
    }

    /// Records that these bytes have arrived, and returns the new ones among them.
    fn advance<'a>(&mut self, offset: u64, bytes: &'a [u8]) -> &'a [u8] {
        let repeated = self.seen.saturating_sub(offset).min(bytes.len() as u64) as usize;
        let end = offset.saturating_add(bytes.len() as u64);
        self.reached = Some(end);
        self.seen = self.seen.max(end);
        let new = &bytes[repeated..];
        self.tail.extend(&new[new.len().saturating_sub(OVERLAP_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(OVERLAP_BYTES));
        new
    }

    /// Returns the lines that `new` completes. A line that is too long is broken at the same places however its
    /// bytes arrive, so that a rerun of the task prints the same lines.
    fn whole_lines(&mut self, mut new: &[u8]) -> Vec<u8> {
        let mut lines = Vec::new();
        while !new.is_empty() {
            let room = MAX_LINE_BYTES - self.unfinished_line.len();
            let window = &new[..new.len().min(room + 1)];
            let taken = match window.iter().rposition(|byte| *byte == b'\n') {
                Some(last) => last + 1,
                None if window.len() > room => room,
                None => break,
            };
            lines.append(&mut self.unfinished_line);
            lines.extend(&new[..taken]);
            if lines.last() != Some(&b'\n') {
                lines.push(b'\n');
            }
            new = &new[taken..];
        }
        self.unfinished_line.extend(new);
        lines
    }

    fn rewritten(&self, source: LogSource) -> NodeEvent {
        let reason = "it was rewritten after part of it had been printed".to_owned();
        NodeEvent::Lost(Loss { source: Some(source), file: Some(self.name.clone()), reason })
    }

    fn close(self, source: LogSource) -> Vec<NodeEvent> {
        let has_shrunk = self.reached.is_some_and(|reached| reached < self.seen);
        let loss = has_shrunk.then(|| self.rewritten(source));
        loss.into_iter().chain(self.last_line(source)).collect()
    }

    fn last_line(self, source: LogSource) -> Option<NodeEvent> {
        let Self { name: file, unfinished_line: mut bytes, .. } = self;
        if bytes.is_empty() {
            return None;
        }
        bytes.push(b'\n');
        Some(NodeEvent::Output(Piece { source, file, bytes, is_unfinished: true }))
    }
}

#[cfg(test)]
mod tests {
    use model::records::{ApplicationId, ExitStatus};
    use schema::Format;

    use super::*;

    fn source(task: u32) -> LogSource {
        let container = ApplicationId::new(1, 1).attempt(1).container(task.into());
        LogSource { container, task: Some(task), is_master: false }
    }

    fn part(task: u32, identity: u64, offset: u64, text: &str) -> LogFrame {
        let bytes = text.to_owned().into();
        LogFrame::Part { source: source(task), file: "stdout".into(), identity, offset, bytes }
    }

    fn ended(task: u32) -> LogFrame {
        LogFrame::Ended {
            source: source(task),
            exit: ExitStatus::SUCCESS,
            diagnostics: String::new(),
            cost: None,
        }
    }

    /// A loss shows as `!`.
    fn texts(splitting: Splitting, connections: &[&[LogFrame]]) -> Vec<String> {
        let mut pieces = Pieces::new(splitting);
        let mut events = Vec::new();
        for frames in connections {
            pieces.reconnect();
            for frame in *frames {
                events.extend(pieces.take(frame.clone()));
            }
        }
        events.extend(pieces.finish());
        let text = |event| match event {
            NodeEvent::Output(piece) => Some(String::from_utf8(piece.bytes).unwrap()),
            NodeEvent::Lost(_) => Some("!".to_owned()),
            NodeEvent::Ended { .. } | NodeEvent::Results { .. } => None,
        };
        events.into_iter().filter_map(text).collect()
    }

    #[test]
    fn nothing_is_repeated_when_the_agent_changes_its_release() {
        let by_name = |text: &'static str| LogFrame::Output {
            source: source(0),
            file: "stdout".to_owned(),
            offset: 0,
            bytes: text.into(),
        };
        let connections = [[by_name("a\n")], [part(0, 7, 0, "a\nb\n")], [by_name("a\nb\nc\n")]];
        assert_eq!(
            texts(Splitting::Lines, &connections.each_ref().map(|frames| &frames[..])),
            ["a\n", "b\n", "c\n"]
        );
    }

    #[test]
    fn lines_of_different_tasks_never_mix() {
        let frames = [part(0, 7, 0, "a"), part(1, 7, 0, "x\ny"), part(0, 7, 1, "b\nc"), ended(0)];
        assert_eq!(texts(Splitting::Lines, &[&frames]), ["x\n", "ab\n", "c\n", "y\n"]);
    }

    #[test]
    fn a_new_connection_repeats_nothing() {
        let first = [part(0, 7, 0, "abc"), part(1, 7, 0, "x"), ended(1)];
        let second = [part(0, 7, 0, "ab"), part(0, 7, 2, "cde"), part(1, 7, 0, "x"), ended(1)];
        assert_eq!(texts(Splitting::None, &[&first, &second]), ["abc", "x", "de"]);

        let by_name = |frames: &[LogFrame]| -> Vec<_> {
            let mut stream = Vec::new();
            for frame in frames {
                frame.clone().append_to(Format::FIRST, &mut stream);
            }
            let mut rest = &stream[..];
            std::iter::from_fn(|| model::calls::read_frame(Format::FIRST, &mut rest).unwrap()).collect()
        };
        assert_eq!(texts(Splitting::None, &[&by_name(&first), &by_name(&second)]), ["abc", "x", "de"]);
    }

    #[test]
    fn a_new_connection_resumes_near_the_end_of_a_large_file() {
        let mut pieces = Pieces::new(Splitting::None);
        pieces.take(part(0, 7, 0, &"x".repeat(1000)));
        pieces.take(part(0, 8, 0, "small"));
        let offset = 1000 - OVERLAP_BYTES as u64;
        assert_eq!(pieces.reconnect(), [LogPosition { container: source(0).container, identity: 7, offset }]);
    }

    #[test]
    fn a_file_that_was_rewritten_between_two_connections_is_a_loss() {
        let first = [part(0, 7, 0, "abc")];
        assert_eq!(texts(Splitting::None, &[&first, &[part(0, 7, 0, "xyzw")]]), ["abc", "!", "w"]);
        assert_eq!(texts(Splitting::None, &[&first, &[part(0, 7, 0, "ab"), ended(0)]]), ["abc", "!"]);
    }

    #[test]
    fn a_truncated_file_starts_again_and_its_line_goes_on_in_its_copy() {
        let truncated = LogFrame::Truncated { source: source(0), identity: 7, copy: Some(8) };
        let frames = [part(0, 7, 0, "a\nb"), truncated, part(0, 8, 3, "c\n"), part(0, 7, 0, "d\n")];
        assert_eq!(texts(Splitting::Lines, &[&frames]), ["a\n", "bc\n", "d\n"]);
    }

    #[test]
    fn an_endless_line_is_broken_at_the_limit() {
        let half = "x".repeat(MAX_LINE_BYTES / 2 + 1);
        let frames: Vec<_> = (0..3).map(|index| part(0, 7, index * half.len() as u64, &half)).collect();
        let lengths: Vec<_> = texts(Splitting::Lines, &[&frames]).iter().map(String::len).collect();
        assert_eq!(lengths, [MAX_LINE_BYTES + 1, 3 * half.len() - MAX_LINE_BYTES + 1]);
    }
}
