//! A thread that makes one folder's file calls in order. A call that hangs holds up that thread and no other.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::system::lock;

const MAX_QUEUED_CALLS: usize = 16_384;
/// The length of a hang is counted in these steps, so that time during which the whole agent was stopped does not
/// count.
const TICK: Duration = Duration::from_millis(100);

type Call = Box<dyn FnOnce(&Progress) + Send>;

pub(crate) struct Worker {
    /// The disk counts as stalled once a call has hung for this long.
    stall_timeout: Duration,
    calls: mpsc::Sender<Call>,
    progress: Arc<Progress>,
    /// The count of steps at the last look, and how long callers have waited for the next step.
    silence: Mutex<(u64, Duration)>,
}

/// Counts the calls that have returned, and the steps of a long one.
#[derive(Default)]
pub(crate) struct Progress(AtomicU64);

impl Progress {
    pub(crate) fn step(&self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }

    fn steps(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }
}

impl Worker {
    pub(super) fn start(stall_timeout: Duration) -> io::Result<Self> {
        let (calls, mut queue) = mpsc::channel::<Call>(MAX_QUEUED_CALLS);
        let progress = Arc::<Progress>::default();
        let counted = progress.clone();
        thread::Builder::new().name("disk".to_owned()).spawn(move || {
            while let Some(call) = queue.blocking_recv() {
                call(&counted);
            }
        })?;
        Ok(Self { stall_timeout, calls, progress, silence: Mutex::default() })
    }

    /// Returns `None` if the queue is full. Otherwise the call is made, whether or not anybody waits for its answer.
    pub(crate) fn submit<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Progress) -> T + Send + 'static,
    ) -> Option<oneshot::Receiver<T>> {
        let (sender, answer) = oneshot::channel();
        let call = move |progress: &Progress| {
            let value = call(progress);
            progress.step();
            let _ = sender.send(value);
        };
        self.calls.try_send(Box::new(call)).ok().map(|()| answer)
    }

    /// Returns `None` once the thread has made no progress for `patience`, including the time before this call, or has
    /// stalled.
    pub(crate) async fn wait<T>(&self, mut answer: oneshot::Receiver<T>, patience: Duration) -> Option<T> {
        while self.silence() < patience.min(self.stall_timeout) {
            let steps = self.progress.steps();
            let waited = self.silence() + TICK;
            if let Ok(answer) = timeout(TICK, &mut answer).await {
                return answer.ok();
            }
            let mut silence = lock(&self.silence);
            *silence = (*silence).max((steps, waited));
        }
        None
    }

    /// For how long the present call is known to have hung.
    pub(super) fn silence(&self) -> Duration {
        let (steps, waited) = *lock(&self.silence);
        if steps == self.progress.steps() { waited } else { Duration::ZERO }
    }
}
