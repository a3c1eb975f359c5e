//! Copies a container's standard output and error from pipes into its log files.
//!
//! A container does not get the files themselves, since a program that opens `/dev/stdout` would truncate them.

use std::fs::{self, File};
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use model::records::{ContainerId, ExitStatus};
use nm_core::ExitReason;
use rustix::buffer::spare_capacity;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::{Errno, ioctl_fionread};

use super::system::{self, ChildSignals};
use crate::logs::{DiscardedStream, Space};

const BUFFER_BYTES: usize = 64 << 10;
/// The disk's free space is checked each time that a stream has grown by this much.
const SPACE_CHECK_BYTES: u64 = 256 << 10;
/// How long a container waits on a full disk for the agent to make room.
const ROOM_PATIENCE: Duration = Duration::from_secs(30);
const ROOM_POLL: Duration = Duration::from_millis(100);

pub(super) struct Output {
    streams: [Stream; 2],
}

struct Stream {
    name: &'static str,
    /// Absent once every writer has closed it.
    pipe: Option<PipeReader>,
    log: File,
    /// The bytes that have been read from the pipe and not written yet.
    pending: Vec<u8>,
    written_bytes: u64,
    next_space_check: u64,
    waiting_since: Option<Instant>,
    /// After an error the rest of the stream is discarded.
    error: Option<io::Error>,
}

impl Output {
    /// Also returns the ends for the container to write to. Call it with the rights of the container's user, who
    /// can open `/dev/stdout` only if the pipe is theirs.
    pub(super) fn open(logs: &Path) -> Result<(Self, [PipeWriter; 2])> {
        let (stdout, stdout_writer) = Stream::open(logs, "stdout")?;
        let (stderr, stderr_writer) = Stream::open(logs, "stderr")?;
        Ok((Self { streams: [stdout, stderr] }, [stdout_writer, stderr_writer]))
    }

    /// Waits for output, for the end of a child or for the timeout.
    pub(super) fn copy(&mut self, children: &ChildSignals, timeout: Option<Duration>) {
        self.copy_or_wake(children, None, timeout);
    }

    /// Like [`Self::copy`], but it also stops waiting if `other` can be read, and returns whether that is so.
    pub(super) fn copy_or_wake(
        &mut self,
        children: &ChildSignals,
        other: Option<BorrowedFd>,
        timeout: Option<Duration>,
    ) -> bool {
        let is_waiting = self.streams.iter().any(|stream| !stream.pending.is_empty());
        let timeout = timeout.into_iter().chain(is_waiting.then_some(ROOM_POLL)).min();
        let [stdout, stderr] = self.streams.each_ref().map(Stream::source);
        let [has_signal, is_other_ready, readable @ ..] =
            system::poll([Some(children.as_fd()), other, stdout, stderr], timeout);
        if has_signal {
            children.clear();
        }

        for (stream, is_readable) in self.streams.iter_mut().zip(readable) {
            if is_readable {
                stream.read();
            }
            stream.write(ROOM_PATIENCE);
        }
        is_other_ready
    }

    /// Whether a process may still write to one of the pipes.
    pub(super) fn is_open(&self) -> bool {
        self.streams.iter().any(|stream| stream.pipe.is_some())
    }

    pub(super) fn has_failed(&self) -> bool {
        self.streams.iter().any(|stream| stream.error.is_some())
    }

    /// Copies what the pipes still hold, and returns the reason if some output is not in its log.
    /// Only the output of a container that succeeded is worth a wait for room.
    pub(super) fn finish(&mut self, has_succeeded: bool) -> Option<ExitReason> {
        let patience = if has_succeeded { ROOM_PATIENCE } else { Duration::ZERO };
        for stream in &mut self.streams {
            stream.finish(patience);
        }
        self.streams.iter().find_map(Stream::loss)
    }

    /// Adds output of the container's that did not come through its pipe.
    pub(super) fn add_to_stdout(&mut self, bytes: &[u8]) {
        let [stdout, _] = &mut self.streams;
        stdout.pending.extend(bytes);
    }

    /// Appends a message of the node's own. It is lost if the disk is full.
    pub(super) fn add_to_stderr(&mut self, message: &str) {
        let [_, stderr] = &mut self.streams;
        let _ = stderr.log.write_all(message.as_bytes());
    }

    /// The streams whose files in `logs` no longer hold all that was written to them.
    pub(super) fn discarded(
        &self,
        container: ContainerId,
        logs: &Path,
    ) -> impl Iterator<Item = DiscardedStream> {
        self.streams.iter().filter_map(move |stream| stream.discarded(container, logs))
    }
}

impl Stream {
    fn open(logs: &Path, name: &'static str) -> Result<(Self, PipeWriter)> {
        let log = File::options().create(true).append(true).open(logs.join(name));
        let log = log.with_context(|| format!("cannot create {name} in {}", logs.display()))?;
        let (pipe, writer) = io::pipe().with_context(|| format!("cannot make a pipe for {name}"))?;
        fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
        let stream = Self {
            name,
            pipe: Some(pipe),
            log,
            pending: Vec::new(),
            written_bytes: 0,
            next_space_check: SPACE_CHECK_BYTES,
            waiting_since: None,
            error: None,
        };
        Ok((stream, writer))
    }

    /// The pipe is not read while the disk has no room, which makes the container wait.
    fn source(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().filter(|_| self.pending.is_empty()).map(AsFd::as_fd)
    }

    /// Returns the number of bytes that it read.
    fn read(&mut self) -> usize {
        let Some(pipe) = &self.pipe else { return 0 };
        self.pending.reserve(BUFFER_BYTES);
        match rustix::io::read(pipe, spare_capacity(&mut self.pending)) {
            Ok(0) => self.pipe = None,
            Ok(count) => return count,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => {
                self.error = Some(error.into());
                self.pipe = None;
            }
        }
        0
    }

    /// Leaves the bytes pending if the disk is full, unless it has been so for longer than `patience`.
    fn write(&mut self, patience: Duration) {
        while !self.pending.is_empty() && self.error.is_none() {
            match self.write_some() {
                Ok(()) => self.waiting_since = None,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    let waited = self.waiting_since.get_or_insert_with(Instant::now).elapsed();
                    if error.kind() == ErrorKind::StorageFull && waited < patience {
                        return;
                    }
                    self.error = Some(error);
                }
            }
        }
        self.pending.clear();
    }

    fn write_some(&mut self) -> io::Result<()> {
        if self.written_bytes >= self.next_space_check {
            // A fast writer could fill the disk between two of the agent's checks.
            let space = Space::of_file(&self.log)?;
            if space.is_nearly_exhausted() && space.is_large_share(self.written_bytes) {
                return Err(Errno::NOSPC.into());
            }
            self.next_space_check = self.written_bytes + SPACE_CHECK_BYTES;
        }
        let count = self.log.write(&self.pending)?;
        if count == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        self.pending.drain(..count);
        self.written_bytes += count as u64;
        Ok(())
    }

    /// Copies what the pipe holds now. It does not wait for the pipe to be closed, because a process outside the
    /// container may have been given the other end.
    fn finish(&mut self, patience: Duration) {
        self.next_space_check = u64::MAX;
        let unread = self.pipe.as_ref().map_or(Ok(0), ioctl_fionread);
        let mut unread = unread.unwrap_or(u64::MAX);
        loop {
            self.write(patience);
            if !self.pending.is_empty() {
                sleep(ROOM_POLL);
                continue;
            }
            let count = if unread > 0 { self.read() } else { 0 };
            if count == 0 {
                return;
            }
            unread = unread.saturating_sub(count as u64);
        }
    }

    /// Returns `None` unless the container has removed, renamed or truncated the file.
    fn discarded(&self, container: ContainerId, logs: &Path) -> Option<DiscardedStream> {
        if self.written_bytes == 0 {
            return None;
        }
        let own = self.log.metadata().ok()?;
        let successor_bytes = match fs::symlink_metadata(logs.join(self.name)) {
            Ok(named) if named.ino() == own.ino() && own.len() >= self.written_bytes => return None,
            // A reader counts the bytes of a new file of this name too, and they must not make up for missing ones.
            Ok(named) if named.ino() != own.ino() && named.is_file() => named.len(),
            _ => 0,
        };
        let written_bytes = self.written_bytes.saturating_add(successor_bytes);
        Some(DiscardedStream { container, name: self.name.to_owned(), written_bytes })
    }

    fn loss(&self) -> Option<ExitReason> {
        let error = self.error.as_ref()?;
        // A limit on the user would stop the next run too, so that failure counts against the container.
        let exit = match error.kind() {
            ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => ExitStatus::EXCESS_LOGS,
            _ => ExitStatus::DISKS_FAILED,
        };
        let diagnostics = format!(
            "The node could write only {} bytes of the container's {} to the log disk: {error}.",
            self.written_bytes, self.name
        );
        Some(ExitReason::new(exit, diagnostics))
    }
}
