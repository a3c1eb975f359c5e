//! Walks and removes folders that a container controls, and may be changing meanwhile. Each step goes from an
//! open folder to one name in it, so no link is ever followed.

use std::ffi::{CStr, CString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, chmodat, openat, renameat, statat, unlinkat};
use rustix::io::{Errno, Result};
use rustix::process::geteuid;

/// Bounds the stack and the open descriptors.
const MAX_DEPTH: usize = 64;
/// How often a folder is emptied again because something came into it meanwhile.
const RETRIES: u32 = 3;

pub(crate) fn open_folder(parent: impl AsFd, name: impl rustix::path::Arg) -> Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat(parent, name, flags, Mode::empty())
}

/// Calls `visit` with the folder and each name in it.
pub(crate) fn for_each_name(folder: OwnedFd, mut visit: impl FnMut(BorrowedFd, &CStr)) -> Result<()> {
    let mut listing = Dir::new(folder)?;
    while let Some(entry) = listing.read().transpose()? {
        if ![c".", c".."].contains(&entry.file_name()) {
            visit(listing.fd()?, entry.file_name());
        }
    }
    Ok(())
}

/// A hash of each path below the folder, sorted. For a file it covers the length and the modification time. It calls
/// `on_folder` as it enters each folder.
pub(crate) fn path_hashes(root: &Path, on_folder: &dyn Fn()) -> Result<Vec<u64>> {
    let mut hashes = Vec::new();
    add_path_hashes(open_folder(CWD, root)?, &DefaultHasher::new(), 0, on_folder, &mut hashes)?;
    hashes.sort_unstable();
    Ok(hashes)
}

fn add_path_hashes(
    folder: OwnedFd,
    path: &DefaultHasher,
    depth: usize,
    on_folder: &dyn Fn(),
    hashes: &mut Vec<u64>,
) -> Result<()> {
    on_folder();
    let mut listing = Dir::new(folder)?;
    while let Some(entry) = listing.read().transpose()? {
        let name = entry.file_name();
        if [c".", c".."].contains(&name) {
            continue;
        }
        let mut inner_path = path.clone();
        name.hash(&mut inner_path);
        // Python replaces a compiled file that it finds out of date, which is no damage.
        if entry.file_type().is_dir() || name.to_bytes().ends_with(b".pyc") {
            hashes.push(inner_path.finish());
        } else {
            let mut version = inner_path.clone();
            match statat(listing.fd()?, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(found) if FileType::from_raw_mode(found.st_mode).is_dir() => {}
                Ok(found) => (found.st_size, found.st_mtime, found.st_mtime_nsec).hash(&mut version),
                Err(Errno::NOENT) => continue,
                Err(error) => return Err(error),
            }
            hashes.push(version.finish());
        }
        // Some file systems do not give the type.
        let may_be_folder = entry.file_type().is_dir() || entry.file_type() == FileType::Unknown;
        if may_be_folder && depth < MAX_DEPTH {
            match open_folder(listing.fd()?, name) {
                Ok(inner) => add_path_hashes(inner, &inner_path, depth + 1, on_folder, hashes)?,
                Err(Errno::NOTDIR | Errno::LOOP | Errno::NOENT) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

pub(crate) fn remove_tree(root: &Path) {
    let Ok(path) = CString::new(root.as_os_str().as_bytes()) else { return };
    let mut retries = RETRIES;
    loop {
        let mut removal = Removal { root, has_moved_up: false };
        match removal.remove(CWD, &path, 0) {
            Ok(()) => return,
            Err(_) if removal.has_moved_up => {}
            Err(Errno::NOTEMPTY) if retries > 0 => retries -= 1,
            Err(error) => return tracing::warn!("cannot remove {}: {error}", root.display()),
        }
    }
}

struct Removal<'a> {
    root: &'a Path,
    /// A folder that was nested too deep has been moved up into the root, and the next round removes it.
    has_moved_up: bool,
}

impl Removal<'_> {
    fn remove(&mut self, parent: BorrowedFd, name: &CStr, depth: usize) -> Result<()> {
        let removed = match unlinkat(parent, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => self.remove_folder(parent, name, depth),
            other => other,
        };
        removed.or_else(|error| if error == Errno::NOENT { Ok(()) } else { Err(error) })
    }

    fn remove_folder(&mut self, parent: BorrowedFd, name: &CStr, depth: usize) -> Result<()> {
        // Root skips this call. It is the only one here that would follow a link, and root does not need it.
        if !geteuid().is_root() {
            let _ = chmodat(parent, name, Mode::RWXU, AtFlags::empty());
        }
        if depth == MAX_DEPTH {
            renameat(parent, name, open_folder(CWD, self.root)?, format!("lifted-{}", fastrand::u64(..)))?;
            self.has_moved_up = true;
            return Ok(());
        }
        let mut result = Ok(());
        for_each_name(open_folder(parent, name)?, |folder, inner| {
            result = result.and(self.remove(folder, inner, depth + 1));
        })?;
        result.and_then(|()| unlinkat(parent, name, AtFlags::REMOVEDIR))
    }
}
