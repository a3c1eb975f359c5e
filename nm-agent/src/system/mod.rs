//! The agent's wrappers around Linux: folders, accounts, helper processes and threads. Nothing here knows of the agent.

pub(crate) mod accounts;
pub(crate) mod folders;
pub(crate) mod helper;
pub(crate) mod ports;
pub(crate) mod programs;
pub(crate) mod trees;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Runs a call that may wait on a disk or on the kernel, away from the agent's one async thread.
pub(crate) async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(call).await {
        Ok(value) => value,
        // A panic has already ended the process, so the runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}

/// A panic ends the process, so nothing is left to see a poisoned lock.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
