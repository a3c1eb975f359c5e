//! What survives when resource managers die.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use hadoop::rpc::{CallError, Client, ClientOptions, Identity};
use model::calls::{Allocate, GetNewApplication, SubmitApplication};
use model::records::{Ask, ExitStatus, Resources, Submission};

use crate::harness::{
    Cluster, Daemon, Master, assert_contains, block_on, is_alive, kill, wait_for, wait_until,
};

/// A client of one manager that tries each call once.
fn impatient_client(manager: &Daemon, identity: Identity) -> Client {
    let options = ClientOptions { patience: Duration::ZERO, ..ClientOptions::default() };
    Client::new(vec![manager.address().to_owned()], identity, options)
}

fn followers(cluster: &Cluster, leader: &Daemon) -> [Daemon; 2] {
    let others = cluster.managers().into_iter().filter(|manager| manager.id != leader.id);
    others.collect::<Vec<_>>().try_into().unwrap()
}

/// Kills every manager in the midst of a stream of submissions, and gives those that were acknowledged.
fn kill_all_while_submitting(cluster: &Cluster) -> Vec<String> {
    let client = impatient_client(&cluster.leader(), Identity::User(cluster.user()));
    let submit = async || {
        let id = client.call(&GetNewApplication {}).await?.id;
        let submission = Submission { unmanaged: true, ..Submission::new(id) };
        client.call(&SubmitApplication { submission }).await.map(|()| id.to_string())
    };
    let managers = cluster.managers();
    let acknowledged = Mutex::new(Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..2000 {
                if let Ok(id) = block_on(submit()) {
                    acknowledged.lock().unwrap().push(id);
                }
            }
        });
        wait_until("some submissions", || acknowledged.lock().unwrap().len() >= 10);
        for manager in managers.iter() {
            kill(manager.pid);
        }
    });
    acknowledged.into_inner().unwrap()
}

#[test]
fn applications_and_tasks_outlast_every_manager() {
    let cluster = Cluster::builder().managers(3).nodes(2).start();
    let ended = cluster.submit(&["--", "true"]);
    cluster.heddle(&["app", "wait", &ended]).succeeded();
    let task = format!(
        "cd '{}'; echo $$ >> started-$HEDDLE_TASK_INDEX; until [ -e gate-$HEDDLE_TASK_INDEX ]; do sleep 0.1; done; \
         echo done $HEDDLE_TASK_INDEX",
        cluster.path(""),
    );
    let job = cluster.spawn(&["run", "-n", "3", "--name", "survivor", "--", "sh", "-c", &task]);
    let started = |index| cluster.read(&format!("started-{index}"));
    let pids: [u32; 3] =
        [0, 1, 2].map(|index| wait_for("a task", || started(index).strip_suffix('\n')?.parse().ok()));

    let mut acknowledged = kill_all_while_submitting(&cluster);
    assert_contains(cluster.heddle(&["status"]).failed(), &["no leader", "heddle up"]);
    // One task ends while there is nobody to tell.
    cluster.write("gate-0", "");
    wait_until("the first task to end", || !is_alive(pids[0]));
    cluster.up();

    let list = cluster.json(&["app", "list"]);
    let list = list.as_array().unwrap();
    let known: BTreeSet<_> = list.iter().map(|application| application["id"].as_str().unwrap()).collect();
    acknowledged.retain(|id| !known.contains(id.as_str()));
    assert!(acknowledged.is_empty(), "acknowledged and lost: {acknowledged:?}");
    assert_eq!(cluster.application(&ended)["final_status"], "SUCCEEDED");
    let new_id = cluster.call(&GetNewApplication {}).id.to_string();
    assert!(!known.contains(new_id.as_str()), "{new_id} was handed out twice");

    assert!(is_alive(pids[1]) && is_alive(pids[2]));
    cluster.write("gate-1", "");
    cluster.write("gate-2", "");
    let outcome = job.finish();
    for (index, pid) in pids.into_iter().enumerate() {
        assert_eq!(outcome.succeeded().matches(&format!("done {index}")).count(), 1, "{outcome}");
        assert_eq!(started(index), format!("{pid}\n"));
    }
    let survivor = list.iter().find(|application| application["name"] == "survivor").unwrap();
    assert_eq!(cluster.application(survivor["id"].as_str().unwrap())["attempt"], 1);
    wait_until("the queue to empty", || cluster.queue_use("default").is_zero());
}

#[test]
fn a_manager_without_a_majority_grants_nothing() {
    let cluster = Cluster::builder().managers(3).start();
    let mut master = Master::register(&cluster, "default");
    let leader = cluster.leader();
    for follower in &followers(&cluster, &leader) {
        kill(follower.pid);
    }

    let asks = vec![Ask::anywhere(1, Resources::new(256, 1), 1)];
    let request = Allocate { asks, ..Allocate::default() };
    let reply = block_on(impatient_client(&leader, Identity::Token(master.token.clone())).call(&request));
    assert!(matches!(reply, Err(CallError::Unreachable(_))), "{reply:?}");
    let status =
        wait_for("status to fail", || Some(cluster.heddle(&["status"])).filter(|status| status.code != 0));
    assert_contains(status.failed(), &["quorum", "1 of 3 resource managers answer", "heddle up"]);

    // The unanswered call may have been logged all the same. Its repeat must not be granted again.
    cluster.up();
    let grant = master.obtain(1, 256).remove(0);
    master.launch(&grant, "true");
    assert_eq!(master.completion_of(grant.container.id).exit, ExitStatus::SUCCESS);
    assert_eq!(master.granted, [grant]);
}

#[test]
fn a_manager_that_missed_a_compaction_catches_up_from_a_snapshot_and_leads() {
    const KEPT_ENTRIES: u64 = 5;
    let cluster = Cluster::builder()
        .managers(3)
        .set("heddle.rm.snapshot.after-entries", 50)
        .set("heddle.rm.snapshot.keep-entries", KEPT_ENTRIES)
        .start();
    let [absent, present] = followers(&cluster, &cluster.leader());
    kill(absent.pid);
    let index = |manager: &Daemon, name: &str| manager.status[name].as_u64().unwrap();
    let last_seen = index(&cluster.leader(), "applied_index");

    let mut master = Master::register(&cluster, "default");
    let grant = master.obtain(1, 256).remove(0);
    let pid = master.launch_gated(&cluster, &grant, "gate");
    wait_until("the log to be compacted twice", || {
        for _ in 0..20 {
            master.heartbeat();
        }
        cluster
            .managers()
            .iter()
            .all(|manager| index(manager, "snapshot_index") > last_seen + 100 + KEPT_ENTRIES)
    });
    // A leader keeps the entries that it is still trying to send. A follower has dropped them.
    wait_until("the follower to lead", || cluster.heddle(&["member", "lead", &present.id]).code == 0);
    cluster.up();
    wait_until("a snapshot to be installed", || {
        let has_caught_up = |manager: &Daemon| index(manager, "snapshots_installed") > 0;
        cluster.managers().iter().any(|manager| manager.id == absent.id && has_caught_up(manager))
    });

    // Leave it with a partner that lacks a committed entry, and so cannot win the election.
    let others = followers(&cluster, &absent);
    kill(others[0].pid);
    master.heartbeat();
    kill(others[1].pid);
    let _partner = cluster.spawn(&["rm", "--conf", &cluster.conf(), "--id", &others[0].id]);
    master.heartbeat();
    assert_eq!(cluster.leader().id, absent.id);

    assert!(is_alive(pid));
    assert_eq!(cluster.application(master.id)["containers"][0]["id"], grant.container.id.to_string());
    cluster.write("gate", "");
    assert_eq!(master.completion_of(grant.container.id).exit, ExitStatus::SUCCESS);
    assert_ne!(master.obtain(1, 256)[0].container.id, grant.container.id);
}
