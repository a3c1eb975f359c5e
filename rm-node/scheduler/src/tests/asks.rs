//! Asks, placement, and the life of a container.

use super::*;

#[test]
fn sizes_are_rounded_or_refused_by_the_calculator() {
    for (calculator, rounded) in [("", Resources::new(2048, 1)), (DOMINANT, Resources::new(2048, 3))] {
        let mut world = World::with_nodes(&[ONE, calculator], &[16]);
        let app = world.submit("u", "a");
        assert_eq!(world.ask(app, 1, Resources::new(1500, 3))[0].size, rounded);
        for size in [mb(9000), Resources::new(1024, 5), mb(-1), Resources::new(i64::MAX, i64::MAX)] {
            let asks = vec![Ask::anywhere(0, gib(1), 1), Ask::anywhere(1, size.clone(), 1)];
            let refusal = world.call(app, Allocate { asks, ..Allocate::default() }).unwrap_err();
            assert_eq!(refusal.kind, RefusalKind::InvalidResourceRequest);
            assert_says(&refusal.message, &size.to_string());
        }
        assert_eq!(world.counts([app]), [1], "a refused call changes nothing");
    }
}

#[test]
fn an_ask_larger_than_every_node_is_refused_with_both_sizes() {
    let mut world = World::with_nodes(&[ONE], &[2, 4]);
    let app = world.submit("u", "a");
    let asks = vec![Ask::anywhere(1, gib(5), 1)];
    let message = world.call(app, Allocate { asks, ..Allocate::default() }).unwrap_err().message;
    for phrase in ["memory:5120", "memory:4096", "largest node"] {
        assert_says(&message, phrase);
    }
    assert_eq!(hosts(&world.ask(app, 1, gib(4))), ["h2"]);
}

#[test]
fn only_the_dominant_calculator_counts_vcores_and_both_count_devices() {
    for (calculator, plain) in [("", 8), (DOMINANT, 4)] {
        let mut world = World::new(&[ONE, calculator, "! yarn.resource-types=yarn.io/gpu"]);
        world.add_node_in("/r", "h1", Resources::new(8192, 4));
        let app = world.submit("u", "a");
        assert_eq!(world.ask(app, 9, gib(1)).len(), plain);
        world.ask(app, 0, gib(1));
        world.add_node_in("/r", "gpu", Resources::new(8192, 4).with("yarn.io/gpu", 2, Unit::One));
        assert_eq!(hosts(&world.ask(app, 3, gib(1).with("yarn.io/gpu", 1, Unit::One))), ["gpu", "gpu"]);
    }
}

#[test]
fn asks_are_served_by_priority_and_request_id_and_spread_over_the_nodes() {
    let mut world = World::with_nodes(&[ONE], &[2, 2]);
    let app = world.submit("u", "a");
    let ask = |priority, request_id| Ask { request_id, ..Ask::anywhere(priority, gib(1), 1) };
    let granted = world.ask_for(app, &[ask(3, 0), ask(2, 9), ask(2, 4), ask(1, 7), ask(4, 0)]);
    let keys: Vec<_> = granted.iter().map(|container| (container.priority, container.request_id)).collect();
    assert_eq!(keys, [(1, 7), (2, 4), (2, 9), (3, 0)]);
    assert_eq!(hosts(&granted), ["h1", "h2", "h1", "h2"]);
    assert_eq!(world.limits(app), [Limit::NoRoom]);
}

#[test]
fn a_queue_that_has_the_whole_cluster_is_advised_to_get_more_nodes() {
    let mut world = World::with_nodes(&[ONE], &[2]);
    let app = world.submit("u", "a");
    world.ask(app, 3, gib(1));
    assert_says(&world.waits(app)[0].to_string(), "add nodes or raise yarn.nodemanager.resource.memory-mb");
}

#[test]
fn a_huge_count_is_granted_in_bounded_passes() {
    let mut world = World::with_nodes(&[ONE], &[8]);
    let app = world.submit("u", "a");
    let asks = vec![Ask::anywhere(1, gib(1), u32::MAX)];
    world.scheduler.change(app, &Allocate { asks, ..Allocate::default() }).unwrap();
    world.scheduler.schedule(3);
    assert_eq!(world.scheduler.deliver(app).granted.len(), 3);
    assert_eq!(world.scheduler.next_wake(), Some(world.now.elapsed));
    world.step(|_| ());
    assert_eq!(world.granted(app).len(), 5);
    assert_eq!(world.share("a", "").pending.memory_mb, 1024 * i64::from(u32::MAX - 8));
}

/// `h1` is full and shares rack `/r` with `h2`; `h3` is elsewhere, and the emptiest.
fn racks(keys: &str) -> (World, AttemptId, Container) {
    let mut world = World::new(&[ONE, keys]);
    world.add_node_in("/r", "h1", Resources::new(1024, 8));
    let app = world.submit("u", "a");
    let blocker = world.ask_for(app, &[Ask::anywhere(0, gib(1), 1)]).remove(0);
    world.add_node_in("/r", "h2", Resources::new(1024, 8));
    world.add_node_in("/s", "h3", Resources::new(8192, 8));
    (world, app, blocker)
}

fn near(host: &str, count: u32) -> [Ask; 3] {
    let ask = Ask::anywhere(1, gib(1), count);
    [at(host, &ask), at("/r", &ask), ask]
}

#[test]
fn locality_waits_one_heartbeat_for_each_level() {
    let (mut world, app, _) = racks("! rack-locality-additional-delay=10");
    assert_eq!(world.ask_for(app, &near("h1", 2)), []);
    assert_eq!(world.limits(app), [Limit::Locality]);
    world.pass_time(HEARTBEAT);
    assert_eq!(hosts(&world.granted(app)), ["h2"]);
    world.pass_time(HEARTBEAT);
    assert_eq!(hosts(&world.granted(app)), ["h3"]);
}

#[test]
fn nothing_waits_for_a_rack_whose_hosts_are_all_blacklisted() {
    let (mut world, app, _) = racks("! rack-locality-additional-delay=10");
    let blacklist = BlacklistChange { additions: vec!["h1".into(), "h2".into()], removals: Vec::new() };
    world.call(app, Allocate { blacklist, ..Allocate::default() }).unwrap();
    assert_eq!(hosts(&world.ask_for(app, &near("h1", 1))), ["h3"]);
}

#[test]
fn a_named_host_is_taken_as_soon_as_it_has_room() {
    let (mut world, app, blocker) = racks("");
    world.ask_for(app, &near("h1", 1));
    world.finish(&blocker);
    assert_eq!(hosts(&world.granted(app)), ["h1"]);
}

#[test]
fn nothing_waits_for_an_unknown_host_or_without_a_delay() {
    for (keys, host) in [("", "nowhere"), ("! node-locality-delay=-1", "h1")] {
        let (mut world, app, _) = racks(keys);
        assert_eq!(hosts(&world.ask_for(app, &near(host, 1))), ["h2"]);
    }
}

#[test]
fn a_strict_ask_stays_on_its_host_and_holds_up_no_other() {
    let (mut world, app, blocker) = racks("");
    let mut asks = near("h1", 1);
    for ask in &mut asks[1..] {
        ask.relax_locality = false;
    }
    world.ask_for(app, &asks);
    assert_eq!(hosts(&world.ask_for(app, &[Ask::anywhere(2, gib(1), 1)])), ["h3"]);
    world.pass_seconds(10);
    assert_eq!(world.granted(app), []);
    world.finish(&blocker);
    assert_eq!(hosts(&world.granted(app)), ["h1"]);
}

#[test]
fn a_blacklist_names_hosts_and_racks() {
    let (mut world, app, _) = racks("");
    let blacklist = |additions: &[&str], removals: &[&str]| {
        let [additions, removals] =
            [additions, removals].map(|names| names.iter().map(|name| name.to_string()).collect());
        Allocate { blacklist: BlacklistChange { additions, removals }, ..Allocate::default() }
    };
    world.call(app, blacklist(&["h3", "/r"], &[])).unwrap();
    assert_eq!(world.ask(app, 1, gib(1)), []);
    assert_eq!(world.limits(app), [Limit::NoEligibleNode]);
    world.call(app, blacklist(&[], &["/r"])).unwrap();
    assert_eq!(hosts(&world.granted(app)), ["h2"]);
    let refusal = world.call(app, blacklist(&["*"], &[])).unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::InvalidResourceBlacklistRequest);
}

#[test]
fn each_task_is_granted_once_even_if_it_is_asked_for_again_meanwhile() {
    let mut world = World::with_nodes(&[ONE], &[2]);
    let app = world.submit("u", "a");
    let tasks = |range: std::ops::Range<u32>| {
        [Ask {
            tasks: Some([range.clone()].into_iter().collect()),
            ..Ask::anywhere(1, gib(1), range.len() as u32)
        }]
    };
    let indexes =
        |granted: &[Container]| granted.iter().map(|container| container.task.unwrap()).collect::<Vec<_>>();
    let first = world.ask_for(app, &tasks(5..9));
    assert_eq!(indexes(&first), [5, 6]);
    world.finish(&first[0]);
    world.add_node("h2", 8192);
    assert_eq!(indexes(&world.ask_for(app, &tasks(7..10))), [7, 8, 9]);
}

#[test]
fn a_grant_that_was_never_delivered_is_made_again_without_a_word() {
    let mut world = World::with_nodes(&[ONE], &[1]);
    let app = world.submit("u", "a");
    let ask = Ask { tasks: Some(std::iter::once(3..4).collect()), ..Ask::anywhere(1, gib(1), 1) };
    world.call(app, Allocate { asks: vec![ask], ..Allocate::default() }).unwrap();
    world.add_node("h2", 1024);
    world.step(|scheduler| scheduler.retire_node(&node("h1"), NodeState::Lost));
    let granted = world.granted(app);
    assert_eq!((hosts(&granted), granted[0].task), (vec!["h2"], Some(3)));
    assert_eq!(world.ended(), []);
}

#[test]
fn the_first_end_counts_and_only_from_the_containers_node() {
    let mut world = World::with_nodes(&[ONE], &[2]);
    let app = world.submit("u", "a");
    let other = world.submit("u", "a");
    let container = world.ask(app, 1, gib(1)).remove(0);
    world.finish(&Container { node: node("h9"), ..container.clone() });
    let release = || Allocate { releases: vec![container.id, container.id], ..Allocate::default() };
    assert_says(&world.call(other, release()).unwrap_err().message, "Cannot release container");
    world.call(app, release()).unwrap();
    world.finish(&container);
    assert_eq!(
        world.ended(),
        [Completion::new(container.id, ExitStatus::ABORTED, "Container released by application")]
    );
    world.report(&container);
    assert_eq!(world.notices, [Notice::Stray { node: node("h1"), id: container.id }]);
}

#[test]
fn an_unused_container_expires_and_a_started_one_can_only_be_lost() {
    let mut world = World::with_nodes(&[ONE], &[4]);
    let app = world.submit("u", "a");
    let granted = world.ask(app, 3, gib(1));
    world.report(&granted[0]);
    world.step(|scheduler| scheduler.reconcile_containers(&node("h1"), &[], true));
    assert_eq!(world.ended().iter().map(|end| end.id).collect::<Vec<_>>(), [granted[0].id]);

    world.report(&granted[1]);
    world.pass_time(EXPIRY / 2);
    world.fail_over();
    world.pass_time(EXPIRY - HEARTBEAT);
    assert_eq!(world.ended(), [], "a new leader starts the timer afresh");
    world.pass_time(HEARTBEAT);
    let expired =
        Completion::new(granted[2].id, ExitStatus::ABORTED, "Container expired since it was unused");
    assert_eq!(world.ended(), [expired]);
}

#[test]
fn containers_that_share_an_expiry_never_expire_early() {
    let mut world = World::with_nodes(&[ONE], &[4]);
    let app = world.submit("u", "a");
    let ids = [HEARTBEAT, EXPIRY / 2, Duration::ZERO].map(|pause| {
        let id = world.ask(app, 1, gib(1))[0].id;
        world.pass_time(pause);
        id
    });
    let mut ended_after = |time| {
        world.pass_time(time);
        world.ended().iter().map(|end| end.id).collect::<Vec<_>>()
    };
    assert_eq!(ended_after(EXPIRY / 2 - HEARTBEAT), [], "the second still has time");
    assert_eq!(ended_after(HEARTBEAT), ids[..2]);
    assert_eq!(ended_after(EXPIRY / 2 - HEARTBEAT), []);
    assert_eq!(ended_after(HEARTBEAT), ids[2..]);
}

#[test]
fn a_node_that_does_not_accept_keeps_its_containers_and_gets_no_more() {
    let mut world = World::with_nodes(&[ONE], &[4]);
    let app = world.submit("u", "a");
    world.ask(app, 1, gib(1));
    world.step(|scheduler| scheduler.set_accepting(&node("h1"), false));
    world.configure(&[ONE, "a user-limit-factor=2"]).unwrap();
    world.add_node("h1", 5 * 1024);
    assert_eq!((world.ask(app, 9, gib(1)), world.limits(app)), (vec![], vec![Limit::NodesNotAccepting]));
    world.step(|scheduler| scheduler.set_accepting(&node("h1"), true));
    assert_eq!(world.counts([app]), [5]);
}

#[test]
fn a_node_that_serves_only_some_users_gets_no_container_of_another() {
    let mut world = World::with_nodes(&[ONE], &[4]);
    let own = world.submit("own", "a");
    let other = world.submit("other", "a");
    let serving = |users: &[&str]| NodeSpec {
        rack: "/rack".to_owned(),
        capacity: Resources::new(8192, 100),
        queue_limit: 2,
        only_users: Some(users.iter().map(|user| user.to_string()).collect()),
    };
    world.step(|scheduler| scheduler.set_node(&node("h1"), &serving(&["own"])).unwrap());
    assert_eq!((world.ask(other, 1, gib(1)), world.limits(other)), (vec![], vec![Limit::NoEligibleNode]));
    assert_eq!(world.ask(own, 2, gib(1)).len(), 2);
    world.step(|scheduler| scheduler.set_node(&node("h1"), &serving(&["own", "other"])).unwrap());
    assert_eq!(world.counts([own, other]), [2, 1]);
}

#[test]
fn a_node_that_is_too_small_or_absurdly_large_is_refused() {
    let mut world = World::new(&[ONE]);
    for capacity in [mb(1023), mb(i64::MAX), Resources::new(4096, -1)] {
        let spec =
            NodeSpec { rack: String::new(), capacity: capacity.clone(), queue_limit: 0, only_users: None };
        assert_says(&world.scheduler.set_node(&node("h1"), &spec).unwrap_err(), &capacity.to_string());
    }
}

#[test]
fn a_repeat_or_a_heartbeat_decides_nothing() {
    let mut world = World::with_nodes(&[ONE], &[4]);
    let app = world.submit("u", "a");
    let container = world.ask(app, 1, gib(1)).remove(0);
    world.report(&container);
    world.pass_time(EXPIRY);
    let before = world.replica.clone();
    world.report(&container);
    world.add_node("h1", 4096);
    world.configure(&[ONE]).unwrap();
    world.call(app, Allocate::default()).unwrap();
    assert_eq!((world.granted(app), &world.replica, world.scheduler.next_wake()), (vec![], &before, None));
}

#[test]
fn a_container_that_ends_with_its_node_says_what_became_of_the_node() {
    use model::records::NodeState::{Decommissioned, Lost};
    for (state, cause) in [(Lost, ""), (Decommissioned, ": the node is DECOMMISSIONED")] {
        let mut world = World::with_nodes(&[ONE], &[4]);
        let app = world.submit("u", "a");
        world.ask(app, 1, gib(1));
        world.step(|scheduler| scheduler.retire_node(&node("h1"), state));
        assert_eq!(*world.ended()[0].diagnostics, format!("Container released on a *lost* node{cause}"));
    }
}
