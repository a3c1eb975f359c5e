//! The simulated hosts around the RMs: one of clients, and agents with the AMs that they run.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use daemon::channel::NODE_LINK;
use futures_util::future::join_all;
use hadoop::rpc::{Caller, Method, Request, Response};
use model::calls::{
    FinishMaster, GetApplicationReport, GetNewApplication, GetNodes, KillApplication, RegisterMaster,
    SubmitApplication,
};
use model::claims::Claim;
use model::link::{Hello, Order, Report};
use model::records::{AttemptId, FinalStatus, Refusal, RefusalKind, Submission};
use raft_store::Transport;
use schema::Format;
use tokio::task::spawn_local;
use tokio::time::{Instant, interval, sleep, timeout};
use turmoil::Sim;

use super::FAULTS_END;
use super::network::{Network, Port, address};
use crate::actors::test_peers::World;
use crate::testing::submission;

const TIMEOUT: Duration = Duration::from_millis(1500);
const STEP: Duration = Duration::from_millis(100);

type Failure = Box<dyn std::error::Error>;

#[derive(Clone)]
struct Users {
    world: Rc<RefCell<World>>,
    managers: usize,
    /// The RM that last answered a call.
    favourite: Rc<RefCell<Option<String>>>,
}

/// Returns the names of the hosts.
pub(super) fn add_to(sim: &mut Sim, world: &Rc<RefCell<World>>, managers: usize) -> Vec<String> {
    let users = Users { world: world.clone(), managers, favourite: Rc::default() };
    let mut names = vec!["clients".to_owned()];
    for index in 0..world.borrow().agents.len() {
        let users = users.clone();
        names.push(format!("agent{index}"));
        sim.host(format!("agent{index}"), move || users.clone().agent(index));
    }
    sim.client("clients", users.clients());
    names
}

pub(super) fn caller(attempt: Option<AttemptId>) -> Caller {
    let claim = attempt.map(|attempt| Claim::Master { attempt });
    Caller { user: "user".to_owned(), claim, key_id: Some(1), address: ([127, 0, 0, 1], 1).into() }
}

pub(super) fn message(attempt: Option<AttemptId>, call: &impl Method) -> (Caller, Request) {
    (caller(attempt), Request::of(call))
}

pub(super) async fn exchange(
    address: String,
    message: (Caller, Request),
) -> Result<Result<Response, Refusal>, Failure> {
    let (mut sender, mut receiver) =
        daemon::channel::dial(|| Network.connect(&address), NODE_LINK, Format::FIRST).await?;
    sender.send(&message).await?;
    Ok(receiver.receive().await?)
}

impl Users {
    fn any_manager(&self, port: Port) -> String {
        address(self.world.borrow_mut().random.usize(..self.managers), port)
    }

    fn one_in(&self, odds: u32) -> bool {
        self.world.borrow_mut().one_in(odds)
    }

    /// Tries RMs until one answers. Some replies are lost, and some calls are sent twice.
    async fn call<M: Method>(&self, attempt: Option<AttemptId>, call: &M) -> Result<M::Reply, Refusal> {
        let message = message(attempt, call);
        let mut has_failed = false;
        loop {
            if self.one_in(20) {
                let (address, message) = (self.any_manager(Port::Calls), message.clone());
                spawn_local(async move { timeout(TIMEOUT, exchange(address, message)).await });
            }
            // Like real clients they stay with an RM that answers, but only once the faults are over.
            let favourite =
                self.favourite.borrow().clone().filter(|_| turmoil::elapsed() > FAULTS_END && !has_failed);
            let address = favourite.unwrap_or_else(|| self.any_manager(Port::Calls));
            match timeout(TIMEOUT, exchange(address.clone(), message.clone())).await {
                Ok(Ok(Err(refusal)))
                    if refusal.kind == RefusalKind::Standby || refusal.message.contains("later call") => {}
                Ok(Ok(reply)) if !self.one_in(20) => {
                    self.favourite.replace(Some(address));
                    return reply?.decode::<M>();
                }
                _ => {}
            }
            has_failed = true;
            sleep(STEP / 4).await;
        }
    }

    async fn clients(self) -> turmoil::Result {
        let jobs = self.world.borrow().jobs.len();
        join_all((0..jobs).map(|index| self.client(index))).await;
        sleep(FAULTS_END.saturating_sub(turmoil::elapsed())).await;
        let jobs = self.world.borrow().jobs.clone();
        for job in jobs {
            let report = self.call(None, &GetApplicationReport { id: job.id }).await;
            assert!(
                report.is_ok_and(|report| report.state.has_ended()),
                "the end of {} was acknowledged and is lost",
                job.id
            );
        }
        while !self.world.borrow().agents.iter().all(|agent| agent.is_idle()) {
            sleep(STEP).await;
        }
        let nodes = self.call(None, &GetNodes { states: Default::default() }).await?;
        assert!(nodes.iter().all(|node| node.containers == 0), "a container outlives its application");
        Ok(())
    }

    async fn client(&self, index: usize) {
        let delay = self.world.borrow_mut().random.u32(..70);
        sleep(STEP * delay).await;
        let id = self.call(None, &GetNewApplication {}).await.unwrap().id;
        let job = {
            let mut world = self.world.borrow_mut();
            assert!(world.jobs.iter().all(|job| job.id != id), "{id} was issued twice");
            world.jobs[index].id = id;
            world.jobs[index].clone()
        };
        let submission = Submission { max_attempts: 50, ..submission(id) };
        self.call(None, &SubmitApplication { submission }).await.unwrap();
        let status = loop {
            match self.call(None, &GetApplicationReport { id }).await {
                Err(refusal) => panic!("{id} was acknowledged and is lost: {refusal}"),
                Ok(report) if report.state.has_ended() => break report.final_status,
                Ok(_) if job.is_doomed && self.one_in(3) => {
                    drop(self.call(None, &KillApplication { id, reason: None }).await)
                }
                Ok(report) => {
                    tracing::debug!(%id, state = %report.state, attempt = report.attempt.number, report.diagnostics);
                    sleep(STEP * 4).await;
                }
            }
        };
        assert!(
            status == FinalStatus::Succeeded || (job.is_doomed && status == FinalStatus::Killed),
            "{id} ended as {status}"
        );
    }

    /// An AM that is refused exits, as a real one does.
    async fn master(self, id: AttemptId) {
        let is_alive = || self.world.borrow().masters.contains_key(&id);
        let work = async {
            self.call(
                Some(id),
                &RegisterMaster { host: String::new(), rpc_port: 0, tracking_url: String::new() },
            )
            .await?;
            loop {
                let Some(call) = self.world.borrow_mut().next_allocate(id) else { break };
                let reply = self.call(Some(id), &call).await?;
                let granted: Vec<_> = reply.granted.into_iter().map(|grant| grant.container).collect();
                self.world.borrow_mut().receive(id, reply.response_id, &granted, &reply.completed);
                sleep(STEP).await;
            }
            if is_alive() {
                let (diagnostics, tracking_url) = Default::default();
                self.call(
                    Some(id),
                    &FinishMaster { status: FinalStatus::Succeeded, diagnostics, tracking_url },
                )
                .await?;
            }
            Ok::<(), Refusal>(())
        };
        if let Err(refusal) = work.await {
            assert_eq!(refusal.kind, RefusalKind::ApplicationAttemptNotFound, "{refusal}");
        }
        self.world.borrow_mut().masters.remove(&id);
    }

    async fn agent(self, index: usize) -> turmoil::Result {
        let world = self.world.clone();
        spawn_local(async move {
            loop {
                sleep(STEP).await;
                world.borrow_mut().run_processes(index, turmoil::elapsed() < FAULTS_END);
            }
        });
        loop {
            let _ = self.stay_linked(index).await;
            sleep(STEP / 4).await;
        }
    }

    async fn stay_linked(&self, index: usize) -> Result<(), Failure> {
        let address = self.any_manager(Port::Tracker);
        let open = daemon::channel::dial(|| Network.connect(&address), NODE_LINK, Format::FIRST);
        let (mut sender, mut receiver) = timeout(TIMEOUT, open).await??;
        let hello = Hello::Node(self.world.borrow_mut().agents[index].hello());
        sender.send(&hello).await?;
        let (mut ticks, mut heard) = (interval(STEP * 2), Instant::now());
        while heard.elapsed() < TIMEOUT {
            tokio::select! {
                biased;
                order = receiver.receive() => {
                    heard = Instant::now();
                    match order? {
                        Order::TryElsewhere { .. } => break,
                        Order::StartMaster(launch) => {
                            if self.world.borrow_mut().launch(index, &launch.claim.container) {
                                spawn_local(self.clone().master(launch.claim.container.id.attempt));
                            }
                        }
                        order => self.world.borrow_mut().obey(index, order),
                    }
                }
                _ = ticks.tick() => {
                    let mut heartbeat = self.world.borrow_mut().agents[index].heartbeat();
                    heartbeat.utilization = Some(Vec::new());
                    sender.send(&Report::Heartbeat(heartbeat)).await?;
                }
            }
        }
        Ok(())
    }
}
