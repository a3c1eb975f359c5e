use model::records::{ApplicationId, Resources};
use scheduler::NodeSpec;
use schema::Format;

use super::explanations::APPLICATIONS_PER_PASS;
use super::*;
use crate::events::{Output, StatusUpdate};
use crate::testing::{accepted, at, handle, queues, submission};

/// A scheduler with no nodes, in which this many applications wait for their AMs.
fn with_waiting(applications: usize) -> Scheduling {
    let mut scheduling = Scheduling::new(&ClusterState::default(), &Policy::with(&[]), at(0));
    handle(&mut scheduling, SchedulerEvent::Configure(queues()), at(0));
    for number in 1..=applications as i32 {
        let id = ApplicationId::new(1, number);
        let accepted = accepted(submission(id), 1);
        let start = SchedulerEvent::StartAttempt { id: id.attempt(1), accepted, avoid: Vec::new() };
        handle(&mut scheduling, start, at(0));
    }
    scheduling
}

/// Runs a pass. If that publishes wait reasons, returns the number of applications that have one.
fn pass(scheduling: &mut Scheduling) -> Option<usize> {
    let mut step = Step::new(at(0), Format::NEWEST);
    scheduling.on(SchedulerEvent::Pass, &mut step);
    step.outputs.iter().find_map(|output| match output {
        Output::Status(StatusUpdate::Waits(waits)) => Some(waits.len()),
        _ => None,
    })
}

#[test]
fn a_long_queue_is_explained_over_several_passes_and_published_whole() {
    let applications = 2 * APPLICATIONS_PER_PASS + 1;
    let mut scheduling = with_waiting(applications);
    for _ in 0..2 {
        assert_eq!(pass(&mut scheduling), None);
        assert_eq!(scheduling.next_wake(at(0)), Some(Duration::ZERO));
        handle(&mut scheduling, SchedulerEvent::Wake, at(0));
    }
    assert_eq!(pass(&mut scheduling), Some(applications));
    assert_eq!(scheduling.explanations.next_wake(at(0)), None);
}

#[test]
fn a_change_during_a_round_of_explanations_causes_another_round() {
    let mut scheduling = with_waiting(APPLICATIONS_PER_PASS + 1);
    assert_eq!(pass(&mut scheduling), None);
    handle(&mut scheduling, SchedulerEvent::RemoveApplication(ApplicationId::new(1, 1)), at(0));
    assert_eq!(pass(&mut scheduling), Some(APPLICATIONS_PER_PASS));
    assert!(scheduling.explanations.next_wake(at(0)) > Some(Duration::ZERO));
}

#[test]
fn a_master_is_launched_only_while_its_container_is_live() {
    let mut scheduling = with_waiting(1);
    let spec = NodeSpec {
        rack: "/rack".to_owned(),
        capacity: Resources::new(4096, 4),
        queue_limit: 0,
        only_users: None,
    };
    handle(&mut scheduling, SchedulerEvent::Node(NodeId::new("host", 1), NodeUpdate::Usable(spec)), at(0));
    let granted = handle(&mut scheduling, SchedulerEvent::Pass, at(0));
    let [Message::Attempt(id, AttemptEvent::MasterGranted(container))] = &granted[..] else {
        panic!("the AM got no container");
    };
    let launch = || SchedulerEvent::LaunchMaster(container.clone(), accepted(submission(id.application), 1));
    assert!(matches!(
        handle(&mut scheduling, launch(), at(0))[..],
        [Message::Node(_, NodeEvent::Launch(..))]
    ));
    handle(&mut scheduling, SchedulerEvent::RemoveApplication(id.application), at(0));
    assert!(handle(&mut scheduling, launch(), at(0)).is_empty());
}
