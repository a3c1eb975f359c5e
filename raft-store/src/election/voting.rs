//! A voter's answers.
//!
//! The promise stays locked while a vote is stored. So a heartbeat is answered either before a vote,
//! which its promise then holds back, or after it, when its term is outdated.

use openraft::errors::{Fatal, RaftError};
use openraft::raft::{TransferLeaderRequest, VoteRequest};
use tokio::time::Instant;

use super::promise::Answer;
use crate::node::Node;
use crate::peer::messages::{Ballot, Heartbeat, Reply};
use crate::records::{Position, Vote};
use crate::types::{Name, RaftVote, Types};

pub(crate) async fn on_heartbeat(node: &Node, heartbeat: &Heartbeat) -> Reply {
    let mut promise = node.promise.lock().await;
    promise.learn_term(node.term());
    let answer = promise.on_heartbeat(heartbeat.term, heartbeat.binding, Instant::now());
    if answer != Answer::Outdated && heartbeat.binding && heartbeat.leader != node.name {
        node.show_leader(Some((&heartbeat.leader, heartbeat.term)));
    }
    match answer {
        Answer::Outdated => Reply::No,
        Answer::InTouch => Reply::Yes,
        Answer::Returned => Reply::Returned,
    }
}

/// Terms play no part. A candidate whose term is behind learns the right one from the real vote, and
/// refusing it here could leave the only member with a complete log unable to stand.
pub(crate) async fn on_pre_vote(node: &Node, candidate: &Name, last: Option<Position>) -> Reply {
    let mut promise = node.promise.lock().await;
    let (now, own_last) = (Instant::now(), node.last_position().max(node.floor.last));
    if now < promise.free_at() || last < own_last || node.lease.borrow().has_quorum(now) {
        return Reply::No;
    }
    if last > own_last || *candidate < node.name {
        promise.backed_rival_at = Some(now);
    }
    Reply::Yes
}

pub(crate) async fn on_ballot(node: &Node, ballot: Ballot) -> Result<Reply, RaftError<Types>> {
    let mut promise = node.promise.lock().await;
    let began = Instant::now();
    let is_below_floor = ballot.term <= node.floor.term || ballot.last < node.floor.last;
    if is_below_floor || (promise.is_bound(began) && !ballot.handed_over) {
        return Ok(Reply::No);
    }
    let request = VoteRequest {
        vote: RaftVote::new(ballot.term, ballot.candidate),
        last_log_id: ballot.last.map(Into::into),
        // This flag only makes openraft disregard its own lease, which the promise replaces.
        leadership_transfer: true,
    };
    let response = node.raft.vote(request).await?;
    let vote = Vote::from(&response.vote);
    promise.learn_term(vote.term);
    if response.vote_granted {
        promise.on_voted(began.elapsed(), Instant::now());
    }
    Ok(Reply::Voted { vote, granted: response.vote_granted, last: response.last_log_id.map(Into::into) })
}

pub(crate) async fn on_hand_over(
    node: &Node,
    leader: Vote,
    successor: Name,
    last: Option<Position>,
) -> Result<Reply, Fatal<Types>> {
    if successor == node.name && !node.is_above_floor() {
        return Ok(Reply::No);
    }
    node.promise.lock().await.on_hand_over(Instant::now());
    let request = TransferLeaderRequest::new(leader.into(), successor, last.map(Into::into));
    Ok(if node.raft.handle_transfer_leader(request).await?.is_ok() { Reply::Yes } else { Reply::No })
}
