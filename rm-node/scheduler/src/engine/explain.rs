//! Why an application waits. The answers come from the same tests that refuse it.

use std::collections::BTreeSet;
use std::time::Duration;

use config::QUEUE_PREFIX;
use model::records::{ApplicationId, ContainerId, Resources};
use model::wait::{Figure, Limit, MAX_LISTED, NODE_PREFIX, Wait};

use super::Scheduler;
use super::activation::Barrier;
use super::placement::{Reach, Want};
use super::turn::Obstacle;
use crate::index::{App, HoldKind, Node, Partition, Stall};
use crate::queues::QueueId;
use crate::state::Growth;

/// The largest holders are picked from this many of the oldest.
const HOLDERS_COMPARED: usize = 64;

/// What waits.
struct Subject<'a> {
    app: &'a App,
    partition: &'a Partition,
    size: Resources,
    count: u32,
    is_master: bool,
    container: Option<ContainerId>,
}

impl<'a> Subject<'a> {
    fn of(want: &Want<'a>) -> Self {
        let Want { app, partition, request, .. } = *want;
        let (size, count) = (want.size().clone(), request.anywhere.count);
        Self { app, partition, size, count, is_master: want.is_master(), container: None }
    }
}

impl Scheduler {
    /// Those that are not active yet, and those with unmet asks or updates.
    pub fn waiting_applications(&self) -> Vec<ApplicationId> {
        let inactive = self.roster(QueueId::ROOT).waiting.iter().map(|(_, id)| *id);
        let wanting = self.partitions.values().flat_map(|partition| &partition.wanting);
        let growing = self.promises.keys().map(|container| container.application());
        let all = inactive.chain(wanting.chain(&self.agenda.opportunists).copied()).chain(growing);
        all.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Each limit that holds back one of the application's first asks.
    pub fn explain(&self, id: ApplicationId) -> Vec<Wait> {
        let Some(app) = self.apps.get(&id) else { return Vec::new() };
        let record = self.record_of(id);
        if !record.is_active {
            return self.explain_inactive(app);
        }
        let mut waits = Vec::new();
        for (label, demand) in &app.demands {
            let mut is_behind = false;
            for (key, since) in demand.requests.iter().take(MAX_LISTED) {
                let want = self.want(id, key, label);
                let (own, blocks) = self.explain_request(&want, *since, is_behind);
                waits.extend(own);
                is_behind |= blocks;
            }
        }
        for key in app.opportunistic.iter().take(MAX_LISTED) {
            let want = self.want(id, key, &record.requests[key].terms.partition);
            let limit = self.lasting_limit(&want).filter(|limit| *limit != Limit::ExceedsQueue);
            waits.push(self.wait(&Subject::of(&want), limit.unwrap_or(Limit::NodeQueuesFull), app.leaf));
        }
        for (container, growth) in record.growths.iter().take(MAX_LISTED) {
            waits.extend(self.explain_growth(app, *container, growth));
        }
        waits
    }

    fn explain_inactive(&self, app: &App) -> Vec<Wait> {
        let master = self.record_of(app.id).admission.master_asks.first();
        let subject = Subject {
            app,
            partition: &self.partitions[&self.master_partition(app.id)],
            size: master.map(|ask| ask.size.clone()).unwrap_or_default(),
            count: master.is_some().into(),
            is_master: master.is_some(),
            container: None,
        };
        let barriers = self.barriers(app.id).into_iter();
        barriers.map(|Barrier { limit, queue }| self.wait(&subject, limit, queue)).collect()
    }

    /// Also says whether the request holds up those after it.
    fn explain_request(&self, want: &Want, since: Duration, is_behind: bool) -> (Vec<Wait>, bool) {
        let (subject, leaf) = (Subject::of(want), want.app.leaf);
        if let Some(limit) = self.lasting_limit(want) {
            return (vec![self.explain_lasting(want, limit)], false);
        }
        let mut waits: Vec<_> =
            self.obstacles(want).map(|obstacle| self.explain_obstacle(&subject, obstacle)).collect();
        let (reach, until) = self.reach(want, since);
        if let Some(hold) = want.hold {
            let limit =
                if hold.kind == HoldKind::Preemption { Limit::Preempting } else { Limit::HoldingNode };
            let victims: Vec<_> = self.victims_of(want.app.id, &want.partition.label).collect();
            let tenants = hold.slots.keys().flat_map(|node| &self.nodes[node].containers);
            let holders = victims.iter().chain(tenants.filter(|_| victims.is_empty()));
            waits.push(Wait { holders: owners(holders.copied()), ..self.wait(&subject, limit, leaf) });
        } else if self.find_room(want, reach).is_none() {
            let is_local = until.is_some() && self.find_room(want, Reach::Anywhere).is_some();
            waits.push(if is_local {
                self.wait(&subject, Limit::Locality, leaf)
            } else {
                self.explain_no_room(want)
            });
        }
        let saver = want.partition.lineage(leaf).find_map(|(queue, account)| match account.stall {
            Some(Stall::SavingFor(first)) if first != want.app.id => Some((queue, first)),
            _ => None,
        });
        if let Some((queue, first)) = saver.filter(|_| waits.is_empty()) {
            waits.push(Wait { holders: vec![first], ..self.wait(&subject, Limit::HeldForOthers, queue) });
        }
        if waits.is_empty() && is_behind {
            waits.push(self.wait(&subject, Limit::EarlierAsk, leaf));
        }
        (waits, true)
    }

    /// Room that is free and still not to be had needs its own explanation.
    fn explain_no_room(&self, want: &Want) -> Wait {
        let wait = |limit| self.wait(&Subject::of(want), limit, want.app.leaf);
        let withheld = want.partition.withheld.iter().take(HOLDERS_COMPARED).map(|id| &self.nodes[id]);
        let has_room = |node: &&Node| {
            self.is_eligible(want, node)
                && want.measure().fits(&want.need().plus(&node.used), &node.spec.capacity)
        };
        match withheld.filter(has_room).max_by_key(|node| node.is_accepting) {
            Some(node) if node.is_accepting => {
                let holder = node.hold.as_ref().map(|hold| vec![hold.application]);
                let holders = holder.unwrap_or_else(|| owners(node.growing.iter().copied()));
                Wait { holders, ..wait(Limit::HeldForOthers) }
            }
            Some(_) => wait(Limit::NodesNotAccepting),
            None => {
                let wait = wait(Limit::NoRoom);
                Wait { key: self.key_to_room(want, &wait.holders), ..wait }
            }
        }
    }

    /// What keeps an ask from taking room back. There is nothing to change if preemption will see to it.
    fn key_to_room(&self, want: &Want, holders: &[ApplicationId]) -> Option<String> {
        let (leaf, partition) = (&self.tree[want.app.leaf], want.partition);
        let is_over = |id: QueueId, more: &Resources| {
            let account = &partition.accounts[&id];
            partition.measure.exceeds(&account.used.plus(more), &account.share.guaranteed)
        };
        if is_over(leaf.id, &want.need()) {
            let (account, total) = (&partition.accounts[&leaf.id], &partition.measure.total);
            if partition.measure.fits(total, &account.share.guaranteed) {
                return node_size_key(&account.used.plus(&want.need()), total);
            }
            return (!leaf.follows_plan()).then(|| leaf.key_in(&partition.label, "capacity"));
        }
        if let Some(key) = self.tree.settings().preemption.switched_off_by()
            && leaf.reservation().is_none()
        {
            return Some(key);
        }
        let mut borrowers = holders
            .iter()
            .map(|id| self.apps[id].leaf)
            .filter(|id| is_over(*id, &Resources::ZERO))
            .peekable();
        let first = *borrowers.peek()?;
        let protected = self.tree.lineage(first).take_while(|queue| queue.preemption_disabled).last()?;
        borrowers.all(|id| self.tree[id].preemption_disabled).then(|| protected.key("disable_preemption"))
    }

    fn explain_lasting(&self, want: &Want, limit: Limit) -> Wait {
        let (subject, id) = (Subject::of(want), want.app.id);
        let lent = |partition: &&Partition| self.fits_idle_nodes(&self.want(id, want.key, &partition.label));
        if let Some(partition) = self.lenders().find(lent).filter(|_| self.may_borrow(want)) {
            return self.wait(&Subject { partition, ..subject }, Limit::NoRoom, want.app.leaf);
        }
        let is_closed =
            |node: &Node| node.partition == want.partition.label && !node.spec.serves(&want.app.user);
        if limit == Limit::NoEligibleNode && self.nodes.iter().any(is_closed) {
            return self.wait(&subject, limit, want.app.leaf).set_by("heddle.nm.users.trusted".to_owned());
        }
        let capped = want.partition.lineage(want.app.leaf).find(|(_, account)| account.is_capped);
        let queue = capped.filter(|_| limit == Limit::ExceedsQueue).map_or(want.app.leaf, |(queue, _)| queue);
        self.wait(&subject, limit, queue)
    }

    fn explain_obstacle(&self, subject: &Subject, obstacle: Obstacle) -> Wait {
        match obstacle {
            Obstacle::UserLimit | Obstacle::UserCeiling => {
                self.wait(subject, Limit::UserLimit, subject.app.leaf)
            }
            Obstacle::Maximum(queue) => self.wait(subject, Limit::QueueMaximum, queue),
        }
    }

    fn explain_growth(&self, app: &App, id: ContainerId, growth: &Growth) -> Vec<Wait> {
        let lease = &self.record_of(app.id).containers[&id];
        let node = &self.nodes[&lease.container.node];
        let (size, limits) = self.growth_limits(lease, growth);
        let partition = &self.partitions[&node.partition];
        let subject = Subject { app, partition, size, count: 1, is_master: false, container: Some(id) };
        let explain = |(limit, obstacle): (Limit, Option<Obstacle>)| match obstacle {
            Some(Obstacle::Maximum(queue)) => self.wait(&subject, limit, queue),
            Some(_) => self.wait(&subject, limit, app.leaf),
            None => Wait {
                allowed: Some(Figure::Resources(node.spec.capacity.clone())),
                used: Some(Figure::Resources(node.used.clone())),
                holders: owners(node.containers.iter().copied()),
                ..self.wait(&subject, limit, app.leaf)
            },
        };
        limits.into_iter().map(explain).collect()
    }

    /// Adds the limit's figures, its holders and its key.
    fn wait(&self, subject: &Subject, limit: Limit, queue: QueueId) -> Wait {
        let Subject { app, partition, .. } = *subject;
        let (label, settings, user) = (&*partition.label, &self.tree[queue], &*app.user);
        let (account, allowance) = (&partition.accounts[&queue], self.allowance(app.leaf, label));
        let member = allowance.account.member(user);
        let wait = Wait {
            limit,
            size: subject.size.clone(),
            count: subject.count,
            is_master: subject.is_master,
            container: subject.container,
            queue: settings.path.clone(),
            partition: label.to_owned(),
            allowed: None,
            used: None,
            holders: Vec::new(),
            key: None,
        };
        let largest = |holders: &BTreeSet<ApplicationId>| self.largest_holders(holders, partition);
        let active = &self.roster(queue).active;
        let masters = |is_counted: &dyn Fn(&App) -> bool| {
            let apps = active.iter().map(|id| &self.apps[id]);
            let holders = apps.filter(|other| is_counted(other) && !other.master_in(label).is_zero());
            holders.take(MAX_LISTED).map(|other| other.id).collect()
        };
        let master_key = || settings.key_in(label, "maximum-am-resource-percent");
        match limit {
            Limit::QueueMasterLimit => wait
                .taken(&account.masters, allowance.master_limit(), masters(&|_| true))
                .set_by(master_key()),
            Limit::UserMasterLimit => {
                let allowed = allowance.user_master_limit(user, self.roster(queue).users.len());
                wait.taken(&member.masters, allowed, masters(&|other| other.user == app.user))
                    .set_by(master_key())
            }
            Limit::QueueParallelApplications => {
                wait.crowded(active, settings.max_parallel_apps).set_by(settings.key("max-parallel-apps"))
            }
            Limit::UserParallelApplications => {
                let running = self.active_by_user.get(user).cloned().unwrap_or_default();
                let key = format!("{QUEUE_PREFIX}user.{user}.max-parallel-apps");
                wait.crowded(&running, self.tree.settings().max_parallel_apps_of(user)).set_by(key)
            }
            Limit::UserLimit => {
                let allowed = allowance.user_limit(user);
                let is_shared = partition.measure.exceeds(&allowance.user_ceiling(user), &allowed);
                let key =
                    settings.key(if is_shared { "minimum-user-limit-percent" } else { "user-limit-factor" });
                wait.taken(&member.used, allowed, largest(&member.holders)).set_by(key)
            }
            Limit::QueueMaximum => wait
                .taken(&account.taken(), account.share.maximum.clone(), largest(&account.holders))
                .set_by(self.maximum_key(partition, queue)),
            Limit::NoRoom => {
                let root = partition.root();
                wait.taken(&root.taken(), partition.measure.total.clone(), largest(&root.holders))
            }
            Limit::ExceedsNodes if subject.count > 1 && self.record_of(app.id).admission.is_gang => {
                wait.at_most(partition.measure.total.clone())
            }
            Limit::ExceedsNodes => wait.at_most(partition.nodes.top().capacity.clone()),
            Limit::ExceedsQueue => {
                wait.at_most(account.share.maximum.clone()).set_by(self.maximum_key(partition, queue))
            }
            Limit::ExceedsUserLimit => {
                wait.at_most(allowance.user_ceiling(user)).set_by(settings.key("user-limit-factor"))
            }
            Limit::Locality => wait.set_by(format!("{QUEUE_PREFIX}node-locality-delay")),
            Limit::NodeQueuesFull => {
                wait.set_by("yarn.nodemanager.opportunistic-containers-max-queue-length".to_owned())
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

    /// A maximum is a part of the parent's, so the key to change may be an ancestor's.
    fn maximum_key(&self, partition: &Partition, queue: QueueId) -> String {
        let label = &*partition.label;
        if !self.tree[queue].partitions.contains_key(label) {
            return self.tree[queue].key_in(label, "capacity");
        }
        let narrowing = partition.lineage(queue).find(|(_, account)| account.share.maximum_capacity < 1.0);
        self.tree[narrowing.map_or(queue, |(id, _)| id)].key_in(label, "maximum-capacity")
    }

    fn largest_holders(
        &self,
        holders: &BTreeSet<ApplicationId>,
        partition: &Partition,
    ) -> Vec<ApplicationId> {
        let mut largest: Vec<_> = holders.iter().take(HOLDERS_COMPARED).copied().collect();
        largest.sort_by_cached_key(|id| -self.apps[id].used_in(&partition.label).memory_mb);
        largest.truncate(MAX_LISTED);
        largest
    }
}

/// For the first resource of which the nodes have too little.
fn node_size_key(wanted: &Resources, total: &Resources) -> Option<String> {
    let lack = wanted.minus(total);
    let name = match lack.custom().iter().find(|custom| custom.amount > 0) {
        _ if lack.memory_mb > 0 => "resource.memory-mb".to_owned(),
        Some(custom) => format!("resource-type.{}", custom.name),
        None if lack.vcores > 0 => "resource.cpu-vcores".to_owned(),
        None => return None,
    };
    Some(format!("{NODE_PREFIX}{name}"))
}

fn owners(containers: impl Iterator<Item = ContainerId>) -> Vec<ApplicationId> {
    let owners: BTreeSet<_> = containers.take(HOLDERS_COMPARED).map(ContainerId::application).collect();
    owners.into_iter().take(MAX_LISTED).collect()
}
