//! The nodes that share a label, and every queue's account of them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use model::records::{ApplicationId, NodeId, Resources};

use super::node::Load;
use super::room::RoomIndex;
use super::{Account, App, Member, Node, Span, Stall, Standing};
use crate::Label;
use crate::queues::{QueueId, QueueOrder, QueueTree};
use crate::resources::{Measure, Sign, most};

#[derive(Debug)]
pub(crate) struct Partition {
    pub label: Label,
    pub measure: Measure,
    pub accounts: BTreeMap<QueueId, Account>,
    /// Its nodes have changed since the queues' shares were worked out.
    pub is_stale: bool,

    /// What the nodes that accept work have free between them.
    pub free: Resources,
    pub nodes: RoomIndex,
    pub racks: BTreeMap<String, RoomIndex>,
    pub loads: BTreeSet<Load>,
    /// The nodes whose free room is not for just any ask.
    pub withheld: BTreeSet<NodeId>,
    /// What is held for gangs and for asks that preempt, which no gang can take.
    pub firmly_held: Resources,

    /// The applications that have a demand here.
    pub wanting: BTreeSet<ApplicationId>,
    pub ahead: BTreeSet<ApplicationId>,
    /// Sleepers, by the room that would wake them.
    short_of_room: BTreeMap<Resources, BTreeSet<ApplicationId>>,
    /// The most that a node has come to have spare since sleepers were last woken.
    gained: Resources,
    roused: BTreeSet<ApplicationId>,
    are_all_roused: bool,
}

impl Partition {
    pub(crate) fn new(label: Label, tree: &QueueTree) -> Self {
        let mut partition = Self {
            label,
            measure: Measure::new(tree.settings()),
            accounts: BTreeMap::new(),
            is_stale: false,
            free: Resources::ZERO,
            nodes: RoomIndex::default(),
            racks: BTreeMap::new(),
            loads: BTreeSet::new(),
            withheld: BTreeSet::new(),
            firmly_held: Resources::ZERO,
            wanting: BTreeSet::new(),
            ahead: BTreeSet::new(),
            short_of_room: BTreeMap::new(),
            gained: Resources::ZERO,
            roused: BTreeSet::new(),
            are_all_roused: false,
        };
        partition.apportion(tree);
        partition
    }

    /// Gives each queue of the tree an account and its share, and rouses every application.
    pub(crate) fn apportion(&mut self, tree: &QueueTree) {
        let mut shares = tree.shares(&self.label, &self.measure.total);
        self.accounts.retain(|id, _| shares.contains_key(id));
        for queue in tree.iter() {
            let account = self.accounts.entry(queue.id).or_default();
            let order = queue.parent.map(|parent| tree[parent].queue_order);
            account.parent = queue.parent;
            account.priority =
                if order == Some(QueueOrder::PriorityUtilization) { queue.priority } else { 0 };
            account.share = shares.remove(&queue.id).unwrap_or_default();
            account.is_capped = !self.measure.fits(&self.measure.total, &account.share.maximum);
            self.edit_lineage(queue.id, |_| {});
        }
        self.rouse_all();
        self.is_stale = false;
    }

    pub(crate) fn rouse_all(&mut self) {
        self.are_all_roused = true;
    }

    pub(crate) fn root(&self) -> &Account {
        &self.accounts[&QueueId::ROOT]
    }

    /// A queue's account, and then its ancestors'.
    pub(crate) fn lineage(&self, id: QueueId) -> impl Iterator<Item = (QueueId, &Account)> {
        let entry = |id: QueueId| (id, &self.accounts[&id]);
        std::iter::successors(Some(entry(id)), move |(_, account)| account.parent.map(entry))
    }

    /// Whether any node has room for the smallest container.
    pub(crate) fn has_spare(&self) -> bool {
        !self.nodes.top().spare.is_zero()
    }

    /// Changes a queue's account and its ancestors', and keeps each in its place among its siblings.
    pub(crate) fn edit_lineage(&mut self, from: QueueId, mut edit: impl FnMut(&mut Account)) {
        let (mut next, mut old_rank, mut new_rank) = (Some(from), None, None);
        while let Some(id) = next
            && let Some(account) = self.accounts.get_mut(&id)
        {
            if old_rank != new_rank {
                if let Some(rank) = &old_rank {
                    account.children.remove(rank);
                }
                account.children.extend(new_rank);
            }
            account.stall = None;
            edit(account);
            new_rank = account.ranking(id, &self.measure);
            old_rank = mem::replace(&mut account.rank, new_rank);
            next = account.parent;
        }
    }

    pub(crate) fn stall(&mut self, id: QueueId, stall: Stall) {
        let mut stall = Some(stall);
        self.edit_lineage(id, |account| account.stall = stall.take());
    }

    /// Changes a user's record. It takes effect in the order of queues with the next `edit_lineage`.
    pub(crate) fn edit_member(&mut self, app: &App, edit: impl FnOnce(&mut Member)) {
        if let Some(account) = self.accounts.get_mut(&app.leaf) {
            account.edit_member(&app.user, app.weight, edit);
        }
    }

    /// Like `edit_lineage`, for a change that takes room from the queues or gives it back.
    pub(crate) fn charge(&mut self, leaf: QueueId, sign: Sign, mut edit: impl FnMut(&mut Account)) {
        let mut roused = mem::take(&mut self.roused);
        self.edit_lineage(leaf, |account| {
            edit(account);
            if sign == Sign::Minus {
                roused.extend(mem::take(&mut account.sleepers));
            }
        });
        self.roused = roused;
    }

    /// Enters an application in the list that its standing names, or takes it out.
    pub(crate) fn list(&mut self, app: &App, standing: &Standing, sign: Sign) {
        match standing {
            Standing::Out => {}
            Standing::Ahead => sign.list(&mut self.ahead, app.id),
            Standing::InLine(rank) => {
                if let Some(account) = self.accounts.get_mut(&app.leaf) {
                    account.line.edit(&app.user, |ranks| sign.list(ranks, *rank));
                }
                self.edit_lineage(app.leaf, |_| {});
            }
            Standing::Asleep(sleep) => {
                if let Some(account) = sleep.queue.and_then(|queue| self.accounts.get_mut(&queue)) {
                    sign.list(&mut account.sleepers, app.id);
                }
                if let Some(room) = &sleep.room {
                    let sleepers = self.short_of_room.entry(room.clone()).or_default();
                    sign.list(sleepers, app.id);
                    if sleepers.is_empty() {
                        self.short_of_room.remove(room);
                    }
                }
            }
        }
    }

    /// The sleepers for whom something has changed.
    pub(crate) fn take_roused(&mut self) -> BTreeSet<ApplicationId> {
        if mem::take(&mut self.are_all_roused) {
            self.roused.clone_from(&self.wanting);
        }
        let gained = mem::take(&mut self.gained);
        let small_enough =
            self.short_of_room.iter().take_while(|(size, _)| size.memory_mb <= gained.memory_mb);
        let fitting = small_enough.filter(|(size, _)| self.measure.fits(size, &gained));
        self.roused.extend(fitting.flat_map(|(_, sleepers)| sleepers));
        mem::take(&mut self.roused)
    }

    pub(crate) fn add_node(&mut self, node: &mut Node) {
        let rack = self.racks.entry(node.spec.rack.clone()).or_default();
        node.seats = (self.nodes.insert(node.id.clone()), rack.insert(node.id.clone()));
        self.measure.total += &node.spec.capacity;
        self.free += &node.free();
        self.is_stale = true;
        self.loads.extend(node.load());
        self.index(node, self.usable(node.spare()));
    }

    pub(crate) fn remove_node(&mut self, node: &Node) {
        self.nodes.remove(node.seats.0);
        if let Some(rack) = self.racks.get_mut(&node.spec.rack) {
            rack.remove(node.seats.1);
            if rack.len() == 0 {
                self.racks.remove(&node.spec.rack);
            }
        }
        self.withheld.remove(&node.id);
        self.measure.total -= &node.spec.capacity;
        self.free -= &node.free();
        self.is_stale = true;
        if let Some(load) = node.load() {
            self.loads.remove(&load);
        }
    }

    /// Changes one of its nodes, and keeps the indexes true.
    pub(crate) fn edit_node(&mut self, node: &mut Node, edit: impl FnOnce(&mut Node)) {
        let (old_spare, old_load, old_free) =
            (self.usable(node.spare()), node.load(), node.free_for_holder());
        self.free -= &node.free();
        let was_withheld = node.is_withheld();
        edit(node);
        self.free += &node.free();
        if node.is_withheld() != was_withheld {
            Sign::of(!was_withheld).list(&mut self.withheld, node.id.clone());
        }
        let (spare, load) = (self.usable(node.spare()), node.load());
        if load != old_load {
            if let Some(load) = old_load {
                self.loads.remove(&load);
            }
            self.loads.extend(load);
        }
        if let Some(hold) = node.hold.as_ref().filter(|_| !node.free_for_holder().fits_in(&old_free)) {
            self.roused.insert(hold.application);
        }
        if !spare.fits_in(&old_spare) {
            self.gained = most(&self.gained, &spare);
        }
        if spare != old_spare {
            self.index(node, spare);
        }
    }

    /// Memory beside no vcores would make a range of nodes look promising when it is not.
    fn usable(&self, spare: Resources) -> Resources {
        if self.measure.fits(&self.measure.minimum, &spare) { spare } else { Resources::ZERO }
    }

    fn index(&mut self, node: &Node, spare: Resources) {
        let span = Span { spare, capacity: node.spec.capacity.clone() };
        if let Some(rack) = self.racks.get_mut(&node.spec.rack) {
            rack.set(node.seats.1, span.clone());
        }
        self.nodes.set(node.seats.0, span);
    }
}
