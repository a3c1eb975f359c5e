use Interpreter::{All, Any, Order, OrderNoGap};

use super::*;

const DOMINANT: (&str, &str) =
    ("resource-calculator", "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator");

#[test]
fn gangs_go_as_early_as_they_fit_and_stay_whole() {
    let mut world = World::new();
    assert_eq!(world.placed(block(50, 5, 20)), [(5, 20, 50)]);
    assert_eq!(world.placed(staged(All, 0, 100, &[stage(120, 20, 10)])), [(0, 20, 20), (20, 30, 80)]);
    assert_eq!(world.placed(staged(All, 0, 100, &[stage(11, 11, 10)])), [(30, 40, 11)]);
    assert_eq!(world.placed(staged(All, 0, 100, &[stage(11, 1, 20)])), [(0, 20, 10), (30, 50, 1)]);
}

#[test]
fn times_round_to_the_step_and_sizes_to_what_is_granted() {
    let odd = Stage { size: Resources::new(1500, 0), duration_ms: 1001, ..stage(2, 1, 0) };
    let definition =
        ReservationDefinition { arrival: T + 1, deadline: T + 3999, ..staged(All, 0, 0, &[odd]) };
    assert_eq!(World::new().placed(definition), [(1, 3, 4)]);
}

#[test]
fn any_takes_the_first_stage_that_fits() {
    let stages = [stage(100, 100, 5), stage(1, 1, 500), stage(3, 1, 5), stage(1, 1, 1)];
    assert_eq!(World::new().placed(staged(Any, 0, 10, &stages)), [(0, 5, 3)]);
}

#[test]
fn all_is_placed_whole_or_not_at_all() {
    let mut world = World::new();
    assert_refused(
        world.reserve(staged(All, 0, 10, &[stage(50, 1, 10), stage(31, 1, 10)])),
        "too little room",
    );
    world.reserve(block(40, 10, 20)).unwrap();
    // The short stage must leave the first ten seconds to the wide one.
    assert_eq!(
        world.placed(staged(All, 0, 20, &[stage(40, 40, 10), stage(80, 80, 10)])),
        [(0, 10, 80), (10, 20, 40)]
    );
}

#[test]
fn ordered_stages_follow_one_another_with_or_without_gaps() {
    for (interpreter, expected) in
        [(Order, [(0, 10, 5), (30, 40, 60)]), (OrderNoGap, [(20, 30, 5), (30, 40, 60)])]
    {
        let mut world = World::new();
        world.reserve(block(70, 10, 30)).unwrap();
        assert_eq!(world.placed(staged(interpreter, 0, 60, &[stage(5, 1, 10), stage(60, 60, 10)])), expected);
    }
    let mut world = World::new();
    world.reserve(block(80, 10, 30)).unwrap();
    let two = [stage(1, 1, 10), stage(2, 1, 10)];
    assert_refused(world.reserve(staged(OrderNoGap, 0, 49, &two)), "too little room");
    assert_eq!(world.placed(staged(Order, 0, 49, &two)), [(0, 10, 1), (30, 40, 2)]);
}

#[test]
fn vcores_count_only_under_the_dominant_calculator() {
    let hungry = staged(All, 0, 10, &[Stage { size: Resources::new(1024, 4), ..stage(21, 1, 10) }]);
    World::new().reserve(hungry.clone()).unwrap();
    assert_refused(World::with(&[DOMINANT]).reserve(hungry), "too little room");
}

#[test]
fn the_past_is_booked_only_when_the_rest_of_the_window_is_too_short() {
    let mut world = World::new();
    assert_eq!(world.placed(staged(All, -100, 100, &[stage(1, 1, 50)])), [(0, 50, 1)]);
    assert_eq!(world.placed(staged(All, -100, 10, &[stage(1, 1, 50)])), [(-40, 10, 1)]);
}

#[test]
fn a_recurring_reservation_must_fit_in_every_period() {
    let mut world = World::new();
    world.reserve(block(80, 1_000_000, 1_000_010)).unwrap();
    assert_refused(world.reserve(every(100, block(1, 0, 10))), "in at least one period");
    assert_eq!(world.placed(every(100, staged(All, 0, 50, &[stage(80, 1, 10)]))), [(10, 20, 80)]);
    // Every 150 s meets every 100 s at offsets 50 s apart.
    assert_refused(world.reserve(every(150, block(1, 60, 70))), "too little room");
    assert_eq!(world.placed(every(150, block(80, 70, 80))), [(70, 80, 80)]);
    assert_eq!(world.placed(staged(All, 900_005, 900_100, &[stage(1, 1, 10)])), [(900_020, 900_030, 1)]);
}

#[test]
fn a_recurring_reservation_holds_nothing_before_it_begins() {
    let mut world = World::new();
    world.reserve(block(80, 0, 500)).unwrap();
    world.reserve(every(100, block(80, 1000, 1100))).unwrap();
    world.reserve(block(80, 500, 1000)).unwrap();
}

#[test]
fn a_user_is_held_to_a_part_of_the_plan_at_once() {
    let mut world = World::with(&[("root.dedicated.instantaneous-max-capacity", "50")]);
    assert_eq!(world.placed(staged(All, 0, 20, &[stage(60, 1, 10)])), [(0, 10, 40), (10, 20, 20)]);
    assert_refused(world.reserve(block(1, 0, 10)), "root.dedicated.instantaneous-max-capacity");
    world.user = "bob";
    world.reserve(block(40, 0, 10)).unwrap();
}

#[test]
fn a_user_is_held_to_an_average_over_any_window() {
    let keys = [("root.dedicated.average-capacity", "25"), ("root.dedicated.reservation-window", "100000")];
    let mut world = World::with(&keys);
    world.reserve(block(80, 0, 25)).unwrap();
    world.now = at(50);
    assert_refused(world.reserve(block(80, 50, 51)), "root.dedicated.average-capacity");
    assert!(world.placed(staged(All, 50, 500, &[stage(80, 80, 25)]))[0].0 >= 100);
    world.user = "bob";
    assert_refused(world.reserve(every(10, block(80, 1000, 1003))), "average-capacity");
    world.reserve(every(10, block(80, 1000, 1002))).unwrap();
}

#[test]
fn extreme_definitions_get_an_answer() {
    let mut world = World::new();
    world.reserve(every(2, block(40, 0, 1))).unwrap();
    let endless = |stage| ReservationDefinition { deadline: i64::MAX, ..staged(OrderNoGap, 0, 0, &[stage]) };
    assert_refused(world.reserve(endless(stage(i32::MAX, 1, 1))), "more than 1000 batches");
    assert_refused(world.reserve(endless(stage(41, 41, 2))), "too little room");
    assert_eq!(world.placed(endless(stage(30, 1, 1_000_000_000))), [(0, 1_000_000_000, 30)]);
    assert_eq!(world.placed(every(4, staged(All, 0, 4, &[stage(50, 50, 1)]))), [(1, 2, 50)]);
    let never_adjacent = vec![stage(1, 1, 1); 998].into_iter().chain([stage(20, 20, 1), stage(20, 20, 1)]);
    let hard = ReservationDefinition { stages: never_adjacent.collect(), ..endless(stage(1, 1, 1)) };
    assert_refused(world.reserve(hard), "cannot be placed");
}

/// Counts second by second, with none of the planner's arithmetic.
#[test]
fn no_mix_of_reservations_overbooks_the_plan() {
    let mut seed = 1_u64;
    let mut below = |bound: i64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as i64 % bound
    };
    for _ in 0..20 {
        let mut world = World::new();
        for _ in 0..40 {
            let stages: Vec<Stage> = (0..=below(3))
                .map(|_| (1 + below(20) as i32, 1 + below(4) as i32, 1 + below(6)))
                .map(|(gang, gangs, seconds)| stage(gang * gangs, gang, seconds))
                .collect();
            let arrival = below(200);
            let interpreter = Interpreter::ALL[below(4) as usize];
            let definition = staged(interpreter, arrival, arrival + 1 + below(30), &stages);
            let _ = world.reserve(every([0, 0, 30, 40, 60][below(5) as usize], definition));
        }
        let mut held = [0; 600];
        for reservation in world.calendar.iter() {
            let definition = &reservation.definition;
            let first = reservation.first_occurrence().unwrap();
            assert!(definition.arrival <= first.start && first.end <= definition.deadline);
            let period = definition.period_ms().map_or(1000, |ms| ms as usize / 1000);
            for one in &reservation.allotments {
                for second in ((one.start - T) / 1000..(one.end - T) / 1000).map(|second| second as usize) {
                    for held in held.iter_mut().skip(second).step_by(period) {
                        *held += one.size.memory_mb;
                    }
                }
            }
        }
        assert!((61_440..=81_920).contains(held.iter().max().unwrap()), "{:?}", world.calendar);
    }
}
