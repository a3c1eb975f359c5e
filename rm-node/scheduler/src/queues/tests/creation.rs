use super::*;

const LEGACY: &str = "
    . queues=default,team,users;  default 25;  team 25
    users 50 auto-create-child-queue.enabled=true leaf-queue-template.capacity=60";
const FLEXIBLE: &str =
    ". queues=default,team,users;  default 1w;  team 1w;  users 2w auto-queue-creation-v2.enabled=true";

/// The path, with `+` in front if it must be created. The application is called `job`.
fn place(tree: &QueueTree, user: &str, groups: &[&str], queue: &str) -> Result<String, String> {
    let groups: Vec<String> = groups.iter().map(|&group| group.to_owned()).collect();
    let path = tree.place(&Submission { user, groups: &groups, name: "job", queue })?;
    Ok(if tree.get(&path).is_none() { format!("+{path}") } else { path })
}

/// Each rule is the inside of a JSON object, which matches all users unless it has a `type`.
fn json(rules: &[&str]) -> String {
    let rule = |rule: &&str| {
        format!("{{{}{rule}}}", if rule.contains("'type'") { "" } else { "'type':'user','matches':'*'," })
    };
    let rules = rules.iter().map(rule).collect::<Vec<_>>().join(",").replace('\'', "\"");
    format!("! mapping-rule-format=json mapping-rule-json={{\"rules\":[{rules}]}}")
}

#[test]
fn legacy_rules_run_in_order_for_the_queue_called_default() {
    let rules =
        "! queue-mappings=u:ann:team,g:staff:users.%user,u:bob:%primary_group,u:%user:%secondary_group";
    let tree = tree(&[LEGACY, rules]);
    for (user, groups, queue, expected) in [
        ("ann", &["staff"][..], "default", "root.team"),
        ("ann", &[], "root.default", "root.default"),
        ("j.doe", &["x", "staff"], "", "+root.users.j_dot_doe"),
        ("bob", &["nowhere", "team"], "default", "root.default"),
        ("eve", &["default", "nowhere", "team"], "default", "root.team"),
    ] {
        assert_eq!(place(&tree, user, groups, queue).as_deref(), Ok(expected), "{user}");
    }
}

#[test]
fn the_override_and_application_names_apply_too() {
    let rules =
        "! queue-mappings-override.enable=true yarn.scheduler.queue-placement-rules.app-name=job:team";
    assert_eq!(place(&tree(&[LEGACY, rules]), "ann", &[], "root.default").unwrap(), "root.team");
}

#[test]
fn an_unmapped_submission_needs_a_leaf_or_a_full_path_under_a_flexible_parent() {
    let legacy = tree(&[LEGACY]);
    let flexible = tree(&[FLEXIBLE]);
    assert_eq!(place(&flexible, "ann", &[], "root.users.a.b").unwrap(), "+root.users.a.b");
    for (tree, queue, phrase) in [
        (&legacy, "root.users.new", "unknown queue: root.users.new"),
        (&legacy, "users", "non-leaf queue: root.users"),
        (&flexible, "users.new", "unknown queue"),
        (&flexible, "root.users.a.b.c", "maximum-queue-depth is 2"),
        (&flexible, "root.users.", "each name must have"),
        (&flexible, "root.users.*", "each name must have"),
    ] {
        assert_says(&place(tree, "ann", &[], queue).unwrap_err(), phrase);
    }
}

#[test]
fn each_json_policy_and_fallback_places_as_it_says() {
    for (rules, expected) in [
        (&["'policy':'user','parentQueue':'root.users'"][..], Ok("+root.users.ann")),
        (&["'policy':'primaryGroupUser','parentQueue':'users'"], Ok("+root.users.staff.ann")),
        (&["'policy':'secondaryGroupUser','parentQueue':'users'"], Ok("+root.users.team.ann")),
        (&["'policy':'applicationName','parentQueue':'users'"], Ok("+root.users.job")),
        (&["'policy':'specified'", "'policy':'primaryGroup'", "'policy':'secondaryGroup'"], Ok("root.team")),
        (&["'policy':'user','parentQueue':'users','create':false"], Ok("root.default")),
        (&["'policy':'setDefaultQueue','value':'team'", "'policy':'defaultQueue'"], Ok("root.team")),
        (&["'policy':'user','fallbackResult':'placeDefault'", "'policy':'reject'"], Ok("root.default")),
        (
            &["'type':'group','matches':'team','policy':'custom','customPlacement':'users.x'"],
            Ok("+root.users.x"),
        ),
        (&["'type':'application','matches':'other','policy':'reject'"], Ok("root.default")),
        (
            &["'policy':'user','fallbackResult':'reject'"],
            Err("rejected by mapping rule 1: unknown queue: ann"),
        ),
        (&["'policy':'user'", "'policy':'reject'"], Err("rejected by mapping rule 2")),
    ] {
        let placed = place(&tree(&[FLEXIBLE, &json(rules)]), "ann", &["staff", "team"], "default");
        match expected {
            Ok(path) => assert_eq!(placed.as_deref(), Ok(path), "{rules:?}"),
            Err(phrase) => assert_says(&placed.unwrap_err(), phrase),
        }
    }
}

#[test]
fn a_rule_that_could_never_place_is_refused() {
    for (rule, phrase) in [
        ("x:ann:team", "expected u:USER:QUEUE"),
        ("u:ann", "expected u:USER:QUEUE"),
        ("u:ann:nowhere", "unknown queue: nowhere"),
        ("u:ann:root.nowhere", "root does not create queues"),
        ("u:ann:users", "non-leaf queue"),
        ("u:ann:team.%user", "root.team is a leaf"),
        ("u:ann:root.nowhere.%user", "root does not create queues"),
        ("u:ann:users.%usr", "`%usr` is not a variable"),
    ] {
        assert_refused(&[LEGACY, &format!("! queue-mappings={rule}")], phrase);
    }
    assert_refused(
        &[T7, "a queues=x;  a.x 100;  b queues=x;  b.x 100;  ! queue-mappings=u:ann:x"],
        "ambiguous",
    );
    assert_refused(
        &[FLEXIBLE, &json(&["'type':'group','matches':'*','policy':'reject'"])],
        "name of one group",
    );
    assert_refused(&[FLEXIBLE, &json(&["'policy':'custom'"])], "needs a `customPlacement`");
    assert_refused(&[FLEXIBLE, &json(&["'policy':'users'"])], "unknown variant `users`");
}

#[test]
fn legacy_leaves_get_the_templates_capacity_while_there_is_room() {
    let mut tree = tree(&[LEGACY]);
    tree.add_auto_queue("root.users.one").unwrap();
    tree.add_auto_queue("root.users.two").unwrap();
    assert_eq!(["one", "two"].map(|queue| share(&tree, queue, "", 1024).capacity), [0.6, 0.0]);
    assert!(tree.remove_auto_queue("root.users.one") && !tree.remove_auto_queue("root.team"));
    assert_eq!(share(&tree, "two", "", 1024).capacity, 0.6);
}

#[test]
fn a_templates_amount_returns_with_the_nodes() {
    let mut tree = tree(&[LEGACY, "users leaf-queue-template.capacity=[memory=4Gi,vcores=2]"]);
    tree.restore_auto_queue("root.users.one").unwrap();
    tree.restore_auto_queue("root.users.two").unwrap();
    assert_eq!(
        [0, 8192, 16384].map(|total| guarantees(&tree, total, ["one", "two"])),
        [[0, 0], [4096, 0], [4096; 2]]
    );
}

#[test]
fn creation_has_limits_that_restoring_does_not() {
    for (base, keys, phrase) in [
        (LEGACY, "users auto-create-child-queue.max-queues=1", "max-queues is 1"),
        (LEGACY, "users auto-create-child-queue.fail-on-exceeding-parent-capacity=true", "no capacity left"),
        (FLEXIBLE, "users auto-queue-creation-v2.max-queues=1", "max-queues is 1"),
        (FLEXIBLE, "users queues=one;  users.one 100", "must be weights"),
    ] {
        let mut tree = tree(&[base, keys]);
        tree.add_auto_queue("root.users.one").unwrap();
        assert_says(&tree.add_auto_queue("root.users.two").unwrap_err(), phrase);
        assert!(tree.get("root.users.two").is_none() && tree.restore_auto_queue("root.users.two").is_ok());
    }
}

#[test]
fn flexible_queues_take_the_strongest_template() {
    let mut tree = tree(&[
        FLEXIBLE,
        "* auto-queue-creation-v2.template.priority=1 auto-queue-creation-v2.template.capacity=2w
        users auto-queue-creation-v2.template.priority=2 auto-queue-creation-v2.parent-template.capacity=6w
        users.* auto-queue-creation-v2.leaf-template.maximum-applications=7;  users.own priority=3",
    ]);
    assert_eq!(tree.warnings(), []);
    assert_eq!(tree.preview("root.users.own").unwrap().priority, 3);
    let [plain, deep] =
        ["root.users.plain", "root.users.group.deep"].map(|path| tree.add_auto_queue(path).unwrap());
    assert_eq!(
        (tree[plain].priority, tree[plain].user_limit_factor, tree[plain].am_fraction),
        (2, None, 1.0)
    );
    assert_eq!((tree[plain].maximum_applications, tree[deep].maximum_applications), (None, Some(7)));
    assert_fractions(&tree, "", &[("plain", 0.125, 1.0), ("deep", 0.375, 1.0)]);
    assert!(tree.remove_auto_queue("root.users.group.deep"));
    assert_eq!(children(&tree, "users"), ["plain"]);
}

#[test]
fn a_bad_template_refuses_the_file() {
    assert_refused(
        &[LEGACY, "users leaf-queue-template.capacity=60%"],
        "leaf-queue-template.capacity is `60%`",
    );
}
