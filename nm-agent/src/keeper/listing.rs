//! Finds the results in a work folder. It follows no symbolic link.

use std::ffi::{CStr, OsStr};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use job::archive::{MAX_PATH_BYTES, Omissions, link_stays_inside};
use job::{OutputPattern, TEMPORARY_FOLDER};
use model::text::shown;
use rustix::fs::{AtFlags, FileType, readlinkat, statat};

use super::Job;
use crate::system::trees::{for_each_name, open_folder};

/// The limits for one task. The first two bound the keeper's memory.
const MAX_ENTRIES: usize = 2_000_000;
const MAX_NAMES_BYTES: usize = 512 << 20;
const MAX_CONTENT_BYTES: u64 = 4 << 40;

/// The files in which programs keep what was typed. `HOME` may be the work folder, and others may fetch the results.
const HISTORY_FILES: [&str; 15] = [
    ".Rhistory",
    ".ash_history",
    ".bash_history",
    ".gdb_history",
    ".lesshst",
    ".mariadb_history",
    ".mysql_history",
    ".node_repl_history",
    ".psql_history",
    ".python_history",
    ".scala_history",
    ".sh_history",
    ".sqlite_history",
    ".viminfo",
    ".zsh_history",
];

#[derive(Default)]
pub(super) struct Listing {
    /// Each with its path in the work folder. A folder comes before what is in it.
    pub(super) entries: Vec<(Vec<u8>, Entry)>,
    pub(super) omissions: Omissions,
}

pub(super) enum Entry {
    Folder { mode: u32 },
    File { length: u64 },
    Link { target: Vec<u8> },
}

impl Listing {
    /// Folders alone are no results.
    pub(super) fn has_results(&self) -> bool {
        self.omissions != Omissions::default()
            || self.entries.iter().any(|(_, entry)| !matches!(entry, Entry::Folder { .. }))
    }
}

struct Walk<'a> {
    job: &'a Job,
    patterns: &'a [OutputPattern],
    listing: Listing,
    unread_folders: Vec<Vec<u8>>,
    names: usize,
    names_bytes: usize,
    content_bytes: u64,
}

pub(super) fn list(work: &OwnedFd, job: &Job, patterns: &[OutputPattern]) -> Listing {
    let mut walk = Walk {
        job,
        patterns,
        listing: Listing::default(),
        unread_folders: vec![Vec::new()],
        names: 0,
        names_bytes: 0,
        content_bytes: 0,
    };
    while let Some(folder) = walk.unread_folders.pop() {
        let opened = open_folder(work, if folder.is_empty() { &b"."[..] } else { &folder });
        let read =
            opened.and_then(|opened| for_each_name(opened, |opened, name| walk.visit(opened, &folder, name)));
        if let Err(error) = read
            && walk.is_wanted(&folder)
        {
            walk.listing.omissions.lose(&folder, format_args!("the folder cannot be read: {error}"));
        }
    }
    walk.listing
}

impl Walk<'_> {
    fn visit(&mut self, opened: BorrowedFd, folder: &[u8], name: &CStr) {
        let is_history = || HISTORY_FILES.iter().any(|file| file.as_bytes() == name.to_bytes());
        if folder.is_empty() && (self.is_the_nodes(name.to_bytes()) || is_history()) {
            return;
        }
        let path = if folder.is_empty() {
            name.to_bytes().to_vec()
        } else {
            [folder, b"/", name.to_bytes()].concat()
        };
        if let Err(reason) = self.add(opened, name, &path)
            && self.is_wanted(&path)
        {
            self.listing.omissions.lose(&path, reason);
        }
    }

    fn add(&mut self, opened: BorrowedFd, name: &CStr, path: &[u8]) -> Result<(), String> {
        let found = statat(opened, name, AtFlags::SYMLINK_NOFOLLOW).map_err(|error| error.to_string())?;
        let kind = FileType::from_raw_mode(found.st_mode);
        let is_wanted = self.is_wanted(path);
        if !is_wanted && !kind.is_dir() {
            return Ok(());
        }
        self.count_name(path)?;
        let entry = match kind {
            FileType::Directory => {
                self.unread_folders.push(path.to_vec());
                is_wanted.then_some(Entry::Folder { mode: found.st_mode })
            }
            FileType::RegularFile => Some(self.file(found.st_size.unsigned_abs())?),
            FileType::Symlink => {
                let target = readlinkat(opened, name, Vec::new()).map_err(|error| error.to_string())?;
                self.link(path, target.as_bytes())
            }
            _ => self.leave_out(path, "it is a FIFO, a socket or a device".to_owned()),
        };
        self.listing.entries.extend(entry.map(|entry| (path.to_vec(), entry)));
        Ok(())
    }

    fn is_the_nodes(&self, name: &[u8]) -> bool {
        let files = &self.job.program.work_files.files;
        name == TEMPORARY_FOLDER.as_bytes() || files.iter().any(|(file, _)| file.as_bytes() == name)
    }

    fn is_wanted(&self, path: &[u8]) -> bool {
        self.patterns.is_empty() || self.patterns.iter().any(|pattern| pattern.takes(path))
    }

    fn count_name(&mut self, path: &[u8]) -> Result<(), String> {
        if path.len() > MAX_PATH_BYTES {
            return Err(format!("its path is longer than {MAX_PATH_BYTES} bytes"));
        }
        if self.names >= MAX_ENTRIES || self.names_bytes >= MAX_NAMES_BYTES {
            return Err(format!(
                "a task's results are limited to {MAX_ENTRIES} files and folders, and {} MiB of paths; pack them with tar",
                MAX_NAMES_BYTES >> 20
            ));
        }
        self.names += 1;
        self.names_bytes += path.len();
        Ok(())
    }

    fn file(&mut self, length: u64) -> Result<Entry, String> {
        if length > MAX_CONTENT_BYTES - self.content_bytes {
            return Err(format!("a task's results are limited to {} TiB", MAX_CONTENT_BYTES >> 40));
        }
        self.content_bytes += length;
        Ok(Entry::File { length })
    }

    fn link(&mut self, path: &[u8], target: &[u8]) -> Option<Entry> {
        let place = Path::new(OsStr::from_bytes(target));
        let links = &self.job.program.work_files.links;
        if links.iter().any(|(name, sent)| name.as_os_str().as_bytes() == path && place == sent) {
            return None;
        }
        if links.iter().any(|(_, sent)| place.starts_with(sent)) {
            return self
                .leave_out(path, "it is a link to a sent file; `cp -rL` copies the content".to_owned());
        }
        let relative = match place.strip_prefix(&self.job.location.work) {
            Ok(inner) => {
                let ups = b"../".repeat(path.iter().filter(|byte| **byte == b'/').count());
                let inner =
                    if inner.as_os_str().is_empty() { &b"."[..] } else { inner.as_os_str().as_bytes() };
                [&ups, inner].concat()
            }
            Err(_) => target.to_vec(),
        };
        if !link_stays_inside(path, &relative) {
            let target = shown(&place.to_string_lossy());
            return self.leave_out(path, format!("it is a link to {target}, outside the work folder"));
        }
        self.names_bytes += relative.len();
        Some(Entry::Link { target: relative })
    }

    /// The entry has no content to keep. That is a loss only if a pattern has asked for it.
    fn leave_out(&mut self, path: &[u8], reason: String) -> Option<Entry> {
        if self.patterns.is_empty() {
            self.listing.omissions.skip(path, reason);
        } else {
            self.listing.omissions.lose(path, reason);
        }
        None
    }
}
