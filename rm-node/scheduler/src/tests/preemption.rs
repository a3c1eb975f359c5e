//! Preemption takes only what a waiting ask can use, and comes to an end.

use super::*;

const BORROWING: &str = "! user-limit-factor=-1";
const WITHIN: &str = "! yarn.resourcemanager.monitor.capacity.preemption.intra-queue-preemption.enabled=true";
const ROUND: u64 = 3;
const GRACE: u64 = 15;

/// Lets time pass while each victim's master asks for what it lost, and returns how many were preempted.
fn contend(world: &mut World, greedy: &[(AttemptId, i64)]) -> usize {
    for _ in 0..20 {
        for (app, size) in greedy {
            for container in &world.ask(*app, 1000, gib(*size)) {
                world.report(container);
            }
        }
        world.pass_seconds(GRACE);
    }
    world.ended().iter().filter(|end| end.exit == ExitStatus::PREEMPTED).count()
}

#[test]
fn a_round_gives_notice_to_a_part_of_the_excess() {
    for (keys, expected) in [("", 2), ("a disable_preemption=true", 0)] {
        let mut world = World::with_nodes(&[T7, PREEMPTION, "! user-limit-factor=2", keys], &[25; 4]);
        let over = world.submit("u", "a");
        let under = world.submit("v", "b");
        world.ask(under, 1, gib(1));
        let running = world.ask(over, 99, gib(1));
        world.ask(under, 40, gib(1));
        world.pass_seconds(ROUND);
        let newest: Vec<_> = running[99 - expected..].iter().map(|container| container.id).collect();
        assert_eq!(world.deliver(over).preempting, newest);
    }
}

#[test]
fn the_victim_is_told_then_killed_and_the_room_goes_to_the_ask() {
    let mut world = World::with_nodes(&[T7, PREEMPTION, BORROWING], &[4, 4]);
    let over = world.submit("u", "a");
    let under = world.submit("v", "b");
    world.ask(over, 1000, gib(1));
    world.ask(under, 1, gib(3));
    world.notices.clear();
    world.pass_seconds(ROUND);
    assert_eq!(world.notices, [Notice::Ready(over)]);
    assert_eq!(world.deliver(over).preempting.len(), 3);
    assert_eq!(
        (world.limits(under), &world.waits(under)[0].holders[..]),
        (vec![Limit::Preempting], &[over.application][..])
    );

    world.pass_seconds(GRACE - 1);
    assert_eq!(world.ended(), []);
    world.pass_seconds(1);
    let ended = world.ended();
    assert_eq!((ended.len(), ended[0].exit, world.counts([over, under])), (3, ExitStatus::PREEMPTED, [5, 1]));
    assert_says(
        &ended[0].diagnostics,
        "Container preempted by scheduler: application_7_0002 of user v in queue root.b",
    );
}

#[test]
fn a_notice_is_taken_back_when_the_ask_is_met_or_withdrawn() {
    for withdraws in [false, true] {
        let mut world = World::with_nodes(&[T7, PREEMPTION, BORROWING], &[4, 4]);
        let over = world.submit("u", "a");
        let under = world.submit("v", "b");
        let running = world.ask(over, 8, gib(1));
        world.ask(under, 1, gib(1));
        world.pass_seconds(ROUND);
        assert_eq!(world.deliver(over).preempting, [running[7].id]);
        if withdraws {
            world.ask(under, 0, gib(1));
        } else {
            world.finish(&running[0]);
        }
        assert_eq!((world.deliver(over).preempting, contend(&mut world, &[])), (vec![], 0));
    }
}

#[test]
fn two_greedy_queues_settle_at_their_guarantees() {
    let mut world = World::with_nodes(&[T7, PREEMPTION, BORROWING], &[4, 4]);
    let first = world.submit("u", "a");
    let second = world.submit("v", "b");
    assert_eq!(contend(&mut world, &[(first, 1), (second, 1)]), 4);
    assert_eq!(world.counts([first, second]), [4, 4]);
}

#[test]
fn a_victim_that_falls_below_its_guarantee_does_not_strike_back() {
    let mut world = World::with_nodes(&[T7, PREEMPTION, BORROWING], &[6]);
    let first = world.submit("u", "a");
    let second = world.submit("v", "b");
    assert_eq!(contend(&mut world, &[(first, 6), (second, 1)]), 1);
}

#[test]
fn nothing_is_taken_for_an_ask_that_would_still_not_fit() {
    let queues = ". queues=a,b,c;  a 10;  b 60;  c 30 disable_preemption=true";
    let mut world = World::with_nodes(&[queues, PREEMPTION, BORROWING], &[4, 4]);
    let [over, under, protected] = ["a", "b", "c"].map(|queue| world.submit("u", queue));
    assert_eq!(hosts(&world.ask(protected, 2, gib(1))), ["h1", "h2"]);
    world.ask(over, 6, gib(1));
    world.ask(under, 1, gib(4));
    assert_eq!(contend(&mut world, &[]), 0);
}

#[test]
fn a_leaf_takes_from_its_sibling_under_their_parents_maximum() {
    let queues =
        ". queues=p,q;  p 50/50 queues=p1,p2;  p.p1 50;  p.p2 50;  q 50 queues=q1,q2;  q.q1 10;  q.q2 90";
    let mut world = World::with_nodes(&[queues, PREEMPTION, BORROWING], &[16]);
    let [cousin, over, under] = ["q1", "p1", "p2"].map(|queue| world.submit("u", queue));
    world.ask(cousin, 6, gib(1));
    assert_eq!(contend(&mut world, &[(over, 1), (under, 1)]), 4);
    assert_eq!(world.counts([cousin, over, under]), [6, 4, 4]);
}

#[test]
fn borrowed_containers_go_first_and_masters_last() {
    let queues = ". queues=a,b s:100;  a 50 s:10;  b 50 s:90";
    let mut world = World::with_nodes(&[queues, PREEMPTION, BORROWING, LABELS], &[3]);
    world.add_labels(&["s"], false);
    world.label("h1", "s");
    let over = world.submit_with("u", "a", |submission| {
        submission.unmanaged = false;
        submission.master_asks = vec![on("s", 1)];
    });
    let borrowed = world.ask(over, 1, gib(1));
    let own = world.ask_for(over, &[on("s", 1)]);
    let under = world.submit("v", "b");
    world.ask_for(under, &[on("s", 2)]);
    world.pass_seconds(2 * ROUND + GRACE);
    assert_eq!(world.ended().iter().map(|end| end.id).collect::<Vec<_>>(), [borrowed[0].id, own[0].id]);
}

#[test]
fn within_a_leaf_a_higher_priority_takes_from_a_lower() {
    for (keys, expected) in [("", [0, 4]), ("a intra-queue-preemption.disable_preemption=true", [4, 0])] {
        let mut world = World::with_nodes(&[ONE, PREEMPTION, WITHIN, PRIORITIES, keys], &[4]);
        let low = world.submit("u", "a");
        let high = world.submit_with("u", "a", |submission| submission.priority = Some(5));
        assert_eq!(contend(&mut world, &[(low, 1), (high, 1)]), expected[1]);
        assert_eq!(world.counts([low, high]), expected);
    }
}

#[test]
fn within_a_leaf_a_user_takes_from_one_who_is_over_the_limit() {
    let mut world = World::with_nodes(&[ONE, PREEMPTION, WITHIN, "a minimum-user-limit-percent=50"], &[10]);
    let first = world.submit("u", "a");
    let second = world.submit("v", "a");
    assert_eq!(contend(&mut world, &[(first, 1), (second, 1)]), 4);
    assert_eq!(world.counts([first, second]), [6, 4]);
}

#[test]
fn ff_9_an_impossible_ask_causes_no_preemption() {
    let queues = ". queues=a,b;  a 100;  b 0 maximum-applications=1";
    let mut world = World::with_nodes(&[queues, PREEMPTION], &[3]);
    let borrower = world.submit("u", "b");
    let gang = world.submit_gang("v", "a");
    world.ask(borrower, 1, gib(1));
    world.ask_for(gang, &[Ask::anywhere(1, gib(1), 4)]);
    world.pass_seconds(100);
    assert_eq!(world.ended(), []);

    world.ask_for(gang, &[Ask::anywhere(2, gib(1), 3)]);
    world.pass_seconds(ROUND + GRACE);
    assert_eq!(contend(&mut world, &[(borrower, 1)]), 1);
    assert_eq!((world.counts([borrower, gang]), world.limits(gang)), ([0, 3], vec![Limit::ExceedsNodes]));
}

#[test]
fn an_ask_in_a_full_cluster_names_the_key_that_keeps_it_from_the_room() {
    let observing = "! yarn.resourcemanager.monitor.capacity.preemption.observe_only=true";
    for (keys, phrase) in [
        (["", ""], Some("scheduler.monitor.enable rules out preemption")),
        ([PREEMPTION, "! yarn.resourcemanager.scheduler.monitor.policies=Other"], Some("policies rules out")),
        ([PREEMPTION, observing], Some("observe_only rules out preemption")),
        ([PREEMPTION, ". disable_preemption=true"], Some("capacity.root.disable_preemption rules out")),
        (
            [PREEMPTION, "a 95;  b 5"],
            Some("guarantee, which is set by yarn.scheduler.capacity.root.b.capacity"),
        ),
        ([PREEMPTION, ""], None),
    ] {
        let mut world = World::with_nodes(&[T7, BORROWING, keys[0], keys[1]], &[4, 4]);
        let over = world.submit("u", "a");
        let under = world.submit("v", "b");
        world.ask(over, 8, gib(1));
        world.ask(under, 1, gib(1));
        let wait = &world.waits(under)[0];
        assert_eq!((wait.limit, wait.key.is_some()), (Limit::NoRoom, phrase.is_some()), "{wait}");
        assert_says(&wait.to_string(), phrase.unwrap_or("lack the room"));
    }
}

#[test]
fn a_master_that_avoids_the_victims_host_does_not_stop_a_similar_ask_from_preempting() {
    let keys = "! yarn.resourcemanager.am-scheduling.node-blacklisting-enabled=true
        ! yarn.resourcemanager.am-scheduling.node-blacklisting-disable-threshold=1";
    let queues = ". queues=a,b,c;  a 10;  b 40;  c 50 disable_preemption=true";
    let mut world = World::with_nodes(&[queues, PREEMPTION, BORROWING, keys], &[4]);
    let over = world.submit("u", "a");
    assert_eq!(world.ask(over, 4, gib(1)).len(), 4);
    world.add_node("h2", 4096);
    let protected = world.submit("w", "c");
    assert_eq!(hosts(&world.ask(protected, 4, gib(1))), ["h2"; 4]);

    let first = world.submit_managed("v", "b", gib(1));
    world.step(|scheduler| scheduler.start_attempt(first.application.attempt(2), &["h1".to_owned()]));
    let second = world.submit("v", "b");
    world.ask(second, 1, gib(1));
    world.pass_seconds(ROUND);
    assert_eq!(world.deliver(over).preempting.len(), 1);
}
