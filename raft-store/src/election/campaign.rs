//! Stands for election when the leader falls silent, but only once a quorum says that it would agree.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use openraft::errors::Fatal;
use tokio::time::{Instant, sleep, sleep_until};

use crate::node::Node;
use crate::peer::client::Client;
use crate::peer::messages::{Reply, Request};
use crate::records::Vote;
use crate::types::{Name, Types};

/// Runs for as long as this member is not the leader.
pub(crate) async fn campaign(node: &Node) -> Result<Infallible, Fatal<Types>> {
    let mut gave_way = false;
    loop {
        await_turn(node).await;
        node.show_leader(None);
        let began = Instant::now();
        if !pre_vote(node).await {
            continue;
        }
        let mut promise = node.promise.lock().await;
        if promise.free_at() > began {
            continue;
        }
        // Two that stand at once split the vote. Give way only once in a row, since the rival may be
        // unable to reach a quorum.
        gave_way =
            !gave_way && promise.backed_rival_at.is_some_and(|at| at.elapsed() < node.timing.heartbeat);
        if gave_way {
            drop(promise);
            sleep(node.timing.election_min).await;
            continue;
        }
        let stood = Instant::now();
        node.raft.trigger().elect(false).await?;
        promise.learn_term(node.raft.with_raft_state(|state| Vote::from(state.vote_ref()).term).await?);
        promise.on_voted(stood.elapsed(), Instant::now());
    }
}

/// Waits until this member is free to vote, and those before it in the order of names had their chance.
async fn await_turn(node: &Node) {
    let mut excused = false;
    loop {
        let free_at = node.promise.lock().await.free_at();
        let Some(delay) = delay(node) else {
            sleep(node.timing.election_max).await;
            continue;
        };
        let turn = free_at + delay;
        if Instant::now() >= turn {
            return;
        }
        sleep_until(turn).await;
        // If this member woke late, the whole machine may have stalled, and the leader with it.
        excused = !excused && turn.elapsed() > node.timing.heartbeat;
        if excused {
            sleep(node.timing.election_min).await;
        }
    }
}

/// `None` if this member may not stand.
fn delay(node: &Node) -> Option<Duration> {
    let voters = node.voters();
    let voters = voters.all();
    let rank = voters.iter().position(|name| **name == node.name).filter(|_| node.is_above_floor())?;
    Some(node.timing.election_min * rank as u32 / (2 * voters.len() as u32))
}

/// Whether a quorum agreed before a leader or another election turned up, or the answers grew stale.
async fn pre_vote(node: &Node) -> bool {
    let (began, voters) = (Instant::now(), node.voters());
    let mut backers = BTreeSet::from([node.name.clone()]);
    let mut asking: FuturesUnordered<_> =
        node.peers().into_iter().map(|(name, client)| ask_until_backed(node, name, client)).collect();
    while !voters.is_quorum(|name| backers.contains(name)) {
        tokio::select! {
            biased;
            Some(backer) = asking.next() => drop(backers.insert(backer)),
            () = sleep(node.timing.heartbeat) => {}
        }
        if node.promise.lock().await.free_at() > began || began.elapsed() > node.timing.patience() * 2 {
            return false;
        }
    }
    true
}

async fn ask_until_backed(node: &Node, name: Name, mut client: Client) -> Name {
    // The other member's promise ends at about the same time as ours, so the first retries come soon.
    let mut pause = node.timing.heartbeat / 16;
    loop {
        let request = Request::PreVote { candidate: node.name.clone(), last: node.last_position() };
        match client.call(&request, node.timing.patience()).await {
            Ok(Reply::Yes) => return name,
            Ok(_) => {}
            Err(error) => node.note_unreachable(&name, &error),
        }
        sleep(pause).await;
        pause = node.timing.election_min.min(pause * 2);
    }
}
