//! Tasks' results in the uploads.

use tempfile::TempDir;

use super::*;
use crate::harness::{Java, assert_contains, kill};

#[test]
fn results_outlive_their_node_and_are_not_printed_as_logs() {
    let root = TempDir::new().unwrap();
    let cluster =
        aggregating(root.path().display()).set("yarn.resourcemanager.max-completed-applications", 1).start();
    let script = "echo printed; seq 200000 > numbers; echo a-result-$HEDDLE_TASK_INDEX > small";
    let id = cluster.submit(&["-n", "3", "--", "sh", "-c", script]);
    wait_for_status(&cluster, &id, "SUCCEEDED");
    wait_until("the removal of the local files", || {
        files_of(format!("{}/nodes", cluster.dir), &id).is_empty()
    });
    // From here on only the managers' history knows the job.
    wait_for_status(&cluster, &submit(&cluster, "true"), "SUCCEEDED");
    for folder in ["removed", "dead"] {
        if folder == "dead" {
            kill(cluster.nodes()[0].pid);
        }
        cluster.heddle(&["app", "fetch", &id, folder]).succeeded();
        for task in 0..3 {
            assert_eq!(cluster.read(&format!("{folder}/{task}/small")), format!("a-result-{task}\n"));
            assert!(cluster.read(&format!("{folder}/{task}/numbers")) == numbers(1..=200_000));
        }
    }
    assert_eq!(cluster.heddle(&["app", "logs", &id, "--raw"]).succeeded(), "printed\n".repeat(3));

    let _turn = Java::take_turn();
    let printed = yarn_logs(&cluster, &["-applicationId", &id]);
    assert_contains(printed.succeeded(), &[&first_task(&id), "printed\n"]);
    assert!(!printed.stdout.contains("a-result") && !printed.stdout.contains("199999"));
}
