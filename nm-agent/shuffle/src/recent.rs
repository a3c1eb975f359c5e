//! Keeps recently opened files open for a second.
//!
//! A job's reducers read the same files at about the same time, and opening a file with all its checks costs more than
//! sending a small partition.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::shared_file::SharedFile;

const MAX_FILES: usize = 128;
/// A removed file takes up disk space for as long as it is open.
const LIFETIME: Duration = Duration::from_secs(1);

/// An application's folder, and the path of a file below it.
pub(crate) type FileKey = (OsString, OsString);

/// What changes when a file is written, removed, replaced or given to another user.
#[derive(Clone, Copy, PartialEq)]
struct Version {
    length: u64,
    links: u64,
    owner: u32,
    changed: (i64, i64),
}

impl Version {
    fn of(found: &Metadata) -> Self {
        let changed = (found.ctime(), found.ctime_nsec());
        Self { length: found.len(), links: found.nlink(), owner: found.uid(), changed }
    }
}

#[derive(Default)]
pub(crate) struct RecentFiles(Arc<Mutex<Files>>);

type Files = HashMap<FileKey, (Arc<SharedFile>, Version)>;

impl RecentFiles {
    /// The file, unless it has changed since it was opened.
    pub(crate) fn get(&self, key: &FileKey) -> io::Result<Option<Arc<SharedFile>>> {
        let Some((file, opened)) = lock(&self.0).get(key).cloned() else { return Ok(None) };
        Ok((Version::of(&file.handle.metadata()?) == opened).then_some(file))
    }

    pub(crate) fn add(&self, key: FileKey, file: &Arc<SharedFile>, found: &Metadata) {
        let mut files = lock(&self.0);
        if files.is_empty() {
            tokio::spawn(close_later(self.0.clone()));
        }
        if files.len() < MAX_FILES {
            files.entry(key).or_insert_with(|| (file.clone(), Version::of(found)));
        }
    }
}

async fn close_later(files: Arc<Mutex<Files>>) {
    sleep(LIFETIME).await;
    let old = std::mem::take(&mut *lock(&files));
    // Closing a removed file frees its blocks, which can wait for the disk.
    spawn_blocking(move || drop(old));
}

fn lock(files: &Mutex<Files>) -> std::sync::MutexGuard<'_, Files> {
    files.lock().expect("no holder of this lock panics")
}
