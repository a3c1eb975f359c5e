//! A container's work folder. All of this runs with the rights of the container's user.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process;

use anyhow::{Context, Result, bail, ensure};
use job::TEMPORARY_FOLDER;
use rustix::fs::{CWD, FileType, Mode, OFlags, fstat, openat, readlinkat};
use serde::{Deserialize, Serialize};

use crate::system::folders::{create_private, entries};
use crate::system::trees::{for_each_name, open_folder};

/// An empty file that tells the keeper not to remove the work folder, because another run follows.
const KEEP_MARKER: &str = ".heddle-keep";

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
    pub(crate) fn keep_marker() -> Self {
        Self { files: vec![(KEEP_MARKER.to_owned(), Vec::new())], links: Vec::new() }
    }

    /// Calls `visit` with the name and the target of each link. A name that ends in `*` stands for each entry of a
    /// folder. These go last, so that no other name can lead through one of their links.
    fn for_each_link(&self, mut visit: impl FnMut(&Path, &Path) -> Result<()>) -> Result<()> {
        for (name, target) in self.links.iter().filter(|(name, _)| !is_wildcard(name)) {
            visit(name, target).with_context(|| format!("cannot link the resource {name:?}"))?;
        }
        for (name, folder) in self.links.iter().filter(|(name, _)| is_wildcard(name)) {
            let unlisted =
                || format!("cannot list the resource {name:?}, whose `*` asks for a folder's entries");
            for entry in fs::read_dir(folder).with_context(unlisted)? {
                let target = entry.with_context(unlisted)?.path();
                let link = name.with_file_name(target.file_name().unwrap_or_default());
                visit(&link, &target)
                    .with_context(|| format!("cannot link {link:?} for the resource {name:?}"))?;
            }
        }
        Ok(())
    }

    /// Adds to the folder of a running container. It replaces links, but none of the container's own files.
    pub(super) fn add_to(&self, work: &Path) -> Result<()> {
        for (name, bytes) in &self.files {
            match create_file(&work.join(name), bytes) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => created.with_context(|| format!("cannot write {name} in {}", work.display()))?,
            }
        }
        self.for_each_link(|name, target| {
            create_parents(work, name)?;
            let link = work.join(name);
            if link.is_symlink() {
                fs::remove_file(&link)?;
            }
            Ok(symlink(target, link)?)
        })
    }

    /// Puts these files in place of an earlier run's. What that run wrote under other names stays.
    pub(super) fn replace_in(&self, work: &Path, old_links: &[(PathBuf, PathBuf)]) -> Result<()> {
        create_private(work).with_context(|| format!("cannot create {}", work.display()))?;
        for (name, entry) in old_links {
            remove_links(work, name, entry);
        }
        for (name, _) in &self.files {
            clear(&work.join(name)).with_context(|| format!("cannot replace {name}"))?;
        }
        self.for_each_link(|name, _| {
            create_parents(work, name)?;
            Ok(clear(&work.join(name))?)
        })?;
        // An entry of an inherited `*` gives way to a resource of the same name.
        self.fill(work, |name, target| match symlink(target, work.join(name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            linked => Ok(linked?),
        })
    }

    pub(super) fn place_in(&self, work: &Path) -> Result<()> {
        self.fill(work, |name, target| Ok(symlink(target, work.join(name))?))
    }

    fn fill(&self, work: &Path, link: impl FnMut(&Path, &Path) -> Result<()>) -> Result<()> {
        create_private(work).with_context(|| format!("cannot create {}", work.display()))?;
        for (name, bytes) in &self.files {
            create_file(&work.join(name), bytes).with_context(|| format!("cannot write {name}"))?;
        }
        for (name, _) in &self.links {
            let parent = work.join(name.parent().unwrap_or(Path::new("")));
            create_private(&parent)
                .with_context(|| format!("cannot make a folder for the resource {name:?}"))?;
            let is_taken = self.files.iter().any(|(file, _)| name == Path::new(file));
            ensure!(
                !is_taken,
                "a resource cannot be named {name:?}, since the node writes that file itself; rename it"
            );
        }
        self.for_each_link(link)?;
        match rustix::fs::mkdir(work.join(TEMPORARY_FOLDER), Mode::RWXU).map_err(std::io::Error::from) {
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
        if name == TEMPORARY_FOLDER {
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

pub(super) fn is_marked_to_keep(work: &Path) -> bool {
    fs::symlink_metadata(work.join(KEEP_MARKER)).is_ok()
}

fn is_wildcard(name: &Path) -> bool {
    name.file_name() == Some(OsStr::new("*"))
}

fn create_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(bytes)
}

/// The folders between the work folder and a name in it, the innermost first.
fn parents(name: &Path) -> Vec<&Path> {
    name.ancestors().skip(1).filter(|parent| *parent != Path::new("")).collect()
}

/// Fails if one of them is a link, which could lead into the cache that other containers share.
fn create_parents(work: &Path, name: &Path) -> Result<()> {
    for parent in parents(name).into_iter().rev() {
        match fs::symlink_metadata(work.join(parent)) {
            Ok(found) if found.is_dir() => {}
            Ok(_) => bail!("{parent:?} in the work folder is a file or a link, and not a folder"),
            // Another resource's link may be creating the same folder.
            Err(_) => match DirBuilder::new().mode(0o700).create(work.join(parent)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => created?,
            },
        }
    }
    Ok(())
}

/// Removes a file, a link or an empty folder, if there is one.
fn clear(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir(path),
        removed => removed,
    }
}

/// Removes a resource's links if they still lead into its cache entry, and the folders that this leaves empty.
fn remove_links(work: &Path, name: &Path, entry: &Path) {
    if parents(name).iter().any(|parent| work.join(parent).is_symlink()) {
        return;
    }
    let link = work.join(name);
    let links = match link.parent() {
        Some(folder) if is_wildcard(name) => entries(folder).collect(),
        _ => vec![link],
    };
    for link in links.iter().filter(|link| fs::read_link(link).is_ok_and(|target| target.starts_with(entry)))
    {
        let _ = fs::remove_file(link);
    }
    for parent in parents(name) {
        let _ = fs::remove_dir(work.join(parent));
    }
}

fn open_private(parent: BorrowedFd, name: &OsStr) -> Option<std::os::fd::OwnedFd> {
    open_folder(parent, name)
        .ok()
        .filter(|folder| fstat(folder).is_ok_and(|found| found.st_mode & 0o777 == 0o700))
}
