//! Answers heartbeats, pre-votes, votes and hand-overs.
//!
//! The follower's lease stays locked while a vote is stored. So a heartbeat is answered either before a vote,
//! and then the renewed lease blocks the vote, or after it, and then the heartbeat's term is outdated.

use openraft::errors::{Fatal, RaftError};
use openraft::raft::{TransferLeaderRequest, VoteRequest};
use tokio::time::Instant;

use super::Node;
use crate::election::follower_lease::HeartbeatOutcome;
use crate::peer::messages::{LeaderHeartbeat, PeerReply, RequestVote};
use crate::records::{LogPosition, Vote};
use crate::types::{Name, RaftVote, Types};

pub(crate) async fn on_heartbeat(node: &Node, heartbeat: &LeaderHeartbeat) -> PeerReply {
    let mut follower_lease = node.follower_lease.lock().await;
    follower_lease.learn_term(node.term());
    let answer = follower_lease.on_heartbeat(heartbeat.term, heartbeat.renews_lease, Instant::now());
    if answer != HeartbeatOutcome::Outdated && heartbeat.renews_lease && heartbeat.leader != node.name {
        node.publish_leader(Some((&heartbeat.leader, heartbeat.term)));
    }
    match answer {
        HeartbeatOutcome::Outdated => PeerReply::No,
        HeartbeatOutcome::Accepted => PeerReply::Yes,
        HeartbeatOutcome::Reconnected => PeerReply::Reconnected,
    }
}

/// A pre-vote ignores terms. A candidate whose term is behind learns the right term from the real
/// vote. Refusing it here could prevent the only member with a complete log from campaigning.
pub(crate) async fn on_pre_vote(node: &Node, candidate: &Name, last: Option<LogPosition>) -> PeerReply {
    let mut follower_lease = node.follower_lease.lock().await;
    let now = Instant::now();
    let own_last = node.last_position().max(node.floor.last);
    if now < follower_lease.free_at() || last < own_last || node.lease.borrow().has_quorum(now) {
        return PeerReply::No;
    }
    if last > own_last || *candidate < node.name {
        follower_lease.supported_rival_at = Some(now);
    }
    PeerReply::Yes
}

pub(crate) async fn on_vote(node: &Node, vote_request: RequestVote) -> Result<PeerReply, RaftError<Types>> {
    let mut follower_lease = node.follower_lease.lock().await;
    let began = Instant::now();
    let is_below_floor = vote_request.term <= node.floor.term || vote_request.last < node.floor.last;
    if is_below_floor || (follower_lease.is_active(began) && !vote_request.handed_over) {
        return Ok(PeerReply::No);
    }
    let request = VoteRequest {
        vote: RaftVote::new(vote_request.term, vote_request.candidate),
        last_log_id: vote_request.last.map(Into::into),
        // This flag only makes openraft ignore its own lease, which `FollowerLease` replaces.
        leadership_transfer: true,
    };
    let response = node.raft.vote(request).await?;
    let vote = Vote::from(&response.vote);
    follower_lease.learn_term(vote.term);
    if response.vote_granted {
        follower_lease.on_voted(began.elapsed(), Instant::now());
    }
    Ok(PeerReply::Voted { vote, granted: response.vote_granted, last: response.last_log_id.map(Into::into) })
}

pub(crate) async fn on_hand_over(
    node: &Node,
    leader: Vote,
    successor: Name,
    last: Option<LogPosition>,
) -> Result<PeerReply, Fatal<Types>> {
    if successor == node.name && !node.is_above_floor() {
        return Ok(PeerReply::No);
    }
    node.follower_lease.lock().await.on_hand_over(Instant::now());
    let request = TransferLeaderRequest::new(leader.into(), successor, last.map(Into::into));
    Ok(if node.raft.handle_transfer_leader(request).await?.is_ok() { PeerReply::Yes } else { PeerReply::No })
}
