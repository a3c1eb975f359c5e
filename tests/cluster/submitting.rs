//! What Hadoop's client sees in the report that completes a submission.

use hadoop::rpc::Identity;
use model::calls::{GetApplicationReport, GetNewApplication, SubmitApplication};
use model::records::{ApplicationState, Resources, Submission};

use crate::harness::{Cluster, block_on, wait_for};

#[test]
fn a_master_that_fails_at_once_is_not_taken_for_a_rejected_submission() {
    let cluster = Cluster::builder().start();
    let client = cluster.client(Identity::User(cluster.user()));
    // The first two reports of the submitter, both after the failure.
    let reports = |queue: &str| {
        let id = cluster.call(&GetNewApplication {}).id;
        let master_size = Some(Resources::new(128, 1));
        let mut submission =
            Submission { queue: queue.to_owned(), master_size, max_attempts: 1, ..Submission::new(id) };
        submission.master_launch.commands.push("exit 1".to_owned());
        block_on(client.call(&SubmitApplication { submission })).unwrap();
        let report = GetApplicationReport { id };
        wait_for("the failure", || cluster.call(&report).state.has_ended().then_some(()));
        [(); 2].map(|()| block_on(client.call(&report)).unwrap().state)
    };
    assert_eq!(reports("no-such-queue"), [ApplicationState::Failed; 2]);
    // On a stalled machine, one try can come too late.
    wait_for("a report of acceptance", || {
        (reports("default") == [ApplicationState::Accepted, ApplicationState::Failed]).then_some(())
    });
}
