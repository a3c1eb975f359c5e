//! The queue to the writer's thread. Its order is that of the log, so a read in it sees exactly the entries before it.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use model::records::ApplicationId;
use rm_core::records::ApplicationRecord;
use rm_core::state::ClusterState;
use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::application::EndedApplication;
use crate::containers::{ContainerEnd, ContainerUpdate};
use crate::database::{LogPosition, Progress};
use crate::writer::Writer;

/// Records wait this long, so that they are written in large batches. The log has them meanwhile.
const WRITE_INTERVAL: Duration = Duration::from_secs(5);
/// This much weight is written at once. A container weighs 1.
const BATCH_WEIGHT: usize = 100_000;
/// With this much weight waiting, the RM applies no more entries until the writer has caught up.
const MAX_WEIGHT: usize = 500_000;

/// The queue that an application is stored under. One that no queue took has the name that was submitted, which may be
/// any text, so all of those share one name.
pub(crate) fn stored_queue(record: &ApplicationRecord) -> &str {
    if record.accepted.admission.rejection.is_some() { "(rejected)" } else { &record.queue }
}

/// Who is charged for a container.
pub(crate) struct Account {
    pub(crate) id: ApplicationId,
    pub(crate) user: Arc<str>,
    pub(crate) queue: Arc<str>,
    pub(crate) tags: Vec<Arc<str>>,
}

impl Account {
    pub(crate) fn of(record: &ApplicationRecord) -> Self {
        let submission = &record.accepted.submission;
        Self {
            id: submission.id,
            user: record.accepted.admission.user.clone(),
            queue: stored_queue(record).into(),
            tags: submission
                .tags
                .iter()
                .filter(|tag| !tag.is_empty())
                .map(|tag| tag.as_str().into())
                .collect(),
        }
    }
}

pub(crate) enum Record {
    ContainerEnded(Arc<Account>, ContainerEnd),
    /// The last field is the container's task.
    ContainerUpdated(Arc<Account>, Box<ContainerUpdate>, Option<u32>),
    /// A job comes with its record from before it was settled, which still describes its tasks.
    ApplicationEnded(Box<EndedApplication>, Option<Arc<ApplicationRecord>>),
    /// Nodes have reported about the application's logs since it ended.
    ApplicationRevised(Box<EndedApplication>),
    Restored {
        state: Box<ClusterState>,
        has_history: bool,
    },
    /// Encoded rows of the backup that was restored.
    RestoredRows(Bytes),
}

impl Record {
    fn weight(&self) -> usize {
        match self {
            Self::ContainerEnded(..) | Self::ContainerUpdated(..) => 1,
            Self::ApplicationEnded(..) | Self::ApplicationRevised(_) => 50,
            Self::Restored { .. } => BATCH_WEIGHT,
            Self::RestoredRows(rows) => rows.len() / 50,
        }
    }
}

pub(crate) enum Item {
    Entry(LogPosition, Vec<Record>),
    /// The state has been replaced by a snapshot.
    Snapshot(Arc<ClusterState>),
    /// The reply comes once everything up to this entry would survive a power cut.
    Sync(LogPosition, mpsc::Sender<()>),
    Read(LogPosition, oneshot::Sender<Result<(Connection, Progress)>>),
}

/// A step of a copy from another RM. It overtakes the waiting items.
pub(crate) type Command = Box<dyn FnOnce(&mut Writer) -> Result<()> + Send>;

#[derive(Default)]
pub(crate) struct Work {
    pub(crate) commands: Vec<Command>,
    pub(crate) items: Vec<Item>,
}

#[derive(Default)]
struct Waiting {
    work: Work,
    weight: usize,
    /// Whether the items must be written without delay.
    is_due: bool,
    is_stopped: bool,
}

#[derive(Default)]
pub(crate) struct Queue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

impl Queue {
    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn push(&self, item: Item) {
        let weight = match &item {
            Item::Entry(_, records) => Some(records.iter().map(Record::weight).sum::<usize>()),
            Item::Snapshot(_) | Item::Sync(..) | Item::Read(..) => None,
        };
        let mut waiting = self.waiting();
        waiting.work.items.push(item);
        waiting.weight += weight.unwrap_or(0);
        if !waiting.is_due && (weight.is_none() || waiting.weight >= BATCH_WEIGHT) {
            waiting.is_due = true;
            self.changed.notify_one();
        }
    }

    pub(crate) fn push_command(&self, command: Command) {
        self.waiting().work.commands.push(command);
        self.changed.notify_one();
    }

    pub(crate) fn has_room(&self) -> bool {
        self.waiting().weight < MAX_WEIGHT
    }

    pub(crate) fn stop(&self) {
        self.waiting().is_stopped = true;
        self.changed.notify_one();
    }

    /// Waits for work, unless the writer has work of its own. Returns `None` once the queue is stopped.
    pub(crate) fn take(&self, is_busy: bool) -> Option<Work> {
        let pause = if is_busy { Duration::ZERO } else { WRITE_INTERVAL };
        let is_idle = |it: &mut Waiting| !it.is_due && !it.is_stopped && it.work.commands.is_empty();
        let woken = self.changed.wait_timeout_while(self.waiting(), pause, is_idle);
        let (mut waiting, timeout) = woken.unwrap_or_else(PoisonError::into_inner);
        if waiting.is_stopped {
            return None;
        }
        let mut work = Work { commands: std::mem::take(&mut waiting.work.commands), items: Vec::new() };
        if waiting.is_due || timeout.timed_out() {
            work.items = std::mem::take(&mut waiting.work.items);
            waiting.weight = 0;
            waiting.is_due = false;
        }
        Some(work)
    }
}
