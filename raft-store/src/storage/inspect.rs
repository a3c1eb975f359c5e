//! Checks the log without writing. raft-log trims files as it opens them, so it must open only a
//! log that has passed this check.

use std::path::{Path, PathBuf};
use std::{fs, io};

use raft_log::codeq::Decode;
use raft_log::{RaftLogAction, RaftLogRecord, chunked_wal};

use super::frame::Schema;
use crate::StartError;
use crate::records::LogPosition;

/// A summary of the log's complete records.
#[derive(Default)]
pub(crate) struct LogSummary {
    pub(super) has_entries: bool,
    pub(super) has_voted: bool,
    /// Entries up to here were dropped in favour of a snapshot.
    pub(super) purged: Option<LogPosition>,
    /// The last entry before the oldest file, once that file's first record has been read.
    preceding: Option<Option<LogPosition>>,
}

pub(super) fn inspect(dir: &Path) -> Result<LogSummary, StartError> {
    let mut summary = LogSummary::default();
    let mut previous: Option<(PathBuf, u64, bool)> = None;
    for (offset, file) in chunks(dir).map_err(StartError::disk(dir))? {
        let bytes = fs::read(&file).map_err(StartError::disk(&file))?;
        let whole = summary.read(&bytes).map_err(|reason| StartError::damaged(&file, reason))?;
        // A crash can leave files that were created but never filled. If records follow such a
        // file, the check of the offsets below fails.
        if whole == 0 {
            continue;
        }
        if let Some((earlier, end, torn)) = previous
            && (torn || end != offset)
        {
            return Err(StartError::damaged(&earlier, "it does not end where the next log file starts"));
        }
        previous = Some((file, offset.saturating_add(whole as u64), whole < bytes.len()));
    }
    if summary.preceding.flatten() > summary.purged {
        return Err(StartError::damaged(dir, "its oldest file is missing or empty"));
    }
    Ok(summary)
}

/// The log's files in order, each with the offset that its name gives.
fn chunks(dir: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut chunks = Vec::new();
    if dir.try_exists()? {
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let offset = chunked_wal::Config::parse_chunk_file_name(&entry.file_name().to_string_lossy());
            chunks.extend(offset.ok().map(|offset| (offset, entry.path())));
        }
    }
    chunks.sort();
    Ok(chunks)
}

impl LogSummary {
    /// Returns the length of the whole records. Anything after them is a torn write.
    pub(crate) fn read(&mut self, bytes: &[u8]) -> Result<usize, String> {
        let mut rest = bytes;
        loop {
            let offset = bytes.len() - rest.len();
            match RaftLogRecord::<Schema>::decode(&mut rest) {
                Ok(record) => self.note(record),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(offset),
                // The file grew, but its new blocks never reached the disk.
                Err(_) if bytes[offset..].iter().all(|&byte| byte == 0) => return Ok(offset),
                Err(error) => return Err(format!("the record at byte {offset} is unreadable ({error})")),
            }
        }
    }

    fn note(&mut self, record: RaftLogRecord<Schema>) {
        match record {
            RaftLogRecord::Checkpoint(state) => {
                self.preceding.get_or_insert(state.last().copied());
                self.has_entries |= state.last().is_some();
                self.has_voted |= state.vote().is_some();
                self.purged = state.purged().copied();
            }
            RaftLogRecord::Action(RaftLogAction::Append(..)) => self.has_entries = true,
            RaftLogRecord::Action(RaftLogAction::SaveVote(_)) => self.has_voted = true,
            RaftLogRecord::Action(RaftLogAction::PurgeUpto(position)) => self.purged = Some(position),
            RaftLogRecord::Action(RaftLogAction::Commit(_) | RaftLogAction::TruncateAfter(_)) => {}
        }
    }
}
