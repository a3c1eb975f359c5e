use super::*;

const FLEXIBLE: &str = ". queues=a,b;  a 1w;  b 1w auto-queue-creation-v2.enabled=true";

/// `busy` is the last name of the leaf that holds applications.
fn refresh(tree: &QueueTree, texts: &[&str], busy: &str) -> Result<QueueTree, String> {
    tree.refresh(&source(texts), |leaf| leaf.name() == busy).map_err(|problems| describe(&problems))
}

#[test]
fn qp_4_a_refresh_adds_labels() {
    assert_t3(&refresh(&tree(&[T2]), T3, "a1").unwrap());
}

#[test]
fn qp_11_cluster_labels_that_no_queue_uses() {
    let keys = plus(T1, ". {red,blue}");
    let loaded = tree(&keys);
    for tree in [&refresh(&loaded, &keys, "").unwrap(), &loaded] {
        assert_t1(tree);
        assert_eq!(["red", "blue"].map(|label| share(tree, "root", label, 8192).capacity), [0.0, 0.0]);
    }
}

#[test]
fn qp_18_a_running_queue_cannot_be_moved() {
    let old = tree(&[". queues=a;  a 100 queues=x,y;  a.x 50;  a.y 50"]);
    let refusal = refresh(&old, &[". queues=a,x;  a 50 queues=y;  a.y 100;  x 50"], "").unwrap_err();
    assert_says(&refusal, "root.a.x to stay, since it is running");
    assert_eq!(children(&old, "a"), ["x", "y"]);
}

#[test]
fn qp_19_a_new_queue_joins_its_parents_children() {
    let new = refresh(&tree(&[T2]), &[T2, "b queues=b1,b2,b3,b4;  b.b4 0"], "").unwrap();
    assert_eq!(children(&new, "b"), ["b1", "b2", "b3", "b4"]);
}

#[test]
fn qp_21_global_user_limit_defaults() {
    let limits = |tree: &QueueTree| {
        ["a", "b"]
            .map(|name| tree.find(name).unwrap())
            .map(|q| (q.minimum_user_limit_percent, q.user_limit_factor))
    };
    let own = "a minimum-user-limit-percent=15 user-limit-factor=1.5";
    let old = tree(&[T7, own, "! minimum-user-limit-percent=20 user-limit-factor=2"]);
    assert_eq!(limits(&old), [(15.0, Some(1.5)), (20.0, Some(2.0))]);
    assert_eq!(limits(&refresh(&old, &[T7, own], "").unwrap()), [(15.0, Some(1.5)), (100.0, Some(1.0))]);
}

#[test]
fn a_queue_stays_stopped_until_it_is_told_to_run_even_in_a_rebuilt_tree() {
    let is_stopped = |tree: &QueueTree| tree.find("b").unwrap().is_stopped;
    let without_key = refresh(&tree(&[T7, "b state=STOPPED"]), &[T7], "").unwrap();
    assert!(is_stopped(&without_key) && is_stopped(&QueueTree::parse(without_key.source()).unwrap()));
    assert_says(&describe(without_key.warnings()), "stays so until this key says RUNNING");
    assert!(!is_stopped(&refresh(&without_key, &[T7, "b state=RUNNING"], "").unwrap()));
}

#[test]
fn only_a_stopped_and_empty_queue_is_removed() {
    let only_a = ". queues=a;  a 100";
    let running = tree(&[T7]);
    let stopped = tree(&[T7, "b state=STOPPED"]);
    assert_eq!(children(&refresh(&stopped, &[only_a], "a").unwrap(), "root"), ["a"]);
    assert_eq!(children(&refresh(&running, &[only_a, "b state=STOPPED"], "a").unwrap(), "root"), ["a"]);
    assert_says(&refresh(&stopped, &[only_a], "b").unwrap_err(), "it holds applications");
    assert_says(&refresh(&running, &[only_a, "b state=STOPPED"], "b").unwrap_err(), "it holds applications");
}

#[test]
fn a_leaf_becomes_a_parent_only_when_stopped_and_empty() {
    let old = tree(&[T7]);
    let split = "b queues=x;  b.x 100";
    assert_says(&refresh(&old, &[T7, split], "").unwrap_err(), "root.b to stay a leaf while it is running");
    assert_says(&refresh(&old, &[T7, split, "b state=STOPPED"], "b").unwrap_err(), "it holds applications");
    let parent = refresh(&old, &[T7, split, "b state=STOPPED"], "").unwrap();
    assert!(refresh(&parent, &[T7], "").unwrap().find("b").unwrap().is_leaf);
}

#[test]
fn some_settings_cannot_change_under_a_running_queue() {
    let old = tree(&[T2, "! yarn.resource-types=disk"]);
    for (keys, phrase) in [
        ("a maximum-allocation-mb=4096", "root.a.maximum-allocation-mb is `4096`"),
        ("! yarn.scheduler.maximum-allocation-vcores=2", "yarn.scheduler.maximum-allocation-vcores is `2`"),
        ("a auto-create-child-queue.enabled=true", "an existing parent cannot switch it"),
        ("! yarn.resource-types=disk yarn.resource-types.disk.units=G", "disk.units is `G`"),
    ] {
        assert_says(&refresh(&old, &[T2, keys], "").unwrap_err(), phrase);
    }
    let lowered =
        refresh(&tree(&[T7, "a state=STOPPED"]), &[T7, "a maximum-allocation-mb=4096"], "").unwrap();
    assert_eq!(lowered.find("a").unwrap().maximum_allocation.memory_mb, 4096);
}

#[test]
fn auto_created_queues_survive_and_take_the_new_template() {
    let mut old = tree(&[FLEXIBLE]);
    old.add_auto_queue("root.b.x").unwrap();
    let new =
        refresh(&old, &[FLEXIBLE, "b auto-queue-creation-v2.template.maximum-capacity=80"], "").unwrap();
    assert_fractions(&new, "", &[("x", 0.5, 0.8)]);
    let gone = [". queues=a;  a 1w;  b state=STOPPED"];
    assert_says(&refresh(&old, &gone, "x").unwrap_err(), "root.b.x holds applications");
    assert_eq!(refresh(&old, &gone, "").unwrap().auto_queues().count(), 0);
}

#[test]
fn a_rollback_undoes_additions_and_stops_unless_it_would_strand_an_application() {
    let first = tree(&[T7]);
    let second = refresh(&first, &[T7, ". queues=a,b,c;  b state=STOPPED"], "").unwrap();
    let back = second.roll_back(first.source(), |_| false).unwrap();
    assert!(back.iter().eq(first.iter()));
    let refusal = second.roll_back(first.source(), |leaf| leaf.name() == "c").unwrap_err();
    assert_says(&describe(&refusal), "root.c to stay, since it holds applications");
}
