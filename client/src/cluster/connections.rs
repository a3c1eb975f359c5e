//! The RPC clients of the managers, and the order in which the managers are tried.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hadoop::rpc::{Client, ClientOptions, Protocol};
use model::records::Manager;
use tokio::time::{Instant, timeout_at};

use super::http::CONNECT_TIMEOUT;
use super::{Cluster, REQUEST_TIMEOUT, survey};

/// If a follower answers first, the leader has this much longer to answer and still be tried first.
const LEADER_GRACE: Duration = Duration::from_millis(100);

pub(super) struct Connections {
    client: Client,
    admin: Client,
    /// The index of the manager whose web port answered last.
    first_web: AtomicUsize,
}

impl Connections {
    /// Chooses the manager to try first. A host that is down sends no reply, so trying it first would cost every
    /// command a timeout. On loopback no choice is needed, because a manager that is down refuses at once.
    pub(super) async fn choose(cluster: &Cluster) -> Self {
        let is_remote = |manager: &Manager| !manager.web.starts_with("127.");
        let must_choose = cluster.managers.len() > 1 && cluster.managers.iter().any(is_remote);
        let first = if must_choose { leader_or_quickest(cluster).await } else { None };
        Self::starting_at(cluster, first.unwrap_or(0))
    }

    pub(super) fn starting_at(cluster: &Cluster, first: usize) -> Self {
        let client_of = |address: fn(&Manager) -> &String| {
            let options = ClientOptions {
                connect_timeout: CONNECT_TIMEOUT,
                call_timeout: REQUEST_TIMEOUT,
                // The caller decides whether another round is worth the wait.
                patience: Duration::ZERO,
                ..ClientOptions::default()
            };
            let addresses = rotated(&cluster.managers, first).map(|(_, manager)| address(manager).clone());
            Client::new(addresses.collect(), cluster.web.identity.clone(), options)
        };
        Self {
            client: client_of(|manager| &manager.client),
            admin: client_of(|manager| &manager.admin),
            first_web: first.into(),
        }
    }

    pub(super) fn client(&self, protocol: Protocol) -> &Client {
        if protocol == Protocol::Admin { &self.admin } else { &self.client }
    }

    pub(super) fn web_order<'a>(
        &self,
        managers: &'a [Manager],
    ) -> impl Iterator<Item = (usize, &'a Manager)> {
        rotated(managers, self.first_web.load(Ordering::Relaxed))
    }

    pub(super) fn note_web_answer(&self, index: usize) {
        self.first_web.store(index, Ordering::Relaxed);
    }
}

fn rotated(managers: &[Manager], first: usize) -> impl Iterator<Item = (usize, &Manager)> {
    managers.iter().enumerate().cycle().skip(first).take(managers.len())
}

/// Asks all managers at once. Returns the index of the leader, or else of the first manager that answers.
async fn leader_or_quickest(cluster: &Cluster) -> Option<usize> {
    let ask = async |(index, manager)| Some((index, survey::status_of(cluster, manager).await.ok()?));
    let asked: FuturesUnordered<_> = cluster.managers.iter().enumerate().map(ask).collect();
    let mut answers = asked.filter_map(std::future::ready);
    let (quickest, status) = answers.next().await?;
    if survey::is_leader(&status) {
        return Some(quickest);
    }
    let deadline = Instant::now() + LEADER_GRACE;
    while let Ok(Some((index, status))) = timeout_at(deadline, answers.next()).await {
        if survey::is_leader(&status) {
            return Some(index);
        }
    }
    Some(quickest)
}
