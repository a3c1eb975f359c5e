//! Containers outlive the agent.

use std::fs;

use hadoop::token::MasterTokens;
use model::link::Order;
use model::records::ExecutionType::{Guaranteed, Opportunistic};
use model::records::{ContainerPhase, ExitStatus, LocalResourceKind};
use rustix::process::{Pid, Signal, kill_process};

use crate::rig::{Rig, assert_ended, eventually, is_alive, local, shell, with};

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_killed_agent_finds_its_containers_and_their_exit_codes_again() {
    for mut rig in [Rig::start(&[]).await, Rig::start_unprivileged(&[]).await] {
        fs::write(rig.path("code"), "42").unwrap();
        let code = local(&rig.path("code"), LocalResourceKind::File);
        let waiting =
            |gate: &str, then: &str| shell(&format!("echo $$; echo $PPID; {}; {then}", rig.gate(gate)));
        let first = rig.grant(1024, Guaranteed);
        let first_context = waiting("away", "echo last words; exit 9");
        let ends_away = rig.launch_as(&first, first_context.clone()).await;
        let ends_later = rig.launch(with(waiting("later", "exit $(cat code)"), "code", code)).await;
        let mut resized = rig.grant(1024, Guaranteed);
        let stopped = rig.launch_as(&resized, waiting("never", "")).await;
        let queued = rig.launch_as(&rig.grant(4096, Opportunistic), shell("exit 4")).await;
        let killed_early = rig.grant(256, Guaranteed);
        rig.leader().order(Order::Kill {
            id: killed_early.container.id,
            exit: ExitStatus::ABORTED,
            diagnostics: "".into(),
        });
        rig.leader().heard().withholds_acknowledgements = true;
        let unacknowledged = rig.run(shell("exit 3")).await;
        let node = rig.hello().id;
        let away = rig.numbers(ends_away, 2).await;
        let others = [rig.numbers(ends_later, 2).await, rig.numbers(stopped, 2).await].concat();

        let instance = rig.hello().profile.instance;
        rig.end_agent(Some(Signal::KILL)).await;
        rig.open("away");
        eventually("a container and its keeper to end", || !away.iter().copied().any(is_alive)).await;
        rig.start_agent().await;
        assert_eq!(rig.hello().id, node);
        assert_ne!(rig.hello().profile.instance, instance);
        assert!(rig.hello().heartbeat.completed.contains(&unacknowledged));
        assert_ended(&rig.completion(ends_away).await, 9, &["last words"]);
        assert_eq!(rig.status(queued).await.unwrap().phase, ContainerPhase::Scheduled);

        rig.end_agent(Some(Signal::KILL)).await;
        rig.start_agent().await;
        assert!(others.iter().copied().all(is_alive));
        rig.launch_as(&first, first_context).await;
        assert!(rig.start_with(rig.keys.container_token(&killed_early), shell("true")).await.is_err());
        rig.update(&mut resized, |container| container.size.memory_mb = 128).await;
        rig.status_when(stopped, |status| {
            status.memory.is_some_and(|it| it.limit_mb == 128 && it.present_mb > 0)
        })
        .await;
        rig.open("later");
        rig.stop(stopped).await;
        for (id, exit) in [(ends_later, 42), (stopped, -105), (queued, 4)] {
            assert_ended(&rig.completion(id).await, exit, &[]);
        }
        assert_eq!(
            [ends_away, ends_later].map(|id| rig.output(id).lines().count()),
            [3, 2],
            "none ran twice"
        );
        assert!(!others.into_iter().any(is_alive));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_agent_that_is_killed_in_mid_launch_runs_each_container_once() {
    let mut rig = Rig::start(&[("yarn.nodemanager.resource.cpu-vcores", "100")]).await;
    let mut ids = Vec::new();
    for _ in 0..6 {
        let launches = (0..8).map(|_| rig.launch(shell("echo ran; exit 7")));
        ids.extend(futures_util::future::join_all(launches).await);
        rig.end_agent(Some(Signal::KILL)).await;
        rig.start_agent().await;
    }
    for id in ids {
        assert_ended(&rig.completion(id).await, 7, &[]);
        assert_eq!(rig.output(id), "ran\n");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_supervised_agent_leaves_its_containers_for_its_successor() {
    let mut rig = Rig::start(&[("yarn.nodemanager.recovery.supervised", "true")]).await;
    let id = rig.launch(shell(&format!("echo $$; {}; exit 6", rig.gate("go")))).await;
    rig.numbers(id, 1).await;
    assert!(rig.end_agent(Some(Signal::TERM)).await.success());
    rig.start_agent().await;
    rig.open("go");
    assert_ended(&rig.completion(id).await, 6, &[]);
    assert_eq!(rig.leader().heard().goodbyes, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_container_whose_keeper_is_killed_is_ended_and_reported_lost() {
    for rig in [Rig::start(&[]).await, Rig::start_unprivileged(&[]).await] {
        let id = rig.launch(shell("echo $PPID; echo $$; sleep 600 & echo $!; wait")).await;
        let pids = rig.numbers(id, 3).await;
        rig.status_when(id, |status| status.phase == ContainerPhase::Running).await;
        kill_process(Pid::from_raw(pids[0]).unwrap(), Signal::KILL).unwrap();
        assert_ended(&rig.completion(id).await, 154, &["lost"]);
        eventually("its processes to end", || !pids.iter().copied().any(is_alive)).await;
        assert_ended(&rig.run(shell("true")).await, 0, &[]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_agent_kills_the_containers_that_its_journal_does_not_list() {
    for mut rig in [Rig::start(&[]).await, Rig::start_unprivileged(&[]).await] {
        let id = rig.launch(shell("echo $$; (setsid sleep 100 & echo $!); sleep 100")).await;
        let pids = rig.numbers(id, 2).await;
        rig.end_agent(Some(Signal::KILL)).await;
        std::fs::remove_file(rig.path("state/journal")).unwrap();
        rig.start_agent().await;
        assert!(!pids.into_iter().any(is_alive));
        assert_ended(&rig.run(shell("true")).await, 0, &[]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn no_container_starts_on_a_journal_that_has_been_removed() {
    let mut rig = Rig::start(&[]).await;
    rig.run(shell("true")).await;
    let journal = rig.path("state/journal");
    std::fs::remove_file(&journal).unwrap();
    let id = rig
        .launch(shell(&format!("test -e {} || exit 9; echo $$; {}", journal.display(), rig.gate("go"))))
        .await;
    rig.status_when(id, |status| status.phase == ContainerPhase::Running).await;
    rig.end_agent(Some(Signal::KILL)).await;
    rig.start_agent().await;
    rig.open("go");
    assert_ended(&rig.completion(id).await, 0, &[]);
}
