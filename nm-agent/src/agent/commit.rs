//! Writes the node's decisions to the logs' indexes and to the journal, and then releases what depends on them.
//!
//! The disks' own threads make the writes, a batch at a time. If a disk stalls, the writes stay in its queue and the agent
//! goes on without them. Only the start of a container is refused then, because the next agent could repeat it.

use std::collections::BTreeMap;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::join_all;
use hadoop::security::warn_seldom;
use nm_core::{Effect, JournalRecord, NodeContainers};
use schema::Format;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Agent, Finished, Journal};
use crate::disks::{Disk, Disks};
use crate::logs::{IndexLine, append_to_index};
use crate::system::lock;

/// Records that nothing waits for are held back this long, so that later ones can share their write.
const BATCHING_DELAY: Duration = Duration::from_millis(5);
/// How long the rest of a batch waits for a log disk.
const INDEX_TIMEOUT: Duration = Duration::from_millis(200);

pub(super) struct Committer {
    /// Only the state folder's thread takes this lock.
    pub(super) journal: Arc<Mutex<Journal>>,
    pub(super) format: Format,
    /// The last revision that the journal is known to have.
    pub(super) written: u64,
    /// Why records have been lost. Only a rewrite can continue the journal then.
    pub(super) fault: Option<String>,
    /// The revision up to which decisions have been written, or could not be.
    pub(super) committed: watch::Sender<u64>,
    pub(super) index_changes: watch::Sender<()>,
    batch: Batch,
    /// The revision that the write under way reaches, and the effects that wait for it.
    in_flight: Option<(u64, Vec<Effect>)>,
}

/// What has been decided since the last write began.
#[derive(Default)]
struct Batch {
    records: Vec<JournalRecord>,
    /// By the folder of an application's logs.
    index_lines: BTreeMap<PathBuf, Vec<IndexLine>>,
    effects: Vec<Effect>,
    needs_rewrite: bool,
    /// Whether something waits for the batch, so that it is written as soon as possible.
    is_awaited: bool,
    /// When the batch is written even if nothing waits for it.
    deadline: Option<Instant>,
}

enum Write {
    Append(Vec<JournalRecord>),
    Rewrite(Format, Box<NodeContainers>),
}

pub(super) enum WriteResult {
    Written,
    /// There was nothing for the journal, or the write is still in the queue of a disk that has stalled.
    NotWritten,
    /// The journal's file has been removed, so the batch counts only once a rewrite has replaced it.
    FileRemoved,
    Failed(String),
}

impl Committer {
    /// Writes the journal afresh. It blocks.
    pub(super) fn new(path: PathBuf, format: Format, containers: &NodeContainers) -> Result<Self> {
        let journal = Journal::create(path.clone(), format, containers.clone())
            .map_err(|error| anyhow!(Journal::unwritable(&path, &error)))?;
        Ok(Self {
            journal: Arc::new(Mutex::new(journal)),
            format,
            written: containers.revision,
            fault: None,
            committed: watch::Sender::new(containers.revision),
            index_changes: watch::Sender::new(()),
            batch: Batch::default(),
            in_flight: None,
        })
    }

    pub(super) fn add_records(&mut self, records: &mut Vec<JournalRecord>) {
        if !records.is_empty() {
            self.batch.records.append(records);
            self.batch.deadline.get_or_insert_with(|| Instant::now() + BATCHING_DELAY);
        }
    }

    pub(super) fn add_effect(&mut self, effect: Effect) {
        self.batch.effects.push(effect);
        self.batch.is_awaited = true;
    }

    pub(super) fn add_index_line(&mut self, folder: PathBuf, line: IndexLine) {
        self.batch.index_lines.entry(folder).or_default().push(line);
        self.batch.is_awaited = true;
    }

    pub(super) fn request_rewrite(&mut self) {
        self.batch.needs_rewrite = true;
        self.batch.is_awaited = true;
    }

    /// Has the records so far written as soon as possible.
    pub(super) fn request_write(&mut self) {
        self.batch.is_awaited |= !self.batch.records.is_empty();
    }

    pub(super) fn write_deadline(&self) -> Option<Instant> {
        self.batch.deadline.filter(|_| self.in_flight.is_none())
    }

    pub(super) fn is_write_due(&self) -> bool {
        let is_late = || self.batch.deadline.is_some_and(|deadline| deadline <= Instant::now());
        self.in_flight.is_none() && (self.batch.is_awaited || is_late())
    }
}

impl Agent {
    /// Completes once all that has been decided so far is in the journal, or the journal has failed or stalled.
    pub(super) fn committed(&mut self) -> impl Future<Output = ()> + use<> {
        self.committer.request_write();
        let revision = self.node.containers().revision;
        let mut committed = self.committer.committed.subscribe();
        async move {
            let _ = committed.wait_for(|committed| *committed >= revision).await;
        }
    }

    pub(super) fn start_write(&mut self) {
        let committer = &mut self.committer;
        let Batch { records, index_lines, effects, needs_rewrite, .. } = take(&mut committer.batch);
        let write = if needs_rewrite {
            Some(Write::Rewrite(committer.format, Box::new(self.node.containers().clone())))
        } else if committer.fault.is_none() && !records.is_empty() {
            Some(Write::Append(records))
        } else {
            None
        };
        committer.in_flight = Some((self.node.containers().revision, effects));
        let disks = self.disks.clone();
        let journal = committer.journal.clone();
        let changes = committer.index_changes.clone();
        self.background.spawn(async move {
            // The indexes come first, because an index may hold a line twice but must not lack one.
            let writes =
                index_lines.into_iter().map(|(folder, lines)| write_index(&disks, folder, lines, &changes));
            join_all(writes).await;
            Finished::Write(match write {
                Some(write) => write_journal(&disks.state, journal, write).await,
                None => WriteResult::NotWritten,
            })
        });
    }

    pub(super) fn finish_write(&mut self, result: WriteResult) {
        let committer = &mut self.committer;
        let Some((revision, effects)) = committer.in_flight.take() else { return };
        match result {
            WriteResult::Written => {
                committer.written = revision;
                if committer.fault.take().is_some() {
                    tracing::info!("the journal can be written again");
                }
            }
            WriteResult::FileRemoved => {
                committer.batch.effects.splice(..0, effects);
                return committer.request_rewrite();
            }
            WriteResult::Failed(fault) if committer.fault.as_ref() != Some(&fault) => {
                tracing::warn!("the node takes no new work: {fault}");
                committer.fault = Some(fault);
            }
            WriteResult::Failed(_) | WriteResult::NotWritten => {}
        }
        for effect in effects {
            self.perform(effect);
        }
        if self.committer.committed.send_replace(revision) != revision {
            self.committer.index_changes.send_replace(());
        }
    }
}

async fn write_index(disks: &Disks, folder: PathBuf, lines: Vec<IndexLine>, changes: &watch::Sender<()>) {
    let Some(disk) = disks.holding(&folder) else { return };
    let append = disk.worker.submit(move |_| append_or_warn(&folder, &lines));
    let Some(append) = append else {
        return warn_seldom(format!("lines of the logs' index are lost: {}", disk.stall_message()));
    };
    if disk.worker.wait(append, INDEX_TIMEOUT).await.is_none() {
        // Readers will look before the lines are there, so they are woken again after the write.
        let changes = changes.clone();
        disk.worker.submit(move |_| changes.send_replace(()));
    }
}

async fn write_journal(disk: &Arc<Disk>, journal: Arc<Mutex<Journal>>, write: Write) -> WriteResult {
    let written_disk = disk.clone();
    let Some(answer) = disk.worker.submit(move |_| write.apply(&mut lock(&journal), &written_disk)) else {
        return WriteResult::Failed(disk.stall_message());
    };
    disk.worker.wait(answer, Duration::MAX).await.unwrap_or(WriteResult::NotWritten)
}

impl Write {
    fn apply(self, journal: &mut Journal, disk: &Disk) -> WriteResult {
        let result = match self {
            Self::Append(_) if !journal.is_in_place() => {
                journal.abandon();
                return WriteResult::FileRemoved;
            }
            Self::Append(records) => journal.append(&records),
            Self::Rewrite(format, containers) => {
                // The batch's records are only in the snapshot, so the old file must take no more appends.
                journal.abandon();
                // Restoring also marks the folder's format, so an older agent never meets a journal that it cannot read.
                disk.restore_now().and_then(|()| journal.rewrite(format, *containers))
            }
        };
        match result {
            Ok(()) => WriteResult::Written,
            Err(error) => WriteResult::Failed(Journal::unwritable(&journal.path, &error)),
        }
    }
}

pub(super) fn append_or_warn(folder: &Path, lines: &[IndexLine]) {
    if let Err(error) = append_to_index(folder, lines) {
        warn_seldom(format!("cannot write the index of logs in {}: {error}", folder.display()));
    }
}
