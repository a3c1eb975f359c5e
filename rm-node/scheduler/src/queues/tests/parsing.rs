use std::time::Duration;

use config::Configuration;
use model::records::{QueueState, Unit};

use super::*;

const T4: &str = "
    . queues=a,b red:100 blue:100
    a 10/15 {red,blue} red:100 blue:100 queues=a1,a2;  a.a1 30/45 red:50 blue:100;  a.a2 70/85 {red} red:50
    b 90 {~}";
const T5: &str = "
    . queues=a,b red:100 blue:100
    a 50/100 {red,blue} red:50/100 blue:30/50 queues=a1,a2
    a.a1 60/60 red:60/30 blue:100/100;  a.a2 40/85 {red} red:40/60
    b 50/100 {red,blue} red:50/100 blue:70/100 queues=b1,b2,b3
    b.b1 10/10 red:60/30 blue:50/100;  b.b2 80/40 red:30 blue:25;  b.b3 10/25 red:10 blue:25";
const SPACED: &str = ". queues=~a~,b,~c;  a 10/15;  b 20;  c 70/70";

#[test]
fn qp_1_fractions_multiply_down_the_tree() {
    assert_t1(&tree(T1));
}

#[test]
fn qp_2_roots_capacity_is_fixed() {
    let tree = tree(&[T7, ". 90"]);
    assert_fractions(&tree, "", &[("root", 1.0, 1.0), ("a", 0.5, 1.0)]);
    assert_says(&describe(tree.warnings()), "root always has 100%");
}

#[test]
fn qp_3_labels_inheritance_and_label_capacities() {
    assert_t3(&tree(T3));
}

#[test]
fn qp_5_a_maximum_below_the_capacity_figure_pins_a_leaf() {
    let tree = tree(&[T5]);
    assert_eq!(labels(&tree, ["a1", "b2", "a2"]), ["blue,red", "blue,red", "red"]);
    assert_eq!(["", "red"].map(|partition| share(&tree, "a2", partition, 8192).capacity), [0.4, 0.4]);
    assert_fractions(&tree, "", &[("a2", 0.2, 0.85), ("b2", 0.4, 0.4), ("b3", 0.05, 0.25)]);
    assert_fractions(&tree, "red", &[("a2", 0.2, 0.6), ("a1", 0.3, 0.3), ("b1", 0.3, 0.3)]);
    assert_fractions(&tree, "blue", &[("b3", 0.175, 1.0)]);
}

#[test]
fn qp_6_absent_labels_inherit_and_blank_means_none() {
    assert_eq!(labels(&tree(&[T4]), ["a", "a1", "a2", "b"]), ["blue,red", "blue,red", "red", ""]);
    assert_eq!(labels(&tree(&[T4, "b {}"]), ["b"]), ["*"]);
}

#[test]
fn qp_7_labels_that_the_cluster_lacks() {
    let share = share(&tree(T3), "a", "red", 0);
    assert_eq!((share.absolute_capacity, share.guaranteed.memory_mb), (0.5, 0));
}

#[test]
fn qp_8_inherited_labels_that_the_cluster_lacks() {
    let share = share(&tree(&[T4]), "a1", "blue", 0);
    assert_eq!((share.absolute_capacity, share.guaranteed.memory_mb), (1.0, 0));
}

#[test]
fn qp_9_label_keys_on_a_flat_tree_and_none_on_root() {
    let tree = tree(&[". queues=a,b;  a 10/15 {red,blue} red:90 blue:90;  b 90 {red,blue} red:10 blue:10"]);
    assert_fractions(&tree, "red", &[("a", 0.9, 1.0)]);
}

#[test]
fn qp_12_child_names_are_trimmed() {
    assert_fractions(&tree(&[SPACED]), "", &[("a", 0.10, 0.15), ("c", 0.70, 0.70)]);
}

#[test]
fn qp_13_nested_names_are_trimmed() {
    let tree = tree(&[SPACED, "a queues=a1,~a2~;  a.a1 60;  a.a2 40"]);
    assert_fractions(
        &tree,
        "",
        &[("a", 0.10, 0.15), ("c", 0.70, 0.70), ("a1", 0.06, 0.15), ("a2", 0.04, 0.15)],
    );
}

#[test]
fn qp_25_empty_list_entries_are_dropped() {
    let tree = tree(&[T7, ". queues=a,,b,;  b queues=b1,;  b.b1 100"]);
    assert_eq!((children(&tree, "root"), children(&tree, "b")), (vec!["a", "b"], vec!["b1"]));
    assert_fractions(&tree, "", &[("b1", 0.5, 1.0)]);
}

#[test]
fn qp_26_state_ignores_case() {
    let tree = tree(&[T2, "b state=stopped"]);
    let state = |queue, holds_applications| tree.find(queue).unwrap().state(holds_applications);
    assert_eq!([state("b", false), state("b1", true)], [QueueState::Stopped, QueueState::Draining]);
    assert_eq!(state("a", true), QueueState::Running);
}

#[test]
fn with_no_queue_keys_there_is_one_default_queue() {
    let tree = tree(&["! maximum-applications=5"]);
    assert_fractions(&tree, "", &[("root.default", 1.0, 1.0)]);
    assert_eq!(tree.warnings(), []);
}

#[test]
fn a_queue_is_found_by_full_path_or_unique_last_name() {
    let tree = tree(&[T7, "a queues=x,only;  a.x 100;  b queues=x;  b.x 100"]);
    assert_eq!(tree.find("only").unwrap().path, "root.a.only");
    assert_eq!(tree.find("root.b.x").unwrap().name(), "x");
    assert_says(&tree.find("x").unwrap_err(), "root.a.x or root.b.x");
    assert_says(&tree.find("a.x").unwrap_err(), "unknown queue: a.x; did you mean root.a.x?");
}

#[test]
fn some_settings_pass_down_and_leaf_settings_do_not() {
    let tree = tree(&[
        T2,
        "! yarn.resource-types=gpu;  . ordering-policy=priority-utilization
        a maximum-allocation=memory-mb=4Gi,gpu=2 disable_preemption=TRUE user-settings.j.doe.weight=0.5
        a user-limit-factor=3 maximum-application-lifetime=600 default-application-lifetime=300
        a.a2 maximum-allocation-vcores=2 maximum-application-lifetime=100 disable_preemption=false
        b.b1 user-limit-factor=-1 ordering-policy=fair maximum-application-lifetime=50",
    ]);
    let [a, a1, a2, b1, b2] = ["a", "a1", "a2", "b1", "b2"].map(|queue| tree.find(queue).unwrap());
    assert_eq!(a.queue_order, QueueOrder::PriorityUtilization);
    assert_eq!(a2.maximum_allocation, Resources::new(4096, 2).with("gpu", 2, Unit::One));
    assert_eq!((a1.preemption_disabled, a2.preemption_disabled), (true, false));
    assert_eq!((a1.user_weight("j.doe"), b1.user_weight("j.doe")), (0.5, 1.0));
    assert_eq!((a1.user_limit_factor, b1.user_limit_factor), (Some(1.0), None));
    assert_eq!(b1.application_order, ApplicationOrder::Fair { size_based_weight: false });
    let seconds = |seconds| Some(Duration::from_secs(seconds));
    assert_eq!(
        [a1, a2, b1, b2].map(|queue| queue.default_lifetime),
        [seconds(300), seconds(100), seconds(50), None]
    );
    assert_says(&describe(tree.warnings()), "root.a is a parent, and this key is for leaves");
}

#[test]
fn the_default_label_passes_to_a_child_that_has_all_its_parents_labels() {
    let tree = tree(&[
        T2,
        "b {x,y} default-node-label-expression=x;  b.b2 {x};  b.b3 default-node-label-expression=~",
    ]);
    let defaults = ["b1", "b2", "b3"].map(|queue| tree.find(queue).unwrap().default_label.as_deref());
    assert_eq!(defaults, [Some("x"), None, None]);
}

#[test]
fn a_hadoop_2_policy_on_a_parent_loads_with_a_warning() {
    for policy in ["fifo", "fair"] {
        let tree = tree(&[T2, &format!("a ordering-policy={policy}")]);
        assert_says(&describe(tree.warnings()), &format!("root.a.ordering-policy is `{policy}`"));
    }
}

#[test]
fn a_key_with_no_effect_gets_its_cause_or_the_nearest_real_key() {
    for (key, phrase) in [
        ("a.a1 user-limit-facter=2", "mean yarn.scheduler.capacity.root.a.a1.user-limit-factor?"),
        ("a acl_administer_queues=*", "mean yarn.scheduler.capacity.root.a.acl_administer_queue?"),
        ("a1 priority=1", "mean yarn.scheduler.capacity.root.a.a1.priority?"),
        ("A priority=1", "mean yarn.scheduler.capacity.root.a.priority?"),
        ("! b.priority=1", "mean yarn.scheduler.capacity.root.b.priority?"),
        ("! maximum-aplications=1", "mean yarn.scheduler.capacity.maximum-applications?"),
        ("a acl_submit_jobs=*", "an old name of yarn.scheduler.capacity.root.a.acl_submit_applications"),
        ("a.a1 acl_application_max_priority=ann", "everyone may use every priority"),
        ("! yarn.acl.enable=true;  a acl_submit_applications=ann", "it keeps nobody out"),
        ("! mapping-rule-format=json mapping-rule-json={\"rule\":[]}", "the field `rule` has no effect"),
        ("gone 50", "root.queues does not list `gone`"),
        ("! per-node-heartbeat.maximum-offswitch-assignments=1", "not on heartbeats"),
    ] {
        assert_says(&describe(tree(&[T2, key]).warnings()), phrase);
    }
    assert_eq!(tree(T3).warnings(), []);
    assert_refused(&[". queues=a;  a capcity=100"], "mean yarn.scheduler.capacity.root.a.capacity?");
}

#[test]
fn a_source_holds_only_the_schedulers_keys_expanded_and_survives_json() {
    let mut conf = Configuration::default();
    conf.set("size", "2048");
    conf.set("yarn.scheduler.minimum-allocation-mb", "${size}");
    let source = QueueSource::of(&conf).unwrap();
    assert_eq!(source.iter().collect::<Vec<_>>(), [("yarn.scheduler.minimum-allocation-mb", "2048")]);
    assert_eq!(
        serde_json::from_str::<QueueSource>(&serde_json::to_string(&source).unwrap()).unwrap(),
        source
    );
}

#[test]
fn queues_can_take_the_cluster_wide_keys_of_another_source() {
    let mine = source(&[T7, "! yarn.acl.enable=true yarn.scheduler.minimum-allocation-mb=1"]);
    let site = source(&[T2, "! yarn.scheduler.minimum-allocation-mb=2"]);
    assert_eq!(mine.with_site_of(&site), source(&[T7, "! yarn.scheduler.minimum-allocation-mb=2"]));
}
