//! Runs async calls for Python: without the GIL, open to Ctrl-C, and never in a forked child.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use rustix::process::{Pid, getpid};
use rustix::thread::gettid;
use tokio::runtime::{Builder, Runtime};

use crate::errors::{HeddleError, WaitTimeout};

/// How often a waiting call runs Python's signal handlers. Its future is polled at least this often.
const TICK: Duration = Duration::from_millis(50);

/// A value with connections, and the runtime that serves them.
pub(crate) struct Blocking<T> {
    process: Pid,
    /// It is `None` only while this is being dropped.
    parts: Option<(Runtime, T)>,
}

impl<T: Send + Sync> Blocking<T> {
    pub(crate) fn new(py: Python, open: impl AsyncFnOnce() -> PyResult<T> + Send) -> PyResult<Self> {
        let mut builder = Builder::new_multi_thread();
        // An idle thread that was kept for blocking calls would wait in parking_lot; see `block_on`.
        builder.worker_threads(1).thread_keep_alive(Duration::ZERO);
        let runtime = builder.thread_name("heddle").enable_all().build()?;
        py.detach(|| match block_on(&runtime, None, open()) {
            Ok(value) => Ok(Self { process: getpid(), parts: Some((runtime, value)) }),
            Err(error) => {
                runtime.shutdown_background();
                Err(error)
            }
        })
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        Ok(&self.parts()?.1)
    }

    pub(crate) fn call<R: Send>(
        &self,
        py: Python,
        call: impl AsyncFnOnce(&T) -> PyResult<R> + Send,
    ) -> PyResult<R> {
        self.call_within(py, None, call)
    }

    /// Raises `WaitTimeout` if the call takes more than that many seconds.
    pub(crate) fn call_within<R: Send>(
        &self,
        py: Python,
        seconds: Option<f64>,
        call: impl AsyncFnOnce(&T) -> PyResult<R> + Send,
    ) -> PyResult<R> {
        let (runtime, value) = self.parts()?;
        let limit = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        py.detach(|| block_on(runtime, limit, call(value)))
    }

    fn parts(&self) -> PyResult<&(Runtime, T)> {
        self.parts.as_ref().filter(|_| self.process == getpid()).ok_or_else(|| {
            HeddleError::new_err("this object belongs to the process that made it, and not to a forked child")
        })
    }
}

impl<T> Drop for Blocking<T> {
    fn drop(&mut self) {
        let Some((runtime, value)) = self.parts.take() else { return };
        if self.process == getpid() {
            drop(value);
            // A request to a frozen server may still block one of the runtime's threads.
            runtime.shutdown_background();
        } else {
            // A forked child shares the sockets with its parent, and lacks the threads that may hold the locks.
            std::mem::forget((runtime, value));
        }
    }
}

/// Polls the call on this thread, while the runtime's own thread serves its sockets and timers.
///
/// `Runtime::block_on` would wait in parking_lot, which lists all waiting threads in one table. A forked child inherits
/// that table without the threads, and hangs when a new thread gets the address of a listed one.
fn block_on<R>(
    runtime: &Runtime,
    limit: Option<Duration>,
    call: impl Future<Output = PyResult<R>>,
) -> PyResult<R> {
    let _entered = runtime.enter();
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let is_main_thread = gettid() == getpid();
    let began = Instant::now();
    let mut signals_checked = began;
    let mut call = pin!(call);
    loop {
        if let Poll::Ready(outcome) = call.as_mut().poll(&mut Context::from_waker(&waker)) {
            return outcome;
        }
        let left = limit.map_or(TICK, |limit| limit.saturating_sub(began.elapsed()));
        if left.is_zero() {
            return Err(WaitTimeout::new_err("the cluster has not answered in time"));
        }
        thread::park_timeout(left.min(TICK));
        if is_main_thread && signals_checked.elapsed() >= TICK {
            Python::attach(|py| py.check_signals())?;
            signals_checked = Instant::now();
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
