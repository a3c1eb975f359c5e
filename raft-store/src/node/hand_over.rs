//! Transfers the leadership to another member without waiting for the lease to expire.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Node;
use crate::election::lease::Lease;
use crate::types::Name;
use crate::{HandOverError, MemberId, Role};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);
const ELECTION_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn hand_over(node: &Node, to: Option<MemberId>) -> Result<(), HandOverError> {
    let _guard = node.membership_lock.lock().await;
    let mut view = node.view.subscribe();
    if view.borrow().role != Role::Leader {
        return Err(HandOverError::NotLeader);
    }
    let successor = match to {
        Some(id) => Name::new(&id),
        None => best_successor(node).ok_or(HandOverError::NoSuccessor)?,
    };
    if successor == node.name {
        return Ok(());
    }
    if !node.voters().all().contains(&successor) {
        return Err(HandOverError::NotAVoter(successor.to_string()));
    }
    // Resigning cannot be undone, so first check that the successor answers and has the whole log.
    if !timeout(CATCH_UP_TIMEOUT, await_ready(node, &successor)).await.unwrap_or(false) {
        return Err(HandOverError::NotReady(successor.to_string()));
    }
    if view.borrow().role != Role::Leader {
        return Err(HandOverError::NotLeader);
    }
    tracing::info!(%successor, "handing over");
    node.lease.send_modify(Lease::resign);
    node.withdraw_leadership();
    node.raft.trigger().transfer_leader(successor).await.map_err(|_| HandOverError::NotLeader)?;
    match timeout(ELECTION_TIMEOUT, view.wait_for(|view| view.leader.is_some())).await {
        Ok(Ok(view)) if view.role != Role::Leader => Ok(()),
        _ => Err(HandOverError::TimedOut),
    }
}

/// Picks the answering voter that has the longest log. A tie goes to the one that answered last.
fn best_successor(node: &Node) -> Option<Name> {
    let voters = node.voters();
    let others = voters.all().into_iter().filter(|name| **name != node.name && node.answers(name));
    others.max_by_key(|name| (node.matched(name), node.lease.borrow().last_answer(name))).cloned()
}

async fn await_ready(node: &Node, successor: &Name) -> bool {
    let asked = Instant::now();
    let last = node.last_position().map(|last| last.index);
    let mut lease = node.lease.subscribe();
    // A successor that has just died still looks ready, so wait for one more answer from it.
    while lease.borrow_and_update().last_answer(successor) < Some(asked) || node.matched(successor) < last {
        let silent = asked.elapsed() > node.timing.quorum_timeout() && !node.answers(successor);
        if silent || lease.changed().await.is_err() {
            return false;
        }
    }
    true
}
