//! A secure cluster of the last release is upgraded one daemon at a time, under a `heddle run` job and a Spark job.
//!
//! `tests/upgrade` builds that release, and names the folder with its programs in `HEDDLE_LAST_RELEASE`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use schema::Format;

use super::{backup_in_the_newest_format, folder_formats};
use crate::harness::{
    Cluster, HEDDLE, Java, Outcome, Running, assert_contains, files_under, is_alive, signal, wait_until,
};
use crate::spark::Spark;

const TASKS: usize = 4;
const NEWEST: u8 = Format::NEWEST.0;

#[derive(Clone, Copy, PartialEq)]
enum Release {
    Last,
    This,
}

use Release::{Last, This};

fn of_last_release(program: &str) -> PathBuf {
    Path::new(&std::env::var_os("HEDDLE_LAST_RELEASE").expect("run tests/upgrade")).join(program)
}

struct Site<'a> {
    cluster: &'a Cluster,
    /// What each daemon runs, by the name of its folder.
    releases: BTreeMap<&'static str, Release>,
}

impl Site<'_> {
    fn spawn(&self, release: Release, arguments: &[&str]) -> Running {
        let program = if release == Last { of_last_release("heddle") } else { HEDDLE.into() };
        Running::start(self.cluster.program(program).args(arguments))
    }

    #[track_caller]
    fn heddle(&self, release: Release, arguments: &[&str]) -> Outcome {
        self.spawn(release, arguments).finish()
    }

    fn find(&self, daemon: &str) -> crate::harness::Daemon {
        match daemon.strip_prefix("node") {
            Some(number) => self.cluster.nodes().remove(number.parse::<usize>().unwrap() - 1),
            None => self.cluster.managers().into_iter().find(|manager| manager.id == daemon).unwrap(),
        }
    }

    fn stop(&self, daemon: &str) {
        let pid = self.find(daemon).pid;
        signal(pid, Signal::TERM);
        wait_until("a daemon to stop", || !is_alive(pid));
    }

    fn replace(&mut self, daemon: &'static str, release: Release) {
        self.stop(daemon);
        self.heddle(release, &["up", "--dir", &self.cluster.dir]).succeeded();
        self.releases.insert(daemon, release);
    }

    /// Makes a manager the leader, and checks that both commands work and that `upgrade status` tells the truth.
    fn serve_under(&self, leader: &str) {
        wait_until("the manager to lead", || self.heddle(Last, &["member", "lead", leader]).code == 0);
        for release in [Last, This] {
            let job = self.heddle(release, &["run", "--file", "input", "--", "cat", "input"]);
            assert_eq!(job.succeeded(), "uploaded\n");
            for command in [&["status"][..], &["app", "list"], &["queue", "list"], &["token", "list"]] {
                self.heddle(release, command).succeeded();
            }
        }
        let status = self.cluster.json(&["upgrade", "status"]);
        let formats: BTreeMap<_, _> = (status["daemons"].as_array().unwrap().iter())
            .map(|daemon| (daemon["id"].as_str().unwrap().to_owned(), daemon["newest_format"].as_u64()))
            .collect();
        let expected = (self.releases.iter())
            .map(|(daemon, release)| {
                (self.find(daemon).id, Some(if *release == Last { 1 } else { NEWEST.into() }))
            })
            .collect();
        assert_eq!(formats, expected);
    }

    fn assert_finish_names(&self, daemons: &[&str]) {
        let outcome = self.heddle(This, &["upgrade", "finish"]);
        for daemon in self.releases.keys() {
            let is_named = outcome.failed().contains(&format!(" {} runs 0.1.0", self.find(daemon).id));
            assert_eq!(is_named, daemons.contains(daemon), "{daemon}: {outcome}");
        }
    }

    /// The last release's program refuses the daemon's folders, says why, and changes no byte.
    fn assert_last_release_refuses(&self, daemon: &str, folder: &str) {
        self.stop(daemon);
        let folder = Path::new(&self.cluster.dir).join(folder);
        let contents =
            || Vec::from_iter(files_under(&folder).into_iter().map(|file| (fs::read(&file).ok(), file)));
        let before = contents();
        let outcome = self.heddle(Last, &["up", "--dir", &self.cluster.dir]);
        assert_contains(outcome.failed(), &[&format!("format {NEWEST}"), "newer"]);
        assert!(contents() == before, "{} has changed", folder.display());
        self.cluster.up();
    }
}

/// Each task notes that it ran, and prints numbered lines until the gate opens.
fn counting_script(cluster: &Cluster) -> String {
    let runs = cluster.path("runs");
    let gate = cluster.path("gate");
    format!(
        "echo $HEDDLE_TASK_INDEX >> '{runs}'; n=0
         until [ -e '{gate}' ]; do n=$((n + 1)); echo $n; sleep 0.2; done; echo last of $n"
    )
}

/// Each line starts with its task and then `label`, in brackets.
#[track_caller]
fn assert_whole(output: &str, label: &str) {
    for task in 0..TASKS {
        let prefix = format!("[{task}{label}] ");
        let mut lines: Vec<_> = output.lines().filter_map(|line| line.strip_prefix(&prefix)).collect();
        let count: usize = lines.pop().unwrap().strip_prefix("last of ").unwrap().parse().unwrap();
        assert_eq!(lines, Vec::from_iter((1..=count).map(|number| number.to_string())), "task {task}");
    }
}

#[test]
#[ignore = "it needs the last release's programs, so tests/upgrade runs it"]
fn a_running_cluster_goes_from_the_last_release_to_this_one() {
    let java = Java::take_turn();
    let builder = java.cluster().program(of_last_release("heddle")).secure().steady_managers().nodes(2);
    let builder = builder.node_size(8192, 16).set("yarn.nodemanager.recovery.supervised", true);
    let builder =
        builder.set("heddle.rm.snapshot.after-entries", 40).set("heddle.rm.snapshot.keep-entries", 0);
    let cluster = builder.start();
    cluster.write("input", "uploaded\n");
    let token = cluster.path("user.token");
    let spark = Spark::on(cluster, java, &token);
    let cluster = &spark.cluster;
    let mut site =
        Site { cluster, releases: ["rm1", "rm2", "rm3", "node1", "node2"].map(|id| (id, Last)).into() };

    // What the last release stores, and the jobs that it starts.
    site.heddle(Last, &["token", "create", "--out", &token]).succeeded();
    let ended = site.heddle(Last, &["run", "--detach", "--", "echo", "stored"]).succeeded().trim().to_owned();
    site.heddle(Last, &["app", "wait", &ended]).succeeded();
    site.heddle(Last, &["backup", "last.backup"]).succeeded();
    let script = counting_script(cluster);
    let job =
        site.spawn(Last, &["run", "--name", "counting", "-n", &TASKS.to_string(), "--", "sh", "-c", &script]);
    wait_until("every task to start", || cluster.read("runs").lines().count() == TASKS);
    let list = cluster.json(&["app", "list"]);
    let counting = list.as_array().unwrap().iter().find(|application| application["name"] == "counting");
    let counting = counting.unwrap()["id"].as_str().unwrap();
    let follower = site.spawn(This, &["app", "logs", "-f", counting]);
    let spark_job = spark.submit_and_hold("cluster");

    site.replace("rm1", This);
    site.serve_under("rm1");
    site.replace("node1", This);
    site.serve_under("rm2");
    site.assert_finish_names(&["rm2", "rm3", "node2"]);
    site.replace("rm2", This);
    site.serve_under("rm2");

    // The way back, for a manager that has led and an agent that has run tasks.
    site.replace("rm1", Last);
    site.replace("node1", Last);
    site.serve_under("rm1");
    for daemon in ["rm3", "rm1", "node2"] {
        site.replace(daemon, This);
    }
    site.serve_under("rm3");
    site.assert_finish_names(&["node1"]);
    site.replace("node1", This);
    assert_eq!(folder_formats(cluster), [1; 5]);
    for command in [&["task", "exec", counting, "0", "--", "true"][..], &["run", "-i", "--", "true"]] {
        assert_contains(cluster.heddle(command).failed(), &["heddle upgrade finish"]);
    }
    site.stop("rm2");
    assert_contains(cluster.heddle(&["upgrade", "finish"]).failed(), &["manager rm2 does not answer"]);
    cluster.up();

    let newest = backup_in_the_newest_format(cluster);
    let restore = |backup: &str| cluster.heddle(&["restore", "--force", backup]);
    assert_contains(restore(&newest).failed(), &["heddle upgrade finish"]);
    cluster.heddle(&["upgrade", "finish"]).succeeded();
    wait_until("every folder to be raised", || folder_formats(cluster) == [NEWEST; 5]);
    site.serve_under("rm1");
    wait_until("each node to have a certificate of its own", || {
        let certificates = cluster.json(&["cert", "list"]);
        certificates.as_array().unwrap().iter().filter(|certificate| certificate["state"] == "valid").count()
            == 2
    });
    site.assert_last_release_refuses("rm2", "managers/rm2");
    site.assert_last_release_refuses("node2", "nodes/node2/state");

    // The keepers and masters that the last release started have carried on.
    assert_eq!(cluster.json(&["task", "list", counting]).as_array().unwrap().len(), TASKS);
    assert_contains(
        cluster.heddle(&["task", "exec", counting, "0", "--", "true"]).failed(),
        &["an earlier release"],
    );
    cluster.write("gate", "");
    assert_whole(job.finish().succeeded(), "");
    assert_whole(follower.finish().succeeded(), " stdout");
    assert_whole(cluster.heddle(&["app", "logs", counting]).succeeded(), " stdout");
    let mut runs: Vec<usize> = cluster.read("runs").lines().map(|task| task.parse().unwrap()).collect();
    runs.sort_unstable();
    assert_eq!(runs, Vec::from_iter(0..TASKS));
    assert_eq!(cluster.application(counting)["attempt"], 1);
    spark.resume("cluster", spark_job);
    assert_contains(cluster.heddle(&["app", "logs", &ended]).succeeded(), &["stored"]);

    // The release's example, as it built it and as this release's library does.
    for example in [of_last_release("hello"), Path::new(HEDDLE).with_file_name("examples/released_hello")] {
        assert_contains(Outcome::of(&mut cluster.program(example)).succeeded(), &["SUCCEEDED"]);
    }

    restore("last.backup").succeeded();
    assert_eq!(cluster.application(&ended)["final_status"], "SUCCEEDED");
    restore(&newest).succeeded();
}
