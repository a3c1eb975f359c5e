//! The nodes that share a label, and every queue's usage of them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use model::records::{ApplicationId, NodeId, Resources};

use super::app::Status;
use super::node::Load;
use super::node_tree::NodeTree;
use super::usage::UserUsage;
use super::{App, Blocked, Largest, Node, QueueUsage, RankQueue};
use crate::queues::{QueueId, QueueOrder, QueueTree};
use crate::resources::{ResourceCalculator, Sign, max_each};
use crate::state::Label;

#[derive(Debug)]
pub(crate) struct Partition {
    pub label: Label,
    pub calculator: ResourceCalculator,
    pub queues: BTreeMap<QueueId, QueueUsage>,
    rank_queue: RankQueue,
    /// Its nodes have changed since the queues' shares were computed.
    pub(super) has_stale_shares: bool,

    /// The total free room of the nodes that accept work.
    pub free: Resources,
    pub nodes: NodeTree,
    pub racks: BTreeMap<String, NodeTree>,
    /// The nodes that can queue another opportunistic container.
    pub loads: BTreeSet<Load>,
    /// The nodes that have a hold, keep room for an update, or accept no work.
    pub withheld: BTreeSet<NodeId>,
    /// The room that is held for gangs and for asks that preempt. No other gang can take it.
    pub firmly_held: Resources,

    /// The applications that have unmet asks here.
    pub asking: BTreeSet<ApplicationId>,
    /// The awake applications that have a hold here.
    pub awake_with_hold: BTreeSet<ApplicationId>,
    /// The sleeping applications, by the available room that would wake them.
    waiting_for_room: BTreeMap<Resources, BTreeSet<ApplicationId>>,
    /// The most room that a node has come to have available since `take_woken` was last called.
    gained: Resources,
    woken: BTreeSet<ApplicationId>,
    are_all_woken: bool,
}

impl Partition {
    pub(super) fn new(label: Label, tree: &QueueTree, rank_queue: RankQueue) -> Self {
        let mut partition = Self {
            label,
            calculator: ResourceCalculator::new(tree.settings()),
            queues: BTreeMap::new(),
            rank_queue,
            has_stale_shares: false,
            free: Resources::ZERO,
            nodes: NodeTree::default(),
            racks: BTreeMap::new(),
            loads: BTreeSet::new(),
            withheld: BTreeSet::new(),
            firmly_held: Resources::ZERO,
            asking: BTreeSet::new(),
            awake_with_hold: BTreeSet::new(),
            waiting_for_room: BTreeMap::new(),
            gained: Resources::ZERO,
            woken: BTreeSet::new(),
            are_all_woken: false,
        };
        partition.refresh_shares(tree);
        partition
    }

    pub(crate) fn root(&self) -> &QueueUsage {
        &self.queues[&QueueId::ROOT]
    }

    /// The usage of a queue, and then of each of its ancestors.
    pub(crate) fn lineage(&self, id: QueueId) -> impl Iterator<Item = (QueueId, &QueueUsage)> {
        let entry = |id: QueueId| (id, &self.queues[&id]);
        std::iter::successors(Some(entry(id)), move |(_, usage)| usage.parent.map(entry))
    }

    /// Whether any node has room for the smallest container.
    pub(crate) fn has_room(&self) -> bool {
        !self.nodes.largest().available.is_zero()
    }

    /// Gives each queue of the tree its entry and its share, and wakes every application.
    pub(super) fn refresh_shares(&mut self, tree: &QueueTree) {
        let mut shares = tree.shares(&self.label, &self.calculator.total);
        self.queues.retain(|id, _| shares.contains_key(id));
        for queue in tree.iter() {
            let usage = self.queues.entry(queue.id).or_default();
            let order = queue.parent.map(|parent| tree[parent].queue_order);
            usage.parent = queue.parent;
            usage.priority = if order == Some(QueueOrder::PriorityUtilization) { queue.priority } else { 0 };
            usage.share = shares.remove(&queue.id).unwrap_or_default();
            usage.is_capped = !self.calculator.fits(&self.calculator.total, &usage.share.maximum);
            self.edit_lineage(queue.id, |_| {});
        }
        self.wake_all();
        self.has_stale_shares = false;
    }

    pub(super) fn wake_all(&mut self) {
        self.are_all_woken = true;
    }

    /// Changes the usage of a queue and of its ancestors, unblocks them, and sorts each again among its siblings.
    fn edit_lineage(&mut self, from: QueueId, mut edit: impl FnMut(&mut QueueUsage)) {
        let mut next = Some(from);
        let mut old_rank = None;
        let mut new_rank = None;
        while let Some(id) = next
            && let Some(usage) = self.queues.get_mut(&id)
        {
            // The two ranks are those of the child that the last iteration changed.
            if old_rank != new_rank {
                if let Some(rank) = &old_rank {
                    usage.awake_children.remove(rank);
                }
                usage.awake_children.extend(new_rank);
            }
            usage.blocked = None;
            edit(usage);
            new_rank = usage.is_awake().then(|| (self.rank_queue)(id, usage, &self.calculator));
            old_rank = mem::replace(&mut usage.rank, new_rank);
            next = usage.parent;
        }
    }

    pub(super) fn block(&mut self, id: QueueId, why: Blocked) {
        // Only the first queue of the lineage is blocked.
        let mut why = Some(why);
        self.edit_lineage(id, |usage| usage.blocked = why.take());
    }

    /// Changes a user's usage. The queues are not unblocked or sorted again until the next `charge`.
    pub(super) fn edit_user(&mut self, app: &App, edit: impl FnOnce(&mut UserUsage)) {
        if let Some(usage) = self.queues.get_mut(&app.leaf) {
            usage.edit_user(&app.user, app.weight, edit);
        }
    }

    /// Changes the usage of a leaf and of its ancestors. If `sign` gives room back, their sleepers are woken.
    pub(super) fn charge(&mut self, leaf: QueueId, sign: Sign, mut edit: impl FnMut(&mut QueueUsage)) {
        let mut woken = mem::take(&mut self.woken);
        self.edit_lineage(leaf, |usage| {
            edit(usage);
            if sign == Sign::Minus {
                woken.extend(mem::take(&mut usage.sleepers));
            }
        });
        self.woken = woken;
    }

    /// Adds an application to the lists that its status calls for, or removes it from them.
    pub(super) fn list(&mut self, app: &App, status: &Status, sign: Sign) {
        match status {
            Status::Unlisted => {}
            Status::AwakeWithHold => sign.update_set(&mut self.awake_with_hold, app.id),
            Status::Awake(rank) => {
                if let Some(usage) = self.queues.get_mut(&app.leaf) {
                    usage.awake_applications.update(&app.user, *rank, sign);
                }
                self.edit_lineage(app.leaf, |_| {});
            }
            Status::Asleep { room, queue } => {
                if let Some(usage) = queue.and_then(|queue| self.queues.get_mut(&queue)) {
                    sign.update_set(&mut usage.sleepers, app.id);
                }
                if let Some(room) = room {
                    let sleepers = self.waiting_for_room.entry(room.clone()).or_default();
                    sign.update_set(sleepers, app.id);
                    if sleepers.is_empty() {
                        self.waiting_for_room.remove(room);
                    }
                }
            }
        }
    }

    /// Returns the sleeping applications for which something has changed.
    pub(super) fn take_woken(&mut self) -> BTreeSet<ApplicationId> {
        if mem::take(&mut self.are_all_woken) {
            self.woken.clone_from(&self.asking);
        }
        let gained = mem::take(&mut self.gained);
        let small_enough =
            self.waiting_for_room.iter().take_while(|(size, _)| size.memory_mb <= gained.memory_mb);
        let fitting = small_enough.filter(|(size, _)| self.calculator.fits(size, &gained));
        self.woken.extend(fitting.flat_map(|(_, sleepers)| sleepers));
        mem::take(&mut self.woken)
    }

    pub(super) fn add_node(&mut self, node: &mut Node) {
        node.partition_position = self.nodes.insert(node.id.clone());
        node.rack_position = self.racks.entry(node.spec.rack.clone()).or_default().insert(node.id.clone());
        self.calculator.total += &node.spec.capacity;
        self.free += &node.free();
        self.has_stale_shares = true;
        self.loads.extend(node.load());
        self.set_in_trees(node, self.usable_room(node));
    }

    pub(super) fn remove_node(&mut self, node: &Node) {
        self.nodes.remove(node.partition_position);
        if let Some(rack) = self.racks.get_mut(&node.spec.rack) {
            rack.remove(node.rack_position);
            if rack.len() == 0 {
                self.racks.remove(&node.spec.rack);
            }
        }
        self.withheld.remove(&node.id);
        self.calculator.total -= &node.spec.capacity;
        self.free -= &node.free();
        self.has_stale_shares = true;
        if let Some(load) = node.load() {
            self.loads.remove(&load);
        }
    }

    /// Changes one of the partition's nodes, and updates all that is derived from it.
    pub(super) fn edit_node(&mut self, node: &mut Node, edit: impl FnOnce(&mut Node)) {
        let old_room = self.usable_room(node);
        let old_load = node.load();
        let old_free_for_holder = node.free_for_holder();
        let was_withheld = node.is_withheld();
        self.free -= &node.free();
        edit(node);
        self.free += &node.free();
        if node.is_withheld() != was_withheld {
            Sign::of(!was_withheld).update_set(&mut self.withheld, node.id.clone());
        }
        let load = node.load();
        if load != old_load {
            if let Some(load) = old_load {
                self.loads.remove(&load);
            }
            self.loads.extend(load);
        }
        if let Some(hold) = &node.hold
            && !node.free_for_holder().fits_in(&old_free_for_holder)
        {
            self.woken.insert(hold.application);
        }
        let room = self.usable_room(node);
        if !room.fits_in(&old_room) {
            self.gained = max_each(&self.gained, &room);
        }
        if room != old_room {
            self.set_in_trees(node, room);
        }
    }

    /// Room that fits no container counts as zero. Otherwise free memory beside no free vcores would make a search
    /// enter a subtree in vain.
    fn usable_room(&self, node: &Node) -> Resources {
        let available = node.available();
        if self.calculator.fits(&self.calculator.minimum, &available) { available } else { Resources::ZERO }
    }

    fn set_in_trees(&mut self, node: &Node, available: Resources) {
        let entry = Largest { available, capacity: node.spec.capacity.clone() };
        if let Some(rack) = self.racks.get_mut(&node.spec.rack) {
            rack.set(node.rack_position, entry.clone());
        }
        self.nodes.set(node.partition_position, entry);
    }
}
