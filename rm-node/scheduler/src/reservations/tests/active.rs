use super::*;
use crate::queues::Submission;
use crate::reservations::active::ActiveReservations;

/// Each active reservation's GiB, and the second at which that changes.
fn active(world: &mut World, now: Timestamp) -> (Vec<i64>, i64) {
    world.now = now;
    let ActiveReservations { shares, until } = world.view(|plan| plan.active());
    (shares.values().map(|share| share.memory_mb / 1024).collect(), (until - T) / 1000)
}

#[test]
fn shares_follow_the_plan_through_stages_gaps_and_periods() {
    let mut world = World::new();
    world.reserve(block(80, 20, 30)).unwrap();
    let stages = [stage(2, 1, 10), stage(5, 1, 10)];
    world.reserve(every(100, staged(Interpreter::Order, 10, 50, &stages))).unwrap();
    for (now, shares, until) in [
        (0, vec![], 9),
        (9, vec![2], 10),
        (19, vec![0, 2], 20),
        (20, vec![80, 0], 30),
        (30, vec![5], 40),
        (40, vec![], 109),
        (100_015, vec![2], 100_020),
    ] {
        assert_eq!(active(&mut world, at(now)), (shares, until), "at {now}");
    }
}

#[test]
fn a_reservation_from_now_is_active_at_once() {
    let mut world = World::new();
    world.now = T + 1;
    world
        .reserve(ReservationDefinition {
            arrival: T + 1,
            ..staged(Interpreter::All, 0, 63, &[stage(4, 1, 60)])
        })
        .unwrap();
    assert_eq!(active(&mut world, T + 1), (vec![4], 1));
}

#[test]
fn a_plan_that_shrinks_leaves_its_newest_reservations_short_of_room() {
    let mut world = World::new();
    let blocks = [(30, 0, 100), (20, 50, 100), (20, 0, 60), (10, 0, 10), (80, 4000, 4100)];
    let ids = blocks.map(|(gib, start, end)| {
        world.now += 1;
        world.reserve(block(gib, start, end)).unwrap()
    });
    let overbooked =
        |world: &World| Vec::from_iter(world.view(|plan| plan.short_of_room(plan.rules.enforcement_ms)));
    assert_eq!(overbooked(&world), []);
    world.cluster.memory_mb = 76_800;
    assert_eq!(overbooked(&world), [ids[2]]);
    world.cluster.memory_mb = 51_200;
    assert_eq!(overbooked(&world), ids[1..4]);
    assert_eq!(Vec::from_iter(world.view(|plan| plan.short_of_room(i64::MAX))), ids[1..]);
    assert_eq!(active(&mut world, at(5)).0, [30, 10, 0]);
    world.now = at(500);
    assert_eq!(overbooked(&world), [ids[4]]);
}

#[test]
fn history_is_bounded_in_time_and_in_size() {
    let mut world = World::new();
    let once = world.reserve(block(1, 0, 10)).unwrap();
    world.reserve(every(100, block(1, 0, 10))).unwrap();
    assert_eq!(world.calendar.forgettable(&world.tree, at(86_409)), []);
    assert_eq!(world.calendar.forgettable(&world.tree, at(86_410)), [once]);
    for second in 10..30 {
        world.now = at(second);
        world.reserve(staged(Interpreter::Any, second, 60, &vec![stage(1, 1, 1); 999])).unwrap();
    }
    assert_eq!(world.calendar.forgettable(&world.tree, at(60)), [once]);
}

#[test]
fn a_plan_has_a_leaf_for_each_reservation_and_one_for_the_rest() {
    let mut world = World::with(&[("queue-mappings", "u:bob:dedicated")]);
    let plan = world.tree.get(PLAN).unwrap().id;
    let id = ReservationId { cluster_timestamp: 7, number: 1 };
    assert!(world.tree.entitle_reservation(plan, id, &Resources::new(20_480, 20)));
    assert!(!world.tree.entitle_reservation(plan, id, &Resources::new(20_480, 20)));
    let tree = world.tree.refresh(world.tree.source(), |_| true).unwrap();
    let shares = tree.shares("", &world.cluster);
    let leaves: Vec<_> = tree
        .children(tree.get(PLAN).unwrap())
        .map(|leaf| {
            (leaf.path.as_str(), shares[&leaf.id].capacity as f32, shares[&leaf.id].guaranteed.memory_mb)
        })
        .collect();
    let unreserved = "root.dedicated.dedicated-default";
    assert_eq!(leaves, [(unreserved, 0.75, 61_440), ("root.dedicated.reservation_7_0001", 0.25, 20_480)]);
    for (user, queue) in [("ann", "dedicated"), ("ann", PLAN), ("bob", "default")] {
        assert_eq!(tree.place(&Submission { user, groups: &[], name: "", queue }).unwrap(), unreserved);
    }
}

#[test]
fn only_an_empty_queue_starts_or_stops_being_reservable() {
    let plan = source(&[]);
    let plain = source(&[("root.dedicated.reservable", "false")]);
    for (old, new) in [(&plan, &plain), (&plain, &plan)] {
        let tree = QueueTree::parse(old).unwrap();
        tree.refresh(new, |_| false).unwrap();
        let refusal = describe(&tree.refresh(new, |_| true).unwrap_err());
        assert!(refusal.contains("root.dedicated.reservable"), "{refusal}");
    }
}

#[test]
fn bad_or_idle_keys_are_reported() {
    for key in [
        "yarn.resourcemanager.reservation-system.planfollower.time-step",
        "root.dedicated.reservation-window",
    ] {
        assert!(describe(&QueueTree::parse(&source(&[(key, "0")])).unwrap_err()).contains("from 1 up to"));
    }
    let warnings = describe(World::with(&[("root.default.average-capacity", "5")]).tree.warnings());
    assert!(warnings.contains("root.default is not reservable") && !warnings.contains("monitor.enable"));
    for (key, value, phrase) in [
        ("yarn.resourcemanager.reservation-system.enable", "false", "nothing can be reserved until"),
        ("root.default.disable_preemption", "true", "a reservation in root.dedicated has to wait"),
    ] {
        let warnings = describe(QueueTree::parse(&source(&[(key, value)])).unwrap().warnings());
        assert!(warnings.contains(phrase), "{warnings}");
    }
}
