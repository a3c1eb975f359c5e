//! The extended attribute that says which run's results a task's folder holds, so that a later fetch can skip it. Without
//! the attribute, that fetch downloads the results again and compares them.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use model::records::ContainerId;
use rustix::fs::{XattrFlags, lgetxattr, lsetxattr};

const ATTRIBUTE: &str = "user.heddle";

pub(super) struct Mark {
    pub(super) container: ContainerId,
    /// Absent if some of the results are missing.
    fingerprint: Option<u32>,
}

impl Mark {
    pub(super) fn read(folder: &Path) -> Option<Self> {
        let mut value = [0; 128];
        let length = lgetxattr(folder, ATTRIBUTE, &mut value[..]).ok()?;
        let (container, fingerprint) = str::from_utf8(&value[..length]).ok()?.split_once(' ')?;
        Some(Self {
            container: container.parse().ok()?,
            fingerprint: u32::from_str_radix(fingerprint, 16).ok(),
        })
    }

    pub(super) fn write(folder: &Path, container: ContainerId, is_whole: bool) {
        let fingerprint = if is_whole { fingerprint(folder) } else { None };
        let value = format!("{container} {}", fingerprint.map(|it| format!("{it:x}")).unwrap_or_default());
        let _ = lsetxattr(folder, ATTRIBUTE, value.as_bytes(), XattrFlags::empty());
    }

    /// Whether the folder is as the fetch left it, with nothing missing.
    pub(super) fn is_intact(&self, folder: &Path) -> bool {
        self.fingerprint.is_some() && self.fingerprint == fingerprint(folder)
    }
}

/// Covers each path below the folder, and each file's length and modification time.
fn fingerprint(root: &Path) -> Option<u32> {
    let mut sum = 0_u32;
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).ok()? {
            let entry = entry.ok()?;
            let found = entry.metadata().ok()?;
            let path = entry.path();
            let mut hasher = crc32fast::Hasher::new();
            hasher.update(path.strip_prefix(root).ok()?.as_os_str().as_bytes());
            if found.is_dir() {
                folders.push(path);
            } else {
                hasher
                    .update(format!("/{} {} {}", found.len(), found.mtime(), found.mtime_nsec()).as_bytes());
            }
            sum = sum.wrapping_add(hasher.finalize());
        }
    }
    Some(sum)
}
