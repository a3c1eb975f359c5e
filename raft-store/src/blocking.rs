//! The only way that work leaves the Raft thread, which must stay free to renew the lease.

use std::cell::Cell;
use std::time::Duration;

thread_local!(static SIMULATED_DELAY: Cell<Option<fn() -> Duration>> = const { Cell::new(None) });

/// For a deterministic simulation. Members on this thread then do their disk work in place, and each
/// half of a sync takes the simulated time that `delay` draws.
pub fn simulate_disk(delay: Option<fn() -> Duration>) {
    SIMULATED_DELAY.set(delay);
}

pub(crate) fn simulated_delay() -> Option<fn() -> Duration> {
    SIMULATED_DELAY.get()
}

/// Work on fewer bytes than this costs less than the trip to another thread.
pub(crate) const INLINE_BYTES: usize = 32 << 10;

/// Runs work that waits for the disk or is large.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    if simulated_delay().is_some() {
        return work();
    }
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is stopping, and will drop this task too.
        Err(_) => std::future::pending().await,
    }
}

pub(crate) async fn off_thread_if_large<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if bytes < INLINE_BYTES { work() } else { off_thread(work).await }
}
