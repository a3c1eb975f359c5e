//! Drives the real actors through single scenarios: a flood of node changes, late mail, and the end of an epoch.

use std::sync::Arc;

use model::calls::{Allocate, RegisterMaster};
use model::link::{Heartbeat, NodeHello};
use model::records::{ApplicationId, AttemptId, NodeChange, NodeId, SigningKey, Submission};
use rm_core::events::{
    ApplicationEvent, ApplicationRegistryEvent, AttemptEvent, ConnectionId, Message, NodeRegistryEvent,
    Output, Responder, SchedulerEvent, attempt_not_found,
};
use rm_core::machines::resume_messages;
use rm_core::policy::Policy;
use rm_core::records::{HostLists, Reading};
use rm_core::state::{ClusterState, LogEntry};
use schema::Format;
use tokio::task::LocalSet;

use super::Actors;
use crate::testing::{at, policy, profile, queues, responder, user};

const APPLICATIONS: i32 = 100;
const NODES: u16 = 300;

struct Leader {
    state: ClusterState,
    actors: Actors,
    policy: Arc<Policy>,
    /// The connections that the nodes have closed so far.
    closed: Vec<ConnectionId>,
}

impl Leader {
    async fn take_over(state: &ClusterState) -> Self {
        let mut state = ClusterState::from_snapshot(&state.to_snapshot()).unwrap();
        state.accept(&LogEntry::begin(Format::NEWEST, state.position.epoch + 1)).unwrap();
        let policy = policy(&[]);
        let actors = Actors::start(&state, &policy, SigningKey::generate, at(0));
        let mut inputs = vec![Message::Scheduler(SchedulerEvent::Configure(queues()))];
        inputs.extend(resume_messages(&state));
        let mut leader = Self { state, actors, policy, closed: Vec::new() };
        leader.run(inputs).await;
        leader
    }

    /// Runs and commits one wave, and gives the number of its decisions.
    async fn run(&mut self, inputs: impl IntoIterator<Item = Message>) -> usize {
        let wave = self.actors.run_wave(at(0), Vec::from_iter(inputs)).await;
        for entry in
            LogEntry::batch(Format::NEWEST, &mut self.state.position.clone(), &wave.decisions).unwrap()
        {
            assert_eq!(self.state.accept(&entry), Ok(true));
        }
        for output in wave.outputs {
            match output {
                Output::Reply(send) => send(),
                Output::TokenCall(call) => panic!("no application has a token: {call:?}"),
                Output::Disconnect(connection) => self.closed.push(connection),
                Output::Orders(..) | Output::Status(_) => {}
            }
        }
        self.actors.assert_equal_to(Arc::new(self.state.clone())).await;
        wave.decisions.len()
    }

    async fn ask<T: Send + 'static>(&mut self, message: impl FnOnce(Responder<T>) -> Message) -> T {
        let (responder, reply) = responder();
        self.run([message(responder)]).await;
        reply.try_recv().unwrap().unwrap()
    }

    async fn start_master(&mut self, number: i32) -> AttemptId {
        let id = ApplicationId::new(1, number);
        let submission = Box::new(Submission { unmanaged: true, ..Submission::new(id) });
        self.ask(|reply| {
            Message::Scheduler(SchedulerEvent::Submit {
                submission,
                tokens: Default::default(),
                context: Default::default(),
                user: user(),
                reply,
            })
        })
        .await;
        let call = RegisterMaster { host: String::new(), rpc_port: 0, tracking_url: String::new() };
        self.ask(|reply| Message::Attempt(id.attempt(1), AttemptEvent::Register(call, reply))).await;
        id.attempt(1)
    }

    /// The node changes in the reply to an allocate call that would wait as a long poll if there were no news.
    async fn allocate(
        &mut self,
        id: AttemptId,
        response_id: i32,
        long_poll_ms: u32,
    ) -> Vec<(NodeId, NodeChange)> {
        let call = Box::new(Allocate { response_id, long_poll_ms, ..Allocate::default() });
        let response = self.ask(|reply| Message::Attempt(id, AttemptEvent::Allocate(call, reply))).await;
        self.state.node_changes.read(response.logged_node_changes.clone()).cloned().collect()
    }
}

fn changed((node, change): (NodeId, NodeChange)) -> Message {
    Message::ApplicationRegistry(ApplicationRegistryEvent::NodeChanged(node, change))
}

#[tokio::test]
async fn each_node_change_is_logged_once_and_reaches_every_master_across_a_failover() {
    let test = async {
        let mut leader = Leader::take_over(&ClusterState::default()).await;
        let mut masters = Vec::new();
        for number in 1..=APPLICATIONS {
            masters.push(leader.start_master(number).await);
        }
        let mut changes: Vec<_> =
            (0..NODES).map(|port| (NodeId::new("host", port), NodeChange::Unusable)).collect();
        changes.push((NodeId::new("host", 0), NodeChange::Usable));
        assert_eq!(leader.run(changes.iter().cloned().map(changed)).await, changes.len());

        let mut leader = Leader::take_over(&leader.state).await;
        for id in &masters {
            assert_eq!(leader.allocate(*id, 0, 5000).await, changes[1..]);
        }
        let mut leader = Leader::take_over(&leader.state).await;
        assert_eq!(leader.allocate(masters[0], 0, 0).await, changes[1..], "a repeat gets the same reply");
        assert_eq!(leader.allocate(masters[0], 1, 0).await, []);

        let latecomer = leader.start_master(APPLICATIONS + 1).await;
        let change = (NodeId::new("host", 7), NodeChange::Usable);
        leader.run([changed(change.clone())]).await;
        assert_eq!(leader.allocate(latecomer, 0, 5000).await, [change]);
    };
    LocalSet::new().run_until(test).await;
}

fn arrival(host: &str, connection: u64) -> Message {
    let hello = Box::new(NodeHello {
        id: NodeId::new(host, 1),
        has_joined: false,
        sequence: connection,
        profile: profile(4096),
        heartbeat: Heartbeat::default(),
        applications: Vec::new(),
    });
    let connection = ConnectionId(connection);
    let reply = Responder::new(drop);
    Message::NodeRegistry(NodeRegistryEvent::Arrived { hello, connection, address: None, reply })
}

fn kill(id: AttemptId) -> Message {
    Message::Application(id.application, ApplicationEvent::Kill { text: None, reply: None })
}

/// Lets the actors' tasks run, and returns how many holders the policy has. Nearly every machine is one of them.
async fn holders(policy: &Arc<Policy>) -> usize {
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
    Arc::strong_count(policy)
}

#[tokio::test]
async fn an_actor_stops_when_its_machine_finishes_and_all_stop_when_the_epoch_ends() {
    let test = async {
        let mut leader = Leader::take_over(&ClusterState::default()).await;
        leader.run([arrival("host", 1)]).await;
        leader.start_master(1).await;
        let before = holders(&leader.policy).await;

        let second = leader.start_master(2).await;
        assert_eq!(holders(&leader.policy).await, before + 2);
        leader.run([kill(second)]).await;
        assert_eq!(holders(&leader.policy).await, before);

        let rebuilt = Leader::take_over(&leader.state).await;
        for Leader { actors, policy, .. } in [leader, rebuilt] {
            assert_eq!(holders(&policy).await, before);
            drop(actors);
            assert_eq!(holders(&policy).await, 1);
        }
    };
    LocalSet::new().run_until(test).await;
}

#[tokio::test]
async fn a_call_that_reaches_an_attempt_just_after_its_end_is_refused() {
    let test = async {
        let mut leader = Leader::take_over(&ClusterState::default()).await;
        let id = leader.start_master(1).await;
        let (responder, reply) = responder();
        let allocate = Message::Attempt(id, AttemptEvent::Allocate(Box::default(), responder));
        leader.run([kill(id), allocate]).await;
        assert_eq!(reply.try_recv(), Ok(Err(attempt_not_found(id))));
    };
    LocalSet::new().run_until(test).await;
}

#[tokio::test]
async fn a_connection_that_reaches_a_node_just_after_its_end_gets_a_new_actor() {
    let test = async {
        let mut leader = Leader::take_over(&ClusterState::default()).await;
        let lists = HostLists { excluded: [("barred".to_owned(), None)].into(), ..HostLists::default() };
        let listed =
            |reply| NodeRegistryEvent::Listed { lists: Reading::new(lists, 1), grace_seconds: None, reply };
        leader.ask(|reply| Message::NodeRegistry(listed(reply))).await;

        // The node's machine finishes as it refuses the first connection, with the second one in its mailbox.
        leader.run([arrival("barred", 1), arrival("barred", 2)]).await;
        assert_eq!(leader.closed, [1, 2].map(ConnectionId));
    };
    LocalSet::new().run_until(test).await;
}
