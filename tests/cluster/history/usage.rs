//! `heddle usage`.

use model::date;
use model::records::wall_clock;
use serde_json::{Value, json};

use super::{column, forgetful};
use crate::harness::{Cluster, assert_contains, wait_for, wait_until};

fn exact(time: i64) -> String {
    date::format(time).replace("+0000", "Z")
}

fn sum(rows: &Value, key: &str) -> i64 {
    column(rows, key).as_array().unwrap().iter().map(|value| value.as_i64().unwrap()).sum()
}

/// The scheduler meters each application by itself, and the history takes no part in that.
fn metered(cluster: &Cluster, id: &str) -> [i64; 2] {
    let usage = cluster.call(&model::calls::GetApplicationReport { id: id.parse().unwrap() }).usage;
    [usage.vcore_seconds, usage.memory_seconds]
}

#[test]
fn usage_equals_the_schedulers_own_sums_through_leader_kills() {
    let queues =
        [("root.queues", "default,etl"), ("root.default.capacity", "50"), ("root.etl.capacity", "50")];
    let cluster = forgetful().managers(3).node_size(8192, 64).queues(&queues).start();
    let mut jobs = Vec::new();
    for (round, queue) in ["default", "etl"].into_iter().enumerate() {
        let gate = format!("go{round}");
        let script = format!("{}; exit {round}", cluster.gate(&gate));
        let id = cluster.submit(&["-n", "3", "--vcores", "4", "--queue", queue, "--", "sh", "-c", &script]);
        wait_until("the tasks", || {
            column(&cluster.json(&["task", "list", &id]), "state") == json!(["RUNNING"; 3].to_vec())
        });
        cluster.heddle(&["task", "resize", &id, "1", "--memory", "1g"]).succeeded();
        cluster.kill_leader();
        cluster.write(&gate, "");
        cluster.heddle(&["app", "wait", &id]);
        wait_until("its AM to exit", || cluster.queue_use(queue).vcores == 0);
        cluster.up();
        jobs.push(id);
    }
    let by_queue = cluster.json(&["usage", "--by", "queue", "--since", "1h"]);
    assert_eq!(column(&by_queue, "queue"), json!(["root.default", "root.etl"]));
    for (round, id) in jobs.iter().enumerate() {
        // The scheduler rounds down, and the history to the nearest.
        for (key, metered) in ["vcore_seconds", "memory_mb_seconds"].into_iter().zip(metered(&cluster, id)) {
            let counted = by_queue[round][key].as_i64().unwrap();
            assert!(
                metered > 0 && (0..=1).contains(&(counted - metered)),
                "{key} is {counted}, not {metered}"
            );
        }
    }
    assert_eq!(column(&by_queue, "failed"), json!([0, 1]));
    assert_eq!(column(&by_queue, "failed_containers"), json!([0, 3]));
    assert_eq!((sum(&by_queue, "containers"), sum(&by_queue, "launched")), (8, 2));
    for by in ["user", "day"] {
        let rows = cluster.json(&["usage", "--by", by]);
        assert!((sum(&rows, "memory_mb_seconds") - sum(&by_queue, "memory_mb_seconds")).abs() <= 2, "{rows}");
    }
    assert_contains(cluster.heddle(&["usage"]).succeeded(), &["VCORE-HOURS", &cluster.user()]);
    assert_contains(
        cluster.heddle(&["usage", "--by", "queue", "--csv"]).succeeded(),
        &["\"root.etl\",1,0,1,0,"],
    );
}

#[test]
fn running_work_counts_for_its_part_of_the_period_as_it_does_once_it_has_ended() {
    let cluster = Cluster::builder().start();
    let id = cluster.submit(&["--memory", "1g", "--", "sleep", "600"]);
    let started = wait_for("the task", || cluster.json(&["task", "list", &id])[0]["started"].as_i64());
    wait_until("a second to pass", || wall_clock() > started + 1100);
    let period = ["usage", "--since", &exact(started + 100), "--until", &exact(started + 1100)];
    for _ in ["running", "ended"] {
        let usage = cluster.json(&period);
        let figures = ["applications", "vcore_seconds", "memory_mb_seconds"].map(|key| sum(&usage, key));
        assert_eq!(figures, [1, 2, 1024 + 128], "{usage}");
        cluster.heddle(&["app", "kill", &id]).succeeded();
    }
    assert_eq!(cluster.json(&["usage", "--until", "yesterday"]), json!([]));
    assert_contains(
        cluster.heddle(&["usage", "--since", "1h", "--until", "2h"]).failed(),
        &["period is empty"],
    );
}
