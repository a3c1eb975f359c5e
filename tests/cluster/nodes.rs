//! Node agents under a real resource manager. Their other tests are in `nm-agent/tests`.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use config::Configuration;
use model::calls::{GetContainerStatuses, GetNodes, StartContainers, StopContainers};
use model::records::{
    ExitStatus, Grant, LaunchContext, LocalResource, LocalResourceKind, MEMORY_CEILING_VARIABLE, ResourceUrl,
    Visibility,
};
use rustix::fs::{CWD, Mode, OFlags, mkfifoat, open};

use crate::harness::{
    Cluster, Master, Sandbox, assert_contains, block_on, is_alive, kill, wait_for, wait_until,
};

fn start(master: &Master, grant: &Grant, launch: LaunchContext) {
    let request = StartContainers { starts: vec![(grant.token.clone(), launch)] };
    assert_eq!(block_on(master.node(&grant.container.node).call(&request)).unwrap().outcomes.failed, []);
}

fn command(text: &str) -> LaunchContext {
    LaunchContext { commands: vec![text.to_owned()], ..LaunchContext::default() }
}

#[test]
fn a_job_goes_on_through_the_death_of_its_agent_with_every_exit_code_right() {
    let cluster = Cluster::builder().start();
    let script = format!(
        "i=$HEDDLE_TASK_INDEX; echo $$ >> {}$i; if [ $i -lt 2 ]; then {}; else {}; fi; exit $((i % 2 * (10 + i)))",
        cluster.path("pid"),
        cluster.gate("away"),
        cluster.gate("back")
    );
    let job = cluster.spawn(&["run", "-n", "4", "--retries", "0", "--", "sh", "-c", &script]);
    let pid_of = |task| cluster.read(&format!("pid{task}")).strip_suffix('\n')?.parse::<u32>().ok();
    let pids = [0, 1, 2, 3].map(|task| wait_for("a task", || pid_of(task)));

    kill(cluster.nodes()[0].pid);
    cluster.write("away", "");
    wait_until("two tasks to end", || !is_alive(pids[0]) && !is_alive(pids[1]));
    cluster.up();
    assert!(is_alive(pids[2]) && is_alive(pids[3]));
    cluster.write("back", "");

    let outcome = job.finish();
    assert_contains(outcome.failed(), &["exit code 11", "exit code 13"]);
    assert_eq!([0, 1, 2, 3].map(pid_of), pids.map(Some), "no task ran twice");
}

const HEARTBEAT_INTERVAL: &str = "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms";

/// Waits until the leader has heard five more heartbeats from the cluster's only node.
#[track_caller]
fn assert_heartbeats_continue(cluster: &Cluster) {
    let mut times_heard = BTreeSet::new();
    wait_until("heartbeats", || {
        times_heard.insert(cluster.call(&GetNodes { states: [].into() })[0].last_heard);
        times_heard.len() > 5
    });
}

/// A launch that needs a file from this server.
fn needing_file(server: &TcpListener, path: &str) -> LaunchContext {
    let url = ResourceUrl {
        scheme: "http".to_owned(),
        host: Some("127.0.0.1".to_owned()),
        port: Some(server.local_addr().unwrap().port()),
        path: path.to_owned(),
    };
    let resource = LocalResource {
        url,
        kind: LocalResourceKind::File,
        visibility: Visibility::Application,
        size: 0,
        modified: 0,
        pattern: None,
    };
    LaunchContext { resources: [("data".to_owned(), resource)].into(), ..command("true") }
}

#[test]
fn ff_12_a_stalled_file_server_holds_up_neither_other_containers_nor_heartbeats() {
    // The fetch outlasts the test, so everything below happens while it is stalled.
    let cluster = Cluster::builder()
        .set(HEARTBEAT_INTERVAL, 100)
        .set("heddle.nm.localization.timeout-ms", 3_600_000)
        .start();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let mut master = Master::register(&cluster, "default");
    let [stalled, free] = master.obtain(2, 128).try_into().unwrap();
    start(&master, &stalled, needing_file(&server, "/first.dat"));
    let _unanswered = wait_for("the node's request", || server.accept().ok());

    master.launch(&free, "true");
    assert_eq!(master.completion_of(free.container.id).exit, ExitStatus::SUCCESS);
    assert_heartbeats_continue(&cluster);
    let stop = StopContainers { ids: vec![stalled.container.id] };
    block_on(master.node(&stalled.container.node).call(&stop)).unwrap();
    assert_eq!(master.completion_of(stalled.container.id).exit, ExitStatus::KILLED_BY_MASTER);
}

#[test]
fn ff_12_a_fetch_that_is_left_stalled_times_out_and_names_its_file() {
    let cluster = Cluster::builder().set("heddle.nm.localization.timeout-ms", 500).start();
    // The kernel accepts connections for it, and nothing ever answers.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut master = Master::register(&cluster, "default");
    let grant = master.obtain(1, 128).remove(0);
    start(&master, &grant, needing_file(&server, "/first.dat"));
    assert_contains(&master.completion_of(grant.container.id).diagnostics, &["/first.dat", "timed out"]);
    assert_eq!(cluster.nodes()[0].status["state"], "RUNNING");
}

/// Makes a named pipe and fills it, so that whoever writes to the path blocks until the returned file is read.
fn full_pipe_at(path: &str) -> File {
    mkfifoat(CWD, path, Mode::RWXU).unwrap();
    let mut pipe =
        File::from(open(path, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).unwrap());
    loop {
        if let Err(error) = pipe.write(&[0; 4096]) {
            assert_eq!(error.kind(), ErrorKind::WouldBlock);
            return pipe;
        }
    }
}

#[test]
fn ff_12_a_stalled_write_of_the_agents_journal_does_not_hold_up_heartbeats() {
    let cluster = Cluster::builder()
        .set(HEARTBEAT_INTERVAL, 100)
        .set("yarn.nodemanager.disk-health-checker.interval-ms", 100)
        .start();
    let agent = cluster.nodes().remove(0);
    let mut master = Master::register(&cluster, "default");
    let grant = master.obtain(1, 128).remove(0);
    let pid = master.launch_gated(&cluster, &grant, "gate");

    // An agent that finds its journal gone writes it again, by way of `journal.new`.
    let journal = format!("{}/nodes/node1/state/journal", cluster.dir);
    let draft = format!("{journal}.new");
    let mut pipe = full_pipe_at(&draft);
    fs::remove_file(&journal).unwrap();
    let is_agent_writing = || {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", agent.pid)).unwrap().flatten();
        descriptors
            .filter_map(|entry| fs::read_link(entry.path()).ok())
            .any(|file| file.ends_with("state/journal.new"))
    };
    wait_until("the agent to write its journal", is_agent_writing);
    assert_heartbeats_continue(&cluster);
    assert!(is_agent_writing() && is_alive(pid));

    fs::remove_file(draft).unwrap();
    wait_until("a new journal", || {
        let _ = pipe.read(&mut [0; 65_536]);
        fs::exists(&journal).unwrap()
    });
    cluster.write("gate", "");
    assert_eq!(master.completion_of(grant.container.id).exit, ExitStatus::SUCCESS);
}

#[test]
fn ff_14_a_task_is_killed_for_real_memory_and_not_for_address_space() {
    for enforcement in ["auto", "watch"] {
        let cluster = Cluster::builder().set("heddle.nm.enforcement", enforcement).start();
        let run = |program| {
            cluster.heddle(&["run", "--memory", "256m", "--retries", "0", "--", "python3", "-c", program])
        };
        run("import mmap, time; a = mmap.mmap(-1, 1126 << 20); b = b'x' * (88 << 20); time.sleep(0.5)")
            .succeeded();
        let killed = run("import time; a = b'x' * (400 << 20); time.sleep(600)");
        assert_contains(killed.failed(), &["-104", "peak ", "limit 256 MiB", "--memory 512m"]);

        let shown = cluster.heddle(&["node", "show", &cluster.nodes()[0].id]).stdout;
        assert!(
            shown.contains("watching the real memory")
                || (enforcement == "auto" && shown.contains("cgroup v"))
        );
    }
}

#[test]
fn an_unhealthy_node_loses_its_containers_and_comes_back_when_its_script_passes() {
    let files = Sandbox::default();
    let script = files.write("check", format!("#!/bin/sh\ncat '{}' 2>/dev/null\n", files.path("verdict")));
    fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
    let cluster = Cluster::builder()
        .set("yarn.nodemanager.health-checker.script.path", script)
        .set("yarn.nodemanager.health-checker.interval-ms", 50)
        .start();
    let mut master = Master::register(&cluster, "default");
    let grant = master.obtain(1, 128).remove(0);
    let pid = master.launch_gated(&cluster, &grant, "never");

    files.write("verdict", "ERROR the fan has stopped\n");
    assert_eq!(master.completion_of(grant.container.id).exit, ExitStatus::ABORTED);
    let shown = cluster.heddle(&["node", "show", &grant.container.node.to_string()]).stdout;
    assert_contains(&shown, &["UNHEALTHY", "the fan has stopped"]);
    wait_until("the container's process to end", || !is_alive(pid));
    files.write("verdict", "");
    cluster.heddle(&["run", "--", "true"]).succeeded();
}

#[test]
fn down_ends_a_frozen_container_whose_agent_is_dead() {
    let cluster = Cluster::builder().start();
    let mut master = Master::register(&cluster, "default");
    let grant = master.obtain(1, 128).remove(0);
    let program = "import time; a = bytearray(1) * (300 << 20); time.sleep(600)";
    let mut launch = command(&format!("echo $$ > '{}'; python3 -c '{program}'", cluster.path("pid")));
    launch.environment.insert(MEMORY_CEILING_VARIABLE.to_owned(), "1024".to_owned());
    start(&master, &grant, launch);
    let node = master.node(&grant.container.node);
    let request = GetContainerStatuses { ids: vec![grant.container.id] };
    wait_until("the container to be held", || {
        block_on(node.call(&request)).unwrap().succeeded[0].memory.is_some_and(|memory| memory.held_at_limit)
    });

    kill(cluster.nodes()[0].pid);
    cluster.down();
    assert!(!is_alive(cluster.read("pid").trim().parse().unwrap()));
}

#[test]
fn a_job_can_replace_the_spark_address_of_a_local_cluster_also_in_a_folder_of_the_last_release() {
    let cluster = Cluster::builder().start();
    let assert_addresses = || {
        let print = ["--", "printenv", "SPARK_LOCAL_IP"];
        assert_eq!(cluster.heddle(&[&["run"], &print[..]].concat()).succeeded(), "127.0.0.1\n");
        let own = ["run", "--env", "SPARK_LOCAL_IP=127.0.0.9"];
        assert_eq!(cluster.heddle(&[own, print].concat()).succeeded(), "127.0.0.9\n");
    };
    assert_addresses();

    cluster.down();
    let site = format!("{}/yarn-site.xml", cluster.conf());
    let mut keys = Configuration::default();
    keys.load_file(site.as_ref()).unwrap();
    keys.remove("yarn.nodemanager.env-whitelist");
    keys.set("yarn.nodemanager.admin-env", "SPARK_LOCAL_IP=127.0.0.1");
    fs::write(site, keys.to_xml()).unwrap();
    cluster.up();
    assert_addresses();
}
