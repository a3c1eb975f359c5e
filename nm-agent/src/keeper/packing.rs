//! Writes an archive of results. It frees each file as it goes, so a disk that also holds the work folder needs no room
//! for a second copy.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use job::archive::{FileInfo, Omissions, PART_BYTES, Record};
use rustix::fs::{AtFlags, FallocateFlags, Mode, OFlags, SeekFrom, fallocate, openat, seek, unlinkat};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::listing::{Entry, Listing};
use crate::logs::{Space, read_at};

pub(super) const UNWRITABLE: &str = "the node cannot write to its log disk";
/// A larger file is freed in steps of this size.
const FREEING_BYTES: u64 = 8 << 20;
/// How much of an archive's end is given up at a time to make room for its last record.
const GIVING_WAY_BYTES: u64 = 16 << 10;
/// How long to wait on a full disk for the agent to remove old logs.
const ROOM_PATIENCE: Duration = Duration::from_secs(6);
const ROOM_POLL: Duration = Duration::from_millis(100);

/// Returns the archive's length. An entry that fails is left out, and the archive names it. If the file `stop_marker`
/// appears, it gives up all results, unless they fit in one write.
pub(super) fn pack(work: &OwnedFd, listing: Listing, file: File, stop_marker: &Path) -> Result<u64> {
    let Listing { entries, mut omissions } = listing;
    let mut archive = Archive { file, written: 0, buffer: Vec::new(), patience: ROOM_PATIENCE, stop_marker };
    let mut packed = Vec::new();
    for (path, entry) in entries {
        let path = Bytes::from(path);
        let start = archive.length();
        let added = match entry {
            Entry::Folder { mode } => archive.add(&Record::Folder { path: path.clone(), mode }),
            Entry::Link { target } => {
                archive.add(&Record::Link { path: path.clone(), target: target.into() })
            }
            Entry::File { length } => move_file(work, &path, length, &mut archive),
        };
        match added {
            Ok(()) => packed.push((path, start)),
            Err(_) if stop_marker.exists() => {
                bail!("it was preempted or evicted, and its node could not wait for them")
            }
            Err(error) => {
                archive.truncate(start).context(UNWRITABLE)?;
                omissions.lose(&path, error);
            }
        }
    }
    archive.finish(packed, omissions).context(UNWRITABLE)
}

fn move_file(work: &OwnedFd, path: &Bytes, length: u64, archive: &mut Archive) -> io::Result<()> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let open = |access| openat(work, &path[..], flags | access, Mode::empty());
    let writable = if length > FREEING_BYTES { open(OFlags::RDWR).ok() } else { None };
    let source = File::from(writable.map_or_else(|| open(OFlags::RDONLY), Ok)?);
    let found = source.metadata()?;
    let user = geteuid();
    if !found.is_file() || (found.uid() != user.as_raw() && !user.is_root()) {
        return Err(io::Error::other("it is not a file of the task's user"));
    }
    let modified = (found.mtime(), found.mtime_nsec());
    let file = FileInfo { path: path.clone(), mode: found.mode(), length, modified };
    // With a second name, the same content may be in use outside the work folder.
    copy_content(&source, &file, found.nlink() == 1, archive)?;
    let _ = unlinkat(work, &path[..], AtFlags::empty());
    Ok(())
}

fn copy_content(source: &File, file: &FileInfo, may_free: bool, archive: &mut Archive) -> io::Result<()> {
    let mut offset = 0;
    let mut freed = 0;
    loop {
        let wanted = (file.length - offset).min(PART_BYTES as u64);
        let bytes = read_at(source, offset, wanted)?;
        if (bytes.len() as u64) < wanted {
            return Err(io::Error::other("it was truncated while it was being read"));
        }
        let end = offset + wanted;
        if end < file.length && is_all_zeros(&bytes) {
            offset = skip_hole(source, end).min(file.length - 1);
            continue;
        }
        archive.add(&Record::Part { file: file.clone(), offset, bytes: bytes.into() })?;
        if end == file.length {
            return Ok(());
        }
        offset = end;
        if may_free && offset - freed >= FREEING_BYTES {
            let _ = fallocate(
                source,
                FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                freed,
                offset - freed,
            );
            freed = offset;
        }
    }
}

/// Comparing two slices is much faster than a loop over the bytes.
fn is_all_zeros(bytes: &[u8]) -> bool {
    bytes.split_first().is_some_and(|(first, rest)| *first == 0 && *rest == bytes[..rest.len()])
}

/// Where the next data of a sparse file starts.
fn skip_hole(source: &File, offset: u64) -> u64 {
    match seek(source, SeekFrom::Data(offset)) {
        Ok(data) => data,
        Err(Errno::NXIO) => u64::MAX,
        Err(_) => offset,
    }
}

struct Archive<'a> {
    file: File,
    stop_marker: &'a Path,
    written: u64,
    /// The records that follow the written ones.
    buffer: Vec<u8>,
    /// It is zero once a wait for room has failed.
    patience: Duration,
}

impl Archive<'_> {
    fn length(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    fn add(&mut self, record: &Record) -> io::Result<()> {
        record.append_to(&mut self.buffer);
        if self.buffer.len() < PART_BYTES {
            return Ok(());
        }
        if self.stop_marker.exists() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let written = self.wait_for_room().and_then(|()| self.write());
        written.map_err(|error| io::Error::other(format!("{UNWRITABLE}: {error}")))
    }

    /// Adds the last record. If the disk or the user's quota takes no more, the last of the `packed` entries make room
    /// for it. Each comes with its offset.
    fn finish(mut self, mut packed: Vec<(Bytes, u64)>, mut omissions: Omissions) -> io::Result<u64> {
        loop {
            let length = self.length();
            Record::End(omissions.clone()).append_to(&mut self.buffer);
            let Err(error) = self.write() else { return Ok(self.written) };
            let keeps = length.saturating_sub(GIVING_WAY_BYTES);
            let first = packed.partition_point(|(_, start)| *start <= keeps).checked_sub(1);
            let Some(first) = first else { return Err(error) };
            self.truncate(packed[first].1)?;
            for (path, _) in packed.drain(first..) {
                omissions.lose(&path, format_args!("{UNWRITABLE}: {error}"));
            }
        }
    }

    fn wait_for_room(&mut self) -> io::Result<()> {
        let began = Instant::now();
        while !Space::of_file(&self.file)?.has_room_for(2 * self.buffer.len() as u64) {
            if began.elapsed() >= self.patience {
                self.patience = Duration::ZERO;
                return Err(Errno::NOSPC.into());
            }
            sleep(ROOM_POLL);
        }
        Ok(())
    }

    fn write(&mut self) -> io::Result<()> {
        self.file.write_all_at(&self.buffer, self.written)?;
        self.written = self.length();
        self.buffer.clear();
        Ok(())
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.written = self.written.min(length);
        self.buffer.truncate((length - self.written) as usize);
        self.file.set_len(self.written)
    }
}
