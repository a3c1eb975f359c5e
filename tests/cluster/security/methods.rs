//! Every RPC method, against every kind of caller.

use std::collections::{BTreeMap, BTreeSet};

use hadoop::rpc::{Client, Identity, METHODS, Method, Protocol, Request, Response};
use model::calls::*;
use model::records::{
    ApplicationState, AttributeOperation, FinalStatus, LaunchContext, RefusalKind, Signal, Submission,
    wall_clock,
};

use super::{HOUR_MS, OWNER, STRANGER, Scene, acting_for, call_as, client_of, issue, refusal};
use crate::harness::{Kdc, block_on};

/// Who may make a call. The first three have ever more rights.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Who {
    AnyUser,
    /// The user whose application, reservation or token it names, or an admin.
    Owner,
    Admin,
    /// An AM, about itself.
    Master,
    /// The AM whose container it names, on the node.
    MasterOnNode,
}

struct Row {
    who: Who,
    request: Request,
    /// Whether a reply withholds all that was asked for.
    is_denial: fn(Response) -> bool,
}

fn row<M: Method>(who: Who, call: M) -> Row {
    Row { who, request: Request::of(&call), is_denial: |_| false }
}

fn is_unauthorized<T>(outcomes: Outcomes<T>) -> bool {
    outcomes.succeeded.is_empty()
        && outcomes.failed.iter().all(|(_, why)| why.message.contains("Unauthorized"))
}

/// The rightful caller makes each call too, so those that end something come last.
fn rows(scene: &Scene) -> Vec<Row> {
    use Who::{Admin, AnyUser, Master, MasterOnNode, Owner};
    let id = scene.master.id;
    let container = scene.grant.container.id;
    let attempt = container.attempt;
    let reservation = scene.reservation;
    let definition = || scene.definition.clone();
    let signal = SignalContainer { id: container, signal: Signal::ThreadDump };
    let start = (scene.grant.token.clone(), LaunchContext::default());
    let queue = || "default".to_owned();
    vec![
        row(AnyUser, GetNewApplication {}),
        row(AnyUser, GetNodes { states: BTreeSet::new() }),
        row(AnyUser, GetClusterMetrics {}),
        row(AnyUser, GetQueueRights {}),
        row(AnyUser, GetLabels {}),
        row(AnyUser, GetSession {}),
        row(AnyUser, GetNodeToLabels {}),
        row(AnyUser, GetLabelsToNodes { labels: BTreeSet::new() }),
        row(AnyUser, GetAttributeKeys {}),
        row(AnyUser, GetAttributesToHosts { keys: BTreeSet::new() }),
        row(AnyUser, GetHostsToAttributes { hosts: BTreeSet::new() }),
        row(AnyUser, GetResourceTypes {}),
        row(AnyUser, GetProfiles {}),
        row(AnyUser, GetProfile { name: "default".into() }),
        row(AnyUser, GetNewReservation {}),
        row(AnyUser, SubmitReservation { id: reservation, queue: "plan".into(), definition: definition() }),
        row(AnyUser, ListReservations { queue: None, id: None, start: -1, end: -1, with_allotments: false }),
        row(AnyUser, GetGroups { user: "root".into() }),
        row(AnyUser, GetServiceStatus {}),
        row(AnyUser, MonitorHealth {}),
        row(AnyUser, CreateToken::default()),
        Row {
            is_denial: |reply| reply.decode::<GetApplications>().unwrap().is_empty(),
            ..row(Owner, GetApplications { users: [OWNER.into()].into(), ..GetApplications::default() })
        },
        Row {
            is_denial: |reply| {
                let listed = reply.decode::<GetQueueInfo>().unwrap().unwrap().applications;
                listed.iter().all(|report| report.user != OWNER)
            },
            ..row(
                Owner,
                GetQueueInfo {
                    queue: queue(),
                    with_applications: true,
                    with_children: false,
                    recursive: false,
                },
            )
        },
        Row {
            is_denial: |reply| reply.decode::<FilterViewable>().unwrap().is_empty(),
            ..row(Owner, FilterViewable { applications: vec![id] })
        },
        row(Owner, SubmitApplication { submission: Submission { unmanaged: true, ..Submission::new(id) } }),
        row(Owner, GetApplicationReport { id }),
        row(Owner, GetAttempts { id }),
        row(Owner, GetAttemptReport { id: attempt }),
        row(Owner, GetContainers { attempt }),
        row(Owner, GetContainerReport { id: container }),
        row(Owner, MoveApplication { id, queue: queue() }),
        row(Owner, UpdatePriority { id, priority: 0 }),
        row(Owner, UpdateLifetime { id, expires: wall_clock() + 3_600_000 }),
        row(Owner, UpdateReservation { id: reservation, definition: definition() }),
        row(Owner, DeleteReservation { id: reservation }),
        row(Owner, RenewToken { token: scene.spare.clone() }),
        row(Owner, CancelToken { token: scene.spare.clone() }),
        row(Admin, CreateToken { user: Some("carol".into()), ..CreateToken::default() }),
        row(Admin, RefreshQueues {}),
        row(Admin, RefreshMaximumPriority {}),
        row(Admin, RefreshAdmins {}),
        row(Admin, RefreshGroups {}),
        row(Admin, RefreshProxyUsers {}),
        row(Admin, RefreshServiceAcls {}),
        row(Admin, RefreshNodes { manner: Decommission::Normal, timeout_seconds: None }),
        row(Admin, GetDrainingNodes {}),
        row(Admin, ResizeNodes { nodes: BTreeMap::new() }),
        row(Admin, RefreshNodeSizes {}),
        row(Admin, AddLabels { labels: Vec::new() }),
        row(Admin, RemoveLabels { names: BTreeSet::new() }),
        row(Admin, ReplaceLabels { nodes: BTreeMap::new(), fail_on_unknown_nodes: false }),
        row(
            Admin,
            MapAttributes {
                operation: AttributeOperation::Add,
                hosts: BTreeMap::new(),
                fail_on_unknown_nodes: false,
            },
        ),
        row(Admin, BecomeStandby {}),
        Row {
            is_denial: |reply| is_unauthorized(reply.decode::<StartContainers>().unwrap().outcomes),
            ..row(MasterOnNode, StartContainers { starts: vec![start] })
        },
        Row {
            is_denial: |reply| is_unauthorized(reply.decode::<GetContainerStatuses>().unwrap()),
            ..row(MasterOnNode, GetContainerStatuses { ids: vec![container] })
        },
        Row {
            is_denial: |reply| is_unauthorized(reply.decode::<UpdateContainers>().unwrap()),
            ..row(MasterOnNode, UpdateContainers { tokens: vec![scene.grant.token.clone()] })
        },
        Row {
            is_denial: |reply| is_unauthorized(reply.decode::<GetLocalizationStatuses>().unwrap()),
            ..row(MasterOnNode, GetLocalizationStatuses { ids: vec![container] })
        },
        row(MasterOnNode, Localize { id: container, resources: BTreeMap::new() }),
        row(MasterOnNode, ReinitializeContainer { id: container, launch: None, auto_commit: true }),
        row(MasterOnNode, RestartContainer { id: container }),
        row(MasterOnNode, RollbackReinitialization { id: container }),
        row(MasterOnNode, CommitReinitialization { id: container }),
        row(MasterOnNode, GetFreePort { id: container }),
        Row { request: Request::of(&signal).on(Protocol::Container), ..row(MasterOnNode, signal.clone()) },
        row(Owner, signal),
        Row {
            is_denial: |reply| is_unauthorized(reply.decode::<StopContainers>().unwrap()),
            ..row(MasterOnNode, StopContainers { ids: vec![container] })
        },
        row(Master, RegisterMaster { host: "localhost".into(), rpc_port: -1, tracking_url: String::new() }),
        row(Master, Allocate::default()),
        row(
            Master,
            FinishMaster {
                status: FinalStatus::Succeeded,
                diagnostics: String::new(),
                tracking_url: String::new(),
            },
        ),
        row(Owner, FailAttempt { id: attempt }),
        row(Owner, KillApplication { id, reason: None }),
        row(Admin, BecomeActive {}),
    ]
}

/// A client has one connection for each protocol.
pub(super) fn open_every_protocol(client: &Client) {
    for protocol in [Protocol::Client, Protocol::Admin, Protocol::HighAvailability, Protocol::Master] {
        assert_ne!(
            refusal(block_on(client.send(&Request::bare(protocol, "none")))),
            Some(RefusalKind::InvalidToken)
        );
    }
}

#[track_caller]
fn is_denied(client: &Client, row: &Row) -> bool {
    match block_on(client.send(&row.request)) {
        Ok(reply) => (row.is_denial)(reply),
        Err(error) => {
            error.to_string().contains("Unauthorized")
                || matches!(
                    refusal::<()>(Err(error)),
                    Some(RefusalKind::AccessControl | RefusalKind::InvalidToken)
                )
        }
    }
}

#[test]
fn every_rpc_method_refuses_all_but_its_authorized_callers() {
    let scene = Scene::new();
    let rows = rows(&scene);
    for (protocol, method) in METHODS {
        let is_its = |row: &Row| (row.request.protocol(), row.request.method()) == (*protocol, *method);
        assert!(rows.iter().any(is_its), "{method} of {protocol:?} needs a row in this file");
    }

    let manager = scene.follower.address();
    let node = &scene.grant.container.node;
    let users_of = |address: &str| {
        let holder = |token: &model::records::Token| client_of(address, Identity::Token(token.clone()));
        [
            ("no token", client_of(address, Identity::User(scene.cluster.user()))),
            ("an expired token", holder(&scene.expired)),
            ("a revoked token", holder(&scene.revoked)),
            ("another user", holder(&scene.stranger)),
            ("the owner", holder(&scene.owner)),
            ("the admin", holder(&scene.admin)),
            ("the master", holder(&scene.master.token)),
        ]
    };
    let mut at_manager = BTreeMap::from(users_of(manager));
    at_manager.insert("an open connection", scene.lingering.clone());
    let mut at_node = BTreeMap::from(users_of(&node.to_string()));
    at_node.insert("the master's NM token", scene.master.node(node));
    at_node.insert("another master's NM token", scene.strangers_master.node(node));
    let callers = |row: &Row| if row.who == Who::MasterOnNode { &at_node } else { &at_manager };
    let rightful = |row: &Row| match row.who {
        Who::AnyUser => &["another user", "the owner", "the admin"][..],
        Who::Owner => &["the owner", "the admin"],
        Who::Admin => &["the admin"],
        Who::Master => &["the master"],
        Who::MasterOnNode => &["the master's NM token"],
    };

    for row in &rows {
        for (name, client) in callers(row).iter().filter(|(name, _)| !rightful(row).contains(name)) {
            assert!(is_denied(client, row), "{:?} served {name}", row.request);
        }
    }
    let report =
        call_as(&scene.cluster, &scene.owner, &GetApplicationReport { id: scene.master.id }).unwrap();
    assert_eq!((report.state, report.lifetime), (ApplicationState::Running, None));
    for row in &rows {
        let name = rightful(row)[0];
        assert!(!is_denied(&callers(row)[name], row), "{:?} refused {name}", row.request);
    }
}

/// The calls that are allowed are made with users' own tickets, or else through the proxy user.
fn check_tickets_and_proxy_users(is_through_proxy: bool) {
    use Who::{Admin, AnyUser, Master, MasterOnNode, Owner};
    let kdc = Kdc::start();
    let (scene, tickets) = Scene::with_kerberos(&kdc);
    let rows = rows(&scene);
    let [admin, owner, stranger, proxy] = [&tickets.admin, &tickets.owner, &tickets.stranger, &tickets.proxy]
        .map(|cache| scene.cluster.ticket(&kdc, cache));
    let proxy_token = Identity::Token(issue(&scene.cluster, "oozie", HOUR_MS));
    let admin_name = scene.cluster.user();
    // Each caller is the user for whom it acts, its credentials, and the most that it may do.
    let callers = [
        (None, &stranger, Some(AnyUser)),
        (None, &owner, Some(Owner)),
        (None, &admin, Some(Admin)),
        (None, &proxy, Some(AnyUser)),
        (Some(STRANGER), &proxy, Some(AnyUser)),
        (Some(STRANGER), &proxy_token, Some(AnyUser)),
        (Some(OWNER), &proxy, Some(Owner)),
        (Some(&admin_name), &proxy, Some(Owner)),
        (Some(&admin_name), &proxy_token, Some(Owner)),
        (Some(OWNER), &stranger, None),
        (Some(OWNER), &admin, None),
        (Some(&admin_name), &Identity::Token(scene.owner.clone()), None),
    ];
    let client = |address: &str, user: Option<&str>, identity: &Identity| match user {
        Some(user) => acting_for(address, identity.clone(), user),
        None => client_of(address, identity.clone()),
    };
    let manager = scene.follower.address();
    for (user, identity, most) in callers {
        let [at_manager, at_node] = [manager, &scene.node.id].map(|address| client(address, user, identity));
        for row in rows.iter().filter(|row| matches!(row.who, Master | MasterOnNode) || Some(row.who) > most)
        {
            let client = if row.who == MasterOnNode { &at_node } else { &at_manager };
            assert!(is_denied(client, row), "{:?} served {identity:?} for {user:?}", row.request);
        }
    }
    let [any_user, owner] = match is_through_proxy {
        true => [STRANGER, OWNER].map(|user| client(manager, Some(user), &proxy)),
        false => [&stranger, &owner].map(|ticket| client(manager, None, ticket)),
    };
    let admin = client(manager, None, &admin);
    for row in &rows {
        let client = match row.who {
            AnyUser => &any_user,
            Owner => &owner,
            Admin => &admin,
            Master | MasterOnNode => continue,
        };
        assert!(!is_denied(client, row), "{:?} refused its {:?}", row.request, row.who);
    }
}

#[test]
fn every_rpc_method_gives_a_ticket_the_rights_of_its_user() {
    check_tickets_and_proxy_users(false);
}

#[test]
fn every_rpc_method_gives_a_proxy_user_the_rights_of_the_user_for_whom_it_acts() {
    check_tickets_and_proxy_users(true);
}
