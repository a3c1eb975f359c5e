//! Advance reservations, through RPC, REST and the command.

mod calls;
mod running;
mod web;

use model::calls::{GetNewReservation, GetQueueInfo, ListReservations, SubmitReservation};
use model::records::{
    Interpreter, Reservation, ReservationDefinition, ReservationId, Resources, Stage, Timestamp, wall_clock,
};

use crate::harness::{Builder, Cluster};

const PLAN: &str = "dedicated";

/// The plan is 80% of the cluster, and `default` may borrow all of it.
fn planned() -> Builder {
    planned_with(&[])
}

fn planned_with(more: &[(&str, &str)]) -> Builder {
    let keys = [
        ("maximum-am-resource-percent", "0.5"),
        ("root.queues", "default,dedicated"),
        ("root.default.capacity", "20"),
        ("root.default.user-limit-factor", "5"),
        ("root.dedicated.capacity", "80"),
        ("root.dedicated.reservable", "true"),
    ];
    Cluster::builder().node_size(10_240, 10).queues(&[&keys, more].concat())
}

/// Containers of 1 GiB, with three seconds of slack.
fn definition(containers: i32, arrival: Timestamp, duration_ms: i64) -> ReservationDefinition {
    ReservationDefinition {
        name: "nightly".into(),
        arrival,
        deadline: arrival + duration_ms + 3000,
        interpreter: Interpreter::All,
        stages: vec![Stage { size: Resources::new(1024, 1), containers, gang: 1, duration_ms }],
        recurrence: "0".into(),
        priority: None,
    }
}

#[track_caller]
fn reserve(cluster: &Cluster, definition: ReservationDefinition) -> ReservationId {
    let id = cluster.call(&GetNewReservation {});
    cluster.call(&SubmitReservation { id, queue: PLAN.into(), definition });
    id
}

/// For an hour from now.
#[track_caller]
fn reserve_now(cluster: &Cluster, containers: i32) -> ReservationId {
    reserve(cluster, definition(containers, wall_clock(), 3_600_000))
}

#[track_caller]
fn between(cluster: &Cluster, start: Timestamp, end: Timestamp) -> Vec<Reservation> {
    cluster.call(&ListReservations { queue: Some(PLAN.into()), id: None, start, end, with_allotments: true })
}

/// The MiB that a queue is guaranteed, if it exists.
#[track_caller]
fn guarantee(cluster: &Cluster, queue: impl ToString) -> Option<i64> {
    let queue = queue.to_string();
    let info = cluster.call(&GetQueueInfo {
        queue,
        with_applications: false,
        with_children: false,
        recursive: false,
    });
    info.map(|info| info.partitions[""].guaranteed.memory_mb)
}
