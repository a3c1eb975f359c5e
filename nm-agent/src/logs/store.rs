//! Where logs may be, which of them are being read, and which the agent has removed.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use chrono::DateTime;
use protocol::records::{ApplicationId, ContainerId, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::folders::{Folders, write_whole};

const FOLDERS_FILE: &str = "log-folders.json";
const REMOVALS_FILE: &str = "removed-logs.json";
const MAX_FORMER_FOLDERS: usize = 32;
/// More than the number of ended applications that the managers remember by default.
const MAX_REMOVALS: usize = 20_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Removal {
    pub(super) time: Timestamp,
    /// Completes "because".
    pub(super) reason: String,
}

impl fmt::Display for Removal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let time =
            DateTime::from_timestamp_millis(self.time).unwrap_or_default().format("%Y-%m-%d %H:%M:%S UTC");
        write!(f, "the application's logs were removed at {time}, because {}", self.reason)
    }
}

/// An application's logs are not removed while one of these exists.
pub(crate) type Lease = Arc<()>;

pub(crate) struct Store {
    /// The configured log folders, and then those that were configured earlier, which are only read.
    folders: Vec<PathBuf>,
    removals_file: PathBuf,
    /// Held while that file is written.
    saving: Mutex<()>,
    state: Mutex<State>,
}

struct State {
    removals: BTreeMap<ApplicationId, Removal>,
    leases: BTreeMap<ApplicationId, Weak<()>>,
}

impl Store {
    pub(crate) fn open(folders: &Folders) -> Self {
        let folders_file = folders.state.join(FOLDERS_FILE);
        let known: Vec<PathBuf> = load(&folders_file);
        let former = known.iter().filter(|folder| !folders.logs.contains(folder)).take(MAX_FORMER_FOLDERS);
        let all: Vec<PathBuf> = folders.logs.iter().chain(former).cloned().collect();
        if all != known
            && let Err(error) = save(&folders_file, &all)
        {
            tracing::warn!("cannot write {}: {error}", folders_file.display());
        }
        let removals_file = folders.state.join(REMOVALS_FILE);
        let removals: Vec<(ApplicationId, Removal)> = load(&removals_file);
        let state = State { removals: removals.into_iter().collect(), leases: BTreeMap::new() };
        Self { folders: all, removals_file, saving: Mutex::default(), state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Every folder in which the application may have logs.
    pub(crate) fn application_folders(&self, id: ApplicationId) -> Vec<PathBuf> {
        self.folders.iter().map(|folder| folder.join(id.to_string())).collect()
    }

    /// Looks on the disks.
    pub(crate) fn find_container(&self, id: ContainerId) -> Option<PathBuf> {
        let places = self.application_folders(id.application());
        places.iter().map(|place| place.join(id.to_string())).find(|folder| folder.is_dir())
    }

    pub(crate) fn lease(&self, id: ApplicationId) -> Lease {
        let leases = &mut self.state().leases;
        leases.retain(|_, lease| lease.strong_count() > 0);
        let lease = leases.get(&id).and_then(Weak::upgrade).unwrap_or_default();
        leases.insert(id, Arc::downgrade(&lease));
        lease
    }

    pub(crate) fn removal(&self, id: ApplicationId) -> Option<Removal> {
        self.state().removals.get(&id).cloned()
    }

    /// Says whether the logs may go, which they may not while they are being read.
    pub(super) fn begin_removal(&self, id: ApplicationId, removal: Removal) -> bool {
        let mut state = self.state();
        let is_free = state.leases.get(&id).is_none_or(|lease| lease.strong_count() == 0);
        if is_free {
            state.removals.insert(id, removal);
        }
        is_free
    }

    pub(super) fn save_removals(&self) -> io::Result<()> {
        let _saving = self.saving.lock().unwrap_or_else(PoisonError::into_inner);
        let removals: Vec<(ApplicationId, Removal)> = {
            let removals = &mut self.state().removals;
            while removals.len() > MAX_REMOVALS {
                removals.pop_first();
            }
            removals.clone().into_iter().collect()
        };
        save(&self.removals_file, &removals)
    }
}

/// Without these files a reader is still told that logs are missing, so the agent starts anyway.
fn load<T: DeserializeOwned + Default>(path: &Path) -> T {
    match fs::read(path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
        Ok(value) => value,
        Err(error) if error.kind() == ErrorKind::NotFound => T::default(),
        Err(error) => {
            tracing::warn!("cannot read {}, so it is started afresh: {error}", path.display());
            T::default()
        }
    }
}

fn save(path: &Path, value: &impl Serialize) -> io::Result<()> {
    write_whole(path, &serde_json::to_vec(value)?).map(drop)
}
