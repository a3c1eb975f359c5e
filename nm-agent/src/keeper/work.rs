//! A container's work folder. All of this runs with the rights of the container's user.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process;

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, FileType, Mode, OFlags, fstat, openat, readlinkat};
use serde::{Deserialize, Serialize};

use crate::system::folders::create_private;
use crate::system::trees::{for_each_name, open_folder};

const TEMPORARY: &str = "tmp";

/// What a work folder holds at the start, besides an empty `tmp`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WorkFiles {
    /// Each symbolic link in the work folder, and its target.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
    pub(crate) files: Vec<(String, Vec<u8>)>,
}

/// The work folder of a container that did not change it. Creating and removing one costs as much as a short task, so
/// it is kept for the next container of the application that needs the same files.
pub(super) struct SpareFolder {
    pub(super) path: PathBuf,
    work_files: WorkFiles,
}

impl SpareFolder {
    pub(super) fn set_aside(work: &Path, work_files: &WorkFiles) -> Option<Self> {
        let path = work.with_file_name(format!("spare-{}", process::id()));
        let is_kept = work_files.is_unchanged_in(work) == Some(true) && fs::rename(work, &path).is_ok();
        is_kept.then(|| Self { path, work_files: work_files.clone() })
    }

    /// Renames the folder to `work` if it has the right files, and returns whether it did.
    pub(super) fn move_to(&self, work: &Path, work_files: &WorkFiles) -> bool {
        self.path.parent() == work.parent()
            && self.work_files == *work_files
            && fs::rename(&self.path, work).is_ok()
    }
}

impl WorkFiles {
    pub(super) fn place_in(&self, work: &Path) -> Result<()> {
        create_private(work).with_context(|| format!("cannot create {}", work.display()))?;
        for (name, bytes) in &self.files {
            let file = File::options().write(true).create_new(true).mode(0o600).open(work.join(name));
            file.and_then(|mut file| file.write_all(bytes))
                .with_context(|| format!("cannot write {name}"))?;
        }
        // A name that ends in `*` stands for each entry of a folder. These go last, so that no other name can lead
        // through one of their links.
        let is_wildcard = |name: &Path| name.file_name() == Some(OsStr::new("*"));
        for (name, _) in &self.links {
            let parent = work.join(name.parent().unwrap_or(Path::new("")));
            create_private(&parent)
                .with_context(|| format!("cannot make a folder for the resource {name:?}"))?;
        }
        for (name, target) in self.links.iter().filter(|(name, _)| !is_wildcard(name)) {
            let is_taken = self.files.iter().any(|(file, _)| name == Path::new(file));
            ensure!(
                !is_taken,
                "a resource cannot be named {name:?}, since the node writes that file itself; rename it"
            );
            symlink(target, work.join(name)).with_context(|| format!("cannot link the resource {name:?}"))?;
        }
        for (name, folder) in self.links.iter().filter(|(name, _)| is_wildcard(name)) {
            let unlisted =
                || format!("cannot list the resource {name:?}, whose `*` asks for a folder's entries");
            for entry in fs::read_dir(folder).with_context(unlisted)? {
                let target = entry.with_context(unlisted)?.path();
                let link = work.join(name.with_file_name(target.file_name().unwrap_or_default()));
                symlink(&target, &link)
                    .with_context(|| format!("cannot link {link:?} for the resource {name:?}"))?;
            }
        }
        match rustix::fs::mkdir(work.join(TEMPORARY), Mode::RWXU).map_err(std::io::Error::from) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error).context("cannot create tmp"),
            _ => Ok(()),
        }
    }

    /// Whether the folder is just as [`Self::place_in`] left it. Links in subfolders always count as a change.
    fn is_unchanged_in(&self, work: &Path) -> Option<bool> {
        let mut count = 0;
        let mut is_same = true;
        for_each_name(open_private(CWD, work.as_os_str())?, |folder, name| {
            count += 1;
            is_same = is_same && self.has(folder, OsStr::from_bytes(name.to_bytes())) == Some(true);
        })
        .ok()?;
        Some(is_same && count == self.files.len() + self.links.len() + 1)
    }

    fn has(&self, work: BorrowedFd, name: &OsStr) -> Option<bool> {
        if let Some((_, target)) = self.links.iter().find(|(link, _)| link == name) {
            return Some(
                readlinkat(work, name, Vec::new()).ok()?.as_bytes() == target.as_os_str().as_bytes(),
            );
        }
        if name == TEMPORARY {
            let mut is_empty = true;
            for_each_name(open_private(work, name)?, |_, _| is_empty = false).ok()?;
            return Some(is_empty);
        }
        let (_, expected) = self.files.iter().find(|(file, _)| **file == *name)?;
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = openat(work, name, flags, Mode::empty()).ok()?;
        let found = fstat(&file).ok()?;
        let mut bytes = vec![0; expected.len()];
        let is_plain = found.st_mode == FileType::RegularFile.as_raw_mode() | 0o600 && found.st_nlink == 1;
        let is_as_long = found.st_size.unsigned_abs() == bytes.len() as u64;
        Some(is_plain && is_as_long && File::from(file).read_exact(&mut bytes).is_ok() && bytes == *expected)
    }
}

fn open_private(parent: BorrowedFd, name: &OsStr) -> Option<std::os::fd::OwnedFd> {
    open_folder(parent, name)
        .ok()
        .filter(|folder| fstat(folder).is_ok_and(|found| found.st_mode & 0o777 == 0o700))
}
