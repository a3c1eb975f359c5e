use model::records::{Completion, ExitStatus, Resources, Utilization};

use super::*;
use crate::events::AdminCommand;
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

fn connected() -> (Node, ConnectionId) {
    let policy = Policy::with(&[("yarn.nm.liveness-monitor.expiry-interval-ms", "10000")]);
    let mut node = Node::new(hello(1).id, None, policy);
    let connection = ConnectionId(1);
    handle(&mut node, NodeEvent::Connected(hello(1), connection, NodeAdmission::default()), at(0));
    (node, connection)
}

/// The connections that the node closes in response to an event.
fn closed(node: &mut Node, event: NodeEvent, millis: u64) -> Vec<ConnectionId> {
    closed_in(&step_for(node, event, millis))
}

fn closed_in(step: &Step) -> Vec<ConnectionId> {
    let closed = |output: &Output| match output {
        Output::Disconnect(connection) => Some(*connection),
        _ => None,
    };
    step.outputs.iter().filter_map(closed).collect()
}

fn step_for(node: &mut Node, event: NodeEvent, millis: u64) -> Step {
    let mut step = Step::new(at(millis), schema::Format::NEWEST);
    node.on(event, &mut step);
    step
}

fn heartbeat(connection: ConnectionId, health: Health) -> NodeEvent {
    let utilization = Some(Vec::<(ContainerId, Utilization)>::new());
    NodeEvent::Reported(
        connection,
        Report::Heartbeat(Heartbeat { health, utilization, ..Heartbeat::default() }),
    )
}

/// What the scheduler is told of an event.
fn told(node: &mut Node, event: NodeEvent, millis: u64) -> Vec<&'static str> {
    told_in(&step_for(node, event, millis))
}

fn told_in(step: &Step) -> Vec<&'static str> {
    let name = |message: &Message| match message {
        Message::Scheduler(SchedulerEvent::Node(_, event)) => Some(match event {
            NodeUpdate::Usable(_) => "usable",
            NodeUpdate::Unusable(_) => "unusable",
            NodeUpdate::Accepting(true) => "accepting",
            NodeUpdate::Accepting(false) => "not accepting",
            NodeUpdate::Queued(_) => "queued",
            NodeUpdate::Report { .. } => "report",
            NodeUpdate::Resized(_) => "resized",
            NodeUpdate::Draining => "draining",
            NodeUpdate::Shed => "shed",
        }),
        _ => None,
    };
    step.messages.iter().filter_map(name).collect()
}

fn state(node: &Node) -> NodeState {
    node.record.as_ref().unwrap().state
}

#[test]
fn a_heartbeat_that_changes_nothing_decides_nothing() {
    let (mut node, connection) = connected();
    let mut step = Step::new(at(1000), schema::Format::NEWEST);
    node.on(heartbeat(connection, Health::Good), &mut step);
    assert_eq!(step.decisions, []);
}

#[test]
fn a_silent_node_gets_no_work_long_before_it_is_lost() {
    let (mut node, connection) = connected();
    assert_eq!(told(&mut node, NodeEvent::Wake, 3000), [""; 0]);
    assert_eq!(told(&mut node, NodeEvent::Wake, 3001), ["not accepting"]);
    assert_eq!(told(&mut node, heartbeat(connection, Health::Good), 4000), ["accepting"]);
    assert_eq!(told(&mut node, NodeEvent::Wake, 14_000), ["not accepting"]);
    let step = step_for(&mut node, NodeEvent::Wake, 14_001);
    assert_eq!(told_in(&step), ["unusable"]);
    assert_eq!((state(&node), closed_in(&step)), (NodeState::Lost, vec![connection]));

    assert_eq!(
        told(&mut node, NodeEvent::Connected(hello(2), ConnectionId(2), NodeAdmission::default()), 20_000),
        ["report", "usable"]
    );
    assert_eq!(state(&node), NodeState::Running);
}

#[test]
fn a_new_leader_gives_a_node_no_work_until_it_has_connected() {
    let (before, _) = connected();
    let mut node = Node::new(before.id, before.record, before.policy);
    assert_eq!(told(&mut node, NodeEvent::Wake, 0), ["not accepting"]);
    let connected = NodeEvent::Connected(hello(2), ConnectionId(2), NodeAdmission::default());
    assert_eq!(told(&mut node, connected, 1), ["report", "accepting"]);
}

#[test]
fn a_full_node_keeps_its_containers_and_an_unhealthy_one_loses_them() {
    let (mut node, connection) = connected();
    assert_eq!(
        told(&mut node, heartbeat(connection, Health::Full("disk".into())), 1),
        ["usable", "not accepting"]
    );
    assert_eq!(told(&mut node, heartbeat(connection, Health::Bad("script".into())), 2), ["unusable"]);
    assert_eq!(state(&node), NodeState::Unhealthy);
    assert_eq!(told(&mut node, heartbeat(connection, Health::Good), 3), ["usable"]);
}

#[test]
fn a_late_hello_or_report_cannot_undo_a_newer_connection() {
    let (mut node, old) = connected();
    let [newest, late] = [2, 3].map(ConnectionId);
    assert_eq!(closed(&mut node, NodeEvent::Connected(hello(3), newest, NodeAdmission::default()), 1), [old]);
    let step = step_for(&mut node, NodeEvent::Connected(hello(2), late, NodeAdmission::default()), 2);
    assert_eq!((told_in(&step), closed_in(&step)), (vec![], vec![late]));
    let step = step_for(&mut node, NodeEvent::Reported(old, Report::Goodbye), 3);
    assert_eq!((told_in(&step), closed_in(&step)), (vec![], vec![]));
}

#[test]
fn another_agent_with_the_same_pid_is_not_taken_for_the_last_one() {
    let from = |instance, sequence| {
        let mut hello = hello(sequence);
        hello.profile.instance = Some(instance);
        hello
    };
    let (mut node, _) = connected();
    let [before, after] = [2, 3].map(ConnectionId);
    handle(&mut node, NodeEvent::Connected(from(1, 9), before, NodeAdmission::default()), at(1));
    assert_eq!(
        closed(&mut node, NodeEvent::Connected(from(2, 1), after, NodeAdmission::default()), 2),
        [before]
    );

    let resized =
        NodeRecord { size: Some(Resources::new(1, 1)), ..NodeRecord::clone(node.record.as_ref().unwrap()) };
    let keeps_size = |instance| {
        NodeRecord::on_connecting(Some(&resized), from(instance, 2).profile, NodeAdmission::default())
            .size
            .is_some()
    };
    assert!(keeps_size(2) && !keeps_size(3));
}

#[test]
fn a_node_that_left_is_forgotten_after_a_day() {
    let (mut node, connection) = connected();
    handle(&mut node, NodeEvent::Reported(connection, Report::Goodbye), at(0));
    assert_eq!(state(&node), NodeState::Shutdown);
    let wake = node.next_wake(at(0)).unwrap();
    handle(&mut node, NodeEvent::Wake, at(wake.as_millis() as u64));
    assert!(node.has_finished() && wake > REMEMBERED_FOR);
}

fn withdraw(timeout_seconds: i32) -> NodeEvent {
    NodeEvent::Admin(AdminCommand::Withdraw { timeout_seconds })
}

#[test]
fn a_new_leader_ends_a_drain_at_its_first_deadline() {
    let (mut node, _) = connected();
    assert_eq!(told(&mut node, withdraw(5), 0), ["usable", "not accepting"]);
    let mut rebuilt = Node::new(node.id.clone(), node.record.clone(), node.policy.clone());
    assert_eq!(told(&mut rebuilt, NodeEvent::Wake, 4999), ["not accepting"]);
    assert_eq!(rebuilt.next_wake(at(4999)), Some(Duration::from_secs(5)));
    assert_eq!(told(&mut rebuilt, NodeEvent::Wake, 5000), ["unusable"]);
    assert_eq!(state(&rebuilt), NodeState::Decommissioned);
}

#[test]
fn a_drain_waits_for_every_application_that_ran_there_under_this_leader_or_another() {
    let (mut node, connection) = connected();
    let ids = Vec::from_iter((1..=100).map(|number| ApplicationId::new(1, number)));
    let end = |id: &ApplicationId| Completion::new(id.attempt(1).container(2), ExitStatus::SUCCESS, "");
    let ends = Heartbeat { completed: ids.iter().map(end).collect(), ..Heartbeat::default() };
    handle(&mut node, NodeEvent::Reported(connection, Report::Heartbeat(ends)), at(0));
    handle(&mut node, withdraw(-1), at(0));
    let mut rebuilt = Node::new(node.id.clone(), node.record.clone(), node.policy.clone());
    let again = Box::new(NodeHello { applications: ids.clone(), ..*hello(2) });
    handle(&mut rebuilt, NodeEvent::Connected(again, ConnectionId(2), NodeAdmission::default()), at(0));

    for node in [&mut node, &mut rebuilt] {
        for id in ids.iter().rev() {
            handle(node, NodeEvent::Emptied, at(1));
            assert_eq!(state(node), NodeState::Decommissioning);
            handle(node, NodeEvent::CleanUp(*id), at(1));
        }
        handle(node, NodeEvent::Emptied, at(1));
        assert_eq!(state(node), NodeState::Decommissioned);
    }
}

#[test]
fn a_draining_node_keeps_its_containers_when_it_turns_unhealthy() {
    let (mut node, connection) = connected();
    handle(&mut node, withdraw(-1), at(0));
    assert_eq!(told(&mut node, heartbeat(connection, Health::Bad("disk".into())), 1), ["usable", "draining"]);
    assert_eq!(told(&mut node, NodeEvent::Admin(AdminCommand::Resume), 2), ["unusable"]);
    assert_eq!(state(&node), NodeState::Unhealthy);
}

#[test]
fn a_drained_node_is_not_forgotten_until_it_is_resumed() {
    let (mut node, connection) = connected();
    handle(&mut node, withdraw(0), at(0));
    handle(&mut node, NodeEvent::Reported(connection, Report::Goodbye), at(1));
    let late = REMEMBERED_FOR.as_millis() as u64 * 2;
    handle(&mut node, NodeEvent::Wake, at(late));
    assert_eq!((state(&node), node.next_wake(at(late))), (NodeState::Decommissioned, None));
    handle(&mut node, NodeEvent::Admin(AdminCommand::Resume), at(late));
    handle(&mut node, NodeEvent::Wake, at(late));
    assert!(node.has_finished());
}

#[test]
fn a_node_that_is_told_to_slow_down_is_given_longer() {
    let (mut node, connection) = connected();
    let pace = Pace { interval: Duration::from_secs(2), gap: Duration::from_millis(500) };
    handle(&mut node, NodeEvent::Paced(connection, pace), at(0));
    assert_eq!(told(&mut node, NodeEvent::Wake, 6000), [""; 0]);
    assert_eq!(told(&mut node, NodeEvent::Wake, 6001), ["not accepting"]);
}
