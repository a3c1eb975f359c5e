use super::*;

const NESTED_AMOUNTS: &str =
    ". queues=a;  a [memory=100]/[memory=200] queues=x,y;  a.x [memory=50];  a.y [memory=50]";

#[test]
fn qp_14_the_default_partitions_sum_is_checked() {
    assert_refused(&plus(T1, "c.c2 5"), "children of root.c sum to 95; expected 100");
}

#[test]
fn qp_15_a_labels_sum_is_checked() {
    assert_refused(&plus(T3, "b.b3 red:24"), "children of root.b sum to 99 for label red");
}

#[test]
fn qp_16_a_labels_sum_is_checked_under_a_wildcard() {
    assert_refused(&plus(T3, "b.b3 red:24;  . {*};  b {*}"), "children of root.b sum to 99 for label red");
}

#[test]
fn qp_17_a_lone_child_must_hold_all_of_a_label() {
    let n1 = ". queues=a x:100 y:100 z:100;  a 100 {x,y,z} x:100 y:100 z:70";
    assert_refused(&[n1], "children of root sum to 70 for label z");
}

#[test]
fn qp_22_a_childs_labels_lie_within_its_parents() {
    for child in ["a.a1 100 {*}", "a.a1 100 {y}"] {
        assert_refused(&[T7, "a {x} queues=a1", child], "only labels that its parent root.a has: {x}");
    }
}

#[test]
fn qp_23_the_default_expression_must_be_accessible() {
    assert_refused(
        &[T7, "b {y} default-node-label-expression=x"],
        "root.b.default-node-label-expression is `x`",
    );
}

#[test]
fn qp_24_root_needs_children() {
    for keys in [". queues=", ". queues=~,", "a 100"] {
        assert_refused(&[keys], "expected the names of root's children");
    }
}

#[test]
fn qp_27_malformed_numbers() {
    assert_refused(&[T7, "a 50%"], "root.a.capacity is `50%`");
    assert_refused(&[T7, "a 1W;  b 1w"], "root.a.capacity is `1W`");
    assert_refused(&[T7, "a 1w/2w;  b 1w"], "root.a.maximum-capacity is `2w`");
}

#[test]
fn each_invalid_setting_is_refused_by_its_key() {
    for (keys, phrase) in [
        ("a 50,5", "root.a.capacity is `50,5`"),
        ("a NaN", "root.a.capacity is `NaN`"),
        ("a 101", "root.a.capacity is `101`"),
        ("a 10001w", "root.a.capacity is `10001w`"),
        ("a [memory=8GB]", "root.a.capacity is `[memory=8GB]`"),
        ("a [memory=50%]", "root.a.capacity is `[memory=50%]`"),
        ("a x:100/-1", "x.maximum-capacity is `-1`"),
        ("a 49.9", "sum to 99.9;"),
        ("a 0;  b 0", "children of root sum to 0;"),
        (". default:-1/-1", "root.accessible-node-labels.default.capacity is `-1`"),
        ("gone x:100", "root.gone.accessible-node-labels.x.capacity is `100`"),
        ("a 0 queues=x;  a.x 100;  b 100", "root.a.capacity is `0`; expected more than 0"),
        ("b 1w", "root.b.capacity is `1w`; expected a percentage"),
        ("b [memory=1024]", "expected a percentage"),
        ("a x:1w", "x.capacity is `1w`; expected a percentage"),
        ("a queues=x;  a.x [memory=1024]", "absolute together or not at all"),
        ("a state=DRAINING", "expected RUNNING or STOPPED"),
        ("a state=STOPPED queues=x;  a.x 100 state=RUNNING", "its parent root.a is stopped"),
        ("a maximum-allocation-mb=9000", "root.a.maximum-allocation-mb is `9000`"),
        ("a maximum-allocation=vcores=5", "the cluster's maximum allocation"),
        ("! yarn.scheduler.minimum-allocation-mb=0", "expected 1 or more"),
        ("! yarn.scheduler.maximum-allocation-mb=512", "at least yarn.scheduler.minimum-allocation-mb"),
        ("a user-settings.u.weight=-1", "user-settings.u.weight is `-1`"),
        (
            ". user-settings.u.weight=3;  a minimum-user-limit-percent=50",
            "root.user-settings.u.weight is `3`",
        ),
        ("a maximum-application-lifetime=5 default-application-lifetime=6", "lifetime is `6`"),
        ("! resource-calculator=Dominant", "resource-calculator is `Dominant`"),
        ("a ordering-policy=utilization", "on a leaf"),
        (". ordering-policy=random", "on a parent"),
        (". reservable=true", "only a leaf can take reservations"),
        (". queues=a,b,c.d", "names with no dots"),
        ("a acl_application_max_priority=[user=u]", "max_priority=5"),
    ] {
        assert_refused(&[T7, keys], phrase);
    }
}

#[test]
fn amounts_must_fit_their_parents_and_their_maximums() {
    assert_eq!(guarantees(&tree(&[NESTED_AMOUNTS]), 50, ["a", "x"]), [50, 25]);
    for (keys, phrase) in [
        ("a.x [memory=51]", "sum to 101 memory-mb; expected at most the 100"),
        ("a.x 50;  a.y 50", "absolute together or not at all"),
        ("a.x [memory=50]/[memory=49]", "root.a.x.capacity is `[memory=50]`; expected at most the 49"),
        (
            "a.x [memory=50]/[memory=201]",
            "root.a.x.maximum-capacity is `[memory=201]`; expected at most the 200",
        ),
    ] {
        assert_refused(&[NESTED_AMOUNTS, keys], phrase);
    }
}

#[test]
fn sums_have_a_tolerance_and_zero_is_allowed_where_it_is_meant() {
    for (keys, absolute_capacity) in [
        ("a 49.96", 0.4996),
        ("a 0;  b 0;  . allow-zero-capacity-sum=true", 0.0),
        ("a 0;  b 0;  . 1w", 0.0),
        ("a 0 queues=x;  b 100", 0.0),
        ("a 0 queues=x allow-zero-capacity-sum=true;  a.x 100;  b 100", 0.0),
    ] {
        assert_fractions(&tree(&[T7, keys]), "", &[("a", absolute_capacity, 1.0)]);
    }
}

#[test]
fn every_bad_value_is_reported_at_once() {
    let problems = QueueTree::parse(&source(&[T7, "a x;  b y state=z"])).unwrap_err();
    assert_eq!(problems.len(), 3, "{problems:?}");
}

#[test]
fn a_tree_has_at_most_100_levels() {
    let chain = |levels: usize| {
        let path = |level| format!("root{}", ".q".repeat(level));
        let level = |level| [(path(level) + ".queues", "q"), (path(level + 1) + ".capacity", "100")];
        QueueTree::parse(&QueueSource::from_pairs((0..levels).flat_map(level)))
    };
    assert_eq!(chain(100).unwrap().iter().count(), 101);
    assert_says(&describe(&chain(101).unwrap_err()), "at most 100 levels");
}

#[test]
fn values_that_are_hardly_meant_load_with_a_warning() {
    for (keys, phrase) in [
        ("a 50/0.8", "root.a.maximum-capacity is `0.8`; the queue stops at 0.8% of the cluster, short of"),
        ("a 50/60 queues=x;  a.x 100/50", "stops at 30% of the cluster, short of its guarantee of 50%"),
        ("a user-limit-factor=0", "root.a.user-limit-factor is `0`; that leaves a user next to nothing"),
        ("! user-limit-factor=-2", "capacity.user-limit-factor is `-2`"),
        ("a minimum-user-limit-percent=0.25", "this is a percentage"),
        ("a minimum-user-limit-percent=200", "this is a percentage"),
    ] {
        let tree = tree(&[T7, keys]);
        assert_eq!(tree.warnings().len(), 1, "{keys}");
        assert_says(&describe(tree.warnings()), phrase);
    }
    assert_eq!(tree(&[T7, "a 50/100 queues=x;  a.x 100/50 user-limit-factor=-1"]).warnings(), []);
    assert_refused(&[T7, ". queues=a~b"], "only commas separate the names in");
}
