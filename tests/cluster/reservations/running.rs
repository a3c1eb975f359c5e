use model::calls::{DeleteReservation, GetApplicationReport, GetNewApplication};
use model::records::{ApplicationId, ApplicationState, ExitStatus, Submission};

use super::*;
use crate::harness::{Master, assert_contains, kill, wait_for, wait_until};

const UNRESERVED: &str = "root.dedicated.dedicated-default";

pub(super) fn submission_in(id: ApplicationId, queue: &str, reservation: ReservationId) -> Submission {
    Submission { unmanaged: true, queue: queue.into(), reservation: Some(reservation), ..Submission::new(id) }
}

fn master_in(cluster: &Cluster, reservation: ReservationId) -> Master {
    Master::submit(cluster, submission_in(cluster.call(&GetNewApplication {}).id, PLAN, reservation))
}

#[test]
fn an_application_in_a_reservation_takes_its_room_back() {
    let preemption = "yarn.resourcemanager.monitor.capacity.preemption";
    let cluster = planned()
        .set(&format!("{preemption}.monitoring_interval"), 100)
        .set(&format!("{preemption}.max_wait_before_kill"), 100)
        .start();
    let mut borrower = Master::register(&cluster, "default");
    borrower.obtain(10, 1024);
    let id = reserve_now(&cluster, 8);
    master_in(&cluster, id).obtain(8, 1024);
    assert_eq!(
        [id.to_string(), "default".into()].map(|queue| cluster.queue_use(&queue).memory_mb),
        [8192, 2048]
    );
    borrower.heartbeat();
    assert_eq!(Vec::from_iter(borrower.completed.iter().map(|ended| ended.exit)), [ExitStatus::PREEMPTED; 8]);
}

#[test]
fn the_applications_of_a_reservation_that_ends_move_even_from_a_full_plan() {
    let cluster = planned().start();
    let id = reserve_now(&cluster, 8);
    assert_eq!([guarantee(&cluster, id), guarantee(&cluster, UNRESERVED)], [Some(8192), Some(0)]);
    let mut master = master_in(&cluster, id);
    master.obtain(2, 1024);
    cluster.call(&DeleteReservation { id });
    assert_eq!([guarantee(&cluster, id), guarantee(&cluster, UNRESERVED)], [None, Some(8192)]);
    master.obtain(1, 1024);
    assert_eq!((cluster.queue_use(UNRESERVED).memory_mb, master.completed.len()), (3072, 0));
}

#[test]
fn applications_can_be_killed_with_their_reservation() {
    let cluster = planned_with(&[("root.dedicated.reservation-move-on-expiry", "false")]).start();
    let id = reserve_now(&cluster, 1);
    let application = master_in(&cluster, id).id;
    cluster.call(&DeleteReservation { id });
    let report = wait_for("the kill", || {
        Some(cluster.call(&GetApplicationReport { id: application }))
            .filter(|report| report.state.has_ended())
    });
    assert_eq!(report.state, ApplicationState::Killed);
    assert_contains(&report.diagnostics, &[&id.to_string(), "reservation-move-on-expiry"]);
}

#[test]
fn a_recurring_reservation_comes_and_goes_by_the_clock_alone() {
    let cluster = planned().start();
    let id = reserve(
        &cluster,
        ReservationDefinition { recurrence: "4000".into(), ..definition(3, wall_clock(), 1000) },
    );
    for expected in [Some(3072), None, Some(3072)] {
        wait_until("the leaf to follow the plan", || guarantee(&cluster, id) == expected);
    }
}

#[test]
fn the_newest_reservation_is_short_of_room_when_a_node_is_lost() {
    let cluster = planned().nodes(2).set("yarn.nm.liveness-monitor.expiry-interval-ms", 5000).start();
    let older = reserve_now(&cluster, 6);
    let newer = reserve_now(&cluster, 8);
    let guarantees = || [older, newer].map(|id| guarantee(&cluster, id));
    kill(cluster.nodes()[1].pid);
    wait_until("the plan to shrink", || guarantees() == [Some(6144), Some(2048)]);
    assert_contains(&cluster.log("rm1"), &[&format!("{newer} of user"), "is short of room"]);
    cluster.up();
    wait_until("the plan to grow", || guarantees() == [Some(6144), Some(8192)]);
}

#[test]
fn a_drain_names_the_reservations_that_need_its_node_and_they_stay() {
    let cluster = planned().nodes(2).start();
    let daily = |containers, start| {
        let once = definition(containers, wall_clock() + start, 60_000);
        reserve(&cluster, ReservationDefinition { recurrence: "86400000".into(), ..once })
    };
    let small = daily(4, 600_000);
    let large = daily(12, 36_000_000);
    let marks = || {
        let listed = cluster.json(&["reservation", "list"]);
        listed
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["short_of_room"].as_bool().unwrap())
            .collect::<Vec<_>>()
    };
    let node = cluster.nodes()[1].id.clone();
    let drain = cluster.heddle(&["node", "drain", &node, "--wait"]);
    assert_contains(drain.succeeded(), &[&large.to_string(), "short of room"]);
    assert!(!drain.stdout.contains(&small.to_string()), "{drain}");
    assert_eq!(marks(), [false, true]);
    assert_contains(cluster.heddle(&["reservation", "list"]).succeeded(), &["PLANNED (short of room)"]);

    cluster.heddle(&["node", "resume", &node]).succeeded();
    cluster.up();
    wait_until("the plan to have room again", || marks() == [false, false]);
}

#[test]
fn reservations_survive_a_failover_and_a_restart_of_every_manager() {
    let cluster = planned().managers(3).start();
    let id = reserve_now(&cluster, 4);
    reserve(
        &cluster,
        ReservationDefinition {
            recurrence: "86400000".into(),
            ..definition(8, wall_clock() + 7_200_000, 60_000)
        },
    );
    let unused = cluster.call(&GetNewReservation {});
    let before = between(&cluster, -1, -1);
    let mut master = master_in(&cluster, id);
    master.obtain(1, 1024);

    cluster.kill_leader();
    master.obtain(1, 1024);
    assert_eq!(between(&cluster, -1, -1), before);

    for manager in &cluster.managers() {
        kill(manager.pid);
    }
    cluster.up();
    master.obtain(1, 1024);
    assert_eq!((guarantee(&cluster, id), cluster.queue_use(&id.to_string()).memory_mb), (Some(4096), 3072));

    cluster.down();
    cluster.up();
    assert_eq!((between(&cluster, -1, -1), guarantee(&cluster, id)), (before, Some(4096)));
    assert!(cluster.call(&GetNewReservation {}) > unused);
}
