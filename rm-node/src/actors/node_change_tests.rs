//! Drives the real actors through a flood of node changes, with a failover before any AM has heard of them.

use std::sync::Arc;

use model::calls::{Allocate, RegisterMaster};
use model::records::{ApplicationId, AttemptId, NodeChange, NodeId, SigningKey, Submission};
use rm_core::events::{ApplicationRegistryEvent, AttemptEvent, Message, Output, Responder, SchedulerEvent};
use rm_core::machines::resume_messages;
use rm_core::state::{ClusterState, LogEntry};
use schema::Format;
use tokio::task::LocalSet;

use super::Actors;
use crate::testing::{at, policy, queues, responder, user};

const APPLICATIONS: i32 = 100;
const NODES: u16 = 300;

struct Leader {
    state: ClusterState,
    actors: Actors,
}

impl Leader {
    async fn take_over(state: &ClusterState) -> Self {
        let mut state = ClusterState::from_snapshot(&state.to_snapshot()).unwrap();
        state.accept(&LogEntry::begin(Format::NEWEST, state.position.epoch + 1)).unwrap();
        let actors = Actors::start(&state, &policy(&[]), SigningKey::generate, at(0));
        let mut inputs = vec![Message::Scheduler(SchedulerEvent::Configure(queues()))];
        inputs.extend(resume_messages(&state));
        let mut leader = Self { state, actors };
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
            if let Output::Reply(send) = output {
                send();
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
        self.ask(|reply| Message::Scheduler(SchedulerEvent::Submit { submission, user: user(), reply }))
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
