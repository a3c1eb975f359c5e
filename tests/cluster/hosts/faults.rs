//! Three managers and three nodes that share no file, through the faults and chores of a cluster's life.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use serde_json::Value;

use super::site::{NODES, Site};
use crate::harness::{assert_contains, wait_for, wait_until};

const TASKS: usize = 3;
/// Each task adds a line to this file on its node.
const STARTS: &str = "/tmp/starts";

#[test]
fn a_cluster_from_init_keeps_its_promises_through_faults_and_upkeep() {
    let Some(site) = &Site::install() else { return };
    for daemon in &["n1", "rm3", "n2", "rm1", "n3", "rm2"] {
        site.start(daemon);
    }
    site.settle();
    site.admit_user();

    let jobs = Jobs { site, ids: Mutex::default() };
    let held = Held::start(site);
    thread::scope(|scope| {
        // Each message allows one more job, which bounds the load on a slow machine.
        let (more, allowed) = sync_channel(2);
        scope.spawn(|| {
            for () in allowed {
                jobs.finish(&jobs.submit());
            }
        });
        let stream = Stream { jobs: &jobs, more };
        managers_fail(site, &stream);
        nodes_fail(site, &stream);
        a_manager_is_replaced(site, &stream);
        all_restart_in_turn(site, &stream);
    });
    held.finish(&[]);
    jobs.assert_each_task_ran_once();

    a_lost_node_returns(site);
    every_disk_is_lost_and_a_backup_restored(site, &jobs);
}

/// Ann's jobs, in the order of their numbers.
struct Jobs<'a> {
    site: &'a Site,
    ids: Mutex<Vec<String>>,
}

impl Jobs<'_> {
    /// The job's file is gone from the desk as soon as the job has been taken.
    fn submit(&self) -> String {
        let number = {
            let mut ids = self.ids.lock().unwrap();
            ids.push(String::new());
            ids.len() - 1
        };
        let desk = self.site.desk();
        let file = format!("/tmp/input-{number}");
        desk.write(&file, &number.to_string());
        let script = format!("echo $(cat input-*) $HEDDLE_TASK_INDEX $(id -un) | tee -a {STARTS}; sleep 0.2");
        let tasks = TASKS.to_string();
        let run = ["run", "--detach", "-n", &tasks, "--file", &file, "--", "sh", "-c", &script];
        let id = self.site.user(&run).succeeded().trim().to_owned();
        std::fs::remove_file(desk.path(&file)).unwrap();
        self.ids.lock().unwrap()[number].clone_from(&id);
        id
    }

    fn finish(&self, id: &str) {
        self.site.user(&["app", "wait", id]).succeeded();
    }

    fn assert_each_task_ran_once(&self) {
        let site = self.site;
        let ids = self.ids.lock().unwrap();
        println!("{} jobs of {TASKS} tasks", ids.len());
        for id in ids.iter() {
            self.finish(id);
        }
        let lines_of = |number| (0..TASKS).map(move |task| format!("{number} {task} ann"));
        let starts = NODES.map(|node| site.host(node).read(STARTS)).concat();
        assert_eq!(sorted(starts.lines()), sorted((0..ids.len()).flat_map(lines_of)));
        for (number, id) in ids.iter().enumerate() {
            let logs = site.user(&["app", "logs", id, "--file", "stdout", "--raw"]);
            assert_eq!(sorted(logs.succeeded().lines()), sorted(lines_of(number)), "{id}");
        }
        let mut ends = site.list("app list");
        ends.retain(|end| end["name"] != "held");
        assert_eq!(sorted(ends.iter().map(|end| end["id"].as_str().unwrap())), sorted(ids.iter()));
        assert!(ends.iter().all(|end| end["final_status"] == "SUCCEEDED" && end["attempt"] == 1), "{ends:?}");
    }
}

fn sorted(lines: impl Iterator<Item = impl ToString>) -> Vec<String> {
    let mut lines: Vec<_> = lines.map(|line| line.to_string()).collect();
    lines.sort();
    lines
}

struct Stream<'a> {
    jobs: &'a Jobs<'a>,
    more: SyncSender<()>,
}

impl Stream<'_> {
    /// Starts jobs that are still under way during the test's next step. One of them has already been accepted.
    fn load(&self) {
        while self.more.try_send(()).is_ok() {}
        self.jobs.submit();
    }

    /// A whole job runs during the fault.
    fn flows_despite(&self, fault: impl FnOnce(), repair: impl FnOnce()) {
        self.load();
        fault();
        self.jobs.finish(&self.jobs.submit());
        repair();
        self.jobs.site.settle();
    }
}

fn managers_fail(site: &Site, stream: &Stream) {
    let leader = &site.leader();
    stream.flows_despite(|| drop(site.stop(leader, "KILL")), || site.start(leader));

    // Clients and masters find this one first in their configuration.
    site.admin("member lead rm1").succeeded();
    stream.flows_despite(|| site.signal("rm1", "STOP"), || site.signal("rm1", "CONT"));

    let leader = site.host(&site.leader());
    stream.flows_despite(|| leader.cut_from(site.network.hosts()), || leader.reconnect());

    // The nodes and the desk still reach a leader that no longer hears its followers.
    let leader = site.host(&site.leader());
    let managers = ["rm1", "rm2", "rm3"].map(|id| site.host(id));
    stream.flows_despite(|| leader.ignore(managers), || leader.reconnect());
}

/// None of these lasts until the node's expiry, so its containers must come through.
fn nodes_fail(site: &Site, stream: &Stream) {
    stream.load();
    site.stop("n1", "KILL");
    site.signal("n2", "STOP");
    site.host("n3").cut_from(site.network.hosts());
    stream.load();
    site.start("n1");
    site.signal("n2", "CONT");
    site.host("n3").reconnect();
    site.settle();
}

fn a_manager_is_replaced(site: &Site, stream: &Stream) {
    let remove = || {
        site.admin("member remove rm3").succeeded();
        site.stop("rm3", "TERM").succeeded();
    };
    stream.flows_despite(remove, || {
        site.init("--remove-rm rm3 --add-rm d.test");
        site.copy_folder("rm4");
        site.start("rm4");
        wait_until("rm4 to vote", || site.admin("member add rm4").code == 0);
    });
    // Neither the nodes' folders nor ann's name it yet.
    stream.flows_despite(|| _ = site.admin("member lead rm4").succeeded(), || ());
}

/// This step also sets a short node expiry, so the nodes are restarted first.
fn all_restart_in_turn(site: &Site, stream: &Stream) {
    site.init("--set yarn.nm.liveness-monitor.expiry-interval-ms=5000");
    for daemon in NODES.into_iter().chain(["rm4", "rm1", "rm2"]) {
        stream.load();
        site.copy_folder(daemon);
        site.stop(daemon, "TERM").succeeded();
        site.start(daemon);
        site.settle();
    }
}

/// A job with two tasks on each node, each of which runs until the test lets it go on that node.
struct Held<'a> {
    site: &'a Site,
    id: String,
}

impl<'a> Held<'a> {
    const TASKS: usize = 2 * NODES.len();
    const FOLDER: &'static str = "/tmp/held";

    fn start(site: &'a Site) -> Self {
        let folder = Self::FOLDER;
        for node in NODES {
            site.host(node).shell(&format!("rm -rf {folder}; install -d -o ann {folder}"));
        }
        let script = format!(
            "cd {folder}; i=$HEDDLE_TASK_INDEX; echo $i $$ >>starts; until [ -e go-$i ]; do sleep 0.2; done"
        );
        let tasks = Self::TASKS.to_string();
        let run =
            ["run", "--detach", "-n", &tasks, "--vcores", "34", "--name", "held", "--", "sh", "-c", &script];
        let held = Self { site, id: site.user(&run).succeeded().trim().to_owned() };
        wait_until("the held tasks to start", || held.all_starts().len() == Self::TASKS);
        held
    }

    /// The index and process id of each task that has started on the node.
    fn starts(&self, node: &str) -> Vec<(usize, u32)> {
        let text = self.site.host(node).read(&format!("{}/starts", Self::FOLDER));
        let lines = text.lines().filter_map(|line| line.split_once(' '));
        lines.map(|(task, pid)| (task.parse().unwrap(), pid.parse().unwrap())).collect()
    }

    fn all_starts(&self) -> Vec<usize> {
        NODES.iter().flat_map(|node| self.starts(node)).map(|(task, _)| task).collect()
    }

    fn release(&self, node: &str, task: usize) {
        self.site.host(node).write(&format!("{}/go-{task}", Self::FOLDER), "");
    }

    /// Lets all tasks go. Each has run once, and those in `repeated` twice, but the summary has one row for each.
    fn finish(self, repeated: &[usize]) {
        for node in NODES.iter() {
            for task in 0..Self::TASKS {
                self.release(node, task);
            }
        }
        self.site.user(&["app", "wait", &self.id]).succeeded();
        let expected = (0..Self::TASKS).chain(repeated.iter().copied());
        assert_eq!(sorted(self.all_starts().iter()), sorted(expected));
        let report = self.report();
        let summary = report["diagnostics"].as_str().unwrap();
        assert_contains(summary, &["All 6 tasks succeeded"]);
        let rows = summary.lines().filter_map(|row| row.split(' ').next()?.parse::<usize>().ok());
        assert_eq!((sorted(rows), &report["attempt"]), (sorted(0..Self::TASKS), &1.into()), "{summary}");
    }

    fn report(&self) -> Value {
        self.site.user(&["app", "show", &self.id, "--json"]).json()
    }
}

/// Of the two tasks that it had, one succeeds while it is away and the other still runs when it returns.
fn a_lost_node_returns(site: &Site) {
    let held = Held::start(site);
    let report = held.report();
    let master =
        report["containers"].as_array().unwrap().iter().find(|container| container["task"].is_null());
    let lost = NODES.into_iter().find(|node| master.unwrap()["node"] != site.node_id(node)).unwrap();
    let [(done, done_pid), (stale, stale_pid)] = held.starts(lost)[..] else { panic!("{report}") };
    let host = site.host(lost);
    let is_running = |pid: u32| !host.read(&format!("/proc/{pid}/cmdline")).is_empty();

    host.cut_from(site.network.hosts());
    for node in NODES.into_iter().filter(|node| *node != lost) {
        for (task, _) in held.starts(node) {
            held.release(node, task);
        }
    }
    wait_until("the node to be lost", || site.is_in_state(lost, "LOST"));
    wait_until("its tasks to start elsewhere", || held.all_starts().len() == Held::TASKS + 2);
    held.release(lost, done);
    wait_until("one first copy to succeed", || !is_running(done_pid));
    assert!(is_running(stale_pid), "an agent kills nothing for lack of a manager");

    host.reconnect();
    wait_until("the other first copy to be killed", || !is_running(stale_pid));
    wait_until("the node to be back", || site.is_in_state(lost, "RUNNING"));
    let tasks = site.user(&["task", "list", &held.id, "--json"]).json();
    let is_open = |task: &&Value| task["state"] != "SUCCEEDED";
    let open: Vec<_> = tasks.as_array().unwrap().iter().filter(is_open).collect();
    assert_eq!(sorted(open.iter().map(|task| &task["task"])), sorted([done, stale].iter()), "{tasks}");
    assert!(
        open.iter().all(|task| task["state"] == "RUNNING" && task["node"] != site.node_id(lost)),
        "{tasks}"
    );
    held.finish(&[done, stale]);
    wait_until("the nodes to be empty", || {
        let nodes = site.list("node list");
        nodes.len() == NODES.len() && nodes.iter().all(|node| node["containers"] == 0)
    });
}

fn every_disk_is_lost_and_a_backup_restored(site: &Site, jobs: &Jobs) {
    let ids = || -> BTreeSet<_> { site.list("app list").iter().map(|job| job["id"].to_string()).collect() };
    let before = ids();
    site.admin("backup /root/heddle.backup").succeeded();
    let lose = |manager: &str| {
        site.stop(manager, "KILL");
        site.host(manager).shell("rm -r /var/lib/heddle/rm");
    };
    for manager in ["rm1", "rm4"] {
        lose(manager);
    }
    let problem = wait_for("the last manager to step down", || {
        Some(site.admin("status")).filter(|status| status.code == 1).map(|status| status.stderr)
    });
    assert_contains(&problem, &["lost its quorum", "rm1 at a.test", "rm4 at d.test"]);
    for manager in &["rm1", "rm4"] {
        site.start(manager);
    }
    let await_consent = || {
        wait_until("the managers to ask for consent", || {
            site.admin("status").stderr.contains("member recover")
        })
    };
    await_consent();
    site.admin("member recover --keep-tokens").succeeded();
    site.settle();
    assert_eq!(ids(), before, "one whole folder is enough");

    for manager in ["rm1", "rm2", "rm4"] {
        lose(manager);
    }
    for manager in &["rm1", "rm2", "rm4"] {
        site.start(manager);
    }
    await_consent();
    site.admin("member recover").succeeded();
    site.settle();
    site.user(&["app", "list"]).failed();
    site.admin("restore --keep-tokens /root/heddle.backup").succeeded();
    assert_eq!(ids(), before);
    let id = jobs.submit();
    jobs.finish(&id);
    assert!(before.iter().all(|old| !old.contains(&id)));
}
