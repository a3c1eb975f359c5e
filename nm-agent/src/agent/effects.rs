//! Carries out the node's decisions. Whatever can take long runs as a task of its own.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;
use model::records::{ApplicationId, Completion, ContainerId};
use nm_core::{Effect, RunLocation};
use tokio::task::AbortHandle;

use super::{Agent, Core};
use crate::container::{Attendant, Reins};
use crate::folders::application_in;
use crate::keeper::Outcome;
use crate::localize::{Entry, Localized};
use crate::logs::IndexLine;
use crate::metrics;

/// What the agent is doing for a live container.
pub(super) enum Activity {
    Localizing(AbortHandle),
    Queued(Localized),
    Running(Reins),
}

/// Whether an effect reaches outside the agent by itself. A launch waits for the journal at a later step.
pub(super) fn waits_for_journal(effect: &Effect) -> bool {
    matches!(effect, Effect::Reconcile(_) | Effect::Signal(..) | Effect::CleanUp(_))
}

impl Core {
    /// The index beside the location's logs lists the container, so its end goes there too.
    pub(super) fn note_index(&mut self, id: ContainerId, location: &RunLocation) {
        self.indexes.extend(location.logs.parent().map(|folder| (id, folder.to_owned())));
    }

    fn add_to_index(&mut self, folder: PathBuf, line: IndexLine) {
        self.batch.index_lines.entry(folder).or_default().push(line);
    }
}

impl Agent {
    pub(super) fn perform(self: &Arc<Self>, core: &mut Core, effect: Effect) {
        match effect {
            Effect::Accepted(claim) => metrics::container_accepted(&claim),
            Effect::Localize(id) => self.localize(core, id),
            Effect::Launch(id) => self.launch(core, id),
            Effect::Adopt(id) => self.adopt(core, id),
            Effect::Reconcile(id) => {
                if let (Some(Activity::Running(reins)), Some(live)) =
                    (core.activities.get(&id), core.node.containers().live.get(&id))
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
                self.index_end(core, completion);
            }
            Effect::CleanUp(id) => drop(tokio::spawn(self.clone().clean_up(id))),
        }
    }

    fn index_end(&self, core: &mut Core, completion: Completion) {
        let id = completion.id;
        if let Some(folder) = core.indexes.remove(&id) {
            return core.add_to_index(folder, IndexLine::Ended(completion));
        }
        // It never got as far as its keeper, so no index lists it yet.
        let Ok(disk) = self.disks.logs_for(id.application()) else { return };
        let folder = disk.folder.join(id.application().to_string());
        let accepted = core.node.claims().find(|claim| claim.container.id == id).map(IndexLine::accepted);
        for line in accepted.into_iter().chain([IndexLine::Ended(completion)]) {
            core.add_to_index(folder.clone(), line);
        }
    }

    fn adopt(self: &Arc<Self>, core: &mut Core, id: ContainerId) {
        let Some(live) = core.node.containers().live.get(&id).cloned() else { return };
        let Some(location) = live.location.clone() else { return };
        core.note_index(id, &location);
        let entries =
            location.cached.iter().filter_map(|folder| core.leftovers.get(folder).cloned()).collect();
        let (attendant, reins) = Attendant::new(self.clone(), &live, location, true);
        let task = attendant.adopt(Outcome::path(&self.settings.folders.exits(), id), live.launch.is_none());
        self.attend(core, id, reins, entries, task);
    }

    /// Runs a container's task, and holds its cache entries until that ends.
    pub(super) fn attend(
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
        let claimed = self.disks.local.iter().filter(|disk| disk.is_claimed());
        let removals = join_all(claimed.map(|disk| self.disks.remove(application_in(&disk.folder, id))));
        tokio::join!(self.close_indexes(id), removals);
        self.decide(|node, step| node.cleaned_up(id, step));
    }
}
