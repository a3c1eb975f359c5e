//! The order in which a command tries the managers, and its connections to them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hadoop::rpc::{Client, ClientOptions, Protocol};
use model::records::Manager;
use tokio::time::{Instant, timeout_at};

use super::http::CONNECT_TIMEOUT;
use super::{Cluster, REQUEST_TIMEOUT, survey};

/// How much later than a follower the leader may answer, and still be called first.
const LEADERS_GRACE: Duration = Duration::from_millis(100);

pub(super) struct Lines {
    client: Client,
    admin: Client,
    /// The manager whose web port answered last.
    web: AtomicUsize,
}

impl Lines {
    /// A host that is down says nothing, and would cost every command a timeout if it came first. On one
    /// machine a manager that is down refuses at once.
    pub(super) async fn choose(cluster: &Cluster) -> Self {
        let is_far = |manager: &Manager| !manager.web.starts_with("127.");
        let has_choice = cluster.managers.len() > 1 && cluster.managers.iter().any(is_far);
        Self::beginning_with(cluster, if has_choice { quickest(cluster).await.unwrap_or(0) } else { 0 })
    }

    pub(super) fn beginning_with(cluster: &Cluster, first: usize) -> Self {
        let client_of = |address: fn(&Manager) -> &String| {
            let options = ClientOptions {
                connect_timeout: CONNECT_TIMEOUT,
                call_timeout: REQUEST_TIMEOUT,
                // The caller decides whether another round is worth the wait.
                patience: Duration::ZERO,
                ..ClientOptions::default()
            };
            let addresses = round_from(&cluster.managers, first).map(|(_, manager)| address(manager).clone());
            Client::new(addresses.collect(), cluster.web.identity.clone(), options)
        };
        Self {
            client: client_of(|manager| &manager.client),
            admin: client_of(|manager| &manager.admin),
            web: first.into(),
        }
    }

    pub(super) fn client(&self, protocol: Protocol) -> &Client {
        if protocol == Protocol::Admin { &self.admin } else { &self.client }
    }

    pub(super) fn web_order<'a>(
        &self,
        managers: &'a [Manager],
    ) -> impl Iterator<Item = (usize, &'a Manager)> {
        round_from(managers, self.web.load(Ordering::Relaxed))
    }

    pub(super) fn note_web_answer(&self, index: usize) {
        self.web.store(index, Ordering::Relaxed);
    }
}

fn round_from(managers: &[Manager], first: usize) -> impl Iterator<Item = (usize, &Manager)> {
    managers.iter().enumerate().cycle().skip(first).take(managers.len())
}

/// Asks all at once, and gives the leader, or else the first that answers.
async fn quickest(cluster: &Cluster) -> Option<usize> {
    let ask = async |(index, manager)| Some((index, survey::status_of(cluster, manager).await.ok()?));
    let asked: FuturesUnordered<_> = cluster.managers.iter().enumerate().map(ask).collect();
    let mut answers = asked.filter_map(std::future::ready);
    let (first, mut status) = answers.next().await?;
    let (mut index, deadline) = (first, Instant::now() + LEADERS_GRACE);
    while status.role != "leader" {
        let Ok(Some(next)) = timeout_at(deadline, answers.next()).await else { return Some(first) };
        (index, status) = next;
    }
    Some(index)
}
