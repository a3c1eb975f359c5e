//! Writes an archive of results. It frees each file as it goes, so a disk that also holds the work folder needs no room
//! for a second copy.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::thread::sleep;
use std::time::{Duration, Instant};

use bytes::Bytes;
use job::archive::{FileInfo, PART_BYTES, Record};
use rustix::fs::{AtFlags, FallocateFlags, Mode, OFlags, SeekFrom, fallocate, openat, seek, unlinkat};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::listing::{Entry, Listing};
use crate::logs::{Space, read_at};

/// A larger file is freed in steps of this size.
const FREEING_BYTES: u64 = 8 << 20;
/// How long to wait on a full disk for the agent to remove old logs.
const ROOM_PATIENCE: Duration = Duration::from_secs(6);
const ROOM_POLL: Duration = Duration::from_millis(100);

/// Returns the archive's length. An entry that fails is left out, and the archive names it.
pub(super) fn pack(work: &OwnedFd, listing: Listing, file: File) -> io::Result<u64> {
    let Listing { entries, mut omissions } = listing;
    let mut archive = Archive { file, written: 0, buffer: Vec::new(), patience: ROOM_PATIENCE };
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
        if let Err(error) = added {
            archive.truncate(start)?;
            omissions.lose(&path, error);
        }
    }
    Record::End(omissions).append_to(&mut archive.buffer);
    archive.write()?;
    Ok(archive.written)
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

struct Archive {
    file: File,
    written: u64,
    /// The records that follow the written ones.
    buffer: Vec<u8>,
    /// It is zero once a wait for room has failed.
    patience: Duration,
}

impl Archive {
    fn length(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    fn add(&mut self, record: &Record) -> io::Result<()> {
        record.append_to(&mut self.buffer);
        if self.buffer.len() < PART_BYTES {
            return Ok(());
        }
        let written = self.wait_for_room().and_then(|()| self.write());
        written.map_err(|error| io::Error::other(format!("the node's log disk did not take it: {error}")))
    }

    /// Results leave the disk's reserve alone, because the agent kills a container when that is touched.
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
