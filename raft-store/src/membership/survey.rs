//! What a member with an empty folder must learn before it takes part. Pure.
//!
//! It cannot tell a new cluster from a lost disk, and so may have forgotten votes and entries. Each of
//! those was given to another voter. So once it has heard from all of them, it knows a [`Floor`] that
//! covers whatever it promised. That fails if a majority has forgotten, so then the operator must consent.

use std::collections::{BTreeMap, BTreeSet};

use schema::DroppedBefore;
use serde::{Deserialize, Serialize};

use super::consent::Permissions;
use crate::config::names;
use crate::records::Position;
use crate::{Consent, Loss, Member, MemberId, Obstacle};

/// A member acts as if it had voted in `term` and held the log up to `last`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Floor {
    pub(crate) term: u64,
    pub(crate) last: Option<Position>,
}

impl Floor {
    pub(crate) fn max(self, other: Self) -> Self {
        Self { term: self.term.max(other.term), last: self.last.max(other.last) }
    }
}

/// What one member says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Introduction {
    /// Its folder is empty too, and its configuration lists these members.
    Blank(BTreeMap<MemberId, String>),
    Settled(Standing),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub(crate) founders: BTreeMap<MemberId, String>,
    pub(crate) members: BTreeMap<MemberId, Member>,
    pub(crate) floor: Floor,
    pub(crate) leads: bool,
    /// The latest that it has stored.
    #[serde(with = "DroppedBefore::<2>")]
    pub(crate) consent: Option<Consent>,
}

/// The cluster that a new folder belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) founders: BTreeMap<MemberId, String>,
    pub(crate) floor: Floor,
    pub(crate) consent: Option<Consent>,
}

pub(crate) struct Survey {
    pub(super) own: MemberId,
    pub(super) configured: BTreeMap<MemberId, String>,
    pub(super) heard: BTreeMap<MemberId, Introduction>,
    /// Those that have answered a request which carried the consent.
    pub(super) told: BTreeSet<MemberId>,
}

impl Survey {
    pub(super) fn conclude(&self, permissions: &Permissions) -> Result<Origin, Obstacle> {
        let settled = || {
            self.heard.iter().filter_map(|(id, introduction)| match introduction {
                Introduction::Settled(standing) => Some((id, standing)),
                Introduction::Blank(_) => None,
            })
        };
        let Some((id, latest)) = settled().max_by_key(|(_, standing)| (standing.floor.last, standing.leads))
        else {
            return self.found(permissions);
        };
        let as_listed = latest.members.get(&self.own);
        if settled().any(|(_, standing)| standing.founders != latest.founders)
            || as_listed.is_some_and(|member| member.address != self.configured[&self.own])
        {
            return Err(Self::disagreement(id));
        }
        // Whoever the leader does not count as a voter has no promise that matters.
        if !latest.leads || as_listed.is_some_and(|member| member.voter) {
            self.require(latest.members.iter().filter(|(_, member)| member.voter).map(|(id, _)| id))?;
        }
        let term = settled().map(|(_, standing)| standing.floor.term).max().unwrap_or(0);
        // What only a removed member holds was never committed, and no candidate will ever have it.
        let voters = settled().filter(|(id, _)| latest.members.get(*id).is_some_and(|member| member.voter));
        let last = voters.map(|(_, standing)| standing.floor.last).max().unwrap_or(latest.floor.last);
        if as_listed.is_some_and(|member| member.voter) {
            let voters = latest.members.iter().filter(|(_, member)| member.voter);
            self.require_consent(voters.map(|(id, _)| id), permissions)?;
        }
        let consent = permissions.consent.clone().or_else(|| latest.consent.clone());
        Ok(Origin { founders: latest.founders.clone(), floor: Floor { term, last }, consent })
    }

    /// Needs every voter to have been heard.
    fn require_consent<'a>(
        &self,
        voters: impl Iterator<Item = &'a MemberId>,
        permissions: &Permissions,
    ) -> Result<(), Obstacle> {
        let mut loss = Loss { empty: Vec::new(), survivors: BTreeMap::new() };
        let mut uninformed = Vec::new();
        for id in voters {
            let Some(Introduction::Settled(standing)) = self.heard.get(id) else {
                // Once this member has joined it no longer passes the consent on.
                if *id != self.own && !self.told.contains(id) {
                    uninformed.push(id);
                }
                loss.empty.push(id.clone());
                continue;
            };
            if standing.consent != permissions.consent {
                uninformed.push(id);
            }
            // One that has never voted is only a founder that came to the end of its survey first.
            match standing.floor {
                Floor { term: 1.., last } => {
                    loss.survivors.insert(id.clone(), last.map_or(0, |last| last.index));
                }
                Floor { term: 0, .. } => loss.empty.push(id.clone()),
            }
        }
        let is_majority_lost = loss.empty.len() > loss.survivors.len();
        let is_new_cluster = loss.survivors.is_empty() && permissions.may_found;
        match &permissions.consent {
            None if is_majority_lost && !is_new_cluster => Err(Obstacle::FoldersLost(loss)),
            Some(_) if is_majority_lost && !uninformed.is_empty() => Err(Obstacle::Members(format!(
                "{} must take the consent to recover; if this lasts, check that this release runs there",
                names(uninformed)
            ))),
            _ => Ok(()),
        }
    }

    fn found(&self, permissions: &Permissions) -> Result<Origin, Obstacle> {
        let differs =
            |told: &Introduction| !matches!(told, Introduction::Blank(list) if *list == self.configured);
        if let Some((id, _)) = self.heard.iter().find(|(_, introduction)| differs(introduction)) {
            return Err(Self::disagreement(id));
        }
        self.require(self.configured.keys())?;
        self.require_consent(self.configured.keys(), permissions)?;
        Ok(Origin {
            founders: self.configured.clone(),
            floor: Floor::default(),
            consent: permissions.consent.clone(),
        })
    }

    fn require<'a>(&self, ids: impl Iterator<Item = &'a MemberId>) -> Result<(), Obstacle> {
        let silent: Vec<_> = ids.filter(|id| **id != self.own && !self.heard.contains_key(*id)).collect();
        if silent.is_empty() {
            return Ok(());
        }
        Err(Obstacle::Members(format!(
            "{} must answer once; start them, or remove them from the cluster",
            names(silent)
        )))
    }

    fn disagreement(id: &MemberId) -> Obstacle {
        Obstacle::Members(format!(
            "{id} lists other members or addresses, or belongs to another cluster; give every member the same list"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(ids: &str) -> BTreeMap<MemberId, String> {
        ids.chars().map(|id| (id.to_string(), format!("{id}:1"))).collect()
    }

    fn floor(term: u64, index: u64) -> Floor {
        Floor { term, last: Some(Position { term: 1, index }) }
    }

    fn settled(founders: &str, voters: &str, floor: Floor, leads: bool) -> Introduction {
        let members =
            list(voters).into_iter().map(|(id, address)| (id, Member { address, voter: true })).collect();
        Introduction::Settled(Standing { founders: list(founders), members, floor, leads, consent: None })
    }

    fn survey(own: &str, configured: &str, heard: &[(&str, Introduction)]) -> Survey {
        let heard = heard.iter().map(|(id, introduction)| ((*id).to_owned(), introduction.clone())).collect();
        Survey {
            own: own.to_owned(),
            configured: list(configured),
            heard,
            told: list(configured).into_keys().collect(),
        }
    }

    fn conclude(own: &str, configured: &str, heard: &[(&str, Introduction)]) -> Result<Origin, String> {
        let permissions = Permissions { may_found: true, consent: None };
        survey(own, configured, heard).conclude(&permissions).map_err(|obstacle| obstacle.to_string())
    }

    #[test]
    fn a_majority_of_empty_folders_needs_a_consent_that_every_survivor_has_stored() {
        let consent = Some(Consent("now".into()));
        let mut survivor = settled("abc", "abc", floor(3, 9), false);
        let with = |survivor: &Introduction, consent: &Option<Consent>| {
            let heard = [("b", Introduction::Blank(list("abc"))), ("c", survivor.clone())];
            survey("a", "abc", &heard).conclude(&Permissions { may_found: true, consent: consent.clone() })
        };
        let loss = Loss { empty: vec!["a".into(), "b".into()], survivors: [("c".into(), 9)].into() };
        assert_eq!(with(&survivor, &None), Err(Obstacle::FoldersLost(loss.clone())));
        assert!(with(&survivor, &consent).unwrap_err().to_string().starts_with("c must take"));
        if let Introduction::Settled(standing) = &mut survivor {
            standing.consent = consent.clone();
        }
        assert_eq!(
            with(&survivor, &None),
            Err(Obstacle::FoldersLost(loss)),
            "an earlier consent does not count"
        );
        assert_eq!(
            with(&survivor, &consent),
            Ok(Origin { founders: list("abc"), floor: floor(3, 9), consent })
        );
    }

    #[test]
    fn two_empty_folders_of_five_need_no_consent_and_three_do() {
        let intact = settled("abcde", "abcde", floor(3, 9), false);
        let blank = Introduction::Blank(list("abcde"));
        for (third, is_needed) in [(&intact, false), (&blank, true)] {
            let heard =
                [("b", blank.clone()), ("c", third.clone()), ("d", intact.clone()), ("e", intact.clone())];
            assert_eq!(conclude("a", "abcde", &heard).is_err(), is_needed);
        }
    }

    #[test]
    fn empty_folders_found_a_cluster_only_if_they_may_or_with_consent() {
        let first_founder = settled("abc", "abc", Floor::default(), false);
        for other in [Introduction::Blank(list("abc")), first_founder] {
            let survey = survey("a", "abc", &[("b", Introduction::Blank(list("abc"))), ("c", other)]);
            assert!(survey.conclude(&Permissions { may_found: true, consent: None }).is_ok());
            let refused = survey.conclude(&Permissions { may_found: false, consent: None });
            assert!(matches!(refused, Err(Obstacle::FoldersLost(loss)) if loss.survivors.is_empty()));
        }
        let consent = Some(Consent("now".into()));
        let permissions = Permissions { may_found: false, consent };
        let mut survey = survey("a", "ab", &[("b", Introduction::Blank(list("ab")))]);
        assert!(survey.conclude(&permissions).is_ok());
        survey.told.clear();
        assert!(survey.conclude(&permissions).is_err(), "b would wait for ever");
    }

    #[test]
    fn a_cluster_is_founded_once_every_member_has_shown_the_same_list() {
        let blank = |ids| Introduction::Blank(list(ids));
        assert!(conclude("a", "abc", &[("b", blank("abc"))]).unwrap_err().starts_with("c must answer"));
        assert!(
            conclude("a", "abc", &[("b", blank("abc")), ("c", blank("ac"))])
                .unwrap_err()
                .starts_with("c lists")
        );
        let founded = conclude("a", "abc", &[("b", blank("abc")), ("c", blank("abc"))]);
        assert_eq!(founded, Ok(Origin { founders: list("abc"), floor: Floor::default(), consent: None }));
    }

    #[test]
    fn a_voter_that_lost_its_disk_needs_every_other_voter_and_takes_the_highest_of_each() {
        let leader = ("b", settled("xyz", "abc", floor(3, 9), true));
        assert!(
            conclude("a", "abcd", std::slice::from_ref(&leader)).unwrap_err().starts_with("c must answer")
        );
        let rejoined =
            conclude("a", "abcd", &[leader.clone(), ("c", settled("xyz", "abc", floor(4, 2), false))]);
        assert_eq!(rejoined, Ok(Origin { founders: list("xyz"), floor: floor(4, 9), consent: None }));
        assert!(conclude("a", "abc", &[leader, ("c", settled("abc", "abc", floor(1, 1), false))]).is_err());
    }

    #[test]
    fn a_removed_member_raises_the_floor_s_term_but_not_its_entry() {
        let heard = [
            ("b", settled("abc", "abc", floor(3, 8), false)),
            ("c", settled("abc", "ab", floor(4, 9), false)),
        ];
        assert_eq!(
            conclude("a", "abc", &heard),
            Ok(Origin { founders: list("abc"), floor: floor(4, 8), consent: None })
        );
    }

    #[test]
    fn a_newcomer_needs_only_the_leader() {
        let heard = |leads| [("b", settled("abc", "abc", floor(3, 9), leads))];
        assert!(conclude("d", "abcd", &heard(false)).is_err());
        assert_eq!(
            conclude("d", "abcd", &heard(true)),
            Ok(Origin { founders: list("abc"), floor: floor(3, 9), consent: None })
        );
    }
}
