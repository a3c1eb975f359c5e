//! Who may do what, and the record of it.

use hadoop::rpc::{Identity, Method};
use model::calls::*;
use model::records::{
    ApplicationAcls, ApplicationId, AttributeOperation, QueueRight, RefusalKind, Signal, Submission,
    UsageReport,
};
use serde_json::Value;

use super::agent::Agent;
use super::{User, assert_refused, edit_setting, with_queues, without_nodes};
use crate::harness::{Builder, Cluster, HEDDLE, Outcome, Sandbox, assert_contains, block_on};

const DENIED: RefusalKind = RefusalKind::AccessControl;

fn guarded() -> Builder {
    let builder = without_nodes().set("yarn.acl.enable", true).set("yarn.admin.acl", "admin");
    builder.queues(&[("root.acl_administer_queue", "admin")])
}

fn submit_with_acls(user: &User, queue: &str, view: &str, modify: &str) -> ApplicationId {
    let mut submission = Submission { unmanaged: true, ..user.draft(queue) };
    submission.master_launch.acls = ApplicationAcls { view: Some(view.into()), modify: Some(modify.into()) };
    user.submit(submission)
}

fn heddle_as(cluster: &Cluster, user: &str, arguments: &[&str]) -> Outcome {
    Outcome::of(cluster.program(HEDDLE).env("HADOOP_USER_NAME", user).args(arguments))
}

#[test]
fn cs_6_a_stranger_sees_reduced_reports_or_none() {
    for (hides, expected) in [(false, 6), (true, 0)] {
        let cluster = guarded().set("yarn.webapp.filter-entity-list-by-user", hides).start();
        let owner = User::named(&cluster, "owner");
        for _ in 0..6 {
            owner.submit(owner.draft("default"));
        }
        let reports = User::named(&cluster, "stranger").call(&GetApplications::default()).unwrap();
        assert_eq!(reports.len(), expected);
        for report in reports {
            assert_eq!((&*report.diagnostics, report.attempt.number, report.rpc_port), ("N/A", -1, -1));
            assert_eq!(report.usage, UsageReport::placeholder());
        }
    }
}

#[test]
fn cs_17_cs_18_a_move_needs_a_right_in_the_target() {
    for acl in ["acl_submit_applications", "acl_administer_queue"] {
        let cluster = with_queues(guarded(), &["default", "allowed_queue", "move_queue", "not_allowed"])
            .queues(&[
                ("root.acl_submit_applications", "admin"),
                ("root.default.acl_submit_applications", "owner"),
                (&format!("root.allowed_queue.{acl}"), "u"),
                (&format!("root.move_queue.{acl}"), "moveuser"),
            ])
            .start();
        let owner = User::named(&cluster, "owner");
        let id = submit_with_acls(&owner, "default", "", "u,moveuser");
        let register = RegisterMaster { host: String::new(), rpc_port: 0, tracking_url: String::new() };
        block_on(cluster.client(Identity::Token(owner.report(id).master_token.unwrap())).call(&register))
            .unwrap();

        let move_to = |user, queue: &str| {
            User::named(&cluster, user).call(&MoveApplication { id, queue: queue.into() })
        };
        assert_eq!(move_to("u", "allowed_queue"), Ok(()));
        for queue in ["not_allowed", "move_queue", "unknown_queue"] {
            assert_refused(move_to("u", queue), DENIED, &[]);
        }
        assert_eq!(
            (move_to("moveuser", "move_queue"), &*owner.report(id).queue),
            (Ok(()), "root.move_queue")
        );
        assert_refused(
            owner.try_submit(owner.draft("not_allowed")),
            DENIED,
            &["does not have permission to submit"],
        );

        let mut rights = User::named(&cluster, "u").call(&GetQueueRights {}).unwrap();
        rights.retain(|(_, rights)| !rights.is_empty());
        let held = &QueueRight::ALL[..if acl == "acl_administer_queue" { 2 } else { 1 }];
        assert_eq!(rights, [("root.allowed_queue".to_owned(), held.to_vec())]);
    }
}

#[test]
fn viewing_and_modifying_follow_the_owner_the_admins_the_lists_and_the_queue() {
    let cluster = guarded()
        .set("hadoop.user.group.static.mapping.overrides", "member=readers;lead=leads")
        .queues(&[("root.default.acl_administer_queue", "nobody leads")])
        .start();
    let id = submit_with_acls(&User::named(&cluster, "owner"), "default", "viewer readers", "editor");
    for (name, may_view, may_modify) in [
        ("owner", true, true),
        ("admin", true, true),
        ("lead", true, true),
        ("viewer", true, false),
        ("member", true, false),
        ("editor", false, true),
        ("stranger", false, false),
    ] {
        let user = User::named(&cluster, name);
        assert_eq!(user.call(&GetAttempts { id }).is_ok(), may_view, "{name}");
        assert_eq!(
            heddle_as(&cluster, name, &["app", "history", &id.to_string()]).code == 0,
            may_view,
            "{name}"
        );
        assert_eq!(user.call(&UpdatePriority { id, priority: 1 }).is_ok(), may_modify, "{name}");
        assert_eq!(user.report(id).master_token.is_some(), name == "owner");
    }
    let stranger = User::named(&cluster, "stranger");
    let attempt = id.attempt(1);
    assert_refused(stranger.call(&GetContainers { attempt }), DENIED, &["does not have privilege"]);
    for outcome in [
        stranger.call(&KillApplication { id, reason: None }).map(drop),
        stranger.call(&FailAttempt { id: attempt }),
        stranger.call(&MoveApplication { id, queue: "default".into() }),
        stranger.call(&UpdateLifetime { id, expires: i64::MAX }).map(drop),
        stranger.call(&SignalContainer { id: attempt.container(1), signal: Signal::Kill }),
    ] {
        assert_refused(outcome, DENIED, &["cannot perform operation MODIFY_APP"]);
    }
    assert_eq!(stranger.call(&GetGroups { user: "lead".into() }).unwrap(), ["leads"]);
    let primary = Outcome::of(cluster.program("id").arg("-gn"));
    assert_eq!(stranger.call(&GetGroups { user: cluster.user() }).unwrap()[0], primary.succeeded().trim());
}

fn assert_is_for_admins<M: Method>(stranger: &User, request: M) {
    assert_refused(stranger.call(&request).map(drop), DENIED, &["yarn.admin.acl"]);
}

#[test]
fn admin_calls_are_for_admins_on_every_endpoint_and_a_refresh_changes_who_they_are() {
    let cluster = without_nodes().set("yarn.admin.acl", "admin").start();
    let user = &User::named(&cluster, "stranger");
    assert_is_for_admins(user, RefreshQueues {});
    assert_is_for_admins(user, RefreshMaximumPriority {});
    assert_is_for_admins(user, RefreshAdmins {});
    assert_is_for_admins(user, RefreshGroups {});
    assert_is_for_admins(user, RefreshProxyUsers {});
    assert_is_for_admins(user, RefreshNodes { manner: Decommission::Normal, timeout_seconds: None });
    assert_is_for_admins(user, RefreshNodeSizes {});
    assert_is_for_admins(user, ResizeNodes { nodes: Default::default() });
    assert_is_for_admins(user, AddLabels { labels: Vec::new() });
    assert_is_for_admins(user, RemoveLabels { names: Default::default() });
    assert_is_for_admins(user, ReplaceLabels { nodes: Default::default(), fail_on_unknown_nodes: false });
    let operation = AttributeOperation::Add;
    assert_is_for_admins(
        user,
        MapAttributes { operation, hosts: Default::default(), fail_on_unknown_nodes: false },
    );
    assert_is_for_admins(user, BecomeStandby {});
    assert_is_for_admins(user, BecomeActive {});
    let _agent = Agent::join(&cluster, "host1:1");
    for verb in ["drain", "resume"] {
        assert_contains(
            heddle_as(&cluster, "stranger", &["node", verb, "host1"]).failed(),
            &["yarn.admin.acl"],
        );
    }

    let admin = User::named(&cluster, "admin");
    edit_setting(&cluster, "yarn.admin.acl", "nobody ops");
    edit_setting(&cluster, "hadoop.user.group.static.mapping.overrides", "stranger=ops");
    admin.call(&RefreshGroups {}).unwrap();
    assert_is_for_admins(user, RefreshProxyUsers {});
    admin.call(&RefreshAdmins {}).unwrap();
    assert_eq!(user.call(&RefreshProxyUsers {}), Ok(()));
    assert_is_for_admins(&admin, RefreshProxyUsers {});
}

#[test]
fn the_audit_log_has_each_change_and_refusal_from_every_endpoint() {
    let folder = Sandbox::default();
    let cluster = guarded().managers(3).set("heddle.rm.audit.dir", folder.path("audit")).start();
    let owner = User::named(&cluster, "owner");
    let stranger = User::named(&cluster, "stranger");
    let id = owner.submit(owner.draft("default"));
    owner.report(id);
    stranger.call(&KillApplication { id, reason: None }).unwrap_err();
    heddle_as(&cluster, "stranger", &["app", "history", &id.to_string()]).failed();
    owner.try_submit(Submission { name: "x".repeat(2 << 20), ..owner.draft("default") }).unwrap_err();
    owner.call(&MoveApplication { id, queue: "a\nb".into() }).unwrap_err();
    owner.call(&KillApplication { id, reason: None }).unwrap();

    let text = ["rm1", "rm2", "rm3"].map(|manager| folder.read(&format!("audit/{manager}.log"))).concat();
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let brief = |line: &Value| ["user", "call", "outcome"].map(|key| line[key].as_str().unwrap()).join(" ");
    let mut entries: Vec<_> = lines.iter().filter(|line| line["outcome"] != "unknown").map(brief).collect();
    entries.sort();
    let expected = [
        "owner forceKillApplication done",
        "owner moveApplicationAcrossQueues refused",
        "owner submitApplication done",
        "owner submitApplication refused",
        "stranger forceKillApplication refused",
        "stranger getHistory refused",
    ];
    assert_eq!(entries, expected, "{text}");
    assert_contains(&text, &[&format!("kill {id}"), "MODIFY_APP", "\"address\":\"127.0.0.1\""]);
}
