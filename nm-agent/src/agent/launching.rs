//! Takes a container from its acceptance to its keeper.
//!
//! A disk may have failed, or a cleaner may have removed files, at any time before. So each step first checks what it is
//! about to use. If that is gone, the container begins again, with other folders or a new copy of its files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use model::records::{ContainerId, ExitStatus};
use nm_core::{ExitReason, LiveContainer, Node, ProcessTree, RunLocation, Step};

use super::commit::append_to_index;
use super::effects::Activity;
use super::{Agent, Core};
use crate::blocking;
use crate::container::Attendant;
use crate::disks::{Condition, Disk};
use crate::folders::application_in;
use crate::keeper::Program;
use crate::launch::Placement;
use crate::localize::Localized;
use crate::logs::IndexLine;

/// How old a check may be of a local folder that a container gets besides that of its work folder.
const OTHER_DISKS_TRUSTED: Duration = Duration::from_millis(100);

/// Why a container cannot go on.
enum Setback {
    Retry,
    End(ExitReason),
}

impl Setback {
    fn disks_failed(reason: String) -> Self {
        Self::End(ExitReason::new(ExitStatus::DISKS_FAILED, format!("Cannot start the container: {reason}")))
    }

    fn invalid(error: anyhow::Error) -> Self {
        Self::End(ExitReason::new(ExitStatus::INVALID, format!("Cannot start the container: {error:#}")))
    }

    fn tell(self, id: ContainerId, node: &mut Node, step: &mut Step) {
        match self {
            Self::Retry => node.retry_launch(id, step),
            Self::End(ending) => node.ended(id, ending, None, step),
        }
    }
}

/// A container whose place has been decided.
struct Placed {
    live: LiveContainer,
    location: RunLocation,
    local: Arc<Disk>,
    logs: Arc<Disk>,
    files: Localized,
    /// The revision of the containers that has its location.
    revision: u64,
}

/// Whether a check has found the disk to be worse than it was when it was chosen.
fn has_worsened(disk: &Disk, was_good: bool) -> bool {
    match disk.condition() {
        Condition::Good => false,
        Condition::Full(_) => was_good,
        Condition::Failed(_) => true,
    }
}

impl Agent {
    pub(super) fn localize(self: &Arc<Self>, core: &mut Core, id: ContainerId) {
        let Some(live) = core.node.containers().live.get(&id).cloned() else { return };
        let agent = self.clone();
        let is_served = self.settings.served_users.check(&live.claim.user, core.journal.format);
        let task = tokio::spawn(async move {
            let result = match is_served {
                Ok(()) => agent.fetch_resources(&live).await,
                Err(refusal) => Err(Setback::invalid(refusal)),
            };
            let core = &mut *agent.core();
            if !core.node.containers().live.contains_key(&id) {
                return;
            }
            match result {
                Ok(files) => {
                    core.activities.insert(id, Activity::Queued(files));
                    agent.decide_in(core, |node, step| node.localized(id, step));
                }
                Err(setback) => agent.decide_in(core, |node, step| setback.tell(id, node, step)),
            }
        });
        core.activities.insert(id, Activity::Localizing(task.abort_handle()));
    }

    async fn fetch_resources(&self, live: &LiveContainer) -> Result<Localized, Setback> {
        let launch = live.launch.as_ref().context("it has started before").map_err(Setback::invalid)?;
        let disk = self.disks.local_for(live.claim.container.id).map_err(Setback::disks_failed)?;
        let was_good = disk.condition() == Condition::Good;
        disk.check().await;
        if has_worsened(&disk, was_good) {
            return Err(Setback::Retry);
        }
        let error = match self.cache.localize(&live.claim, &launch.context.resources, &disk).await {
            Ok(files) => return Ok(files),
            Err(error) => error,
        };
        // A resource that is too large for its disk fills that by itself, and would do so again.
        disk.check().await;
        if matches!(disk.condition(), Condition::Failed(_)) {
            return Err(Setback::Retry);
        }
        Err(Setback::End(ExitReason::new(ExitStatus::INVALID, format!("{error:#}"))))
    }

    pub(super) fn launch(self: &Arc<Self>, core: &mut Core, id: ContainerId) {
        if let Err(setback) = self.place(core, id) {
            // From a task, so that a queue of failures does not recurse.
            let agent = self.clone();
            tokio::spawn(async move { agent.decide(|node, step| setback.tell(id, node, step)) });
        }
    }

    fn place(self: &Arc<Self>, core: &mut Core, id: ContainerId) -> Result<(), Setback> {
        let files = match core.activities.remove(&id) {
            Some(Activity::Queued(files)) => files,
            _ => Vec::new(),
        };
        let Some(live) = core.node.containers().live.get(&id).cloned() else { return Ok(()) };
        let local = self.disks.local_for(id).map_err(Setback::disks_failed)?;
        let logs = self.disks.logs_for(id.application()).map_err(Setback::disks_failed)?;
        let mut keeper =
            core.keepers.take().context("cannot start a keeper process").map_err(Setback::invalid)?;
        let group = self.enforcement.group.as_ref().map(|parent| keeper.group_for(&live, parent));
        let location = RunLocation {
            tree: ProcessTree { keeper: keeper.process, root: None, cgroup: group },
            work: application_in(&local.folder, id.application()).join(id.to_string()),
            logs: logs.folder.join(id.application().to_string()).join(id.to_string()),
            cached: files.iter().map(|(_, entry)| entry.folder.clone()).collect(),
        };
        self.decide_in(core, |node, step| node.placed(id, location.clone(), step));

        let (attendant, reins) = Attendant::new(self.clone(), &live, location.clone(), false);
        let entries = files.iter().map(|(_, entry)| entry.clone()).collect();
        let placed = Placed { live, location, local, logs, files, revision: core.node.containers().revision };
        let agent = self.clone();
        self.attend(core, id, reins, entries, async move {
            match agent.confirm(placed).await {
                Ok(program) => attendant.launch(keeper, program).await,
                Err(setback) => {
                    keeper.forget_group();
                    agent.give_back(keeper);
                    agent.decide(|node, step| setback.tell(id, node, step));
                }
            }
        });
        Ok(())
    }

    /// Gives the container's program, once nothing stands in its way.
    async fn confirm(&self, placed: Placed) -> Result<Program, Setback> {
        let id = placed.live.claim.container.id;
        let (are_folders_usable, are_files_whole, (), home) = tokio::join!(
            self.check_folders(&placed),
            self.cache.check(&placed.files),
            self.committed(),
            self.home_of(&placed.live)
        );
        let core = &mut *self.core();
        let is_wanted = core.node.containers().live.get(&id).is_some_and(|live| live.stop.is_none());
        if !(are_folders_usable && are_files_whole && is_wanted) {
            return Err(Setback::Retry);
        }
        // The next agent would not know of the container, and could start it a second time.
        if core.journal.written < placed.revision {
            let fault = core.journal.fault.clone();
            return Err(Setback::disks_failed(fault.unwrap_or_else(|| self.disks.state.stall_message())));
        }
        let usable = self.disks.usable_local().map_err(Setback::disks_failed)?;
        let usable: Vec<_> = usable.iter().map(|disk| disk.folder.clone()).collect();
        let Placed { live, location, local, files, .. } = &placed;
        if !usable.contains(&local.folder) {
            return Err(Setback::Retry);
        }
        let placement = Placement {
            location,
            local: &local.folder,
            usable: &usable,
            programs: self.disks.programs().folder_for(&local.folder),
            home: home.map_err(Setback::invalid)?,
        };
        let launch = live.launch.as_ref().context("it has started before").map_err(Setback::invalid)?;
        let mut program = self.launcher.program(&live.claim, launch, &placement).map_err(Setback::invalid)?;
        program.run_as = self.settings.users.run_as(&live.claim.user);
        program.furniture.links =
            files.iter().map(|(name, entry)| (name.clone(), entry.target.clone())).collect();
        core.note_index(id, location);
        self.logs.note_use(&placed.logs.folder, id.application());
        Ok(program)
    }

    /// Also enters the container in the index beside its logs.
    async fn check_folders(&self, Placed { live, location, local, logs, .. }: &Placed) -> bool {
        let were_logs_good = logs.condition() == Condition::Good;
        let (line, container_logs) = (IndexLine::accepted(&live.claim), location.logs.clone());
        let index = move || append_to_index(&line, container_logs.parent().unwrap_or(&container_logs));
        // The keeper makes a folder on each usable disk, and would hang on one that has stalled unnoticed.
        let mut due = self.disks.usable_local().unwrap_or_default();
        due.retain(|disk| Arc::ptr_eq(disk, local) || !disk.was_checked_within(OTHER_DISKS_TRUSTED));
        tokio::join!(logs.check_and(index), join_all(due.iter().map(|disk| disk.check())));
        !has_worsened(logs, were_logs_good)
    }

    async fn home_of(&self, live: &LiveContainer) -> anyhow::Result<Option<PathBuf>> {
        match self.settings.users.run_as(&live.claim.user) {
            Some(run_as) if self.launcher.needs_home() => {
                Ok(Some(blocking(move || run_as.account()).await?.home))
            }
            _ => Ok(None),
        }
    }
}
