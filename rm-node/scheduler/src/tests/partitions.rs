//! Labels at run time.

use super::*;

const N1: &str = ". queues=a x:100 y:100 z:100;  a 100 {x,y,z} x:100 y:100 z:100";
const N2: &str = ". queues=a,b x:100 y:100;  b 50 x:50 y:50 z:50
    a 50 {x,y,z} x:50 y:50 z:50 queues=a1,a2,a3,a4
    a.a1 40 {x,y} x:50 y:25;  a.a2 20 {y} y:25;  a.a3 20 {x,y,z} x:25 z:50;  a.a4 20 {x,y} x:25 y:50 z:50";
const PARTITIONS: [&str; 4] = ["", "x", "y", "z"];

/// Each node is `HOST` or `HOST:LABEL`.
fn cluster(queues: &[&str], memory_mb: i64, nodes: &str) -> World {
    let mut world = World::new(&[queues, &[LABELS]].concat());
    world.add_labels(&PARTITIONS[1..], true);
    for name in nodes.split(' ') {
        let (host, label) = name.split_once(':').unwrap_or((name, ""));
        world.label(host, label);
        world.add_node(host, memory_mb);
    }
    world
}

fn used(world: &World, queue: &str) -> [i64; 4] {
    PARTITIONS.map(|label| world.share(queue, label).used.memory_mb)
}

fn used_by_user(world: &World, name: &str) -> [i64; 4] {
    let of = |label| world.leaf_report("a", label).users.into_iter().find(|user| user.name == name);
    PARTITIONS.map(|label| of(label).unwrap().used.memory_mb)
}

/// The label that each node's report shows.
fn labels<const N: usize>(world: &World, hosts: [&str; N]) -> [String; N] {
    hosts.map(|host| world.replica.label_of(&node(host)).unwrap_or_default().to_string())
}

fn master_on(label: &str) -> impl FnOnce(&mut Submission) {
    move |submission| {
        submission.unmanaged = false;
        submission.master_asks = vec![on(label, 1)];
    }
}

#[test]
fn nl_1_reports_add_up_all_partitions() {
    let mut world = cluster(&[N1], 2048, "h1:x h2:y h3");
    let app = world.submit_managed("u", "a", gib(1));
    assert_eq!(world.usage(app).used, Resources::new(1024, 1));
    assert_eq!(hosts(&world.ask_for(app, &[on("x", 1)])), ["h1"]);
    assert_eq!(world.usage(app).used, Resources::new(2048, 2));
    assert_eq!(world.usage(app).used_containers, 2);
    let of_user = PARTITIONS.map(|label| world.leaf_report("a", label).users.remove(0).used);
    assert_eq!(of_user, [gib(1), gib(1), Resources::ZERO, Resources::ZERO]);
}

#[test]
fn nl_2_usage_follows_a_relabelled_node() {
    let mut world = cluster(&[N1], 8000, "h1:x h2:y h3");
    let app = world.submit_managed("u", "a", gib(1));
    world.ask_for(app, &[on("x", 1)]);
    for (label, expected, fraction) in [
        ("x", [1024, 1024, 0, 0], 0.128),
        ("z", [1024, 0, 0, 1024], 0.128),
        ("y", [1024, 0, 1024, 0], 0.064),
        ("", [2048, 0, 0, 0], 0.128),
    ] {
        world.label("h1", label);
        assert_eq!(
            [used(&world, "a"), used(&world, "root"), used_by_user(&world, "u")],
            [expected; 3],
            "{label}"
        );
        assert_eq!(world.usage(app).used, Resources::new(2048, 2), "{label}");
        assert!((world.share("a", label).used_capacity - fraction).abs() < 0.001, "{label}");
    }
    for container in &world.containers(app) {
        world.finish(container);
    }
    assert_eq!([used(&world, "a"), used(&world, "root"), used_by_user(&world, "u")], [[0; 4]; 3]);
    assert_eq!(world.usage(app).used, Resources::ZERO);
}

#[test]
fn nl_3_relabelling_with_several_users() {
    let mut world = cluster(&[N1], 80_000, "h1:x h2");
    let apps = ["u1", "u2"].map(|name| world.submit_managed(name, "a", gib(1)));
    world.ask_for(apps[0], &[on("", 1), on("x", 1)]);
    world.ask_for(apps[1], &[on("x", 2)]);
    assert_eq!(used(&world, "a"), [3072, 3072, 0, 0]);
    world.label("h1", "z");
    assert_eq!([used(&world, "a"), used(&world, "root")], [[3072, 0, 0, 3072]; 2]);
    assert_eq!(used_by_user(&world, "u1"), [2048, 0, 0, 1024]);
    assert_eq!(used_by_user(&world, "u2"), [1024, 0, 0, 2048]);
    for app in apps {
        assert_eq!(world.usage(app).used, Resources::new(3072, 3));
    }
}

#[test]
fn nl_4_a_masters_usage_follows_its_node() {
    let mut world = cluster(&[N1], 8000, "h1:x h2:y h3");
    let app = world.submit_with("u", "a", master_on("x"));
    world.ask_for(app, &[on("x", 1)]);
    for label in ["x", "z", ""] {
        world.label("h1", label);
        let only_here = |amount| PARTITIONS.map(|other| if other == label { amount } else { 0 });
        assert_eq!([used(&world, "a"), used_by_user(&world, "u")], [only_here(2048); 2]);
        let reports = PARTITIONS.map(|label| world.leaf_report("a", label));
        assert_eq!(reports.each_ref().map(|report| report.master_used.memory_mb), only_here(1024));
        assert_eq!(reports.map(|report| report.users[0].master_used.memory_mb), only_here(1024));

        // The application's own master shows in the explanation of a second master that it holds back.
        let second = world.submit_with("v", "a", |submission| {
            submission.unmanaged = false;
            submission.master_asks = vec![Ask { size: gib(2), ..on(label, 1) }];
        });
        let wait = world.waits(second).remove(0);
        assert_eq!((wait.limit, wait.partition.as_str()), (Limit::QueueMasterLimit, label));
        assert_eq!((wait.used, wait.holders), (Some(Figure::Resources(gib(1))), vec![app.application]));
        world.remove(second);
    }
}

#[test]
fn nl_5_the_limit_on_masters_follows_the_node() {
    let mut world = cluster(&[N1, "! yarn.scheduler.minimum-allocation-mb=64"], 6400, "h1");
    for label in ["", "x", "y"] {
        world.label("h1", label);
        let limits = PARTITIONS.map(|other| world.leaf_report("a", other).master_limit.memory_mb);
        assert_eq!(limits, PARTITIONS.map(|other| if other == label { 640 } else { 0 }));
    }
}

#[test]
fn nl_6_the_threshold_of_the_masters_blacklist_is_per_partition() {
    let keys = "! yarn.resourcemanager.am-scheduling.node-blacklisting-enabled=true
        ! yarn.resourcemanager.am-scheduling.node-blacklisting-disable-threshold=0.5";
    let mut world = cluster(&[N1, keys], 2048, "h1 h8 h9 h2:x h3:x h6:x h4:y h5:y h7:y");
    for (label, [first, second]) in [("", ["h1", "h8"]), ("x", ["h2", "h3"])] {
        let mut attempt = world.submit_with("u", "a", master_on(label));
        let mut failed_on = Vec::new();
        // With one host listed the master moves on. With two the list is lifted, and it goes back.
        for expected in [first, second, first] {
            assert_eq!(hosts(&world.containers(attempt)), [expected]);
            failed_on.push(expected.to_owned());
            world.scheduler.end_attempt(attempt, false);
            attempt.number += 1;
            world.step(|scheduler| scheduler.start_attempt(attempt, &failed_on));
        }
    }
}

#[test]
fn nl_7_a_move_needs_access_to_the_labels() {
    let mut world = cluster(&[N2], 8192, "h1:x h2:y h3 h4:z");
    let app = world.submit_managed("u", "a1", gib(1));
    assert_eq!(world.ask_for(app, &[on("x", 1), on("y", 1)]).len(), 2);
    let mut move_to =
        |queue| world.step(|scheduler| scheduler.move_application(app.application, queue, &user("u")));
    assert_says(&move_to("a2").unwrap_err().message, "labels {x}, and the queue has access only to {y}");
    assert_eq!(move_to("a1").unwrap(), "root.a.a1");
    for queue in ["a3", "a4", "b"] {
        move_to(queue).unwrap();
    }
    assert_eq!(
        ["b", "root", "a"].map(|queue| used(&world, queue)),
        [[1024, 1024, 1024, 0], [1024, 1024, 1024, 0], [0; 4]]
    );
}

#[test]
fn nl_8_node_counts_per_partition() {
    let mut world = cluster(&[N1], 8000, "h1:x h2:x h3");
    // Every node has 8000 MB, so the reported size of a partition gives its number of nodes.
    let sizes = |world: &World| ["x", ""].map(|label| world.scheduler.cluster_size()[label].memory_mb);
    assert_eq!(sizes(&world), [16_000, 8000]);
    assert_eq!(labels(&world, ["h1", "h2", "h3"]), ["x", "x", ""]);
    world.step(|scheduler| scheduler.retire_node(&node("h1"), NodeState::Shutdown));
    world.add_node("h4", 8000);
    assert_eq!(sizes(&world), [8000, 16_000]);
    assert_eq!(labels(&world, ["h2", "h3", "h4"]), ["x", "", ""]);
    world.label("h2", "");
    assert_eq!(sizes(&world), [0, 24_000]);
    assert_eq!(labels(&world, ["h2", "h3", "h4"]), ["", "", ""]);
}

#[test]
fn a_label_on_an_ask_is_checked() {
    let mut world = cluster(&[N2], 8192, "h1:x h2");
    let app = world.submit("u", "a2");
    let open = world.submit("u", "b");
    for (app, ask, phrase) in [
        (app, on("x", 1), "has access only to {y}"),
        (app, on("x&&y", 1), "only one label"),
        (app, at("h1", &on("y", 1)), "only a request for `*`"),
        (open, on("w", 1), "no such label"),
    ] {
        assert_says(
            &world.call(app, Allocate { asks: vec![ask], ..Allocate::default() }).unwrap_err().message,
            phrase,
        );
    }
}

#[test]
fn an_ask_without_a_label_takes_its_applications_and_then_its_queues() {
    let mut world = cluster(&[N1, "a default-node-label-expression=x"], 8192, "h1:x h2:y h3");
    let plain = world.submit("u", "a");
    let labelled = world.submit_with("u", "a", |submission| submission.label = Some("y".into()));
    assert_eq!(hosts(&world.ask(plain, 1, gib(1))), ["h1"]);
    assert_eq!(hosts(&world.ask(labelled, 1, gib(1))), ["h2"]);
    assert_eq!(hosts(&world.ask_for(labelled, &[on("", 1)])), ["h3"]);
}

#[test]
fn only_a_non_exclusive_partition_lends_and_not_to_masters() {
    let mut world = cluster(&[ONE, "! maximum-am-resource-percent=1"], 2048, "h1 h2:x h3");
    world.add_labels(&["shared"], false);
    world.label("h3", "shared");
    let app = world.submit("u", "a");
    assert_eq!(hosts(&world.ask(app, 3, gib(1))), ["h1", "h1", "h3"]);
    assert_eq!(world.share("a", "shared").used, gib(1));
    let managed = world.submit_managed("v", "a", gib(1));
    assert_eq!((world.counts([managed]), world.limits(managed)), ([0], vec![Limit::NoRoom]));
}

#[test]
fn labels_are_checked_and_a_hosts_label_covers_its_nodes() {
    let mut world = cluster(&[ONE], 2048, "h1 h2");
    let replace = |id: NodeId, names: &[&str]| ReplaceLabels {
        nodes: [(id, names.iter().map(|name| name.to_string()).collect())].into(),
        fail_on_unknown_nodes: true,
    };
    for bad in [replace(node("h1"), &["w"]), replace(node("h1"), &["x", "y"]), replace(node("h9"), &["x"])] {
        assert!(world.scheduler.replace_labels(&bad).is_err());
    }
    for (name, exclusive) in [("a b", true), ("", true), ("x", false)] {
        assert!(world.scheduler.add_labels(&[NodeLabel { name: name.into(), exclusive }]).is_err());
    }
    world.label("h1", "y");
    world.step(|scheduler| scheduler.replace_labels(&replace(NodeId::new("h1", 0), &["x"]))).unwrap();
    assert_eq!(world.scheduler.cluster_size()["x"].memory_mb, 2048);
    world.label("h1", "");
    world.label("h2", "x");
    assert_eq!(world.replica.label_of(&node("h1")), None);
    world.step(|scheduler| scheduler.remove_labels(&["x".to_owned()].into())).unwrap();
    assert_eq!((world.scheduler.cluster_size()[""].memory_mb, world.replica.labelled().count()), (4096, 0));
}
