//! Opens the files that an application wrote.
//!
//! The agent may be root, and the application controls everything below its own folder. So no link is followed
//! there, and a file must be a plain one that belongs to the folder's owner.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, OFlags, fstat, unlinkat};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use crate::agent::Agent;
use crate::cache::{self, Source};
use crate::recent::RecentFiles;
use crate::shared_file::SharedFile;

/// How many threads one disk can occupy.
const CALLS_PER_DISK: usize = 8;
/// How often a call that waits for its turn looks whether the disk has stalled.
const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The most that is read or sent from the cache in one go, during which the thread serves no other connection.
pub(crate) const MAX_CACHED_BYTES: u64 = 256 << 10;

pub(crate) struct Disks {
    pub(crate) own: Vec<Disk>,
    /// Stands for every other disk: those of a sibling, and those that only an earlier configuration named.
    other: Disk,
}

pub(crate) struct Disk {
    /// Holds a folder for each application.
    pub(crate) parent: PathBuf,
    calls: Semaphore,
    /// The first read finds this out.
    has_usable_cache: OnceLock<bool>,
    recent: RecentFiles,
    agent: Arc<dyn Agent>,
}

impl Disks {
    pub(crate) fn new(agent: &Arc<dyn Agent>) -> Self {
        let disk = |parent| Disk {
            parent,
            calls: Semaphore::new(CALLS_PER_DISK),
            has_usable_cache: OnceLock::new(),
            recent: RecentFiles::default(),
            agent: agent.clone(),
        };
        Self { own: agent.application_parents().into_iter().map(disk).collect(), other: disk(PathBuf::new()) }
    }

    /// How many threads can be waiting for disks at once.
    pub(crate) fn max_calls(&self) -> usize {
        CALLS_PER_DISK * (self.own.len() + 1)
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

    pub(crate) fn may_use_cache(&self) -> bool {
        self.has_usable_cache.get() == Some(&true) && !self.is_stalled()
    }

    /// Opens the file `name` in the folder `inner`, which is below an application's top folder.
    pub(crate) fn open(
        &self,
        application_folder: &Path,
        inner: &Path,
        name: &str,
        source: Source,
    ) -> io::Result<OpenFile> {
        let key = (application_folder.into(), inner.join(name).into());
        if source == Source::Cache
            && let Some(file) = self.recent.get(&key)?
        {
            return Ok(OpenFile { file, source });
        }
        let (file, found) = Folder::open(application_folder, inner, source)?.file(name)?;
        let file = Arc::new(SharedFile::new(file, found.len()));
        if source == Source::Cache {
            self.recent.add(key, &file, &found);
        }
        Ok(OpenFile { file, source })
    }

    /// Makes file calls that change nothing: on the cache, and again on the disk if that gives no answer.
    pub(crate) async fn read<T>(&self, mut calls: impl FnMut(Source) -> io::Result<T>) -> io::Result<T> {
        consume_budget().await;
        if self.may_use_cache() {
            match calls(Source::Cache) {
                Err(error) if error.kind() != ErrorKind::NotFound => {}
                answer => return answer,
            }
        }
        self.run(|| {
            if self.has_usable_cache.get().is_none()
                && let Ok(is_usable) = cache::is_usable_in(&self.parent)
            {
                let _ = self.has_usable_cache.set(is_usable);
            }
            calls(Source::Disk)
        })
        .await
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
    pub(crate) file: Arc<SharedFile>,
    source: Source,
}

/// Reads a file from its start.
struct WholeFile<'a> {
    file: &'a OpenFile,
    offset: u64,
}

impl Read for WholeFile<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let length = self.file.length();
        if self.file.source == Source::Cache && length > MAX_CACHED_BYTES {
            return Err(ErrorKind::WouldBlock.into());
        }
        let count = (length - self.offset).min(bytes.len() as u64);
        self.file.read_exact_at(&mut bytes[..count as usize], self.offset)?;
        self.offset += count;
        Ok(count as usize)
    }
}

/// Bytes that a file had when it was opened.
pub(crate) struct Part<'a> {
    pub(crate) disk: &'a Disk,
    pub(crate) file: Arc<SharedFile>,
    pub(crate) range: Range<u64>,
}

impl OpenFile {
    pub(crate) fn length(&self) -> u64 {
        self.file.length
    }

    pub(crate) fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.source.read_exact_at(&self.file.handle, bytes, offset)
    }

    pub(crate) fn reader(&self) -> impl Read {
        WholeFile { file: self, offset: 0 }
    }

    pub(crate) fn part(self, disk: &Disk, range: Range<u64>) -> io::Result<Part<'_>> {
        if range.start > range.end || range.end > self.length() {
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
    /// The path from `handle` to the folder. Only the cache can check a whole path for links in one call.
    rest: PathBuf,
    /// The owner of the application's top folder.
    owner: u32,
    source: Source,
}

impl Folder {
    /// Opens `inner` below an application's top folder.
    pub(crate) fn open(application_folder: &Path, inner: &Path, source: Source) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut handle = source.open(CWD, application_folder, flags)?;
        let owner = fstat(&handle)?.st_uid;
        if source == Source::Cache {
            return Ok(Self { handle, rest: inner.to_owned(), owner, source });
        }
        for component in inner.components() {
            let Component::Normal(name) = component else { return Err(ErrorKind::InvalidFilename.into()) };
            handle = source.open(&handle, name.as_ref(), flags)?;
        }
        Ok(Self { handle, rest: PathBuf::new(), owner, source })
    }

    fn file(&self, name: &str) -> io::Result<(File, Metadata)> {
        if name.contains('/') {
            return Err(ErrorKind::InvalidFilename.into());
        }
        // Without NONBLOCK, a pipe in the file's place would hold the thread.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(self.source.open(&self.handle, &self.rest.join(name), flags)?);
        let found = file.metadata()?;
        if !found.is_file() || found.uid() != self.owner {
            return Err(io::Error::other("it is not a plain file of the application's user"));
        }
        Ok((file, found))
    }

    pub(crate) fn remove(&self, name: &str) -> io::Result<()> {
        self.file(name)?;
        Ok(unlinkat(&self.handle, self.rest.join(name), AtFlags::empty())?)
    }
}
