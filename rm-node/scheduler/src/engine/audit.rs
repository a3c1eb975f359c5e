//! Checks of the books against the ledger, for tests and simulations.

use std::collections::BTreeMap;
use std::fmt::Debug;

use model::records::{ApplicationId, NodeId, Resources};

use super::Scheduler;
use super::turn::Turn;
use crate::index::{Partition, Stall};
use crate::queues::QueueId;

impl Scheduler {
    /// Recounts every tally from the ledger's containers, and compares the books with a rebuilt scheduler's.
    pub fn audit(&self) -> Result<(), String> {
        self.partitions.values().try_for_each(|partition| self.recount(partition))?;
        let rebuilt = Self::rebuild(self.ledger.clone(), self.timers, self.now);
        let (kept, rebuilt) = (self.tallies(), rebuilt.tallies());
        kept.keys().chain(rebuilt.keys()).try_for_each(|what| same(what, kept.get(what), rebuilt.get(what)))
    }

    /// After a pass that ran to its end: nothing that fits and is allowed waits, and all that waits says why.
    pub fn audit_waiting(&self) -> Result<(), String> {
        for partition in self.partitions.values() {
            for id in &partition.wanting {
                let mut lineage = partition.lineage(self.apps[id].leaf);
                let is_saved = lineage.any(|(_, account)| matches!(account.stall, Some(Stall::SavingFor(_))));
                let has_room = matches!(self.consider(*id, &partition.label), Turn::Grant(..))
                    || self.scan_finds_room(*id, partition);
                if has_room && !is_saved {
                    let demand = &self.apps[id].demands[&partition.label];
                    return Err(format!("{id} waits, though there is room for {demand:?}"));
                }
            }
        }
        // An application that the limits now admit is activated within a heartbeat interval.
        let is_due = |id| !self.record_of(id).is_active && self.alarms.next().is_some();
        match self.waiting_applications().into_iter().find(|id| self.explain(*id).is_empty() && !is_due(*id))
        {
            Some(id) => Err(format!("{id} waits without a reason")),
            None => Ok(()),
        }
    }

    /// Tries an application's first request on every node, without the indexes.
    fn scan_finds_room(&self, id: ApplicationId, partition: &Partition) -> bool {
        self.apps[&id].demands[&partition.label].first_requests().next().is_some_and(|(key, _)| {
            let want = self.want(id, key, &partition.label);
            let nodes = self.nodes.iter().filter(|node| self.is_eligible(&want, node));
            let slots: u64 =
                nodes.map(|node| u64::from(want.measure().slots(want.size(), &node.spare()))).sum();
            want.request.places.is_empty()
                && slots >= want.count.into()
                && self.obstacles(&want).next().is_none()
        })
    }

    fn recount(&self, partition: &Partition) -> Result<(), String> {
        let mut by_node: BTreeMap<&NodeId, Resources> = BTreeMap::new();
        let mut by_queue: BTreeMap<QueueId, (Resources, Resources)> = BTreeMap::new();
        let is_here = |node: &NodeId| self.ledger.label_of(node).unwrap_or_default() == partition.label;
        for (id, record) in &self.ledger.applications {
            let mut held = self.hold_of(*id, &partition.label).map(|hold| hold.amount()).unwrap_or_default();
            let mut used = Resources::ZERO;
            for lease in record.containers.values().filter(|lease| is_here(&lease.container.node)) {
                let charge = lease.charge().cloned().unwrap_or_default();
                *by_node.entry(&lease.container.node).or_default() += &charge;
                used += &charge;
                held += self.promises.get(&lease.container.id).unwrap_or(&Resources::ZERO);
            }
            for queue in self.tree.lineage(self.apps[id].leaf) {
                let tally = by_queue.entry(queue.id).or_default();
                *tally = (tally.0.plus(&used), tally.1.plus(&held));
            }
        }
        for (id, account) in &partition.accounts {
            let counted = by_queue.remove(id).unwrap_or_default();
            same(&self.tree[*id].path, (account.used.clone(), account.held.clone()), counted)?;
        }
        for node in self.nodes.iter().filter(|node| node.partition == partition.label) {
            let (name, counted) = (node.id.to_string(), by_node.remove(&node.id).unwrap_or_default());
            same(&name, (node.used.clone(), node.containers.len() as u32), self.ledger.node_use(&node.id))?;
            same(&name, &node.used, &counted)?;
            let hold = node.hold.as_ref().and_then(|hold| self.hold_of(hold.application, &partition.label));
            let amount = hold.and_then(|hold| Some(hold.size.times((*hold.slots.get(&node.id)?).into())));
            same(&name, node.hold.as_ref().map(|hold| hold.amount.clone()), amount)?;
            let promised = node.growing.iter().fold(Resources::ZERO, |sum, id| sum.plus(&self.promises[id]));
            same(&name, &node.promised, &promised)?;
        }
        Ok(())
    }

    /// All of the books that follows from the ledger, by names that are the same in any scheduler.
    fn tallies(&self) -> BTreeMap<String, String> {
        let mut tallies = BTreeMap::new();
        let mut note = |what: String, tally: &dyn Debug| tallies.insert(what, format!("{tally:?}"));
        for queue in self.tree.iter() {
            note(format!("applications of {}", queue.path), self.roster(queue.id));
            for partition in self.live_partitions() {
                let (what, own) =
                    (format!("{} in `{}`", queue.path, partition.label), &partition.accounts[&queue.id]);
                note(format!("use of {what}"), &(&own.used, own.containers, &own.masters, &own.holders));
                note(format!("users of {what}"), &(&own.users, &own.active_used, own.active_weight));
                note(format!("size of {what}"), &(&partition.measure.total, &partition.wanting));
            }
        }
        for node in self.nodes.iter() {
            let counts = (node.opportunistic, node.unreported);
            note(
                node.id.to_string(),
                &(&node.partition, &node.containers, &node.masters, &node.growing, counts),
            );
        }
        for app in self.apps.values() {
            let unmet: Vec<_> =
                app.demands.iter().map(|(label, demand)| (label, demand.requests.keys())).collect();
            note(
                app.id.to_string(),
                &(&self.tree[app.leaf].path, &app.used, &app.master, unmet, &app.opportunistic),
            );
        }
        note("active applications".to_owned(), &self.active_by_user);
        tallies
    }
}

fn same<T: PartialEq + Debug>(what: &str, booked: T, counted: T) -> Result<(), String> {
    if booked == counted {
        Ok(())
    } else {
        Err(format!("{what}: the books say {booked:?}, and a recount {counted:?}"))
    }
}
