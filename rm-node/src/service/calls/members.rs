//! The calls that list, add and remove resource managers.

use hadoop::rpc::Caller;
use model::calls;
use model::calls::MemberReport;
use model::records::{Manager, Refusal};
use model::text::shown;
use raft_store::{HandOverError, MembershipError};
use rm_core::events::{Message, NodeRegistryEvent};
use rm_core::records::NodeRegistryChange;

use crate::epoch::{Leader, leadership_lost};
use crate::service::Serve;
use crate::settings::check_dialable;

const MAX_MEMBERS: usize = 9;

calls! {
    "listMembers": pub(crate) struct ListMembers {} -> Vec<MemberReport>;

    "addMember": pub(crate) struct AddMember { pub(crate) manager: Manager } -> ();

    /// Removing an RM that is not a member succeeds, so that the call can be repeated.
    "removeMember": pub(crate) struct RemoveMember { pub(crate) id: String } -> ();
}

fn refused(error: MembershipError) -> Refusal {
    match error {
        MembershipError::NotLeader => leadership_lost(),
        other => Refusal::general(other.to_string()),
    }
}

impl Serve for ListMembers {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
        let state = leader.read().await?;
        let members = leader.replica.view().borrow().members.clone();
        let progress = leader.replica.progress();
        let report = |(id, member): (String, raft_store::Member)| {
            let manager = leader.settings.manager(&id, &state);
            let follower = progress.followers.get(&id);
            MemberReport {
                role: match member.voter {
                    _ if id == leader.settings.own.id => "leader",
                    true => "follower",
                    false => "learner",
                }
                .to_owned(),
                address: manager.map(|manager| manager.client.clone()),
                web: manager.map(|manager| format!("{}://{}", leader.settings.scheme, manager.web)),
                peer: member.address,
                lag_entries: follower
                    .map_or(0, |follower| progress.last_index.saturating_sub(follower.matched_index)),
                silent_ms: follower.map_or(Some(0), |follower| follower.silent_ms),
                id,
            }
        };
        Ok(members.into_iter().map(report).collect())
    }
}

impl Serve for AddMember {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some(format!("add the resource manager {} at {}", shown(&self.manager.id), shown(&self.manager.peer)))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let Manager { id, peer, .. } = self.manager.clone();
        check_dialable(&leader.settings.security, &self.manager)
            .map_err(|error| Refusal::general(error.to_string()))?;
        let members = leader.replica.view().borrow().members.clone();
        if !members.contains_key(&id) {
            if members.len() >= MAX_MEMBERS {
                return Err(Refusal::general(format!(
                    "A cluster has at most {MAX_MEMBERS} resource managers; remove one first"
                )));
            }
            // The addresses are logged first, so that the other RMs can reach the new member as soon as it could lead.
            let change =
                NodeRegistryChange::Managers { added: self.manager, kept: members.into_keys().collect() };
            leader.ask(|reply| Message::NodeRegistry(NodeRegistryEvent::Refreshed(change, reply))).await?;
        }
        leader.replica.add_member(&id, &peer).await.map_err(refused)?;
        // Agents dial only the members that their last welcome listed. This event sends every node a new welcome.
        leader.tell(Message::NodeRegistry(NodeRegistryEvent::NodeKeysRolled)).await
    }
}

impl Serve for RemoveMember {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some(format!("remove the resource manager {}", shown(&self.id)))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        match leader.replica.remove_member(&self.id).await {
            Ok(()) | Err(MembershipError::Unknown(_)) => Ok(()),
            // The leader cannot remove itself. It hands over, and the call is repeated on its successor.
            Err(MembershipError::IsLeader) => match leader.replica.hand_over(None).await {
                Ok(()) | Err(HandOverError::NotLeader) => Err(leadership_lost()),
                Err(error) => Err(Refusal::general(error.to_string())),
            },
            Err(error) => Err(refused(error)),
        }
    }
}
