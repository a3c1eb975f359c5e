use model::records::{ContainerPhase, ExecutionType, MemoryUse, Resources, UpdateKind};

use super::*;
use crate::Launch;
use crate::job::control::{Change, Order};

/// A job on one node, with a clock that is turned by hand.
struct World {
    job: Job,
    now: Duration,
    granted: i64,
}

fn spec(tasks: u32, change: impl FnOnce(&mut Spec)) -> Spec {
    let mut spec = Spec::new(Launch::exact(["true"]));
    (spec.tasks, spec.memory_mb, spec.max_memory_mb) = (tasks, 128, 128);
    change(&mut spec);
    spec
}

fn container(number: i64, task: u32) -> Container {
    let mut container = Container::sample(number, Resources::new(128, 1));
    container.0.container.task = Some(task);
    container
}

fn ask(memory_mb: i64, tasks: &[u32]) -> Effect {
    Effect::Ask { memory_mb, tasks: tasks.iter().map(|task| *task..task + 1).collect() }
}

fn increase(container: &Container, memory_mb: i64) -> Effect {
    Effect::Update(container.clone(), Update::Increase(Resources::new(memory_mb, 1)))
}

impl World {
    fn new(spec: Spec) -> Self {
        let mut job = Job::new(spec, 128, &TaskHistory::default(), &[]);
        job.take_effects();
        Self { job, now: Duration::ZERO, granted: 1 }
    }

    fn effects(&mut self) -> Vec<Effect> {
        let is_quiet = |effect: &Effect| matches!(effect, Effect::Notice(_) | Effect::Measure(..));
        self.job.take_effects().into_iter().filter(|effect| !is_quiet(effect)).collect()
    }

    fn start(&mut self, task: u32) -> Container {
        self.granted += 1;
        let mut container = container(self.granted, task);
        if self.job.spec.opportunistic {
            container.0.container.execution = ExecutionType::Opportunistic;
        }
        self.job.on_event(Event::Granted(container.clone()), self.now);
        assert_eq!(self.effects(), [Effect::Start(task, container.clone())]);
        container
    }

    fn end(&mut self, container: &Container, exit: ExitStatus) -> Vec<Effect> {
        self.job.on_event(Event::Completed(Completion::new(container.id(), exit, "last words")), self.now);
        self.effects()
    }

    fn pass(&mut self, millis: u64) -> Vec<Effect> {
        self.now += Duration::from_millis(millis);
        self.job.on_tick(self.now);
        self.effects()
    }

    fn measure(&mut self, container: &Container, present_mb: i64) -> Vec<Effect> {
        let limit_mb = container.size().memory_mb;
        let memory =
            MemoryUse { present_mb, peak_mb: present_mb, limit_mb, held_at_limit: present_mb >= limit_mb };
        let status = ContainerStatus {
            id: container.id(),
            phase: ContainerPhase::Running,
            exit: ExitStatus::INVALID,
            diagnostics: String::new(),
            size: container.size().clone(),
            execution: container.execution(),
            memory: Some(memory),
        };
        self.job.on_outcome(Outcome::Measured(container.node().clone(), vec![status]), self.now);
        self.effects()
    }

    /// The RM grants the size, and the node follows.
    fn resize(&mut self, container: &mut Container, memory_mb: i64) {
        container.0.container.size.memory_mb = memory_mb;
        container.0.container.version += 1;
        self.job.on_event(Event::Updated(UpdateKind::Increase, container.clone()), self.now);
        assert_eq!(self.effects(), [Effect::Apply(container.clone())]);
        let applied = Outcome::Applied { id: container.id(), version: container.version(), refusal: None };
        self.job.on_outcome(applied, self.now);
    }
}

#[test]
fn a_task_fails_after_its_retries_and_the_others_go_on() {
    let mut world = World::new(spec(2, |spec| spec.retries = 1));
    let (first, other) = (world.start(0), world.start(1));
    assert_eq!(world.end(&first, ExitStatus(7)), [ask(128, &[0])]);
    let second = world.start(0);
    assert_eq!(world.end(&second, ExitStatus(7)), []);
    assert_eq!(world.job.verdict(), None);
    world.end(&other, ExitStatus::SUCCESS);
    let summary = "1 of 2 tasks failed: 0.\ntask 0 failed with exit code 7:\n  last words";
    assert_eq!(world.job.verdict(), Some((FinalStatus::Failed, summary.to_owned())));
}

#[test]
fn a_task_that_the_cluster_takes_away_uses_no_retry() {
    let mut world = World::new(spec(1, |_| {}));
    for exit in [ExitStatus::PREEMPTED, ExitStatus::EVICTED, ExitStatus::ABORTED] {
        let container = world.start(0);
        world.end(&container, exit);
        assert_eq!(world.pass(500), [ask(128, &[0])]);
    }
}

#[test]
fn a_task_that_no_node_will_start_fails_in_the_end() {
    let mut world = World::new(spec(1, |_| {}));
    for _ in 0..MAX_REFUSED_STARTS {
        assert_eq!(world.job.verdict(), None);
        let container = world.start(0);
        let refusal = (container.id(), Error::Unreachable("silence".into()));
        world.job.on_outcome(Outcome::NotStarted(vec![refusal]), world.now);
        assert_eq!(world.effects(), [Effect::Release(container.id())]);
        world.end(&container, ExitStatus::ABORTED);
        world.pass(500);
    }
    assert!(world.job.verdict().unwrap().1.contains("did not start it: silence"));
}

#[test]
fn a_second_grant_for_a_task_is_given_back() {
    let mut world = World::new(spec(2, |_| {}));
    world.start(0);
    let surplus = container(9, 0);
    world.job.on_event(Event::Granted(surplus.clone()), world.now);
    assert_eq!(world.effects(), [Effect::Release(surplus.id()), ask(128, &[1])]);
}

#[test]
fn a_gang_ends_at_its_first_failure() {
    let mut world = World::new(spec(2, |spec| spec.gang = true));
    let (first, _) = (world.start(0), world.start(1));
    world.end(&first, ExitStatus(1));
    assert!(world.job.verdict().unwrap().1.contains("The rest of the gang was stopped"));
}

#[test]
fn a_new_attempt_asks_only_for_what_is_left() {
    let succeeded = std::iter::once(0..2).collect();
    let history = TaskHistory { succeeded, failures: [(2, 2), (3, 1)].into() };
    let job = Job::new(spec(6, |spec| spec.retries = 1), 128, &history, &[container(0, 4)]);
    let mut world = World { job, now: Duration::ZERO, granted: 1 };
    assert_eq!(world.effects(), [ask(128, &[3, 5])]);
    let last_try = world.start(3);
    assert_eq!(world.end(&last_try, ExitStatus(1)), []);
    world.end(&container(0, 4), ExitStatus::SUCCESS);
    assert_eq!(world.job.summary.ended(), 5);
}

#[test]
fn an_elastic_task_follows_its_use_within_its_range() {
    let mut world = World::new(spec(1, |spec| spec.max_memory_mb = 384));
    let mut task = world.start(0);
    assert_eq!(world.measure(&task, 60), []);
    assert_eq!(world.measure(&task, 120), [increase(&task, 256)]);
    world.resize(&mut task, 256);
    world.pass(100);
    assert_eq!(world.measure(&task, 256), [increase(&task, 384)]);
    world.resize(&mut task, 384);
    world.pass(100);
    assert_eq!(world.measure(&task, 384), []);
    world.pass(1500);
    assert_eq!(world.measure(&task, 10), []);
    world.pass(1500);
    let shrink = Effect::Update(task.clone(), Update::Decrease(Resources::new(128, 1)));
    assert_eq!(world.measure(&task, 10), [shrink]);
}

#[test]
fn when_no_task_can_grow_the_youngest_gives_way() {
    let mut world = World::new(spec(3, |spec| spec.max_memory_mb = 1024));
    let (old, young) = (world.start(0), world.start(1));
    for task in [&old, &young] {
        assert_eq!(world.measure(task, 128), [increase(task, 256)]);
    }
    assert_eq!(world.pass(300), [ask(128, &[])]);
    assert_eq!(world.pass(700), [Effect::Release(young.id())]);
    world.end(&young, ExitStatus::ABORTED);
    world.resize(&mut old.clone(), 256);
    assert_eq!(world.pass(500), [ask(128, &[2]), ask(256, &[1])]);
}

#[test]
fn no_task_grows_ahead_of_its_need_while_another_is_starved() {
    let mut world = World::new(spec(2, |spec| spec.max_memory_mb = 1024));
    let (starved, snug) = (world.start(0), world.start(1));
    assert_eq!(world.measure(&starved, 300), [increase(&starved, 384)]);
    world.pass(300);
    assert_eq!(world.measure(&snug, 120), []);
    assert_eq!(world.measure(&snug, 128), [increase(&snug, 256)]);
}

#[test]
fn the_longest_running_opportunistic_task_is_promoted_first() {
    let mut world = World::new(spec(2, |spec| spec.opportunistic = true));
    let (old, young) = (world.start(1), world.start(0));
    assert_eq!(world.pass(100), [Effect::Update(old.clone(), Update::Promote)]);
    assert_eq!(world.pass(100), []);
    world.end(&old, ExitStatus::SUCCESS);
    assert_eq!(world.pass(100), [Effect::Update(young, Update::Promote)]);
}

#[test]
fn an_order_is_awaited_until_the_node_has_followed() {
    let mut world = World::new(spec(2, |_| {}));
    let mut task = world.start(0);
    let resize = Change::Resize { memory_mb: Some(200), vcores: None };
    for (absent, why) in [(1, "waits for a container"), (2, "there is no task 2")] {
        let refusal = world.job.on_order(Order::Change(absent, resize), world.now).unwrap().unwrap_err();
        assert!(refusal.contains(why), "{refusal}");
    }
    world.job.on_order(Order::Change(0, resize), world.now).unwrap().unwrap();
    assert_eq!(world.effects(), [increase(&task, 256)]);
    assert_eq!(world.job.on_order(Order::Await(0), world.now), None);
    world.resize(&mut task, 256);
    assert_eq!(world.job.on_order(Order::Await(0), world.now).unwrap().unwrap().running[0].memory_mb, 256);
}
