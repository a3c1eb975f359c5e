//! Lists and reports.

use bytes::Bytes;
use hadoop::rpc::Method;
use model::calls::{
    AddLabels, GetApplicationReport, GetApplications, GetAttemptReport, GetAttempts, GetContainerReport,
    GetContainers, GetQueueInfo, ListScope,
};
use model::records::{
    ApplicationState, Ask, NodeLabel, RefusalKind, Resources, Submission, Timestamp, UsageReport, wall_clock,
};
use serde_json::Value;

use super::{UNKNOWN, User, assert_refused, set_of, with_queues, without_nodes};
use crate::harness::{Cluster, assert_contains, wait_for, wait_until};

#[test]
fn cs_5_filters_combine() {
    let cluster = with_queues(without_nodes(), &["default", "Q-1", "Q-2"])
        .set("yarn.webapp.filter-entity-list-by-user", true)
        .start();
    let user = User::named(&cluster, "caller");
    let other = User::named(&cluster, "other");
    for _ in 0..3 {
        other.submit(other.draft("default"));
    }
    let submit = |(queue, tags)| {
        let before = wall_clock();
        wait_until("the clock to move", || wall_clock() > before);
        user.report(user.submit(Submission {
            tags: set_of(tags),
            name: format!("in-{queue}"),
            ..user.draft(queue)
        }))
    };
    let own =
        [("Q-1", &["Tag1"][..]), ("Q-2", &["Tag1", "Tag2"]), ("Q-1", &["Tag1", "Tag2", "Tag3"])].map(submit);

    let all = GetApplications::default;
    let after =
        |index: usize| GetApplications { started: Some(own[index].started + 1..=Timestamp::MAX), ..all() };
    for (filter, expected) in [
        (all(), 6),
        (GetApplications { limit: Some(1), ..all() }, 1),
        (after(0), 2),
        (after(1), 1),
        (after(2), 0),
        (GetApplications { queues: set_of(&["Q-1"]), ..all() }, 2),
        (GetApplications { queues: set_of(&["Q-1", "root.Q-2"]), ..all() }, 3),
        (GetApplications { users: set_of(&["nobody"]), ..all() }, 0),
        (GetApplications { users: set_of(&["nobody", "caller"]), ..all() }, 3),
        (GetApplications { tags: set_of(&["Tag1"]), ..all() }, 3),
        (GetApplications { tags: set_of(&["Tag2"]), ..all() }, 2),
        (GetApplications { tags: set_of(&["Tag3"]), ..all() }, 1),
        (GetApplications { scope: ListScope::Viewable, ..all() }, 6),
        (GetApplications { scope: ListScope::Own, ..all() }, 3),
    ] {
        assert_eq!(user.list(filter.clone()).len(), expected, "{filter:?}");
    }
    let backwards = GetApplications { started: Some(own[1].started..=own[0].started), ..all() };
    assert_refused(user.call(&backwards), RefusalKind::General, &["after its end"]);

    let listed = |flags: &str| {
        let arguments: Vec<_> = ["app", "list"].into_iter().chain(flags.split(' ')).collect();
        cluster.json(&arguments).as_array().unwrap().iter().map(|app| app["id"].clone()).collect::<Vec<_>>()
    };
    let [s1, s2, s3] = own.map(|report| Value::from(report.id.to_string()));
    assert_eq!(listed("--tag TAG2 --type yarn --state Accepted --since 1h"), [s2.clone(), s3.clone()]);
    assert_eq!((listed("--limit 1"), listed("--name in-Q-2")), (vec![s3], vec![s2]));
    cluster.heddle(&["app", "kill", s1.as_str().unwrap()]).succeeded();
    assert_eq!(listed("--outcome killed --user caller"), [s1]);
}

#[test]
fn cs_7_cs_9_an_unknown_application_is_named_and_an_unscheduled_one_has_placeholder_usage() {
    let cluster = without_nodes().start();
    let user = User::owner(&cluster);
    let unknown = user.call(&GetApplicationReport { id: UNKNOWN });
    assert_refused(unknown, RefusalKind::ApplicationNotFound, &["application_1_0001", "doesn't exist in RM"]);

    let rejected = user.await_state(user.submit(user.draft("nowhere")), ApplicationState::Failed);
    assert_contains(&rejected.diagnostics, &["nowhere"]);
    assert_eq!(rejected.usage, UsageReport::placeholder());
    assert_eq!((rejected.usage.used_containers, rejected.usage.needed), (-1, Resources::new(-1, -1)));
}

#[test]
fn cs_8_cs_10_cs_11_cs_12_cs_13_reports_give_labels_use_attempts_and_containers() {
    let cluster = Cluster::builder()
        .set("yarn.resource-types", "scratch")
        .set("yarn.nodemanager.resource-type.scratch", 16)
        .start();
    let owner = User::owner(&cluster);
    let user = User::named(&cluster, "caller");
    cluster.call(&AddLabels { labels: vec![NodeLabel { name: "high-mem".into(), exclusive: true }] });
    let size = Resources::new(1024, 1).with("scratch", 3, Default::default());
    let labelled =
        |label: &str| vec![Ask { label: Some(label.into()), ..Ask::anywhere(0, Resources::new(1024, 1), 1) }];
    let a1 = owner.submit(Submission { master_size: Some(size.clone()), ..owner.draft("default") });
    let a2 = owner.submit(Submission { master_asks: labelled(""), ..owner.draft("default") });
    let label = Some("high-mem".to_owned());
    let a3 = owner.submit(Submission { master_asks: labelled("high-mem"), label, ..owner.draft("default") });

    let labels = |id| (user.report(id).label, user.report(id).master_label.unwrap());
    assert_eq!(labels(a1), ("<Not set>".into(), "<Not set>".into()));
    assert_eq!(labels(a2), ("<Not set>".into(), "<DEFAULT_PARTITION>".into()));
    assert_eq!(labels(a3), ("high-mem".into(), "high-mem".into()));
    let no_id = GetApplicationReport::decode_request(Bytes::new());
    assert_refused(no_id, RefusalKind::ApplicationNotFound, &[]);

    let usage =
        wait_for("a second of use", || Some(user.report(a1).usage).filter(|usage| usage.vcore_seconds > 0));
    assert_eq!((usage.used_containers, &usage.used), (1, &size));
    assert_eq!([usage.memory_seconds / 1024, usage.custom_seconds["scratch"] / 3], [usage.vcore_seconds; 2]);

    let attempt = a1.attempt(1);
    let container = a1.attempt(1).container(1);
    let report = user.call(&GetAttemptReport { id: attempt }).unwrap();
    assert_eq!((report.id, report.master_container), (attempt, Some(container)));
    assert_eq!(
        user.call(&GetAttempts { id: a1 }).unwrap().iter().map(|one| one.id).collect::<Vec<_>>(),
        [attempt]
    );
    assert_eq!(user.call(&GetContainerReport { id: container }).unwrap().container.size, size);
    assert_eq!(user.call(&GetContainers { attempt }).unwrap()[0].container.id, container);
    assert_refused(
        user.call(&GetAttemptReport { id: a1.attempt(2) }),
        RefusalKind::ApplicationAttemptNotFound,
        &[],
    );
    assert_refused(
        user.call(&GetContainerReport { id: attempt.container(9) }),
        RefusalKind::ContainerNotFound,
        &[],
    );
}

#[test]
fn cs_22_queue_info_gives_shares_and_the_applications_that_the_caller_may_view() {
    let cluster = without_nodes()
        .set("yarn.acl.enable", true)
        .set("yarn.admin.acl", "admin")
        .queues(&[
            ("root.queues", "default,a"),
            ("root.acl_administer_queue", "admin"),
            ("root.default.capacity", "80"),
            ("root.a.capacity", "20"),
            ("root.a.queues", "testqueue,rest"),
            ("root.a.testqueue.capacity", "50"),
            ("root.a.testqueue.maximum-am-resource-percent", "0.2"),
            ("root.a.rest.capacity", "50"),
        ])
        .start();
    let owner = User::named(&cluster, "owner");
    for queue in ["testqueue", "rest", "testqueue"] {
        owner.submit(owner.draft(queue));
    }
    let info = |user, queue: &str| {
        let request = GetQueueInfo {
            queue: queue.into(),
            with_applications: true,
            with_children: false,
            recursive: false,
        };
        User::named(&cluster, user).call(&request).unwrap()
    };

    let queue = info("admin", "testqueue").unwrap();
    assert_eq!((queue.applications.len(), queue.partitions.len()), (2, 1));
    let share = &queue.partitions[""];
    let figures = [
        share.capacity,
        share.absolute_capacity,
        share.maximum_capacity,
        share.absolute_maximum_capacity,
        share.master_fraction,
    ];
    assert!(
        figures.iter().zip([0.5, 0.1, 1.0, 1.0, 0.2]).all(|(got, due)| (got - due).abs() < 1e-4),
        "{figures:?}"
    );
    assert_eq!(info("admin", "nonexistentqueue"), None);
    assert_eq!(info("stranger", "testqueue").unwrap().applications, []);
}

#[test]
fn history_gives_each_step_with_its_cause_and_escapes_control_characters() {
    let cluster = with_queues(Cluster::builder(), &["default", "other"]).start();
    let job = cluster.submit(&[
        "--retries",
        "1",
        "--",
        "sh",
        "-c",
        "test -e $0 && exec sleep 600; touch $0; exit 7",
        &cluster.path("once"),
    ]);
    let steps = || cluster.json(&["app", "history", &job])["steps"].as_array().unwrap().clone();
    wait_until("a task to fail", || steps().iter().any(|step| step["step"] == "CONTAINERS_FAILED"));
    cluster.heddle(&["app", "move", &job, "other"]).succeeded();
    cluster.heddle(&["app", "priority", &job, "3"]).succeeded();
    cluster.heddle(&["app", "kill", &job, "--reason", "wrong \u{1b}[2J input"]).succeeded();

    let mut steps = steps();
    // A master may register before its node has reported it.
    steps.retain(|step| step["step"] != "MASTER_STARTED");
    let by = format!("by {}", cluster.user());
    let expected: [(&str, &[&str]); 8] = [
        ("SUBMITTED", &["root.default"]),
        ("ACCEPTED", &["root.default"]),
        ("MASTER_GRANTED", &["_01_000001"]),
        ("RUNNING", &["registered"]),
        ("CONTAINERS_FAILED", &["task 0", "ended with 7"]),
        ("MOVED", &["root.other", &by]),
        ("PRIORITY_CHANGED", &["0 to 3", &by]),
        ("KILLED", &["killed by user", "wrong \u{1b}[2J input"]),
    ];
    assert_eq!(steps.iter().map(|step| &step["step"]).collect::<Vec<_>>(), expected.map(|(step, _)| step));
    for (step, (_, cause)) in steps.iter().zip(expected) {
        assert_contains(step["cause"].as_str().unwrap(), cause);
    }
    assert_contains(
        cluster.heddle(&["app", "history", &job]).succeeded(),
        &["CAUSE", r"wrong \u{1b}[2J input"],
    );
    assert_contains(cluster.heddle(&["app", "history", "application_1_0001"]).failed(), &["doesn't exist"]);
}
