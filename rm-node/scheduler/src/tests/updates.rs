//! Resizing, promoting and demoting, and opportunistic containers.

use super::*;

const AUTO_UPDATE: &str = "! yarn.resourcemanager.auto-update.containers=true";

pub(super) fn request(container: &Container, kind: UpdateKind, size: Option<Resources>) -> UpdateRequest {
    UpdateRequest { id: container.id, version: container.version, kind, size, execution: None }
}

pub(super) fn opportunistic(count: u32) -> Ask {
    Ask { execution: ExecutionType::Opportunistic, ..Ask::anywhere(2, gib(1), count) }
}

impl World {
    fn faults(&mut self, attempt: AttemptId, updates: Vec<UpdateRequest>) -> Vec<(UpdateFault, i32)> {
        let errors = self.call(attempt, Allocate { updates, ..Allocate::default() }).unwrap();
        errors.iter().map(|error| (error.fault, error.current_version)).collect()
    }

    /// Returns the new version, if the update is granted at once.
    #[track_caller]
    fn update(
        &mut self,
        container: &Container,
        kind: UpdateKind,
        size: Option<Resources>,
    ) -> Option<Container> {
        assert_eq!(self.faults(container.id.attempt, vec![request(container, kind, size)]), []);
        self.updated(container.id.attempt, kind)
    }

    #[track_caller]
    fn updated(&mut self, attempt: AttemptId, expected: UpdateKind) -> Option<Container> {
        let (kind, container) = self.deliver(attempt).updated.pop()?;
        assert_eq!(kind, expected);
        Some(container)
    }

    fn running(&mut self, attempt: AttemptId, count: u32, size: Resources) -> Vec<Container> {
        let granted = self.ask(attempt, count, size);
        for container in &granted {
            self.report(container);
        }
        granted
    }

    fn pushed(&mut self) -> Vec<i32> {
        let version =
            |notice| if let Notice::PushUpdate(container) = notice { Some(container.version) } else { None };
        self.notices.drain(..).filter_map(version).collect()
    }

    fn charged_gib(&self) -> i64 {
        self.share("a", "").used.memory_mb / 1024
    }
}

#[test]
fn each_update_is_charged_and_reaches_the_node_as_configured() {
    for (keys, pushed) in [("", &[2][..]), (AUTO_UPDATE, &[1, 2, 3, 4])] {
        let mut world = World::with_nodes(&[ONE, OPPORTUNISTIC, keys], &[8]);
        let app = world.submit("u", "a");
        let mut container = world.running(app, 1, gib(1)).remove(0);
        for (kind, size, charged) in [
            (UpdateKind::Increase, Some(mb(3000)), 3),
            (UpdateKind::Decrease, Some(gib(2)), 2),
            (UpdateKind::Demote, None, 0),
            (UpdateKind::Promote, None, 2),
        ] {
            container = world.update(&container, kind, size).unwrap();
            assert_eq!(world.charged_gib(), charged);
            world.fail_over();
        }
        assert_eq!((container.version, container.size, &world.pushed()[..]), (4, gib(2), pushed));
    }
}

#[test]
fn a_bad_update_is_an_error_entry() {
    use UpdateFault::*;
    let mut world = World::with_nodes(&[ONE, OPPORTUNISTIC], &[4]);
    let app = world.submit("u", "a");
    let other = world.submit("u", "a");
    let own = world.running(app, 1, gib(2)).remove(0);
    let foreign = world.running(other, 1, gib(2)).remove(0);
    let grow = |container: &Container, size| request(container, UpdateKind::Increase, size);
    for (update, expected) in [
        (grow(&Container { id: app.container(99), ..own.clone() }, Some(gib(3))), (InvalidContainerId, -1)),
        (grow(&foreign, Some(gib(3))), (InvalidContainerId, -1)),
        (grow(&Container { version: 5, ..own.clone() }, Some(gib(3))), (IncorrectVersion, 0)),
        (grow(&own, Some(gib(9))), (OutsideAllowedRange, 0)),
        (grow(&own, Some(mb(-1))), (OutsideAllowedRange, 0)),
        (grow(&own, None), (OutsideAllowedRange, 0)),
        (request(&own, UpdateKind::Decrease, Some(gib(3))), (OutsideAllowedRange, 0)),
    ] {
        assert_eq!(world.faults(app, vec![update]), [expected]);
    }
    assert_eq!(world.faults(app, vec![grow(&own, Some(gib(3))); 2]), [(UpdateOutstanding, 0)]);
    assert_eq!(world.faults(app, vec![request(&own, UpdateKind::Decrease, Some(gib(1)))]), []);
    assert_eq!(
        world.faults(app, vec![grow(&own, Some(gib(3)))]),
        [(UpdateOutstanding, 0)],
        "the decrease is undelivered"
    );

    let queued = world.ask_for(other, &[Ask { size: gib(2), ..opportunistic(1) }]).remove(0);
    let promote = || vec![request(&queued, UpdateKind::Promote, None)];
    assert_eq!(
        [world.faults(other, promote()), world.faults(other, promote())],
        [vec![], vec![(UpdateOutstanding, 0)]]
    );
}

#[test]
fn ff_13_an_increase_waits_is_granted_and_is_rolled_back_if_unused() {
    let mut world = World::with_nodes(&[T7, "a 50/50"], &[8]);
    let app = world.submit("u", "a");
    let running = world.running(app, 2, gib(2));
    assert_eq!(world.update(&running[0], UpdateKind::Increase, Some(gib(3))), None);
    let wait = world.waits(app).remove(0);
    assert_eq!(
        (wait.limit, wait.container, wait.size.memory_mb),
        (Limit::QueueMaximum, Some(running[0].id), 1024)
    );

    world.fail_over();
    world.finish(&running[1]);
    assert_eq!(world.updated(app, UpdateKind::Increase).unwrap().size, gib(3));
    assert_eq!((world.updated(app, UpdateKind::Increase), world.charged_gib()), (None, 3));
    world.pass_time(EXPIRY);
    let back = world.updated(app, UpdateKind::Decrease).unwrap();
    assert_eq!((back.size, back.version, world.charged_gib(), world.pushed()), (gib(2), 2, 2, vec![2]));
}

#[test]
fn an_increase_falls_back_to_the_last_size_that_the_node_reported() {
    let mut world = World::with_nodes(&[ONE], &[8]);
    let app = world.submit("u", "a");
    let running = world.running(app, 2, gib(1));
    let confirmed = world.update(&running[0], UpdateKind::Increase, Some(gib(2))).unwrap();
    world.report(&confirmed);
    let step = world.update(&running[1], UpdateKind::Increase, Some(gib(2))).unwrap();
    world.update(&step, UpdateKind::Increase, Some(gib(4))).unwrap();
    world.report(&step);
    world.pass_time(EXPIRY);
    assert_eq!(
        world.containers(app).iter().map(|container| container.size.memory_mb).collect::<Vec<_>>(),
        [2048, 2048]
    );
}

#[test]
fn a_waiting_increase_comes_before_new_asks_until_it_is_called_off() {
    for is_called_off in [false, true] {
        let mut world = World::with_nodes(&[ONE], &[4]);
        let app = world.submit("u", "a");
        let running = world.running(app, 9, gib(1));
        world.update(&running[0], UpdateKind::Increase, Some(gib(4)));
        world.update(&running[0], UpdateKind::Increase, Some(gib(3)));
        world.finish(&running[1]);
        assert_eq!(world.counts([app]), [3]);
        if is_called_off {
            world.update(&running[0], UpdateKind::Decrease, Some(gib(1))).unwrap();
            assert_eq!(world.counts([app]), [4]);
        } else {
            world.finish(&running[2]);
            assert_eq!(world.updated(app, UpdateKind::Increase).unwrap().size, gib(3));
        }
    }
}

#[test]
fn a_decrease_that_the_node_missed_is_sent_again() {
    let mut world = World::with_nodes(&[ONE], &[4]);
    let app = world.submit("u", "a");
    let old = world.running(app, 1, gib(2)).remove(0);
    world.update(&old, UpdateKind::Decrease, Some(gib(1)));
    world.fail_over();
    let held = ReportedContainer { id: old.id, version: 0, size: old.size, execution: old.execution };
    world.step(|scheduler| scheduler.reconcile_containers(&old.node, &[held], true));
    assert_eq!(world.pushed(), [1, 1]);
}

#[test]
fn opportunistic_containers_go_to_the_shortest_queues_and_are_charged_to_nobody() {
    let mut world = World::with_nodes(&[ONE, OPPORTUNISTIC], &[1, 1]);
    let app = world.submit("u", "a");
    let guaranteed = world.running(app, 2, gib(1));
    world.step(|scheduler| scheduler.set_queue_length(&node("h1"), 1));
    let granted = world.ask_for(app, &[opportunistic(4)]);
    assert_eq!((hosts(&granted), world.charged_gib()), (vec!["h2", "h1", "h2"], 2));
    assert_eq!(world.limits(app), [Limit::NodeQueuesFull]);
    world.report(&granted[0]);
    assert_eq!(hosts(&world.granted(app)), ["h2"]);

    assert_eq!(world.update(&granted[1], UpdateKind::Promote, None), None);
    world.finish(&guaranteed[1]);
    assert_eq!(world.limits(app), [Limit::NoRoom], "only its own node will do");
    world.finish(&guaranteed[0]);
    assert_eq!(world.updated(app, UpdateKind::Promote).unwrap().execution, ExecutionType::Guaranteed);
}

#[test]
fn an_opportunistic_ask_prefers_its_host_and_is_guaranteed_where_there_are_none() {
    for (keys, execution) in [(OPPORTUNISTIC, ExecutionType::Opportunistic), ("", ExecutionType::Guaranteed)]
    {
        let mut world = World::with_nodes(&[ONE, keys], &[1, 1]);
        let app = world.submit("u", "a");
        let granted = world.ask_for(app, &[at("h2", &opportunistic(1)), opportunistic(1)]);
        assert_eq!((hosts(&granted), granted[0].execution), (vec!["h2"], execution));
    }
}

#[test]
fn an_opportunistic_container_grows_only_into_room_that_guaranteed_work_leaves() {
    let mut world = World::with_nodes(&[ONE, OPPORTUNISTIC], &[4]);
    let app = world.submit("u", "a");
    let guaranteed = world.running(app, 3, gib(1));
    let queued = world.ask_for(app, &[opportunistic(1)]).remove(0);
    assert_eq!(world.update(&queued, UpdateKind::Increase, Some(gib(2))), None);
    assert_eq!(world.limits(app), [Limit::NoRoom]);
    let promotion = request(&queued, UpdateKind::Promote, None);
    assert_eq!(world.faults(app, vec![promotion]), [(UpdateFault::UpdateOutstanding, 0)]);
    world.finish(&guaranteed[0]);
    assert_eq!(world.updated(app, UpdateKind::Increase).unwrap().size, gib(2));
    assert_eq!(world.charged_gib(), 2);
}

#[test]
fn ff_4_an_opportunistic_container_is_counted_down_once() {
    let mut world = World::with_nodes(&[ONE, OPPORTUNISTIC], &[2]);
    let app = world.submit("u", "a");
    let running = world.ask_for(app, &[opportunistic(2)]);
    for container in &running {
        world.report(container);
    }
    // The node's count is a counter, and the application's is the size of its table of containers.
    let counts = |world: &World| (world.replica.node_use(&node("h1")).1, world.usage(app).used_containers);
    world.fail_over();
    assert_eq!(counts(&world), (2, 2));
    for _ in 0..2 {
        world.call(app, Allocate { releases: vec![running[0].id], ..Allocate::default() }).unwrap();
        assert_eq!(counts(&world), (1, 1));
    }
    world.finish(&running[1]);
    assert_eq!(counts(&world), (0, 0));
    assert_eq!(world.ended().len(), 2);
}
