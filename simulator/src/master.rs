//! A simulated application: its submission, and the master that a simulated node then launches.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use hadoop::rpc::{CallError, Client, ClientOptions, Identity};
use model::calls::{
    Allocate, Allocation, FinishMaster, GetApplicationReport, GetNewApplication, KillApplication,
    RegisterMaster, SubmitApplication,
};
use model::records::{
    ApplicationId, ApplicationReport, AttemptId, ExitStatus, FinalStatus, LaunchContext, NodeState,
    RefusalKind, Submission,
};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::ApplicationGroup;
use crate::cluster::{Launched, Place, World};
use crate::demand::Demand;

/// These two are `am-client`'s.
const HOLD_MS: u32 = 3000;
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// How often the submitter of a waiting application checks that it has not failed.
const REPORT_PAUSE: Duration = Duration::from_secs(2);

/// A client that goes on trying for ever.
pub(crate) fn client<'a>(addresses: impl Iterator<Item = &'a String>, identity: Identity) -> Client {
    let options = ClientOptions { call_timeout: CALL_TIMEOUT, patience: Duration::MAX, ..Default::default() };
    Client::new(addresses.cloned().collect(), identity, options)
}

/// A place in the workload, which one application at a time fills.
pub(crate) struct Seat {
    pub(crate) world: Rc<World>,
    pub(crate) group: Rc<ApplicationGroup>,
    pub(crate) queue: String,
    pub(crate) submitter: Client,
}

/// One application, from the moment at which its queue is known.
struct Application<'a> {
    world: &'a World,
    group: &'a ApplicationGroup,
    /// Its index in the tally. A placement rule may have chosen another queue than the one that was named.
    queue: usize,
    /// When it was submitted, until its first master has registered.
    waiting_since: Option<Instant>,
}

impl Seat {
    pub(crate) async fn run(self) {
        loop {
            if let Err(error) = self.run_one().await {
                let mut tally = self.world.tally.borrow_mut();
                let queue = tally.queue_index(&self.queue);
                tally.queues[queue].failed += 1;
                return tally.problem(format!("an application for {} failed: {error:#}", self.queue));
            }
            if !self.group.repeats {
                return;
            }
        }
    }

    async fn run_one(&self) -> Result<()> {
        let id = self.submitter.call(&GetNewApplication {}).await?.id;
        let (launch, launches) = watch::channel(None);
        self.world.launches.borrow_mut().insert(id, launch);
        let outcome = self.submit_and_master(id, launches).await;
        if outcome.is_err() {
            // It may never have been accepted.
            let _ = self.submitter.call(&KillApplication { id, reason: None }).await;
        }
        self.world.launches.borrow_mut().remove(&id);
        outcome
    }

    async fn submit_and_master(
        &self,
        id: ApplicationId,
        launches: watch::Receiver<Option<Launched>>,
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
        let (world, group) = (&*self.world, &*self.group);
        let queue = world.tally.borrow_mut().queue_index(&report.queue);
        world.tally.borrow_mut().queues[queue].waiting_applications += 1;
        let mut application = Application { world, group, queue, waiting_since };
        let outcome = self.run_attempts(id, &mut application, launches).await;
        let queue = &mut world.tally.borrow_mut().queues[queue];
        queue.waiting_applications -= u64::from(application.waiting_since.is_some());
        queue.finished += u64::from(outcome.is_ok());
        outcome
    }

    async fn run_attempts(
        &self,
        id: ApplicationId,
        application: &mut Application<'_>,
        mut launches: watch::Receiver<Option<Launched>>,
    ) -> Result<()> {
        let mut tasks_left = self.group.tasks.unwrap_or(u64::MAX);
        loop {
            while timeout(REPORT_PAUSE, launches.changed()).await.is_err() {
                self.live_report(id).await?;
            }
            let Some(launched) = launches.borrow_and_update().clone() else { continue };
            let mut demand = Demand::new(&self.group, tasks_left);
            let outcome = application.master(launched, &mut demand).await;
            self.world.tally.borrow_mut().queues[application.queue].waiting_containers -= demand.asked();
            tasks_left = demand.tasks_left();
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
fn is_attempt_over(error: &CallError) -> bool {
    use RefusalKind::{ApplicationAttemptNotFound, InvalidToken};
    matches!(error, CallError::Refused(refusal) if matches!(refusal.kind, ApplicationAttemptNotFound | InvalidToken))
}

impl Application<'_> {
    async fn master(&mut self, launched: Launched, demand: &mut Demand<'_, Place>) -> Result<(), CallError> {
        let Launched { container, token, place } = launched;
        let rpc =
            client(self.world.managers.iter().map(|manager| &manager.scheduler), Identity::Token(token));
        let host = container.node.host.to_string();
        rpc.call(&RegisterMaster { host, rpc_port: -1, tracking_url: String::new() }).await?;
        if let Some(since) = self.waiting_since.take() {
            let queue = &mut self.world.tally.borrow_mut().queues[self.queue];
            queue.waiting_applications -= 1;
            queue.start_waits.add(since.elapsed(), 1);
        }

        let mut response_id = 0;
        while demand.tasks_left() > 0 {
            let asks = demand.take_asks(Instant::now());
            let asked: u64 = asks.iter().map(|ask| u64::from(ask.count)).sum();
            self.world.tally.borrow_mut().queues[self.queue].waiting_containers += asked;
            let long_poll_ms = if asks.is_empty() { HOLD_MS } else { 0 };
            let call = Allocate { response_id, asks, long_poll_ms, ..Allocate::default() };
            let mut reply = match rpc.call(&call).await {
                // After a reconnection, a late copy of the call can take a held one's place.
                Err(CallError::Refused(refusal)) if refusal.kind == RefusalKind::General => {
                    rpc.call(&call).await?
                }
                reply => reply?,
            };
            response_id = reply.response_id;
            if let Some(token) = reply.master_token.take() {
                rpc.set_identity(Identity::Token(token));
            }
            self.take_news(container.id.attempt, &reply, demand);
        }
        let (diagnostics, tracking_url) = Default::default();
        rpc.call(&FinishMaster { status: FinalStatus::Succeeded, diagnostics, tracking_url }).await?;
        self.world.succeed(place);
        Ok(())
    }

    fn take_news(&self, attempt: AttemptId, reply: &Allocation, demand: &mut Demand<'_, Place>) {
        let (world, now) = (self.world, Instant::now());
        for container in reply.granted.iter().map(|grant| &grant.container) {
            let place = world.start(container, Some(self.queue));
            let taken = place.and_then(|place| demand.granted(container, place, now));
            let Some((place, (wait, oldest))) = place.zip(taken) else {
                let text =
                    format!("{} was not asked for, or {} is a real node", container.id, container.node);
                world.tally.borrow_mut().problem(text);
                continue;
            };
            world.tally.borrow_mut().granted(self.queue, wait);
            if let Some(mean) = self.group.task_time {
                world.succeed_at(now + mean.mul_f32(0.5 + fastrand::f32()), place);
            }
            if let Some(oldest) = oldest {
                world.succeed(oldest);
            }
        }
        let mut tally = world.tally.borrow_mut();
        tally.measured.allocates += 1;
        for completion in reply.completed.iter().filter(|completion| completion.id.attempt == attempt) {
            demand.completed(completion);
            match completion.exit {
                ExitStatus::SUCCESS => {}
                ExitStatus::PREEMPTED => tally.queues[self.queue].measured.preempted += 1,
                _ => tally.lost_containers += 1,
            }
        }
        let lost = reply.node_changes.iter().filter(|node| node.state == NodeState::Lost);
        tally.lost_nodes.extend(lost.map(|node| node.id.clone()));
    }
}
