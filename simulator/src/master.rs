//! A simulated application: its submission, and the master that a simulated node then launches.

use std::rc::Rc;
use std::time::Duration;

use am_client::session::{CALL_TIMEOUT, MasterReply, MasterSession, SessionStep, SessionTiming};
use am_client::{Error, Event, Request};
use anyhow::{Result, bail};
use hadoop::rpc::{Client, ClientOptions, Identity};
use model::calls::{
    GetApplicationReport, GetNewApplication, KillApplication, RegisterMaster, SubmitApplication,
};
use model::records::{
    ApplicationId, ApplicationReport, Completion, Container, ExitStatus, FinalStatus, LaunchContext,
    NodeState, RefusalKind, Submission,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use crate::cluster::{ContainerRef, LaunchedMaster, SimulatedCluster};
use crate::demand::Demand;
use crate::workload::ApplicationGroup;

/// How often the submitter of a waiting application checks that it has not failed.
const REPORT_PAUSE: Duration = Duration::from_secs(2);

/// A client that goes on trying for ever.
pub(crate) fn client<'a>(addresses: impl Iterator<Item = &'a String>, identity: Identity) -> Client {
    let options = ClientOptions { call_timeout: CALL_TIMEOUT, patience: Duration::MAX, ..Default::default() };
    Client::new(addresses.cloned().collect(), identity, options)
}

/// Runs one application of the workload, and then another if its group repeats.
pub(crate) struct ApplicationSlot {
    pub(crate) cluster: Rc<SimulatedCluster>,
    pub(crate) group: Rc<ApplicationGroup>,
    pub(crate) queue: String,
    pub(crate) submitter: Client,
}

/// One application, from the moment at which its queue is known.
struct Application<'a> {
    cluster: &'a SimulatedCluster,
    group: &'a ApplicationGroup,
    /// The index of its queue in the stats. A placement rule may have chosen a different queue
    /// from the one that was named.
    queue: usize,
    /// When it was submitted. This is `None` once its first master has registered.
    waiting_since: Option<Instant>,
}

impl ApplicationSlot {
    pub(crate) async fn run(self) {
        loop {
            if let Err(error) = self.run_one().await {
                let mut stats = self.cluster.stats.borrow_mut();
                let queue = stats.queue_index(&self.queue);
                stats.queues[queue].failed += 1;
                return stats.problem(format!("an application for {} failed: {error:#}", self.queue));
            }
            if !self.group.repeats {
                return;
            }
        }
    }

    async fn run_one(&self) -> Result<()> {
        let id = self.submitter.call(&GetNewApplication {}).await?.id;
        let (launch, launches) = watch::channel(None);
        self.cluster.launches.borrow_mut().insert(id, launch);
        let outcome = self.submit_and_run(id, launches).await;
        if outcome.is_err() {
            // It may never have been accepted.
            let _ = self.submitter.call(&KillApplication { id, reason: None }).await;
        }
        self.cluster.launches.borrow_mut().remove(&id);
        outcome
    }

    async fn submit_and_run(
        &self,
        id: ApplicationId,
        launches: watch::Receiver<Option<LaunchedMaster>>,
    ) -> Result<()> {
        let submission = Submission {
            name: "simulated".to_owned(),
            queue: self.queue.clone(),
            master_size: Some(self.group.master_size.clone()),
            master_launch: LaunchContext { commands: vec!["true".to_owned()], ..LaunchContext::default() },
            ..Submission::new(id)
        };
        let waiting_since = Some(Instant::now());
        self.submitter.call(&SubmitApplication { submission }).await?;
        let report = self.live_report(id).await?;
        let cluster = &*self.cluster;
        let group = &*self.group;
        let queue = cluster.stats.borrow_mut().queue_index(&report.queue);
        cluster.stats.borrow_mut().queues[queue].waiting_applications += 1;
        let mut application = Application { cluster, group, queue, waiting_since };
        let outcome = self.run_attempts(id, &mut application, launches).await;
        let queue = &mut cluster.stats.borrow_mut().queues[queue];
        queue.waiting_applications -= u64::from(application.waiting_since.is_some());
        queue.finished += u64::from(outcome.is_ok());
        outcome
    }

    async fn run_attempts(
        &self,
        id: ApplicationId,
        application: &mut Application<'_>,
        mut launches: watch::Receiver<Option<LaunchedMaster>>,
    ) -> Result<()> {
        let mut tasks_left = self.group.tasks.unwrap_or(u64::MAX);
        loop {
            while timeout(REPORT_PAUSE, launches.changed()).await.is_err() {
                self.live_report(id).await?;
            }
            let Some(launched) = launches.borrow_and_update().clone() else { continue };
            let mut demand = Demand::new(&self.group, tasks_left);
            let outcome = application.run_master(launched, &mut demand).await;
            self.cluster.stats.borrow_mut().queues[application.queue].waiting_containers -= demand.asked;
            tasks_left = demand.tasks_left;
            if !outcome.as_ref().is_err_and(is_attempt_over) {
                return Ok(outcome?);
            }
        }
    }

    async fn live_report(&self, id: ApplicationId) -> Result<ApplicationReport> {
        let report = self.submitter.call(&GetApplicationReport { id }).await?;
        if report.state.has_ended() {
            bail!("it is {}: {}", report.state, report.diagnostics.trim());
        }
        Ok(report)
    }
}

/// The master's container was preempted or lost, and another attempt may follow.
fn is_attempt_over(error: &Error) -> bool {
    use RefusalKind::{ApplicationAttemptNotFound, InvalidToken};
    matches!(error, Error::Refused(refusal) if matches!(refusal.kind, ApplicationAttemptNotFound | InvalidToken))
}

impl Application<'_> {
    async fn run_master(
        &mut self,
        launched: LaunchedMaster,
        demand: &mut Demand<'_, ContainerRef>,
    ) -> Result<(), Error> {
        let LaunchedMaster { container, token, running } = launched;
        let rpc =
            client(self.cluster.managers.iter().map(|manager| &manager.scheduler), Identity::Token(token));
        let host = container.node.host.to_string();
        let address = RegisterMaster { host, rpc_port: -1, tracking_url: String::new() };
        let mut session = MasterSession::new(address, SessionTiming::DEFAULT);
        let started = Instant::now();
        loop {
            let mut reply = match session.next_step(true, started.elapsed()) {
                SessionStep::Send(call) => call.send(&rpc).await,
                SessionStep::AwaitReply => unreachable!("each call is awaited as it is sent"),
                SessionStep::SleepUntil(time) => {
                    sleep_until(started + time).await;
                    continue;
                }
                SessionStep::Finished => break,
            };
            match &mut reply {
                Ok(MasterReply::Register(_)) => self.count_registration(),
                Ok(MasterReply::Allocate(allocation)) => {
                    self.cluster.stats.borrow_mut().measured.allocates += 1;
                    if let Some(token) = allocation.master_token.take() {
                        rpc.set_identity(Identity::Token(token));
                    }
                }
                Ok(MasterReply::Finish(_)) | Err(_) => {}
            }
            session.handle_reply(reply, started.elapsed())?;
            let now = Instant::now();
            while let Some(event) = session.next_event() {
                match event {
                    Event::Granted(granted) => self.on_granted(&granted.grant().container, demand, now),
                    Event::Completed(completion) if completion.id.attempt == container.id.attempt => {
                        self.on_completed(&completion, demand);
                    }
                    Event::NodeChanged(node) if node.state == NodeState::Lost => {
                        self.cluster.stats.borrow_mut().lost_nodes.insert(node.id);
                    }
                    _ => {}
                }
            }
            if demand.tasks_left > 0 {
                for ask in demand.take_asks(now) {
                    let queue = &mut self.cluster.stats.borrow_mut().queues[self.queue];
                    queue.waiting_containers += u64::from(ask.count);
                    session.state.table.set_count(&Request::new(ask.size).id(ask.request_id), ask.count)?;
                }
            } else {
                session.finish(FinalStatus::Succeeded, String::new());
            }
        }
        self.cluster.succeed(running);
        Ok(())
    }

    fn count_registration(&mut self) {
        if let Some(since) = self.waiting_since.take() {
            let queue = &mut self.cluster.stats.borrow_mut().queues[self.queue];
            queue.waiting_applications -= 1;
            queue.start_waits.add(since.elapsed());
        }
    }

    fn on_granted(&self, container: &Container, demand: &mut Demand<'_, ContainerRef>, now: Instant) {
        let cluster = self.cluster;
        let Some(running) = cluster.start(container, Some(self.queue)) else {
            let text = format!("{} was granted on {}, which is a real node", container.id, container.node);
            return cluster.stats.borrow_mut().problem(text);
        };
        let Some((wait, replaced)) = demand.granted(container, running, now) else {
            return cluster.stats.borrow_mut().problem(format!("{} was not asked for", container.id));
        };
        cluster.stats.borrow_mut().granted(self.queue, wait);
        if let Some(mean) = self.group.task_time {
            cluster.succeed_at(now + mean.mul_f32(0.5 + fastrand::f32()), running);
        }
        if let Some(replaced) = replaced {
            cluster.succeed(replaced);
        }
    }

    fn on_completed(&self, completion: &Completion, demand: &mut Demand<'_, ContainerRef>) {
        demand.completed(completion);
        let mut stats = self.cluster.stats.borrow_mut();
        match completion.exit {
            ExitStatus::SUCCESS => {}
            ExitStatus::PREEMPTED => stats.queues[self.queue].measured.preempted += 1,
            _ => stats.lost_containers += 1,
        }
    }
}
