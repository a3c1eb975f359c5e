//! Adds and removes one member at a time, and refuses a change that would cost the quorum.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::ChangeMembers;
use openraft::impls::BasicNode;
use tokio::time::{Instant, sleep, timeout};

use super::{DISK_TIMEOUT, Node};
use crate::election::Voters;
use crate::types::Name;
use crate::{MembershipError, Role};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(300);

/// Adds a member. It first copies the log as a learner, so the quorum never waits for it.
pub(crate) async fn add(node: &Node, id: &str, address: &str) -> Result<(), MembershipError> {
    let name = Name::new(id);
    let _guard = begin(node).await?;
    let listed = node.view.borrow().members.get(id).cloned();
    match listed {
        Some(member) if member.address != address => {
            return Err(MembershipError::Taken(id.to_owned(), member.address));
        }
        Some(member) if member.voter => return Ok(()),
        Some(_) => {}
        None => {
            if let Err(error) = node.dialer.client(&name, address).probe().await {
                let reason = error.to_string();
                return Err(MembershipError::Unreachable { id: id.into(), address: address.into(), reason });
            }
            change(node, ChangeMembers::AddNodes([(name.clone(), BasicNode::new(address))].into())).await?;
        }
    }
    let asked = Instant::now();
    let last = node.last_position().map(|last| last.index);
    while node.matched(&name) < last {
        let is_silent = asked.elapsed() > node.timing.quorum_timeout() * 5 && !node.answers(&name);
        if is_silent || asked.elapsed() > CATCH_UP_TIMEOUT {
            return Err(MembershipError::Behind(id.to_owned()));
        }
        sleep(node.timing.heartbeat).await;
    }
    change(node, ChangeMembers::AddVoterIds([name].into())).await
}

/// Removes a member. The leader cannot remove itself: the caller must hand over, and then ask the successor.
pub(crate) async fn remove(node: &Node, id: &str) -> Result<(), MembershipError> {
    let name = Name::new(id);
    let _guard = begin(node).await?;
    let listed = node.view.borrow().members.get(id).cloned();
    if !listed.ok_or_else(|| MembershipError::Unknown(id.to_owned()))?.voter {
        return change(node, ChangeMembers::RemoveNodes([name].into())).await;
    }
    let rest: BTreeSet<Name> =
        node.voters().all().into_iter().filter(|voter| **voter != name).cloned().collect();
    let rest = Voters(vec![rest]);
    let asked = Instant::now();
    // A new leader may so far have heard only from the majority that elected it.
    while !rest.is_quorum(|voter| *voter == node.name || node.answers(voter)) {
        if asked.elapsed() > node.timing.quorum_timeout() {
            return Err(MembershipError::WouldLoseQuorum(id.to_owned()));
        }
        sleep(node.timing.heartbeat).await;
    }
    if name == node.name {
        return Err(MembershipError::IsLeader);
    }
    change(node, ChangeMembers::RemoveVoters([name].into())).await
}

/// Waits for any other change, and finishes one that an earlier leader left half done. If the
/// half-done change removes this member, it is undone instead, so that a leader is always a voter.
async fn begin(node: &Node) -> Result<tokio::sync::MutexGuard<'_, ()>, MembershipError> {
    let guard = node.membership_lock.lock().await;
    if node.view.borrow().role != Role::Leader {
        return Err(MembershipError::NotLeader);
    }
    if node.voters().0.len() > 1 {
        change(node, ChangeMembers::AddVoterIds([node.name.clone()].into())).await?;
    }
    Ok(guard)
}

/// Returns once this member leads the changed cluster.
async fn change(node: &Node, change: ChangeMembers<Name, BasicNode>) -> Result<(), MembershipError> {
    let changed = async {
        let response = node.raft.change_membership(change, false).await.ok()?;
        let ids: BTreeSet<_> = response.membership?.nodes().map(|(name, _)| name.to_string()).collect();
        let mut view = node.view.subscribe();
        let view = view.wait_for(|view| view.leader.is_some() && view.members.keys().eq(&ids)).await.ok()?;
        (view.role == Role::Leader).then_some(())
    };
    timeout(DISK_TIMEOUT, changed).await.ok().flatten().ok_or(MembershipError::NotLeader)
}
