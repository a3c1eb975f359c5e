//! Output arrives whole and once, or the command fails and says what is missing.

use std::fs;

use super::{newest, pid_in, shell, sorted_lines};
use crate::harness::{Cluster, Outcome, Running, assert_contains, files_under, kill, wait_until};

fn raw_logs(cluster: &Cluster, id: &str, file: &str) -> Outcome {
    cluster.heddle(&["app", "logs", id, "--task", "0", "--file", file, "--raw"])
}

fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

#[test]
fn a_task_that_opens_its_own_output_loses_none_of_it_even_while_its_agent_is_away() {
    let cluster = Cluster::builder().start();
    let script = format!(
        "echo one; echo two > /dev/stdout; echo a >&2; {}; echo three | tee /dev/stderr; echo b > /dev/stderr; \
         echo four > /proc/self/fd/1; touch '{}'",
        cluster.gate("go"),
        cluster.path("printed")
    );
    let job = cluster.spawn(&["run", "--", "sh", "-c", &script]);
    wait_until("the first lines", || job.stdout() == "one\ntwo\n");
    kill(cluster.nodes()[0].pid);
    cluster.write("go", "");
    wait_until("the rest to be printed", || fs::exists(cluster.path("printed")).unwrap());
    cluster.up();
    let outcome = job.finish();
    assert_eq!(outcome.succeeded(), "one\ntwo\nthree\nfour\n");
    assert_contains(&outcome.stderr, &["a\n", "three\nb\n"]);
    let id = newest(&cluster);
    assert_eq!(raw_logs(&cluster, &id, "stdout").succeeded(), outcome.stdout);
    assert_eq!(raw_logs(&cluster, &id, "stderr").succeeded(), "a\nthree\nb\n");

    // The filter prints only once the task's own process has ended.
    let filtered = cluster.heddle(&["run", "--", "bash", "-c", "exec > >(sort); echo b; echo a"]);
    assert_eq!(filtered.succeeded(), "a\nb\n");
    shell(&cluster, "heddle run -- sh -c 'echo x >&2' 2> /dev/full").finish().failed();
}

/// Starts a job whose output is more than all buffers hold, and kills its node's agent once it has succeeded.
/// Nobody reads the output until then.
fn kill_the_agent_behind_a_slow_reader(cluster: &Cluster) -> Running {
    let line = format!("heddle run -- head -c 100000000 /dev/zero | ({}; wc -c)", cluster.gate("read"));
    let job = shell(cluster, &line);
    cluster.heddle(&["app", "wait", &newest(cluster)]).succeeded();
    kill(cluster.nodes()[0].pid);
    cluster.write("read", "");
    job
}

#[test]
fn run_waits_for_a_node_that_holds_output() {
    let cluster = Cluster::builder().start();
    let job = kill_the_agent_behind_a_slow_reader(&cluster);
    wait_until("the wait", || job.stderr().contains("waiting for node"));
    cluster.up();
    assert_eq!(job.finish().succeeded().trim(), "100000000");
}

#[test]
fn run_and_app_logs_fail_and_name_a_node_that_is_lost_with_output() {
    let cluster = Cluster::builder().set("yarn.nm.liveness-monitor.expiry-interval-ms", 10_000).start();
    let node = cluster.nodes().remove(0).id;
    let job = kill_the_agent_behind_a_slow_reader(&cluster);
    assert_contains(job.finish().failed(), &["the output of task 0 is not complete", &node, "LOST"]);
    assert_contains(cluster.heddle(&["app", "logs", &newest(&cluster)]).failed(), &[&node, "LOST"]);
}

#[test]
fn logs_that_somebody_removed_or_the_disk_did_not_take_are_named() {
    let cluster = Cluster::builder().start();
    let id = cluster.submit(&["-n", "2", "--", "echo", "hello"]);
    cluster.heddle(&["app", "wait", &id]).succeeded();
    let files = files_under(cluster.dir.as_ref());
    let outputs: Vec<_> = files
        .iter()
        .filter(|file| file.ends_with("stdout") && fs::read(file).unwrap() == b"hello\n")
        .collect();
    fs::remove_file(outputs[0]).unwrap();
    let outcome = cluster.heddle(&["app", "logs", &id, "--raw"]);
    assert_contains(outcome.failed(), &["stdout of task", "removed"]);
    assert_eq!(outcome.stdout, "hello\n");
    cluster.heddle(&["app", "logs", &id, "--file", "stderr"]).succeeded();
    fs::remove_dir_all(outputs[1].ancestors().nth(2).unwrap()).unwrap();
    assert_contains(cluster.heddle(&["app", "logs", &id]).failed(), &["in none of the node's log folders"]);

    // A limit on the size of files, which the agent's keepers inherit, stands in for a quota.
    cluster.down();
    shell(&cluster, &format!("trap '' XFSZ; ulimit -f 4096; heddle up --dir '{}'", cluster.dir))
        .finish()
        .succeeded();
    let outcome = shell(&cluster, "heddle run -- head -c 5000000 /dev/zero | wc -c").finish();
    assert_contains(outcome.failed(), &["could write only 4194304 bytes", "File too large"]);
}

#[test]
fn a_user_who_may_not_view_an_application_is_not_told_that_it_has_no_output() {
    let cluster = Cluster::builder()
        .set("yarn.acl.enable", true)
        .set("yarn.admin.acl", "boss")
        .queues(&[("root.acl_administer_queue", "boss")])
        .start();
    cluster.heddle(&["run", "--", "echo", "private"]).succeeded();
    let line = format!("HADOOP_USER_NAME=eve heddle app logs {}", newest(&cluster));
    assert_contains(shell(&cluster, &line).finish().failed(), &["may not view"]);
}

/// A task that prints `first`, fails or is stopped, and prints `second` when it runs again.
fn two_runs(cluster: &Cluster, name: &str, first: &str, second: &str) -> String {
    let marker = cluster.path(&format!("{name}.ran"));
    let script =
        format!("if mkdir '{marker}'$HEDDLE_TASK_INDEX 2> /dev/null; then {first}; exit 1; fi; {second}");
    format!("sh '{}'", cluster.write(name, script))
}

#[test]
fn a_task_that_is_evicted_prints_each_line_once() {
    let cluster = Cluster::builder()
        .node_size(2048, 8)
        .queues(&[
            ("root.queues", "default,small"),
            ("root.default.capacity", "90"),
            ("root.small.capacity", "10"),
            ("root.small.maximum-capacity", "25"),
        ])
        .start();
    let first = format!("echo one; echo $$ > '{}'; sleep 1000", cluster.path("pid"));
    let task = two_runs(&cluster, "task", &first, "echo one; echo two");
    let job =
        shell(&cluster, &format!("heddle run --queue small --opportunistic --memory 1g -- {task} | cat"));
    pid_in(&cluster, "pid");
    wait_until("the first line", || job.stdout() == "one\n");
    cluster.heddle(&["run", "--memory", "1g", "--", "true"]).succeeded();
    let outcome = job.finish();
    assert_eq!(outcome.succeeded(), "one\ntwo\n");
    assert_contains(&outcome.stderr, &["it will run again"]);
}

#[test]
fn a_rerun_that_prints_something_else_rewinds_its_own_part_of_a_file_or_fails() {
    let cluster = Cluster::builder().start();
    let run = |name: &str, first: &str, second: &str, redirection: &str| {
        let task = two_runs(&cluster, name, first, second);
        shell(&cluster, &format!("heddle run --retries 1 -- {task} {redirection}")).finish()
    };
    run("longer", "seq 50000; echo old", "seq 60000", "> out").succeeded();
    assert!(cluster.read("out") == numbers(60_000));
    cluster.write("out", "before\n");
    run("shorter", "seq 3", "seq 2", ">> out").succeeded();
    assert_eq!(cluster.read("out"), "before\n1\n2\n");
    run("silent", "seq 3", "true", "> out").succeeded();
    assert_eq!(cluster.read("out"), "");
    run("discarded", "echo old", "echo new", "> /dev/null").succeeded();

    assert_contains(
        run("piped", "echo old", "echo new", "| cat").failed(),
        &["task 0 ran again", "two runs"],
    );
    let path = cluster.path("shared");
    let first = format!("echo old; until grep -q old '{path}'; do sleep 0.1; done; echo other >> '{path}'");
    assert_contains(run("beside", &first, "echo new", ">> shared").failed(), &["two runs"]);
    assert_eq!(cluster.read("shared"), "old\nother\nnew\n");

    let task = two_runs(&cluster, "several", "echo one; printf tw", "echo one; printf two");
    let outcome = shell(&cluster, &format!("heddle run -n 2 --retries 1 -- {task} | cat")).finish();
    assert_eq!(sorted_lines(outcome.succeeded()), ["[0] one", "[0] two", "[1] one", "[1] two"]);
}

#[test]
fn a_log_that_is_rolled_while_it_is_followed_gives_each_line_once() {
    let cluster = Cluster::builder().start();
    let rename = "mv app.log.1 app.log.2; mv app.log app.log.1";
    let copy = "mv app.log.1 app.log.2; cp app.log app.log.1; : > app.log";
    // With the last one, the agent is away while the log is rolled.
    for (name, roll) in [("rename", rename), ("copy", copy), ("remove", "rm app.log"), ("restart", rename)] {
        let [first, second] = [1, 2].map(|step| cluster.gate(&format!("{name}{step}")));
        let script = format!(
            "cd $LOG_DIRS; seq 1 3 >> app.log; {first}; seq 4 5 >> app.log; ({roll}) 2> /dev/null; \
             seq 6 10 >> app.log; {second}; {roll}; seq 11 15 >> app.log"
        );
        let id = cluster.submit(&["--", "sh", "-c", &script]);
        let readers = [&["--task", "0"], &["--file", "app.log"]]
            .map(|selection| cluster.spawn(&[&["app", "logs", &id, "-f", "--raw"], &selection[..]].concat()));
        let wait_for_lines =
            |last| wait_until(name, || readers.iter().all(|it| it.stdout() == numbers(last)));
        wait_for_lines(3);
        if name == "restart" {
            kill(cluster.nodes()[0].pid);
        }
        cluster.write(&format!("{name}1"), "");
        if name == "restart" {
            cluster.up();
        }
        wait_for_lines(10);
        cluster.write(&format!("{name}2"), "");
        for reader in readers {
            assert_eq!(reader.finish().succeeded(), numbers(15), "{name}");
        }
    }
}

/// A node's kernel closes the connection of a reader that has paused for two minutes. A restart of the agent
/// does the same sooner.
#[test]
fn app_logs_resumes_after_its_connection_is_closed_during_a_pause() {
    let cluster = Cluster::builder().start();
    let id = cluster.submit(&["--", "seq", "8000000"]);
    cluster.heddle(&["app", "wait", &id]).succeeded();
    let reader =
        format!("read -r first; echo $first > begun; {}; cmp - <(seq 2 8000000)", cluster.gate("read"));
    let reader = shell(&cluster, &format!("heddle app logs {id} --raw | ({reader})"));
    wait_until("the first line", || cluster.read("begun") == "1\n");
    kill(cluster.nodes()[0].pid);
    cluster.up();
    cluster.write("read", "");
    reader.finish().succeeded();
}
