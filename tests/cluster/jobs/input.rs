//! `heddle run -i` and `-t`.

use std::fs::File;
use std::io::Write;

use model::calls::{GetNewApplication, SubmitApplication};
use model::exec::StandardInput;
use rustix::process::Signal;

use super::{newest, pid_in, shell, write_random};
use crate::harness::{
    Cluster, HEDDLE, Running, Terminal, assert_contains, files_under, is_alive, kill, signal,
};

#[test]
fn a_task_gets_all_of_standard_input_or_fails() {
    let cluster =
        &Cluster::builder().node_size(1024, 8).queues(&[("maximum-am-resource-percent", "1")]).start();
    write_random(cluster, "big", 12 << 20);
    shell(cluster, "cat big | heddle run -i -- cat | cmp - big").finish().succeeded();
    assert_eq!(shell(cluster, "heddle run -i -- head -n1 < <(yes)").finish().succeeded(), "y\n");
    let empty = cluster.heddle(&[
        "run",
        "-i",
        "--",
        "sh",
        "-c",
        "wc -c </dev/stdin; env | grep STANDARD_INPUT; echo e >&2",
    ]);
    assert_eq!(empty.succeeded(), "0\n");
    assert!(empty.stderr.starts_with("e\n"), "{empty}");

    assert_contains(cluster.heddle(&["run", "-i", "-n", "2", "--", "cat"]).failed(), &["one task"]);
    assert_eq!(cluster.heddle(&["run", "-i", "--detach", "--", "cat"]).code, 2);
    assert_contains(
        shell(cluster, "echo | heddle run -i --retries 1 -- cat").finish().failed(),
        &["--retries"],
    );

    a_file_is_read_again_for_a_retry(cluster);
    a_dead_caller_is_not_the_end_of_input(cluster);
    a_pipe_is_not_read_again(cluster);
}

fn a_file_is_read_again_for_a_retry(cluster: &Cluster) {
    let marker = cluster.path("tried");
    let task = format!("if [ -e {marker} ]; then cat; else head -c 2 >{marker}; exit 1; fi");
    cluster.write("lines", "header\nfirst\nsecond\n");
    let script = format!("(read -r header; heddle run -i --retries 1 -- sh -c '{task}') <lines");
    assert_eq!(shell(cluster, &script).finish().succeeded(), "first\nsecond\n");
}

/// Starts a job whose task has read one line from a pipe that stays open. Also returns that pipe and the task's pid.
fn start_reading(cluster: &Cluster, name: &str) -> (Running, File, u32) {
    shell(cluster, &format!("mkfifo {name}")).finish().succeeded();
    let path = cluster.path(name);
    let mut pipe = File::options().read(true).write(true).open(&path).unwrap();
    writeln!(pipe, "line").unwrap();
    let task = format!("trap \"\" HUP; read -r line; echo $$ >{path}.pid; cat; echo >{path}.end");
    let caller = shell(cluster, &format!("exec $0 run -i -- sh -c '{task}' <{name}"));
    (caller, pipe, pid_in(cluster, &format!("{name}.pid")))
}

fn a_dead_caller_is_not_the_end_of_input(cluster: &Cluster) {
    let (caller, _pipe, task) = start_reading(cluster, "cut");
    let id = newest(cluster);
    kill(caller.pid());
    cluster.heddle(&["app", "wait", &id]).failed();
    assert_contains(cluster.application(&id)["diagnostics"].as_str().unwrap(), &["lost the connection"]);
    assert!(cluster.read("cut.end").is_empty() && !is_alive(task));
}

/// The node evicts the task for a guaranteed one, so it runs again.
fn a_pipe_is_not_read_again(cluster: &Cluster) {
    let (caller, _pipe, _) = start_reading(cluster, "lost");
    let id = newest(cluster);
    cluster.heddle(&["task", "demote", &id, "0"]).succeeded();
    cluster.heddle(&["run", "--memory", "768m", "--", "true"]).succeeded();
    assert_contains(caller.finish().failed(), &["was killed", "cannot be read again"]);
    assert!(cluster.read("lost.end").is_empty());
}

#[test]
fn a_shell_on_the_cluster_lasts_as_long_as_its_user() {
    let cluster = &Cluster::builder().start();
    let bash = || {
        let mut terminal =
            Terminal::start(cluster.program(HEDDLE).args(["run", "-it", "--", "bash", "--norc"]));
        terminal.expect_shell();
        terminal
    };
    let mut terminal = bash();
    terminal
        .press("echo $TERM $(stty size) task-$HEDDLE_TASK_INDEX; sh -c 'echo began-$?; exec sleep 600'\r");
    terminal.expect("vt220 30 100 task-0");
    terminal.expect("began-0");
    terminal.press("\x03");
    terminal.expect("^C");
    terminal.press("seq 20000; exit 0\r");
    terminal.expect("19999\r\n20000\r\n");
    assert_eq!(terminal.finish(), 0);

    let mut terminal = bash();
    terminal.press("history -w && cp ~/.bash_history copy; exit\r");
    assert_eq!(terminal.finish(), 0);
    let results = files_under(cluster.path("bash-norc").as_ref());
    assert!(matches!(&results[..], [only] if only.ends_with("copy")), "{results:?}");

    for fatal in [Signal::TERM, Signal::HUP, Signal::KILL] {
        let mut terminal = bash();
        let id = newest(cluster);
        signal(terminal.pid(), fatal);
        if fatal != Signal::KILL {
            assert_eq!(terminal.finish(), 1);
        }
        cluster.heddle(&["app", "wait", &id]).failed();
    }

    // The first is likely to end before `heddle run` has attached, and the second cannot.
    assert_eq!(cluster.heddle(&["run", "-t", "--", "echo", "quick"]).succeeded(), "quick\r\n");
    assert_eq!(cluster.heddle(&["run", "-t", "--", "seq", "50000"]).succeeded().lines().count(), 50_000);
}

#[test]
#[ignore = "slow; tests/slow runs it"]
fn a_task_whose_input_never_comes_gives_its_container_up() {
    let cluster = Cluster::builder().start();
    let mut spec = job::Spec::new(am_client::Launch::exact(["cat"]));
    spec.input = StandardInput::Pipe;
    let id = cluster.call(&GetNewApplication {}).id;
    cluster.call(&SubmitApplication { submission: spec.submission(id, "abandoned").unwrap() });
    cluster.heddle(&["app", "wait", &id.to_string()]).failed();
    assert_contains(cluster.application(id)["diagnostics"].as_str().unwrap(), &["within a minute"]);
}
