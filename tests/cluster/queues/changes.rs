//! Changing the queues of a running cluster.

use std::fs;

use hadoop::rpc::Identity;
use model::calls::RefreshQueues;

use super::{guarantees, halves, queue, split, xml};
use crate::harness::{Cluster, HEDDLE, Outcome, assert_contains, block_on, wait_until};

#[test]
fn an_applied_file_takes_effect_and_a_rollback_undoes_it() {
    let cluster = halves(Cluster::builder()).start();
    assert_contains(cluster.heddle(&["queue", "rollback"]).failed(), &["no earlier"]);

    let file = cluster.write("new.xml", split("30", "70", &[("root.a.user-limit-facter", "2")]));
    let checked = cluster.json(&["queue", "check", &file]);
    assert_eq!(checked["queues"]["root.a"]["guaranteed"]["memory_mb"], 3072);
    assert_eq!(guarantees(&cluster), [5120, 5120]);

    let applied = cluster.heddle(&["queue", "apply", &file]);
    assert_contains(applied.succeeded(), &["version 2"]);
    assert_contains(&applied.stderr, &["did you mean yarn.scheduler.capacity.root.a.user-limit-factor?"]);
    assert_eq!(guarantees(&cluster), [3072, 7168]);
    assert_contains(cluster.heddle(&["queue", "list"]).succeeded(), &["root.b", "70% (7 GiB)"]);
    assert_contains(
        cluster.heddle(&["queue", "show", "a"]).succeeded(),
        &["root.a", "30% (3 GiB, 3 vcores)"],
    );
    assert_eq!(cluster.heddle(&["queue", "export"]).succeeded(), cluster.read("new.xml"));
    assert_contains(cluster.heddle(&["queue", "show", "root.bb"]).failed(), &["root.b"]);

    // Applying the same file again makes no new version, so the rollback still returns to the equal shares.
    let copy = cluster.write("copy.xml", cluster.read("new.xml"));
    assert_contains(cluster.heddle(&["queue", "apply", &copy]).succeeded(), &["version 2"]);
    cluster.heddle(&["queue", "rollback"]).succeeded();
    assert_eq!(guarantees(&cluster), [5120, 5120]);
}

#[test]
fn a_refused_file_changes_nothing() {
    let cluster = halves(Cluster::builder()).start();
    let before = cluster.json(&["queue", "list"]);
    let without_b = xml(&[("root.a.capacity", "100"), ("root.queues", "a")]);
    for (text, parts) in [
        (split("50%", "50", &[]), ["bad.xml:3:", "root.a.capacity is `50%`"]),
        (without_b, ["bad.xml:4:", "root.b to stay, since it is running"]),
        (xml(&[]), ["bad.xml:", "root.queues is not set"]),
        ("<configuration>".to_owned(), ["bad.xml:1:", "not well-formed"]),
    ] {
        let file = cluster.write("bad.xml", text);
        assert_contains(cluster.heddle(&["queue", "check", &file]).failed(), &parts);
        assert_contains(cluster.heddle(&["queue", "apply", &file]).failed(), &parts);
    }
    assert_eq!(cluster.json(&["queue", "list"]), before);
}

#[test]
fn only_an_administrator_changes_the_queues_and_a_clients_site_file_has_no_say() {
    let builder = Cluster::builder().set("yarn.admin.acl", "operator");
    let cluster = halves(builder).start();
    let file = cluster.write("new.xml", split("25", "75", &[("root.a.maximum-allocation-mb", "10240")]));
    let manager = cluster.leader();
    let site = format!(
        "<c><property name='yarn.resourcemanager.webapp.address' value='{}'/></c>",
        manager.web().trim_start_matches("http://")
    );
    cluster.write("client/yarn-site.xml", site);
    let as_user = |user: &str, arguments: &[&str]| {
        let mut command = cluster.program(HEDDLE);
        Outcome::of(command.env("HADOOP_USER_NAME", user).args(["--conf", "client", "queue"]).args(arguments))
    };
    assert_contains(as_user("visitor", &["apply", &file]).failed(), &["yarn.admin.acl"]);
    assert_eq!(guarantees(&cluster), [5120, 5120]);

    // By the client's folder alone, a container has at most 8192 MiB.
    as_user("operator", &["check", &file]).succeeded();
    as_user("operator", &["apply", &file]).succeeded();
    assert_contains(as_user("visitor", &["rollback"]).failed(), &["yarn.admin.acl"]);
    assert_eq!(guarantees(&cluster), [2560, 7680]);
}

#[test]
fn a_queue_with_a_running_application_drains_before_it_is_removed() {
    let cluster = halves(Cluster::builder()).start();
    let id = cluster.submit(&["--queue", "b", "--", "sh", "-c", &cluster.gate("done")]);
    wait_until("the job to run", || cluster.application(&id)["state"] == "RUNNING");

    let stop = cluster.write("stop.xml", split("100", "0", &[("root.b.state", "STOPPED")]));
    assert_contains(cluster.heddle(&["queue", "check", &stop]).succeeded(), &["root.b", &id]);
    cluster.heddle(&["queue", "apply", &stop]).succeeded();
    assert_eq!(queue(&cluster, "b")["state"], "DRAINING");

    let remove = cluster.write("remove.xml", xml(&[("root.queues", "a"), ("root.a.capacity", "100")]));
    assert_contains(cluster.heddle(&["queue", "apply", &remove]).failed(), &["it holds applications"]);
    cluster.write("done", "");
    cluster.heddle(&["app", "kill", &id]).succeeded();
    wait_until("the queue to stop", || queue(&cluster, "b")["state"] == "STOPPED");
    cluster.heddle(&["queue", "apply", &remove]).succeeded();
    cluster.heddle(&["queue", "show", "b"]).failed();
}

#[test]
fn applied_queues_outlast_a_failover_and_a_restart_with_stale_files() {
    let cluster = halves(Cluster::builder().managers(3)).start();
    cluster.heddle(&["queue", "apply", &cluster.write("new.xml", split("20", "80", &[]))]).succeeded();
    cluster.kill_leader();
    assert_eq!(guarantees(&cluster), [2048, 8192]);
    cluster.down();
    cluster
        .heddle(&["up", "--dir", &cluster.dir, "--set", "yarn.scheduler.maximum-allocation-vcores=6"])
        .succeeded();
    assert_eq!(guarantees(&cluster), [2048, 8192]);
    assert_eq!(queue(&cluster, "a")["maximum_allocation"]["vcores"], 6);
    cluster.heddle(&["queue", "rollback"]).succeeded();
    assert_eq!(guarantees(&cluster), [5120, 5120]);
}

#[test]
fn ff_11_bad_capacities_never_pass_a_refresh() {
    let cluster = halves(Cluster::builder().managers(3)).start();
    let file = format!("{}/capacity-scheduler.xml", cluster.conf());
    fs::write(&file, split("70", "50", &[])).unwrap();
    let refusal = ["children of root sum to 120"];
    assert_contains(cluster.heddle(&["queue", "apply", &file]).failed(), &refusal);
    let client = cluster.client(Identity::User(cluster.user()));
    assert_contains(&block_on(client.call(&RefreshQueues {})).unwrap_err().to_string(), &refusal);
    assert_eq!(guarantees(&cluster), [5120, 5120]);

    cluster.kill_leader();
    assert_eq!(guarantees(&cluster), [5120, 5120]);
    cluster.down();
    cluster.up();
    assert_eq!(guarantees(&cluster), [5120, 5120]);
}

#[test]
fn qp_10_a_cluster_starts_on_queues_whose_labels_do_not_exist() {
    let labelled = [
        ("root.a.accessible-node-labels", "red,blue"),
        ("root.a.accessible-node-labels.red.capacity", "100"),
        ("root.b.accessible-node-labels.blue.capacity", "100"),
    ];
    let cluster = halves(Cluster::builder()).queues(&labelled).start();
    assert_eq!(guarantees(&cluster), [5120, 5120]);
    cluster.down();
}

#[test]
fn start_up_warns_of_keys_with_no_effect() {
    let builder = Cluster::builder().nodes(0).set("yarn.resourcemanager.am.max-atempts", 3);
    let (cluster, outcome) = builder.queues(&[("root.default.user-limit-facter", "2")]).try_start();
    let suggestions =
        ["did you mean yarn.resourcemanager.am.max-attempts?", "root.default.user-limit-factor?"];
    assert_contains(&outcome.stderr, &suggestions);
    assert_contains(&cluster.log("rm1"), &suggestions);
    assert_eq!(cluster.log("rm1").matches("has no effect").count(), 2);
}

#[test]
fn queues_are_added_changed_and_removed_without_a_file() {
    let cluster = halves(Cluster::builder()).start();
    let exported = || cluster.heddle(&["queue", "export"]).succeeded().to_owned();
    let before = exported();
    let preview = cluster.heddle(&["queue", "add", "etl", "capacity=20", "--dry-run"]);
    assert_contains(preview.succeeded(), &["root.etl", "20% (2 GiB, 2 vcores)", "40% (4 GiB, 4 vcores)"]);
    assert_contains(&preview.stderr, &["root.a.capacity goes from 50 to 40"]);
    for (line, cause) in [
        (
            ["set", "a", "user-limit-facter=2"],
            "did you mean yarn.scheduler.capacity.root.a.user-limit-factor?",
        ),
        (["set", "a", "colour=red"], "has no effect"),
        (["set", "a", "capacity=150"], "root.a.capacity is `150`"),
        (["set", "none", "capacity=1"], "unknown queue"),
        (["add", "a", "capacity=1"], "already exists"),
    ] {
        assert_contains(cluster.heddle(&[&["queue"][..], &line].concat()).failed(), &[cause]);
    }
    assert_eq!(exported(), before);

    cluster.heddle(&["queue", "add", "etl"]).succeeded();
    assert_eq!(guarantees(&cluster), [5120, 5120]);
    cluster.heddle(&["run", "--queue", "etl", "-n", "2", "--", "true"]).succeeded();
    let changed = cluster.json(&["queue", "set", "etl", "capacity=20", "root.a.capacity=50"]);
    assert_eq!(changed["queues"]["root.etl"]["guaranteed"]["memory_mb"], 2048);
    assert_eq!(guarantees(&cluster), [5120, 3072]);

    let id = cluster.submit(&["--queue", "etl", "--", "sleep", "600"]);
    assert_contains(cluster.heddle(&["queue", "remove", "etl"]).failed(), &["holds applications"]);
    cluster.heddle(&["app", "kill", &id]).succeeded();
    let with_etl = exported();
    cluster.heddle(&["queue", "remove", "etl"]).succeeded();
    assert_eq!(guarantees(&cluster), [6400, 3840]);
    assert!(!exported().contains("etl"));
    cluster.heddle(&["queue", "rollback"]).succeeded();
    assert_eq!(exported(), with_etl);
}
