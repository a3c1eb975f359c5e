//! Unmodified MapReduce and Spark, with the services that `heddle up` turns on.

use std::process::Command;

use super::restart_agents;
use crate::harness::{Cluster, Java, Running, assert_contains, wait_within};

const WORD_COUNT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/mapreduce.sh");
const SPARK_JOB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/spark/reuse_map_output.py");
/// Otherwise executors on one host ask the service only where each other's files are.
const FETCH_EVERYTHING: &str = "spark.shuffle.readHostLocalDisk=false";

/// Runs the calling test again, in a process whose network has only loopback. `test` runs there.
fn on_loopback_only(test: impl FnOnce()) {
    const INSIDE: &str = "HEDDLE_TEST_IS_IN_NAMESPACE";
    if std::env::var_os(INSIDE).is_some() {
        // MapReduce's tasks find their master by the host's name.
        rustix::system::sethostname(b"localhost").unwrap();
        return test();
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--net", "--uts", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]);
        command
    };
    if !unshare().arg("true").output().is_ok_and(|output| output.status.success()) {
        return eprintln!("skipped: MapReduce's network namespace needs root and iproute2");
    }
    let _turn = Java::take_turn();
    let mut again = unshare();
    again.arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
    again.args(["--exact", "--include-ignored", "--nocapture", std::thread::current().name().unwrap()]);
    assert_contains(Running::start(&mut again).finish_within(Java::PATIENCE).succeeded(), &["1 passed"]);
}

fn wait_while_running(job: &Running, what: &str, holds: impl Fn() -> bool) {
    wait_within(Java::PATIENCE, what, || {
        assert!(!job.has_ended(), "the job ended early");
        holds().then_some(())
    });
}

fn lose_the_leader_and_the_agents(cluster: &Cluster) {
    let killed = cluster.kill_leader();
    assert_ne!(cluster.leader().id, killed.id);
    restart_agents(cluster);
}

#[test]
fn mapreduce_counts_words() {
    on_loopback_only(|| {
        let cluster = Cluster::builder().nodes(2).start();
        let job = Running::start(cluster.program(WORD_COUNT).arg(cluster.conf()));
        assert_contains(job.finish_within(Java::PATIENCE).succeeded(), &["counted 997 words from 3 maps"]);
    });
}

#[test]
#[ignore = "slow; tests/shuffle runs it"]
fn mapreduce_runs_no_map_again_after_losing_the_leader_and_the_agents_between_its_reducers() {
    on_loopback_only(|| {
        let cluster = Cluster::builder().steady_managers().nodes(2).start();
        let job = Running::start(
            cluster.program(WORD_COUNT).arg(cluster.conf()).env("RESUME", cluster.path("resume")),
        );
        wait_while_running(&job, "the first reducer's end", || job.stderr().contains("map 100% reduce 50%"));
        lose_the_leader_and_the_agents(&cluster);
        cluster.write("resume", "");
        assert_contains(job.finish_within(Java::PATIENCE).succeeded(), &["counted 997 words from 3 maps"]);
    });
}

fn submit_spark(java: &Java, cluster: &Cluster, settings: &[&str]) -> Running {
    let usual = [
        "spark.shuffle.service.enabled=true",
        "spark.dynamicAllocation.enabled=true",
        "spark.dynamicAllocation.shuffleTracking.enabled=false",
        "spark.dynamicAllocation.maxExecutors=1",
        "spark.dynamicAllocation.executorIdleTimeout=3s",
        "spark.ui.enabled=false",
        &format!("spark.yarn.jars=local:{}/*", java.jars().display()),
        &format!("spark.yarn.stagingDir={}", cluster.path("staging")),
        &format!("spark.local.dir={}", cluster.path("tmp")),
        &format!("spark.executor.extraJavaOptions={}", Java::QUICK),
        &format!("spark.yarn.am.extraJavaOptions={}", Java::QUICK),
    ];
    let mut command = cluster.program(java.spark_home.join("bin/spark-submit"));
    command.env("SPARK_HOME", &java.spark_home).env("SPARK_LOCAL_IP", "127.0.0.1").args(["--master", "yarn"]);
    command.args(usual.iter().chain(settings).flat_map(|setting| ["--conf", setting]));
    Running::start(command.arg(SPARK_JOB).arg(cluster.path("")))
}

/// Runs the job, and calls `when_idle` while no executor is left of those that wrote its map output.
fn run_spark(java: &Java, cluster: &Cluster, settings: &[&str], when_idle: impl FnOnce()) {
    let job = submit_spark(java, cluster, settings);
    wait_while_running(&job, "the executors to go", || std::fs::exists(cluster.path("idle")).unwrap());
    when_idle();
    cluster.write("resume", "");
    let outcome = job.finish_within(Java::PATIENCE);
    assert_contains(outcome.succeeded(), &["summed twice from 4 maps"]);
}

#[test]
fn spark_reads_the_output_of_executors_that_it_has_given_back() {
    let java = Java::take_turn();
    run_spark(&java, &java.cluster().nodes(2).start(), &[FETCH_EVERYTHING], || ());
}

#[test]
#[ignore = "slow; tests/shuffle runs it"]
fn spark_runs_no_map_again_after_losing_the_leader_and_the_agents() {
    let java = Java::take_turn();
    let cluster = java.cluster().steady_managers().nodes(2).start();
    let settings = ["spark.dynamicAllocation.maxExecutors=2"];
    run_spark(&java, &cluster, &settings, || lose_the_leader_and_the_agents(&cluster));
}

#[test]
#[ignore = "slow; tests/shuffle runs it"]
fn spark_authenticates_on_a_secure_cluster_also_after_losing_the_leader_and_the_agents() {
    let java = Java::take_turn();
    let cluster = java.cluster().secure().steady_managers().nodes(2).start();
    // With the last setting, blocks travel outside frames.
    let settings =
        [FETCH_EVERYTHING, "spark.authenticate=true", "spark.network.maxRemoteBlockSizeFetchToMem=1"];
    run_spark(&java, &cluster, &settings, || lose_the_leader_and_the_agents(&cluster));
}

#[test]
#[ignore = "slow; tests/shuffle runs it"]
fn spark_fails_and_says_why_if_it_does_not_authenticate_on_a_secure_cluster() {
    let java = Java::take_turn();
    let cluster = java.cluster().secure().start();
    let outcome = submit_spark(&java, &cluster, &[]).finish_within(Java::PATIENCE);
    let advice = "add --conf spark.authenticate=true";
    assert_contains(outcome.failed(), &[advice]);
    assert_contains(cluster.json(&["app", "list"])[0]["diagnostics"].as_str().unwrap(), &[advice]);
}

#[test]
#[ignore = "slow; tests/shuffle runs it"]
fn spark_fails_and_says_why_if_it_wants_encrypted_connections() {
    let java = Java::take_turn();
    let cluster = java.cluster().start();
    let settings = [
        "spark.authenticate=true",
        "spark.network.crypto.enabled=true",
        "spark.shuffle.registration.maxAttempts=1",
        "spark.executor.maxNumFailures=1",
    ];
    let outcome = submit_spark(&java, &cluster, &settings).finish_within(Java::PATIENCE);
    assert_contains(outcome.failed(), &["Heddle's shuffle service cannot encrypt connections"]);
}
