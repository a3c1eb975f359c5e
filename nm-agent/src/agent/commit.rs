//! Writes the node's decisions to the logs' indexes and to the journal, and then releases what depends on them.
//!
//! The writes are made on the disks' own threads, a batch at a time. If a disk stalls they stay in its queue, and
//! everything goes on without them but the start of a container, which the next agent could repeat.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use hadoop::security::warn_seldom;
use model::records::ApplicationId;
use nm_core::{Effect, JournalRecord, NodeContainers};
use schema::Format;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::Agent;
use crate::disks::Disk;
use crate::journal::Journal;
use crate::lock;
use crate::logs::IndexLine;

/// How long records that nothing waits for may wait for others to share their write.
const GATHERING_TIME: Duration = Duration::from_millis(5);
/// How long the rest of a batch waits for a log disk.
const INDEX_PATIENCE: Duration = Duration::from_millis(200);

/// What has been decided since the last write began.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) records: Vec<JournalRecord>,
    /// By the folder of an application's logs.
    pub(super) index_lines: BTreeMap<PathBuf, Vec<IndexLine>>,
    pub(super) effects: Vec<Effect>,
}

/// The part of the agent's state that is about the journal.
pub(super) struct JournalState {
    pub(super) format: Format,
    /// The last revision of the containers that the journal is known to have.
    pub(super) written: u64,
    /// Records have been lost, so only a rewrite can go on from here.
    pub(super) fault: Option<String>,
    pub(super) needs_rewrite: bool,
}

pub(super) struct Committer {
    /// Only the state folder's thread takes this lock.
    pub(super) journal: Arc<Mutex<Journal>>,
    pub(super) has_work: Notify,
    pub(super) is_awaited: Notify,
    /// The revision up to which decisions have been written, or could not be.
    pub(super) released: watch::Sender<u64>,
}

enum Write {
    Append(Vec<JournalRecord>),
    Rewrite(Format, Box<NodeContainers>),
}

impl Agent {
    /// Returns once all that has been decided so far is in the journal, or the journal has failed or stalled.
    pub(crate) async fn committed(&self) {
        let revision = self.inspect(|node| node.containers().revision);
        if *self.committer.released.borrow() < revision {
            self.committer.is_awaited.notify_one();
            let _ = self.committer.released.subscribe().wait_for(|released| *released >= revision).await;
        }
    }

    pub(super) fn rewrite_journal(&self) {
        self.core().journal.needs_rewrite = true;
        self.committer.has_work.notify_one();
    }

    pub(super) async fn commit_batches(self: Arc<Self>) {
        loop {
            self.committer.has_work.notified().await;
            let _ = timeout(GATHERING_TIME, self.committer.is_awaited.notified()).await;
            // Whatever else is ready to happen shares the write.
            tokio::task::yield_now().await;
            self.commit_batch().await;
        }
    }

    async fn commit_batch(self: &Arc<Self>) {
        let (Batch { index_lines, effects, .. }, write, revision) = {
            let core = &mut *self.core();
            let mut batch = std::mem::take(&mut core.batch);
            let write = if std::mem::take(&mut core.journal.needs_rewrite) {
                Some(Write::Rewrite(core.journal.format, Box::new(core.node.containers().clone())))
            } else if core.journal.fault.is_none() && !batch.records.is_empty() {
                Some(Write::Append(std::mem::take(&mut batch.records)))
            } else {
                None
            };
            (batch, write, core.node.containers().revision)
        };
        // The index first: it may hold a line twice, but must not lack one.
        join_all(index_lines.into_iter().map(|(folder, lines)| self.write_index(folder, lines))).await;
        if let Some(write) = write {
            self.write_journal(write, revision).await;
        }
        let core = &mut *self.core();
        effects.into_iter().for_each(|effect| self.perform(core, effect));
        if self.committer.released.send_replace(revision) != revision {
            self.changes.send_replace(());
        }
    }

    async fn write_index(&self, folder: PathBuf, lines: Vec<IndexLine>) {
        let Some(disk) = self.disks.holding(&folder) else { return };
        let changes = self.changes.clone();
        let append = disk.submit(move |_| lines.iter().for_each(|line| append_to_index(line, &folder)));
        let Some(append) = append else {
            return warn_seldom(format!("lines of the logs' index are lost: {}", disk.stall_message()));
        };
        if disk.wait(append, INDEX_PATIENCE).await.is_none() {
            // Readers will have looked too early.
            disk.submit(move |_| changes.send_replace(()));
        }
    }

    /// Ends each index that the application has, and waits for that however long a disk takes.
    pub(super) async fn close_indexes(&self, id: ApplicationId) {
        let usual = self.disks.logs_for(id).ok();
        let close = async |disk: &Arc<Disk>| {
            let folder = disk.folder.join(id.to_string());
            let is_usual = usual.as_ref().is_some_and(|usual| Arc::ptr_eq(usual, disk));
            let closed = disk.submit(move |_| {
                if is_usual || folder.exists() {
                    append_to_index(&IndexLine::Closed, &folder);
                }
            });
            if let Some(closed) = closed {
                let _ = closed.await;
                self.changes.send_replace(());
            }
        };
        join_all(self.disks.logs.iter().filter(|disk| disk.is_claimed()).map(close)).await;
    }

    async fn write_journal(&self, write: Write, revision: u64) {
        let disk = &self.disks.state;
        let (journal, restored) = (self.committer.journal.clone(), disk.clone());
        let result = match disk.submit(move |_| write.apply(&mut lock(&journal), &restored)) {
            Some(answer) => disk.wait(answer, Duration::MAX).await,
            None => Some(Err(disk.stall_message())),
        };
        let state = &mut self.core().journal;
        match result {
            Some(Ok(())) => {
                state.written = revision;
                if state.fault.take().is_some() {
                    tracing::info!("the journal can be written again");
                }
            }
            Some(Err(fault)) if state.fault.as_ref() != Some(&fault) => {
                tracing::warn!("the node takes no new work: {fault}");
                state.fault = Some(fault);
            }
            // A stalled write is still in the disk's queue.
            Some(Err(_)) | None => {}
        }
    }
}

impl Write {
    fn apply(self, journal: &mut Journal, disk: &Disk) -> Result<(), String> {
        let result = match self {
            Self::Append(records) => journal.append(&records),
            Self::Rewrite(format, containers) => {
                // The records that this rewrite stands for are never appended.
                journal.abandon();
                // That also marks the folder's format, so an older agent never meets a journal that it cannot read.
                disk.restore_now().and_then(|()| journal.rewrite(format, *containers))
            }
        };
        result.map_err(|error| Journal::unwritable(journal.path(), &error))
    }
}

pub(super) fn append_to_index(line: &IndexLine, folder: &Path) {
    if let Err(error) = line.append_to(folder) {
        warn_seldom(format!("cannot write the index of logs in {}: {error}", folder.display()));
    }
}
