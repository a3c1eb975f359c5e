//! `--each-line`, `--each-row`, `--indexes` and `--max-parallel`.

use std::fs;

use super::recovery::master_of;
use super::sorted_lines;
use crate::harness::{Cluster, HEDDLE, Outcome, Sandbox, assert_contains, kill, wait_until};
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
    let id = cluster.submit(&["--", "sh", "-c", &cluster.gate("go")]);
    assert_contains(cluster.heddle(&["task", "kill", &id, "0"]).failed(), &["heddle upgrade finish"]);
    cluster.write("go", "");
    cluster.heddle(&["run", "-n", "2", "--gang", "--retries", "1", "--", "true"]).succeeded();
}

#[test]
fn lines_and_rows_reach_their_tasks_as_data() {
    let cluster = Cluster::builder().start();
    let script =
        r#"printf 'a b\r\n\r\n$(exit 1) "*"\n' | "$0" run --each-line - -- printenv HEDDLE_TASK_INPUT"#;
    let piped = Outcome::of(cluster.program("sh").args(["-c", script, HEDDLE]));
    assert_eq!(sorted_lines(piped.succeeded()), ["[0] a b", "[1] $(exit 1) \"*\""]);

    let table = "\u{feff}Sweep\t\r\n\t\r\nGröße\tlearning rate\r\n\"a\r\nb\"\t0,5\r\n`id`\t2\r\n";
    cluster.write("grid.csv", Vec::from_iter(table.encode_utf16().flat_map(u16::to_le_bytes)));
    cluster.write("note", "sent");
    let script = r#"echo "$HEDDLE_ROW_GROSSE $HEDDLE_ROW_LEARNING_RATE $(cat note)""#;
    let outcome =
        cluster.heddle(&["run", "--each-row", "grid.csv", "--file", "note", "--", "sh", "-c", script]);
    assert_eq!(sorted_lines(outcome.succeeded()), ["[0] a", "[0] b 0.5 sent", "[1] `id` 2 sent"]);
    assert_contains(&outcome.stderr, &["grid.csv:3: ", "HEDDLE_ROW_GROSSE", "--decimal-mark"]);
}

#[test]
fn a_file_that_cannot_be_read_is_refused_before_any_cluster_is_needed() {
    let sandbox = Sandbox::default();
    for (contents, expected) in [
        (&b"name\ncaf\xe9\n"[..], "in:2: this line is not valid UTF-8"),
        (b"a\0b\0", "in:1: this line has a NUL"),
        (b"\n\n", "no task"),
    ] {
        sandbox.write("in", contents);
        assert_contains(sandbox.heddle(&["run", "--each-line", "in", "--", "true"]).failed(), &[expected]);
    }
    assert_contains(sandbox.heddle(&["run", "--each-row", "/dev/zero", "--", "true"]).failed(), &["256 MiB"]);
}

#[test]
fn variables_fit_up_to_their_stated_size_and_beyond_it_the_option_is_named() {
    let cluster = Cluster::builder().start();
    let run = |count: usize| {
        let lines = (0..count).map(|index| format!("V{index}={}\n", "z".repeat(50 << 10)));
        cluster.write("vars", String::from_iter(lines));
        cluster.heddle(&["run", "--env-file", "vars", "--", "sh", "-c", "echo ${#V4}"])
    };
    assert_eq!(run(5).succeeded(), "51200\n");
    assert_contains(run(6).failed(), &["--env-file", "250 KiB"]);
}

#[test]
fn a_million_tasks_run_a_few_at_a_time_through_a_restart_of_the_master() {
    let cluster = Cluster::builder().start();
    cluster.write("lines", String::from_iter((0..1_000_000).map(|line| format!("n{line}\n"))));
    let script = format!(
        "cd '{}'; echo $HEDDLE_TASK_INPUT >> starts; until [ -e $HEDDLE_TASK_INPUT ]; do sleep 0.1; done",
        cluster.path("")
    );
    let options = ["--each-line", "lines", "--indexes", "7,500000-999999", "--max-parallel", "2"];
    let id = cluster.submit(&[&options[..], &["--", "sh", "-c", &script]].concat());
    let assert_started = |expected: &[&str]| {
        wait_until("the tasks", || cluster.read("starts").lines().count() >= expected.len());
        assert_eq!(sorted_lines(&cluster.read("starts")), expected);
    };
    assert_started(&["n500000", "n7"]);
    cluster.heddle(&["task", "kill", &id, "500001"]).succeeded();
    kill(master_of(&cluster, &id, 1));
    cluster.write("n7", "");
    assert_started(&["n500000", "n500002", "n7"]);
    let status = fs::read_to_string(format!("/proc/{}/status", master_of(&cluster, &id, 2))).unwrap();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse().ok());
    assert!(kib.is_some_and(|kib: u32| kib < 32 << 10), "{status}");
    cluster.heddle(&["app", "kill", &id]).succeeded();
    assert_started(&["n500000", "n500002", "n7"]);
}
