//! `--each-line`, `--each-row`, `--indexes` and `--max-parallel`.

use super::sorted_lines;
use crate::harness::{Cluster, assert_contains};
use crate::upgrade::stored::cluster_of_format_1;

#[test]
fn chosen_tasks_keep_their_indexes_and_the_count() {
    let cluster = Cluster::builder().start();
    let run = |options: &[&str]| {
        cluster.heddle(&[&["run"], options, &["--", "printenv", "HEDDLE_TASK_COUNT"]].concat())
    };
    let outcome = run(&["-n", "100", "--indexes", "3,40-41"]);
    assert_eq!(sorted_lines(outcome.succeeded()), ["[3] 100", "[40] 100", "[41] 100"]);
    assert_contains(&outcome.stderr, &["All 3 tasks succeeded"]);
    assert_eq!(run(&["--indexes", "7"]).succeeded(), "[7] 8\n");
    assert_contains(run(&["-n", "7", "--indexes", "7"]).failed(), &["task 7", "from 0 to 6"]);
}

#[test]
fn new_options_wait_for_the_end_of_an_upgrade() {
    let cluster = cluster_of_format_1();
    let refused = cluster.heddle(&["run", "--indexes", "1", "--", "true"]);
    assert_contains(refused.failed(), &["heddle upgrade finish"]);
    cluster.heddle(&["run", "-n", "2", "--gang", "--retries", "1", "--", "true"]).succeeded();
}
