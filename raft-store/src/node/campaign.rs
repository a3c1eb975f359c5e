//! Starts an election when the leader falls silent, but only after a quorum has granted a pre-vote.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use openraft::errors::Fatal;
use tokio::time::{Instant, sleep, sleep_until};

use super::Node;
use crate::peer::client::Client;
use crate::peer::messages::{PeerReply, PeerRequest};
use crate::records::Vote;
use crate::types::{Name, Types};

/// Runs for as long as this member is not the leader.
pub(crate) async fn campaign(node: &Node) -> Result<Infallible, Fatal<Types>> {
    let mut yielded = false;
    loop {
        await_turn(node).await;
        node.publish_leader(None);
        let began = Instant::now();
        if !pre_vote(node).await {
            continue;
        }
        let mut follower_lease = node.follower_lease.lock().await;
        if follower_lease.free_at() > began {
            continue;
        }
        // Two simultaneous candidates split the vote, so this member yields to a rival. It does not
        // yield twice in a row, because the rival may be unable to reach a quorum.
        yielded = !yielded
            && follower_lease.supported_rival_at.is_some_and(|at| at.elapsed() < node.timing.heartbeat);
        if yielded {
            drop(follower_lease);
            sleep(node.timing.election_min).await;
            continue;
        }
        let campaign_began = Instant::now();
        node.raft.trigger().elect(false).await?;
        follower_lease
            .learn_term(node.raft.with_raft_state(|state| Vote::from(state.vote_ref()).term).await?);
        follower_lease.on_voted(campaign_began.elapsed(), Instant::now());
    }
}

/// Waits until this member is free to vote, and the members whose names sort before its own have
/// had a chance to campaign.
async fn await_turn(node: &Node) {
    let mut gave_extra_time = false;
    loop {
        let free_at = node.follower_lease.lock().await.free_at();
        let Some(delay) = delay(node) else {
            sleep(node.timing.election_max).await;
            continue;
        };
        let turn = free_at + delay;
        if Instant::now() >= turn {
            return;
        }
        sleep_until(turn).await;
        // If this member woke late, the whole machine may have stalled, including the leader. So
        // the leader is given extra time once.
        gave_extra_time = !gave_extra_time && turn.elapsed() > node.timing.heartbeat;
        if gave_extra_time {
            sleep(node.timing.election_min).await;
        }
    }
}

/// How long this member waits before it campaigns. `None` if it may not be a candidate.
fn delay(node: &Node) -> Option<Duration> {
    let voters = node.voters();
    let voters = voters.all();
    let rank = voters.iter().position(|name| **name == node.name).filter(|_| node.is_above_floor())?;
    Some(node.timing.election_min * rank as u32 / (2 * voters.len() as u32))
}

/// Returns true if a quorum grants the pre-vote. Returns false if a leader or another election
/// appears first, or if the answers grow stale.
async fn pre_vote(node: &Node) -> bool {
    let began = Instant::now();
    let voters = node.voters();
    let mut granted = BTreeSet::from([node.name.clone()]);
    let mut asking: FuturesUnordered<_> =
        node.peers().into_iter().map(|(name, client)| ask_until_granted(node, name, client)).collect();
    while !voters.is_quorum(|name| granted.contains(name)) {
        tokio::select! {
            biased;
            Some(voter) = asking.next() => {
                granted.insert(voter);
            }
            () = sleep(node.timing.heartbeat) => {}
        }
        if node.follower_lease.lock().await.free_at() > began
            || began.elapsed() > node.timing.quorum_timeout() * 2
        {
            return false;
        }
    }
    true
}

async fn ask_until_granted(node: &Node, name: Name, mut client: Client) -> Name {
    // The other member's lease ends at about the same time as this member's, so the first retries
    // come quickly.
    let mut pause = node.timing.heartbeat / 16;
    loop {
        let request = PeerRequest::PreVote { candidate: node.name.clone(), last: node.last_position() };
        match client.call(&request, node.timing.quorum_timeout()).await {
            Ok(PeerReply::Yes) => return name,
            Ok(_) => {}
            Err(error) => node.note_unreachable(&name, &error),
        }
        sleep(pause).await;
        pause = node.timing.election_min.min(pause * 2);
    }
}
