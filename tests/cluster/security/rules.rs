//! How the access rules in a manager's files come into force.

use std::fs;

use protocol::records::Token;

use super::{HOUR_MS, holding, issue, secure};
use crate::harness::{Cluster, Sandbox, assert_contains};

const INCLUDE_PATH: &str = "yarn.resourcemanager.nodes.include-path";
const EXCLUDE_PATH: &str = "yarn.resourcemanager.nodes.exclude-path";

/// Changes a key in the files that all the managers share, and starts any daemon that is not running.
#[track_caller]
fn edit(cluster: &Cluster, key: &str, value: &str) {
    cluster.heddle(&["up", "--dir", &cluster.dir, "--set", &format!("{key}={value}")]).succeeded();
}

#[track_caller]
fn refresh(cluster: &Cluster, what: &str) {
    cluster.heddle(&["admin", "refresh", what]).succeeded();
}

#[track_caller]
fn is_admin(cluster: &Cluster, token: &Token) -> bool {
    token.write_file(cluster.path("tried.token").as_ref()).unwrap();
    let outcome = holding(cluster, "tried.token", &["admin", "refresh", "proxy-users"]);
    assert!(outcome.code == 0 || outcome.stderr.contains("yarn.admin.acl"), "{outcome}");
    outcome.code == 0
}

#[test]
fn a_host_list_that_cannot_be_read_stops_the_start_and_the_refresh() {
    let files = Sandbox::default();
    for key in [INCLUDE_PATH, EXCLUDE_PATH] {
        let (_cluster, outcome) = secure().set(key, files.path("absent")).try_start();
        assert_contains(outcome.failed(), &[key, "absent"]);
    }
    let include = files.write("include", "127.0.0.1");
    let cluster = secure().set(INCLUDE_PATH, &include).start();
    fs::remove_file(&include).unwrap();
    assert_contains(
        cluster.heddle(&["admin", "refresh", "nodes"]).failed(),
        &[INCLUDE_PATH, "Nothing was changed"],
    );
    cluster.down();
    assert_contains(cluster.heddle(&["up", "--dir", &cluster.dir]).failed(), &[INCLUDE_PATH]);
}

#[test]
fn a_site_file_that_is_a_broken_link_does_not_count_as_absent() {
    let cluster = secure().nodes(0).start();
    for (name, what) in [("capacity-scheduler.xml", "queues"), ("core-site.xml", "groups")] {
        let path = format!("{}/{name}", cluster.conf());
        let for_the_command = cluster.path(what);
        assert!(
            cluster.program("cp").args(["-r", &cluster.conf(), &for_the_command]).status().unwrap().success()
        );
        fs::rename(&path, cluster.path(name)).unwrap();
        std::os::unix::fs::symlink("nowhere", &path).unwrap();
        assert_contains(
            cluster.heddle(&["--conf", &for_the_command, "admin", "refresh", what]).failed(),
            &[name],
        );
        fs::rename(cluster.path(name), &path).unwrap();
    }
}

#[test]
fn the_heddle_command_does_each_refresh_with_a_token() {
    let files = Sandbox::default();
    let cluster = &secure().set(EXCLUDE_PATH, files.write("exclude", "")).start();
    let alice = issue(cluster, "alice", HOUR_MS);
    edit(cluster, "yarn.admin.acl", "nobody ops");
    edit(cluster, "hadoop.user.group.static.mapping.overrides", "alice=ops");
    refresh(cluster, "admins");
    assert!(!is_admin(cluster, &alice));
    refresh(cluster, "groups");
    assert!(is_admin(cluster, &alice));

    edit(cluster, "yarn.scheduler.capacity.root.default.state", "STOPPED");
    refresh(cluster, "scheduler");
    assert!(!cluster.heddle(&["queue", "show", "default"]).succeeded().contains("STOPPED"));
    refresh(cluster, "queues");
    assert_contains(cluster.heddle(&["queue", "show", "default"]).succeeded(), &["STOPPED"]);

    refresh(cluster, "node-sizes");
    let node = cluster.nodes().remove(0);
    files.write("exclude", "127.0.0.1");
    refresh(cluster, "nodes");
    let refusal = cluster.heddle(&["node", "resume", &node.id]);
    assert_contains(refusal.failed(), &["heddle admin refresh nodes"]);
}
