//! Shares, orderings, and the limits on users and masters.

use super::*;

const HUNDRED_GIB: &[i64] = &[25; 4];

/// All ask before any is served.
fn ask_together(world: &mut World, attempts: &[AttemptId], count: u32) {
    let call = Allocate { asks: vec![Ask::anywhere(1, gib(1), count)], ..Allocate::default() };
    for attempt in attempts {
        world.scheduler.change(*attempt, &call).unwrap();
    }
}

#[test]
fn the_least_served_queue_goes_first() {
    let mut world = World::with_nodes(&[T7, "! user-limit-factor=4;  a 25;  b 75"], HUNDRED_GIB);
    let apps = [world.submit("u", "a"), world.submit("u", "b")];
    ask_together(&mut world, &apps, 1000);
    world.scheduler.schedule(40);
    world.commit();
    assert_eq!(world.counts(apps), [10, 30]);
}

#[test]
fn idle_room_goes_to_siblings_by_their_shares_up_to_each_maximum() {
    let queues = "! user-limit-factor=-1;  . queues=a,b,c;  a 20/30;  c 60
        b 20 queues=b1,b2;  b.b1 80;  b.b2 20";
    let mut world = World::with_nodes(&[queues], HUNDRED_GIB);
    let apps = ["a", "b1", "b2"].map(|queue| world.submit("u", queue));
    ask_together(&mut world, &apps, 1000);
    world.step(|_| ());
    assert_eq!(world.counts(apps), [30, 56, 14]);
    let wait = world.waits(apps[0]).remove(0);
    assert_eq!((wait.limit, &wait.holders[..]), (Limit::QueueMaximum, &[apps[0].application][..]));
    assert_eq!(wait.key.unwrap(), "yarn.scheduler.capacity.root.a.maximum-capacity");
}

#[test]
fn a_queues_priority_counts_until_it_has_its_guarantee() {
    let keys = "! user-limit-factor=4;  . ordering-policy=priority-utilization;  b priority=1";
    let mut world = World::with_nodes(&[T7, keys], HUNDRED_GIB);
    let apps = [world.submit("u", "a"), world.submit("u", "b")];
    ask_together(&mut world, &apps, 1000);
    world.scheduler.schedule(60);
    world.commit();
    assert_eq!(world.counts(apps), [10, 50]);
}

#[test]
fn a_leaf_serves_by_priority_and_age_or_else_fairly() {
    for (policy, expected) in [("fifo", [3, 0, 6]), ("fair", [3, 3, 3])] {
        let mut world = World::with_nodes(&[ONE, PRIORITIES, &format!("a ordering-policy={policy}")], &[9]);
        let apps = [(); 3].map(|()| world.submit("u", "a"));
        world.step(|scheduler| scheduler.set_priority(apps[2].application, 5, &user("u"))).unwrap();
        ask_together(&mut world, &apps, 6);
        world.step(|_| ());
        assert_eq!(world.counts(apps), expected, "{policy}");
    }
}

#[test]
fn one_user_ends_one_container_over_the_limit_and_never_over_the_maximum() {
    for (keys, headroom, held) in
        [("", 24, 26), ("a user-limit-factor=2", 24, 51), ("a 25/80 user-limit-factor=-1", 24, 80)]
    {
        let mut world = World::with_nodes(&[T7, "a 25;  b 75", keys], HUNDRED_GIB);
        let app = world.submit_managed("u", "a", gib(1));
        assert_eq!(world.deliver(app).headroom.memory_mb, headroom * 1024, "{keys}");
        world.ask(app, 1000, gib(1));
        assert_eq!((world.counts([app]), world.deliver(app).headroom.memory_mb), ([held], 0), "{keys}");
    }
}

#[test]
fn users_share_a_leaf_down_to_the_minimum_percentage() {
    let keys = "a minimum-user-limit-percent=25 maximum-am-resource-percent=1";
    for (weights, expected) in
        [("", &[51, 49][..]), ("", &[26, 26, 26, 21, 1]), ("a user-settings.u1.weight=3", &[26, 74])]
    {
        let mut world = World::with_nodes(&[ONE, keys, weights], HUNDRED_GIB);
        let apps: Vec<_> =
            (0..expected.len()).map(|n| world.submit_managed(&format!("u{n}"), "a", gib(1))).collect();
        ask_together(&mut world, &apps, 1000);
        world.step(|_| ());
        assert_eq!(apps.iter().map(|app| world.containers(*app).len()).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_users_limit_rises_when_the_other_stops_asking() {
    let mut world = World::with_nodes(&[ONE, "a minimum-user-limit-percent=50"], &[8]);
    let first = world.submit("u", "a");
    let second = world.submit("v", "a");
    let strict = Ask { relax_locality: false, ..Ask::anywhere(1, gib(1), 1) };
    world.ask_for(second, &[at("nowhere", &strict), strict.clone()]);
    assert_eq!(world.ask(first, 8, gib(1)).len(), 5);
    assert_says(&world.waits(first)[0].to_string(), "root.a.minimum-user-limit-percent");
    world.ask_for(second, &[Ask { count: 0, ..strict }]);
    assert_eq!(world.counts([first]), [8]);
}

#[test]
fn masters_are_limited_for_the_queue_and_for_each_user() {
    let mut world = World::with_nodes(&[T7, "a 10;  b 90"], HUNDRED_GIB);
    let apps = ["u1", "u1", "u2"].map(|name| world.submit_managed(name, "a", gib(1)));
    assert_eq!((world.counts(apps), world.limits(apps[1])), ([1, 0, 1], vec![Limit::UserMasterLimit]));
    let report = world.leaf_report("a", "");
    assert_eq!([report.master_limit.memory_mb, report.users[0].master_limit.memory_mb], [10_240, 1024]);
}

#[test]
fn ff_1_the_limit_on_masters_says_what_it_is_and_lifts() {
    let mut world = World::with_nodes(&[ONE, "! maximum-am-resource-percent=0.1"], &[10]);
    let apps = [(); 2].map(|()| world.submit_managed("u", "a", gib(2)));
    assert_eq!(world.counts(apps), [1, 0]);
    let wait = world.waits(apps[1]).remove(0);
    for phrase in [
        "root.a.maximum-am-resource-percent",
        "<memory:2048, vCores:1> used of <memory:1024",
        "application_7_0001",
    ] {
        assert_says(&wait.to_string(), phrase);
    }
    let json = serde_json::to_string(&wait).unwrap();
    assert_says(&json, r#""limit":"queue_master_limit""#);
    assert_eq!(
        serde_json::from_str::<Wait>(&json).unwrap(),
        schema::decode(schema::Format::NEWEST, &schema::encode_newest(&wait)).unwrap()
    );
    world.remove(apps[0]);
    assert_eq!(world.counts(apps), [0, 1]);
}

#[test]
fn room_that_another_queue_gives_up_raises_the_limit_on_masters() {
    let mut world = World::with_nodes(&[T7, "! user-limit-factor=-1 maximum-am-resource-percent=0.25"], &[8]);
    let neighbour = world.submit("w", "b");
    let taken = world.ask(neighbour, 1, gib(4));
    let apps = ["u", "v"].map(|name| world.submit_managed(name, "a", gib(1)));
    assert_eq!(world.counts(apps), [1, 0]);
    world.finish(&taken[0]);
    world.pass_time(HEARTBEAT);
    assert_eq!(world.counts(apps), [1, 1]);
}

#[test]
fn parallel_applications_are_limited_above_the_leaf_and_for_each_user() {
    for (keys, limit) in [
        (". max-parallel-apps=1", Limit::QueueParallelApplications),
        ("! user.max-parallel-apps=1", Limit::UserParallelApplications),
    ] {
        let mut world = World::with_nodes(&[T7, keys], &[8]);
        let apps = ["a", "b"].map(|queue| world.submit_managed("u", queue, gib(1)));
        assert_eq!(
            (world.limits(apps[1]), &world.waits(apps[1])[0].holders[..]),
            (vec![limit], &[apps[0].application][..])
        );
        world.remove(apps[0]);
        assert_eq!(world.counts(apps), [0, 1]);
    }
}

#[test]
fn a_master_waits_for_the_first_node() {
    let mut world = World::new(&[ONE]);
    let app = world.submit_managed("u", "a", gib(1));
    assert_eq!(world.limits(app), [Limit::NoNodes]);
    world.add_node("h1", 1024);
    assert_eq!(world.counts([app]), [1]);
}

#[test]
fn an_application_far_down_the_list_starts_when_it_alone_may() {
    let mut world = World::with_nodes(&[ONE, "! user.max-parallel-apps=1"], &[8]);
    let first = world.submit("v", "a");
    for _ in 0..70 {
        world.submit("u", "a");
    }
    let last = world.submit_managed("v", "a", gib(1));
    world.remove(first);
    world.pass_time(HEARTBEAT);
    assert_eq!(world.counts([last]), [1]);
}

#[test]
fn what_can_never_fit_goes_by_the_masters_present_size() {
    let mut world = World::with_nodes(&[T7, "a 50/50"], &[8]);
    let app = world.submit_managed("u", "a", gib(2));
    let other = world.submit("v", "a");
    let running = world.ask(other, 1, gib(2));
    world.ask(app, 1, gib(3));
    assert_eq!(world.limits(app), [Limit::ExceedsQueue]);
    let shrink = super::updates::request(&world.containers(app)[0], UpdateKind::Decrease, Some(gib(1)));
    world.call(app, Allocate { updates: vec![shrink], ..Allocate::default() }).unwrap();
    world.finish(&running[0]);
    assert_eq!(world.counts([app]), [2]);
}
