//! The clients, which submit and kill jobs, make a reservation, and check what they are told.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use model::calls::{
    GetApplicationReport, GetNewApplication, GetNewReservation, GetNodes, KillApplication, ListReservations,
    SubmitApplication, SubmitReservation,
};
use model::records::{
    ApplicationId, FinalStatus, Interpreter, ReservationDefinition, ReservationId, Resources, Stage,
    Submission,
};
use tokio::time::sleep;

use super::checker::{self, Covered};
use super::cluster::{Cluster, FAULTS_END, Job, JobKind, wall_clock};

const POLL_INTERVAL: Duration = Duration::from_millis(400);
const HOUR_MS: i64 = 3_600_000;
/// The plan has room for one reservation of this size, and not for two.
const RESERVED_MB: i64 = 2048;
pub(super) const PLAN_STEP: Duration = Duration::from_millis(100);

/// Runs the jobs side by side, and then checks that they have left nothing behind.
pub(super) async fn run(cluster: Rc<Cluster>, jobs: Vec<Job>) -> turmoil::Result {
    cluster.unfinished_jobs.replace(jobs.iter().filter(|job| job.kind != JobKind::Borrower).count());
    let ended = join_all(jobs.into_iter().map(|job| run_job(&cluster, job))).await;
    sleep(FAULTS_END.saturating_sub(turmoil::elapsed())).await;
    join_all(ended.into_iter().map(|(id, reservation)| check_remembered(&cluster, id, reservation))).await;
    while !cluster.hosts.iter().all(|host| host.is_clean.get() && host.running().is_empty()) {
        sleep(POLL_INTERVAL / 4).await;
    }
    let nodes = cluster.call(&GetNodes { states: Default::default() }).await?;
    assert!(nodes.iter().all(|node| node.containers == 0), "a container outlives its application");
    Ok(())
}

async fn run_job(cluster: &Cluster, job: Job) -> (ApplicationId, Option<ReservationId>) {
    let latest_start_ms = match job.kind {
        JobKind::Borrower => 0,
        JobKind::Reserved => 3000,
        JobKind::Plain | JobKind::Changing => 7000,
    };
    sleep(cluster.draw_millis(..=latest_start_ms)).await;
    let (queue, reservation) = match job.kind {
        JobKind::Borrower => ("batch", None),
        JobKind::Reserved => ("plan", Some(reserve(cluster).await)),
        JobKind::Plain | JobKind::Changing => ("default", None),
    };
    let id = cluster.call(&GetNewApplication {}).await.unwrap().id;
    assert!(cluster.jobs.borrow_mut().insert(id, job).is_none(), "{id} was issued twice");
    let submission = Submission {
        queue: queue.to_owned(),
        reservation,
        master_size: Some(Resources::new(job.master_mb, 1)),
        max_attempts: 50,
        ..Submission::new(id)
    };
    cluster.call(&SubmitApplication { submission }).await.unwrap();
    let will_be_killed = queue == "default" && cluster.one_in(4);
    let report = loop {
        match cluster.call(&GetApplicationReport { id }).await {
            Err(refusal) => panic!("{id} was acknowledged and is lost: {refusal}"),
            Ok(report) if report.state.has_ended() => break report,
            Ok(_) if will_be_killed && cluster.one_in(3) => {
                let _ = cluster.call(&KillApplication { id, reason: None }).await;
            }
            Ok(report) => {
                let at = turmoil::elapsed();
                tracing::debug!(?at, %report.attempt, queue, %report.state, report.diagnostics);
                sleep(POLL_INTERVAL).await;
            }
        }
    };
    let status = report.final_status;
    assert!(
        status == FinalStatus::Succeeded || (will_be_killed && status == FinalStatus::Killed),
        "{id} ended as {status}: {}",
        report.diagnostics
    );
    if job.kind != JobKind::Borrower {
        *cluster.unfinished_jobs.borrow_mut() -= 1;
    }
    (id, reservation)
}

/// A request for an hour that begins within the next ten minutes. Any two of them overlap.
async fn new_reservation(cluster: &Cluster) -> SubmitReservation {
    let id = cluster.call(&GetNewReservation {}).await.unwrap();
    let definition = ReservationDefinition {
        name: String::new(),
        arrival: wall_clock(),
        deadline: wall_clock() + HOUR_MS + HOUR_MS / 6,
        interpreter: Interpreter::All,
        stages: vec![Stage {
            size: Resources::new(RESERVED_MB, 1),
            containers: 1,
            gang: 1,
            duration_ms: HOUR_MS,
        }],
        recurrence: "0".to_owned(),
        priority: None,
    };
    SubmitReservation { id, queue: "plan".to_owned(), definition }
}

/// Returns once the reservation is active.
async fn reserve(cluster: &Cluster) -> ReservationId {
    let request = new_reservation(cluster).await;
    // The plan is too small until both nodes have joined.
    while cluster.call(&request).await.is_err() {
        sleep(POLL_INTERVAL / 2).await;
    }
    let second = new_reservation(cluster).await;
    assert_ne!(second.id, request.id, "a reservation id was issued twice");
    let is_refused = cluster.call(&second).await.is_err();
    assert!(is_refused, "the plan is overbooked, or {} was acknowledged and is lost", request.id);
    checker::count(Covered::OverbookingRefused);
    sleep(PLAN_STEP * 2).await;
    request.id
}

async fn check_remembered(cluster: &Cluster, id: ApplicationId, reservation: Option<ReservationId>) {
    let report = cluster.call(&GetApplicationReport { id }).await;
    assert!(
        report.is_ok_and(|report| report.state.has_ended()),
        "the end of {id} was acknowledged and is lost"
    );
    if let Some(reservation) = reservation {
        let list = ListReservations { queue: None, id: None, start: -1, end: -1, with_allotments: false };
        let listed: Vec<_> = cluster.call(&list).await.unwrap().iter().map(|listed| listed.id).collect();
        assert_eq!(
            listed,
            [reservation],
            "a reservation was acknowledged and is lost, or one was refused and is kept"
        );
    }
}
