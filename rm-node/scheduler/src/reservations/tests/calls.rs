use model::records::RefusalKind;

use super::*;

fn v() -> ReservationDefinition {
    staged(Interpreter::All, 0, 63, &[stage(4, 1, 60)])
}

fn fixture_b() -> (World, ReservationId) {
    let mut world = World::new();
    let id = world.reserve(v()).unwrap();
    (world, id)
}

#[test]
fn cs_34_a_resubmission_succeeds_only_with_the_same_definition() {
    let (mut world, id) = fixture_b();
    let before = world.calendar.clone();
    world.now += 500;
    world.submit(id, v()).unwrap();
    assert_refused(world.submit(id, ReservationDefinition { arrival: at(60), ..v() }), "time difference");
    assert_refused(world.submit(id, block(1, 0, 60)), "already exists");
    assert_eq!(world.calendar, before);
}

#[test]
fn cs_35_an_update_replaces_the_definition() {
    let (mut world, id) = fixture_b();
    let shorter = staged(Interpreter::All, 0, 0, &[stage(5, 1, 30)]);
    world.update(id, ReservationDefinition { deadline: T + 31_500, ..shorter }).unwrap();
    assert_eq!(world.get(id).peak(), Resources::new(5120, 5));
}

#[test]
fn cs_36_a_deleted_reservation_is_unknown() {
    let (mut world, id) = fixture_b();
    world.delete(id).unwrap();
    assert_eq!(world.list(Some(id), -1, -1), Ok(vec![]));
    assert_refused(world.delete(id), "is unknown");
    assert_refused(world.update(id, v()), "is unknown");
}

#[test]
fn cs_37_an_id_is_listed_whatever_the_interval() {
    let (mut world, id) = fixture_b();
    world.reserve(v()).unwrap();
    assert_eq!([(-1, -1), (0, 1)].map(|(start, end)| world.list(Some(id), start, end).unwrap()), [[id]; 2]);
}

#[test]
fn cs_38_cs_39_an_interval_lists_what_overlaps_it() {
    let (world, id) = fixture_b();
    for (start, end) in [(at(30), at(30)), (1, i64::MAX), (1, -1), (1, -10), (0, T)] {
        assert_eq!(world.list(None, start, end), Ok(vec![id]), "{start} to {end}");
    }
}

#[test]
fn cs_40_an_interval_with_nothing_gives_an_empty_list() {
    let (world, _) = fixture_b();
    for (start, end) in [(i64::MAX, -1), (at(93), at(123)), (0, at(-30)), (0, 1), (at(63), -1)] {
        assert_eq!(world.list(None, start, end), Ok(vec![]), "{start} to {end}");
    }
    assert_refused(world.list(None, 5, 4), "before the start");
}

#[test]
fn a_recurring_reservation_is_listed_for_any_occurrence() {
    let mut world = World::new();
    world.reserve(every(100, block(1, 10, 20))).unwrap();
    for (start, end, count) in
        [(at(515), at(515), 1), (at(520), at(609), 0), (at(520), at(610), 1), (0, at(9), 0)]
    {
        assert_eq!(world.list(None, start, end).unwrap().len(), count, "{start} to {end}");
    }
    assert_eq!(world.list(None, i64::MAX - 100_000, -1).unwrap().len(), 1);
}

#[test]
fn bad_definitions_are_refused_with_the_reason() {
    let of = |stage: Stage| staged(Interpreter::All, 0, 63, &[stage]);
    let sized = |memory_mb, vcores| of(Stage { size: Resources::new(memory_mb, vcores), ..stage(1, 1, 1) });
    let recurring = |period: &str| ReservationDefinition { recurrence: period.into(), ..v() };
    let mut world = World::new();
    for (definition, phrase) in [
        (block(1, -10, 0), "+0000) is in the past"),
        (ReservationDefinition { arrival: i64::MIN, ..v() }, "out of range"),
        (ReservationDefinition { arrival: i64::MAX, ..v() }, "out of range"),
        (ReservationDefinition { arrival: T + 1, ..block(1, 0, 60) }, "time difference"),
        (
            ReservationDefinition { arrival: T + 1, deadline: at(60) + 1, ..v() },
            "rounded to steps of 1000 ms",
        ),
        (ReservationDefinition { name: "n".repeat(1025), ..v() }, "the limit is 1024"),
        (staged(Interpreter::All, 0, 63, &[]), "No resources"),
        (staged(Interpreter::All, 0, 63, &vec![stage(1, 1, 1); 1001]), "the limit is 1000"),
        (staged(Interpreter::Order, 0, 63, &[stage(1, 1, 32), stage(1, 1, 32)]), "time difference"),
        (of(Stage { duration_ms: i64::MAX, ..stage(1, 1, 1) }), "time difference"),
        (of(stage(1, 1, 0)), "the duration is 0"),
        (of(stage(81, 81, 1)), "exceeds the capacity"),
        (of(stage(1, 0, 1)), "gang size (concurrency) is 0"),
        (of(stage(0, 1, 1)), "positive multiple"),
        (of(stage(5, 2, 1)), "positive multiple"),
        (sized(8193, 1), "maximum allocation"),
        (sized(1024, -1), "maximum allocation"),
        (recurring("daily"), "not a number"),
        (recurring("-1"), "negative"),
        (recurring("60000"), "shorter than"),
        (recurring("70000"), "must divide"),
    ] {
        assert_refused(world.reserve(definition), phrase);
    }
    assert!(world.calendar.is_empty());
}

#[test]
fn only_a_running_reservable_queue_takes_reservations() {
    let (world, id) = fixture_b();
    for (queue, phrase) in
        [("", "not specified"), ("a1", "not managed"), ("nowhere", "such as root.dedicated")]
    {
        let call = SubmitReservation { id, queue: queue.into(), definition: v() };
        assert_refused(world.ask(|calls| calls.submit(&call)), phrase);
    }
    assert_refused(World::with(&[("root.dedicated.state", "STOPPED")]).reserve(v()), "STOPPED");
    let mut off = World::with(&[("yarn.resourcemanager.reservation-system.enable", "false")]);
    assert_refused(off.reserve(v()), "Reservation is not enabled");
    assert_refused(off.list(None, -1, -1), "Reservation is not enabled");
}

#[test]
fn an_id_in_use_is_not_issued() {
    let mut world = World::new();
    world.submit(ReservationId { cluster_timestamp: 7, number: 1 }, v()).unwrap();
    let id = world.reserve(v()).unwrap();
    assert_eq!((id.to_string().as_str(), "reservation_7_0002".parse()), ("reservation_7_0002", Ok(id)));
}

#[test]
fn an_update_counts_its_old_share_as_free_and_keeps_it_on_failure() {
    let mut world = World::new();
    world.reserve(block(10, 0, 60)).unwrap();
    let id = world.reserve(block(60, 0, 60)).unwrap();
    world.update(id, block(70, 0, 60)).unwrap();
    assert_refused(world.update(id, block(71, 0, 60)), "too little room");
    assert_eq!(world.get(id).definition, block(70, 0, 60));
}

#[test]
fn acls_give_each_right_and_the_creator_keeps_them_all() {
    let keys = [
        ("yarn.acl.enable", "true"),
        ("root.dedicated.acl_submit_reservations", "ann,bob"),
        ("root.dedicated.acl_list_reservations", " lisas"),
        ("root.dedicated.acl_administer_reservations", "root"),
        ("yarn.acl.reservation-enable", "true"),
    ];
    let rights = |keys: &[(&str, &str)], user| {
        let mut world = World::with(keys);
        let id = world.reserve(v()).unwrap();
        world.user = user;
        let anywhere = ListReservations { queue: None, id: None, start: -1, end: -1, with_allotments: false };
        let sees_it = !world.ask(|calls| calls.list(&anywhere)).unwrap().is_empty();
        assert_eq!(world.list(Some(id), -1, -1).is_ok(), sees_it);
        let list = world.list(None, -1, -1).map(drop);
        let used = world.ask(|calls| calls.check_use(id));
        let update = world.update(id, block(1, 0, 9));
        assert_eq!(&*world.get(id).user, "ann");
        let results = [world.reserve(v()).map(drop), used, list, update, world.delete(id)];
        assert!(
            results.iter().flat_map(|one| one.as_ref().err()).all(|no| no.kind == RefusalKind::AccessControl)
        );
        (results.map(|result| result.is_ok()), sees_it)
    };
    assert_eq!(rights(&keys, "ann"), ([true, true, false, true, true], true));
    assert_eq!(rights(&keys, "bob"), ([true, true, false, false, false], false));
    assert_eq!(rights(&keys, "lisa"), ([false, false, true, false, false], true));
    assert_eq!(rights(&keys, "root"), ([true; 5], true));
    assert_eq!(rights(&keys[..4], "eve"), ([true; 5], true));
}

#[test]
fn a_full_calendar_refuses_more() {
    let mut world = World::new();
    let heavy = staged(Interpreter::Any, 0, 60, &vec![stage(1, 1, 1); 999]);
    let ids: Vec<_> = (0..20).map(|_| world.reserve(heavy.clone()).unwrap()).collect();
    assert_refused(world.reserve(v()), "more than 20000 stages and allotments");
    world.update(ids[0], v()).unwrap();
    world.reserve(v()).unwrap();
}
