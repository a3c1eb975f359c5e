//! What an elected member does: renew the lease, and offer a [`Leadership`] while it has a quorum.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::{DISK_TIMEOUT, Node, voting};
use crate::Leadership;
use crate::election::lease::Lease;
use crate::peer::client::Client;
use crate::peer::messages::{LeaderHeartbeat, PeerReply, PeerRequest};
use crate::types::{Name, Types};

/// How often openraft sends an empty append, which shows that the followers' disks still work.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Runs for as long as openraft has this member as the leader of `term`.
pub(crate) async fn lead(node: &Node, term: u64) -> Result<Infallible, Fatal<Types>> {
    node.lease.send_replace(Lease::new(&node.name, term, node.voters(), node.timing, Instant::now()));
    let mut members: Vec<_> = node.peers().into_iter().map(|(name, client)| (name, Some(client))).collect();
    if !members.is_empty() {
        // The leader is one of the voters, so it grants itself the lease as the others do.
        members.push((node.name.clone(), None));
    }
    let heartbeats = async {
        join_all(members.into_iter().map(|(name, client)| send_heartbeats(node, term, name, client))).await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = heartbeats => never,
        stopped = offer_leaderships(node, term) => stopped,
        stopped = probe(node) => stopped,
    }
}

async fn send_heartbeats(node: &Node, term: u64, member: Name, mut client: Option<Client>) {
    let elected_at = Instant::now();
    let mut ticks = interval(node.timing.heartbeat);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        let sent = Instant::now();
        // If the log has stalled, this member's own disk may have hung. It stops renewing the
        // lease, so that the others can elect a new leader.
        let stalled = sent > elected_at + DISK_TIMEOUT && !disks_answer(node);
        let renews_lease = node.lease.borrow().has_quorum(sent) && !stalled;
        let heartbeat = LeaderHeartbeat { term, leader: node.name.clone(), renews_lease };
        let reply = match &mut client {
            Some(client) => {
                client.call(&PeerRequest::Heartbeat(heartbeat), node.timing.quorum_timeout()).await
            }
            None => Ok(voting::on_heartbeat(node, &heartbeat).await),
        };
        if let Some(version) = client.as_mut().and_then(Client::peer) {
            node.note_version(&member, version);
        }
        if let Ok(PeerReply::Yes | PeerReply::Reconnected) = reply {
            node.lease.send_modify(|lease| lease.on_answer(&member, sent, renews_lease));
        }
        match reply {
            Ok(PeerReply::Yes) => {}
            // Send an append. It tells a member that was out of touch what is committed, and its reply tells
            // this leader of any later term. If openraft has stopped, the member's main loop reports that.
            Ok(_) => {
                let _ = node.raft.trigger().reset_backoff([member.clone()]).await;
                let _ = node.raft.trigger().heartbeat().await;
            }
            Err(error) => node.note_unreachable(&member, &error),
        }
        ticks.tick().await;
    }
}

async fn probe(node: &Node) -> Result<Infallible, Fatal<Types>> {
    loop {
        sleep(PROBE_INTERVAL).await;
        node.raft.trigger().heartbeat().await?;
    }
}

async fn offer_leaderships(node: &Node, term: u64) -> Result<Infallible, Fatal<Types>> {
    // Once the term's first entry is applied, so is every entry that an earlier leader acknowledged.
    let mut metrics = node.raft.data_metrics();
    while metrics.borrow_watched().last_applied.is_none_or(|applied| *applied.leader_id < term) {
        metrics.changed().await.map_err(|_| Fatal::Stopped)?;
    }
    let mut lease = node.lease.subscribe();
    loop {
        while !(lease.borrow_and_update().holds(Instant::now()) && disks_answer(node)) {
            lease.changed().await.map_err(|_| Fatal::Stopped)?;
        }
        serve_one_leadership(node, term).await?;
        // Avoid a busy loop: if openraft refuses every write, each leadership ends at once.
        sleep(node.timing.heartbeat / 10).await;
    }
}

async fn serve_one_leadership(node: &Node, term: u64) -> Result<(), Fatal<Types>> {
    let (leadership, mut proposals) = Leadership::new(term, node.lease.subscribe());
    let _ends_with_this_future = leadership.ended.clone().drop_guard();
    tracing::info!(term, "leading");
    node.publish_leader(Some((&node.name, term)));
    node.leadership.send_replace(Some(leadership.clone()));
    let forward = async {
        while let Some((command, responder)) = proposals.recv().await {
            node.raft.write(command).with_leader(term).responder(responder).await?;
        }
        Ok::<(), Fatal<Types>>(())
    };
    let quorum_lost = async {
        while node.lease.borrow().has_quorum(Instant::now()) && disks_answer(node) {
            sleep(node.timing.election_max).await;
        }
        tracing::warn!(term, "no longer leading: a majority of the members does not answer");
    };
    tokio::select! {
        biased;
        () = leadership.lost() => {}
        forwarded = forward => forwarded?,
        () = quorum_lost => {}
    }
    node.withdraw_leadership();
    Ok(())
}

/// False if a quorum answers heartbeats but has stored nothing for `DISK_TIMEOUT`. Proposals would then hang.
fn disks_answer(node: &Node) -> bool {
    let acknowledged = node.raft.data_metrics().borrow_watched().last_quorum_acked;
    acknowledged.is_some_and(|sent| sent.into_inner().elapsed() < DISK_TIMEOUT)
        || node.voters().is_quorum(|name| *name == node.name)
}
