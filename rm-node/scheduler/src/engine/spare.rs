//! Room that counts against no guarantee of the asker's: other partitions' idle nodes, and the nodes'
//! queues for opportunistic containers. Applications take it in turns, one ask each.

use std::collections::BTreeSet;
use std::ops::Bound;

use model::records::ApplicationId;

use super::Scheduler;
use super::placement::{Reach, Want};
use crate::Label;
use crate::index::{Node, Partition, REQUESTS_TRIED, Slots};
use crate::state::AskKey;

impl Scheduler {
    /// Offers non-exclusive partitions to the asks that the default partition has just failed to serve.
    pub(super) fn lend(&mut self, budget: &mut usize) {
        let lenders: Vec<Label> = self.lenders().map(|partition| partition.label.clone()).collect();
        for label in lenders {
            self.deal(
                budget,
                |scheduler| {
                    scheduler.partitions[&label].has_spare().then(|| &scheduler.partitions[""].wanting)
                },
                |scheduler, id| scheduler.borrow(id, &label),
            );
        }
    }

    pub(super) fn lenders(&self) -> impl Iterator<Item = &Partition> {
        let shared = self.ledger.labels.iter().filter(|(_, is_exclusive)| !**is_exclusive);
        shared.map(|(label, _)| &self.partitions[label])
    }

    pub(super) fn may_borrow(&self, want: &Want) -> bool {
        want.request.terms.partition.is_empty() && (!want.is_master() || self.tree.settings().am_may_borrow)
    }

    pub(super) fn borrow(&self, id: ApplicationId, lender: &str) -> Option<(AskKey, Slots)> {
        for (key, since) in self.apps[&id].demands[""].first_requests() {
            let (at_home, want) = (self.want(id, key, ""), self.want(id, key, lender));
            // During a locality wait it is not yet known that the default partition cannot serve the ask.
            if !self.may_borrow(&want) || self.reach(&at_home, *since).1.is_some() {
                break;
            }
            if let Some(slots) = self.find_room(&want, Reach::Anywhere) {
                return Some((key.clone(), slots));
            }
            if !want.is_strict() && self.fits_idle_nodes(&want) {
                break;
            }
        }
        None
    }

    pub(super) fn place_opportunistic(&mut self, budget: &mut usize) {
        self.deal(
            budget,
            |scheduler| {
                let is_any_open = scheduler.partitions.values().any(|partition| !partition.loads.is_empty());
                is_any_open.then_some(&scheduler.agenda.opportunists)
            },
            Self::next_opportunistic,
        );
    }

    pub(super) fn next_opportunistic(&self, id: ApplicationId) -> Option<(AskKey, Slots)> {
        self.apps[&id].opportunistic.iter().take(REQUESTS_TRIED).find_map(|key| {
            let partition = self.partitions.get(&self.record_of(id).requests[key].terms.partition)?;
            let node = self.shortest_queue(&self.want(id, key, &partition.label))?;
            Some((key.clone(), Slots::from([(node.id.clone(), 1)])))
        })
    }

    /// On a named host, or else in a named rack, or else anywhere.
    fn shortest_queue<'a>(&'a self, want: &Want<'a>) -> Option<&'a Node> {
        // A node never starts what does not fit beside the application's own master.
        let master = want.record.master().map(|lease| &lease.container);
        let will_do = |node: &&Node| {
            let taken = master.filter(|master| master.node == node.id).map(|master| master.size.clone());
            want.measure().fits(&want.size().plus(&taken.unwrap_or_default()), &node.spec.capacity)
                && self.is_eligible(want, node)
        };
        let named = want.request.named().flat_map(|(host, _)| self.nodes_on(host, want.partition));
        let on_host =
            named.filter(will_do).filter_map(|node| Some((node.load()?, node))).min_by(|a, b| a.0.cmp(&b.0));
        let by_load = || want.partition.loads.iter().map(|(.., id)| &self.nodes[id]).filter(will_do);
        let in_rack = || {
            want.request.named().find(|(rack, _)| want.partition.racks.contains_key(*rack))?;
            by_load().find(|node| want.request.names(&node.spec.rack).is_some())
        };
        on_host.map(|(_, node)| node).or_else(in_rack).or_else(|| by_load().next())
    }

    /// Goes round the `takers`, from where the last deal stopped, until there are none or none can be served.
    fn deal(
        &mut self,
        budget: &mut usize,
        takers: impl Fn(&Self) -> Option<&BTreeSet<ApplicationId>>,
        offer: impl Fn(&Self, ApplicationId) -> Option<(AskKey, Slots)>,
    ) {
        let mut refusals = 0;
        while *budget > 0
            && let Some(takers) = takers(self).filter(|takers| refusals < takers.len())
        {
            let after = self.agenda.last_dealt.map_or(Bound::Unbounded, Bound::Excluded);
            let Some(&id) = takers.range((after, Bound::Unbounded)).next().or(takers.first()) else { return };
            self.agenda.last_dealt = Some(id);
            refusals += 1;
            if let Some((key, slots)) = offer(self, id) {
                *budget = budget.saturating_sub(self.grant(id, &key, &slots));
                refusals = 0;
            }
        }
    }
}
