//! Tasks that change while they run: by hand, with their memory use, and as room appears.

use std::fs;

use rustix::process::Signal;
use tempfile::TempDir;

use super::{kernel, pid_in, task_when};
use crate::harness::{
    Cluster, Outcome, Running, assert_contains, built_programs, is_alive, signal, wait_until,
};

const MASTER_MB: i64 = 128;
const NODE_MB: u32 = 4096;

/// A cluster whose daemons are `rm-node` and `nm-agent`, in a folder with `am-client` and no `heddle`.
struct Separate {
    // This field is first, so that the cluster is stopped before its programs are removed.
    daemons: Vec<Running>,
    cluster: Cluster,
    programs: TempDir,
}

impl Separate {
    fn start(managers: u16) -> Self {
        let built = built_programs();
        let programs = TempDir::new_in(built).unwrap();
        for name in ["rm-node", "nm-agent", "am-client"] {
            fs::hard_link(built.join(name), programs.path().join(name)).unwrap();
        }
        // `heddle up` writes the configuration, and shows which arguments each daemon needs.
        let cluster = Cluster::builder().managers(managers).node_size(NODE_MB, 32).start();
        let command_lines: Vec<_> = [cluster.managers(), cluster.nodes()]
            .concat()
            .iter()
            .map(|daemon| fs::read_to_string(format!("/proc/{}/cmdline", daemon.pid)).unwrap())
            .collect();
        cluster.down();
        let start = |command_line: &String| {
            let words: Vec<_> = command_line.split_terminator('\0').collect();
            let program = programs.path().join(if words[1] == "rm" { "rm-node" } else { "nm-agent" });
            Running::start(cluster.program(program).args(&words[2..]))
        };
        let daemons = command_lines.iter().map(start).collect();
        wait_until("the node", || cluster.status()["nodes"][0]["state"] == "RUNNING");
        Self { daemons, cluster, programs }
    }
}

impl Drop for Separate {
    /// An agent that is asked to stop also removes its cgroups.
    fn drop(&mut self) {
        if let Some(agent) = self.daemons.pop_if(|agent| !agent.has_ended() && !std::thread::panicking()) {
            signal(agent.pid(), Signal::TERM);
            agent.finish();
        }
    }
}

fn change_one_task(cluster: &Cluster, mut between_steps: impl FnMut()) {
    let script = format!("echo $$ >> '{}'; {}", cluster.path("pid"), cluster.gate("go"));
    let id = &cluster.submit(&["--memory", "256m", "--", "sh", "-c", &script]);
    let pid = pid_in(cluster, "pid");
    let has_cgroups = kernel::has_cgroups(cluster);
    let weight = has_cgroups.then(|| kernel::cpu_weight(pid));
    for (order, memory_mb, is_guaranteed) in [
        (&["resize", id, "0", "--memory", "1g"][..], 1024, true),
        (&["resize", id, "0", "--memory", "512m"], 512, true),
        (&["demote", id, "0"], 512, false),
        (&["promote", id, "0"], 512, true),
    ] {
        between_steps();
        cluster.heddle(&[&["task"], order].concat()).succeeded();
        if let Some(weight) = weight {
            assert_eq!(kernel::memory_limit_mb(pid), memory_mb, "{order:?}");
            let now = kernel::cpu_weight(pid);
            assert!(if is_guaranteed { now == weight } else { now <= 2 }, "weight {now} after {order:?}");
        }
        assert!(is_alive(pid) && pid_in(cluster, "pid") == pid);
        assert_eq!(
            cluster.queue_use("default").memory_mb,
            MASTER_MB + if is_guaranteed { memory_mb } else { 0 },
            "{order:?}"
        );
    }
    cluster.write("go", "");
    cluster.heddle(&["app", "wait", id]).succeeded();
}

#[test]
fn a_running_task_is_resized_demoted_and_promoted_by_the_separate_programs() {
    change_one_task(&Separate::start(1).cluster, || {});
}

#[test]
fn the_same_changes_work_with_the_leader_killed_between_them() {
    let mut separate = Separate::start(3);
    let cluster = &separate.cluster;
    let daemons = &mut separate.daemons;
    let program = separate.programs.path().join("rm-node");
    change_one_task(cluster, || {
        wait_until("all managers", || cluster.managers().len() == 3);
        let id = cluster.kill_leader().id;
        daemons.insert(
            0,
            Running::start(cluster.program(&program).args(["--conf", &cluster.conf(), "--id", &id])),
        );
    });
}

#[test]
fn a_change_that_cannot_be_made_says_why() {
    // The queue is what lacks room. On a full node the second task would evict the first once that is demoted.
    let queues = [
        ("root.queues", "default,other"),
        ("root.default.capacity", "50"),
        ("root.default.maximum-capacity", "50"),
        ("root.other.capacity", "50"),
    ];
    let builder = Cluster::builder().node_size(2048, 16).queues(&queues);
    let cluster = builder.set("yarn.scheduler.maximum-allocation-mb", 1024).start();
    let id = &cluster.submit(&["-n", "2", "--memory", "512m", "--", "sleep", "1000"]);
    task_when(&cluster, id, 0, |task| task["state"] == "RUNNING");
    assert_contains(cluster.heddle(&["task", "list", id]).succeeded(), &["RUNNING", "GUARANTEED", "WAITING"]);
    for (order, why) in [
        (&["promote", id, "2"][..], "there is no task 2"),
        (&["demote", id, "1"], "waits for a container"),
        (&["resize", id, "0", "--memory", "2g"], "more than its queue allows"),
        (&["resize", id, "0", "--memory", "128m", "--vcores", "2"], "both grows and shrinks"),
        (&["resize", id, "0", "--memory", "1g", "--timeout", "300ms"], "still waits for room"),
    ] {
        assert_contains(cluster.heddle(&[&["task"], order].concat()).failed(), &[why]);
    }
    // Asking for the present size cancels the increase.
    cluster.heddle(&["task", "resize", id, "0", "--memory", "512m"]).succeeded();
    // A demotion cancels it too.
    let resize = ["task", "resize", id, "0", "--memory", "896m", "--vcores", "8", "--timeout", "300ms"];
    cluster.heddle(&resize).failed();
    assert_contains(
        cluster.heddle(&["task", "demote", id, "0"]).succeeded(),
        &["OPPORTUNISTIC with 512 MiB"],
    );
    cluster.heddle(&["app", "kill", id]).succeeded();
    assert_contains(cluster.heddle(&["task", "list", id]).succeeded(), &["KILLED"]);
    assert_contains(cluster.heddle(&["task", "promote", id, "0"]).failed(), &["has ended"]);
}

/// Shell text that touches this much memory at once, and holds it while `then` runs.
fn holding(size: &str, then: &str) -> String {
    format!(
        "dd if=/dev/zero bs={size} count=1 iflag=fullblock 2>/dev/null | {{ head -c 1 >/dev/null; {then}; }}"
    )
}

fn run_script(cluster: &Cluster, flags: &[&str], script: &str) -> Outcome {
    cluster.heddle(&[&["run"], flags, &["--", "sh", "-c", script]].concat())
}

#[test]
fn a_task_that_touches_a_gibibyte_needs_a_range_that_holds_it() {
    let cluster = Cluster::builder().start();
    assert_eq!(
        run_script(&cluster, &["--memory", "128m..2g"], &holding("1G", "echo held")).succeeded(),
        "held\n"
    );
    for (memory, limit) in [("128m", "128 MiB"), ("128m..512m", "512 MiB")] {
        let outcome = run_script(&cluster, &["--memory", memory], &holding("1G", "sleep 1000"));
        assert_contains(outcome.failed(), &["exit code -104", "peak", limit, "--memory"]);
        assert_eq!(outcome.stderr.contains("--memory 128m..4g"), memory == "128m");
    }
}

#[test]
fn an_elastic_task_shrinks_when_it_gives_memory_back() {
    let cluster = Cluster::builder().start();
    let script = holding("300M", &cluster.gate("free")) + "; sleep 1000";
    let id = &cluster.submit(&["--memory", "128m..2g", "--", "sh", "-c", &script]);
    let grown = task_when(&cluster, id, 0, |task| task["memory_mb"].as_u64() > Some(300));
    cluster.write("free", "");
    assert_eq!(task_when(&cluster, id, 0, |task| task["memory_mb"] == 128)["container"], grown["container"]);
}

#[test]
fn elastic_tasks_that_cannot_all_grow_take_turns() {
    let cluster = Cluster::builder().node_size(640, 8).start();
    let outcome = run_script(&cluster, &["-n", "4", "--memory", "128m..512m"], &holding("200M", "echo done"));
    assert_eq!(outcome.succeeded().lines().count(), 4);
}

#[test]
fn a_task_that_waits_for_its_promotion_grows_in_place() {
    let queues = [
        ("root.queues", "default,other"),
        ("root.default.capacity", "25"),
        ("root.default.maximum-capacity", "25"),
        ("root.other.capacity", "75"),
    ];
    let cluster = Cluster::builder().node_size(2048, 32).queues(&queues).start();
    let script = format!("{}; {}", cluster.gate("grow"), holding("520M", "sleep 1000"));
    let id = &cluster.submit(&["--opportunistic", "--memory", "512m..1g", "--", "sh", "-c", &script]);
    let first = task_when(&cluster, id, 0, |task| task["waits_for"] == "guaranteed room");
    cluster.write("grow", "");
    let grown = task_when(&cluster, id, 0, |task| task["memory_mb"].as_u64() > Some(512));
    assert_eq!(grown["container"], first["container"]);
    let resized = cluster.heddle(&["task", "resize", id, "0", "--memory", "1500m"]);
    assert_contains(resized.succeeded(), &["OPPORTUNISTIC with 1.5 GiB"]);
    task_when(&cluster, id, 0, |task| task["waits_for"] == "guaranteed room");
}

#[test]
fn a_job_whose_tasks_outgrow_every_node_ends() {
    let cluster = Cluster::builder().node_size(384, 8).start();
    // That is below the largest size for a task, and more than the node has beside the job's AM.
    let script = holding("300M", "sleep 1000");
    let outcome = run_script(&cluster, &["-n", "2", "--memory", "128m..2g"], &script);
    assert_contains(outcome.failed(), &["outgrown", "can never fit"]);
}
