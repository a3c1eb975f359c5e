//! PyPI's `yarn-api-client`, as it is published.

use std::path::Path;

use super::two_queues;
use crate::harness::Running;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn yarn_api_client_submits_watches_and_kills_through_a_follower() {
    let library = Path::new(ROOT).join(".tools/yarn-api-client-1.0.3");
    assert!(library.is_dir(), "{} is missing; tests/run installs it", library.display());
    let cluster = two_queues().managers(3).start();
    let leader = cluster.leader();
    let follower = cluster.managers().into_iter().find(|manager| manager.id != leader.id).unwrap();

    let mut python = cluster.program("python3");
    python.env("PYTHONPATH", library).env("no_proxy", "*");
    python.arg(format!("{ROOT}/tests/cluster/rest/python_client.py")).arg(follower.web());
    let id = Running::start(&mut python).finish().succeeded().trim().to_owned();
    let application = cluster.application(id);
    assert_eq!([&application["state"], &application["queue"]], ["KILLED", "root.etl"]);
}
