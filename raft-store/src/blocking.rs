//! Moves slow work off the Raft thread, which must stay free to renew the lease.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

/// Replaces the log's syncs in a deterministic simulation.
#[derive(Clone, Copy)]
pub struct SimulatedDisk {
    /// Returns a random duration for half of one simulated sync.
    pub delay: fn() -> Duration,
    /// Called with a data folder and the number of bytes of its newest log file that now survive a crash.
    pub synced: fn(&Path, u64),
}

thread_local!(static SIMULATED_DISK: Cell<Option<SimulatedDisk>> = const { Cell::new(None) });

/// Makes the members on this thread do their disk work inline, and write out their logs only when
/// they are dropped.
pub fn simulate_disk(disk: Option<SimulatedDisk>) {
    SIMULATED_DISK.set(disk);
}

pub(crate) fn simulated_disk() -> Option<SimulatedDisk> {
    SIMULATED_DISK.get()
}

/// Work on fewer bytes than this is cheaper to do inline than to send to another thread.
pub(crate) const INLINE_BYTES: usize = 32 << 10;

/// Runs work that waits for the disk or is large.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    if simulated_disk().is_some() {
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
