//! Bounds the fetchers that run at once, so that a server which hangs cannot take them all.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

use crate::system::lock;

const MAX_FETCHERS: usize = 256;
/// The rest are kept for uploads and the node's own file systems.
const MAX_FOR_ALL_SERVERS: usize = 192;
const MAX_FOR_ONE_SERVER: usize = 64;

pub(super) struct Permits {
    all: Arc<Semaphore>,
    all_servers: Arc<Semaphore>,
    /// Has only the servers for which a fetch was running or waiting when the last one began.
    by_server: Mutex<BTreeMap<String, Arc<Semaphore>>>,
}

impl Permits {
    pub(super) fn new() -> Self {
        Self {
            all: Semaphore::new(MAX_FETCHERS).into(),
            all_servers: Semaphore::new(MAX_FOR_ALL_SERVERS).into(),
            by_server: Mutex::default(),
        }
    }

    /// The narrowest bound comes first, so a fetch that waits for its server holds nothing that others need.
    pub(super) async fn acquire(
        &self,
        server: Option<String>,
    ) -> Result<Vec<OwnedSemaphorePermit>, AcquireError> {
        let mut permits = Vec::new();
        if let Some(server) = server {
            permits.push(self.of_server(server).acquire_owned().await?);
            permits.push(self.all_servers.clone().acquire_owned().await?);
        }
        permits.push(self.all.clone().acquire_owned().await?);
        Ok(permits)
    }

    fn of_server(&self, server: String) -> Arc<Semaphore> {
        let mut by_server = lock(&self.by_server);
        by_server.retain(|_, semaphore| Arc::strong_count(semaphore) > 1);
        by_server.entry(server).or_insert_with(|| Semaphore::new(MAX_FOR_ONE_SERVER).into()).clone()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn servers_that_hang_leave_permits_for_other_sources() {
        let permits = Permits::new();
        let take_all = |server: Option<&str>| {
            let take = || permits.acquire(server.map(str::to_owned)).now_or_never();
            Vec::from_iter(std::iter::from_fn(take))
        };
        let held = [Some("a"), Some("b"), Some("c"), Some("d"), None].map(take_all);
        assert_eq!(held.each_ref().map(Vec::len), [64, 64, 64, 0, 64]);
        drop(held);
        assert_eq!(take_all(Some("d")).len(), 64);
        assert_eq!(lock(&permits.by_server).len(), 1);
    }
}
