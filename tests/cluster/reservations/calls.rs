use hadoop::rpc::{CallError, Identity, Method};
use model::calls::{DeleteReservation, GetNewApplication, SubmitApplication, UpdateReservation};
use model::records::{Refusal, RefusalKind};

use super::*;
use crate::harness::{assert_contains, block_on};

#[track_caller]
fn refusal<M: Method>(cluster: &Cluster, user: &str, call: &M) -> Refusal {
    match block_on(cluster.client(Identity::User(user.into())).call(call)) {
        Err(CallError::Refused(refusal)) => refusal,
        Err(other) => panic!("{other}"),
        Ok(_) => panic!("{} succeeded", M::NAME),
    }
}

fn by_id(id: ReservationId) -> ListReservations {
    ListReservations { queue: Some(PLAN.into()), id: Some(id), start: -1, end: -1, with_allotments: false }
}

#[test]
fn cs_34_cs_35_cs_36_a_reservation_is_resubmitted_updated_and_deleted() {
    let cluster = planned().start();
    let t = wall_clock() + 600_000;
    let id = reserve(&cluster, definition(4, t, 60_000));
    let submit = |definition| SubmitReservation { id, queue: PLAN.into(), definition };
    cluster.call(&submit(definition(4, t, 60_000)));
    let late = ReservationDefinition { arrival: t + 60_000, ..definition(4, t, 60_000) };
    assert_contains(&refusal(&cluster, "ann", &submit(late)).message, &["time difference"]);
    assert_contains(
        &refusal(&cluster, "ann", &submit(definition(2, t, 60_000))).message,
        &["already exists"],
    );

    let shorter = ReservationDefinition { deadline: t + 31_500, ..definition(5, t, 30_000) };
    cluster.call(&UpdateReservation { id, definition: shorter.clone() });
    assert_eq!(cluster.call(&by_id(id))[0].definition, shorter);

    cluster.call(&DeleteReservation { id });
    assert_eq!(cluster.call(&by_id(id)), []);
    assert_contains(&refusal(&cluster, "ann", &DeleteReservation { id }).message, &["is unknown"]);
}

#[test]
fn cs_37_cs_38_cs_39_cs_40_reservations_are_listed_by_id_and_by_interval() {
    let cluster = planned().start();
    let t = wall_clock() + 600_000;
    let id = reserve(&cluster, definition(4, t, 60_000));
    let [entry] = &cluster.call(&by_id(id))[..] else { panic!("{id} is not listed once") };
    assert_eq!((entry.id, &*entry.user, entry.allotments.len()), (id, &*cluster.user(), 0));
    for (start, end) in [(t + 30_000, t + 30_000), (1, i64::MAX), (1, -1), (1, -10)] {
        let [entry] = &between(&cluster, start, end)[..] else { panic!("{start} to {end}") };
        assert_eq!((&entry.definition, entry.peak().memory_mb), (&definition(4, t, 60_000), 4096));
    }
    for (start, end) in [(i64::MAX, -1), (t + 93_000, t + 123_000), (0, t - 30_000), (0, 1)] {
        assert_eq!(between(&cluster, start, end), [], "{start} to {end}");
    }
}

#[test]
fn acls_keep_other_users_out() {
    let acls =
        ["submit", "list", "administer"].map(|right| format!("root.dedicated.acl_{right}_reservations"));
    let owner = Cluster::empty().user();
    let cluster = planned_with(&acls.each_ref().map(|key| (key.as_str(), owner.as_str())))
        .set("yarn.acl.enable", true)
        .set("yarn.acl.reservation-enable", true)
        .start();
    let id = reserve_now(&cluster, 1);
    let application = cluster.call(&GetNewApplication {}).id;
    let submission = running::submission_in(application, PLAN, id);
    for refusal in [
        refusal(&cluster, "eve", &by_id(id)),
        refusal(&cluster, "eve", &DeleteReservation { id }),
        refusal(&cluster, "eve", &SubmitApplication { submission }),
    ] {
        assert_eq!(refusal.kind, RefusalKind::AccessControl);
        assert_contains(&refusal.message, &["eve", "_RESERVATIONS"]);
    }
}

#[test]
fn the_command_creates_lists_updates_and_deletes_and_runs_a_job() {
    let cluster = planned().start();
    let heddle = |line: &str| cluster.heddle(&line.split(' ').collect::<Vec<_>>());
    let id = heddle("reservation create -n 2 --duration 1h --name a\u{1b}[2Jb").succeeded().trim().to_owned();
    let table = heddle("reservation list");
    assert_contains(table.succeeded(), &[&id, "root.dedicated", "1h00m", "2 GiB, 2 vcores", "a\\u{1b}[2Jb"]);
    assert_eq!(heddle(&format!("run --reservation {id} -- echo reserved")).succeeded(), "reserved\n");

    heddle(&format!("reservation update {id} -n 4")).succeeded();
    assert_contains(heddle(&format!("reservation update {id} -n 9")).failed(), &["too little room"]);
    assert_eq!(heddle("reservation list --json").json()[0]["peak"]["memory_mb"], 4096);
    assert_contains(
        heddle(&format!("reservation list {id}")).succeeded(),
        &["4 x (1 GiB, 1 vcore)", "HOLDS"],
    );
    assert_contains(heddle("reservation create --queue default --duration 1m").failed(), &["root.dedicated"]);

    heddle(&format!("reservation update {id} --start +2h --every 1d")).succeeded();
    assert_contains(heddle(&format!("run --reservation {id} -- true")).failed(), &["not currently active"]);
    heddle(&format!("reservation delete {id}")).succeeded();
    assert_contains(heddle(&format!("reservation delete {id}")).failed(), &["is unknown"]);
}
