//! An AM on `am-client`'s own [`MasterSession`]. It runs its job's tasks, and checks every event that it gets.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use am_client::session::{MasterCall, MasterReply, MasterSession, SessionStep, SessionTiming, start_calls};
use am_client::{Container, Error, Event, Launch, Request, Update};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use model::calls::{RegisterMaster, UpdateContainers};
use model::records::ExecutionType::{Guaranteed, Opportunistic};
use model::records::{
    AttemptId, Completion, ContainerId, ExitStatus, FinalStatus, RefusalKind, Resources, UpdateError,
    UpdateKind,
};
use tokio::time::sleep;

use super::checker::{self, Covered};
use super::cluster::{Cluster, FAULTS_END, Job, JobKind};
use super::network::agent_address;

/// How often the AM makes its random choices.
const TICK: Duration = Duration::from_millis(100);
const TIMING: SessionTiming =
    SessionTiming { long_poll: Duration::from_millis(800), ..SessionTiming::DEFAULT };
/// The AM releases an opportunistic container that has waited this long in its node's queue.
const QUEUE_TIMEOUT: Duration = Duration::from_millis(400);
pub(super) const RESIZE_STEP_MB: i64 = 256;

struct Master<'a> {
    cluster: &'a Cluster,
    attempt: AttemptId,
    job: Job,
    session: MasterSession,
    /// Whether its RPC client gives up after one try. The session then sends a count again while grants for
    /// it may be on their way, so the AM may get more than it asked for, as in YARN.
    gives_up_calls: bool,
    tasks_left: u32,
    /// The tasks that have neither a container nor an ask.
    unasked: u32,
    /// How many containers each request id still lacks. Each ask has a new id, so a lost ask makes the job
    /// hang, and a doubled one shows as a surplus.
    owed: BTreeMap<i64, u32>,
    containers: BTreeMap<ContainerId, Granted>,
    /// Each call to an agent ends with the id of a container that it has failed to start, if any.
    agent_calls: FuturesUnordered<LocalBoxFuture<'a, Option<ContainerId>>>,
}

/// A container whose completion has not arrived.
struct Granted {
    container: Container,
    since: Duration,
    is_surplus: bool,
    is_released: bool,
    /// The last update that the AM asked for, until the RM has granted it. After a refusal it stays, and the
    /// AM asks for no other.
    update: Option<Update>,
}

/// Returns the AM's exit status.
pub(super) async fn run(cluster: &Cluster, attempt: AttemptId) -> ExitStatus {
    let job = cluster.job(attempt.application);
    let address = RegisterMaster { host: String::new(), rpc_port: 0, tracking_url: String::new() };
    let master = Master {
        cluster,
        attempt,
        job,
        session: MasterSession::new(address, TIMING),
        gives_up_calls: job.kind == JobKind::Changing && cluster.one_in(3),
        tasks_left: job.tasks,
        unasked: job.tasks,
        owed: BTreeMap::new(),
        containers: BTreeMap::new(),
        agent_calls: FuturesUnordered::new(),
    };
    master.run().await
}

async fn send(
    cluster: &Cluster,
    attempt: AttemptId,
    call: MasterCall,
    tries: u32,
) -> Result<MasterReply, Error> {
    let caller = Some(attempt);
    let answer = match &call {
        MasterCall::Register(call) => {
            cluster.call_as(caller, call, tries).await.map(|answer| answer.map(MasterReply::Register))
        }
        MasterCall::Allocate(call) => {
            cluster.call_as(caller, call, tries).await.map(|answer| answer.map(MasterReply::Allocate))
        }
        MasterCall::Finish(call) => {
            cluster.call_as(caller, call, tries).await.map(|answer| answer.map(MasterReply::Finish))
        }
    };
    answer.ok_or_else(|| Error::Unreachable("no RM has answered".to_owned()))?.map_err(Error::Refused)
}

impl Master<'_> {
    async fn run(mut self) -> ExitStatus {
        let tries = if self.gives_up_calls { 1 } else { u32::MAX };
        let mut in_flight = pending().boxed_local();
        let mut sent = None;
        let mut next_tick = turmoil::elapsed();
        loop {
            let now = turmoil::elapsed();
            if next_tick <= now {
                if now < FAULTS_END && self.cluster.one_in(60) {
                    return ExitStatus(1);
                }
                self.on_tick(now);
                next_tick = now + TICK;
            }
            let mut wake = next_tick;
            match self.session.next_step(true, now) {
                SessionStep::Send(call) => {
                    tracing::debug!(at = ?now, attempt = %self.attempt, ?call, "an AM calls");
                    in_flight = send(self.cluster, self.attempt, call.clone(), tries).boxed_local();
                    let abandoned = sent.replace(call.clone());
                    if abandoned.is_some() && matches!(call, MasterCall::Allocate(_)) {
                        checker::count(Covered::LongPollAbandoned);
                    }
                }
                SessionStep::AwaitReply => {}
                SessionStep::SleepUntil(time) => wake = wake.min(time),
                SessionStep::Finished => return ExitStatus::SUCCESS,
            }
            tokio::select! {
                biased;
                reply = &mut in_flight, if sent.is_some() => {
                    if !self.on_reply(sent.take().unwrap(), reply) {
                        return ExitStatus(1);
                    }
                }
                Some(not_started) = self.agent_calls.next() => {
                    if let Some(id) = not_started {
                        self.release(id);
                    }
                }
                () = sleep(wake - now) => {}
            }
        }
    }

    /// Returns whether the attempt goes on.
    fn on_reply(&mut self, sent: MasterCall, reply: Result<MasterReply, Error>) -> bool {
        let mut was_long_poll = false;
        if let MasterCall::Allocate(call) = &sent {
            was_long_poll = call.long_poll_ms > 0;
            if let Ok(MasterReply::Allocate(reply)) = &reply {
                assert_eq!(reply.response_id, call.response_id + 1);
            }
        }
        match self.session.handle_reply(reply, turmoil::elapsed()) {
            Ok(()) | Err(Error::Unreachable(_)) => {}
            // This network repeats calls so often that late copies can replace two long polls in a row.
            Err(Error::Refused(refusal)) if was_long_poll && refusal.kind == RefusalKind::General => {}
            Err(Error::Refused(refusal)) if refusal.kind == RefusalKind::ApplicationAttemptNotFound => {
                return false;
            }
            Err(error) => panic!("{} was refused: {error}", self.attempt),
        }
        while let Some(event) = self.session.next_event() {
            tracing::debug!(at = ?turmoil::elapsed(), attempt = %self.attempt, ?event, "an AM gets an event");
            match event {
                Event::Granted(container) => self.on_granted(container),
                Event::Completed(completion) => self.on_completed(&completion),
                Event::Updated(kind, container) => self.on_updated(kind, container),
                Event::UpdateRefused(error) => self.on_update_refused(&error),
                Event::PreemptionNotice(id) => {
                    assert!(
                        self.job.kind != JobKind::Reserved,
                        "{id} is to be preempted inside its reservation"
                    );
                    checker::count(Covered::PreemptionNotice);
                }
                _ => {}
            }
        }
        if self.tasks_left == 0 {
            assert!(self.containers.values().all(|granted| granted.is_surplus));
            assert!(self.owed.values().all(|owed| *owed == 0));
            self.session.finish(FinalStatus::Succeeded, String::new());
        }
        self.ask();
        true
    }

    fn on_tick(&mut self, now: Duration) {
        if self.job.kind == JobKind::Borrower && *self.cluster.unfinished_jobs.borrow() == 0 {
            return self.session.finish(FinalStatus::Succeeded, String::new());
        }
        self.ask();
        if self.job.kind != JobKind::Changing {
            return;
        }
        for id in Vec::from_iter(self.containers.keys().copied()) {
            let Granted { container, since, is_released, update, .. } = &self.containers[&id];
            if *is_released {
                continue;
            }
            match self.cluster.host_of(container.node()).version_of(id) {
                None if container.execution() == Opportunistic && now > *since + QUEUE_TIMEOUT => {
                    self.release(id)
                }
                Some(version)
                    if version == container.version() && update.is_none() && self.cluster.one_in(2) =>
                {
                    self.ask_for_update(id);
                }
                _ => {}
            }
        }
    }

    /// Asks for some of the tasks that need a container.
    fn ask(&mut self) {
        if self.unasked == 0 {
            return;
        }
        let request_id = self.owed.len() as i64;
        let count = self.cluster.draw(1..=self.unasked.into()) as u32;
        let mut request = Request::new(Resources::new(self.job.task_mb, 1)).id(request_id);
        if self.job.kind == JobKind::Changing && self.cluster.one_in(5) {
            request = request.opportunistic();
        }
        self.session.state.table.set_count(&request, count).unwrap();
        self.owed.insert(request_id, count);
        self.unasked -= count;
    }

    fn on_granted(&mut self, container: Container) {
        let id = container.id();
        assert!(self.cluster.granted.borrow_mut().insert(id), "{id} was granted twice");
        let owed = self.owed.get_mut(&container.request_id()).expect("the AM has asked for the container");
        let is_surplus = *owed == 0;
        assert!(!is_surplus || self.gives_up_calls, "{id} is more than was asked for");
        *owed = owed.saturating_sub(1);
        let is_unused = is_surplus || self.cluster.one_in(10);
        if !is_unused {
            self.start(container.clone());
        }
        let since = turmoil::elapsed();
        self.containers
            .insert(id, Granted { container, since, is_surplus, is_released: false, update: None });
        if is_unused || self.cluster.one_in(10) {
            self.release(id);
        }
    }

    fn start(&mut self, container: Container) {
        let cluster = self.cluster;
        for (node, (ids, call)) in start_calls([(container, Launch::shell("true"))]) {
            let start = async move {
                let started = cluster.call_agent(agent_address(cluster.host_of(&node).index), &call).await;
                let has_started = started.is_ok_and(|started| started.outcomes.failed.is_empty());
                (!has_started).then_some(ids[0])
            };
            self.agent_calls.push(start.boxed_local());
        }
    }

    fn release(&mut self, id: ContainerId) {
        if let Some(granted) = self.containers.get_mut(&id) {
            granted.is_released = true;
            self.session.state.release(id);
        }
    }

    fn on_completed(&mut self, &Completion { id, exit, .. }: &Completion) {
        let granted = self.containers.remove(&id).unwrap_or_else(|| panic!("{id} was completed twice"));
        if exit.0 >= 0 {
            let actual = self.cluster.host_of(granted.container.node()).exit_of(id);
            assert_eq!(
                Some(exit),
                actual,
                "{id} was reported with an exit status that its process did not have"
            );
        }
        if exit == ExitStatus::PREEMPTED {
            assert!(self.job.kind != JobKind::Reserved, "{id} was preempted inside its reservation");
            let may_be_guaranteed =
                granted.container.execution() == Guaranteed || granted.update == Some(Update::Promote);
            assert!(may_be_guaranteed, "{id} is opportunistic, and the RM has preempted it");
            checker::count(Covered::Preemption);
        }
        if exit == ExitStatus::EVICTED {
            checker::count(Covered::Eviction);
        }
        if granted.is_surplus {
            return;
        }
        if exit != ExitStatus::SUCCESS {
            self.unasked += 1;
            return;
        }
        self.tasks_left -= 1;
        if self.job.kind == JobKind::Reserved {
            checker::count(Covered::ReservedTask);
        }
    }

    fn ask_for_update(&mut self, id: ContainerId) {
        let granted = self.containers.get_mut(&id).unwrap();
        let container = &granted.container;
        let memory_mb = container.size().memory_mb;
        let update = match self.cluster.draw(..3) {
            _ if container.execution() == Opportunistic && !self.cluster.one_in(4) => Update::Promote,
            0 if container.execution() == Guaranteed => Update::Demote,
            1 if memory_mb > RESIZE_STEP_MB => {
                Update::Decrease(Resources::new(memory_mb - RESIZE_STEP_MB, 1))
            }
            _ => Update::Increase(Resources::new(memory_mb + RESIZE_STEP_MB, 1)),
        };
        // The RM must answer these two at once. The others may wait for room until the task ends.
        if matches!(update, Update::Demote | Update::Decrease(_)) {
            await_version(self.cluster, container, container.version() + 1);
        }
        self.session.state.update(container, &update).unwrap();
        granted.update = Some(update);
    }

    fn on_updated(&mut self, kind: UpdateKind, container: Container) {
        let id = container.id();
        let granted =
            self.containers.get_mut(&id).unwrap_or_else(|| panic!("{id} was updated after its end"));
        let before = &granted.container;
        // An increase that is sent again can be granted again, and the second grant changes nothing.
        let is_repeat =
            self.gives_up_calls && kind == UpdateKind::Increase && container.size() == before.size();
        let update =
            if is_repeat { Some(Update::Increase(before.size().clone())) } else { granted.update.take() };
        let update = update.unwrap_or_else(|| panic!("{id} got an update that was not asked for"));
        let (expected, covered) = match &update {
            Update::Increase(size) => ((UpdateKind::Increase, size, before.execution()), Covered::Increase),
            Update::Decrease(size) => ((UpdateKind::Decrease, size, before.execution()), Covered::Decrease),
            Update::Promote => ((UpdateKind::Promote, before.size(), Guaranteed), Covered::Promotion),
            _ => ((UpdateKind::Demote, before.size(), Opportunistic), Covered::Demotion),
        };
        assert_eq!((kind, container.size(), container.execution()), expected, "{id} got the wrong update");
        assert_eq!(container.version(), before.version() + 1, "{id} has skipped or repeated a version");
        checker::count(covered);
        let cluster = self.cluster;
        await_version(cluster, &container, container.version());
        if kind != UpdateKind::Decrease && !cluster.is_auto_update_on {
            let address = agent_address(cluster.host_of(container.node()).index);
            let call = UpdateContainers { tokens: vec![container.grant().token.clone()] };
            let update = async move {
                // The whole call fails only while the agent lacks the token's key.
                while cluster.call_agent(address.clone(), &call).await.is_err() {
                    sleep(TICK).await;
                }
                None
            };
            self.agent_calls.push(update.boxed_local());
        }
        granted.container = container;
    }

    /// The refusal of an earlier version's update is about a call that the session has sent again.
    fn on_update_refused(&mut self, error: &UpdateError) {
        if let Some(Granted { container, .. }) = self.containers.get(&error.request.id)
            && error.request.version == container.version()
        {
            await_version(self.cluster, container, container.version());
        }
    }
}

fn await_version(cluster: &Cluster, container: &Container, version: i32) {
    let mut processes = cluster.host_of(container.node()).processes.borrow_mut();
    processes.get_mut(&container.id()).expect("only started containers are updated").awaited_version =
        version;
}
