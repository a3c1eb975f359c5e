//! File calls that use only what the kernel has in memory, and fail instead of waiting for a disk.
//!
//! A call that may wait needs a thread of its own, and the change of thread costs more than serving a small partition.
//! Most partitions are read soon after they were written, so the services try these calls first.

use std::fs::File;
use std::io::{self, ErrorKind, IoSliceMut};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::ptr;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat, openat2, statfs};
use rustix::io::{ReadWriteFlags, preadv2};

/// The magic numbers of ext4, XFS and Btrfs. NFS and FUSE may wait for their server even to open a cached name.
const LOCAL_FILE_SYSTEMS: [u32; 3] = [0xEF53, 0x5846_5342, 0x9123_683E];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    /// Before Linux 5.12 no file can be opened from it.
    Cache,
    Disk,
}

/// Whether the folder's file system keeps the promise of [`Source::Cache`].
pub(crate) fn is_usable_in(folder: &Path) -> io::Result<bool> {
    Ok(LOCAL_FILE_SYSTEMS.contains(&(statfs(folder)?.f_type as u32)))
}

/// A mapping of a whole file. Nothing reads it: it serves only to ask which pages are cached.
pub(crate) struct Mapping {
    address: usize,
    length: usize,
}

#[expect(
    unsafe_code,
    reason = "only mincore(2) says which pages are cached and read, and it has no safe wrapper"
)]
impl Mapping {
    pub(crate) fn of(file: &File, length: u64) -> Option<Self> {
        let length = length.try_into().ok()?;
        // SAFETY: the kernel picks an unused address.
        let address = unsafe {
            libc::mmap(ptr::null_mut(), length, libc::PROT_NONE, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        (address != libc::MAP_FAILED).then(|| Self { address: address as usize, length })
    }

    /// Whether the page cache has all these bytes of the file, so that `sendfile` would not wait for the disk.
    pub(crate) fn is_cached(&self, range: Range<u64>) -> bool {
        if range.end > self.length as u64 {
            return false;
        }
        let page = rustix::param::page_size();
        let start = range.start as usize / page * page;
        let length = range.end as usize - start;
        let mut pages = vec![0u8; length.div_ceil(page)];
        // SAFETY: the range is inside the mapping, and `pages` has a byte for each of its pages.
        let status = unsafe { libc::mincore((self.address + start) as _, length, pages.as_mut_ptr()) };
        status == 0 && pages.iter().all(|flags| flags & 1 == 1)
    }
}

#[expect(unsafe_code, reason = "it undoes `Mapping::of`")]
impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing else refers to the mapping.
        unsafe { libc::munmap(self.address as _, self.length) };
    }
}

impl Source {
    /// In the cache, no part of a relative `path` may be a link or a mount point.
    pub(crate) fn open(self, folder: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        Ok(match self {
            Self::Disk => openat(folder, path, flags, Mode::empty())?,
            Self::Cache => {
                // Storing a file's access time can wait for the file system's journal.
                let flags = if flags.contains(OFlags::PATH) { flags } else { flags | OFlags::NOATIME };
                let inside = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
                let bounds = if path.is_relative() { inside } else { ResolveFlags::empty() };
                openat2(folder, path, flags, Mode::empty(), ResolveFlags::CACHED | bounds)?
            }
        })
    }

    pub(crate) fn read_exact_at(self, file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        if self == Self::Disk {
            return file.read_exact_at(bytes, offset);
        }
        let count = preadv2(file, &mut [IoSliceMut::new(bytes)], offset, ReadWriteFlags::NOWAIT)?;
        if count == bytes.len() { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn written_bytes_are_cached_and_a_hole_is_not() {
        const MIB: u64 = 1 << 20;
        let file = tempfile::tempfile().unwrap();
        file.set_len(64 * MIB).unwrap();
        file.write_all_at(&[1; 100_000], 5).unwrap();
        let mapping = Mapping::of(&file, 64 * MIB).unwrap();
        assert!(mapping.is_cached(5..100_005) && mapping.is_cached(32 * MIB..32 * MIB));
        for range in [32 * MIB..32 * MIB + 1, 5..32 * MIB, 64 * MIB..64 * MIB + 1] {
            assert!(!mapping.is_cached(range));
        }
    }
}
