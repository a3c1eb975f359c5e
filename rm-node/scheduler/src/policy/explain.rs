//! Explains why an application waits, by calling the same rules that make it wait.

use std::collections::BTreeSet;
use std::time::Duration;

use config::QUEUE_PREFIX;
use model::records::{ApplicationId, ContainerId, Resources};
use model::wait::{Limit, MAX_LISTED, NODE_PREFIX, TRUSTED_USERS, Wait};

use super::ask::PendingAsk;
use super::limits::{self, LeafLimits, Reached};
use super::placement::{self, Locality};
use super::{activation, borrowing, filters, updates};
use crate::index::{App, Blocked, HoldKind, Node, Partition, Slots, View};
use crate::queues::QueueId;
use crate::state::PendingUpdate;

/// The largest holders are picked from this many of the oldest.
const HOLDERS_COMPARED: usize = 64;

/// Returns each limit that holds back one of the application's first asks or updates.
pub(crate) fn explain(view: View, id: ApplicationId) -> Vec<Wait> {
    let Some(app) = view.find_app(id) else { return Vec::new() };
    let record = view.record(id);
    if !record.is_active {
        return explain_inactive(view, app);
    }
    let mut waits = Vec::new();
    for (label, demand) in &app.demands {
        let mut is_behind = false;
        for (key, since) in demand.requests.iter().take(MAX_LISTED) {
            let ask = PendingAsk::new(view, id, key, label);
            if let Some(limit) = placement::lasting_limit(&ask) {
                waits.push(explain_lasting(&ask, limit));
            } else {
                waits.extend(explain_ask(&ask, *since, is_behind));
                is_behind = true;
            }
        }
    }
    for key in app.opportunistic.iter().take(MAX_LISTED) {
        let ask = PendingAsk::new(view, id, key, &record.requests[key].terms.partition);
        let limit = placement::lasting_limit(&ask).filter(|limit| *limit != Limit::ExceedsQueue);
        waits.push(Subject::of(&ask).wait(limit.unwrap_or(Limit::NodeQueuesFull)));
    }
    for (container, update) in record.pending_updates.iter().take(MAX_LISTED) {
        waits.extend(explain_update(view, app, *container, update));
    }
    waits
}

fn explain_inactive(view: View, app: &App) -> Vec<Wait> {
    let master = view.record(app.id).admission.master_asks.first();
    let subject = Subject {
        view,
        app,
        partition: view.partition(&view.master_partition(app.id)),
        size: master.map(|ask| ask.size.clone()).unwrap_or_default(),
        count: master.is_some().into(),
        is_master: master.is_some(),
        container: None,
    };
    let reached = activation::limits_reached(view, app.id).into_iter();
    reached.map(|(limit, queue)| subject.wait_in(limit, queue)).collect()
}

/// `is_behind` says that an earlier ask of the same application waits too.
fn explain_ask(ask: &PendingAsk, since: Duration, is_behind: bool) -> Vec<Wait> {
    let subject = Subject::of(ask);
    let mut waits = Vec::new();
    for reached in limits::reached(ask) {
        waits.push(match reached {
            Reached::UserLimit | Reached::UserMaximum => subject.wait(Limit::UserLimit),
            Reached::QueueMaximum(queue) => subject.wait_in(Limit::QueueMaximum, queue),
        });
    }
    let (locality, locality_ends) = placement::allowed_locality(ask, since);
    if let Some(hold) = ask.hold {
        let limit = if hold.kind == HoldKind::Preemption { Limit::Preempting } else { Limit::HoldingNode };
        let victims = ask.view.victims_of(ask.app.id, &ask.partition.label);
        let holders = if victims.is_empty() {
            owners(hold.slots.keys().flat_map(|node| &ask.view.node(node).containers))
        } else {
            owners(&victims)
        };
        waits.push(Wait { holders, ..subject.wait(limit) });
    } else if placement::find_room(ask, locality).is_none() {
        let fits_elsewhere =
            locality_ends.is_some() && placement::find_room(ask, Locality::Anywhere).is_some();
        waits.push(if fits_elsewhere { subject.wait(Limit::Locality) } else { explain_no_room(ask) });
    }
    if !waits.is_empty() {
        return waits;
    }
    for (queue, usage) in ask.partition.lineage(ask.app.leaf) {
        if let Some(Blocked::SavingFor(first)) = usage.blocked
            && first != ask.app.id
        {
            return vec![Wait { holders: vec![first], ..subject.wait_in(Limit::HeldForOthers, queue) }];
        }
    }
    if is_behind { vec![subject.wait(Limit::EarlierAsk)] } else { Vec::new() }
}

/// Tells apart nodes that are full from nodes whose free room the ask may not have.
fn explain_no_room(ask: &PendingAsk) -> Wait {
    let subject = Subject::of(ask);
    let withheld = ask.partition.withheld.iter().take(HOLDERS_COMPARED).map(|id| ask.view.node(id));
    let has_room = |node: &&Node| {
        filters::allows(ask, node) && ask.calculator().fits(&ask.need().plus(&node.used), &node.spec.capacity)
    };
    match withheld.filter(has_room).max_by_key(|node| node.is_accepting) {
        Some(node) if node.is_accepting => {
            let holders =
                node.hold.as_ref().map_or_else(|| owners(&node.updating), |hold| vec![hold.application]);
            Wait { holders, ..subject.wait(Limit::HeldForOthers) }
        }
        Some(_) => subject.wait(Limit::NodesNotAccepting),
        None => {
            let wait = subject.wait(Limit::NoRoom);
            Wait { key: key_for_more_room(ask, &wait.holders), ..wait }
        }
    }
}

/// The key that keeps an ask from getting more room. There is none if preemption is going to make the room.
fn key_for_more_room(ask: &PendingAsk, holders: &[ApplicationId]) -> Option<String> {
    let PendingAsk { view, partition, .. } = *ask;
    let leaf = &view.tree()[ask.app.leaf];
    let is_over_guarantee = |id: QueueId, more: &Resources| {
        let usage = &partition.queues[&id];
        partition.calculator.exceeds(&usage.used.plus(more), &usage.share.guaranteed)
    };
    if is_over_guarantee(leaf.id, &ask.need()) {
        let usage = &partition.queues[&leaf.id];
        let total = &partition.calculator.total;
        if partition.calculator.fits(total, &usage.share.guaranteed) {
            return node_size_key(&usage.used.plus(&ask.need()), total);
        }
        return (!leaf.follows_plan()).then(|| leaf.key_in(&partition.label, "capacity"));
    }
    if let Some(key) = view.settings().preemption.switched_off_by()
        && leaf.reservation().is_none()
    {
        return Some(key);
    }
    let leaves = holders.iter().map(|id| view.leaf_of(*id));
    let over: Vec<_> = leaves.filter(|leaf| is_over_guarantee(leaf.id, &Resources::ZERO)).collect();
    let protected =
        view.tree().lineage(over.first()?.id).take_while(|queue| queue.preemption_disabled).last()?;
    over.iter().all(|leaf| leaf.preemption_disabled).then(|| protected.key("disable_preemption"))
}

fn explain_lasting(ask: &PendingAsk, limit: Limit) -> Wait {
    let subject = Subject::of(ask);
    let could_lend = |partition: &&Partition| {
        placement::fits_idle_nodes(&PendingAsk::new(ask.view, ask.app.id, ask.key, &partition.label))
    };
    if borrowing::may_borrow(ask)
        && let Some(partition) = borrowing::lenders(ask.view).find(could_lend)
    {
        return Subject { partition, ..subject }.wait(Limit::NoRoom);
    }
    let refuses_user = |node: &Node| {
        node.partition == ask.partition.label && filters::serves_user(ask, node, &Slots::new()).is_err()
    };
    if limit == Limit::NoEligibleNode && ask.view.nodes().iter().any(refuses_user) {
        return subject.wait(limit).set_by(TRUSTED_USERS.to_owned());
    }
    match ask.partition.lineage(ask.app.leaf).find(|(_, usage)| usage.is_capped) {
        Some((queue, _)) if limit == Limit::ExceedsQueue => subject.wait_in(limit, queue),
        _ => subject.wait(limit),
    }
}

fn explain_update(view: View, app: &App, id: ContainerId, update: &PendingUpdate) -> Vec<Wait> {
    let allocation = &view.record(app.id).containers[&id];
    let node = view.node(&allocation.container.node);
    let subject = Subject {
        view,
        app,
        partition: view.partition(&node.partition),
        size: update.extra_over(&allocation.container.size),
        count: 1,
        is_master: false,
        container: Some(id),
    };
    let explain = |(limit, queue)| match queue {
        Some(queue) => subject.wait_in(limit, queue),
        None => subject.wait(limit).taken(&node.used, node.spec.capacity.clone(), owners(&node.containers)),
    };
    updates::limits_reached(view, allocation, update).into_iter().map(explain).collect()
}

/// The ask, master or update that waits.
struct Subject<'a> {
    view: View<'a>,
    app: &'a App,
    partition: &'a Partition,
    size: Resources,
    count: u32,
    is_master: bool,
    container: Option<ContainerId>,
}

impl<'a> Subject<'a> {
    fn of(ask: &PendingAsk<'a>) -> Self {
        Self {
            view: ask.view,
            app: ask.app,
            partition: ask.partition,
            size: ask.size().clone(),
            count: ask.request.anywhere.count,
            is_master: ask.is_master(),
            container: None,
        }
    }

    /// As `wait_in`, for the application's own leaf.
    fn wait(&self, limit: Limit) -> Wait {
        self.wait_in(limit, self.app.leaf)
    }

    /// Describes a limit of a queue, with the limit's figures, its holders and its key.
    fn wait_in(&self, limit: Limit, id: QueueId) -> Wait {
        let Self { view, app, partition, .. } = *self;
        let label = &*partition.label;
        let user = &*app.user;
        let queue = &view.tree()[id];
        let usage = &partition.queues[&id];
        let applications = view.applications_in(id);
        let limits = LeafLimits::of(view, app.leaf, label);
        let user_usage = limits.usage.user(user);
        let wait = Wait {
            limit,
            size: self.size.clone(),
            count: self.count,
            is_master: self.is_master,
            container: self.container,
            queue: queue.path.clone(),
            partition: label.to_owned(),
            allowed: None,
            used: None,
            holders: Vec::new(),
            key: None,
        };
        let masters = |is_counted: &dyn Fn(&App) -> bool| {
            let apps = applications.active.iter().map(|id| view.app(*id));
            let holders = apps.filter(|other| is_counted(other) && !other.master_in(label).is_zero());
            holders.take(MAX_LISTED).map(|other| other.id).collect()
        };
        let master_key = || queue.key_in(label, "maximum-am-resource-percent");
        match limit {
            Limit::QueueMasterLimit => {
                wait.taken(&usage.masters, limits.master_limit(), masters(&|_| true)).set_by(master_key())
            }
            Limit::UserMasterLimit => {
                let allowed = limits.user_master_limit(user, applications.users.len());
                let holders = masters(&|other| other.user == app.user);
                wait.taken(&user_usage.masters, allowed, holders).set_by(master_key())
            }
            Limit::QueueParallelApplications => wait
                .with_application_count(&applications.active, queue.max_parallel_apps)
                .set_by(queue.key("max-parallel-apps")),
            Limit::UserParallelApplications => {
                let allowed = view.settings().max_parallel_apps_of(user);
                let key = format!("{QUEUE_PREFIX}user.{user}.max-parallel-apps");
                wait.with_application_count(view.active_applications_of(user), allowed).set_by(key)
            }
            Limit::UserLimit => {
                let allowed = limits.user_limit(user);
                let is_shared = partition.calculator.exceeds(&limits.user_maximum(user), &allowed);
                let key =
                    queue.key(if is_shared { "minimum-user-limit-percent" } else { "user-limit-factor" });
                wait.taken(&user_usage.used, allowed, self.largest(&user_usage.holders)).set_by(key)
            }
            Limit::QueueMaximum => {
                let holders = self.largest(&usage.holders);
                wait.taken(&usage.taken(), usage.share.maximum.clone(), holders).set_by(self.maximum_key(id))
            }
            Limit::NoRoom => {
                let root = partition.root();
                wait.taken(&root.taken(), partition.calculator.total.clone(), self.largest(&root.holders))
            }
            Limit::ExceedsNodes if self.count > 1 && view.record(app.id).admission.is_gang => {
                wait.at_most(partition.calculator.total.clone())
            }
            Limit::ExceedsNodes => wait.at_most(partition.nodes.largest().capacity.clone()),
            Limit::ExceedsQueue => wait.at_most(usage.share.maximum.clone()).set_by(self.maximum_key(id)),
            Limit::ExceedsUserLimit => {
                wait.at_most(limits.user_maximum(user)).set_by(queue.key("user-limit-factor"))
            }
            Limit::Locality => wait.set_by(format!("{QUEUE_PREFIX}node-locality-delay")),
            Limit::NodeQueuesFull => {
                wait.set_by(format!("{NODE_PREFIX}opportunistic-containers-max-queue-length"))
            }
            Limit::NoNodes
            | Limit::NodesNotAccepting
            | Limit::HoldingNode
            | Limit::HeldForOthers
            | Limit::Preempting
            | Limit::EarlierAsk
            | Limit::NoEligibleNode => wait,
        }
    }

    /// A queue's maximum is a fraction of its parent's, so the key to change may be an ancestor's.
    fn maximum_key(&self, queue: QueueId) -> String {
        let tree = self.view.tree();
        let label = &*self.partition.label;
        if !tree[queue].partitions.contains_key(label) {
            return tree[queue].key_in(label, "capacity");
        }
        let narrowing = self.partition.lineage(queue).find(|(_, usage)| usage.share.maximum_capacity < 1.0);
        tree[narrowing.map_or(queue, |(id, _)| id)].key_in(label, "maximum-capacity")
    }

    fn largest(&self, holders: &BTreeSet<ApplicationId>) -> Vec<ApplicationId> {
        let mut largest: Vec<_> = holders.iter().take(HOLDERS_COMPARED).copied().collect();
        largest.sort_by_cached_key(|id| -self.view.app(*id).used_in(&self.partition.label).memory_mb);
        largest.truncate(MAX_LISTED);
        largest
    }
}

/// The key that sets the nodes' amount of the first resource of which they have too little.
fn node_size_key(needed: &Resources, total: &Resources) -> Option<String> {
    let lack = needed.minus(total);
    let name = match lack.custom().iter().find(|custom| custom.amount > 0) {
        _ if lack.memory_mb > 0 => "resource.memory-mb".to_owned(),
        Some(custom) => format!("resource-type.{}", custom.name),
        None if lack.vcores > 0 => "resource.cpu-vcores".to_owned(),
        None => return None,
    };
    Some(format!("{NODE_PREFIX}{name}"))
}

fn owners<'a>(containers: impl IntoIterator<Item = &'a ContainerId>) -> Vec<ApplicationId> {
    let owners: BTreeSet<_> =
        containers.into_iter().take(HOLDERS_COMPARED).map(|id| id.application()).collect();
    owners.into_iter().take(MAX_LISTED).collect()
}
