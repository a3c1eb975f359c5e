//! Full disks, torn tails and flipped bytes, under a cluster that must carry on.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};

use model::calls::{GetApplications, GetNewApplication, GetNodes, StartContainers, SubmitApplication};
use model::records::{ApplicationId, ExitStatus, LaunchContext, NodeState, Submission};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::harness::{
    Builder, Cluster, Daemon, HEDDLE, Master, Outcome, Running, assert_contains, block_on, files_under,
    is_alive, kill, wait_until,
};

/// A limit on the size of files stands in for a full disk. With SIGXFSZ ignored, a write past it just fails.
fn start(builder: Builder) -> Cluster {
    let cluster = builder.start();
    cluster.down();
    let script = r#"trap '' XFSZ; exec "$0" up --dir "$1""#;
    Outcome::of(cluster.program("sh").args(["-c", script, HEDDLE, &cluster.dir])).succeeded();
    cluster
}

fn limit_files(daemon: &Daemon, bytes: u64) {
    let pid = Pid::from_raw(daemon.pid.try_into().unwrap());
    prlimit(pid, Resource::Fsize, Rlimit { current: Some(bytes), maximum: None }).unwrap();
}

/// Keepers that the agent started meanwhile have inherited its limit.
fn lift_limit(agent: &Daemon) {
    let lift = |pid: &str| {
        let pid = Pid::from_raw(pid.parse().unwrap());
        prlimit(pid, Resource::Fsize, Rlimit { current: None, maximum: None })
    };
    lift(&agent.pid.to_string()).unwrap();
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let status = fs::read_to_string(process.path().join("status")).unwrap_or_default();
        let name = process.file_name().into_string().unwrap();
        if status.contains(&format!("\nPPid:\t{}\n", agent.pid)) {
            // It may have ended since.
            let _ = lift(&name);
        }
    }
}

fn length(file: &Path) -> u64 {
    file.metadata().unwrap().len()
}

fn tear(file: &Path) {
    File::options().write(true).open(file).unwrap().set_len(length(file) - 3).unwrap();
}

fn flip(file: &Path) {
    let middle = length(file) / 2;
    let byte = fs::read(file).unwrap()[middle as usize];
    File::options().write(true).open(file).unwrap().write_all_at(&[byte ^ 1], middle).unwrap();
}

struct Managers {
    cluster: Cluster,
    acknowledged: Vec<ApplicationId>,
}

impl Managers {
    fn folder(&self, manager: &Daemon) -> PathBuf {
        let is_its = |file: &PathBuf| file.ends_with(format!("{}/identity", manager.id));
        files_under(self.cluster.dir.as_ref()).into_iter().find(is_its).unwrap().parent().unwrap().to_owned()
    }

    fn newest_log(&self, manager: &Daemon) -> PathBuf {
        files_under(&self.folder(manager).join("log")).pop().unwrap()
    }

    fn submit(&mut self) {
        let id = self.cluster.call(&GetNewApplication {}).id;
        let mut submission = Submission { unmanaged: true, ..Submission::new(id) };
        // The log of decisions must outgrow the daemon's own, which the same limit applies to.
        submission.master_launch.environment.insert("PADDING".to_owned(), "x".repeat(20_000));
        self.cluster.call(&SubmitApplication { submission });
        self.acknowledged.push(id);
    }

    fn submit_until_it_stops(&mut self, manager: &Daemon) {
        wait_until("the manager to stop", || {
            self.submit();
            !is_alive(manager.pid)
        });
    }

    /// The others go on without it. Then it is started again, made to lead, and must know everything.
    fn assert_recovers(&mut self, manager: &Daemon) {
        self.submit();
        self.cluster.up();
        wait_until("it to lead", || self.cluster.heddle(&["member", "lead", &manager.id]).code == 0);
        let mut known: Vec<_> =
            self.cluster.call(&GetApplications::default()).iter().map(|report| report.id).collect();
        known.sort();
        assert_eq!(known, self.acknowledged);
    }
}

#[test]
fn a_manager_with_a_bad_disk_recovers_or_names_the_repair_while_the_others_carry_on() {
    let cluster = start(Cluster::builder().managers(3).set("heddle.rm.snapshot.after-entries", 10));
    let mut managers = Managers { cluster, acknowledged: Vec::new() };
    for _ in 0..5 {
        managers.submit();
    }
    let mut master = Master::register(&managers.cluster, "default");
    managers.acknowledged.push(master.id);
    let grant = master.obtain(1, 256).remove(0);
    master.launch_gated(&managers.cluster, &grant, "gate");

    // The disk fills in the middle of a record.
    let leader = managers.cluster.leader();
    limit_files(&leader, length(&managers.newest_log(&leader)) + 5000);
    managers.submit_until_it_stops(&leader);
    assert_contains(&managers.cluster.log(&leader.id), &["File too large", "free space"]);
    managers.assert_recovers(&leader);

    let leader = managers.cluster.leader();
    symlink("/dev/full", managers.folder(&leader).join("snapshot.new")).unwrap();
    managers.submit_until_it_stops(&leader);
    assert_contains(&managers.cluster.log(&leader.id), &["snapshot: No space left on device", "free space"]);
    managers.assert_recovers(&leader);

    let leader = managers.cluster.kill_leader();
    tear(&managers.newest_log(&leader));
    managers.assert_recovers(&leader);

    let leader = managers.cluster.kill_leader();
    let folder = managers.folder(&leader);
    for file in [folder.join("snapshot"), managers.newest_log(&leader), folder.join("identity")] {
        flip(&file);
        let refused =
            managers.cluster.heddle(&["rm", "--conf", &managers.cluster.conf(), "--id", &leader.id]);
        let name = file.strip_prefix(&folder).unwrap().display();
        assert_contains(
            refused.failed(),
            &[&format!("{name} is damaged"), "move this member's data folder aside"],
        );
        managers.submit();
    }
    fs::rename(folder, managers.cluster.path("aside")).unwrap();
    managers.assert_recovers(&leader);

    managers.cluster.write("gate", "");
    assert_eq!(master.completion_of(grant.container.id).exit, ExitStatus::SUCCESS);
}

#[test]
fn a_node_runs_jobs_beside_a_bad_folder_and_after_its_good_one_is_emptied() {
    let cluster = Cluster::empty();
    let bad = cluster.write("bad", "a file in the folder's place");
    let good = cluster.path("good");
    let script = format!("yarn.nodemanager.health-checker.script.path={}", cluster.path("missing"));
    // Under another name the agent keeps a copy of its program in the local folder, for masters to run.
    let renamed = cluster.path("renamed");
    fs::hard_link(HEDDLE, &renamed).or_else(|_| fs::copy(HEDDLE, &renamed).map(drop)).unwrap();
    cluster.heddle(&["up", "--dir", &cluster.dir, "--rms", "1", "--nodes", "1"]).succeeded();
    kill(cluster.nodes()[0].pid);
    let mut agent = cluster.program(&renamed);
    agent.args(["nm", "--conf", &cluster.conf(), "--set", &script]);
    for setting in [
        format!("local-dirs={bad},{good}"),
        format!("log-dirs={}", cluster.path("logs")),
        format!("recovery.dir={}/nodes/node1/state", cluster.dir),
        format!("address={}", cluster.nodes()[0].id),
        "webapp.address=127.0.0.1:0".to_owned(),
        "disk-health-checker.max-disk-utilization-per-disk-percentage=100".to_owned(),
    ] {
        agent.args(["--set", &format!("yarn.nodemanager.{setting}")]);
    }
    let _agent = Running::start(&mut agent);
    let report = || cluster.call(&GetNodes { states: [NodeState::Running].into() }).remove(0).health_report;
    wait_until("the node's report", || {
        report().contains("bad cannot be written") && report().contains("missing")
    });
    cluster.heddle(&["run", "--", "true"]).succeeded();
    fs::remove_dir_all(format!("{good}/public")).unwrap();
    cluster.heddle(&["run", "--", "true"]).succeeded();
}

#[test]
fn an_agent_with_a_bad_disk_keeps_its_containers_and_starts_none_that_it_could_forget() {
    let cluster = start(Cluster::builder());
    let journal = PathBuf::from(format!("{}/nodes/node1/state/journal", cluster.dir));
    let mut master = Master::register(&cluster, "default");
    let [kept, refused, later] = master.obtain(3, 256).try_into().unwrap();
    let pid = master.launch_gated(&cluster, &kept, "gate");
    let health = || cluster.call(&GetNodes { states: [NodeState::Running].into() }).remove(0).health_report;

    let agent = cluster.nodes().remove(0);
    limit_files(&agent, 1);
    let commands = vec![format!("touch '{}'", cluster.path("ran"))];
    let starts = vec![(refused.token.clone(), LaunchContext { commands, ..LaunchContext::default() })];
    block_on(master.node(&refused.container.node).call(&StartContainers { starts })).unwrap();
    let end = master.completion_of(refused.container.id);
    assert_eq!(end.exit, ExitStatus::DISKS_FAILED);
    assert_contains(&end.diagnostics, &["journal", "free space"]);
    wait_until("the node to report its disk", || health().contains("journal"));
    lift_limit(&agent);
    wait_until("the node to recover", || health().is_empty());
    master.launch(&later, "true");
    assert_eq!(master.completion_of(later.container.id).exit, ExitStatus::SUCCESS);

    kill(agent.pid);
    let sound = fs::read(&journal).unwrap();
    flip(&journal);
    let refusal = cluster.heddle(&["up", "--dir", &cluster.dir]);
    assert_contains(refusal.failed(), &["journal is damaged", "move the file away"]);
    fs::write(&journal, sound).unwrap();
    tear(&journal);
    cluster.up();
    assert!(is_alive(pid) && !Path::new(&cluster.path("ran")).exists());
    cluster.write("gate", "");
    assert_eq!(master.completion_of(kept.container.id).exit, ExitStatus::SUCCESS);
}
