//! Opens the files that an application wrote.
//!
//! The agent may be root, and the application controls everything below its own folder. So each step goes from an open
//! folder to one name in it, no link is followed, and a file must be a plain one that belongs to the folder's owner.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, fstat, openat, unlinkat};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use tokio::time::timeout;

use crate::agent::Agent;

/// How many threads one disk can occupy.
const CALLS_PER_DISK: usize = 8;
/// How often a call that waits for its turn looks whether the disk has stalled.
const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Disks {
    pub(crate) own: Vec<Disk>,
    /// Stands for every other disk: those of a sibling, and those that only an earlier configuration named.
    other: Disk,
}

pub(crate) struct Disk {
    /// Holds a folder for each application.
    pub(crate) parent: PathBuf,
    calls: Semaphore,
    agent: Arc<dyn Agent>,
}

impl Disks {
    pub(crate) fn new(agent: &Arc<dyn Agent>) -> Self {
        let disk = |parent| Disk { parent, calls: Semaphore::new(CALLS_PER_DISK), agent: agent.clone() };
        Self { own: agent.application_parents().into_iter().map(disk).collect(), other: disk(PathBuf::new()) }
    }

    pub(crate) fn holding(&self, application_folder: &Path) -> &Disk {
        self.own.iter().find(|disk| application_folder.parent() == Some(&disk.parent)).unwrap_or(&self.other)
    }

    /// A search in this order does not wait for a stalled disk, unless no other has the file.
    pub(crate) fn in_search_order(&self) -> Vec<&Disk> {
        let mut disks = Vec::from_iter(&self.own);
        disks.sort_by_cached_key(|disk| disk.is_stalled());
        disks
    }
}

impl Disk {
    fn is_stalled(&self) -> bool {
        self.agent.is_stalled(&self.parent)
    }

    /// Makes file calls, while another thread takes over this one's other connections.
    pub(crate) async fn run<T>(&self, calls: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let mut turn = pin!(self.calls.acquire());
        loop {
            if let Ok(_permit) = timeout(STALL_CHECK_INTERVAL, &mut turn).await {
                return block_in_place(calls);
            }
            if self.is_stalled() {
                return Err(io::Error::new(ErrorKind::TimedOut, "its disk does not answer"));
            }
        }
    }
}

pub(crate) struct OpenFile {
    pub(crate) file: File,
    pub(crate) length: u64,
}

/// Bytes that a file had when it was opened.
pub(crate) struct Part<'a> {
    pub(crate) disk: &'a Disk,
    pub(crate) file: File,
    pub(crate) range: Range<u64>,
}

impl OpenFile {
    pub(crate) fn part(self, disk: &Disk, range: Range<u64>) -> io::Result<Part<'_>> {
        if range.start > range.end || range.end > self.length {
            return Err(damaged("its index names bytes that the data file lacks"));
        }
        Ok(Part { disk, file: self.file, range })
    }
}

pub(crate) fn damaged(reason: &'static str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason)
}

/// An open folder of an application.
pub(crate) struct Folder {
    handle: OwnedFd,
    /// The owner of the application's top folder.
    owner: u32,
}

impl Folder {
    /// Opens `inner` below an application's top folder.
    pub(crate) fn open(application_folder: &Path, inner: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut handle = openat(CWD, application_folder, flags, Mode::empty())?;
        let owner = fstat(&handle)?.st_uid;
        for component in inner.components() {
            let Component::Normal(name) = component else { return Err(ErrorKind::InvalidFilename.into()) };
            handle = openat(&handle, name, flags, Mode::empty())?;
        }
        Ok(Self { handle, owner })
    }

    pub(crate) fn file(&self, name: &str) -> io::Result<OpenFile> {
        if name.contains('/') {
            return Err(ErrorKind::InvalidFilename.into());
        }
        // Without NONBLOCK, a pipe in the file's place would hold the thread.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(openat(&self.handle, name, flags, Mode::empty())?);
        let found = file.metadata()?;
        if !found.is_file() || found.uid() != self.owner {
            return Err(io::Error::other("it is not a plain file of the application's user"));
        }
        Ok(OpenFile { file, length: found.len() })
    }

    pub(crate) fn remove(&self, name: &str) -> io::Result<()> {
        self.file(name)?;
        Ok(unlinkat(&self.handle, name, AtFlags::empty())?)
    }
}
