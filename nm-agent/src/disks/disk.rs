//! One of the agent's folders: its condition, and the threads that make its file calls.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::fs::{Access, AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, access, statvfs, utimensat};
use tokio::sync::Semaphore;

use super::claim::{Claim, Fault};
use super::worker::{Progress, Worker};
use super::{Role, SLOW_CALLS_PER_DISK, Shared};
use crate::settings::{DISK_TIMEOUT, DiskLimits};
use crate::system::folders::{INNER_FOLDERS, cache_in, conf_in, create_private, entries, exits_in};
use crate::system::{blocking, lock};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Condition {
    Good,
    /// The disk is past a limit on its use, though it still works.
    Full(String),
    Failed(String),
}

pub(crate) struct Disk {
    pub(crate) folder: PathBuf,
    role: Role,
    shared: Arc<Shared>,
    /// Takes short calls, even if the disk has stalled.
    pub(crate) worker: Worker,
    slow_calls: Arc<Semaphore>,
    /// Only the worker takes this lock once the agent has started, since it is held during file calls.
    claim: Mutex<Option<Claim>>,
    status: Mutex<DiskStatus>,
}

struct DiskStatus {
    condition: Condition,
    /// The condition that was last logged.
    announced: Condition,
    /// When the last check began.
    checked: Option<Instant>,
    is_claimed: bool,
    /// The entries that the cache held when this agent first claimed the folder, until they are taken for removal. It
    /// is `None` before that claim.
    old_cache_entries: Option<Vec<PathBuf>>,
}

impl Condition {
    pub(crate) fn problem(&self) -> Option<&str> {
        match self {
            Self::Good => None,
            Self::Full(text) | Self::Failed(text) => Some(text),
        }
    }
}

impl Disk {
    pub(super) fn new(folder: &Path, role: Role, shared: &Arc<Shared>) -> io::Result<Arc<Self>> {
        let status = DiskStatus {
            condition: Condition::Failed(format!("{} has not been checked yet", folder.display())),
            announced: Condition::Good,
            checked: None,
            is_claimed: false,
            old_cache_entries: None,
        };
        Ok(Arc::new(Self {
            folder: folder.to_owned(),
            role,
            shared: shared.clone(),
            worker: Worker::start(shared.settings.timeout)?,
            slow_calls: Arc::new(Semaphore::new(SLOW_CALLS_PER_DISK)),
            claim: Mutex::default(),
            status: Mutex::new(status),
        }))
    }

    pub(crate) fn condition(&self) -> Condition {
        if self.is_stalled() {
            return Condition::Failed(self.stall_message());
        }
        lock(&self.status).condition.clone()
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.worker.silence() >= self.shared.settings.timeout
    }

    /// Whether this agent has claimed the folder, and so may change it.
    pub(crate) fn is_claimed(&self) -> bool {
        lock(&self.status).is_claimed
    }

    pub(crate) fn stall_message(&self) -> String {
        let timeout = self.shared.settings.timeout;
        format!("{} has not answered for {timeout:?} ({DISK_TIMEOUT}); check its disk", self.folder.display())
    }

    /// Makes a short call. Returns `None` if the disk has stalled.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Progress) -> T + Send + 'static,
    ) -> Option<T> {
        if self.is_stalled() {
            return None;
        }
        self.worker.wait(self.worker.submit(call)?, Duration::MAX).await
    }

    /// Makes a call that can take long even on a healthy disk, and waits for as long as it takes.
    pub(crate) async fn run_slow<T: Send + 'static>(&self, call: impl FnOnce() -> T + Send + 'static) -> T {
        let permit = self.slow_calls.clone().acquire_owned().await;
        blocking(move || {
            // The thread keeps its permit even if the caller stops waiting.
            let _permit = permit;
            call()
        })
        .await
    }

    pub(crate) fn was_checked_within(&self, age: Duration) -> bool {
        lock(&self.status).checked.is_some_and(|checked| checked.elapsed() < age)
    }

    /// Puts back whatever is missing from the folder, and brings its condition up to date.
    pub(crate) async fn check(self: &Arc<Self>) {
        self.check_and(|| ()).await;
    }

    /// After the check, and if that has not failed or stalled, makes a short call.
    pub(crate) async fn check_and(self: &Arc<Self>, call: impl FnOnce() + Send + 'static) {
        let disk = self.clone();
        let caller = Arc::new(());
        let waiting_caller = Arc::downgrade(&caller);
        let asked = Instant::now();
        let check = self.run(move |_| {
            if disk.passes_check_since(asked) && waiting_caller.strong_count() > 0 {
                call();
            }
            disk.note_stall();
        });
        check.await;
        self.note_stall();
        self.announce();
    }

    /// Containers that start together share one check.
    fn passes_check_since(&self, asked: Instant) -> bool {
        let status = lock(&self.status);
        if status.checked.is_some_and(|began| began > asked) {
            return !matches!(status.condition, Condition::Failed(_));
        }
        drop(status);
        self.check_now().is_ok()
    }

    /// A failing disk answers now and then. So a disk that has stalled counts as failed until a whole check passes
    /// without a stall.
    fn note_stall(&self) {
        if self.is_stalled() {
            lock(&self.status).condition = Condition::Failed(self.stall_message());
        }
    }

    /// Checks the folder on the calling thread, and so may block.
    pub(super) fn check_now(&self) -> Result<(), Fault> {
        let began = Instant::now();
        let result = self.restore().and_then(|()| Ok(self.assess()?));
        let mut status = lock(&self.status);
        status.checked = Some(began);
        status.condition = match &result {
            Ok(condition) => condition.clone(),
            Err(fault) => Condition::Failed(fault.describe(&self.folder)),
        };
        result.map(drop)
    }

    /// Puts back what is missing from the folder. A call on the disk's thread uses this before it writes there.
    pub(crate) fn restore_now(&self) -> io::Result<()> {
        self.restore().map_err(|fault| match fault {
            Fault::Io(error) => error,
            refusal => io::Error::other(refusal.describe(&self.folder)),
        })
    }

    pub(super) fn announce(&self) {
        let condition = self.condition();
        if std::mem::replace(&mut lock(&self.status).announced, condition.clone()) == condition {
            return;
        }
        match condition.problem() {
            Some(problem) => tracing::warn!("a folder takes no new work: {problem}"),
            None => tracing::info!("{} takes work again", self.folder.display()),
        }
    }

    pub(super) fn take_old_cache_entries(&self) -> Vec<PathBuf> {
        lock(&self.status).old_cache_entries.as_mut().map(std::mem::take).unwrap_or_default()
    }

    fn restore(&self) -> Result<(), Fault> {
        let mut slot = lock(&self.claim);
        if let Some(claim) = &*slot
            && !claim.is_current(&self.folder)?
        {
            *slot = None;
            lock(&self.status).is_claimed = false;
        }
        let is_new = slot.is_none();
        let claim = match &mut *slot {
            Some(claim) => claim,
            None => slot.insert(self.take_claim()?),
        };
        if self.role == Role::Logs {
            return Ok(());
        }
        let contents = self.shared.contents.borrow().clone();
        claim.mark(&self.folder, contents.format)?;
        if self.role == Role::State {
            create_private(&exits_in(&self.folder))?;
            for (name, bytes) in &contents.state_files {
                keep(&self.folder.join(name), bytes)?;
            }
        } else {
            keep(&conf_in(&self.folder).join(config::YARN_SITE), &contents.public_conf)?;
            self.shared.programs.install_in(&self.folder, is_new)?;
        }
        Ok(())
    }

    fn take_claim(&self) -> Result<Claim, Fault> {
        let claim = Claim::take(&self.folder, self.role, self.shared.has_separate_users, &self.shared.locks)?;
        let cached =
            if self.role == Role::Local { entries(&cache_in(&self.folder)).collect() } else { Vec::new() };
        let mut status = lock(&self.status);
        status.is_claimed = true;
        status.old_cache_entries.get_or_insert(cached);
        Ok(claim)
    }

    fn assess(&self) -> io::Result<Condition> {
        access(&self.folder, Access::WRITE_OK)?;
        if self.role == Role::Local {
            for name in INNER_FOLDERS {
                // With the slash, a file in the folder's place is an error too. A missing folder is made on demand.
                match access(self.folder.join(name).join(""), Access::WRITE_OK).map_err(io::Error::from) {
                    Err(error) if error.kind() != ErrorKind::NotFound => {
                        return Err(io::Error::other(format!("its folder {name}: {error}")));
                    }
                    _ => {}
                }
            }
        }
        // Setting the times is the cheapest write. It hangs on a frozen file system, where reads still work.
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        utimensat(CWD, &self.folder, &times, AtFlags::empty())?;
        let Some(limits) = &self.shared.settings.limits else { return Ok(Condition::Good) };
        let shortage = shortage(&self.folder, limits)?;
        Ok(shortage
            .map_or(Condition::Good, |text| Condition::Full(format!("{} {text}", self.folder.display()))))
    }
}

/// Writes a file unless it already has these bytes. Empty `bytes` mean that the contents are not known yet, so nothing
/// is written.
fn keep(path: &Path, bytes: &[u8]) -> io::Result<()> {
    match fs::read(path) {
        _ if bytes.is_empty() => return Ok(()),
        Ok(found) if found == bytes => return Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(path.parent().unwrap_or(path))?
        }
        _ => {}
    }
    durable::replace(path, 0o644, bytes).map(drop)
}

/// Says which limit the disk is past, if any. The text has no current figures, because each change of it is a write to
/// the replicated log.
fn shortage(folder: &Path, limits: &DiskLimits) -> io::Result<Option<String>> {
    const KEY: &str = "yarn.nodemanager.disk-health-checker";
    let disk = statvfs(folder)?;
    let DiskLimits { max_used_percent, min_free_mb } = *limits;
    let used = disk.f_blocks.saturating_sub(disk.f_bfree) as f64;
    Ok(if used * 100.0 > max_used_percent * (used + disk.f_bavail as f64) {
        Some(format!(
            "is on a disk over {max_used_percent}% full ({KEY}.max-disk-utilization-per-disk-percentage)"
        ))
    } else if disk.f_bavail.saturating_mul(disk.f_frsize) >> 20 < min_free_mb {
        Some(format!("has less than {min_free_mb} MiB free ({KEY}.min-free-space-per-disk-mb)"))
    } else {
        (disk.f_files > 0 && disk.f_favail == 0).then(|| "is on a disk with no free inodes".to_owned())
    })
}
