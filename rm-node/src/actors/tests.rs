//! Drives the real actors through random work, and cuts the log at every batch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::TryRecvError;

use model::calls::{FinishMaster, RegisterMaster};
use model::link::Report;
use model::records::{AttemptId, FinalStatus, Refusal, SigningKey, Submission};
use rm_core::events::{
    ApplicationEvent, AttemptEvent, ConnectionId, Message, NodeEvent, Output, Responder, SchedulerEvent,
    UnsignedOrder, attempt_not_found,
};
use rm_core::machines::resume_messages;
use rm_core::records::{NodeAdmission, NodeNumber};
use rm_core::state::{ClusterState, LogEntry};
use tokio::task::LocalSet;

use super::test_peers::{NODE_MEMORY_MB, World};
use super::{Actors, WaveResult};
use crate::testing::{at, policy, queues, responder, submission, user};

const SEEDS: u64 = 8;
const MAX_WAVES: u64 = 2000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Caller {
    Client(usize),
    Master(AttemptId),
}

/// Hands a reply to the world if it has come, and says whether it has.
type Listener = Box<dyn FnMut(&mut World) -> bool>;

/// One leader, with the connections and calls that end with it.
struct Run {
    world: World,
    state: ClusterState,
    actors: Actors,
    waves: u64,
    inputs: Vec<Message>,
    /// Each agent's present connection.
    connections: BTreeMap<usize, ConnectionId>,
    connections_opened: u64,
    calls: BTreeMap<Caller, Listener>,
}

impl Run {
    /// The state passes through a snapshot, as it does for a follower that caught up by one.
    fn take_over(world: &World, state: &ClusterState) -> Self {
        let mut restored = ClusterState::from_snapshot(&state.to_snapshot()).unwrap();
        assert!(restored == *state);
        assert_eq!(
            restored.accept(&LogEntry::begin(schema::Format::NEWEST, state.position.epoch + 1)),
            Ok(true)
        );
        let policy = policy(&[("yarn.resourcemanager.am.global.max-attempts", "50")]);
        let actors = Actors::start(&restored, &policy, |id| SigningKey { id, secret: [0; 32] }, at(0));
        let mut inputs = vec![Message::Scheduler(SchedulerEvent::Configure(queues()))];
        inputs.extend(resume_messages(&restored));
        Self {
            world: world.clone(),
            state: restored,
            actors,
            waves: 0,
            inputs,
            connections: BTreeMap::new(),
            connections_opened: 0,
            calls: BTreeMap::new(),
        }
    }

    fn call<T: Send + 'static>(
        &mut self,
        caller: Caller,
        message: impl FnOnce(Responder<T>) -> Message,
        on_reply: impl Fn(&mut World, Result<T, Refusal>) + 'static,
    ) {
        let (responder, reply) = responder();
        self.inputs.push(message(responder));
        let listener = move |world: &mut World| match reply.try_recv() {
            Ok(answer) => {
                on_reply(world, answer);
                true
            }
            Err(error) => {
                assert_eq!(error, TryRecvError::Empty, "a call was dropped unanswered");
                false
            }
        };
        self.calls.insert(caller, Box::new(listener));
    }

    fn act_as_client(&mut self, index: usize) {
        let caller = Caller::Client(index);
        let job = self.world.jobs[index].clone();
        if !job.is_submitted {
            let submission = Box::new(Submission { max_attempts: 50, ..submission(job.id) });
            let submit = |reply| {
                Message::Scheduler(SchedulerEvent::Submit {
                    submission,
                    tokens: Default::default(),
                    context: Default::default(),
                    user: user(),
                    reply,
                })
            };
            self.call(caller, submit, move |world, answer| world.jobs[index].is_submitted = answer == Ok(()));
        } else if job.is_doomed && !job.is_over && self.world.one_in(4) {
            let kill = |reply| {
                Message::Application(job.id, ApplicationEvent::Kill { text: None, reply: Some(reply) })
            };
            self.call(caller, kill, move |world, _| world.jobs[index].is_over = true);
        }
    }

    /// An AM that is refused exits, as a real one does.
    fn act_as_master(&mut self, id: AttemptId) {
        let caller = Caller::Master(id);
        let to = move |event| Message::Attempt(id, event);
        if !self.world.masters[&id].is_registered {
            let call = RegisterMaster { host: String::new(), rpc_port: 0, tracking_url: String::new() };
            self.call(
                caller,
                |reply| to(AttemptEvent::Register(call, reply)),
                move |world, answer| match (world.masters.get_mut(&id), answer) {
                    (Some(master), Ok(())) => master.is_registered = true,
                    _ => drop(world.masters.remove(&id)),
                },
            );
        } else if let Some(call) = self.world.next_allocate(id) {
            self.call(
                caller,
                |reply| to(AttemptEvent::Allocate(Box::new(call), reply)),
                move |world, answer| match answer {
                    Ok(response) => world.receive(
                        id,
                        response.id,
                        &response.answer.delivery.granted,
                        &response.completions,
                    ),
                    Err(refusal) => {
                        assert_eq!(refusal, attempt_not_found(id));
                        world.masters.remove(&id);
                    }
                },
            );
        } else {
            let call = FinishMaster {
                status: FinalStatus::Succeeded,
                diagnostics: String::new(),
                tracking_url: String::new(),
            };
            self.call(
                caller,
                |reply| to(AttemptEvent::Finish(call, reply)),
                move |world, _| drop(world.masters.remove(&id)),
            );
        }
    }

    fn act_as_agent(&mut self, index: usize) {
        self.world.run_processes(index, true);
        let reconnects = self.world.one_in(30);
        let agent = &mut self.world.agents[index];
        let event = match self.connections.get(&index).filter(|_| !reconnects) {
            Some(connection) => {
                let mut heartbeat = agent.heartbeat();
                // Only a regular heartbeat has this, and only those are answered.
                heartbeat.utilization = self.waves.is_multiple_of(2).then(Vec::new);
                NodeEvent::Reported(*connection, Report::Heartbeat(heartbeat))
            }
            None => {
                self.connections_opened += 1;
                let connection = ConnectionId(self.connections_opened);
                self.connections.insert(index, connection);
                let number = (0..index).fold(NodeNumber::default(), |number, _| number.next());
                let terms = NodeAdmission { number, ..NodeAdmission::default() };
                NodeEvent::Connected(agent.hello(), connection, terms)
            }
        };
        self.inputs.push(Message::Node(agent.id.clone(), event));
    }

    async fn decide(&mut self) -> WaveResult {
        let callers = (0..self.world.jobs.len()).map(Caller::Client);
        for caller in
            callers.chain(self.world.masters.keys().copied().map(Caller::Master)).collect::<Vec<_>>()
        {
            match caller {
                _ if self.waves == 0 || self.calls.contains_key(&caller) || self.world.one_in(3) => {}
                Caller::Client(index) => self.act_as_client(index),
                Caller::Master(id) => self.act_as_master(id),
            }
        }
        for index in 0..self.world.agents.len() {
            if self.waves > 0 && !self.world.one_in(3) {
                self.act_as_agent(index);
            }
        }
        self.world.random.shuffle(&mut self.inputs);
        self.waves += 1;
        assert!(self.waves < MAX_WAVES, "the work does not finish: {:#?}", self.state);
        let now = at(self.waves * 100);
        while let Some(wake) = self.actors.take_due(now) {
            self.inputs.push(wake);
        }
        self.actors.run_wave(now, std::mem::take(&mut self.inputs)).await
    }

    async fn commit(&mut self, wave: &WaveResult) {
        for entry in
            LogEntry::batch(self.state.format, &mut self.state.position.clone(), &wave.decisions).unwrap()
        {
            assert_eq!(self.state.accept(&entry), Ok(true));
        }
        // This includes the scheduler's audit.
        self.actors.assert_equal_to(Arc::new(self.state.clone())).await;
        for agent in &self.world.agents {
            assert!(self.state.scheduler.node_use(&agent.id).0.memory_mb <= NODE_MEMORY_MB);
        }
    }

    fn release(&mut self, wave: WaveResult) {
        let mut orders = Vec::new();
        for output in wave.outputs {
            match output {
                Output::Reply(send) => send(),
                Output::Orders(connection, batch) => orders.push((connection, batch)),
                Output::Disconnect(_) | Output::TokenCall(_) | Output::Status(_) => {}
            }
        }
        for (caller, mut listener) in std::mem::take(&mut self.calls) {
            if !listener(&mut self.world) {
                self.calls.insert(caller, listener);
            }
        }
        for (connection, batch) in orders {
            let Some((index, _)) = self.connections.iter().find(|(_, open)| **open == connection) else {
                continue;
            };
            for order in batch {
                match order {
                    UnsignedOrder::Welcome => {}
                    UnsignedOrder::Launch { container, .. } => drop(self.world.launch(*index, &container)),
                    UnsignedOrder::Order(order) => self.world.obey(*index, order),
                }
            }
        }
    }

    fn is_done(&self) -> bool {
        let record = |id| self.state.applications.get(id).map(Arc::as_ref);
        self.world.jobs.iter().all(|job| record(&job.id).is_some_and(|record| record.phase.has_ended()))
            && self.world.agents.iter().all(|agent| agent.is_idle())
    }

    async fn finish(mut self) {
        while !self.is_done() {
            let wave = self.decide().await;
            self.commit(&wave).await;
            self.release(wave);
        }
        for job in &self.world.jobs {
            let status = self.state.applications[&job.id].final_status();
            assert!(
                status == FinalStatus::Succeeded || (job.is_doomed && status == FinalStatus::Killed),
                "{status}"
            );
            assert_eq!(self.state.scheduler.containers_of(job.id).count(), 0);
        }
        assert!(self.world.agents.iter().all(|agent| self.state.scheduler.node_use(&agent.id).1 == 0));
        assert_eq!(self.state.application_registry.history.len(), self.world.jobs.len());
    }
}

#[tokio::test]
async fn actors_rebuilt_from_any_cut_of_the_log_finish_the_work() {
    let cut_everywhere = async {
        for seed in 0..SEEDS {
            println!("seed {seed}");
            let mut run = Run::take_over(&World::new(seed, 4), &ClusterState::default());
            while !run.is_done() {
                let wave = run.decide().await;
                // The leader dies before the batch is committed, or before anybody hears that it was.
                Run::take_over(&run.world, &run.state).finish().await;
                run.commit(&wave).await;
                Run::take_over(&run.world, &run.state).finish().await;
                run.release(wave);
            }
            run.finish().await;
        }
    };
    LocalSet::new().run_until(cut_everywhere).await;
}
