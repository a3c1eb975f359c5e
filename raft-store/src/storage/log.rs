//! openraft's log store, on raft-log.
//!
//! A write only fills a buffer. One task syncs the buffer and then acknowledges, so the writes that
//! arrive during one sync share the next.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::{Arc, Weak};
use std::time::Duration;

use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use raft_log::RaftLog;
use raft_log::api::raft_log_writer::RaftLogWriter;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::folder::{Folder, LOG_DIR};
use super::frame::{Schema, Synced};
use crate::blocking::{INLINE_BYTES, SimulatedDisk, off_thread, off_thread_if_large, simulated_disk};
use crate::records::{Floor, LogPosition, Membership, StoredEntry, StoredPayload, Vote};
use crate::types::{LogId, RaftEntry, RaftVote, Types};

/// The size of a log file. Compaction deletes only whole files.
const FILE_BYTES: usize = 16 << 20;
const CACHE_BYTES: usize = 16 << 20;
/// A message to a follower takes no more entries once it holds this much.
pub(crate) const BATCH_BYTES: usize = 2 << 20;
/// At least the size of a record that holds no entry.
const MARKER_BYTES: usize = 1 << 10;
/// Entries this near the end of the log are almost certain to be in the cache.
const RECENT_ENTRIES: u64 = 32;
const MAX_WAITING_WRITES: usize = 4096;

pub(crate) struct Log {
    records: RaftLog<Schema>,
    /// A lower bound on the bytes that still fit in the open file. Starting the next file blocks on the disk.
    room: usize,
    /// The bytes written since the last sync began.
    buffered: usize,
    folder: Arc<Folder>,
}

impl Log {
    pub(super) fn open(folder: Arc<Folder>) -> io::Result<Self> {
        let mut config = raft_log::Config::new(folder.dir.join(LOG_DIR).display());
        config.wal.flush_batch_wait = Some(Duration::ZERO);
        config.wal.chunk_max_size = Some(FILE_BYTES);
        config.wal.read_buffer_size = Some(1 << 20);
        config.log_cache_capacity = Some(CACHE_BYTES);
        let mut records = RaftLog::open(Arc::new(config))?;
        // After a kill, the files can hold entries that were never synced and would now be acknowledged.
        if records.log_state().last().is_some() {
            records.flush(true, None)?;
            records.wait_worker_idle()?;
        }
        Ok(Self { records, room: 0, buffered: 0, folder })
    }

    /// Writes the first entry, which lists the members. Each initial member writes the same entry,
    /// so no member is special and they may start in any order.
    pub(super) fn bootstrap(&mut self, membership: Membership) -> io::Result<()> {
        // An earlier start may have been cut short, with other members.
        self.records.truncate(0)?;
        self.records.append([(LogPosition { term: 0, index: 0 }, StoredPayload::Membership(membership))])?;
        self.records.flush(true, None)?;
        self.records.wait_worker_idle()
    }

    fn tell_synced(&self, disk: SimulatedDisk) {
        (disk.synced)(&self.folder.dir, self.records.stat().open_chunk.size);
    }

    fn next_index(&self) -> u64 {
        self.records.log_state().last().map_or(0, |last| last.index + 1)
    }

    fn read(&self, start: u64, end: u64, max_bytes: usize) -> io::Result<Vec<RaftEntry>> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        for record in self.records.read(start, end.max(start)) {
            let (position, payload) = record.map_err(|error| self.explain(error))?;
            bytes += payload.size();
            entries.push(StoredEntry { position, payload }.into());
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }

    fn explain(&self, error: io::Error) -> io::Error {
        super::explain(&self.folder.dir.join(LOG_DIR), &error)
    }
}

#[derive(Clone)]
pub(crate) struct LogStore {
    log: Arc<Mutex<Log>>,
    waiting: mpsc::Sender<IOFlushed<Types>>,
}

impl LogStore {
    pub(crate) fn new(log: Log) -> Self {
        if let Some(disk) = simulated_disk() {
            log.tell_synced(disk);
        }
        let log = Arc::new(Mutex::new(log));
        let (waiting, writes) = mpsc::channel(MAX_WAITING_WRITES);
        tokio::spawn(acknowledge(log.clone(), writes));
        Self { log, waiting }
    }

    pub(crate) fn downgrade(&self) -> WeakLogStore {
        WeakLogStore { log: Arc::downgrade(&self.log), waiting: self.waiting.downgrade() }
    }

    /// Buffers a change of at most `bytes`, and calls `synced` once it is on the disk.
    async fn write(
        &self,
        bytes: usize,
        synced: IOFlushed<Types>,
        change: impl FnOnce(&mut RaftLog<Schema>) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let mut log = self.log.clone().lock_owned().await;
        log.buffered += bytes;
        if bytes < log.room.min(INLINE_BYTES) {
            log.room -= bytes;
            change(&mut log.records).map_err(|error| log.explain(error))?;
            drop(log);
        } else {
            off_thread(move || {
                change(&mut log.records).map_err(|error| log.explain(error))?;
                log.room = FILE_BYTES.saturating_sub(log.records.stat().open_chunk.size as usize);
                io::Result::Ok(())
            })
            .await?;
        }
        self.waiting.send(synced).await.map_err(|_| closed())
    }

    async fn raise_format_for(&self, entries: &[StoredEntry]) -> io::Result<()> {
        let folder = self.log.lock().await.folder.clone();
        let formats = entries.iter().filter_map(|entry| match &entry.payload {
            StoredPayload::Command(command) => Some((folder.format_of)(&command.0)),
            StoredPayload::Blank | StoredPayload::Membership(_) => None,
        });
        match formats.max() {
            Some(format) if format > folder.format() => off_thread(move || folder.raise_format(format)).await,
            _ => Ok(()),
        }
    }

    async fn write_and_wait(
        &self,
        change: impl FnOnce(&mut RaftLog<Schema>) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (synced, result) = Types::oneshot();
        self.write(MARKER_BYTES, IOFlushed::signal(synced), change).await?;
        result.await.map_err(|_| closed())?
    }

    async fn read(&self, start: u64, end: u64, max_bytes: usize) -> io::Result<Vec<RaftEntry>> {
        let log = self.log.clone().lock_owned().await;
        if log.next_index().saturating_sub(start) <= RECENT_ENTRIES {
            log.read(start, end, max_bytes)
        } else {
            off_thread(move || log.read(start, end, max_bytes)).await
        }
    }
}

/// A reference to the log that does not keep the folder locked.
pub(crate) struct WeakLogStore {
    log: Weak<Mutex<Log>>,
    waiting: mpsc::WeakSender<IOFlushed<Types>>,
}

impl WeakLogStore {
    /// Returns this member's term and last position, once both are synced to the disk.
    pub(crate) async fn reached(&self) -> io::Result<Floor> {
        let (log, waiting) = self.log.upgrade().zip(self.waiting.upgrade()).ok_or_else(closed)?;
        let state = log.lock().await.records.log_state().clone();
        LogStore { log, waiting }.write_and_wait(|_| Ok(())).await?;
        Ok(Floor { term: state.vote().map_or(0, |vote| vote.term), last: state.last().copied() })
    }
}

fn closed() -> io::Error {
    io::Error::other("the log is closed")
}

async fn acknowledge(log: Arc<Mutex<Log>>, mut writes: mpsc::Receiver<IOFlushed<Types>>) {
    let mut group = Vec::new();
    // The first failure is permanent, because a later sync can succeed without the data that was lost.
    let mut health = Ok(());
    while writes.recv_many(&mut group, MAX_WAITING_WRITES).await > 0 {
        if health.is_ok() {
            health = match simulated_disk() {
                None => sync(&log).await,
                Some(disk) => simulate_sync(&log, disk).await,
            };
        }
        for write in group.drain(..) {
            write.io_completed(health.clone().map_err(io::Error::other));
        }
    }
}

async fn sync(shared: &Arc<Mutex<Log>>) -> Result<(), String> {
    let (synced, result) = oneshot::channel();
    let mut log = shared.clone().lock_owned().await;
    let bytes = std::mem::take(&mut log.buffered);
    // raft-log blocks its caller while too many bytes are queued.
    let result = match off_thread_if_large(bytes, move || log.records.flush(true, Some(Synced(synced)))).await
    {
        Ok(()) => result.await.unwrap_or_else(|_| Err(closed())),
        Err(error) => Err(error),
    };
    let Err(error) = result else { return Ok(()) };
    // If an earlier write stopped raft-log's thread, that thread's error is the real cause, such as
    // a full disk.
    let log = shared.clone().lock_owned().await;
    Err(off_thread(move || log.explain(log.records.wait_worker_idle().err().unwrap_or(error)).to_string())
        .await)
}

/// Waits twice, so that a simulated crash can come before the write, or between the write and its
/// acknowledgement.
async fn simulate_sync(log: &Mutex<Log>, disk: SimulatedDisk) -> Result<(), String> {
    tokio::time::sleep((disk.delay)()).await;
    log.lock().await.tell_synced(disk);
    tokio::time::sleep((disk.delay)()).await;
    Ok(())
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<RaftEntry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start, end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<RaftEntry>> {
        let entries = self.read(start, end, BATCH_BYTES).await?;
        // After a follower has lost its disk, openraft can still ask for entries that it has just purged. It
        // would send the later ones as if they began at `start`. Given none, it sends a heartbeat instead.
        let has_gap = entries.first().is_some_and(|first| first.log_id.index != start);
        Ok(if has_gap { Vec::new() } else { entries })
    }

    async fn read_vote(&mut self) -> io::Result<Option<RaftVote>> {
        Ok(self.log.lock().await.records.log_state().vote().cloned().map(Into::into))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = self.log.lock().await;
        let state = log.records.log_state();
        Ok(LogState {
            last_purged_log_id: state.purged().copied().map(Into::into),
            last_log_id: state.last().copied().map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &RaftVote) -> io::Result<()> {
        let vote = Vote::from(vote);
        let cast = Vote { elected: false, ..vote.clone() };
        let already_cast = self.log.lock().await.records.log_state().vote() == Some(&cast);
        let save = move |records: &mut RaftLog<Schema>| records.save_vote(vote).map(drop);
        if already_cast {
            // The vote itself is stored already, and this write adds only that the candidate won. Safety does
            // not depend on that, and not waiting for it takes two syncs out of a failover.
            self.write(MARKER_BYTES, IOFlushed::noop(), save).await
        } else {
            self.write_and_wait(save).await
        }
    }

    async fn append<I>(&mut self, entries: I, synced: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<StoredEntry> = entries.into_iter().map(Into::into).collect();
        self.raise_format_for(&entries).await?;
        let bytes = entries.iter().map(|entry| entry.payload.size()).sum();
        let entries = entries.into_iter().map(|entry| (entry.position, entry.payload));
        self.write(bytes, synced, move |records| records.append(entries).map(drop)).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |last| last.index + 1);
        if from >= self.log.lock().await.next_index() {
            return Ok(());
        }
        self.write_and_wait(move |records| records.truncate(from).map(drop)).await
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        let purge = move |records: &mut RaftLog<Schema>| records.purge(through.into()).map(drop);
        self.write(MARKER_BYTES, IOFlushed::noop(), purge).await
    }
}
