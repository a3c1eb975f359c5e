//! A gang gets all its containers or none.

use super::*;

#[test]
fn two_gangs_that_each_need_two_thirds_both_run() {
    let mut world = World::with_nodes(&[ONE], &[3, 3, 3]);
    let gangs = [world.submit_gang("u", "a"), world.submit_gang("u", "a")];
    let first = world.ask(gangs[0], 6, gib(1));
    world.ask(gangs[1], 6, gib(1));
    world.pass_seconds(10);
    assert_eq!(world.counts(gangs), [6, 0]);
    for container in &first {
        world.finish(container);
    }
    assert_eq!(world.counts(gangs), [0, 6]);
}

#[test]
fn a_gang_ages_past_an_older_application_that_never_stops_asking() {
    let mut world = World::with_nodes(&[ONE], &[4, 4]);
    let stream = world.submit("u", "a");
    let gang = world.submit_gang("v", "a");
    world.ask(stream, 1000, gib(1));
    world.ask(gang, 6, gib(1));
    let finish_oldest = |world: &mut World| world.finish(&world.containers(stream)[0]);
    finish_oldest(&mut world);
    assert_eq!(world.counts([stream, gang]), [8, 0], "a young gang keeps nobody waiting");
    world.pass_seconds(3);
    for _ in 0..8 {
        assert!(matches!(world.counts([gang]), [0 | 6]));
        finish_oldest(&mut world);
    }
    assert_eq!(world.counts([stream, gang]), [2, 6]);
}

#[test]
fn a_gang_that_can_never_fit_says_so_at_once_and_blocks_nothing() {
    for (keys, count, size, limit) in [
        ("", 3, 3, Limit::ExceedsNodes),
        ("", u32::MAX, 1, Limit::ExceedsNodes),
        ("a 50/50", 6, 1, Limit::ExceedsQueue),
        ("", 7, 1, Limit::ExceedsUserLimit),
    ] {
        let mut world = World::with_nodes(&[T7, keys], &[5, 5]);
        let gang = world.submit_gang("u", "a");
        let other = world.submit("v", "a");
        assert_eq!((world.ask(gang, count, gib(size)), world.limits(gang)), (vec![], vec![limit]));
        assert_says(&world.waits(gang)[0].to_string(), "can never fit");
        world.pass_seconds(10);
        assert_eq!(world.ask(other, 5, gib(1)).len(), 5);
    }
}

#[test]
fn a_gang_fits_once_enough_nodes_have_joined() {
    let mut world = World::with_nodes(&[ONE], &[2]);
    let gang = world.submit_gang("u", "a");
    world.ask(gang, 3, gib(1));
    world.add_node("h2", 1024);
    assert_eq!(hosts(&world.granted(gang)), ["h1", "h1", "h2"]);
}
