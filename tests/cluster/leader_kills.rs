//! A hundred leaders die under a stream of submissions and jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use model::calls::{GetApplications, GetNewApplication, KillApplication, SubmitApplication};
use model::records::{FinalStatus, Submission};

use crate::harness::{Cluster, Running, kill, wait_until};

const KILLS: usize = 100;
const TASKS: usize = 3;

/// Repeats `work` until the sender is dropped. Each message allows one more round, which bounds the load
/// on a slow machine.
fn repeat(rounds: Receiver<()>, done: &Mutex<Vec<String>>, work: impl Fn(usize) -> String) {
    for (round, ()) in rounds.iter().enumerate() {
        let id = work(round);
        done.lock().unwrap().push(id);
    }
}

#[test]
fn a_hundred_leader_kills_lose_no_application_and_run_no_task_twice() {
    let cluster =
        Cluster::builder().managers(3).nodes(2).set("heddle.rm.snapshot.after-entries", 100).start();
    let submit_and_kill = |_| {
        let id = cluster.call(&GetNewApplication {}).id;
        cluster
            .call(&SubmitApplication { submission: Submission { unmanaged: true, ..Submission::new(id) } });
        cluster.call(&KillApplication { id, reason: None });
        id.to_string()
    };
    let run_job = |round| {
        let script = format!("echo {round} $HEDDLE_TASK_INDEX >> '{}'; sleep 0.2", cluster.path("starts"));
        let id = cluster.submit(&["-n", &TASKS.to_string(), "--", "sh", "-c", &script]);
        cluster.heddle(&["app", "wait", &id]).succeeded();
        id
    };
    let submitted = Mutex::default();
    let jobs = Mutex::default();
    let count = |ids: &Mutex<Vec<String>>| ids.lock().unwrap().len();
    let mut restarted = BTreeMap::<String, Running>::new();
    thread::scope(|scope| {
        let (allow_submission, submissions) = sync_channel(4);
        let (allow_job, runs) = sync_channel(1);
        scope.spawn(|| repeat(submissions, &submitted, submit_and_kill));
        scope.spawn(|| repeat(runs, &jobs, run_job));
        for kills in 0..KILLS {
            // Each leader serves before it dies, and dies with calls on their way.
            let before = count(&submitted);
            wait_until("the work to go on", || {
                let _ = (allow_submission.try_send(()), allow_job.try_send(()));
                count(&submitted) > before && count(&jobs) >= kills / 5
            });
            let leader = cluster.leader();
            while allow_submission.try_send(()).is_ok() {}
            kill(leader.pid);
            let again = cluster.spawn(&["rm", "--conf", &cluster.conf(), "--id", &leader.id]);
            restarted.insert(leader.id, again);
        }
    });

    let submitted = submitted.into_inner().unwrap();
    let jobs = jobs.into_inner().unwrap();
    println!("{} applications and {} jobs of {TASKS} tasks", submitted.len(), jobs.len());
    let reports = cluster.call(&GetApplications::default());
    let ends: BTreeMap<_, _> = reports.iter().map(|report| (report.id.to_string(), report)).collect();
    assert_eq!(BTreeSet::from_iter(ends.keys()), submitted.iter().chain(&jobs).collect());
    assert_eq!(ends.len(), submitted.len() + jobs.len(), "an id was issued twice");
    assert!(submitted.iter().all(|id| ends[id].final_status == FinalStatus::Killed));
    assert!(
        jobs.iter().all(|id| (ends[id].final_status, ends[id].attempt.number) == (FinalStatus::Succeeded, 1))
    );

    let mut expected: Vec<_> =
        (0..jobs.len()).flat_map(|round| (0..TASKS).map(move |task| format!("{round} {task}"))).collect();
    let mut starts: Vec<_> = cluster.read("starts").lines().map(str::to_owned).collect();
    expected.sort();
    starts.sort();
    assert_eq!(starts, expected);
    wait_until("the queue to empty", || cluster.queue_use("default").is_zero());
}
