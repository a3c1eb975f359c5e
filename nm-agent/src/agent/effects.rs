//! Carries out the node's decisions. Whatever can take long runs as a task of its own.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use protocol::records::{ApplicationId, ContainerId, ExitStatus};
use tokio::task::AbortHandle;

use super::{Agent, Core};
use crate::container::{Attendant, Reins};
use crate::enforce::Tree;
use crate::folders::{application_in, cache_in};
use crate::keeper::Outcome;
use crate::launch::Placement;
use crate::localize::{Entry, Localized};
use crate::logs::IndexLine;
use crate::node::{Effect, Ending, Site};
use crate::trees::remove_tree;
use crate::{blocking, metrics};

/// What the agent is doing for a live container.
pub(super) enum Activity {
    Localizing(AbortHandle),
    Queued(Localized),
    Running(Reins),
}

impl Core {
    /// Containers take the usable disks in turn.
    fn disk_for(&self, id: ContainerId) -> &PathBuf {
        let usable = &self.findings.disks.usable;
        &usable[id.number.unsigned_abs() as usize % usable.len()]
    }
}

impl Agent {
    pub(super) fn index(&self, effect: &Effect) {
        let (application, line) = match effect {
            Effect::Accepted(claim) => (claim.container.id.application(), IndexLine::accepted(claim)),
            Effect::Ended(completion) => (completion.id.application(), IndexLine::Ended(completion.clone())),
            Effect::CleanUp(application) => (*application, IndexLine::Closed),
            _ => return,
        };
        let folder = self.settings.folders.application_logs(application);
        if let Err(error) = line.append_to(&folder) {
            tracing::warn!("cannot write the index of logs in {}: {error}", folder.display());
        }
    }

    pub(super) fn perform(self: &Arc<Self>, core: &mut Core, effect: Effect) {
        match effect {
            Effect::Accepted(claim) => metrics::container_accepted(&claim),
            Effect::Localize(id) => self.localize(core, id),
            Effect::Launch(id) => {
                if let Err(error) = self.launch(core, id) {
                    let exit = core.journal.fault().map_or(ExitStatus::INVALID, |_| ExitStatus::DISKS_FAILED);
                    let ending = Ending::new(exit, format!("Cannot start the container: {error:#}"));
                    // From a task, so that a queue of failures does not recurse.
                    let agent = self.clone();
                    tokio::spawn(
                        async move { agent.decide(|node, step| node.ended(id, ending, None, step)) },
                    );
                }
            }
            Effect::Adopt(id) => self.adopt(core, id),
            Effect::Steer(id) => {
                if let (Some(Activity::Running(reins)), Some(live)) =
                    (core.activities.get(&id), core.node.ledger().live.get(&id))
                {
                    reins.steer(live);
                }
            }
            Effect::Signal(id, signal) => {
                if let Some(Activity::Running(reins)) = core.activities.get(&id) {
                    reins.signal(signal);
                }
            }
            Effect::Ended(completion) => {
                metrics::container_ended(&completion);
                if let Some(Activity::Localizing(task)) = core.activities.remove(&completion.id) {
                    task.abort();
                }
            }
            Effect::CleanUp(id) => drop(tokio::spawn(self.clone().clean_up(id))),
        }
    }

    fn localize(self: &Arc<Self>, core: &mut Core, id: ContainerId) {
        let Some(live) = core.node.ledger().live.get(&id) else { return };
        let (claim, Some(launch)) = (live.claim.clone(), live.launch.clone()) else { return };
        let (agent, cache) = (self.clone(), cache_in(core.disk_for(id)));
        let task = tokio::spawn(async move {
            let result = agent.cache.localize(&claim, &launch.context.resources, &cache).await;
            let core = &mut *agent.core();
            match result {
                Ok(files) => {
                    core.activities.insert(id, Activity::Queued(files));
                    agent.decide_in(core, |node, step| node.localized(id, step));
                }
                Err(error) => {
                    let ending = Ending::new(ExitStatus::INVALID, format!("{error:#}"));
                    agent.decide_in(core, |node, step| node.ended(id, ending, None, step));
                }
            }
        });
        core.activities.insert(id, Activity::Localizing(task.abort_handle()));
    }

    fn launch(self: &Arc<Self>, core: &mut Core, id: ContainerId) -> Result<()> {
        let files =
            if let Some(Activity::Queued(files)) = core.activities.remove(&id) { files } else { Vec::new() };
        let live = core.node.ledger().live.get(&id).context("it has ended")?.clone();
        let launch = live.launch.as_ref().context("it has started before")?;
        let mut keeper = core.keepers.take().context("cannot start a keeper process")?;
        let group = self.group.as_ref().map(|parent| keeper.group_for(&live, parent));
        let site = Site {
            tree: Tree { keeper: keeper.process, root: None, group },
            work: application_in(core.disk_for(id), id.application()).join(id.to_string()),
            logs: self.settings.folders.container_logs(id),
            cached: files.iter().map(|(_, entry)| entry.folder.clone()).collect(),
        };
        let placement = Placement { site: &site, usable: &core.findings.disks.usable };
        let mut program = match self.launcher.program(&live.claim, launch, &placement) {
            Ok(program) => program,
            Err(error) => {
                keeper.forget_group();
                core.keepers.give_back(keeper);
                return Err(error);
            }
        };
        program.run_as = self.settings.users.run_as(&live.claim.user);
        program.furniture.links =
            files.iter().map(|(name, entry)| (name.clone(), entry.target.clone())).collect();
        self.decide_in(core, |node, step| node.placed(id, site.clone(), step));
        // The next agent would not know of the container, and could start it a second time.
        if let Some(fault) = core.journal.fault().map(str::to_owned) {
            core.keepers.give_back(keeper);
            bail!(fault);
        }
        let (attendant, reins) = Attendant::new(self.clone(), &live, site, false);
        let entries = files.into_iter().map(|(_, entry)| entry).collect();
        self.attend(core, id, reins, entries, attendant.launch(keeper, program));
        Ok(())
    }

    fn adopt(self: &Arc<Self>, core: &mut Core, id: ContainerId) {
        let Some(live) = core.node.ledger().live.get(&id) else { return };
        let Some(site) = live.site.clone() else { return };
        let entries = site.cached.iter().filter_map(|folder| core.leftovers.get(folder).cloned()).collect();
        let (attendant, reins) = Attendant::new(self.clone(), live, site, true);
        let task = attendant.adopt(Outcome::path(&self.settings.folders.exits(), id), live.launch.is_none());
        self.attend(core, id, reins, entries, task);
    }

    /// Runs a container's task, and holds its cache entries until that ends.
    fn attend(
        self: &Arc<Self>,
        core: &mut Core,
        id: ContainerId,
        reins: Reins,
        entries: Vec<Arc<Entry>>,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        core.activities.insert(id, Activity::Running(reins));
        core.busy_keepers += 1;
        let agent = self.clone();
        tokio::spawn(async move {
            task.await;
            drop(entries);
            agent.core().busy_keepers -= 1;
        });
    }

    async fn clean_up(self: Arc<Self>, id: ApplicationId) {
        self.cache.forget(id);
        let disks = self.settings.folders.local.clone();
        blocking(move || disks.iter().for_each(|local| remove_tree(&application_in(local, id)))).await;
        self.decide(|node, step| node.cleaned_up(id, step));
    }
}
