//! The data folder and the backup in each `tests/format-N`, which every later release must open, and the simulated
//! cluster that wrote them.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use hadoop::rpc::Method;
use hadoop::security::Security;
use model::calls::*;
use model::link::{DownloadAnswer, Hello, Order, Report};
use model::records::*;
use raft_store::{Config, Replica};
use rm_core::records::{UploadPiece, Uploads};
use rm_core::state::{ClusterState, Decision, LogEntry, format_of};
use scheduler::QueueSource;
use schema::Format;
use support::{assert_layouts, copy_folder, fixtures};

use super::cluster::{Cluster, Job, JobKind, wall_clock};
use super::manager::Managers;
use super::network::{Port, address};
use super::run::{add_agents_and_clients, new_sim};
use super::{calls, checker};
use crate::replica::ReplicatedState;
use crate::service::Upload;
use crate::settings::peers::Peers;

const HOUR_MS: i64 = 3_600_000;
const REMEMBERED: usize = 5;
const SNAPSHOT_AFTER: i32 = 5;
const FORGOTTEN: u64 = 2;
const UPLOADED: &[u8] = b"select count(*) from payroll";

async fn call<M: Method>(attempt: Option<AttemptId>, call: M) -> M::Reply {
    let reply = calls::exchange(address(0, Port::Calls), calls::message(attempt, &call)).await.unwrap();
    reply.and_then(|reply| reply.decode::<M>()).unwrap_or_else(|refusal| panic!("{}: {refusal}", M::NAME))
}

async fn operate() {
    for _ in 0..FORGOTTEN {
        let id = call(None, GetNewApplication {}).await.id;
        call(None, SubmitApplication { submission: Submission { unmanaged: true, ..Submission::new(id) } })
            .await;
        call(None, KillApplication { id, reason: None }).await;
    }
    call(None, AddLabels { labels: vec![NodeLabel { name: "gpu".to_owned(), exclusive: false }] }).await;
    let nodes = [(NodeId::new("host", 2), ["gpu".to_owned()].into())].into();
    call(None, ReplaceLabels { nodes, fail_on_unknown_nodes: true }).await;
    let attributes = [(AttributeKey::new(AttributeKey::CENTRAL, "disk"), "ssd".to_owned())].into();
    let operation = AttributeOperation::Add;
    let hosts = [("host".to_owned(), attributes)].into();
    call(None, MapAttributes { operation, hosts, fail_on_unknown_nodes: false }).await;
    call(None, RefreshQueues {}).await;
    call(None, RefreshAdmins {}).await;
    call(None, RefreshGroups {}).await;
    call(None, RefreshNodeSizes {}).await;
    call(None, RefreshNodes { manner: Decommission::Normal, timeout_seconds: None }).await;
    let size = NodeSize { capacity: Resources::new(4096, 12), overcommit_ms: Some(1000) };
    call(None, ResizeNodes { nodes: [(NodeId::new("host", 1), size)].into() }).await;
    let definition = ReservationDefinition {
        name: "monthly".to_owned(),
        arrival: wall_clock() + HOUR_MS,
        deadline: wall_clock() + 3 * HOUR_MS,
        interpreter: Interpreter::All,
        stages: vec![Stage { size: Resources::new(1024, 1), containers: 1, gang: 1, duration_ms: HOUR_MS }],
        recurrence: "0".to_owned(),
        priority: None,
    };
    let id = call(None, GetNewReservation {}).await;
    call(None, SubmitReservation { id, queue: "plan".to_owned(), definition }).await;
    for (user, is_cancelled) in [("ada", false), ("bob", true)] {
        let renewer = "user".to_owned();
        let user = Some(user.to_owned());
        let note = "laptop".to_owned();
        let token = call(None, CreateToken { renewer, user, lifetime_ms: None, note }).await.token;
        call(None, RenewToken { token: token.clone() }).await;
        if is_cancelled {
            call(None, CancelToken { token }).await;
        }
    }
}

/// Leaves an application with two containers, and asks for more that cannot be met.
async fn leave_running(managers: Managers) {
    let id = call(None, GetNewApplication {}).await.id;
    let piece = UploadPiece { id, total: UPLOADED.len() as u64, offset: 0, bytes: UPLOADED.into() };
    managers.service().call(&calls::caller(None), Upload { piece }).await.unwrap();
    let name = "nightly".to_owned();
    let tags = ["payroll".to_owned()].into();
    let submission =
        Submission { name, tags, unmanaged: true, lifetime_seconds: Some(600), ..Submission::new(id) };
    call(None, SubmitApplication { submission }).await;
    call(None, MoveApplication { id, queue: "etl".to_owned() }).await;
    call(None, UpdatePriority { id, priority: 3 }).await;
    call(None, UpdateLifetime { id, expires: wall_clock() + HOUR_MS }).await;
    let master = Some(id.attempt(1));
    call(master, RegisterMaster { host: "laptop".to_owned(), rpc_port: 7, tracking_url: String::new() })
        .await;
    let ask = |priority, memory_mb| Ask::anywhere(priority, Resources::new(memory_mb, 1), 2);
    let blacklist = BlacklistChange { additions: vec!["slow".to_owned()], removals: Vec::new() };
    let granted =
        call(master, Allocate { asks: vec![ask(1, 1024)], blacklist, ..Allocate::default() }).await.granted;
    let kind = UpdateKind::Increase;
    let size = Some(Resources::new(2048, 1));
    let updates =
        vec![UpdateRequest { id: granted[0].container.id, version: 0, kind, size, execution: None }];
    let tracking_url = Some("http://laptop:8".to_owned());
    let progress = 0.25;
    let asks = vec![ask(2, 4096)];
    call(master, Allocate { response_id: 1, progress, asks, updates, tracking_url, ..Allocate::default() })
        .await;
    // Each is logged, so a snapshot holds all of the above.
    for response_id in 2..2 + SNAPSHOT_AFTER {
        call(master, Allocate { response_id, progress, ..Allocate::default() }).await;
    }
}

fn write(folder: &Path) {
    checker::begin(0, None);
    // The queues remember their file's path, so it is a relative one.
    let scratch = tempfile::tempdir().unwrap();
    let home = env::current_dir().unwrap();
    env::set_current_dir(&scratch).and_then(|()| fs::create_dir("conf")).unwrap();
    let keys = [
        ("heddle.rm.snapshot.after-entries", &*SNAPSHOT_AFTER.to_string()),
        ("yarn.admin.acl", "user"),
        ("yarn.cluster.max-application-priority", "5"),
        ("yarn.node-labels.enabled", "true"),
        ("yarn.resourcemanager.max-completed-applications", &REMEMBERED.to_string()),
        ("yarn.resourcemanager.reservation-system.enable", "true"),
    ];
    let queues = QueueSource::from_pairs([
        ("maximum-am-resource-percent", "0.5"),
        ("root.queues", "default,etl,plan"),
        ("root.default.capacity", "40"),
        ("root.default.user-limit-factor", "3"),
        ("root.etl.capacity", "10"),
        ("root.etl.user-limit-factor", "10"),
        ("root.plan.capacity", "50"),
        ("root.plan.reservable", "true"),
    ]);
    let managers = Managers::new("conf".as_ref(), 1, &keys, &queues);
    let mut sim = new_sim(0, Duration::from_millis(2));
    managers.add_to(&mut sim);
    let job = Job { kind: JobKind::Plain, tasks: 3, master_mb: 1024, task_mb: 1024 };
    add_agents_and_clients(&mut sim, &Rc::new(Cluster::new(0, 1, false)), vec![job; REMEMBERED]);
    sim.run().unwrap();
    let handle = managers.clone();
    sim.client("operator", async {
        operate().await;
        leave_running(handle).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(())
    });
    sim.run().unwrap();
    let state = managers.state(0);
    drop(sim);
    checker::end(&mut checker::Coverage::new()).unwrap();
    copy_folder(&managers.data(0), &folder.join("data"));
    fs::remove_file(folder.join("data/log/LOCK")).unwrap();
    fs::write(folder.join("backup"), backup_of(&state)).unwrap();
    env::set_current_dir(home).unwrap();
}

fn backup_of(state: &ClusterState) -> Vec<u8> {
    let mut state = state.clone();
    state.application_registry.uploads = Uploads::default();
    state.to_backup()
}

fn open(dir: &Path) -> ClusterState {
    let id = "rm1".to_owned();
    let members = [(id.clone(), "127.0.0.1:0".to_owned())].into();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let copy = ReplicatedState::new(None);
        let applied = copy.applied();
        let config = Config {
            id,
            dir: dir.to_owned(),
            members,
            timing: Default::default(),
            compaction: Default::default(),
            format_of,
            joining: Default::default(),
        };
        let peers = Peers { security: Security::Local, bind_host: None };
        let replica = Replica::start(config, Box::new(copy), Arc::new(peers)).await.unwrap();
        tokio::select! {
            _ = replica.leadership() => replica.shutdown().await,
            reason = replica.failed() => panic!("{reason}"),
        }
        ClusterState::clone(&applied.borrow())
    })
}

#[test]
fn the_snapshot_the_log_and_the_backup_give_the_state_that_was_stored() {
    for (format, fixture) in fixtures("rm", write) {
        assert_holds_the_state(&fixture, format);
    }
}

fn assert_holds_the_state(fixture: &Path, format: Format) {
    let [state, replayed] = [true, false].map(|has_snapshot| {
        let folder = tempfile::tempdir().unwrap();
        copy_folder(&fixture.join("data"), folder.path());
        if !has_snapshot {
            fs::remove_file(folder.path().join("snapshot")).unwrap();
        }
        open(folder.path())
    });
    assert_eq!(state.format, format);
    assert!(state == replayed, "the snapshot and the log differ");
    let snapshot = fs::read(fixture.join("data/snapshot")).unwrap();
    assert!(snapshot.windows(UPLOADED.len()).any(|bytes| bytes == UPLOADED), "the snapshot is too early");
    let backup = ClusterState::from_backup(&fs::read(fixture.join("backup")).unwrap()).unwrap();
    assert!(backup == ClusterState::from_backup(&backup_of(&state)).unwrap(), "the backup differs");

    let (running, ended): (Vec<_>, Vec<_>) =
        state.applications.iter().partition(|(_, record)| !record.phase.has_ended());
    assert_eq!(
        (running.len(), ended.len(), state.application_registry.history.len()),
        (1, REMEMBERED, REMEMBERED)
    );
    assert_eq!(state.forgotten.values().sum::<u64>(), FORGOTTEN);
    assert!(ended.iter().any(|(_, record)| record.outcome == Some(FinalStatus::Succeeded)));
    let (id, nightly) = running[0];
    let Submission { name, tags, .. } = &nightly.accepted.submission;
    assert_eq!(
        (&**name, tags.first().unwrap().as_str(), &*nightly.queue),
        ("nightly", "payroll", "root.etl")
    );
    assert_eq!((nightly.priority, nightly.deadline.is_some()), (3, true));
    let attempt = &state.attempts[&id.attempt(1)];
    assert_eq!((attempt.state, attempt.progress), (AttemptState::Running, 0.25));
    assert_eq!(
        (&*attempt.tracking_url, &*attempt.registration.as_ref().unwrap().host),
        ("http://laptop:8", "laptop")
    );

    let [plain, labelled] = [1, 2].map(|port| NodeId::new("host", port));
    assert_eq!(BTreeSet::from_iter(state.nodes.keys()), [&plain, &labelled].into());
    assert_eq!(state.scheduler.node_use(&plain), (Resources::new(3072, 2), 2));
    assert_eq!(state.scheduler.labels(), [NodeLabel { name: "gpu".to_owned(), exclusive: false }]);
    assert_eq!(state.scheduler.label_of(&labelled).as_deref(), Some("gpu"));
    assert!(state.scheduler.queue_source().unwrap().iter().any(|(_, value)| value == "default,etl,plan"));
    assert!(format!("{:?}", state.scheduler).contains("monthly"), "the reservation is lost");
    assert_eq!(Vec::from_iter(state.node_registry.attributes["host"].values()), ["ssd"]);
    assert_eq!(*state.node_registry.admins.value, "user");
    assert!(format!("{:?}", state.scheduler).contains(r#""conf/capacity-scheduler.xml""#));
    assert_eq!(
        state.application_registry.uploads.read(*id, 0, UPLOADED.len() as u64).unwrap().concat(),
        UPLOADED
    );
    let tokens = state.tokens.live.values().map(|token| (&*token.claim.user, &*token.note));
    assert_eq!((Vec::from_iter(tokens), state.tokens.keys.len()), (vec![("ada", "laptop")], 1));
    assert_eq!(state.identity.unwrap().cluster_timestamp, id.cluster_timestamp);
}

/// This covers every kind of decision and record, those that the files lack included.
#[test]
fn what_is_stored_and_sent_keeps_its_layout() {
    assert_layouts("rm.layout", |layout| {
        layout.add::<(LogEntry, Decision, ClusterState)>();
        if layout.format >= Format(2) {
            layout.add::<history::StoredTypes>();
        }
    });
    assert_layouts("link.layout", |layout| layout.add::<(Hello, Report, Order, DownloadAnswer)>());
}
