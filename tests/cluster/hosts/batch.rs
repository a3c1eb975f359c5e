//! A sweep and a gang on a secure cluster whose hosts share no file, while the leader and the jobs' AMs die.

use super::site::{NODES, Site};
use crate::harness::{Running, assert_contains, wait_for, wait_until};

/// Task 0 listens where the gang is told to meet, and notes a greeting from each of the others.
const MEET: &str = r#"
import os, socket, time
env = os.environ
place = env["HEDDLE_GANG_ADDRESS"], int(env["HEDDLE_GANG_PORT"])
assert env["HEDDLE_GANG_HOSTS"].split(",")[int(env["RANK"])] == env["NM_HOST"]
if env["RANK"] == "0":
    server = socket.create_server(place)
    ranks = [server.accept()[0].recv(1).decode() for _ in range(int(env["WORLD_SIZE"]) - 1)]
    print("met", env["HEDDLE_GANG_RESTARTS"], *sorted(ranks), flush=True)
else:
    while (peer := socket.socket()).connect_ex(place):
        time.sleep(0.1)
    peer.send(env["RANK"].encode())
while not os.path.exists("/tmp/go"):
    time.sleep(0.1)
"#;

fn kill_master(site: &Site, id: &str) {
    let container = format!("CONTAINER_ID={}_01_000001", id.replace("application", "container"));
    let script = format!(
        "for file in $(grep -lzx {container} /proc/*/environ); do kill -9 $(echo $file | cut -d/ -f3); done"
    );
    for node in NODES {
        site.host(node).shell(&script);
    }
}

#[test]
fn a_sweep_and_a_gang_outlive_the_leader_and_their_masters() {
    let Some(site) = &Site::install() else { return };
    for daemon in ["rm1", "rm2", "rm3"].iter().chain(&NODES) {
        site.start(daemon);
    }
    site.settle();
    site.admit_user();
    let desk = site.desk();
    desk.write("/tmp/meet.py", MEET);
    desk.write("/tmp/grid.csv", "name;wait\r\nquick;0\r\nslow;600\r\nkilled;0\r\nlast;0\r\n");
    desk.shell("mkdir /tmp/www && cd /tmp && tar -czf www/kit.tgz meet.py");
    let serve = ["python3", "-u", "-m", "http.server", "--bind", &desk.address, "-d", "/tmp/www", "8000"];
    let web = Running::start(desk.enter("ann").args(serve));
    wait_until("the web server", || web.stdout().contains("Serving"));
    let submit = |options: &str, command: &[&str]| {
        let arguments =
            [&["run", "--detach"], &Vec::from_iter(options.split(' '))[..], &["--"], command].concat();
        site.user(&arguments).succeeded().trim().to_owned()
    };
    let output = |id: &str| site.user(&["app", "logs", id, "--file", "stdout", "--raw"]).stdout;

    // No node has room for two of these tasks.
    let options = format!("--gang -n 2 --memory 5g --shared-archive http://{}:8000/kit.tgz", desk.address);
    let gang = &submit(&options, &["python3", "kit/meet.py"]);
    let script = "echo row $HEDDLE_ROW_NAME; sleep $HEDDLE_ROW_WAIT";
    let sweep = &submit("--each-row /tmp/grid.csv --max-parallel 1 --time-limit 8s", &["sh", "-c", script]);
    site.user(&["task", "kill", sweep, "2"]).succeeded();
    wait_until("the jobs to begin", || {
        output(gang).contains("met 0 1") && output(sweep).contains("row slow")
    });

    let leader = site.leader();
    site.stop(&leader, "KILL");
    for id in [sweep, gang] {
        kill_master(site, id);
    }
    for id in [sweep, gang] {
        wait_until("the second attempt", || {
            let shown = site.user(&["app", "show", id, "--json"]);
            shown.code == 0 && shown.json()["attempt"] == 2
        });
    }
    site.user(&["app", "wait", sweep]).failed();
    let rows = output(sweep);
    assert!(
        rows.contains("row last") && !rows.contains("row killed") && rows.matches("row ").count() == 3,
        "{rows}"
    );
    assert_contains(site.user(&["app", "show", sweep]).succeeded(), &["2 of 4 tasks failed: 1-2"]);

    // The gang has no retries, and needs none for the loss of a node.
    let node = wait_for("a task's node", || {
        Some(site.list(&format!("task list {gang}")).first()?["node"].as_str()?.to_owned())
    });
    site.admin(&format!("node drain {node} --timeout 1s")).succeeded();
    wait_until("the gang to meet again", || output(gang).contains("met 1 1"));
    for node in NODES {
        site.host(node).write("/tmp/go", "");
    }
    site.user(&["app", "wait", gang]).succeeded();
}
