//! Stores that record a random log, checked against a sum that is taken from the state after each step.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use model::calls::Allocate;
use model::history::{Grouping, Usage};
use model::records::{
    ApplicationId, Ask, Completion, ExecutionType, ExitStatus, NodeId, Now, Resources, Submission, TaskState,
    Timestamp, UpdateKind, UpdateRequest, wall_clock,
};
use rm_core::records::{
    AcceptedSubmission, ApplicationChange, ApplicationPhase, ClusterChange, HistoryChange,
};
use rm_core::state::{ClusterState, Decision, LogEntry};
use scheduler::{NodeSpec, QueueSource, Scheduler, Timers, User};
use schema::Format;
use tempfile::TempDir;
use tokio::sync::watch;

use crate::containers::{ContainerEnd, ContainerKey};
use crate::tasks::JobTasks;
use crate::totals::HOUR_MS;
use crate::{CopyMode, Cursor, History, Limits, Page, Reader, Recorder};

const REMEMBERED: usize = 3;
const STEPS: usize = 150;
const NO_LIMITS: Limits = Limits { age_ms: Timestamp::MAX, bytes: i64::MAX, min_free_bytes: 0 };

/// A leader's log, and what its applications have held.
struct World {
    random: Rng,
    now: Now,
    scheduler: Scheduler,
    log: Vec<Vec<u8>>,
    /// The state after each entry.
    states: Vec<ClusterState>,
    /// A user, a span of time, and the size of one container in it.
    held: Vec<(String, Range<Timestamp>, Resources)>,
    /// Each application's user, and its life.
    lives: BTreeMap<ApplicationId, (String, Range<Timestamp>)>,
}

impl World {
    fn run(seed: u64) -> Self {
        let now = Now { wall: wall_clock() - 100 * HOUR_MS, elapsed: Duration::ZERO };
        let timers =
            Timers { heartbeat: Duration::from_secs(1), allocation_expiry: Duration::from_secs(7200) };
        let mut scheduler = Scheduler::rebuild(Default::default(), timers, now);
        let queues = [("root.queues", "default"), ("root.default.capacity", "100")];
        scheduler.configure(Arc::new(QueueSource::from_pairs(queues))).unwrap();
        let capacity = Resources::new(1 << 20, 1000);
        let spec = NodeSpec { rack: "/rack".to_owned(), capacity, queue_limit: 0, only_users: None };
        scheduler.set_node(&NodeId::new("host", 1), &spec).unwrap();
        scheduler.set_accepting(&NodeId::new("host", 1), true);
        let begin = LogEntry::begin(Format::NEWEST, 1);
        let mut state = ClusterState::default();
        state.accept(&begin).unwrap();
        let (log, states) = (vec![begin], vec![state]);
        let random = Rng::with_seed(seed);
        let mut world =
            Self { random, now, scheduler, log, states, held: Vec::new(), lives: BTreeMap::new() };
        for _ in 0..STEPS {
            world.step();
        }
        world
    }

    fn state(&self) -> &ClusterState {
        self.states.last().unwrap()
    }

    fn commit(&mut self, decisions: &[Decision]) {
        let mut state = self.state().clone();
        let entry =
            LogEntry::batch(Format::NEWEST, &mut state.position.clone(), decisions).unwrap().remove(0);
        assert_eq!(state.accept(&entry), Ok(true));
        self.log.push(entry);
        self.states.push(state);
    }

    fn step(&mut self) {
        let before = self.now.wall;
        let pause = self.random.u64(1..HOUR_MS as u64 / 4);
        self.now =
            Now { wall: before + pause as i64, elapsed: self.now.elapsed + Duration::from_millis(pause) };
        let live: Vec<_> = self.state().live_applications().map(|(id, _)| *id).collect();
        for id in &live {
            for held in self.scheduler.state().containers_of(*id) {
                self.held.push((self.lives[id].0.clone(), before..self.now.wall, held.container.size));
            }
        }
        self.scheduler.advance(self.now);
        let mut decisions = Vec::new();
        let mut after = Vec::new();
        match (self.random.choice(live), self.random.u8(0..10)) {
            (None, _) | (_, 0 | 1) => decisions.push(self.submit()),
            (Some(id), 2 | 3) => after = self.end(id),
            (Some(id), _) => self.work(id),
        }
        decisions.extend(self.scheduler.take_plan().decisions.into_iter().map(Decision::Scheduler));
        decisions.extend(after);
        self.commit(&decisions);
    }

    fn submit(&mut self) -> Decision {
        let id = ApplicationId::new(1, self.lives.len() as i32 + 1);
        let name = self.random.choice(["ann", "bob"]).unwrap();
        let tags = [format!("of-{name}"), "all".to_owned()].into();
        let submission = Submission { unmanaged: true, tags, ..Submission::new(id) };
        let user = User { name: name.into(), groups: Vec::new() };
        let admission = self.scheduler.check_submission(&submission, &user).unwrap();
        self.scheduler.add_application(&admission).unwrap();
        self.scheduler.start_attempt(id.attempt(1), &[]);
        self.lives.insert(id, (name.to_owned(), self.now.wall..Timestamp::MAX));
        let accepted =
            AcceptedSubmission { submission, admission, submitted: self.now.wall, max_attempts: 1 };
        Decision::ApplicationCreated(Arc::new(accepted))
    }

    fn work(&mut self, id: ApplicationId) {
        let mut call =
            Allocate { asks: vec![Ask::anywhere(1, Resources::new(2048, 1), 2)], ..Allocate::default() };
        let containers: Vec<_> =
            self.scheduler.state().containers_of(id).map(|live| live.container).collect();
        for container in containers {
            if self.random.bool() {
                self.scheduler
                    .finish(&container.node, Completion::new(container.id, ExitStatus::SUCCESS, ""));
            } else if container.version == 0 {
                let size = Some(Resources::new(1024, 1));
                let kind = UpdateKind::Decrease;
                call.updates.push(UpdateRequest {
                    id: container.id,
                    version: 0,
                    kind,
                    size,
                    execution: None,
                });
            }
        }
        assert_eq!(self.scheduler.change(id.attempt(1), &call).unwrap(), []);
        self.scheduler.schedule(100);
        self.scheduler.deliver(id.attempt(1));
    }

    fn end(&mut self, id: ApplicationId) -> Vec<Decision> {
        let usage = self.scheduler.remove_application(id).map(Box::new);
        self.lives.get_mut(&id).unwrap().1.end = self.now.wall;
        let mut decisions = vec![
            Decision::Application(id, ApplicationChange::Entered(ApplicationPhase::Killed, self.now.wall)),
            Decision::Application(id, ApplicationChange::Settled(usage)),
            Decision::Cluster(ClusterChange::Archived(id)),
        ];
        let remembered = &self.state().application_registry.history;
        if remembered.len() == REMEMBERED {
            decisions.push(Decision::Cluster(ClusterChange::OldestDropped));
            decisions.push(Decision::ApplicationForgotten(remembered[0]));
        }
        decisions
    }

    /// Logs a restore of `state`, with the history of `source`.
    async fn restore(&mut self, state: &ClusterState, source: &Manager) {
        self.commit(&[
            Decision::History(HistoryChange::InBackup),
            Decision::Restored(Box::new(state.clone())),
        ]);
        let mut cursor = Some(Cursor::after(0));
        while let Some(next) = cursor {
            let page = source.page(next).await;
            let rows = Decision::History(HistoryChange::Restored(crate::encode(&page.rows)));
            // A failover makes the restore send a page again.
            self.commit(&[rows.clone(), rows]);
            cursor = (!page.is_last).then_some(page.next);
        }
    }

    fn ended(&self) -> BTreeSet<ApplicationId> {
        self.lives.iter().filter(|(_, (_, life))| life.end < Timestamp::MAX).map(|(id, _)| *id).collect()
    }

    /// The user's applications, vcore-seconds and MiB-seconds.
    fn expected(&self, user: &str, period: &Range<Timestamp>) -> [i64; 3] {
        let lives = self.lives.values().filter(|(owner, _)| owner == user);
        let applications =
            lives.filter(|(_, life)| life.start < period.end && life.end >= period.start).count();
        let sum = |amount: fn(&Resources) -> i64| {
            let held = self.held.iter().filter(|(owner, ..)| owner == user);
            let overlap =
                |span: &Range<i64>| (span.end.min(period.end) - span.start.max(period.start)).max(0);
            (held.map(|(_, span, size)| overlap(span) * amount(size)).sum::<i64>() + 500) / 1000
        };
        [applications as i64, sum(|size| size.vcores), sum(|size| size.memory_mb)]
    }

    async fn assert_recorded_by(&mut self, manager: &Manager) {
        let reader = manager.read().await;
        assert_eq!(reader.progress.gap, None);
        assert_eq!(self.stored_in(&reader), self.ended());
        let now = self.now.wall;
        let first = self.lives.values().next().unwrap().1.start;
        for round in 0..12 {
            let since = if round == 0 { 0 } else { self.random.i64(first..now) };
            let until = if round % 3 == 0 {
                now + 1
            } else {
                self.random.i64(since + 1..=now.min(since + 3 * HOUR_MS))
            };
            let [users, tags] =
                [Grouping::User, Grouping::Tag].map(|by| reader.usage(since..until, by, now, |_, _| true));
            let (users, tags) = (users.unwrap().groups, tags.unwrap().groups);
            for user in ["ann", "bob"] {
                let expected = self.expected(user, &(since..until));
                assert_eq!(figures(users.get(user)), expected, "{user} from {since} until {until}");
                assert_eq!(figures(tags.get(&format!("of-{user}"))), expected);
            }
        }
    }

    fn stored_in(&self, reader: &Reader) -> BTreeSet<ApplicationId> {
        self.lives.keys().copied().filter(|id| reader.application(*id).unwrap().is_some()).collect()
    }
}

fn figures(usage: Option<&Usage>) -> [i64; 3] {
    usage.map_or([0; 3], |usage| [usage.applications, usage.vcore_seconds, usage.memory_mb_seconds])
}

/// An RM's copy of the state, and its history.
struct Manager {
    folder: Arc<TempDir>,
    history: History,
    recorder: Recorder,
    state: watch::Sender<Arc<ClusterState>>,
}

impl Manager {
    fn new(limits: Limits) -> Self {
        Self::in_folder(Arc::new(TempDir::new().unwrap()), limits)
    }

    fn in_folder(folder: Arc<TempDir>, limits: Limits) -> Self {
        let history = History::new(folder.path(), limits);
        drop(history.open().unwrap());
        Self { folder, recorder: Recorder::new(history.clone()), history, state: watch::Sender::default() }
    }

    /// Whatever waits in the queue is lost.
    fn crash(self) -> Self {
        let folder = self.folder.clone();
        drop(self);
        Self::in_folder(folder, NO_LIMITS)
    }

    /// Reads now and then, so that each manager cuts its batches differently.
    async fn apply(&mut self, entries: &[Vec<u8>], batch: usize) {
        for (index, entry) in entries.iter().enumerate() {
            self.state.send_modify(|state| {
                let state = Arc::make_mut(state);
                let accepted = state.check_entry(entry).unwrap().unwrap();
                state.apply_entry(accepted, &mut |state, decision| self.recorder.observe(state, decision));
                self.recorder.entry_applied(state);
            });
            if index % batch == 0 {
                self.read().await;
            }
        }
    }

    fn load(&mut self, snapshot: &ClusterState) {
        self.state.send_replace(Arc::new(snapshot.clone()));
        self.recorder.snapshot_loaded(Arc::new(snapshot.clone()));
    }

    async fn read(&self) -> Reader {
        self.history.read_at_once(&self.state.subscribe()).await.unwrap()
    }

    async fn page(&self, cursor: Cursor) -> Page {
        crate::decode(&crate::encode(&self.read().await.page(cursor).unwrap())).unwrap()
    }

    async fn copy_from(&self, other: &Self, mode: CopyMode) {
        let mut cursor = Cursor::after(self.read().await.progress.gap.unwrap().after);
        loop {
            let page = other.page(cursor).await;
            cursor = page.next;
            if self.history.copy(page, mode).await.unwrap() {
                return;
            }
        }
    }
}

#[tokio::test]
async fn usage_equals_the_sum_over_time_and_a_crash_changes_nothing() {
    for seed in 0..3 {
        let mut world = World::run(seed);
        assert!(world.held.iter().any(|(.., size)| size.memory_mb == 1024), "no container was resized");
        let mut manager = Manager::new(NO_LIMITS);
        manager.apply(&world.log[..=40], 7).await;
        manager.recorder.sync(&world.states[40])();
        manager.apply(&world.log[41..100], 25).await;
        let mut manager = manager.crash();
        manager.load(&world.states[40]);
        manager.apply(&world.log[41..], 11).await;
        world.assert_recorded_by(&manager).await;
    }
}

#[tokio::test]
async fn a_gap_is_filled_while_both_go_on_recording_and_after_a_copy_that_broke_off() {
    for (seed, missed_from) in [(3, 0), (4, 30)] {
        let mut world = World::run(seed);
        let [mut whole, mut other, mut lagging] = [(); 3].map(|()| Manager::new(NO_LIMITS));
        whole.apply(&world.log[..110], 13).await;
        other.apply(&world.log[..120], 17).await;
        lagging.apply(&world.log[..missed_from], 5).await;
        lagging.load(&world.states[80]);
        lagging.apply(&world.log[81..90], 5).await;
        let start = Cursor::after(lagging.read().await.progress.gap.unwrap().after);
        assert!(!lagging.history.copy(other.page(start).await, CopyMode::Fill).await.unwrap());
        lagging.history.abandon_copy().await.unwrap();
        lagging.apply(&world.log[90..100], 5).await;

        let mut cursor = start;
        let mut applied = 0;
        loop {
            let page = whole.page(cursor).await;
            cursor = page.next;
            if lagging.history.copy(page, CopyMode::Fill).await.unwrap() {
                break;
            }
            if applied < 20 {
                whole.apply(&world.log[110 + applied..][..2], 2).await;
                lagging.apply(&world.log[100 + applied..][..2], 2).await;
                applied += 2;
            }
        }
        assert!(applied > 0);
        lagging.apply(&world.log[100 + applied..], 9).await;
        world.assert_recorded_by(&lagging).await;
    }
}

#[tokio::test]
async fn a_gap_that_nobody_can_fill_keeps_what_is_known_and_says_since_when() {
    let world = World::run(5);
    let [mut early, mut late] = [(); 2].map(|()| Manager::new(NO_LIMITS));
    early.load(&world.states[60]);
    early.apply(&world.log[61..], 20).await;
    late.load(world.state());
    assert_eq!(world.stored_in(&late.read().await).len(), REMEMBERED);
    let oldest = world.state().application_registry.history[0];
    let usage = late.read().await.usage(0..Timestamp::MAX, Grouping::User, world.now.wall, |_, _| true);
    assert_eq!(usage.unwrap().kept_since, world.lives[&oldest].1.end);
    late.copy_from(&early, CopyMode::Merge).await;
    assert_eq!(world.stored_in(&late.read().await), world.stored_in(&early.read().await));

    early.history.accept_gap().await.unwrap();
    late.copy_from(&early, CopyMode::Fill).await;
    let (early, late) = (early.read().await, late.read().await);
    let oldest = world.states[60].application_registry.history[0];
    assert_eq!((late.progress.gap, late.progress.records_since), (None, world.lives[&oldest].1.end));
    assert!(late.application(oldest).unwrap().is_some());
    let usage =
        |reader: &Reader| reader.usage(0..Timestamp::MAX, Grouping::User, world.now.wall, |_, _| true);
    assert_eq!(usage(&early).unwrap().groups, usage(&late).unwrap().groups);
}

#[tokio::test]
async fn a_restore_replaces_the_history_also_on_a_manager_that_missed_it() {
    let mut saved = World::run(6);
    let mut source = Manager::new(NO_LIMITS);
    source.apply(&saved.log, 30).await;
    let mut world = World::run(7);
    let before = world.log.len();
    world.restore(saved.state(), &source).await;
    let [mut present, mut absent] = [(); 2].map(|()| Manager::new(NO_LIMITS));
    present.apply(&world.log, 40).await;
    absent.apply(&world.log[..before], 40).await;
    absent.load(world.state());
    absent.copy_from(&present, CopyMode::Fill).await;
    saved.assert_recorded_by(&present).await;
    saved.assert_recorded_by(&absent).await;
}

#[tokio::test]
async fn old_records_expire_and_their_totals_stay() {
    let world = World::run(8);
    let ends = BTreeSet::from_iter(world.ended().iter().map(|id| world.lives[id].1.end));
    let cutoff = *ends.iter().nth(ends.len() / 2).unwrap();
    let mut manager = Manager::new(Limits { age_ms: wall_clock() - cutoff, ..NO_LIMITS });
    manager.apply(&world.log, 50).await;
    manager.history.on_writer(|writer| writer.expire(wall_clock())).await.unwrap();
    let reader = manager.read().await;
    let kept = world.stored_in(&reader);
    assert!(!kept.is_empty() && reader.progress.records_since > cutoff);
    for id in world.ended() {
        assert_eq!(kept.contains(&id), world.lives[&id].1.end >= reader.progress.records_since);
        assert!(kept.contains(&id) || reader.some_containers(id).unwrap().0.is_empty());
    }
    let usage = reader
        .usage(cutoff..Timestamp::MAX, Grouping::User, world.now.wall, |user, _| user == "ann")
        .unwrap();
    assert_eq!((usage.since, usage.groups.len()), (cutoff - cutoff % HOUR_MS, 1));
    assert_eq!(figures(usage.groups.get("ann")), world.expected("ann", &(usage.since..Timestamp::MAX)));
}

#[tokio::test]
async fn a_full_store_drops_only_its_oldest_applications() {
    let world = World::run(9);
    let mut manager = Manager::new(NO_LIMITS);
    manager.apply(&world.log, 1).await;
    let shrink = manager.history.on_writer(|writer| {
        let full = writer.bytes()?;
        writer.limits.bytes = full - 1;
        while writer.expire(wall_clock())? {}
        Ok(writer.bytes()? < full)
    });
    assert!(shrink.await.unwrap());
    let reader = manager.read().await;
    let kept = world.stored_in(&reader);
    assert!(!kept.is_empty() && kept.len() < world.ended().len());
    for id in world.ended() {
        assert_eq!(kept.contains(&id), world.lives[&id].1.end >= reader.progress.records_since);
    }
}

#[tokio::test]
async fn a_nearly_full_disk_makes_room_in_the_file_and_does_not_empty_it() {
    let world = World::run(9);
    let mut manager = Manager::new(NO_LIMITS);
    manager.apply(&world.log, 1).await;
    let shrink = manager.history.on_writer(|writer| {
        let full = writer.bytes()?;
        writer.limits.min_free_bytes = u64::MAX;
        for _ in 0..20 {
            writer.expire(wall_clock())?;
            writer.commit()?;
        }
        Ok((full, writer.bytes()?))
    });
    let (full, left) = shrink.await.unwrap();
    assert!((full * 7 / 8..full).contains(&left), "{left} of {full}");
    assert!(!world.stored_in(&manager.read().await).is_empty());
}

#[tokio::test]
async fn the_names_of_unknown_queues_are_not_kept_as_queues_or_in_totals() {
    let mut world = World::run(11);
    let first = world.lives.len() as i32 + 1;
    let ids = Vec::from_iter((first..first + 5).map(|number| ApplicationId::new(1, number)));
    for &id in &ids {
        let submission =
            Submission { unmanaged: true, queue: format!("typo{}", id.number), ..Submission::new(id) };
        let user = User { name: "eve".into(), groups: Vec::new() };
        let admission = world.scheduler.check_submission(&submission, &user).unwrap();
        let now = world.now.wall;
        let accepted = AcceptedSubmission { submission, admission, submitted: now, max_attempts: 1 };
        world.commit(&[
            Decision::ApplicationCreated(Arc::new(accepted)),
            Decision::Application(id, ApplicationChange::Entered(ApplicationPhase::Failed, now)),
            Decision::Application(id, ApplicationChange::Settled(None)),
        ]);
        world.commit(&[Decision::ApplicationForgotten(id)]);
    }
    let mut manager = Manager::new(NO_LIMITS);
    manager.apply(&world.log, 50).await;
    let reader = manager.read().await;
    assert_eq!(Vec::from_iter(reader.queues().unwrap()), ["(rejected)", "root.default"]);
    let usage = reader.usage(0..Timestamp::MAX, Grouping::Queue, world.now.wall, |user, _| user == "eve");
    assert_eq!(usage.unwrap().groups["(rejected)"].failed, 5);
    assert_eq!(reader.application(ids[0]).unwrap().unwrap().record.queue, format!("typo{first}"));
}

#[tokio::test]
async fn catching_up_keeps_the_totals_of_expired_applications_that_the_state_remembers() {
    let world = World::run(12);
    let mut whole = Manager::new(NO_LIMITS);
    whole.apply(&world.log, 50).await;
    let mut lagging = Manager::new(Limits { age_ms: 1, ..NO_LIMITS });
    lagging.apply(&world.log[..STEPS], 50).await;
    lagging.read().await;
    lagging.history.on_writer(|writer| writer.expire(wall_clock())).await.unwrap();
    lagging.load(world.state());
    lagging.copy_from(&whole, CopyMode::Fill).await;
    let usage = |reader: Reader| {
        reader.usage(0..Timestamp::MAX, Grouping::User, world.now.wall, |_, _| true).unwrap().groups
    };
    assert_eq!(usage(lagging.read().await), usage(whole.read().await));
}

#[tokio::test]
async fn a_restore_keeps_no_containers_of_applications_that_expire_during_it() {
    let mut world = World::run(13);
    let mut source = Manager::new(NO_LIMITS);
    source.apply(&world.log, 50).await;
    let has_containers =
        |reader: &Reader, id: &ApplicationId| !reader.some_containers(*id).unwrap().0.is_empty();
    let saved = source.read().await;
    assert!(world.ended().iter().any(|id| has_containers(&saved, id)));
    world.restore(&saved.state, &source).await;
    let mut manager = Manager::new(Limits { age_ms: 1, ..NO_LIMITS });
    manager.apply(&world.log, 1).await;
    manager.history.on_writer(|writer| writer.expire(wall_clock())).await.unwrap();
    let reader = manager.read().await;
    assert!(!world.ended().iter().any(|id| has_containers(&reader, id)));
}

#[test]
fn a_tasks_state_follows_from_its_last_run_and_its_job() {
    use TaskState::{Failed, Killed, NotStarted, Succeeded, Waiting};
    let end = |exit, was_started| ContainerEnd {
        key: ContainerKey(1, 2),
        task: Some(0),
        node: NodeId::new("host", 1),
        size: Resources::new(1, 1),
        execution: ExecutionType::Guaranteed,
        granted: 0,
        ended: 1,
        exit: ExitStatus(exit),
        cost: None,
        reason: Some("why".into()),
        was_acquired: true,
        was_started,
    };
    // The states are those while the job runs, once it has finished, and once it has been killed.
    for (ends, has_no_retry, expected) in [
        (vec![], false, [Waiting, NotStarted, NotStarted]),
        (vec![end(3, true), end(0, true)], false, [Succeeded; 3]),
        (vec![end(0, true), end(-100, false)], false, [Succeeded; 3]),
        (vec![end(3, true)], false, [Waiting, Failed, Failed]),
        (vec![end(-104, true)], true, [Failed; 3]),
        (vec![end(3, true), end(-102, true)], false, [Waiting, Killed, Killed]),
        (vec![end(-105, true)], true, [Killed; 3]),
        (vec![end(-100, false)], false, [Waiting, Failed, NotStarted]),
        (vec![], true, [Failed; 3]),
    ] {
        let job =
            JobTasks { failed: std::iter::once(0..has_no_retry.into()).collect(), ..JobTasks::default() };
        let phases = [ApplicationPhase::Running, ApplicationPhase::Finished, ApplicationPhase::Killed];
        assert_eq!(phases.map(|phase| job.state_of(0, &Vec::from_iter(&ends), phase)), expected, "{ends:?}");
    }
}

#[tokio::test]
async fn an_application_that_a_restore_kills_is_not_charged_for_the_time_since_the_backup() {
    let mut world = World::run(10);
    let submission = world.submit();
    let id = *world.lives.keys().next_back().unwrap();
    world.work(id);
    let granted = world.now.wall;
    assert!(world.scheduler.state().containers_of(id).count() > 0);
    let mut decisions = vec![submission];
    decisions.extend(world.scheduler.take_plan().decisions.into_iter().map(Decision::Scheduler));
    world.commit(&decisions);
    let mut restored = world.state().clone();
    restored.killed_by_restore.insert(id);
    world.commit(&[Decision::History(HistoryChange::InBackup), Decision::Restored(Box::new(restored))]);
    world.now.wall += HOUR_MS;
    world.scheduler.advance(world.now);
    let after = world.end(id);
    let ends = world.scheduler.take_plan().decisions.into_iter().map(Decision::Scheduler);
    world.commit(&Vec::from_iter(ends.chain(after)));

    let mut manager = Manager::new(NO_LIMITS);
    manager.apply(&world.log, 100).await;
    let (ends, _) = manager.read().await.some_containers(id).unwrap();
    assert_eq!(BTreeSet::from_iter(ends.iter().map(|end| end.ended)), [granted].into());
}
