//! Changing the resource managers under running work, and backups.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use config::{Configuration, YARN_SITE};
use serde_json::Value;

use crate::harness::{Cluster, assert_contains, files_under, kill, wait_until};

/// A copy of the cluster's configuration that also lists `rm4`.
fn configuration_with_rm4(cluster: &Cluster) -> String {
    for file in files_under(cluster.conf().as_ref()) {
        cluster.write(&format!("conf/{}", file.file_name().unwrap().display()), fs::read(&file).unwrap());
    }
    let mut site = Configuration::load_dir(cluster.conf().as_ref()).unwrap();
    site.set("yarn.resourcemanager.ha.rm-ids", "rm1,rm2,rm3,rm4");
    // An address of its own, so that no other test can take a port before rm4 starts.
    let [_, _, high, low] = std::process::id().to_be_bytes();
    let keys =
        ["address", "scheduler.address", "admin.address", "resource-tracker.address", "webapp.address"];
    let keys = keys.map(|key| format!("yarn.resourcemanager.{key}.rm4"));
    let mut ports = Vec::new();
    for key in keys.iter().map(String::as_str).chain(["heddle.rm.peer.address.rm4"]) {
        ports.push(TcpListener::bind(format!("127.4.{high}.{low}:0")).unwrap());
        site.set(key, &ports.last().unwrap().local_addr().unwrap().to_string());
    }
    cluster.write(&format!("conf/{YARN_SITE}"), site.to_xml());
    cluster.path("conf")
}

fn ids(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item["id"].as_str().unwrap()).collect()
}

#[test]
fn a_restore_names_each_queue_acl_that_it_changes() {
    let cluster = Cluster::builder().start();
    cluster.heddle(&["backup", "open.backup"]).succeeded();
    let key = "yarn.scheduler.capacity.root.acl_submit_applications";
    let property = format!("<property><name>{key}</name><value>ops</value></property></configuration>");
    let closed = cluster.heddle(&["queue", "export"]).succeeded().replace("</configuration>", &property);
    cluster.heddle(&["queue", "apply", &cluster.write("closed.xml", closed)]).succeeded();

    let outcome = cluster.heddle(&["restore", "open.backup"]);
    outcome.succeeded();
    assert_contains(&outcome.stderr, &[&format!("changed {key} from `ops` to unset")]);
}

#[test]
fn every_manager_is_replaced_while_a_job_runs_and_the_agent_follows() {
    let cluster = Cluster::builder().managers(3).start();
    let job = cluster.spawn(&["run", "--", "sh", "-c", &format!("echo started; {}", cluster.gate("go"))]);
    wait_until("the task to start", || job.stdout().contains("started"));
    let conf = configuration_with_rm4(&cluster);
    let member = |arguments: &[&str]| cluster.heddle(&[&["--conf", &conf, "member"], arguments].concat());

    assert!(member(&["add", "rm4"]).failed().contains("Start it first"));
    assert!(member(&["add", "rm5"]).failed().contains("yarn.resourcemanager.ha.rm-ids"));
    assert!(member(&["remove", "rm4"]).failed().contains("the members are rm1, rm2, rm3"));
    let _rm4 = cluster.spawn(&["rm", "--conf", &conf, "--id", "rm4"]);
    wait_until("rm4 to be added", || member(&["add", "rm4"]).code == 0);
    member(&["lead", "rm4"]).succeeded();
    assert_eq!(ids(&cluster.json(&["member", "list"])), ["rm1", "rm2", "rm3", "rm4"]);
    cluster.write("go", "");
    assert_eq!(job.finish().succeeded(), "started\n");
    // The agent's own files do not name rm4, so it must have learnt the address from the previous leader.
    cluster.heddle(&["run", "--", "true"]).succeeded();

    member(&["lead", "rm1"]).succeeded();
    for manager in cluster.managers() {
        member(&["remove", &manager.id]).succeeded();
        kill(manager.pid);
    }
    assert_eq!(ids(&member(&["list", "--json"]).json()), ["rm4"]);
    assert!(member(&["remove", "rm4"]).failed().contains("majority"));
    let id = cluster.submit(&["--conf", &conf, "--", "true"]);
    wait_until("the agent to start the job's AM", || {
        cluster.json(&["--conf", &conf, "app", "history", &id]).to_string().contains("MASTER_STARTED")
    });
}

#[test]
fn a_manager_that_lost_its_disk_rejoins_and_leads() {
    let cluster = Cluster::builder().managers(3).start();
    cluster.heddle(&["run", "--", "true"]).succeeded();
    let before = cluster.json(&["app", "list"]);
    let lost = cluster.kill_leader();
    let data = Configuration::load_dir(cluster.conf().as_ref())
        .unwrap()
        .text("heddle.rm.data-dir")
        .unwrap()
        .unwrap();
    fs::remove_dir_all(format!("{data}/{}", lost.id)).unwrap();

    cluster.up();
    cluster.heddle(&["member", "lead", &lost.id]).succeeded();
    assert_eq!(ids(&cluster.json(&["app", "list"])), ids(&before));
    cluster.heddle(&["run", "--", "true"]).succeeded();
}

#[test]
fn a_restore_brings_back_the_state_and_later_ids_are_new() {
    let queues =
        [("root.queues", "default,etl"), ("root.default.capacity", "40"), ("root.etl.capacity", "60")];
    let old = Cluster::builder().queues(&queues).start();
    let ended = old.submit(&["--queue", "etl", "--", "true"]);
    old.heddle(&["app", "wait", &ended]).succeeded();
    let running = old.submit(&["--", "sleep", "600"]);
    let file = old.path("state.backup");
    old.heddle(&["backup", &file]).succeeded();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let after_the_backup = old.submit(&["--", "sleep", "600"]);

    let mut damaged = fs::read(&file).unwrap();
    damaged[40] ^= 1;
    for (bytes, cause) in [(damaged, "damaged"), (b"notes".to_vec(), "not one that `heddle backup` wrote")] {
        assert!(old.heddle(&["restore", "--force", &old.write("bad", bytes)]).failed().contains(cause));
    }
    assert!(old.heddle(&["restore", &file]).failed().contains("holds 3 applications"));
    assert_eq!(ids(&old.json(&["app", "list"])).len(), 3);

    let new = Cluster::builder().managers(3).start();
    for (cluster, arguments) in [(&new, &["restore", &file][..]), (&old, &["restore", "--force", &file])] {
        cluster.heddle(arguments).succeeded();
        assert_eq!(cluster.application(&ended)["final_status"], "SUCCEEDED");
        assert_eq!(cluster.application(&running)["state"], "KILLED");
        cluster.heddle(&["app", "show", &after_the_backup]).failed();
        cluster.down();
        cluster.up();
        let next = cluster.submit(&["--queue", "etl", "--", "true"]);
        assert!(next.split('_').nth(1) > after_the_backup.split('_').nth(1), "{next}");
        cluster.heddle(&["app", "wait", &next]).succeeded();
    }
}
