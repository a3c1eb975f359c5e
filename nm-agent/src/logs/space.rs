//! How full a log disk is, and how much of it a folder takes.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, StatVfs, fstatvfs, statat, statvfs};

use crate::settings::DiskLimits;
use crate::system::trees::{for_each_name, open_folder};

/// A disk is nearly full when less than a twentieth of it is free, and less than this.
const MAX_RESERVE_BYTES: u64 = 512 << 20;
/// Bounds the stack and the open descriptors.
const MAX_DEPTH: usize = 64;
const BLOCK_BYTES: u64 = 512;

/// An amount of disk space.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Amount {
    pub(super) bytes: u64,
    pub(super) inodes: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Space {
    pub(super) total: Amount,
    pub(super) free: Amount,
}

impl Space {
    pub(super) fn of(folder: &Path) -> io::Result<Self> {
        Ok(Self::from_statistics(&statvfs(folder)?))
    }

    pub(crate) fn of_file(file: &File) -> io::Result<Self> {
        Ok(Self::from_statistics(&fstatvfs(file)?))
    }

    /// As `df` counts: the blocks that are kept for root are neither free nor part of the total.
    fn from_statistics(disk: &StatVfs) -> Self {
        let total_blocks = disk.f_blocks.saturating_sub(disk.f_bfree).saturating_add(disk.f_bavail);
        Self {
            total: Amount { bytes: total_blocks.saturating_mul(disk.f_frsize), inodes: disk.f_files },
            free: Amount { bytes: disk.f_bavail.saturating_mul(disk.f_frsize), inodes: disk.f_favail },
        }
    }

    pub(super) fn reserve_bytes(&self) -> u64 {
        MAX_RESERVE_BYTES.min(self.total.bytes / 20)
    }

    /// At this point the agent kills the disk's largest writer.
    pub(super) fn is_nearly_full(&self) -> bool {
        self.free.bytes < self.reserve_bytes()
    }

    /// Whether so many more bytes would leave running containers half a reserve to write before the disk is nearly full.
    pub(crate) fn has_room_for(&self, bytes: u64) -> bool {
        self.free.bytes.saturating_sub(bytes) >= self.reserve_bytes() / 2 * 3
    }

    /// At this point keepers make large writers wait.
    pub(crate) fn is_nearly_exhausted(&self) -> bool {
        self.free.bytes < self.reserve_bytes() / 2
    }

    /// Whether a container that has written so much can be to blame for a full disk.
    pub(crate) fn is_large_share(&self, bytes: u64) -> bool {
        bytes >= self.reserve_bytes() / 4
    }

    /// What must be freed to keep the disk clear of the limits at which the node stops taking work.
    pub(super) fn shortage(&self, limits: Option<DiskLimits>) -> Amount {
        let demanded_bytes = limits.map_or(0, |limits| {
            let share = (100.0 - limits.max_used_percent) / 100.0;
            ((self.total.bytes as f64 * share) as u64).max(limits.min_free_mb.saturating_mul(1 << 20))
        });
        let wanted_bytes = demanded_bytes.max(self.reserve_bytes()).saturating_add(self.reserve_bytes());
        Amount {
            bytes: wanted_bytes.saturating_sub(self.free.bytes),
            inodes: (self.total.inodes / 10).saturating_sub(self.free.inodes),
        }
    }
}

/// What a folder holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(super) taken: Amount,
    /// The sum of its files' lengths.
    pub(crate) length: u64,
    /// When a file was last written, in seconds since 1970.
    pub(super) modified: i64,
}

impl Usage {
    /// Measures a folder. It follows no link, and leaves out whatever cannot be read.
    pub(crate) fn of(folder: &Path) -> Self {
        let mut usage = Self::default();
        if let Ok(folder) = open_folder(CWD, folder) {
            usage.add_folder(folder, 0);
        }
        usage
    }

    fn add_folder(&mut self, folder: OwnedFd, depth: usize) {
        let _ = for_each_name(folder, |folder, name| {
            let Ok(found) = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) else { return };
            let bytes = u64::try_from(i128::from(found.st_blocks)).unwrap_or(0).saturating_mul(BLOCK_BYTES);
            self.taken.bytes = self.taken.bytes.saturating_add(bytes);
            self.taken.inodes += 1;
            match FileType::from_raw_mode(found.st_mode) {
                FileType::RegularFile => {
                    self.length = self.length.saturating_add(found.st_size.unsigned_abs());
                    self.modified = self.modified.max(found.st_mtime);
                }
                FileType::Directory if depth < MAX_DEPTH => {
                    if let Ok(inner) = open_folder(folder, name) {
                        self.add_folder(inner, depth + 1);
                    }
                }
                _ => {}
            }
        });
    }
}
