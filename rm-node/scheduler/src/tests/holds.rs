//! Large asks do not starve, and what is kept for them blocks no more than it must.

use super::*;

#[test]
fn a_stream_of_small_asks_cannot_starve_a_large_one() {
    let mut world = World::with_nodes(&[T7, "! user-limit-factor=-1"], &[4, 4]);
    let small = world.submit("u", "a");
    let large = world.submit("v", "b");
    let running = world.ask(small, 1000, gib(1));
    world.ask(large, 1, gib(4));
    for container in running.iter().filter(|container| container.node == node("h1")) {
        assert_eq!(world.counts([large]), [0]);
        world.finish(container);
        world.finish(&world.containers(small).into_iter().find(|other| other.node == node("h2")).unwrap());
        assert!(world.limits(large).iter().all(|limit| *limit == Limit::HoldingNode));
    }
    assert_eq!(world.counts([small, large]), [4, 1]);
}

#[test]
fn small_asks_cannot_starve_a_large_one_under_a_queues_maximum() {
    let mut world = World::with_nodes(&[T7, "a 50/50"], &[8]);
    let large = world.submit("u", "a");
    let small = world.submit("v", "a");
    let running = world.ask(small, 1000, gib(1));
    world.ask(large, 1, gib(2));
    world.finish(&running[0]);
    let wait = world.waits(small).remove(0);
    assert_eq!((wait.limit, wait.holders), (Limit::HeldForOthers, vec![large.application]));
    world.finish(&running[1]);
    assert_eq!(world.counts([small, large]), [2, 1]);
}

#[test]
fn an_application_that_waits_for_its_own_containers_keeps_nobody_out() {
    for (queues, node_size) in [(&[ONE][..], 8), (&[T7, "a 50/50"], 16)] {
        let mut world = World::with_nodes(queues, &[node_size]);
        let first = world.submit("u", "a");
        let second = world.submit("v", "a");
        assert_eq!(world.ask(first, 5, gib(6)).len(), 1);
        assert_eq!(world.ask(second, 5, gib(1)).len(), 2);
    }
}

#[test]
fn a_node_is_not_held_against_a_master_that_would_never_leave() {
    let mut world = World::with_nodes(&[ONE], &[8]);
    let large = world.submit("u", "a");
    let other = world.submit_managed("v", "a", gib(1));
    world.ask(large, 1, gib(8));
    assert_eq!(world.ask(other, 1, gib(1)).len(), 1);
}

#[test]
fn a_later_application_of_higher_priority_gets_the_next_room_on_full_nodes() {
    let mut world = World::with_nodes(&[ONE, PRIORITIES], &[4]);
    let holder = world.submit("u", "a");
    let low = world.submit("u", "a");
    let high = world.submit_with("u", "a", |submission| submission.priority = Some(8));
    let running = world.ask(holder, 2, gib(2));
    world.ask(low, 1, gib(2));
    world.ask(high, 1, gib(2));
    world.finish(&running[0]);
    assert_eq!(world.counts([low, high]), [0, 1]);
}

#[test]
fn ff_7_a_held_node_hides_no_free_room() {
    let queues = ". queues=q,other x:100;  q 50 x:50/50;  other 50 x:50";
    let mut world = World::with_nodes(&[queues, LABELS], &[8, 8]);
    world.add_labels(&["x"], true);
    for host in ["h1", "h2"] {
        world.label(host, "x");
    }
    let other = world.submit("u", "other");
    let app = world.submit("v", "q");
    let running = world.ask_for(other, &[Ask { size: gib(2), ..on("x", 2) }]);
    assert_eq!(hosts(&running), ["h1", "h2"]);

    world.ask_for(app, &[Ask { size: gib(8), ..on("x", 1) }]);
    assert_eq!((world.share("q", "x").reserved, world.limits(app)), (gib(8), vec![Limit::HoldingNode]));
    world.finish(&running[1]);
    assert_eq!(hosts(&world.granted(app)), ["h2"]);
    assert_eq!(world.share("q", "x").reserved, Resources::ZERO);
    assert_eq!(world.ask_for(other, &[Ask { size: gib(6), ..on("x", 1) }]).len(), 1);
}

#[test]
fn a_hold_moves_on_from_a_node_where_nothing_ends() {
    let mut world = World::with_nodes(&[ONE], &[4]);
    let [service, large, small] = ["u", "v", "w"].map(|name| world.submit(name, "a"));
    world.ask(service, 1, gib(1));
    world.ask(large, 1, gib(4));
    world.ask(small, 1000, gib(1));
    let wait = world.waits(small).remove(0);
    assert_eq!((wait.limit, wait.holders), (Limit::HeldForOthers, vec![large.application]));
    // The new node is full before the large ask can have it.
    world.add_node("h2", 3072);
    world.add_node("h2", 4096);
    assert_eq!(world.counts([large, small]), [0, 4]);

    world.pass_seconds(20);
    assert_eq!(world.counts([large, small]), [0, 7]);
    let tasks = world.containers(small).into_iter().filter(|task| task.node == node("h2"));
    for task in tasks {
        world.finish(&task);
    }
    assert_eq!(hosts(&world.granted(large)), ["h2"]);
}

#[test]
fn an_applications_report_has_the_room_that_is_kept_for_it_and_its_queues_present_size() {
    let mut world = World::with_nodes(&[T7, "! user-limit-factor=-1"], &[8]);
    let small = world.submit("u", "a");
    let large = world.submit("v", "b");
    world.ask(large, 1, gib(1));
    world.ask(small, 5, gib(1));
    let usage =
        |world: &World| world.scheduler.derived_usage().of(large.application, &world.replica, 0).unwrap();
    world.ask_for(large, &[Ask::anywhere(2, gib(4), 1)]);
    let held = usage(&world);
    assert_eq!((held.reserved_containers, held.reserved.memory_mb, held.needed.memory_mb), (1, 4096, 5120));
    assert_eq!(world.scheduler.reserved_containers(), 1);

    world.remove(small);
    assert_eq!((usage(&world).reserved_containers, usage(&world).reserved), (0, Resources::ZERO));
    world.configure(&[T7, "a 0; b 100"]).unwrap();
    assert_eq!(usage(&world).queue_percent, 62.5);
}
