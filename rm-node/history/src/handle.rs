//! The handle through which the RM opens, reads and repairs its store.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rm_core::state::ClusterState;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::database::log_position;
use crate::expiry::Limits;
use crate::queue::{Item, Queue};
use crate::reader::Reader;
use crate::writer::Writer;

const FOLDER: &str = "history";
/// Each reader has a connection with a cache of its own.
const MAX_READERS: usize = 8;
/// For this long after a gap is found, reads wait for it to be filled.
const GAP_PATIENCE: Duration = Duration::from_secs(5);
const STOPPED: &str = "the history has stopped";

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Status {
    /// When this process found the present gap.
    pub(crate) gap_found: Option<Instant>,
    pub(crate) is_copying: bool,
}

#[derive(Clone)]
pub struct History(Arc<Shared>);

struct Shared {
    dir: PathBuf,
    limits: Limits,
    queue: Arc<Queue>,
    is_open: AtomicBool,
    readers: Arc<Semaphore>,
    status: watch::Sender<Status>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.queue.stop();
    }
}

impl History {
    /// Touches no file. Records wait in memory until [`open`](Self::open).
    pub fn new(data_folder: &Path, limits: Limits) -> Self {
        Self(Arc::new(Shared {
            dir: data_folder.join(FOLDER),
            limits,
            queue: Arc::default(),
            is_open: AtomicBool::new(false),
            readers: Arc::new(Semaphore::new(MAX_READERS)),
            status: watch::Sender::default(),
        }))
    }

    pub fn folder(&self) -> &Path {
        &self.0.dir
    }

    /// Starts the writer's thread. The caller must hold the data folder's lock. The returned future resolves with the
    /// reason if the writer fails, and the RM must then stop.
    pub fn open(&self) -> Result<impl Future<Output = anyhow::Error> + use<>> {
        let Shared { dir, limits, queue, status, .. } = &*self.0;
        let advice = format!(
            "cannot keep the history in {}. If the disk is full, make room. If the history is damaged, move that \
             folder aside, and this resource manager copies it from the others",
            dir.display()
        );
        let writer = Writer::open(dir.clone(), *limits, status.clone()).context(advice.clone())?;
        let queue = queue.clone();
        let (stopped, outcome) = oneshot::channel();
        let thread = std::thread::Builder::new().name("history".to_owned());
        thread.spawn(move || drop(stopped.send(writer.run(&queue))))?;
        self.0.is_open.store(true, Ordering::Relaxed);
        Ok(async move {
            match outcome.await {
                Ok(Err(error)) => error.context(advice),
                Ok(Ok(())) | Err(_) => anyhow!(STOPPED),
            }
        })
    }

    /// False in a simulation, which keeps no history.
    pub fn is_open(&self) -> bool {
        self.0.is_open.load(Ordering::Relaxed)
    }

    pub fn is_copying(&self) -> bool {
        self.0.status.borrow().is_copying
    }

    pub(crate) fn queue(&self) -> &Queue {
        &self.0.queue
    }

    /// Returns the applied state, and the store as of the same log entry. If a gap has just been found, it first waits
    /// a little for the gap to be filled.
    pub async fn read(&self, applied: &watch::Receiver<Arc<ClusterState>>) -> Result<Reader> {
        let reader = self.read_at_once(applied).await?;
        let deadline = self.0.status.borrow().gap_found.map(|found| found + GAP_PATIENCE);
        if reader.progress.gap.is_none() || deadline.is_some_and(|deadline| deadline < Instant::now()) {
            return Ok(reader);
        }
        drop(reader);
        if let Some(deadline) = deadline {
            let mut status = self.0.status.subscribe();
            drop(timeout_at(deadline, status.wait_for(|status| status.gap_found.is_none())).await);
        }
        self.read_at_once(applied).await
    }

    pub async fn read_at_once(&self, applied: &watch::Receiver<Arc<ClusterState>>) -> Result<Reader> {
        let permit = self.0.readers.clone().acquire_owned().await?;
        let (reply, answer) = oneshot::channel();
        let state = {
            // No entry is applied while the state is borrowed, so the read is queued right after the state's last one.
            let state = applied.borrow();
            self.queue().push(Item::Read(log_position(state.position), reply));
            state.clone()
        };
        let (connection, progress) = answer.await.context(STOPPED)??;
        Ok(Reader { state, progress, connection, _permit: permit })
    }

    /// Resolves once the store has a gap.
    pub async fn gap_found(&self) {
        drop(self.0.status.subscribe().wait_for(|status| status.gap_found.is_some()).await);
    }

    pub(crate) async fn on_writer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.queue().push_command(Box::new(move |writer| {
            let outcome = work(writer)?;
            writer.commit()?;
            drop(reply.send(outcome));
            Ok(())
        }));
        answer.await.context(STOPPED)
    }
}
