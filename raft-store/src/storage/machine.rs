//! Feeds committed entries and snapshots to the application's state machine.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use openraft::impls::EntryPayload;
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use tokio::sync::{Mutex, Notify};

use super::folder::{Folder, SNAPSHOT_FILE};
use super::snapshots::{Image, Snapshot, SnapshotData, Snapshots};
use crate::blocking::{INLINE_BYTES, off_thread, off_thread_if_large};
use crate::types::{Command, LogId, SnapshotMeta, StoredMembership, Types};
use crate::{Compaction, StartError};

const ROOM_RECHECK: Duration = Duration::from_millis(5);

/// The application's replicated state. Every member applies the same entries in the same order.
///
/// Only its snapshots are stored. A member that starts restores its snapshot, and applies the later
/// entries once a leader says that they are committed.
pub trait StateMachine: Send + 'static {
    /// Returns whether the entry was accepted or ignored. An error means that the entry cannot be
    /// decoded, and stops the member.
    fn apply(&mut self, entry: &[u8]) -> Result<bool, String>;

    /// While this is false, no entry is applied. The member goes on voting and storing its log.
    fn has_room(&self) -> bool {
        true
    }

    /// Must be cheap. The closure serialises the captured state on another thread, where it may block.
    fn capture(&self) -> Box<dyn FnOnce() -> Vec<u8> + Send>;

    /// Replaces the whole state.
    fn restore(&mut self, snapshot: &[u8]) -> Result<(), String>;
}

/// What the machine tells the rest of the member.
#[derive(Default)]
pub(crate) struct Signals {
    /// Notified when enough bytes have been applied for a snapshot, or when the last snapshot is
    /// damaged. openraft counts only entries, not bytes.
    pub(crate) snapshot_due: Notify,
    pub(crate) snapshots_installed: AtomicU64,
}

pub(crate) struct Machine {
    /// The state is shared only so that another thread can apply a large entry.
    state: Arc<Mutex<Box<dyn StateMachine>>>,
    applied: SnapshotMeta,
    snapshots: Arc<Snapshots>,
    bytes_since_snapshot: u64,
    compaction: Compaction,
    pub(crate) signals: Arc<Signals>,
}

impl Machine {
    pub(super) fn recover(
        folder: Arc<Folder>,
        mut state: Box<dyn StateMachine>,
        compaction: Compaction,
    ) -> Result<Self, StartError> {
        let file = folder.dir.join(SNAPSHOT_FILE);
        let (snapshots, image) = Snapshots::open(folder)?;
        if let Some(image) = &image {
            state.restore(&image.state).map_err(|reason| StartError::Unreadable { file, reason })?;
        }
        Ok(Self {
            state: Arc::new(Mutex::new(state)),
            applied: image.map(|image| image.meta).unwrap_or_default(),
            signals: snapshots.signals.clone(),
            snapshots: Arc::new(snapshots),
            bytes_since_snapshot: 0,
            compaction,
        })
    }

    pub(super) fn applied(&self) -> Option<LogId> {
        self.applied.last_log_id
    }

    async fn apply_command(&mut self, index: u64, Command(entry): Command) -> io::Result<bool> {
        let before = self.bytes_since_snapshot;
        let bytes = entry.len();
        self.bytes_since_snapshot += bytes as u64;
        // Yield now and then, so that a long run of small entries does not delay heartbeats.
        if before / INLINE_BYTES as u64 != self.bytes_since_snapshot / INLINE_BYTES as u64 {
            tokio::task::yield_now().await;
        }
        let mut state = self.state.clone().lock_owned().await;
        while !state.has_room() {
            tokio::time::sleep(ROOM_RECHECK).await;
        }
        off_thread_if_large(bytes, move || state.apply(&entry))
            .await
            .map_err(|reason| io::Error::other(format!("log entry {index} cannot be applied: {reason}")))
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Capture;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let accepted = match entry.payload {
                EntryPayload::Blank => true,
                EntryPayload::Normal(command) => self.apply_command(entry.log_id.index, command).await?,
                EntryPayload::Membership(membership) => {
                    self.applied.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                    true
                }
            };
            self.applied.last_log_id = Some(entry.log_id);
            if let Some(responder) = responder {
                responder.send(accepted);
            }
        }
        if self.compaction.is_due(self.bytes_since_snapshot, self.snapshots.bytes.load(Ordering::Relaxed)) {
            self.signals.snapshot_due.notify_one();
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Capture {
        self.bytes_since_snapshot = 0;
        Capture {
            meta: self.applied.clone(),
            serialise: std::sync::Mutex::new(Some(self.state.lock().await.capture())),
            snapshots: self.snapshots.clone(),
        }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, data: SnapshotData) -> io::Result<()> {
        let mut state = self.state.clone().lock_owned().await;
        let snapshots = self.snapshots.clone();
        off_thread(move || {
            let image = data.load()?;
            // Restore before saving, so that a snapshot that this build cannot read never replaces
            // a readable one.
            state.restore(&image.state).map_err(|reason| {
                io::Error::other(format!("the leader's snapshot cannot be read: {reason}"))
            })?;
            snapshots.save(&image)
        })
        .await?;
        self.applied = meta.clone();
        self.bytes_since_snapshot = 0;
        self.signals.snapshots_installed.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.snapshots.current())
    }
}

type Serialise = Box<dyn FnOnce() -> Vec<u8> + Send>;

/// The state at one entry, not yet serialised.
pub(crate) struct Capture {
    meta: SnapshotMeta,
    /// The mutex exists only because openraft requires a builder to be `Sync`.
    serialise: std::sync::Mutex<Option<Serialise>>,
    snapshots: Arc<Snapshots>,
}

impl RaftSnapshotBuilder<Types> for Capture {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let serialise = self.serialise.get_mut().ok().and_then(Option::take);
        let serialise = serialise.ok_or_else(|| io::Error::other("a capture makes only one snapshot"))?;
        let meta = self.meta.clone();
        let snapshots = self.snapshots.clone();
        off_thread(move || {
            let state = serialise();
            let image = Image::new(meta, (snapshots.format_of)(&state), &state)?;
            drop(state);
            snapshots.save(&image)?;
            Ok(image.into_snapshot())
        })
        .await
    }
}
