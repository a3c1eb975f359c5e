//! The connection to the RMs, and the agent's own start and stop.

use std::fs;

use model::link::Order;
use rustix::process::Signal;

use crate::rig::{APPLICATION, Rig, Role, assert_ended, eventually, is_alive, shell};

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_new_leader_hears_what_runs_and_what_is_unacknowledged() {
    let rig = Rig::start(&[]).await;
    rig.run(shell("true")).await;
    rig.leader().heard().withholds_acknowledgements = true;
    let unacknowledged = rig.run(shell("exit 3")).await;
    let running = rig.launch(shell("sleep 600")).await;
    rig.managers[2].step_down();
    rig.managers[0].heard().role = Role::Leader;
    eventually("a hello", || !rig.managers[0].heard().hellos.is_empty()).await;

    let hello = rig.hello();
    assert_eq!(hello.heartbeat.completed, [unacknowledged]);
    assert_eq!(hello.heartbeat.containers.iter().map(|held| held.id).collect::<Vec<_>>(), [running]);
    assert_eq!(hello.applications, [APPLICATION]);
    assert!(hello.sequence > rig.managers[2].heard().hellos[0].sequence);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_agent_leaves_a_frozen_leader_and_kills_nothing_meanwhile() {
    let rig = Rig::start(&[]).await;
    let id = rig.launch(shell(&format!("{}; exit 5", rig.gate("go")))).await;
    rig.managers[0].heard().role = Role::Frozen;
    rig.managers[2].heard().role = Role::Frozen;
    rig.open("go");
    rig.status_when(id, |status| status.exit.0 == 5).await;
    rig.managers[1].heard().role = Role::Leader;
    assert_ended(&rig.completion(id).await, 5, &[]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_agent_that_is_asked_to_stop_ends_its_containers_and_says_goodbye() {
    let mut rig = Rig::start(&[]).await;
    let id = rig.launch(shell("echo $$; echo $PPID; sleep 600")).await;
    let pids = rig.numbers(id, 2).await;
    assert!(rig.end_agent(Some(Signal::TERM)).await.success());
    assert_ended(&rig.completion(id).await, -100, &["shutting down"]);
    eventually("the goodbye", || rig.leader().heard().goodbyes == 1).await;
    assert!(!pids.into_iter().any(is_alive));

    rig.start_agent().await;
    rig.leader().order(Order::Shutdown { reason: "too small".to_owned() });
    assert_eq!(rig.end_agent(None).await.code(), Some(1));
    assert!(fs::read_to_string(rig.path("agent.log")).unwrap().contains("too small"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_folder_or_setting_that_cannot_be_used_stops_start_up_and_is_left_alone() {
    let mut rig = Rig::start(&[]).await;
    let refused = |rig: &Rig, arguments: &[&str], phrase: &str| {
        let state = || ["state/journal", "state/heddle-format"].map(|name| fs::read(rig.path(name)).unwrap());
        let before = state();
        let output = rig.command().args(arguments).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(phrase), "{said}");
        assert_eq!(state(), before);
    };
    // The agent has then taken on the cluster's format, and has nothing more to write.
    rig.leader().heard().withholds_acknowledgements = true;
    rig.run(shell("true")).await;
    refused(&rig, &[], "in use by another node agent");
    rig.end_agent(Some(Signal::TERM)).await;
    refused(&rig, &["--set", "yarn.nodemanager.address=0.0.0.0:0"], "only on loopback");
    refused(&rig, &["--set", "yarn.nodemanager.resource.memory-mb=8g"], "memory-mb is `8g`");

    let mut journal = fs::read(rig.path("state/journal")).unwrap();
    journal[14] ^= 1;
    fs::write(rig.path("state/journal"), journal).unwrap();
    refused(&rig, &[], "journal is damaged at byte 6");
    fs::write(rig.path("state/heddle-format"), format!("nm-agent {}\n", schema::Format::NEWEST.0 + 1))
        .unwrap();
    refused(&rig, &[], "newer");
}
