use model::link::Order;
use model::records::ContainerPhase::{self, Completing, Done, Paused, Scheduled};
use model::records::ExecutionType::{Guaranteed as G, Opportunistic as O};
use model::records::{ExitStatus, GRACE_VARIABLE, Resources};
use nm_core::{NodeContainers, QueuePolicy, ReportSource};
use schema::Format;

use crate::world::{APPLICATION, LIFETIME_MS, World, claim, eventful, id, launch};

#[test]
fn opportunistic_containers_start_in_order_and_a_full_queue_refuses_more() {
    let mut world = World::with(&[(G, 3), (O, 2), (O, 1), (O, 1), (O, 1)]);
    assert_eq!(
        (world.those(Scheduled), world.node.heartbeat(0..=u64::MAX, false).queued),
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
    assert!(world.node.containers().used_ids.is_empty() && world.node.containers().finished.is_empty());
    assert!(world.start(claim(1, G, 1, 0), "run").unwrap_err().message.contains("expired"));
}

#[test]
fn a_connection_hears_each_change_once_and_a_new_one_all_that_is_unacknowledged() {
    let mut world = World::with(&[(G, 1), (G, 1), (G, 1), (G, 1)]);
    let news = |world: &World, after| {
        let heartbeat = world.node.heartbeat(after + 1..=u64::MAX, false);
        let held: Vec<i64> = heartbeat.containers.iter().map(|held| held.id.number).collect();
        (held, heartbeat.completed.iter().map(|end| end.id.number).collect::<Vec<_>>())
    };
    world.end(1);
    let told = world.node.containers().revision;
    world.end(2);
    world.update(3, O, 1);
    assert_eq!(news(&world, told), (vec![3], vec![2]));
    world.order(Order::Acknowledge(vec![id(2)]));
    assert_eq!((news(&world, 0), world.those(Done)), ((vec![3, 4], vec![1]), vec![1, 2]));
}

#[test]
fn the_records_rebuild_the_state() {
    let world = eventful();
    let mut rebuilt = NodeContainers::default();
    for record in world.records {
        rebuilt.apply(record);
    }
    assert_eq!(&rebuilt, world.node.containers());
}

#[test]
fn a_grace_time_ends_as_soon_as_the_room_is_needed() {
    let interruptions: [(fn(&mut World), _); 2] = [
        (|world| world.kill(1), ExitStatus::ABORTED),
        (|world| world.start(claim(2, G, 4, 0), "true").unwrap(), ExitStatus::EVICTED),
    ];
    for (interrupt, exit) in interruptions {
        let mut world = World::with(&[]);
        world.node.set_format(Format::NEWEST);
        let mut patient = launch("true");
        patient.context.set_variable(GRACE_VARIABLE, "60000");
        world.on(|node, step| node.start(claim(1, O, 4, 0), patient, step)).unwrap();
        let is_in_grace = |world: &World| world.node.containers().live[&id(1)].is_in_grace();
        assert!(!is_in_grace(&world));
        world.on(|node, step| node.stop_for_master(id(1), step)).unwrap();
        assert!(is_in_grace(&world));
        interrupt(&mut world);
        assert!(!is_in_grace(&world));
        world.end(1);
        assert_eq!(world.node.status(id(1)).unwrap().exit, exit);
    }
}
