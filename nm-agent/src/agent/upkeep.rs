//! What the agent does at intervals. Each duty has its own loop, so that one that waits for a disk holds up no other.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use model::records::wall_clock;
use tokio::time::{sleep, timeout};

use super::Agent;
use crate::folders::{entries, exits_in};
use crate::keeper::{Keeper, Outcome};
use crate::lock;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

impl Agent {
    pub(crate) async fn keep_house(self: Arc<Self>) {
        let journal = async {
            loop {
                sleep(UPKEEP_INTERVAL).await;
                self.maintain_journal().await;
            }
        };
        let keepers = async {
            loop {
                sleep(UPKEEP_INTERVAL).await;
                self.dismiss_keepers(false).await;
            }
        };
        let expired = async {
            sleep(UPKEEP_INTERVAL).await;
            loop {
                self.core().node.forget_expired(wall_clock());
                self.cache.trim();
                let _ = timeout(SWEEP_INTERVAL, self.remove_old_outcomes()).await;
                sleep(SWEEP_INTERVAL).await;
            }
        };
        tokio::join!(journal, keepers, expired);
    }

    /// Before the agent exits. It does not wait for a disk that has stalled.
    pub(crate) async fn settle(&self) {
        self.dismiss_keepers(true).await;
        let _ = timeout(self.settings.disks.timeout, self.maintain_journal()).await;
    }

    /// Syncs the journal, and has it written afresh if it has grown large, has failed or has been removed.
    async fn maintain_journal(&self) {
        let journal = self.committer.journal.clone();
        let look = self.disks.state.run(move |_| {
            let mut journal = lock(&journal);
            (journal.needs_rewrite(), journal.take_unsynced())
        });
        let Some((needs_rewrite, unsynced)) = look.await else { return };
        if needs_rewrite || self.core().journal.fault.is_some() {
            self.rewrite_journal();
        }
        // Not on the folder's own thread, where it would hold up the next records.
        if let Some(file) = unsynced
            && let Err(error) = self.disks.state.run_slow(move || file.sync_data()).await
        {
            tracing::warn!("cannot sync the journal, so it is written afresh: {error}");
            self.rewrite_journal();
        }
    }

    /// Dismisses the keepers that have waited too long, or all that are idle.
    async fn dismiss_keepers(&self, all: bool) {
        let keepers = self.core().keepers.surplus(all);
        // Until then each holds the only lasting record of how its last container ended.
        self.committed().await;
        let _ =
            timeout(self.settings.disks.timeout, join_all(keepers.into_iter().map(Keeper::dismiss))).await;
    }

    /// A keeper cannot know whether the agent that died had already journalled its last outcome.
    async fn remove_old_outcomes(&self) {
        if self.disks.state.is_stalled() {
            return;
        }
        let exits = exits_in(&self.disks.state.folder);
        let awaited: BTreeSet<_> =
            self.inspect(|node| node.containers().live.keys().map(|id| Outcome::path(&exits, *id)).collect());
        self.committed().await;
        let remove = move || {
            for path in entries(&exits).filter(|path| !awaited.contains(&path.with_extension(""))) {
                let _ = std::fs::remove_file(path);
            }
        };
        self.disks.state.run_slow(remove).await;
    }
}
