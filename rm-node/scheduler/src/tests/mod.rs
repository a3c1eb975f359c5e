//! A scheduler in a small world. After every step the index is audited, and a replica that has seen only
//! the decisions must equal the scheduler's state. Queues are written as in the tests of `queues`.

mod applications;
mod asks;
mod gangs;
mod holds;
mod limits;
mod partitions;
mod preemption;
mod random;
mod updates;
mod waiting;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use model::calls::{Allocate, ReplaceLabels};
use model::link::ReportedContainer;
use model::records::*;
use model::wait::*;

use crate::queues::tests::{T7, assert_says, source};
use crate::*;

const HEARTBEAT: Duration = Duration::from_secs(1);
const EXPIRY: Duration = Duration::from_secs(600);
const TIMERS: Timers = Timers { heartbeat: HEARTBEAT, allocation_expiry: EXPIRY };

/// One leaf, `a`, that has everything.
const ONE: &str = ". queues=a;  a 100";
const LABELS: &str = "! yarn.node-labels.enabled=true";
const DOMINANT: &str =
    "! resource-calculator=org.apache.hadoop.yarn.util.resource.DominantResourceCalculator";
const OPPORTUNISTIC: &str = "! yarn.resourcemanager.opportunistic-container-allocation.enabled=true";
const PREEMPTION: &str = "! yarn.resourcemanager.scheduler.monitor.enable=true";
const PRIORITIES: &str = "! yarn.cluster.max-application-priority=10";

struct World {
    scheduler: Scheduler,
    replica: SchedulerState,
    notices: Vec<Notice>,
    now: Now,
    submitted: i32,
}

fn mb(memory_mb: i64) -> Resources {
    Resources::new(memory_mb, 1)
}

fn gib(count: i64) -> Resources {
    mb(count * 1024)
}

fn node(host: &str) -> NodeId {
    NodeId::new(host, 1)
}

fn user(name: &str) -> User {
    User { name: name.into(), groups: Vec::new() }
}

fn at(location: &str, ask: &Ask) -> Ask {
    Ask { location: location.to_owned(), ..ask.clone() }
}

/// Each label's asks have a request id of their own, or they would replace one another.
fn on(label: &str, count: u32) -> Ask {
    let request_id = label.bytes().map(i64::from).sum();
    Ask { label: Some(label.to_owned()), request_id, ..Ask::anywhere(1, gib(1), count) }
}

fn hosts(containers: &[Container]) -> Vec<&str> {
    containers.iter().map(|container| &*container.node.host).collect()
}

impl World {
    fn new(queues: &[&str]) -> Self {
        let now = Now { wall: 1_000_000, elapsed: Duration::ZERO };
        let scheduler = Scheduler::rebuild(SchedulerState::default(), TIMERS, now);
        let mut world =
            Self { scheduler, replica: SchedulerState::default(), notices: Vec::new(), now, submitted: 0 };
        world.configure(queues).unwrap();
        world
    }

    /// Nodes `h1`, `h2` and so on, of so many GiB.
    fn with_nodes(queues: &[&str], sizes: &[i64]) -> Self {
        let mut world = Self::new(queues);
        for (index, size) in sizes.iter().enumerate() {
            world.add_node(&format!("h{}", index + 1), size * 1024);
        }
        world
    }

    /// Makes a call, and schedules until nothing more can be granted.
    #[track_caller]
    fn step<T>(&mut self, call: impl FnOnce(&mut Scheduler) -> T) -> T {
        let result = call(&mut self.scheduler);
        self.scheduler.schedule(usize::MAX);
        self.commit();
        self.scheduler.audit_waiting().unwrap();
        assert!(self.scheduler.next_wake().is_none_or(|wake| wake > self.now.elapsed));
        result
    }

    /// Applies the scheduler's decisions to the replica, and audits the index.
    #[track_caller]
    fn commit(&mut self) {
        let plan = self.scheduler.take_plan();
        for decision in &plan.decisions {
            let before = self.replica.clone();
            self.replica
                .apply(&schema::decode(schema::Format::NEWEST, &schema::encode_newest(decision)).unwrap());
            if let crate::state::SchedulerChange::Changed(
                _,
                crate::state::AppChange::Granted { container: Container { id, .. }, .. }
                | crate::state::AppChange::Ended { id, .. }
                | crate::state::AppChange::Updated { id, .. },
            ) = decision.0
            {
                self.check_new_charge(&before, id);
            }
        }
        assert!(self.replica == *self.scheduler.state());
        self.notices.extend(plan.notices);
        self.scheduler.audit().unwrap();
    }

    fn pass_time(&mut self, span: Duration) {
        let end = self.now.elapsed + span;
        while self.now.elapsed < end {
            let elapsed = self.scheduler.next_wake().map_or(end, |wake| wake.clamp(self.now.elapsed, end));
            self.now = Now { wall: self.now.wall + (elapsed - self.now.elapsed).as_millis() as i64, elapsed };
            self.scheduler.advance(self.now);
            self.step(|_| ());
        }
    }

    fn pass_seconds(&mut self, seconds: u64) {
        self.pass_time(Duration::from_secs(seconds));
    }

    /// A new leader takes over from a snapshot.
    fn fail_over(&mut self) {
        self.scheduler = Scheduler::rebuild(
            schema::decode(schema::Format::NEWEST, &schema::encode_newest(&self.replica)).unwrap(),
            TIMERS,
            self.now,
        );
        self.step(|_| ());
    }

    fn configure(&mut self, queues: &[&str]) -> Result<Vec<Problem>, Vec<Problem>> {
        self.step(|scheduler| scheduler.configure(Arc::new(source(queues))))
    }

    fn add_node(&mut self, host: &str, memory_mb: i64) {
        self.add_node_in(DEFAULT_RACK, host, Resources::new(memory_mb, 100));
    }

    fn add_node_in(&mut self, rack: &str, host: &str, capacity: Resources) {
        let spec = NodeSpec { rack: rack.to_owned(), capacity, queue_limit: 2, only_users: None };
        self.step(|scheduler| scheduler.set_node(&node(host), &spec)).unwrap();
    }

    fn add_labels(&mut self, names: &[&str], exclusive: bool) {
        let labels: Vec<_> =
            names.iter().map(|name| NodeLabel { name: (*name).to_owned(), exclusive }).collect();
        self.step(|scheduler| scheduler.add_labels(&labels)).unwrap();
    }

    fn label(&mut self, host: &str, label: &str) {
        let nodes = [(node(host), BTreeSet::from([label.to_owned()]))].into();
        self.step(|scheduler| {
            scheduler.replace_labels(&ReplaceLabels { nodes, fail_on_unknown_nodes: false })
        })
        .unwrap();
    }

    /// For an unmanaged application.
    fn submission(&mut self, queue: &str) -> Submission {
        self.submitted += 1;
        Submission {
            queue: queue.to_owned(),
            unmanaged: true,
            ..Submission::new(ApplicationId::new(7, self.submitted))
        }
    }

    fn try_submit(&mut self, name: &str, submission: &Submission) -> Result<AttemptId, String> {
        let admission =
            self.scheduler.check_submission(submission, &user(name)).map_err(|refusal| refusal.message)?;
        let attempt = submission.id.attempt(1);
        self.step(|scheduler| {
            scheduler.add_application(&admission)?;
            scheduler.start_attempt(attempt, &[]);
            Ok::<_, String>(())
        })?;
        Ok(attempt)
    }

    fn submit_with(&mut self, name: &str, queue: &str, edit: impl FnOnce(&mut Submission)) -> AttemptId {
        let mut submission = self.submission(queue);
        edit(&mut submission);
        self.try_submit(name, &submission).unwrap()
    }

    fn submit(&mut self, name: &str, queue: &str) -> AttemptId {
        self.submit_with(name, queue, |_| {})
    }

    fn submit_managed(&mut self, name: &str, queue: &str, master: Resources) -> AttemptId {
        self.submit_with(name, queue, |submission| {
            submission.unmanaged = false;
            submission.master_size = Some(master);
        })
    }

    fn submit_gang(&mut self, name: &str, queue: &str) -> AttemptId {
        self.submit_with(name, queue, |submission| submission.tags = [GANG_TAG.to_owned()].into())
    }

    fn remove(&mut self, attempt: AttemptId) {
        self.step(|scheduler| scheduler.remove_application(attempt.application));
    }

    fn call(&mut self, attempt: AttemptId, call: Allocate) -> Result<Vec<UpdateError>, Refusal> {
        self.step(|scheduler| scheduler.change(attempt, &call))
    }

    fn deliver(&mut self, attempt: AttemptId) -> Delivery {
        self.step(|scheduler| scheduler.deliver(attempt))
    }

    fn granted(&mut self, attempt: AttemptId) -> Vec<Container> {
        self.deliver(attempt).granted
    }

    /// Returns what is granted at once.
    #[track_caller]
    fn ask_for(&mut self, attempt: AttemptId, asks: &[Ask]) -> Vec<Container> {
        self.call(attempt, Allocate { asks: asks.to_vec(), ..Allocate::default() }).unwrap();
        self.granted(attempt)
    }

    #[track_caller]
    fn ask(&mut self, attempt: AttemptId, count: u32, size: Resources) -> Vec<Container> {
        self.ask_for(attempt, &[Ask::anywhere(1, size, count)])
    }

    fn report(&mut self, container: &Container) {
        let Container { id, version, size, execution, node, .. } = container.clone();
        self.step(|scheduler| {
            scheduler.reconcile_containers(
                &node,
                &[ReportedContainer { id, version, size, execution }],
                false,
            )
        });
    }

    fn finish(&mut self, container: &Container) {
        self.step(|scheduler| {
            scheduler.finish(&container.node, Completion::new(container.id, ExitStatus::SUCCESS, ""))
        });
    }

    fn containers(&self, attempt: AttemptId) -> Vec<Container> {
        self.replica.containers_of(attempt.application).map(|live| live.container).collect()
    }

    fn counts<const N: usize>(&self, attempts: [AttemptId; N]) -> [usize; N] {
        attempts.map(|attempt| self.containers(attempt).len())
    }

    fn share(&self, queue: &str, partition: &str) -> QueueShare {
        self.scheduler
            .queue_info(queue, false, false)
            .unwrap()
            .partitions
            .remove(partition)
            .unwrap_or_default()
    }

    fn leaf_report(&self, queue: &str, partition: &str) -> PartitionReport {
        let report = self.scheduler.queue_reports().into_iter().find(|report| report.info.name == queue);
        report.unwrap().partitions.remove(partition).unwrap()
    }

    /// The usage in the application's report.
    fn usage(&self, attempt: AttemptId) -> UsageReport {
        self.scheduler.derived_usage().of(attempt.application, &self.replica, self.now.wall).unwrap()
    }

    fn waits(&self, attempt: AttemptId) -> Vec<Wait> {
        self.scheduler.explain(attempt.application)
    }

    fn limits(&self, attempt: AttemptId) -> Vec<Limit> {
        self.waits(attempt).iter().map(|wait| wait.limit).collect()
    }

    /// The completions since the last time that this was called.
    fn ended(&mut self) -> Vec<Completion> {
        let completion =
            |notice| if let Notice::Ended { completion, .. } = notice { Some(completion) } else { None };
        self.notices.drain(..).filter_map(completion).collect()
    }

    /// A charge that has grown since `before` must lie within the node, and
    /// within every maximum unless the room is borrowed.
    fn check_new_charge(&self, before: &SchedulerState, id: ContainerId) {
        let charge = |state: &SchedulerState| {
            state.allocation(id).and_then(|allocation| allocation.charge().cloned()).unwrap_or_default()
        };
        let Some(allocation) =
            self.replica.allocation(id).filter(|_| !charge(&self.replica).fits_in(&charge(before)))
        else {
            return;
        };
        let state = &self.replica;
        let node = &allocation.container.node;
        let fits = |used: &Resources, limit: &Resources| {
            used.memory_mb <= limit.memory_mb
                && (used.vcores <= limit.vcores || !state.limits().counts_vcores)
        };
        let grown = |used: Resources| {
            used.zip_with(&charge(state).minus(&charge(before)), |used, more| if more > 0 { used } else { 0 })
        };
        assert!(
            fits(&grown(state.node_use(node).0), &state.nodes.entries[node].spec.capacity),
            "{id} overfills {node}"
        );
        if allocation.is_borrowed && before.allocation(id).is_none() {
            return;
        }
        let label = state.label_of(node);
        let mut path = state.applications[&id.application()].leaf.path.as_str();
        while let Some((parent, _)) = path.rsplit_once('.') {
            let below = state
                .applications
                .values()
                .filter(|record| format!("{}.", record.leaf.path).starts_with(&format!("{path}.")));
            let allocations = below
                .flat_map(|record| record.containers.values())
                .filter(|allocation| state.label_of(&allocation.container.node) == label);
            let used = allocations
                .filter_map(|allocation| allocation.charge())
                .fold(Resources::ZERO, |sum, size| sum.plus(size));
            let name = label.as_deref().unwrap_or("");
            let maximum = self.share(path, name).maximum;
            let total = &self.scheduler.cluster_size()[name];
            assert!(fits(total, &maximum) || fits(&grown(used), &maximum), "{id} overfills {path}");
            path = parent;
        }
    }
}
