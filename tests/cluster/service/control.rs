//! Kills, moves, priorities and lifetimes.

use model::calls::{GetApplications, KillApplication, MoveApplication, UpdateLifetime, UpdatePriority};
use model::records::{ApplicationState, RefusalKind, Submission, wall_clock};

use super::{UNKNOWN, User, assert_refused, without_nodes};
use crate::harness::{Cluster, Master, assert_contains, wait_until};

#[test]
fn cs_14_cs_15_a_kill_completes_on_a_repeat_or_at_once_if_unmanaged() {
    let cluster = without_nodes().start();
    let user = User::owner(&cluster);
    let kill = |id| user.call(&KillApplication { id, reason: Some(" message1 ".into()) });
    let absent = "Trying to kill an absent application application_1_0001";
    assert_refused(kill(UNKNOWN), RefusalKind::ApplicationNotFound, &[absent]);

    let managed = user.submit(user.draft("default"));
    let unmanaged = user.submit(Submission { unmanaged: true, ..user.draft("default") });
    let killed =
        || user.list(GetApplications { states: [ApplicationState::Killed].into(), ..Default::default() });
    assert_eq!(killed(), []);
    assert_eq!((kill(managed), kill(managed), killed()), (Ok(false), Ok(true), vec![managed]));
    let by = format!("was killed by user {}", user.name);
    assert_contains(&user.report(managed).diagnostics, &[&by, "127.0.0.1", ": message1"]);
    assert_eq!((kill(unmanaged), killed()), (Ok(true), vec![managed, unmanaged]));
}

#[test]
fn cs_16_cs_19_a_move_needs_a_live_application_and_a_known_queue() {
    let cluster = without_nodes().start();
    let user = User::owner(&cluster);
    let move_to = |id, queue: &str| user.call(&MoveApplication { id, queue: queue.into() });
    assert_refused(move_to(UNKNOWN, "newqueue"), RefusalKind::ApplicationNotFound, &[]);
    let id = Master::register(&cluster, "default").id;
    assert_refused(move_to(id, "unknown_queue"), RefusalKind::General, &["unknown_queue"]);
    assert_eq!(user.report(id).queue, "root.default");
    cluster.call(&KillApplication { id, reason: None });
    assert_refused(move_to(id, "default"), RefusalKind::General, &["state cannot be moved"]);
}

#[test]
fn cs_20_cs_21_priority_is_capped_and_fixed_once_ended_with_or_without_nodes() {
    for nodes in [1, 0] {
        let cluster =
            Cluster::builder().nodes(nodes).set("yarn.cluster.max-application-priority", 10).start();
        let user = User::owner(&cluster);
        let id = user.submit(Submission { priority: Some(5), ..user.draft("default") });
        let update = |id, priority| user.call(&UpdatePriority { id, priority });
        assert_eq!(user.report(id).priority, 5);
        for (asked, given) in [(5, 5), (11, 10), (9, 9)] {
            assert_eq!((update(id, asked), user.report(id).priority), (Ok(given), given));
        }
        cluster.call(&KillApplication { id, reason: None });
        user.await_state(id, ApplicationState::Killed);
        assert_refused(update(UNKNOWN, 1), RefusalKind::ApplicationNotFound, &[]);
        assert_eq!(update(id, 11), Ok(9));
    }
}

#[test]
fn a_lifetime_can_be_changed_within_the_queues_maximum() {
    let cluster = without_nodes().queues(&[("root.default.maximum-application-lifetime", "3600")]).start();
    let user = User::owner(&cluster);
    let id = user.submit(user.draft("default"));
    let latest = user.report(id).started + 3_600_000;
    let update = |expires| user.call(&UpdateLifetime { id, expires });
    let expires = || user.report(id).lifetime.unwrap().expires;
    assert_eq!((update(latest - 1000), expires()), (Ok(latest - 1000), latest - 1000));
    assert_eq!((update(latest + 1000), expires()), (Ok(latest), latest));
    assert_refused(update(wall_clock() - 1000), RefusalKind::General, &["less than current time"]);

    wait_until("a deadline that has not passed yet", || update(wall_clock() + 500).is_ok());
    assert_contains(
        &user.await_state(id, ApplicationState::Killed).diagnostics,
        &["exceeded the lifetime period"],
    );
    assert_eq!(update(latest), Ok(latest));
    assert!(expires() < latest);
}
