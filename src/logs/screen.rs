//! Standard output and standard error while logs are printed, with the progress line below them.

use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};
use rustix::fs::{FileType, SeekFrom, fstat, ftruncate, seek, tell};

use crate::output;

const MAX_UNWRITTEN_BYTES: usize = 64 << 10;
const ERASE_LINE: &str = "\r\x1b[K";
/// A line that wrapped could not be erased, so the terminal is told to cut it.
const NO_WRAP: &str = "\x1b[?7l";
const WRAP: &str = "\x1b[?7h";

/// What standard output leads to.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Destination {
    Terminal,
    /// A device other than a terminal, such as `/dev/null`.
    Device,
    File,
    /// A pipe or a socket.
    #[default]
    Pipe,
}

#[derive(Default)]
pub(super) struct Screen {
    pub(super) destination: Destination,
    unwritten: Vec<u8>,
    /// The task that wrote last, and how many bytes at the end of the output come from that task alone.
    last_writer: Option<(u32, u64)>,
    /// Where the last write to a file ended.
    position: Option<u64>,
    pub(super) progress: String,
    is_progress_shown: bool,
    /// A task has left the terminal's last line unfinished.
    is_mid_line: bool,
}

impl Screen {
    pub(super) fn new() -> Self {
        let destination = match fstat(io::stdout()).map(|found| FileType::from_raw_mode(found.st_mode)) {
            _ if io::stdout().is_terminal() => Destination::Terminal,
            Ok(FileType::RegularFile) => Destination::File,
            Ok(FileType::CharacterDevice) => Destination::Device,
            _ => Destination::Pipe,
        };
        Self { destination, ..Self::default() }
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        self.unwritten.extend(bytes);
    }

    /// Like [`Self::write`], for bytes that [`Self::rewind`] may have to remove.
    pub(super) fn write_for(&mut self, task: u32, bytes: &[u8]) {
        let before = self.last_writer.filter(|(last, _)| *last == task).map_or(0, |(_, count)| count);
        self.last_writer = Some((task, before + bytes.len() as u64));
        self.write(bytes);
    }

    /// Removes a task's last bytes, and returns whether that was possible. It is possible only if the bytes are at the
    /// end of a plain file and nobody else has written among them.
    pub(super) fn rewind(&mut self, task: u32, count: u64) -> Result<bool> {
        self.flush()?;
        let Some((writer, own)) = self.last_writer else { return Ok(false) };
        let Some(end) = self.position else { return Ok(false) };
        let is_at_end = fstat(io::stdout()).is_ok_and(|file| file.st_size.unsigned_abs() == end);
        let Some(start) = end.checked_sub(count).filter(|_| writer == task && own >= count && is_at_end)
        else {
            return Ok(false);
        };
        if ftruncate(io::stdout(), start).is_err() {
            return Ok(false);
        }
        seek(io::stdout(), SeekFrom::Start(start)).context("cannot rewind standard output")?;
        self.position = Some(start);
        self.last_writer = Some((task, own - count));
        Ok(true)
    }

    /// Writes what may be another user's output. It is escaped for a terminal, and a file or a pipe gets every byte.
    pub(super) fn write_untrusted(&mut self, bytes: &[u8]) {
        if self.destination == Destination::Terminal {
            self.write(output::escape_text(&String::from_utf8_lossy(bytes)).as_bytes());
        } else {
            self.write(bytes);
        }
    }

    pub(super) fn note(&mut self, text: &str) -> Result<()> {
        self.flush()?;
        self.end_line();
        output::note(text);
        Ok(())
    }

    /// For a task's standard error.
    pub(super) fn write_error(&mut self, bytes: &[u8]) -> Result<()> {
        self.flush()?;
        self.hide_progress();
        self.is_mid_line = !bytes.ends_with(b"\n");
        match io::stderr().write_all(bytes) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(output::Closed.into()),
            written => written.context("cannot write to standard error"),
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.unwritten.len() >= MAX_UNWRITTEN_BYTES
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        let Some(&last) = self.unwritten.last() else { return Ok(()) };
        // Through a pipe such as `| tee`, the output may reach the same terminal.
        self.hide_progress();
        if self.destination == Destination::Terminal {
            self.is_mid_line = last != b'\n';
        }
        let bytes = std::mem::take(&mut self.unwritten);
        output::stream(&bytes)?;
        if self.destination == Destination::File {
            self.note_position(bytes.len() as u64);
        }
        Ok(())
    }

    /// If the file grew by more than was written, somebody else has written to it before these bytes.
    fn note_position(&mut self, written: u64) {
        let expected = self.position.map(|position| position + written);
        self.position = tell(io::stdout()).ok();
        if let Some((_, own)) = self.last_writer.as_mut().filter(|_| self.position != expected) {
            *own = written.min(*own);
        }
    }

    pub(super) fn end_line(&mut self) {
        self.hide_progress();
        if std::mem::take(&mut self.is_mid_line) {
            write_control(b"\n");
        }
    }

    pub(super) fn show_progress(&mut self) {
        if !self.progress.is_empty() && !self.is_mid_line {
            write_control(format!("{ERASE_LINE}{NO_WRAP}{}{WRAP}", self.progress).as_bytes());
            self.is_progress_shown = true;
        }
    }

    fn hide_progress(&mut self) {
        if std::mem::take(&mut self.is_progress_shown) {
            write_control(ERASE_LINE.as_bytes());
        }
    }
}

/// Writes terminal control to standard error. A failure is ignored, because no output depends on it.
fn write_control(bytes: &[u8]) {
    let _ = io::stderr().write_all(bytes);
}
