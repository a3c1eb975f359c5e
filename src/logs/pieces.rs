//! Turns one node's frames, which may repeat and may end anywhere, into each byte once. No I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use model::calls::{LogFrame, LogPosition, LogSource};
use model::records::{ContainerId, ExitStatus};

use super::Style;

/// A longer line is broken, so that a task that never ends one cannot fill the memory.
const MAX_LINE_BYTES: usize = 4 << 20;
/// So much of a file's end is read again after a reconnection, to prove that the file is still the same.
const OVERLAP_BYTES: usize = 256;
/// A reconnection resumes in this many of the largest files. It reads the others again, and skips what it has.
const MAX_POSITIONS: usize = 64;

pub(super) enum Event {
    Output(Piece),
    /// All of the container's output has come.
    Ended {
        source: LogSource,
        exit: ExitStatus,
        has_run: bool,
    },
    Lost(Loss),
}

/// New output of one file.
pub(super) struct Piece {
    pub(super) source: LogSource,
    pub(super) file: String,
    pub(super) bytes: Vec<u8>,
    /// It is a last line that had no line break, and was given one.
    pub(super) is_unfinished: bool,
}

/// Output that cannot be delivered: of one file, of one container, or of a whole node.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Loss {
    pub(super) source: Option<LogSource>,
    pub(super) file: Option<String>,
    pub(super) reason: String,
}

pub(super) struct Pieces {
    style: Style,
    /// The files of each container, by their identities.
    open: BTreeMap<ContainerId, (LogSource, BTreeMap<u64, File>)>,
    ended: BTreeSet<ContainerId>,
    /// The ends of the largest files of the containers that have ended.
    ended_positions: Vec<LogPosition>,
}

#[derive(Default)]
struct File {
    name: String,
    /// How many of its bytes have been passed on.
    seen: u64,
    /// The last of those.
    tail: Vec<u8>,
    /// How far the present connection has come in it.
    reached: Option<u64>,
    unfinished_line: Vec<u8>,
}

impl Pieces {
    pub(super) fn new(style: Style) -> Self {
        Self { style, open: BTreeMap::new(), ended: BTreeSet::new(), ended_positions: Vec::new() }
    }

    /// Says where a new connection should start.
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
    pub(super) fn awaits_a_task(&self) -> bool {
        self.open.values().any(|(source, _)| !source.is_master)
    }

    pub(super) fn take(&mut self, frame: LogFrame) -> Vec<Event> {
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
                events.push(Event::Ended { source, exit, has_run: cost.is_some() });
                events
            }
            LogFrame::Lost { source, file, reason } => vec![Event::Lost(Loss { source, file, reason })],
            LogFrame::CaughtUp | LogFrame::Complete(()) => Vec::new(),
        }
    }

    /// The unfinished lines of containers whose end never came.
    pub(super) fn finish(self) -> Vec<Event> {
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
    ) -> Vec<Event> {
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
        let bytes = if self.style.is_by_line(&source) { file.whole_lines(new) } else { new.to_vec() };
        if !bytes.is_empty() {
            events.push(Event::Output(Piece {
                source,
                file: file.name.clone(),
                bytes,
                is_unfinished: false,
            }));
        }
        events
    }

    fn take_truncation(&mut self, source: LogSource, identity: u64, copy: Option<u64>) -> Vec<Event> {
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

    /// Gives the bytes that are new.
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

    /// A long line is broken at the same places however its bytes arrive, so that a rerun prints the same.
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

    fn rewritten(&self, source: LogSource) -> Event {
        let reason = "it was rewritten after part of it had been printed".to_owned();
        Event::Lost(Loss { source: Some(source), file: Some(self.name.clone()), reason })
    }

    fn close(self, source: LogSource) -> Vec<Event> {
        let has_shrunk = self.reached.is_some_and(|reached| reached < self.seen);
        let loss = has_shrunk.then(|| self.rewritten(source));
        loss.into_iter().chain(self.last_line(source)).collect()
    }

    fn last_line(self, source: LogSource) -> Option<Event> {
        let Self { name: file, unfinished_line: mut bytes, .. } = self;
        if bytes.is_empty() {
            return None;
        }
        bytes.push(b'\n');
        Some(Event::Output(Piece { source, file, bytes, is_unfinished: true }))
    }
}

#[cfg(test)]
mod tests {
    use model::records::ApplicationId;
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
    fn texts(style: Style, connections: &[&[LogFrame]]) -> Vec<String> {
        let mut pieces = Pieces::new(style);
        let mut events = Vec::new();
        for frames in connections {
            pieces.reconnect();
            events.extend(frames.iter().flat_map(|frame| pieces.take(frame.clone())));
        }
        events.extend(pieces.finish());
        let text = |event| match event {
            Event::Output(piece) => Some(String::from_utf8(piece.bytes).unwrap()),
            Event::Lost(_) => Some("!".to_owned()),
            Event::Ended { .. } => None,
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
            texts(Style::Labelled, &connections.each_ref().map(|frames| &frames[..])),
            ["a\n", "b\n", "c\n"]
        );
    }

    #[test]
    fn lines_of_different_tasks_never_mix() {
        let frames = [part(0, 7, 0, "a"), part(1, 7, 0, "x\ny"), part(0, 7, 1, "b\nc"), ended(0)];
        assert_eq!(texts(Style::Labelled, &[&frames]), ["x\n", "ab\n", "c\n", "y\n"]);
    }

    #[test]
    fn a_new_connection_repeats_nothing() {
        let first = [part(0, 7, 0, "abc"), part(1, 7, 0, "x"), ended(1)];
        let second = [part(0, 7, 0, "ab"), part(0, 7, 2, "cde"), part(1, 7, 0, "x"), ended(1)];
        assert_eq!(texts(Style::Raw, &[&first, &second]), ["abc", "x", "de"]);

        let by_name = |frames: &[LogFrame]| -> Vec<_> {
            let mut stream = Vec::new();
            frames.iter().for_each(|frame| frame.clone().append_to(Format::FIRST, &mut stream));
            let mut rest = &stream[..];
            std::iter::from_fn(|| LogFrame::read_from(Format::FIRST, &mut rest).unwrap()).collect()
        };
        assert_eq!(texts(Style::Raw, &[&by_name(&first), &by_name(&second)]), ["abc", "x", "de"]);
    }

    #[test]
    fn a_new_connection_resumes_near_the_end_of_a_large_file() {
        let mut pieces = Pieces::new(Style::Raw);
        pieces.take(part(0, 7, 0, &"x".repeat(1000)));
        pieces.take(part(0, 8, 0, "small"));
        let offset = 1000 - OVERLAP_BYTES as u64;
        assert_eq!(pieces.reconnect(), [LogPosition { container: source(0).container, identity: 7, offset }]);
    }

    #[test]
    fn a_file_that_was_rewritten_between_two_connections_is_a_loss() {
        let first = [part(0, 7, 0, "abc")];
        assert_eq!(texts(Style::Raw, &[&first, &[part(0, 7, 0, "xyzw")]]), ["abc", "!", "w"]);
        assert_eq!(texts(Style::Raw, &[&first, &[part(0, 7, 0, "ab"), ended(0)]]), ["abc", "!"]);
    }

    #[test]
    fn a_truncated_file_starts_again_and_its_line_goes_on_in_its_copy() {
        let truncated = LogFrame::Truncated { source: source(0), identity: 7, copy: Some(8) };
        let frames = [part(0, 7, 0, "a\nb"), truncated, part(0, 8, 3, "c\n"), part(0, 7, 0, "d\n")];
        assert_eq!(texts(Style::Labelled, &[&frames]), ["a\n", "bc\n", "d\n"]);
    }

    #[test]
    fn an_endless_line_is_broken_at_the_limit() {
        let half = "x".repeat(MAX_LINE_BYTES / 2 + 1);
        let frames: Vec<_> = (0..3).map(|index| part(0, 7, index * half.len() as u64, &half)).collect();
        let lengths: Vec<_> = texts(Style::Labelled, &[&frames]).iter().map(String::len).collect();
        assert_eq!(lengths, [MAX_LINE_BYTES + 1, 3 * half.len() - MAX_LINE_BYTES + 1]);
    }
}
