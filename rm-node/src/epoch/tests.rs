//! Drives the real actors through random work, and cuts the log at every batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::calls::{FinishMaster, RegisterMaster};
use model::link::Report;
use model::records::{AttemptId, FinalStatus, Refusal, SigningKey, Submission};
use tokio::sync::mpsc;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::task::LocalSet;

use super::{Actors, Wave};
use crate::machine::{Directive, Link, Message, Responder};
use crate::settings::Policy;
use crate::simulation::world::{NODE_MEMORY_MB, World};
use crate::state::{ClusterState, Entry};
use crate::testing::{at, queues, release, submission, user};
use crate::{application, attempt, node, scheduling};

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
    links: BTreeMap<usize, (Link, mpsc::Receiver<Vec<Directive>>)>,
    calls: BTreeMap<Caller, Listener>,
}

impl Run {
    /// The state passes through a snapshot, as it does for a follower that caught up by one.
    fn take_over(world: &World, state: &ClusterState) -> Self {
        let mut restored = ClusterState::from_snapshot(&state.to_snapshot()).unwrap();
        assert!(restored == *state);
        assert_eq!(
            restored.accept(&Entry::begin(schema::Format::NEWEST, state.position.epoch + 1)),
            Ok(true)
        );
        let policy = Policy::with(&[("yarn.resourcemanager.am.global.max-attempts", "50")]);
        let (actors, resumptions) =
            Actors::rebuild(&restored, &policy, |id| SigningKey { id, secret: [0; 32] }, at(0));
        let configure = scheduling::Event::Configure(queues());
        let inputs = std::iter::once(Message::Scheduler(configure)).chain(resumptions).collect();
        Self {
            world: world.clone(),
            state: restored,
            actors,
            waves: 0,
            inputs,
            links: BTreeMap::new(),
            calls: BTreeMap::new(),
        }
    }

    fn call<T: Send + 'static>(
        &mut self,
        caller: Caller,
        message: impl FnOnce(Responder<T>) -> Message,
        on_reply: impl Fn(&mut World, Result<T, Refusal>) + 'static,
    ) {
        let (responder, mut reply) = Responder::new();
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
        let (caller, job) = (Caller::Client(index), self.world.jobs[index].clone());
        if !job.is_submitted {
            let submission = Box::new(Submission { max_attempts: 50, ..submission(job.id) });
            let submit =
                |reply| Message::Scheduler(scheduling::Event::Vet { submission, user: user(), reply });
            self.call(caller, submit, move |world, answer| world.jobs[index].is_submitted = answer == Ok(()));
        } else if job.is_doomed && !job.is_over && self.world.one_in(4) {
            let kill = |reply| {
                Message::Application(job.id, application::Event::Kill { text: None, reply: Some(reply) })
            };
            self.call(caller, kill, move |world, _| world.jobs[index].is_over = true);
        }
    }

    /// An AM that is refused exits, as a real one does.
    fn act_as_master(&mut self, id: AttemptId) {
        let (caller, to) = (Caller::Master(id), move |event| Message::Attempt(id, event));
        if !self.world.masters[&id].is_registered {
            let call = RegisterMaster { host: String::new(), rpc_port: 0, tracking_url: String::new() };
            self.call(
                caller,
                |reply| to(attempt::Event::Register(call, reply)),
                move |world, answer| match (world.masters.get_mut(&id), answer) {
                    (Some(master), Ok(())) => master.is_registered = true,
                    _ => drop(world.masters.remove(&id)),
                },
            );
        } else if let Some(call) = self.world.next_allocate(id) {
            self.call(
                caller,
                |reply| to(attempt::Event::Allocate(Box::new(call), reply)),
                move |world, answer| match answer {
                    Ok(response) => world.receive(
                        id,
                        response.id,
                        &response.answer.delivery.granted,
                        &response.completions,
                    ),
                    Err(refusal) => {
                        assert_eq!(refusal, attempt::not_found(id));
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
                |reply| to(attempt::Event::Finish(call, reply)),
                move |world, _| drop(world.masters.remove(&id)),
            );
        }
    }

    fn act_as_agent(&mut self, index: usize) {
        self.world.run_processes(index, true);
        let reconnects = self.world.one_in(30);
        let agent = &mut self.world.agents[index];
        let event = match self.links.get(&index).filter(|_| !reconnects) {
            Some((link, _)) => {
                let mut heartbeat = agent.heartbeat();
                // Only a regular heartbeat has this, and only those are answered.
                heartbeat.utilization = self.waves.is_multiple_of(2).then(Vec::new);
                node::Event::Reported(link.clone(), Report::Heartbeat(heartbeat))
            }
            None => {
                self.links.insert(index, Link::new());
                let number = (0..index).fold(node::NodeNumber::default(), |number, _| number.next());
                let terms = node::Terms { number, ..node::Terms::default() };
                node::Event::Connected(agent.hello(), self.links[&index].0.clone(), terms)
            }
        };
        self.inputs.push(Message::Node(agent.id.clone(), event));
    }

    async fn decide(&mut self) -> Wave {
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
        self.inputs.push(Message::Scheduler(scheduling::Event::Run(Box::new(|scheduler, _| {
            scheduler.audit().unwrap()
        }))));
        self.waves += 1;
        assert!(self.waves < MAX_WAVES, "the work does not finish: {:#?}", self.state);
        let now = at(self.waves * 100);
        self.inputs.extend(std::iter::from_fn(|| self.actors.take_due(now)));
        self.actors.run_wave(now, self.inputs.drain(..)).await
    }

    fn commit(&mut self, wave: &Wave) {
        for entry in
            Entry::batch(self.state.format, &mut self.state.position.clone(), &wave.decisions).unwrap()
        {
            assert_eq!(self.state.accept(&entry), Ok(true));
        }
        for agent in &self.world.agents {
            assert!(self.state.ledger.node_use(&agent.id).0.memory_mb <= NODE_MEMORY_MB);
        }
    }

    fn release(&mut self, wave: Wave) {
        wave.outputs.into_iter().for_each(release);
        self.calls.retain(|_, listener| !listener(&mut self.world));
        for (index, (_, directives)) in &mut self.links {
            for directive in std::iter::from_fn(|| directives.try_recv().ok()).flatten() {
                match directive {
                    Directive::Welcome => {}
                    Directive::Launch { container, .. } => drop(self.world.launch(*index, &container)),
                    Directive::Order(order) => self.world.obey(*index, order),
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
            self.commit(&wave);
            self.release(wave);
        }
        for job in &self.world.jobs {
            let status = self.state.applications[&job.id].final_status();
            assert!(
                status == FinalStatus::Succeeded || (job.is_doomed && status == FinalStatus::Killed),
                "{status}"
            );
            assert_eq!(self.state.ledger.containers_of(job.id).count(), 0);
        }
        assert!(self.world.agents.iter().all(|agent| self.state.ledger.node_use(&agent.id).1 == 0));
        assert_eq!(self.state.catalog.history.len(), self.world.jobs.len());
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
                run.commit(&wave);
                run.actors.assert_equal_to(Arc::new(run.state.clone())).await;
                Run::take_over(&run.world, &run.state).finish().await;
                run.release(wave);
            }
            run.finish().await;
        }
    };
    LocalSet::new().run_until(cut_everywhere).await;
}
