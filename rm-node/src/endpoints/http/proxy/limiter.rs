//! Limits the proxy's concurrent requests, in all and for each application, so that a slow application delays no other.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use actix_web::http::StatusCode;
use model::records::ApplicationId;
use rest::Failure;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

const MAX_IN_ALL: usize = 24;
const MAX_FOR_ONE: usize = 6;
/// How long a request waits for a permit. The web port's limit on connections bounds how many can wait.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(10);

pub(in crate::endpoints::http) struct Limiter {
    all: Arc<Semaphore>,
    by_application: Mutex<BTreeMap<ApplicationId, Weak<Semaphore>>>,
}

pub(super) struct Permit {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Default for Limiter {
    fn default() -> Self {
        Self { all: Arc::new(Semaphore::new(MAX_IN_ALL)), by_application: Mutex::default() }
    }
}

impl Limiter {
    /// Runs `work` on a thread of its own, which keeps the permit even if the client disconnects.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        id: ApplicationId,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<(T, Permit), Failure> {
        let busy = || {
            let text = format!(
                "The proxy is busy: it takes {MAX_FOR_ONE} requests at once for an application, and {MAX_IN_ALL} in \
                 all. Try again"
            );
            Failure::new(StatusCode::SERVICE_UNAVAILABLE, text)
        };
        let permit = timeout(PERMIT_TIMEOUT, self.take(id)).await.ok().flatten().ok_or_else(busy)?;
        let (done, outcome) = oneshot::channel();
        let thread = thread::Builder::new().name("proxy".to_owned());
        thread.spawn(move || drop(done.send((work(), permit)))).map_err(|_| busy())?;
        outcome.await.map_err(|_| busy())
    }

    async fn take(&self, id: ApplicationId) -> Option<Permit> {
        let own = self.share_of(id).acquire_owned().await.ok()?;
        Some(Permit { _permits: [own, self.all.clone().acquire_owned().await.ok()?] })
    }

    fn share_of(&self, id: ApplicationId) -> Arc<Semaphore> {
        let mut shares = self.by_application.lock().unwrap_or_else(PoisonError::into_inner);
        shares.retain(|_, share| share.strong_count() > 0);
        let share = shares.get(&id).and_then(Weak::upgrade);
        let share = share.unwrap_or_else(|| Arc::new(Semaphore::new(MAX_FOR_ONE)));
        shares.insert(id, Arc::downgrade(&share));
        share
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn an_application_gets_only_its_share_and_all_together_only_the_whole() {
        let limiter = Limiter::default();
        let take = |number: usize| {
            limiter.take(format!("application_1_{number:04}").parse().unwrap()).now_or_never().flatten()
        };
        let mut held: Vec<_> = (0..MAX_IN_ALL).filter_map(|_| take(1)).collect();
        assert_eq!(held.len(), MAX_FOR_ONE);
        held.extend((2..100).filter_map(take));
        assert_eq!(held.len(), MAX_IN_ALL);
        held.clear();
        assert!(take(1).is_some());
        assert_eq!(limiter.by_application.lock().unwrap().len(), 1);
    }
}
