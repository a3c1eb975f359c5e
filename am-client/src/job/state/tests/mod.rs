mod gangs;
mod kills;
mod random;

use model::records::{ContainerPhase, ExecutionType, MemoryUse, Resources, UpdateKind};

use super::*;
use crate::Launch;
use crate::job::control::{TaskChange, TaskOrder};

/// A job on one node, with a clock that the test advances.
struct TestJob {
    job: Job,
    now: Duration,
    granted: i64,
}

fn spec(tasks: u32, change: impl FnOnce(&mut Spec)) -> Spec {
    let mut spec = Spec::new(Launch::exact(["true"]));
    spec.tasks = tasks;
    spec.memory_mb = 128;
    spec.max_memory_mb = 128;
    change(&mut spec);
    spec
}

fn container(number: i64, task: u32) -> Container {
    let mut container = Container::sample(number, Resources::new(128, 1));
    container.0.container.task = Some(task);
    container
}

fn set(tasks: &[u32]) -> TaskSet {
    tasks.iter().map(|task| *task..task + 1).collect()
}

fn ask(memory_mb: i64, tasks: &[u32]) -> Effect {
    Effect::Ask { memory_mb, tasks: set(tasks) }
}

fn increase(container: &Container, memory_mb: i64) -> Effect {
    Effect::Update(container.clone(), Update::Increase(Resources::new(memory_mb, 1)))
}

impl TestJob {
    fn new(spec: Spec) -> Self {
        let mut test = Self::resumed(spec, &TaskHistory::default(), &[]);
        test.effects();
        test
    }

    fn resumed(spec: Spec, history: &TaskHistory, survivors: &[Container]) -> Self {
        Self { job: Job::new(spec, 128, history, survivors), now: Duration::ZERO, granted: 1 }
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

    fn advance(&mut self, millis: u64) -> Vec<Effect> {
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
        self.job.on_node_reply(NodeReply::Measured(container.node().clone(), vec![status]), self.now);
        self.effects()
    }

    /// The RM grants the size, and the node follows.
    fn resize(&mut self, container: &mut Container, memory_mb: i64) {
        container.0.container.size.memory_mb = memory_mb;
        container.0.container.version += 1;
        self.job.on_event(Event::Updated(UpdateKind::Increase, container.clone()), self.now);
        assert_eq!(self.effects(), [Effect::Apply(container.clone())]);
        let applied = NodeReply::Applied { id: container.id(), version: container.version(), refusal: None };
        self.job.on_node_reply(applied, self.now);
    }
}

#[test]
fn a_task_fails_after_its_retries_and_the_others_go_on() {
    let mut test = TestJob::new(spec(2, |spec| spec.retries = 1));
    let first = test.start(0);
    let other = test.start(1);
    assert_eq!(test.end(&first, ExitStatus(7)), [ask(128, &[0])]);
    let second = test.start(0);
    assert_eq!(test.end(&second, ExitStatus(7)), []);
    assert_eq!(test.job.final_report(), None);
    test.end(&other, ExitStatus::SUCCESS);
    let summary = "1 of 2 tasks failed: 0.\ntask 0 failed with exit code 7:\n  last words";
    assert_eq!(test.job.final_report(), Some((FinalStatus::Failed, summary.to_owned())));
}

#[test]
fn a_task_that_the_cluster_takes_away_uses_no_retry() {
    let mut test = TestJob::new(spec(1, |_| {}));
    for exit in [ExitStatus::PREEMPTED, ExitStatus::EVICTED, ExitStatus::ABORTED] {
        let container = test.start(0);
        test.end(&container, exit);
        assert_eq!(test.advance(500), [ask(128, &[0])]);
    }
}

#[test]
fn a_task_that_no_node_will_start_fails_in_the_end() {
    let mut test = TestJob::new(spec(1, |_| {}));
    for _ in 0..MAX_REFUSED_STARTS {
        assert_eq!(test.job.final_report(), None);
        let container = test.start(0);
        let refusal = (container.id(), Error::Unreachable("silence".into()));
        test.job.on_node_reply(NodeReply::NotStarted(vec![refusal]), test.now);
        assert_eq!(test.effects(), [Effect::Release(container.id())]);
        test.end(&container, ExitStatus::ABORTED);
        test.advance(500);
    }
    assert!(test.job.final_report().unwrap().1.contains("did not start it: silence"));
}

#[test]
fn a_second_grant_for_a_task_is_given_back() {
    let mut test = TestJob::new(spec(2, |_| {}));
    test.start(0);
    let surplus = container(9, 0);
    test.job.on_event(Event::Granted(surplus.clone()), test.now);
    assert_eq!(test.effects(), [Effect::Release(surplus.id()), ask(128, &[1])]);
}

#[test]
fn a_new_attempt_asks_only_for_what_is_left() {
    let succeeded = std::iter::once(0..2).collect();
    let history = TaskHistory { succeeded, failures: [(2, 2), (3, 1)].into(), ..TaskHistory::default() };
    let mut test = TestJob::resumed(spec(6, |spec| spec.retries = 1), &history, &[container(0, 4)]);
    assert_eq!(test.effects(), [ask(128, &[3, 5])]);
    let last_try = test.start(3);
    assert_eq!(test.end(&last_try, ExitStatus(1)), []);
    test.end(&container(0, 4), ExitStatus::SUCCESS);
    assert_eq!(test.job.summary.ended, 5);
}

#[test]
fn an_elastic_task_follows_its_use_within_its_range() {
    let mut test = TestJob::new(spec(1, |spec| spec.max_memory_mb = 384));
    let mut task = test.start(0);
    assert_eq!(test.measure(&task, 60), []);
    assert_eq!(test.measure(&task, 120), [increase(&task, 256)]);
    test.resize(&mut task, 256);
    test.advance(100);
    assert_eq!(test.measure(&task, 256), [increase(&task, 384)]);
    test.resize(&mut task, 384);
    test.advance(100);
    assert_eq!(test.measure(&task, 384), []);
    test.advance(1500);
    assert_eq!(test.measure(&task, 10), []);
    test.advance(1500);
    let shrink = Effect::Update(task.clone(), Update::Decrease(Resources::new(128, 1)));
    assert_eq!(test.measure(&task, 10), [shrink]);
}

#[test]
fn when_no_task_can_grow_the_youngest_is_restarted() {
    let mut test = TestJob::new(spec(3, |spec| spec.max_memory_mb = 1024));
    let old = test.start(0);
    let young = test.start(1);
    for task in [&old, &young] {
        assert_eq!(test.measure(task, 128), [increase(task, 256)]);
    }
    assert_eq!(test.advance(300), [ask(128, &[])]);
    assert_eq!(test.advance(700), [Effect::Release(young.id())]);
    test.end(&young, ExitStatus::ABORTED);
    test.resize(&mut old.clone(), 256);
    assert_eq!(test.advance(500), [ask(128, &[2]), ask(256, &[1])]);
}

#[test]
fn no_task_grows_ahead_of_its_need_while_another_is_starved() {
    let mut test = TestJob::new(spec(2, |spec| spec.max_memory_mb = 1024));
    let starved = test.start(0);
    let nearly_full = test.start(1);
    assert_eq!(test.measure(&starved, 300), [increase(&starved, 384)]);
    test.advance(300);
    assert_eq!(test.measure(&nearly_full, 120), []);
    assert_eq!(test.measure(&nearly_full, 128), [increase(&nearly_full, 256)]);
}

#[test]
fn the_longest_running_opportunistic_task_is_promoted_first() {
    let mut test = TestJob::new(spec(2, |spec| spec.opportunistic = true));
    let old = test.start(1);
    let young = test.start(0);
    assert_eq!(test.advance(100), [Effect::Update(old.clone(), Update::Promote)]);
    assert_eq!(test.advance(100), []);
    test.end(&old, ExitStatus::SUCCESS);
    assert_eq!(test.advance(100), [Effect::Update(young, Update::Promote)]);
}

#[test]
fn an_order_is_awaited_until_the_node_has_followed() {
    let mut test = TestJob::new(spec(2, |_| {}));
    let mut task = test.start(0);
    let resize = TaskChange::Resize { memory_mb: Some(200), vcores: None };
    for (absent, why) in [(1, "waits for a container"), (2, "there is no task 2")] {
        let refusal = test.job.on_order(TaskOrder::Change(absent, resize), test.now).unwrap().unwrap_err();
        assert!(refusal.contains(why), "{refusal}");
    }
    test.job.on_order(TaskOrder::Change(0, resize), test.now).unwrap().unwrap();
    assert_eq!(test.effects(), [increase(&task, 256)]);
    assert_eq!(test.job.on_order(TaskOrder::Await(0), test.now), None);
    test.resize(&mut task, 256);
    assert_eq!(test.job.on_order(TaskOrder::Await(0), test.now).unwrap().unwrap().running[0].memory_mb, 256);
}

#[test]
fn a_limit_holds_back_asks_and_a_retry_keeps_its_place() {
    let limited = spec(100, |spec| {
        spec.indexes = Some(set(&[3, 5, 6, 9]));
        spec.sweep.max_parallel = Some(2);
        spec.retries = 1;
    });
    let mut test = TestJob::resumed(limited, &TaskHistory::default(), &[]);
    assert_eq!(test.effects(), [ask(128, &[3, 5])]);
    let [first, second] = [3, 5].map(|task| test.start(task));
    assert_eq!(test.end(&first, ExitStatus(1)), [ask(128, &[3])]);
    assert_eq!(test.end(&second, ExitStatus::SUCCESS), [ask(128, &[3, 6])]);
    assert_eq!(test.job.progress(), 0.25);
}
