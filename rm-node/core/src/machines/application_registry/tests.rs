use super::*;
use crate::events::NodeNotice;
use crate::records::MAX_USED_IDS;
use crate::testing::{accepted, at, handle, handle_in, responder, submission};

fn founded(settings: &[(&str, &str)]) -> ApplicationRegistry {
    let mut registry = ApplicationRegistry::new(&ClusterState::default(), Policy::with(settings));
    handle(&mut registry, ApplicationRegistryEvent::Founded(at(0).wall), at(0));
    registry
}

fn new_id(registry: &mut ApplicationRegistry) -> ApplicationId {
    registry.new_id(&mut Step::new(at(0), Format::NEWEST)).unwrap()
}

fn submit(registry: &mut ApplicationRegistry, user: &str, submission: Submission) -> Result<(), Refusal> {
    let admission = Admission { user: Arc::from(user), ..accepted(submission.clone(), 1).admission.clone() };
    let (reply, answer) = responder();
    handle(
        registry,
        ApplicationRegistryEvent::Submit {
            submission: Box::new(submission),
            tokens: Default::default(),
            context: Default::default(),
            verdict: Ok(admission),
            reply,
        },
        at(0),
    );
    answer.try_recv().unwrap()
}

#[test]
fn a_users_unfinished_submissions_are_bounded_in_number_and_in_size() {
    let registry =
        &mut founded(&[("heddle.rm.user.max-applications", "2"), ("heddle.rm.user.max-submitted-mb", "1")]);
    let [first, second, third, fourth] = [(); 4].map(|()| new_id(registry));
    let large = |id| Submission { name: "x".repeat(600_000), ..submission(id) };
    submit(registry, "alice", large(first)).unwrap();
    assert!(submit(registry, "alice", large(second)).unwrap_err().message.contains("max-submitted-mb"));
    submit(registry, "alice", submission(second)).unwrap();
    assert!(submit(registry, "alice", submission(third)).unwrap_err().message.contains("max-applications"));
    submit(registry, "alice", submission(second)).unwrap();
    submit(registry, "bob", large(fourth)).unwrap();
    handle(registry, ApplicationRegistryEvent::ApplicationEnded(first), at(0));
    submit(registry, "alice", large(third)).unwrap();
}

#[test]
fn in_format_1_a_flood_of_node_changes_reaches_every_application_at_a_pace_and_with_each_nodes_latest() {
    let registry = &mut founded(&[]);
    for _ in 0..100 {
        let id = new_id(registry);
        submit(registry, "alice", submission(id)).unwrap();
    }
    let node = |port| NodeId::new("host", port);
    let changes = (0..200).map(|port| (port, NodeChange::Unusable)).chain([(199, NodeChange::Usable)]);
    let mut told = Vec::new();
    for (port, change) in changes {
        told.extend(handle_in(
            Format::FIRST,
            registry,
            ApplicationRegistryEvent::NodeChanged(node(port), change),
            at(0),
        ));
    }
    assert_eq!(told.len(), 5000);
    for millis in [100, 200, 300] {
        assert_eq!(registry.next_wake(at(millis - 100)), Some(at(millis).elapsed));
        told.extend(handle(registry, ApplicationRegistryEvent::Wake, at(millis)));
    }
    assert_eq!((told.len(), registry.node_notices.next_wake()), (200 * 100, None));
    assert!(matches!(
        told.last(),
        Some(Message::Application(_, ApplicationEvent::NodesChanged(NodeNotice::Unlogged(last, NodeChange::Usable)))) if *last == node(199)
    ));
}

#[test]
fn on_a_secure_cluster_an_id_is_good_once_and_only_after_it_is_issued() {
    let keys =
        [("heddle.security.enabled", "true"), ("yarn.resourcemanager.max-completed-applications", "0")];
    let registry = &mut founded(&keys);
    let slow = new_id(registry);
    let id = new_id(registry);
    for made_up in [ApplicationId { number: id.number + 1, ..id }, ApplicationId::new(1, 1)] {
        assert!(submit(registry, "bob", submission(made_up)).is_err());
    }
    submit(registry, "alice", submission(id)).unwrap();
    handle(registry, ApplicationRegistryEvent::ApplicationEnded(id), at(0));
    assert!(submit(registry, "bob", submission(id)).is_err() && registry.check_id(slow).is_ok());
    for _ in 0..MAX_USED_IDS {
        let later = new_id(registry);
        registry.archive(later, &mut Step::new(at(0), Format::NEWEST));
    }
    assert!(registry.check_id(id).is_err() && registry.check_id(slow).is_err());
}
