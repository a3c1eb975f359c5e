mod formats;

use model::link::Health;
use model::records::ContainerPhase::{Completing, Done, Paused, Scheduled};
use model::records::ExecutionType::{Guaranteed as G, Opportunistic as O};
use model::records::{ContainerPhase, ExecutionType, LaunchContext, NodeId, Refusal};
use schema::Format;

use super::*;
use crate::enforce::Tree;
use crate::journal::Journal;

const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: 1, number: 1 };
const LIFETIME_MS: i64 = 1000;

/// A node of 4 GiB and 8 vcores, whose containers start at once and end when they are told to.
struct World {
    node: Node,
    now: Timestamp,
    records: Vec<Record>,
    launched: Vec<i64>,
}

fn id(number: i64) -> ContainerId {
    APPLICATION.attempt(1).container(number)
}

fn claim(number: i64, execution: ExecutionType, gib: i64, version: i32) -> ContainerClaim {
    let (id, node, size) = (id(number), NodeId::new("host", 1), Resources::new(gib * 1024, 1));
    let container = Container { id, node, size, priority: 0, request_id: 0, execution, version, task: None };
    ContainerClaim { container, user: "ada".into(), is_master: false, issued: 0, expires: LIFETIME_MS }
}

fn launch(command: &str) -> Launch {
    Launch {
        context: LaunchContext { commands: vec![command.to_owned()], ..LaunchContext::default() },
        master: None,
    }
}

impl World {
    fn new(queue: QueuePolicy, pauses: bool) -> Self {
        let policy =
            Policy { capacity: Resources::new(4096, 8), queue, pauses, token_lifetime_ms: LIFETIME_MS };
        Self { node: Node::new(policy, Ledger::default()), now: 0, records: Vec::new(), launched: Vec::new() }
    }

    fn with(containers: &[(ExecutionType, i64)]) -> Self {
        Self::new(QueuePolicy::ByLength(3), false).add(containers)
    }

    /// They are numbered on from the last.
    fn add(mut self, containers: &[(ExecutionType, i64)]) -> Self {
        for &(execution, gib) in containers {
            self.start(claim(self.node.ledger.barred.len() as i64 + 1, execution, gib, 0), "run").unwrap();
        }
        self
    }

    fn on<T>(&mut self, event: impl FnOnce(&mut Node, &mut Step) -> T) -> T {
        let mut step = Step::at(self.now);
        let result = event(&mut self.node, &mut step);
        self.records.extend(step.records);
        for effect in step.effects {
            let Effect::Launch(id) = effect else { continue };
            self.launched.push(id.number);
            let tree = Tree { keeper: Process::default(), root: None, group: None };
            let site =
                Site { tree, work: "/work".into(), logs: "/logs".into(), cached: vec!["/cached".into()] };
            self.run_at(id, site);
        }
        result
    }

    fn run_at(&mut self, id: ContainerId, site: Site) {
        let mut step = Step::at(self.now);
        self.node.placed(id, site, &mut step);
        self.node.started(id, Process::default(), &mut step);
        self.records.extend(step.records);
    }

    fn start(&mut self, claim: ContainerClaim, command: &str) -> Result<(), Refusal> {
        self.on(|node, step| node.start(claim, launch(command), step))
    }

    fn update(&mut self, number: i64, execution: ExecutionType, gib: i64) {
        let version = self.node.ledger.live[&id(number)].claim.container.version + 1;
        self.on(|node, step| node.update(claim(number, execution, gib, version), step)).unwrap();
    }

    fn order(&mut self, order: Order) {
        self.on(|node, step| node.obey(order, step));
    }

    fn kill(&mut self, number: i64) {
        self.order(Order::Kill { id: id(number), exit: ExitStatus::ABORTED, diagnostics: "released".into() });
    }

    fn end(&mut self, number: i64) {
        self.on(|node, step| node.ended(id(number), Ending::new(ExitStatus::SUCCESS, ""), None, step));
    }

    fn those(&self, phase: ContainerPhase) -> Vec<i64> {
        (1..20).filter(|&number| self.node.status(id(number)).is_ok_and(|it| it.phase == phase)).collect()
    }

    #[track_caller]
    fn assert_evicted(&self, number: i64, phrase: &str) {
        let status = self.node.status(id(number)).unwrap();
        assert!(status.exit == ExitStatus::EVICTED && status.diagnostics.contains(phrase), "{status:?}");
    }
}

#[test]
fn opportunistic_containers_start_in_order_and_a_full_queue_refuses_more() {
    let mut world = World::with(&[(G, 3), (O, 2), (O, 1), (O, 1), (O, 1)]);
    assert_eq!(
        (world.those(Scheduled), world.node.heartbeat(.., Health::Good, false).queued),
        (vec![2, 3, 4], 3)
    );
    world.assert_evicted(5, "Opportunistic container queue is full");
    world.end(1);
    assert_eq!(world.launched, [1, 2, 3, 4]);
}

#[test]
fn a_node_without_a_queue_takes_no_opportunistic_work_and_all_guaranteed_work() {
    let world = World::new(QueuePolicy::ByLength(0), false).add(&[(O, 1), (G, 4), (G, 4)]);
    world.assert_evicted(1, "queue is full");
    assert_eq!(world.launched, [2, 3]);
}

#[test]
fn the_resource_policy_admits_only_what_fits() {
    let world = World::new(QueuePolicy::ByResources, false).add(&[(G, 2), (O, 3), (O, 2)]);
    world.assert_evicted(2, "queue is full");
    assert_eq!(world.launched, [1, 3]);
}

#[test]
fn the_newest_victims_make_room_and_each_is_counted_once() {
    let mut world = World::with(&[(O, 1), (O, 1), (O, 1), (O, 1), (O, 1), (G, 1), (G, 1)]);
    assert_eq!((world.those(Completing), world.those(Scheduled)), (vec![3, 4], vec![5, 6, 7]));
    world.end(4);
    world.end(3);
    world.assert_evicted(4, "Container Killed to make room for Guaranteed Container");
    assert_eq!(world.launched, [1, 2, 3, 4, 6, 7]);
}

#[test]
fn a_guaranteed_container_waits_for_memory_but_not_for_vcores_that_nothing_will_free() {
    let mut world = World::with(&[(G, 3), (O, 1), (G, 2)]);
    world.end(2);
    assert_eq!(world.those(Scheduled), [3]);
    world.order(Order::Resize(Resources::new(8192, 1)));
    assert_eq!(world.launched, [1, 2, 3]);
}

#[test]
fn a_start_waits_until_dying_containers_have_freed_their_room() {
    let mut world = World::new(QueuePolicy::ByLength(0), false).add(&[(G, 4)]);
    world.kill(1);
    world = world.add(&[(G, 1)]);
    assert_eq!(world.launched, [1]);
    world.end(1);
    assert_eq!(
        (&world.launched[..], world.node.status(id(1)).unwrap().exit),
        (&[1, 2][..], ExitStatus::ABORTED)
    );
}

#[test]
fn a_paused_victim_resumes_in_its_turn_and_a_queue_limit_spares_it() {
    let mut world = World::new(QueuePolicy::ByLength(3), true).add(&[(O, 4), (O, 4), (O, 4), (G, 1)]);
    assert_eq!((world.those(Paused), &world.launched[..]), (vec![1], &[1, 4][..]));
    world.order(Order::LimitQueue(1));
    world.assert_evicted(3, "Container De-queued to meet NM queuing limits");
    world.end(4);
    assert_eq!(world.those(Paused), [1]);
    world.end(2);
    assert_eq!((world.those(ContainerPhase::Running), &world.launched[..]), (vec![1], &[1, 4, 2][..]));
}

#[test]
fn updates_move_containers_between_the_queues_and_make_room() {
    let mut world = World::with(&[(G, 2), (O, 2), (O, 1), (O, 1)]);
    world.update(1, O, 2);
    world.update(2, G, 2);
    assert!(world.those(Completing).is_empty());
    world.update(4, G, 1);
    assert_eq!(world.those(Completing), [1]);
    world.end(1);
    assert_eq!(world.launched, [1, 2, 4, 3]);
    world.update(2, G, 3);
    assert_eq!(world.those(Completing), [3]);

    let mut world = World::with(&[(G, 4), (O, 1)]);
    world.update(1, G, 3);
    assert_eq!(world.launched, [1, 2]);
}

#[test]
fn an_id_starts_once_and_only_with_its_newest_token() {
    let mut world = World::with(&[(G, 1)]);
    world.end(1);
    world.kill(2);
    world.order(Order::Update(Box::new(claim(3, G, 1, 1).container)));
    assert_eq!(world.start(claim(1, G, 1, 0), "run"), Ok(()));
    for (number, phrase) in [(1, "relaunch"), (2, "ended by the resource manager"), (3, "use that of 1")] {
        assert!(world.start(claim(number, G, 2, 0), "other").unwrap_err().message.contains(phrase));
    }
    world.start(claim(3, G, 1, 1), "run").unwrap();
    world.order(Order::CleanUp(APPLICATION));
    assert!(world.start(claim(4, G, 1, 0), "run").unwrap_err().message.contains("has ended"));
    assert_eq!(world.launched, [1, 3]);

    world.end(3);
    world.on(|node, step| node.cleaned_up(APPLICATION, step));
    world.now = LIFETIME_MS + 1;
    world.node.forget_expired(world.now);
    assert!(world.node.ledger.barred.is_empty() && world.node.ledger.finished.is_empty());
    assert!(world.start(claim(1, G, 1, 0), "run").unwrap_err().message.contains("expired"));
}

#[test]
fn a_connection_hears_each_change_once_and_a_new_one_all_that_is_unacknowledged() {
    let mut world = World::with(&[(G, 1), (G, 1), (G, 1), (G, 1)]);
    let news = |world: &World, after| {
        let heartbeat = world.node.heartbeat(after + 1.., Health::Good, false);
        let held: Vec<i64> = heartbeat.containers.iter().map(|held| held.id.number).collect();
        (held, heartbeat.completed.iter().map(|end| end.id.number).collect::<Vec<_>>())
    };
    world.end(1);
    let told = world.node.ledger.revision;
    world.end(2);
    world.update(3, O, 1);
    assert_eq!(news(&world, told), (vec![3], vec![2]));
    world.order(Order::Acknowledge(vec![id(2)]));
    assert_eq!((news(&world, 0), world.those(Done)), ((vec![3, 4], vec![1]), vec![1, 2]));
}

/// A world whose history has a record of every kind but a snapshot.
fn eventful() -> World {
    let mut world = World::new(QueuePolicy::ByLength(3), true).add(&[(G, 1), (O, 2), (G, 2), (O, 4), (G, 1)]);
    world.end(1);
    world.kill(5);
    world.update(3, G, 3);
    world.order(Order::Acknowledge(vec![id(1)]));
    world.order(Order::Update(Box::new(claim(9, G, 1, 1).container)));
    world.order(Order::CleanUp(ApplicationId::new(1, 2)));
    world.on(|node, step| node.cleaned_up(ApplicationId::new(1, 2), step));
    world.on(|node, step| node.rewind(id(4), step));
    world
}

fn journal_of(world: &World, format: Format, path: &std::path::Path) -> Vec<u8> {
    Journal::create(path.to_owned(), format, Ledger::default()).unwrap().append(&world.records).unwrap();
    std::fs::read(path).unwrap()
}

#[test]
fn a_torn_journal_loses_only_its_last_record_and_a_flipped_byte_is_never_believed() {
    Format::all().for_each(tear_and_flip_journal);
}

fn tear_and_flip_journal(format: Format) {
    let (folder, world) = (tempfile::tempdir().unwrap(), eventful());
    let path = folder.path().join("journal");
    let whole = journal_of(&world, format, &path);
    let read = |bytes: &[u8]| std::fs::write(&path, bytes).ok().and_then(|()| Journal::read(&path).ok());
    for lost in 1..12 {
        for zeros in [0, 100] {
            let torn = [&whole[..whole.len() - lost], &vec![0; zeros]].concat();
            assert_eq!(read(&torn).unwrap().0.revision, world.node.ledger.revision - 1);
        }
    }
    for index in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[index] ^= 0x10;
        assert_eq!(read(&flipped), None, "byte {index}");
    }
}
