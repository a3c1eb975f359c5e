//! Decides whether a member with an empty folder may take part in Raft yet. It does no I/O.
//!
//! The member cannot tell a new cluster from a lost disk, so it may have forgotten votes that it
//! cast and entries that it acknowledged. Another voter received each of those. So once the member
//! has heard from all the voters, it knows a [`Floor`] that covers everything that it forgot. That
//! reasoning fails if a majority has lost its data, and then the operator must consent.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::names;
use crate::joining::Permissions;
use crate::peer::messages::DiscoveryReply;
use crate::records::{Floor, Origin};
use crate::{LostFolders, MemberId, WaitReason};

pub(crate) struct Discovery {
    pub(super) own: MemberId,
    pub(super) configured: BTreeMap<MemberId, String>,
    pub(super) heard: BTreeMap<MemberId, DiscoveryReply>,
    /// The members that have answered a request which carried the consent.
    pub(super) told: BTreeSet<MemberId>,
}

impl Discovery {
    pub(super) fn decide(&self, permissions: &Permissions) -> Result<Origin, WaitReason> {
        let initialized = || {
            self.heard.iter().filter_map(|(id, reply)| match reply {
                DiscoveryReply::Initialized(state) => Some((id, state)),
                DiscoveryReply::Empty(_) => None,
            })
        };
        let Some((id, latest)) = initialized().max_by_key(|(_, state)| (state.floor.last, state.leads))
        else {
            return self.bootstrap(permissions);
        };
        let as_listed = latest.members.get(&self.own);
        if initialized().any(|(_, state)| state.initial_members != latest.initial_members)
            || as_listed.is_some_and(|member| member.address != self.configured[&self.own])
        {
            return Err(Self::disagreement(id));
        }
        let is_voter = as_listed.is_some_and(|member| member.voter);
        let voters = || latest.members.iter().filter(|(_, member)| member.voter).map(|(id, _)| id);
        // If the leader does not count this member as a voter, no vote that this member forgot can matter.
        if !latest.leads || is_voter {
            self.require(voters())?;
        }
        let term = initialized().map(|(_, state)| state.floor.term).max().unwrap_or(0);
        // An entry that only a removed member holds was never committed, and no candidate will ever have it.
        let voting = initialized().filter(|(id, _)| voters().any(|voter| voter == *id));
        let last = voting.map(|(_, state)| state.floor.last).max().unwrap_or(latest.floor.last);
        if is_voter {
            self.require_consent(voters(), permissions)?;
        }
        let consent = permissions.consent.clone().or_else(|| latest.consent.clone());
        Ok(Origin { initial_members: latest.initial_members.clone(), floor: Floor { term, last }, consent })
    }

    /// Checks that the operator has consented, if a majority of the folders is empty. Every voter
    /// must have answered already.
    fn require_consent<'a>(
        &self,
        voters: impl Iterator<Item = &'a MemberId>,
        permissions: &Permissions,
    ) -> Result<(), WaitReason> {
        let mut loss = LostFolders { empty: Vec::new(), survivors: BTreeMap::new() };
        let mut uninformed = Vec::new();
        for id in voters {
            let Some(DiscoveryReply::Initialized(state)) = self.heard.get(id) else {
                // A member that has joined no longer passes the consent on, so the others must have it first.
                if *id != self.own && !self.told.contains(id) {
                    uninformed.push(id);
                }
                loss.empty.push(id.clone());
                continue;
            };
            if state.consent != permissions.consent {
                uninformed.push(id);
            }
            // A member that has never voted has no data. It only finished its discovery of a new
            // cluster first.
            match state.floor {
                Floor { term: 1.., last } => {
                    loss.survivors.insert(id.clone(), last.map_or(0, |last| last.index));
                }
                Floor { term: 0, .. } => loss.empty.push(id.clone()),
            }
        }
        let is_majority_lost = loss.empty.len() > loss.survivors.len();
        let is_new_cluster = loss.survivors.is_empty() && permissions.may_bootstrap;
        match &permissions.consent {
            None if is_majority_lost && !is_new_cluster => Err(WaitReason::FoldersLost(loss)),
            Some(_) if is_majority_lost && !uninformed.is_empty() => Err(WaitReason::Members(format!(
                "{} must take the consent to recover; if this lasts, check that this release runs there",
                names(uninformed)
            ))),
            _ => Ok(()),
        }
    }

    fn bootstrap(&self, permissions: &Permissions) -> Result<Origin, WaitReason> {
        let differs =
            |told: &DiscoveryReply| !matches!(told, DiscoveryReply::Empty(list) if *list == self.configured);
        if let Some((id, _)) = self.heard.iter().find(|(_, reply)| differs(reply)) {
            return Err(Self::disagreement(id));
        }
        self.require(self.configured.keys())?;
        self.require_consent(self.configured.keys(), permissions)?;
        let consent = permissions.consent.clone();
        Ok(Origin { initial_members: self.configured.clone(), floor: Floor::default(), consent })
    }

    fn require<'a>(&self, ids: impl Iterator<Item = &'a MemberId>) -> Result<(), WaitReason> {
        let silent: Vec<_> = ids.filter(|id| **id != self.own && !self.heard.contains_key(*id)).collect();
        if silent.is_empty() {
            return Ok(());
        }
        Err(WaitReason::Members(format!(
            "{} must answer once; start them, or remove them from the cluster",
            names(silent)
        )))
    }

    fn disagreement(id: &MemberId) -> WaitReason {
        WaitReason::Members(format!(
            "{id} lists other members or addresses, or belongs to another cluster; give every member the same list"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::messages::MemberState;
    use crate::records::LogPosition;
    use crate::{Member, RecoveryConsent};

    fn list(ids: &str) -> BTreeMap<MemberId, String> {
        ids.chars().map(|id| (id.to_string(), format!("{id}:1"))).collect()
    }

    fn floor(term: u64, index: u64) -> Floor {
        Floor { term, last: Some(LogPosition { term: 1, index }) }
    }

    fn initialized(initial_members: &str, voters: &str, floor: Floor, leads: bool) -> DiscoveryReply {
        let members =
            list(voters).into_iter().map(|(id, address)| (id, Member { address, voter: true })).collect();
        DiscoveryReply::Initialized(MemberState {
            initial_members: list(initial_members),
            members,
            floor,
            leads,
            consent: None,
        })
    }

    fn discovery(own: &str, configured: &str, heard: &[(&str, DiscoveryReply)]) -> Discovery {
        let heard = heard.iter().map(|(id, reply)| ((*id).to_owned(), reply.clone())).collect();
        Discovery {
            own: own.to_owned(),
            configured: list(configured),
            heard,
            told: list(configured).into_keys().collect(),
        }
    }

    fn decide(own: &str, configured: &str, heard: &[(&str, DiscoveryReply)]) -> Result<Origin, String> {
        let permissions = Permissions { may_bootstrap: true, consent: None };
        discovery(own, configured, heard).decide(&permissions).map_err(|wait_reason| wait_reason.to_string())
    }

    #[test]
    fn a_majority_of_empty_folders_needs_a_consent_that_every_survivor_has_stored() {
        let consent = Some(RecoveryConsent("now".into()));
        let mut survivor = initialized("abc", "abc", floor(3, 9), false);
        let with = |survivor: &DiscoveryReply, consent: &Option<RecoveryConsent>| {
            let heard = [("b", DiscoveryReply::Empty(list("abc"))), ("c", survivor.clone())];
            discovery("a", "abc", &heard)
                .decide(&Permissions { may_bootstrap: true, consent: consent.clone() })
        };
        let loss = LostFolders { empty: vec!["a".into(), "b".into()], survivors: [("c".into(), 9)].into() };
        assert_eq!(with(&survivor, &None), Err(WaitReason::FoldersLost(loss.clone())));
        assert!(with(&survivor, &consent).unwrap_err().to_string().starts_with("c must take"));
        if let DiscoveryReply::Initialized(member_state) = &mut survivor {
            member_state.consent = consent.clone();
        }
        assert_eq!(
            with(&survivor, &None),
            Err(WaitReason::FoldersLost(loss)),
            "an earlier consent does not count"
        );
        assert_eq!(
            with(&survivor, &consent),
            Ok(Origin { initial_members: list("abc"), floor: floor(3, 9), consent })
        );
    }

    #[test]
    fn two_empty_folders_of_five_need_no_consent_and_three_do() {
        let intact = initialized("abcde", "abcde", floor(3, 9), false);
        let blank = DiscoveryReply::Empty(list("abcde"));
        for (third, is_needed) in [(&intact, false), (&blank, true)] {
            let heard =
                [("b", blank.clone()), ("c", third.clone()), ("d", intact.clone()), ("e", intact.clone())];
            assert_eq!(decide("a", "abcde", &heard).is_err(), is_needed);
        }
    }

    #[test]
    fn empty_folders_found_a_cluster_only_if_they_may_or_with_consent() {
        let first_founder = initialized("abc", "abc", Floor::default(), false);
        for other in [DiscoveryReply::Empty(list("abc")), first_founder] {
            let discovery = discovery("a", "abc", &[("b", DiscoveryReply::Empty(list("abc"))), ("c", other)]);
            assert!(discovery.decide(&Permissions { may_bootstrap: true, consent: None }).is_ok());
            let refused = discovery.decide(&Permissions { may_bootstrap: false, consent: None });
            assert!(matches!(refused, Err(WaitReason::FoldersLost(loss)) if loss.survivors.is_empty()));
        }
        let consent = Some(RecoveryConsent("now".into()));
        let permissions = Permissions { may_bootstrap: false, consent };
        let mut discovery = discovery("a", "ab", &[("b", DiscoveryReply::Empty(list("ab")))]);
        assert!(discovery.decide(&permissions).is_ok());
        discovery.told.clear();
        assert!(discovery.decide(&permissions).is_err(), "b would wait for ever");
    }

    #[test]
    fn a_cluster_is_founded_once_every_member_has_shown_the_same_list() {
        let blank = |ids| DiscoveryReply::Empty(list(ids));
        assert!(decide("a", "abc", &[("b", blank("abc"))]).unwrap_err().starts_with("c must answer"));
        assert!(
            decide("a", "abc", &[("b", blank("abc")), ("c", blank("ac"))])
                .unwrap_err()
                .starts_with("c lists")
        );
        let founded = decide("a", "abc", &[("b", blank("abc")), ("c", blank("abc"))]);
        assert_eq!(
            founded,
            Ok(Origin { initial_members: list("abc"), floor: Floor::default(), consent: None })
        );
    }

    #[test]
    fn a_voter_that_lost_its_disk_needs_every_other_voter_and_takes_the_highest_of_each() {
        let leader = ("b", initialized("xyz", "abc", floor(3, 9), true));
        assert!(decide("a", "abcd", std::slice::from_ref(&leader)).unwrap_err().starts_with("c must answer"));
        let rejoined =
            decide("a", "abcd", &[leader.clone(), ("c", initialized("xyz", "abc", floor(4, 2), false))]);
        assert_eq!(rejoined, Ok(Origin { initial_members: list("xyz"), floor: floor(4, 9), consent: None }));
        assert!(decide("a", "abc", &[leader, ("c", initialized("abc", "abc", floor(1, 1), false))]).is_err());
    }

    #[test]
    fn a_removed_member_raises_the_floor_s_term_but_not_its_entry() {
        let heard = [
            ("b", initialized("abc", "abc", floor(3, 8), false)),
            ("c", initialized("abc", "ab", floor(4, 9), false)),
        ];
        assert_eq!(
            decide("a", "abc", &heard),
            Ok(Origin { initial_members: list("abc"), floor: floor(4, 8), consent: None })
        );
    }

    #[test]
    fn a_newcomer_needs_only_the_leader() {
        let heard = |leads| [("b", initialized("abc", "abc", floor(3, 9), leads))];
        assert!(decide("d", "abcd", &heard(false)).is_err());
        assert_eq!(
            decide("d", "abcd", &heard(true)),
            Ok(Origin { initial_members: list("abc"), floor: floor(3, 9), consent: None })
        );
    }
}
