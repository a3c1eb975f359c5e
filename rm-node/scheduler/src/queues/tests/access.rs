use super::*;

const ENFORCED: &str = "! yarn.acl.enable=true yarn.cluster.max-application-priority=10";
const CLOSED: &str = ". acl_submit_applications=~ acl_administer_queue=boss";

fn allows(tree: &QueueTree, right: Right, user: &str, group: &str) -> bool {
    tree.allows(tree.find("a1").unwrap(), right, user, &[group.to_owned()])
}

#[test]
fn an_acl_splits_at_its_first_space() {
    for (text, expected) in [
        ("u1,u2 g1", [true, true, false]),
        (" g1", [false, true, false]),
        ("u1 ", [true, false, false]),
        (" ", [false; 3]),
        ("*", [true; 3]),
        ("u1 *", [true; 3]),
    ] {
        let callers = [("u1", "none"), ("member", "g1"), ("g1", "u1")];
        assert_eq!(
            callers.map(|(user, group)| Acl::parse(text).allows(user, &[group.to_owned()])),
            expected,
            "{text}"
        );
    }
}

#[test]
fn a_mistyped_key_or_flag_that_would_leave_a_queue_open_is_refused() {
    let others: String = (0..200).map(|number| format!("a a{number}=1;")).collect();
    for mistyped in
        ["a acl_submit_application=ops", "a acl_administer_queues=~", "A acl_submit_applications=ops"]
    {
        assert_refused(&[T7, &others, mistyped], "did you mean yarn.scheduler.capacity.root.a.acl_");
    }
    for key in QueueSource::ACCESS_KEYS {
        assert_refused(&[T7, &format!("! {key}=yes")], "true or false");
    }
    // These keep nobody out, or stand beside the real key.
    for harmless in ["a acl_administer_queues=*", "a acl_submit_application=x acl_submit_applications=ops"] {
        assert_eq!(tree(&[T7, harmless]).warnings().len(), 1, "{harmless}");
    }
}

#[test]
fn a_right_comes_from_the_queue_or_any_ancestor() {
    let team = "a acl_submit_applications=~team;  a.a1 acl_submit_applications=guest";
    let closed = tree(&[T2, ENFORCED, CLOSED, team]);
    let callers = [("guest", ""), ("member", "team"), ("boss", ""), ("other", "")];
    assert_eq!(
        callers.map(|(user, group)| allows(&closed, Right::Submit, user, group)),
        [true, true, true, false]
    );
    assert_eq!(
        callers.map(|(user, group)| allows(&closed, Right::Administer, user, group)),
        [false, false, true, false]
    );
    assert!(allows(&tree(&[T2, CLOSED, team]), Right::Submit, "other", ""));
    assert!(allows(&tree(&[T2, ENFORCED, ". acl_submit_applications=~"]), Right::Submit, "other", ""));
}

#[test]
fn on_a_secure_cluster_acls_apply_and_a_star_makes_no_administrator() {
    let secure = "! heddle.security.enabled=true yarn.acl.enable=false";
    let stock = tree(&[T2, secure, "a acl_administer_queue=*;  a.a1 acl_administer_queue=boss"]);
    let callers = [(Right::Submit, "other"), (Right::Administer, "other"), (Right::Administer, "boss")];
    assert_eq!(callers.map(|(right, user)| allows(&stock, right, user, "")), [true, false, true]);
    assert!(!allows(&tree(&[T2, secure, ". acl_submit_applications=~"]), Right::Submit, "other", ""));
}

#[test]
fn a_blank_inside_a_list_of_users_is_warned_of() {
    assert_says(&describe(tree(&[T7, "a acl_submit_applications=u1,~u2"]).warnings()), "is a group");
}

#[test]
fn a_priority_is_defaulted_then_capped_then_checked() {
    let rules = "a default-application-priority=1
        a acl_application_max_priority=[user=u1~max_priority=5~default_priority=2][group=g~max_priority=10]";
    let tree = tree(&[T7, ENFORCED, rules]);
    let priority = |asked, user, group: &str| {
        tree.application_priority(tree.find("a").unwrap(), asked, user, &[group.to_owned()])
    };
    assert_eq!(
        [priority(None, "u1", ""), priority(None, "u2", "g"), priority(Some(99), "u1", "g")],
        [Ok(2), Ok(1), Ok(10)]
    );
    assert_says(&priority(Some(6), "u1", "").unwrap_err(), "allows at most 5");
    assert_says(&priority(None, "u2", "").unwrap_err(), "allows none");
}
