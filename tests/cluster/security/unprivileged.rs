//! A secure cluster whose agent is not root.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;

use super::holding;
use crate::harness::{Cluster, HEDDLE, Outcome, assert_contains, wait_until};

const NOBODY: u32 = 65_534;

/// `heddle up --secure`, as `nobody` if the tests run as root.
fn up(cluster: &Cluster, settings: &[&str]) {
    let program = cluster.path("heddle");
    if !fs::exists(&program).unwrap() {
        fs::hard_link(HEDDLE, &program).or_else(|_| fs::copy(HEDDLE, &program).map(drop)).unwrap();
    }
    let mut up = cluster.program(program);
    if rustix::process::geteuid().is_root() {
        fs::set_permissions(cluster.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        for folder in [&cluster.dir, &cluster.path("tmp")] {
            chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        up.uid(NOBODY).gid(NOBODY).env("XDG_STATE_HOME", cluster.path("tmp"));
    }
    Outcome::of(
        up.args(["up", "--secure", "--rms", "1", "--nodes", "1", "--dir", &cluster.dir]).args(settings),
    )
    .succeeded();
}

#[test]
fn an_agent_that_is_not_root_gets_only_the_containers_of_its_own_user() {
    let cluster = &Cluster::empty();
    up(cluster, &[]);
    let owner = &cluster.admin_token_file();
    holding(cluster, owner, &["token", "create", "--user", "ann", "--out", "ann"]).succeeded();
    let id = holding(cluster, "ann", &["run", "--detach", "--", "true"]).succeeded().trim().to_owned();
    wait_until("the reason for the wait", || {
        holding(cluster, "ann", &["app", "why", &id]).succeeded().contains("heddle.nm.users.trusted")
    });
    assert_eq!(holding(cluster, owner, &["run", "--", "echo", "mine"]).succeeded(), "mine\n");
    assert_eq!(holding(cluster, "ann", &["app", "show", &id, "--json"]).json()["state"], "ACCEPTED");
    assert_contains(&cluster.log("node1"), &["runs only the containers of"]);

    cluster.down();
    up(cluster, &["--set", "heddle.nm.users.trusted=ann"]);
    holding(cluster, "ann", &["app", "wait", &id]).succeeded();
}
