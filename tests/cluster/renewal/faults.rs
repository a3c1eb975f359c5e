//! A silent NameNode, a dead KDC, a lost keytab, and a job that outlives its token's maximum age.

use std::time::Duration;

use hadoop::token::read_delegation;
use rustix::process::Signal;

use super::{Site, TIMES, wait_until_time};
use crate::harness::{Cluster, HEDDLE, Java, Outcome, TokenTimes, assert_contains, signal, wait_until};

const TIMEOUT: &str = "yarn.resourcemanager.delegation-token-renewer.thread-timeout";

#[test]
#[ignore = "slow; tests/slow runs it"]
fn a_silent_namenode_or_a_dead_kdc_delays_only_those_who_need_it() {
    let _turn = Java::take_turn();
    let site = Site::start(Cluster::builder().steady_managers().set(TIMEOUT, "8s"), TIMES);
    let (id, token) = site.run_until("end");
    let spare = site.issue("rm");
    let assert_rejected = |cause: &str| {
        let late = site.submit(&[&spare], "true", |_| ());
        site.assert_succeeds(&site.submit(&[], "true", |_| ()));
        site.cluster.heddle(&["app", "wait", &late]).failed();
        assert_contains(&site.diagnostics(&late), &["Failed to renew token", cause]);
    };

    let namenode = site.hdfs.read("namenode.pid").trim().parse().unwrap();
    signal(namenode, Signal::STOP);
    assert_contains(&site.wait_for_diagnostics(&id, "Cannot renew token"), &["which expires at"]);
    assert_rejected(TIMEOUT);
    signal(namenode, Signal::CONT);
    wait_until("the warning to go", || site.diagnostics(&id).is_empty());

    let keytab = site.kdc.keytab("service");
    std::fs::rename(&keytab, format!("{keytab}.away")).unwrap();
    site.wait_for_diagnostics(&id, "(yarn.resourcemanager.keytab) cannot be read");
    std::fs::rename(format!("{keytab}.away"), &keytab).unwrap();
    wait_until("the warning to go", || site.diagnostics(&id).is_empty());

    // The leader has its tickets, but the next one has none. It cannot cancel the token, and is killed too.
    site.kdc.stop();
    site.assert_renewed(&[&token]);
    site.cluster.kill_leader();
    site.wait_for_diagnostics(&id, "The KDC is down or cannot be reached");
    site.kdc.add_principal("rm/localhost", "newer");
    site.kdc.start_again();
    site.wait_for_diagnostics(&id, "key is not the one that the KDC has");
    site.kdc.stop();
    site.kdc.add_principal("rm/localhost", "service");
    site.cluster.write("end", "");
    site.assert_succeeds(&id);
    site.cluster.up();
    site.cluster.kill_leader();
    site.kdc.start_again();
    wait_until("the token to be cancelled", || site.is_cancelled(&token));
}

#[test]
#[ignore = "slow; tests/slow runs it"]
fn nodes_get_new_tokens_for_a_job_that_has_none_or_outlives_its_own() {
    let _turn = Java::take_turn();
    // The nodes' HDFS library uses no token in the last minute of its maximum age.
    let times = TokenTimes { max_age: Duration::from_secs(140), ..TIMES };
    // A node has room for one container, so a job's task and its AM are on different nodes.
    let builder = Cluster::builder().steady_managers().nodes(4).node_size(256, 1);
    let builder = builder.set("yarn.resourcemanager.proxy-user-privileges.enabled", true);
    let site = Site::start(builder, times);
    let (id, token) = site.run_until("end");

    let token_file = site.cluster.path("user.token");
    site.cluster.heddle(&["token", "create", "--user", &site.user, "--out", &token_file]).succeeded();
    let mut without_ticket = site.cluster.program(HEDDLE);
    without_ticket.env("HADOOP_TOKEN_FILE_LOCATION", token_file);
    without_ticket.args(["run", "--shared-file", "hdfs:/private", "--", "cat", "private"]);
    assert_contains(Outcome::of(&mut without_ticket).succeeded(), &["for the user alone"]);
    site.assert_logs_are_uploaded("2");

    let token = read_delegation(&token).unwrap();
    wait_until_time(token.half_age());
    site.wait_for_diagnostics(&id, "the end of its maximum age");
    site.cluster.kill_leader();
    wait_until_time(token.last_expiry);
    site.cluster.write("end", "");
    site.assert_succeeds(&id);
    site.assert_logs_are_uploaded(&id);
}
