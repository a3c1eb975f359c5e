use model::records::{Completion, ExitStatus, Resources, Utilization};
use tokio::sync::mpsc;

use super::*;
use crate::testing::{at, handle, profile};

fn hello(sequence: u64) -> Box<NodeHello> {
    let id = NodeId::new("host", 1);
    Box::new(NodeHello {
        has_joined: false,
        id,
        sequence,
        profile: profile(4096),
        heartbeat: Heartbeat::default(),
        applications: Vec::new(),
    })
}

fn connected() -> (Node, Link, mpsc::Receiver<Vec<Directive>>) {
    let policy = Policy::with(&[("yarn.nm.liveness-monitor.expiry-interval-ms", "10000")]);
    let (mut node, (link, directives)) = (Node::new(hello(1).id, None, policy), Link::new());
    handle(&mut node, Event::Connected(hello(1), link.clone(), Terms::default()), at(0));
    (node, link, directives)
}

fn heartbeat(link: &Link, health: Health) -> Event {
    let utilization = Some(Vec::<(ContainerId, Utilization)>::new());
    Event::Reported(
        link.clone(),
        Report::Heartbeat(Heartbeat { health, utilization, ..Heartbeat::default() }),
    )
}

/// What the scheduler is told of an event.
fn told(node: &mut Node, event: Event, millis: u64) -> Vec<&'static str> {
    let name = |message| match message {
        Message::Scheduler(scheduling::Event::Node(_, event)) => Some(match event {
            NodeEvent::Usable(_) => "usable",
            NodeEvent::Unusable(_) => "unusable",
            NodeEvent::Accepting(true) => "accepting",
            NodeEvent::Accepting(false) => "not accepting",
            NodeEvent::Queued(_) => "queued",
            NodeEvent::Report { .. } => "report",
            NodeEvent::Resized(_) => "resized",
            NodeEvent::Draining => "draining",
            NodeEvent::Shed => "shed",
        }),
        _ => None,
    };
    handle(node, event, at(millis)).into_iter().filter_map(name).collect()
}

fn state(node: &Node) -> NodeState {
    node.record.as_ref().unwrap().state
}

#[test]
fn a_heartbeat_that_changes_nothing_decides_nothing() {
    let (mut node, link, _directives) = connected();
    let mut step = Step::new(at(1000), schema::Format::NEWEST);
    node.on(heartbeat(&link, Health::Good), &mut step);
    assert_eq!(step.decisions, []);
}

#[test]
fn a_silent_node_gets_no_work_long_before_it_is_lost() {
    let (mut node, link, _directives) = connected();
    assert_eq!(told(&mut node, Event::Wake, 3000), [""; 0]);
    assert_eq!(told(&mut node, Event::Wake, 3001), ["not accepting"]);
    assert_eq!(told(&mut node, heartbeat(&link, Health::Good), 4000), ["accepting"]);
    assert_eq!(told(&mut node, Event::Wake, 14_000), ["not accepting"]);
    assert_eq!(told(&mut node, Event::Wake, 14_001), ["unusable"]);
    assert_eq!((state(&node), link.closed().is_cancelled()), (NodeState::Lost, true));

    assert_eq!(
        told(&mut node, Event::Connected(hello(2), Link::new().0, Terms::default()), 20_000),
        ["report", "usable"]
    );
    assert_eq!(state(&node), NodeState::Running);
}

#[test]
fn a_new_leader_gives_a_node_no_work_until_it_has_connected() {
    let (before, ..) = connected();
    let mut node = Node::new(before.id, before.record, before.policy);
    assert_eq!(told(&mut node, Event::Wake, 0), ["not accepting"]);
    let connected = Event::Connected(hello(2), Link::new().0, Terms::default());
    assert_eq!(told(&mut node, connected, 1), ["report", "accepting"]);
}

#[test]
fn a_full_node_keeps_its_containers_and_an_unhealthy_one_loses_them() {
    let (mut node, link, _directives) = connected();
    assert_eq!(
        told(&mut node, heartbeat(&link, Health::Full("disk".into())), 1),
        ["usable", "not accepting"]
    );
    assert_eq!(told(&mut node, heartbeat(&link, Health::Bad("script".into())), 2), ["unusable"]);
    assert_eq!(state(&node), NodeState::Unhealthy);
    assert_eq!(told(&mut node, heartbeat(&link, Health::Good), 3), ["usable"]);
}

#[test]
fn a_late_hello_or_report_cannot_undo_a_newer_connection() {
    let (mut node, old, _directives) = connected();
    let ((newest, _kept), (late, _also_kept)) = (Link::new(), Link::new());
    handle(&mut node, Event::Connected(hello(3), newest.clone(), Terms::default()), at(1));
    assert_eq!(told(&mut node, Event::Connected(hello(2), late.clone(), Terms::default()), 2), [""; 0]);
    assert_eq!(told(&mut node, Event::Reported(old.clone(), Report::Goodbye), 3), [""; 0]);
    assert_eq!([old, late, newest].map(|link| link.closed().is_cancelled()), [true, true, false]);
}

#[test]
fn another_agent_with_the_same_pid_is_not_taken_for_the_last_one() {
    let from = |instance, sequence| {
        let mut hello = hello(sequence);
        hello.profile.instance = Some(instance);
        hello
    };
    let (mut node, _link, _directives) = connected();
    let ((before, _kept), (after, _also_kept)) = (Link::new(), Link::new());
    handle(&mut node, Event::Connected(from(1, 9), before.clone(), Terms::default()), at(1));
    handle(&mut node, Event::Connected(from(2, 1), after.clone(), Terms::default()), at(2));
    assert_eq!([before, after].map(|link| link.closed().is_cancelled()), [true, false]);

    let resized =
        NodeRecord { size: Some(Resources::new(1, 1)), ..NodeRecord::clone(node.record.as_ref().unwrap()) };
    let keeps_size = |instance| {
        NodeRecord::on_connecting(Some(&resized), from(instance, 2).profile, Terms::default()).size.is_some()
    };
    assert!(keeps_size(2) && !keeps_size(3));
}

#[test]
fn a_node_that_left_is_forgotten_after_a_day() {
    let (mut node, link, _directives) = connected();
    handle(&mut node, Event::Reported(link, Report::Goodbye), at(0));
    assert_eq!(state(&node), NodeState::Shutdown);
    let wake = node.next_wake(at(0)).unwrap();
    handle(&mut node, Event::Wake, at(wake.as_millis() as u64));
    assert!(node.is_spent() && wake > REMEMBERED_FOR);
}

fn withdraw(timeout_seconds: i32) -> Event {
    Event::Instructed(Instruction::Withdraw { timeout_seconds })
}

#[test]
fn a_new_leader_ends_a_drain_at_its_first_deadline() {
    let (mut node, _link, _directives) = connected();
    assert_eq!(told(&mut node, withdraw(5), 0), ["usable", "not accepting"]);
    let mut rebuilt = Node::new(node.id.clone(), node.record.clone(), node.policy.clone());
    assert_eq!(told(&mut rebuilt, Event::Wake, 4999), ["not accepting"]);
    assert_eq!(rebuilt.next_wake(at(4999)), Some(Duration::from_secs(5)));
    assert_eq!(told(&mut rebuilt, Event::Wake, 5000), ["unusable"]);
    assert_eq!(state(&rebuilt), NodeState::Decommissioned);
}

#[test]
fn a_drain_waits_for_every_application_that_ran_there_under_this_leader_or_another() {
    let (mut node, link, _directives) = connected();
    let ids = Vec::from_iter((1..=100).map(|number| ApplicationId::new(1, number)));
    let end = |id: &ApplicationId| Completion::new(id.attempt(1).container(2), ExitStatus::SUCCESS, "");
    let ends = Heartbeat { completed: ids.iter().map(end).collect(), ..Heartbeat::default() };
    handle(&mut node, Event::Reported(link, Report::Heartbeat(ends)), at(0));
    handle(&mut node, withdraw(-1), at(0));
    let mut rebuilt = Node::new(node.id.clone(), node.record.clone(), node.policy.clone());
    let again = Box::new(NodeHello { applications: ids.clone(), ..*hello(2) });
    handle(&mut rebuilt, Event::Connected(again, Link::new().0, Terms::default()), at(0));

    for node in [&mut node, &mut rebuilt] {
        for id in ids.iter().rev() {
            handle(node, Event::Emptied, at(1));
            assert_eq!(state(node), NodeState::Decommissioning);
            handle(node, Event::CleanUp(*id), at(1));
        }
        handle(node, Event::Emptied, at(1));
        assert_eq!(state(node), NodeState::Decommissioned);
    }
}

#[test]
fn a_draining_node_keeps_its_containers_when_it_turns_unhealthy() {
    let (mut node, link, _directives) = connected();
    handle(&mut node, withdraw(-1), at(0));
    assert_eq!(told(&mut node, heartbeat(&link, Health::Bad("disk".into())), 1), ["usable", "draining"]);
    assert_eq!(told(&mut node, Event::Instructed(Instruction::Resume), 2), ["unusable"]);
    assert_eq!(state(&node), NodeState::Unhealthy);
}

#[test]
fn a_drained_node_is_not_forgotten_until_it_is_resumed() {
    let (mut node, link, _directives) = connected();
    handle(&mut node, withdraw(0), at(0));
    handle(&mut node, Event::Reported(link, Report::Goodbye), at(1));
    let late = REMEMBERED_FOR.as_millis() as u64 * 2;
    handle(&mut node, Event::Wake, at(late));
    assert_eq!((state(&node), node.next_wake(at(late))), (NodeState::Decommissioned, None));
    handle(&mut node, Event::Instructed(Instruction::Resume), at(late));
    handle(&mut node, Event::Wake, at(late));
    assert!(node.is_spent());
}

#[test]
fn a_node_that_is_told_to_slow_down_is_given_longer() {
    let (mut node, link, _directives) = connected();
    let pace = Pace { interval: Duration::from_secs(2), gap: Duration::from_millis(500) };
    handle(&mut node, Event::Paced(link, pace), at(0));
    assert_eq!(told(&mut node, Event::Wake, 6000), [""; 0]);
    assert_eq!(told(&mut node, Event::Wake, 6001), ["not accepting"]);
}
