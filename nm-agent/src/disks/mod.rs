//! The agent's folders, each of which may be on a disk that fills, fails or hangs at any time.
//!
//! Every file call in a folder goes through its [`Disk`], so a disk that hangs holds up only those who need it. A check
//! puts back whatever the agent keeps in the folder. It runs at intervals, and before each container uses the folder.

mod claim;
mod disk;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use model::records::{ApplicationId, ContainerId, wall_clock};
use schema::Format;
use tokio::sync::watch;
use tokio::time::timeout;

use self::claim::{Fault, Locks};
pub(crate) use self::disk::{Condition, Disk};
use crate::settings::DiskSettings;
use crate::system::blocking;
use crate::system::folders::{Folders, cache_in, users_in};
use crate::system::programs::Programs;
use crate::system::trees::remove_tree;

/// How many of the runtime's blocking threads one disk can occupy.
pub(crate) const SLOW_CALLS_PER_DISK: usize = 2;
/// How often a folder that is not good is checked.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    State,
    Local,
    Logs,
}

/// What the agent keeps in its folders, apart from the journal and the containers' files.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Contents {
    pub(crate) format: Format,
    /// The configuration file that containers may read.
    pub(crate) public_conf: Arc<[u8]>,
    /// The small files of the state folder, by name.
    pub(crate) state_files: BTreeMap<&'static str, Arc<[u8]>>,
}

struct Shared {
    settings: DiskSettings,
    /// Containers run as their own users, so nobody but root may be able to change a folder.
    has_separate_users: bool,
    programs: Programs,
    locks: Locks,
    contents: watch::Sender<Contents>,
}

pub(crate) struct Disks {
    pub(crate) state: Arc<Disk>,
    pub(crate) local: Vec<Arc<Disk>>,
    pub(crate) logs: Vec<Arc<Disk>>,
    shared: Arc<Shared>,
}

impl Disks {
    /// Claims the state folder, without which the agent cannot start.
    pub(crate) fn new(
        folders: &Folders,
        settings: DiskSettings,
        has_separate_users: bool,
        programs: Programs,
    ) -> Result<Self> {
        if has_separate_users {
            rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        }
        let contents = watch::Sender::default();
        let shared =
            Arc::new(Shared { settings, has_separate_users, programs, locks: Locks::default(), contents });
        let state = Disk::new(&folders.state, Role::State, &shared)?;
        if let Err(fault) = state.check_now() {
            bail!(fault.describe(&state.folder));
        }
        let each = |folders: &[PathBuf], role| {
            folders.iter().map(|folder| Disk::new(folder, role, &shared)).collect::<Result<Vec<_>, _>>()
        };
        let local = each(&folders.local, Role::Local)?;
        let logs = each(&folders.logs, Role::Logs)?;
        Ok(Self { state, local, logs, shared })
    }

    /// Claims the other folders. A disk that has failed does not stop the start, since it may come back.
    pub(crate) async fn open(&self, format: Format) -> Result<()> {
        self.change_contents(|contents| contents.format = format);
        let (local, logs) = tokio::join!(open_each(&self.local), open_each(&self.logs));
        local.and(logs)?;
        for disk in self.all() {
            disk.announce();
        }
        Ok(())
    }

    /// Removes the users' own folders, when the agent starts with no containers. An account's uid may have changed, and
    /// then it could not use its old folders.
    pub(crate) async fn clear_users_folders(self: &Arc<Self>) {
        let clear = async |disk: &Arc<Disk>| {
            let users = users_in(&disk.folder);
            let aside = cache_in(&disk.folder).join(format!("users-{}", wall_clock()));
            let moved = disk.run(move |_| std::fs::rename(users, &aside).map(|()| aside)).await;
            if let Some(Ok(aside)) = moved {
                self.remove_later(aside);
            }
        };
        join_all(self.local.iter().filter(|disk| disk.is_claimed()).map(clear)).await;
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Disk>> {
        self.local.iter().chain(&self.logs).chain([&self.state])
    }

    /// Checks each folder at intervals and whenever its contents change. It also removes the cache entries that earlier
    /// agents left, apart from those in `in_use`.
    pub(crate) async fn watch(self: Arc<Self>, in_use: BTreeSet<PathBuf>) {
        let watch_one = async |disk: &Arc<Disk>| {
            let mut contents = self.shared.contents.subscribe();
            let interval = self.shared.settings.interval;
            let mut has_changed = true;
            loop {
                if has_changed || disk.condition() != Condition::Good || !disk.was_checked_within(interval) {
                    disk.check().await;
                }
                for entry in disk.take_old_cache_entries().into_iter().filter(|entry| !in_use.contains(entry))
                {
                    self.remove_later(entry);
                }
                has_changed = timeout(interval.min(RECHECK_INTERVAL), contents.changed()).await.is_ok();
            }
        };
        join_all(self.all().map(watch_one)).await;
    }

    pub(crate) fn change_contents(&self, change: impl FnOnce(&mut Contents)) {
        self.shared.contents.send_if_modified(|contents| {
            let before = contents.clone();
            change(contents);
            *contents != before
        });
    }

    /// Reads a file of the state folder at start-up. From then on, each check writes the file again if it has been
    /// removed.
    pub(crate) fn keep_state_file(&self, name: &'static str) -> Option<Arc<[u8]>> {
        let bytes: Arc<[u8]> = std::fs::read(self.state.folder.join(name)).ok()?.into();
        self.change_contents(|contents| _ = contents.state_files.insert(name, bytes.clone()));
        Some(bytes)
    }

    /// How long a file call may hang before its disk counts as stalled.
    pub(crate) fn timeout(&self) -> Duration {
        self.shared.settings.timeout
    }

    pub(crate) fn programs(&self) -> &Programs {
        &self.shared.programs
    }

    /// Whether the state folder, a local folder and a log folder are good.
    pub(crate) fn take_new_work(&self) -> bool {
        let is_good = |disk: &Arc<Disk>| disk.condition() == Condition::Good;
        is_good(&self.state) && self.local.iter().any(is_good) && self.logs.iter().any(is_good)
    }

    pub(crate) fn problems(&self) -> Vec<String> {
        problems(self.all())
    }

    /// The local folders for a new container, or why there are none.
    pub(crate) fn usable_local(&self) -> Result<Vec<Arc<Disk>>, String> {
        usable(&self.local)
    }

    /// Containers take the usable local folders in turn.
    pub(crate) fn local_for(&self, id: ContainerId) -> Result<Arc<Disk>, String> {
        choose(&self.local, id.number.unsigned_abs())
    }

    /// An application's logs stay in one folder for as long as that is usable.
    pub(crate) fn logs_for(&self, id: ApplicationId) -> Result<Arc<Disk>, String> {
        choose(&self.logs, id.number.unsigned_abs().into())
    }

    /// The disk that holds `path`. It is `None` for a folder that only an earlier agent's configuration named.
    pub(crate) fn holding(&self, path: &Path) -> Option<&Arc<Disk>> {
        let around = self.all().filter(|disk| path.starts_with(&disk.folder));
        around.max_by_key(|disk| disk.folder.as_os_str().len())
    }

    /// [`Disk::run_slow`] on the disk that holds `path`.
    pub(crate) async fn run_slow<T: Send + 'static>(
        &self,
        path: &Path,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        match self.holding(path) {
            Some(disk) => disk.run_slow(call).await,
            None => blocking(call).await,
        }
    }

    pub(crate) async fn remove(&self, tree: PathBuf) {
        self.run_slow(&tree.clone(), move || remove_tree(&tree)).await;
    }

    pub(crate) fn remove_later(self: &Arc<Self>, tree: PathBuf) {
        let disks = self.clone();
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn(async move { disks.remove(tree).await })),
            Err(_) => remove_tree(&tree),
        }
    }
}

async fn open_each(disks: &[Arc<Disk>]) -> Result<()> {
    let open = async |disk: &Arc<Disk>| {
        let checked = disk.clone();
        disk.run(move |_| checked.check_now()).await
    };
    let results = join_all(disks.iter().map(open)).await;
    let has_usable = results.iter().any(|result| matches!(result, Some(Ok(()))));
    for (disk, result) in disks.iter().zip(results) {
        match result {
            Some(Err(fault @ Fault::Foreign(_))) => bail!(fault.describe(&disk.folder)),
            Some(Err(fault @ Fault::Misconfigured(_))) if !has_usable => bail!(fault.describe(&disk.folder)),
            _ => {}
        }
    }
    Ok(())
}

fn problems<'a>(disks: impl Iterator<Item = &'a Arc<Disk>>) -> Vec<String> {
    disks.filter_map(|disk| disk.condition().problem().map(str::to_owned)).collect()
}

/// Returns the good disks. If there are none it returns the full ones, which are enough for the containers that the RM
/// has already granted.
fn usable(disks: &[Arc<Disk>]) -> Result<Vec<Arc<Disk>>, String> {
    let those = |is_wanted: fn(Condition) -> bool| {
        let found: Vec<_> = disks.iter().filter(|disk| is_wanted(disk.condition())).cloned().collect();
        (!found.is_empty()).then_some(found)
    };
    those(|condition| condition == Condition::Good)
        .or_else(|| those(|condition| matches!(condition, Condition::Full(_))))
        .ok_or_else(|| problems(disks.iter()).join("; "))
}

/// Picks a disk by `number` among all disks. If that one is not usable, it picks among the usable ones.
fn choose(disks: &[Arc<Disk>], number: u64) -> Result<Arc<Disk>, String> {
    let usable = usable(disks)?;
    let usual = &disks[number as usize % disks.len()];
    let other = &usable[number as usize / disks.len() % usable.len()];
    Ok(if usable.iter().any(|disk| Arc::ptr_eq(disk, usual)) { usual } else { other }.clone())
}
