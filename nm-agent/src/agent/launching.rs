//! Takes a container from its acceptance to its keeper.
//!
//! A disk may have failed, or a cleaner may have removed files, at any earlier time. So each step first checks what it is
//! about to use. If that is gone, the launch is retried, with other folders or a new copy of the container's files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use model::records::{ContainerId, ExitStatus};
use nm_core::{ExitReason, LiveContainer, ProcessTree, RunLocation};

use super::commit::append_or_warn;
use super::effects::Activity;
use super::{Agent, Finished};
use crate::container::ContainerTask;
use crate::disks::{Condition, Disk, Disks};
use crate::keeper::{Keeper, Program};
use crate::launch::Placement;
use crate::localize::{Cache, Localized};
use crate::logs::IndexLine;
use crate::system::accounts::RunAs;
use crate::system::blocking;
use crate::system::folders::application_in;

/// A container gets a folder on every usable local disk. A check of those other than its work folder's may be this old.
const MAX_AGE_OF_OTHER_CHECKS: Duration = Duration::from_millis(100);

pub(super) enum LaunchFailure {
    /// Something that the container needed has gone, so it is localised again.
    Retry,
    End(ExitReason),
}

impl LaunchFailure {
    fn disks_failed(reason: String) -> Self {
        Self::End(ExitReason::new(ExitStatus::DISKS_FAILED, format!("Cannot start the container: {reason}")))
    }

    fn invalid(error: anyhow::Error) -> Self {
        Self::End(ExitReason::new(ExitStatus::INVALID, format!("Cannot start the container: {error:#}")))
    }
}

/// A container whose folders and keeper have been chosen.
pub(super) struct PlacedContainer {
    live: LiveContainer,
    location: RunLocation,
    local: Arc<Disk>,
    logs: Arc<Disk>,
    files: Localized,
    keeper: Keeper,
    task: ContainerTask,
    /// The revision that recorded the location.
    revision: u64,
}

/// What the last checks before a launch have found: the account's home folder if that is needed, or an obstacle.
pub(super) type LaunchChecks = Result<Option<PathBuf>, LaunchFailure>;

impl Agent {
    pub(super) fn localize(&mut self, id: ContainerId) {
        let Some(live) = self.node.containers().live.get(&id).cloned() else { return };
        let is_served = self.settings.users.check(&live.claim.user, self.committer.format);
        let disks = self.disks.clone();
        let cache = self.cache.clone();
        let task = self.background.spawn(async move {
            let result = match is_served {
                Ok(()) => fetch_resources(&live, &disks, &cache).await,
                Err(refusal) => Err(LaunchFailure::invalid(refusal)),
            };
            Finished::Localization(id, result)
        });
        self.activities.insert(id, Activity::Localizing(task));
    }

    pub(super) fn finish_localization(&mut self, id: ContainerId, result: Result<Localized, LaunchFailure>) {
        if !self.node.containers().live.contains_key(&id) {
            return;
        }
        match result {
            Ok(files) => {
                self.activities.insert(id, Activity::Queued(files));
                self.decide(|node, step| node.localized(id, step));
            }
            Err(failure) => self.fail_launch(id, failure),
        }
    }

    pub(super) fn fail_launch(&mut self, id: ContainerId, failure: LaunchFailure) {
        match failure {
            LaunchFailure::Retry => self.decide(|node, step| node.retry_launch(id, step)),
            LaunchFailure::End(reason) => self.decide(|node, step| node.ended(id, reason, None, step)),
        }
    }

    pub(super) fn launch(&mut self, id: ContainerId) {
        let files = match self.activities.remove(&id) {
            Some(Activity::Queued(files)) => files,
            _ => Vec::new(),
        };
        let Some(live) = self.node.containers().live.get(&id).cloned() else { return };
        match self.place(live, files) {
            Ok(placed) => self.start_launch_checks(Box::new(placed)),
            Err(failure) => {
                // Each failure lets the next queued container launch. As an event, a run of them does not recurse.
                self.background.spawn(async move { Finished::Placement(id, failure) });
            }
        }
    }

    fn place(&mut self, live: LiveContainer, files: Localized) -> Result<PlacedContainer, LaunchFailure> {
        let id = live.claim.container.id;
        let local = self.disks.local_for(id).map_err(LaunchFailure::disks_failed)?;
        let logs = self.disks.logs_for(id.application()).map_err(LaunchFailure::disks_failed)?;
        let mut keeper =
            self.keepers.take().context("cannot start a keeper process").map_err(LaunchFailure::invalid)?;
        self.busy_keepers += 1;
        self.logs.note_use(&logs.folder, id.application());
        let cgroup = self.enforcement.cgroup.as_ref().map(|parent| keeper.cgroup_for(&live, parent));
        let location = RunLocation {
            tree: ProcessTree { keeper: keeper.process, root: None, cgroup },
            work: application_in(&local.folder, id.application()).join(id.to_string()),
            logs: logs.folder.join(id.application().to_string()).join(id.to_string()),
            cached: files.iter().map(|(_, entry)| entry.folder.clone()).collect(),
        };
        self.decide(|node, step| node.placed(id, location.clone(), step));
        let (task, handle) =
            ContainerTask::new(self.container_context.clone(), &live, location.clone(), false);
        self.activities.insert(id, Activity::Running(handle));
        let revision = self.node.containers().revision;
        Ok(PlacedContainer { live, location, local, logs, files, keeper, task, revision })
    }

    fn start_launch_checks(&mut self, placed: Box<PlacedContainer>) {
        let committed = self.committed();
        let disks = self.disks.clone();
        let cache = self.cache.clone();
        let run_as = self.launcher.needs_home().then(|| self.settings.users.run_as(&placed.live.claim.user));
        self.background.spawn(async move {
            let (are_folders_usable, are_files_intact, (), home) = tokio::join!(
                check_folders(&placed, &disks),
                cache.check(&placed.files),
                committed,
                home_of(run_as.flatten())
            );
            let is_intact = are_folders_usable && are_files_intact;
            Finished::LaunchChecks(placed, if is_intact { home } else { Err(LaunchFailure::Retry) })
        });
    }

    pub(super) fn finish_launch(&mut self, placed: PlacedContainer, checks: LaunchChecks) {
        let id = placed.live.claim.container.id;
        let program = self.program_for(&placed, checks);
        let PlacedContainer { location, files, mut keeper, task, .. } = placed;
        match program {
            Ok(program) => {
                self.note_index(id, &location);
                tokio::spawn(async move {
                    task.launch(keeper, program).await;
                    // The cache keeps an entry for as long as somebody holds it.
                    drop(files);
                });
            }
            Err(failure) => {
                keeper.forget_cgroup();
                self.keepers.give_back(keeper);
                self.busy_keepers -= 1;
                self.fail_launch(id, failure);
            }
        }
    }

    /// Returns what the keeper is to run, if nothing stands in the way of the launch.
    fn program_for(&self, placed: &PlacedContainer, checks: LaunchChecks) -> Result<Program, LaunchFailure> {
        let PlacedContainer { live, location, local, files, .. } = placed;
        let present = self.node.containers().live.get(&live.claim.container.id);
        if present.is_none_or(|present| present.stop.is_some()) {
            return Err(LaunchFailure::Retry);
        }
        let home = checks?;
        // The next agent would not know of the container, and could start it a second time.
        if self.committer.written < placed.revision {
            let fault = self.committer.fault.clone().unwrap_or_else(|| self.disks.state.stall_message());
            return Err(LaunchFailure::disks_failed(fault));
        }
        let usable = self.disks.usable_local().map_err(LaunchFailure::disks_failed)?;
        let usable: Vec<_> = usable.iter().map(|disk| disk.folder.clone()).collect();
        if !usable.contains(&local.folder) {
            return Err(LaunchFailure::Retry);
        }
        let placement = Placement {
            location,
            local: &local.folder,
            usable: &usable,
            programs: self.disks.programs().folder_for(&local.folder),
            home,
        };
        let launch = live.launch.as_ref().context("it has started before").map_err(LaunchFailure::invalid)?;
        let mut program =
            self.launcher.program(&live.claim, launch, &placement).map_err(LaunchFailure::invalid)?;
        program.run_as = self.settings.users.run_as(&live.claim.user);
        program.work_files.links =
            files.iter().map(|(name, entry)| (name.clone(), entry.target.clone())).collect();
        Ok(program)
    }
}

/// Whether a check has found the disk to be worse than it was when it was chosen.
fn has_worsened(disk: &Disk, was_good: bool) -> bool {
    match disk.condition() {
        Condition::Good => false,
        Condition::Full(_) => was_good,
        Condition::Failed(_) => true,
    }
}

async fn fetch_resources(
    live: &LiveContainer,
    disks: &Disks,
    cache: &Cache,
) -> Result<Localized, LaunchFailure> {
    let launch = live.launch.as_ref().context("it has started before").map_err(LaunchFailure::invalid)?;
    let disk = disks.local_for(live.claim.container.id).map_err(LaunchFailure::disks_failed)?;
    let was_good = disk.condition() == Condition::Good;
    disk.check().await;
    if has_worsened(&disk, was_good) {
        return Err(LaunchFailure::Retry);
    }
    let error = match cache.localize(&live.claim, &launch.context, &disk).await {
        Ok(files) => return Ok(files),
        Err(error) => error,
    };
    // Only a failed disk is a reason to retry. A disk that is merely full may have been filled by this very resource.
    disk.check().await;
    if matches!(disk.condition(), Condition::Failed(_)) {
        return Err(LaunchFailure::Retry);
    }
    Err(LaunchFailure::End(ExitReason::new(ExitStatus::INVALID, format!("{error:#}"))))
}

/// Returns whether the log folder can still be used. It also enters the container in the index beside its logs.
async fn check_folders(placed: &PlacedContainer, disks: &Disks) -> bool {
    let PlacedContainer { live, location, local, logs, .. } = placed;
    let were_logs_good = logs.condition() == Condition::Good;
    let line = IndexLine::accepted(&live.claim);
    let container_logs = location.logs.clone();
    let index = move || append_or_warn(container_logs.parent().unwrap_or(&container_logs), &[line]);
    // The keeper makes a folder on each usable disk, and would hang on one that has stalled unnoticed.
    let mut due = disks.usable_local().unwrap_or_default();
    due.retain(|disk| Arc::ptr_eq(disk, local) || !disk.was_checked_within(MAX_AGE_OF_OTHER_CHECKS));
    tokio::join!(logs.check_and(index), join_all(due.iter().map(|disk| disk.check())));
    !has_worsened(logs, were_logs_good)
}

async fn home_of(run_as: Option<RunAs>) -> Result<Option<PathBuf>, LaunchFailure> {
    let Some(run_as) = run_as else { return Ok(None) };
    Ok(Some(blocking(move || run_as.account()).await.map_err(LaunchFailure::invalid)?.home))
}
