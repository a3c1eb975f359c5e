//! Checks the index against the state, for tests and simulations.

use std::collections::BTreeMap;
use std::fmt::Debug;

use model::records::{NodeId, Resources};

use super::{Index, Partition};
use crate::queues::QueueId;
use crate::resources::sum;

impl Index {
    /// Recounts all usage from the state's containers, and compares this index with one that is built afresh.
    pub(crate) fn audit(&self) -> Result<(), String> {
        for partition in self.partitions.values() {
            self.recount(partition)?;
        }
        let (rebuilt, _) = Self::restore(self.state.clone(), self.rules, self.timers, self.now);
        let rebuilt = rebuilt.derived_values();
        let kept = self.derived_values();
        for what in kept.keys().chain(rebuilt.keys()) {
            check_equal(what, kept.get(what), rebuilt.get(what))?;
        }
        Ok(())
    }

    fn recount(&self, partition: &Partition) -> Result<(), String> {
        let hold_of = |id| self.view().hold_of(id, &partition.label);
        let mut by_node: BTreeMap<&NodeId, Resources> = BTreeMap::new();
        let mut by_queue: BTreeMap<QueueId, (Resources, Resources)> = BTreeMap::new();
        let is_here = |node: &NodeId| self.state.label_of(node).unwrap_or_default() == partition.label;
        for (id, record) in &self.state.applications {
            let mut held = hold_of(*id).map(|hold| hold.amount()).unwrap_or_default();
            let mut used = Resources::ZERO;
            for allocation in record.containers.values().filter(|one| is_here(&one.container.node)) {
                let charge = allocation.charge().cloned().unwrap_or_default();
                *by_node.entry(&allocation.container.node).or_default() += &charge;
                used += &charge;
                held += self.kept_for_updates.get(&allocation.container.id).unwrap_or(&Resources::ZERO);
            }
            for queue in self.tree.lineage(self.apps[id].leaf) {
                let (queue_used, queue_held) = by_queue.entry(queue.id).or_default();
                *queue_used += &used;
                *queue_held += &held;
            }
        }
        for (id, usage) in &partition.queues {
            let counted = by_queue.remove(id).unwrap_or_default();
            check_equal(&self.tree[*id].path, (usage.used.clone(), usage.held.clone()), counted)?;
        }
        for node in self.nodes.iter().filter(|node| node.partition == partition.label) {
            let name = node.id.to_string();
            let usage = (node.used.clone(), node.containers.len() as u32);
            check_equal(&name, usage, self.state.node_use(&node.id))?;
            check_equal(&name, &node.used, &by_node.remove(&node.id).unwrap_or_default())?;
            let hold = node.hold.as_ref().and_then(|hold| hold_of(hold.application));
            let amount = hold.and_then(|hold| Some(hold.size.times((*hold.slots.get(&node.id)?).into())));
            check_equal(&name, node.hold.as_ref().map(|hold| hold.amount.clone()), amount)?;
            let kept = sum(node.updating.iter().map(|id| &self.kept_for_updates[id]));
            check_equal(&name, &node.kept_for_updates, &kept)?;
        }
        Ok(())
    }

    /// Each part of the index that follows from the state, under a name that is the same in any index.
    fn derived_values(&self) -> BTreeMap<String, String> {
        let mut values = BTreeMap::new();
        let mut add = |what: String, value: &dyn Debug| values.insert(what, format!("{value:?}"));
        for queue in self.tree.iter() {
            add(format!("applications of {}", queue.path), self.view().applications_in(queue.id));
            for partition in self.view().live_partitions() {
                let what = format!("{} in `{}`", queue.path, partition.label);
                let own = &partition.queues[&queue.id];
                add(format!("use of {what}"), &(&own.used, own.containers, &own.masters, &own.holders));
                add(format!("users of {what}"), &(&own.users, &own.active_used, own.active_weight));
                add(format!("size of {what}"), &(&partition.calculator.total, &partition.asking));
            }
        }
        for node in self.nodes.iter() {
            let counts = (node.opportunistic, node.unreported);
            let contents = (&node.partition, &node.containers, &node.masters, &node.updating);
            add(node.id.to_string(), &(contents, counts));
        }
        for app in self.apps.values() {
            let leaf = &self.tree[app.leaf].path;
            let unmet: Vec<_> =
                app.demands.iter().map(|(label, demand)| (label, demand.requests.keys())).collect();
            add(app.id.to_string(), &(leaf, &app.used, &app.master, unmet, &app.opportunistic));
        }
        add("active applications".to_owned(), &self.active_by_user);
        values
    }
}

fn check_equal<T: PartialEq + Debug>(what: &str, indexed: T, counted: T) -> Result<(), String> {
    if indexed == counted {
        return Ok(());
    }
    Err(format!("{what}: the index has {indexed:?}, but a recount gives {counted:?}"))
}
