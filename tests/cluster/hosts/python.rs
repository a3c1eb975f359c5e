//! The Python package on a secure cluster whose hosts share no file. Only the user's host has the package.

use std::process::Command;

use super::results::KILL_MASTER;
use super::site::{NODES, Site};
use crate::harness::{Outcome, Running, Sandbox, wait_until};

const PROGRAM: &str = r#"
import os, time
import heddle
from helper import square

def work(n):
    while n >= 2 and not os.path.exists("/tmp/go"):
        time.sleep(0.1)
    return square(n), os.getuid()

def fail():
    return 1 // 0

cluster = heddle.Cluster()
with heddle.Executor(cluster, vcores=34) as executor, cluster.master("own", files="helper.py") as master:
    for value in executor.map(work, range(6)):
        print(*value)
    print(str(executor.submit(fail).exception().__cause__).splitlines()[-2].strip())
    master.request()
    master.start(master.next_event().container, ["python3", "-Bc", "import helper; print(helper.square(7))"])
    print(master.next_event().exit_code)
own = cluster.job(master.application_id)
print(executor.jobs[0].wait().succeeded, own.wait().succeeded, own.logs(), end="")
"#;

#[test]
#[ignore = "slow; tests/slow runs it"]
fn python_functions_and_masters_outlive_the_leader_and_the_jobs_master() {
    let wheel = std::env::var("HEDDLE_WHEEL").expect("tests/slow sets HEDDLE_WHEEL");
    let Some(site) = &Site::install() else { return };
    for daemon in ["rm1", "rm2", "rm3"].iter().chain(&NODES) {
        site.start(daemon);
    }
    site.settle();
    site.admit_user();
    let desk = site.desk();

    // The hosts have only the system's Python.
    let sandbox = Sandbox::default();
    let packages = sandbox.path("site");
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "--python", "/usr/bin/python3", "install", "--target", &packages, &wheel]);
    Outcome::of(&mut pip).succeeded();
    std::fs::remove_dir_all(sandbox.path("site/bin")).unwrap();
    Outcome::of(Command::new("cp").args(["-r", &packages, &desk.path("/opt/packages")])).succeeded();
    desk.write("/home/ann/program.py", PROGRAM);
    desk.write("/home/ann/helper.py", "def square(n): return n * n");

    let mut python = desk.enter("ann");
    python.env("HADOOP_CONF_DIR", "/home/ann/conf").env("HADOOP_TOKEN_FILE_LOCATION", "/home/ann/token");
    python.env("PYTHONPATH", "/opt/packages").args(["sh", "-c", "cd /home/ann && python3 -u program.py"]);
    let program = Running::start(&mut python);
    wait_until("the first values", || program.stdout().lines().count() == 2 || program.has_ended());
    assert!(!program.has_ended());
    site.stop(&site.leader(), "KILL");
    for node in NODES {
        site.host(node).shell(KILL_MASTER);
    }
    wait_until("the next attempt", || site.list("app list").iter().any(|job| job["attempt"] == 2));
    for node in NODES {
        site.host(node).write("/tmp/go", "");
    }
    let values: String = (0..6).map(|n| format!("{} 1500\n", n * n)).collect();
    assert_eq!(program.finish().succeeded(), format!("{values}return 1 // 0\n0\nTrue True 49\n"));
}
