//! `heddle run` with no cluster.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use rustix::process::Signal;

use super::sorted_lines;
use crate::harness::{HEDDLE, Outcome, Sandbox, assert_contains, kill, signal, wait_until};

const NOBODY: u32 = 65534;
const PRINT_INDEX: [&str; 7] = ["run", "-n", "3", "--", "sh", "-c", "echo $HEDDLE_TASK_INDEX"];

/// The files and the processes that mention the sandbox's folder for temporary files.
fn leftovers(sandbox: &Sandbox) -> Vec<String> {
    let tmp = sandbox.path("tmp");
    let files = fs::read_dir(&tmp).unwrap().flatten().map(|entry| entry.path().display().to_string());
    let processes = fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| {
        let read = |name| {
            String::from_utf8_lossy(&fs::read(entry.path().join(name)).unwrap_or_default()).into_owned()
        };
        read("environ").contains(&tmp).then(|| read("cmdline"))
    });
    files.chain(processes).collect()
}

#[test]
fn a_job_runs_on_a_temporary_cluster_and_leaves_nothing() {
    let sandbox = Sandbox::default();
    let outcome = sandbox.heddle(&PRINT_INDEX);
    assert_eq!(sorted_lines(outcome.succeeded()), ["[0] 0", "[1] 1", "[2] 2"]);
    assert_contains(&outcome.stderr, &["All 3 tasks succeeded", "PEAK MEMORY"]);
    assert_eq!(leftovers(&sandbox), [""; 0]);
}

#[test]
fn a_user_who_is_not_root_can_run_a_job() {
    let sandbox = Sandbox::default();
    // The build folder may be closed to other users.
    let program = sandbox.path("heddle");
    fs::hard_link(HEDDLE, &program).or_else(|_| fs::copy(HEDDLE, &program).map(drop)).unwrap();
    for folder in ["", "tmp"] {
        fs::set_permissions(sandbox.path(folder), Permissions::from_mode(0o777)).unwrap();
    }
    let mut command = sandbox.program(program);
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let outcome = Outcome::of(command.args(PRINT_INDEX));
    assert_eq!(sorted_lines(outcome.succeeded()), ["[0] 0", "[1] 1", "[2] 2"]);
    assert_eq!(leftovers(&sandbox), [""; 0]);
}

#[test]
fn the_temporary_cluster_goes_however_the_command_ends() {
    for end in [|pid| signal(pid, Signal::INT), kill] {
        let sandbox = Sandbox::default();
        let job = sandbox.spawn(&["run", "--", "sh", "-c", "echo started; sleep 1000"]);
        wait_until("the task's output", || job.stdout() == "started\n");
        end(job.pid());
        assert_ne!(job.finish().code, 0);
        wait_until("the cluster to be removed", || leftovers(&sandbox).is_empty());
    }
}

#[test]
fn what_cannot_work_is_refused_before_a_cluster_starts() {
    let sandbox = Sandbox::default();
    assert_contains(sandbox.heddle(&["run", "--detach", "--", "true"]).failed(), &["heddle up"]);
    assert_contains(sandbox.heddle(&["run", "--file", "absent.txt", "--", "true"]).failed(), &["absent.txt"]);
    assert_contains(sandbox.heddle(&["run", "--env", "UNSET_NAME", "--", "true"]).failed(), &["UNSET_NAME"]);
    for flags in [&["-n", "0"][..], &["--memory", "2g..1g"], &["--env", "=1"], &["--gang", "--opportunistic"]]
    {
        assert_eq!(sandbox.heddle(&[&["run"], flags, &["--", "true"]].concat()).code, 2, "{flags:?}");
    }
}
