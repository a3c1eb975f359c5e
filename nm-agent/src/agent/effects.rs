//! Carries out the node's decisions, and passes on what the containers' tasks report.

use std::sync::Arc;

use futures_util::future::join_all;
use model::records::{ApplicationId, Completion, ContainerId, ExitStatus};
use nm_core::{Effect, RunLocation};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::commit::append_or_warn;
use super::{Agent, Finished};
use crate::container::{ContainerEvent, ContainerHandle, ContainerTask};
use crate::disks::{Disk, Disks};
use crate::keeper::Outcome;
use crate::localize::Localized;
use crate::logs::IndexLine;
use crate::system::folders::application_in;

/// What the agent is doing for a live container.
pub(super) enum Activity {
    Localizing(AbortHandle),
    Queued(Localized),
    Running(ContainerHandle),
}

/// Whether an effect reaches outside the agent by itself. A launch waits for the journal at a later step.
pub(super) fn waits_for_journal(effect: &Effect) -> bool {
    match effect {
        Effect::Reconcile(_)
        | Effect::Signal(..)
        | Effect::CleanUp(_)
        | Effect::Prepare(_)
        | Effect::ReleaseFiles(_)
        | Effect::RemoveWork(_) => true,
        Effect::Accepted(_)
        | Effect::Localize(_)
        | Effect::Launch(_)
        | Effect::Adopt(_)
        | Effect::AddResource(..)
        | Effect::Ended(_) => false,
    }
}

impl Agent {
    pub(super) fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Accepted(claim) => {
                let id = claim.container.id;
                tracing::debug!(application = %id.application(), container = %id, "accepted a container");
                self.counts.accepted += 1;
            }
            Effect::Localize(id) => self.localize(id),
            Effect::Launch(id) => self.launch(id),
            Effect::Adopt(id) => self.adopt(id),
            Effect::Reconcile(id) => self.reconcile(id),
            Effect::Signal(id, signal) => {
                if let Some(Activity::Running(handle)) = self.activities.get(&id) {
                    handle.signal(signal);
                }
            }
            Effect::Ended(completion) => {
                log_end(&completion);
                self.counts.count_end(&completion);
                if let Some(Activity::Localizing(task)) = self.activities.remove(&completion.id) {
                    task.abort();
                }
                self.run_tasks.remove(&completion.id);
                self.held_files.remove(&completion.id);
                self.index_end(completion);
            }
            Effect::CleanUp(id) => self.clean_up(id),
            Effect::AddResource(id, name) => self.add_resource(id, name),
            Effect::Prepare(id) => self.prepare_next_run(id),
            Effect::ReleaseFiles(id) => self.release_files(id),
            Effect::RemoveWork(work) => self.disks.remove_later(work),
        }
    }

    pub(super) fn reconcile(&self, id: ContainerId) {
        let Some(Activity::Running(handle)) = self.activities.get(&id) else { return };
        let Some(live) = self.node.containers().live.get(&id) else { return };
        // If the journal lacked the replacement, the next agent would take the end of the process for the container's.
        let is_unwritten = live.replaced_since().is_some_and(|revision| revision > self.committer.written);
        if live.stop.is_some() || !is_unwritten {
            handle.reconcile(live);
        }
    }

    pub(super) fn handle_container_event(&mut self, event: ContainerEvent) {
        match event {
            ContainerEvent::Started(id, root) => self.decide(|node, step| node.started(id, root, step)),
            ContainerEvent::Measured(id, measurement) => self.node.measured(id, measurement),
            ContainerEvent::OverLimit(id, reason) => self.decide(|node, step| node.stop(id, reason, step)),
            ContainerEvent::Ended(id, reason, cost) => {
                self.decide(|node, step| node.ended(id, reason, cost, step))
            }
            ContainerEvent::NeverStarted(id) => self.decide(|node, step| node.retry_launch(id, step)),
            ContainerEvent::KeeperIdle(keeper) => {
                self.busy_keepers -= 1;
                self.keepers.give_back(*keeper);
            }
            ContainerEvent::KeeperGone { outcome_file } => {
                self.busy_keepers -= 1;
                let Some(path) = outcome_file else { return };
                let committed = self.committed();
                let disks = self.disks.clone();
                tokio::spawn(async move {
                    committed.await;
                    let _ = disks.state.run_slow(move || std::fs::remove_file(path)).await;
                });
            }
        }
    }

    /// The index beside the container's logs lists it, so its end must go into the same index.
    pub(super) fn note_index(&mut self, id: ContainerId, location: &RunLocation) {
        if let Some(folder) = location.logs.parent() {
            self.indexes.insert(id, folder.to_owned());
        }
    }

    fn index_end(&mut self, completion: Completion) {
        let id = completion.id;
        if let Some(folder) = self.indexes.remove(&id) {
            return self.committer.add_index_line(folder, IndexLine::Ended(completion));
        }
        // The container never got as far as a keeper, so no index lists it yet.
        let Ok(disk) = self.disks.logs_for(id.application()) else { return };
        self.logs.note_use(&disk.folder, id.application());
        let folder = disk.folder.join(id.application().to_string());
        if let Some(claim) = self.node.claims().find(|claim| claim.container.id == id) {
            self.committer.add_index_line(folder.clone(), IndexLine::accepted(claim));
        }
        self.committer.add_index_line(folder, IndexLine::Ended(completion));
    }

    fn adopt(&mut self, id: ContainerId) {
        let Some(live) = self.node.containers().live.get(&id).cloned() else { return };
        let Some(location) = live.location.clone() else { return };
        self.note_index(id, &location);
        let (task, handle) = ContainerTask::new(self.container_context.clone(), &live, location, true);
        self.activities.insert(id, Activity::Running(handle));
        self.busy_keepers += 1;
        let outcome_file = Outcome::path(&self.settings.folders.exits(), id, live.run());
        tokio::spawn(task.adopt(outcome_file, live.launch.is_none()));
    }

    fn clean_up(&mut self, id: ApplicationId) {
        self.cache.forget(id);
        let disks = self.disks.clone();
        let changes = self.committer.index_changes.clone();
        self.background.spawn(async move {
            let claimed = disks.local.iter().filter(|disk| disk.is_claimed());
            let removals = join_all(claimed.map(|disk| disks.remove(application_in(&disk.folder, id))));
            tokio::join!(close_indexes(&disks, id, &changes), removals);
            Finished::CleanUp(id)
        });
    }
}

/// Writes the last line of each index that the application has, and waits for that however long a disk takes.
async fn close_indexes(disks: &Disks, id: ApplicationId, changes: &watch::Sender<()>) {
    let usual = disks.logs_for(id).ok();
    let close = async |disk: &Arc<Disk>| {
        let folder = disk.folder.join(id.to_string());
        let is_usual = usual.as_ref().is_some_and(|usual| Arc::ptr_eq(usual, disk));
        let closed = disk.worker.submit(move |_| {
            if is_usual || folder.exists() {
                append_or_warn(&folder, &[IndexLine::Closed]);
            }
        });
        if let Some(closed) = closed {
            let _ = closed.await;
            changes.send_replace(());
        }
    };
    join_all(disks.logs.iter().filter(|disk| disk.is_claimed()).map(close)).await;
}

/// At the default level an end is logged only if the node killed the container for a limit, or could not start it.
fn log_end(Completion { id: container, exit, diagnostics, .. }: &Completion) {
    let application = container.application();
    let cause = &**diagnostics;
    if [
        ExitStatus::EXCEEDED_MEMORY,
        ExitStatus::EXCEEDED_TIME_LIMIT,
        ExitStatus::EXCESS_LOGS,
        ExitStatus::INVALID,
        ExitStatus::SERVICE_REFUSED,
    ]
    .contains(exit)
    {
        tracing::info!(%application, %container, exit = exit.0, cause, "a container failed");
    } else {
        tracing::debug!(%application, %container, exit = exit.0, cause, "a container ended");
    }
}
