//! What one user can make the managers remember.

use hadoop::rpc::Identity;
use model::calls::{Allocate, GetNewApplication, KillApplication, SubmitApplication};
use model::records::{Ask, Resources, Submission, TaskSet};

use crate::harness::{Cluster, Master, assert_contains, block_on, wait_until};

#[test]
fn submissions_and_asks_past_their_limits_are_refused_and_change_nothing() {
    let cluster = Cluster::builder().nodes(0).set("heddle.rm.user.max-applications", 2).start();
    let submit = |user: &str| {
        let submission =
            Submission { unmanaged: true, ..Submission::new(cluster.call(&GetNewApplication {}).id) };
        let id = submission.id;
        block_on(cluster.client(Identity::User(user.into())).call(&SubmitApplication { submission }))
            .map(|()| id)
    };
    let [first, _] = [(); 2].map(|()| submit("alice").unwrap());
    cluster.down();
    cluster.up();
    assert_contains(
        &submit("alice").unwrap_err().to_string(),
        &["2 unfinished", "heddle.rm.user.max-applications"],
    );
    submit("bob").unwrap();
    wait_until("the kill", || cluster.call(&KillApplication { id: first, reason: None }));
    submit("alice").unwrap();

    let mut master = Master::register(&cluster, "default");
    let scattered = |request_id, count: u32| {
        let mut tasks = TaskSet::default();
        for task in 0..count {
            tasks.insert(2 * task);
        }
        let ask = Ask { request_id, tasks: Some(tasks), ..Ask::anywhere(1, Resources::new(128, 1), count) };
        Allocate { asks: vec![ask], ..Allocate::default() }
    };
    master.allocate(scattered(1, 100_000)).unwrap();
    assert_contains(
        &master.allocate(scattered(2, 900_001)).unwrap_err().to_string(),
        &["at most 1000000 ranges"],
    );
    master.heartbeat();
}
