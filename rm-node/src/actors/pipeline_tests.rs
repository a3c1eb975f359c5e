//! Drives the real actors through dependencies, schedules and kept jobs, with failovers in between.

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use bytes::Bytes;
use model::calls::{CreateToken, FinishMaster, RegisterMaster};
use model::records::{
    ApplicationId, ApplicationState, FinalStatus, JOB_KIND, Refusal, RefusalKind, SigningKey,
    StartConditions, Submission,
};
use rm_core::events::{
    ApplicationEvent, ApplicationRegistryEvent, AttemptEvent, CredentialsEvent, DueRun, Message, Origin,
    Output, Responder, ScheduleEvent, SchedulerEvent, SubmissionContext, TokenCaller, TokenSelector,
};
use rm_core::machines::resume_messages;
use rm_core::policy::Policy;
use rm_core::records::{ApplicationRecord, Schedule, UploadPiece};
use rm_core::state::{ClusterState, LogEntry};
use scheduler::User;
use schema::Format;
use tokio::task::LocalSet;

use super::Actors;
use crate::testing::{at, policy, queues, responder};

const MIB: usize = 1 << 20;

struct Leader {
    state: ClusterState,
    actors: Actors,
    policy: Arc<Policy>,
    millis: u64,
}

fn id(number: i32) -> ApplicationId {
    ApplicationId::new(1, number)
}

/// Its AM is unmanaged, so the test can end it without a node.
fn job(number: i32) -> Submission {
    Submission { unmanaged: true, kind: JOB_KIND.to_owned(), ..Submission::new(id(number)) }
}

fn waiting(number: i32, after: &[i32], start_millis: Option<u64>, every_ms: Option<i64>) -> Submission {
    let after = after.iter().copied().map(id).collect();
    let start = start_millis.map(|millis| at(millis).wall);
    let conditions = StartConditions { after, start, every_ms, time_zone: "UTC".to_owned() };
    Submission { conditions: Some(Arc::new(conditions)), ..job(number) }
}

fn from(origin: Origin) -> SubmissionContext {
    SubmissionContext { origin, ..SubmissionContext::default() }
}

fn submit(user: &str, submission: Submission, context: SubmissionContext, reply: Responder<()>) -> Message {
    let user = User { name: user.into(), groups: Vec::new() };
    let (submission, tokens, context) = (Box::new(submission), Default::default(), Box::new(context));
    Message::Scheduler(SchedulerEvent::Submit { submission, tokens, context, user, reply })
}

fn kill(number: i32) -> Message {
    Message::Application(id(number), ApplicationEvent::Kill { text: None, reply: None })
}

fn about_schedules(event: ScheduleEvent) -> Message {
    Message::ApplicationRegistry(ApplicationRegistryEvent::Schedule(event))
}

impl Leader {
    async fn found(settings: &[(&str, &str)]) -> Self {
        Self::take_over(&ClusterState::default(), policy(settings), 0).await
    }

    async fn take_over(state: &ClusterState, policy: Arc<Policy>, millis: u64) -> Self {
        let mut state = ClusterState::from_snapshot(&state.to_snapshot()).unwrap();
        state.accept(&LogEntry::begin(Format::NEWEST, state.position.epoch + 1)).unwrap();
        let actors = Actors::start(&state, &policy, SigningKey::generate, at(millis));
        let mut inputs = vec![Message::Scheduler(SchedulerEvent::Configure(queues()))];
        inputs.extend(resume_messages(&state));
        let mut leader = Self { state, actors, policy, millis };
        leader.run(inputs).await;
        leader
    }

    async fn fail_over(&mut self, outage_ms: u64) {
        *self = Self::take_over(&self.state, self.policy.clone(), self.millis + outage_ms).await;
    }

    /// Runs and commits one wave.
    async fn run(&mut self, inputs: impl IntoIterator<Item = Message>) {
        let wave = self.actors.run_wave(at(self.millis), Vec::from_iter(inputs)).await;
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
    }

    /// Lets time pass, and wakes only the actors whose timers are due.
    async fn pass(&mut self, millis: u64) {
        self.millis += millis;
        let wakes = Vec::from_iter(std::iter::from_fn(|| self.actors.take_due(at(self.millis))));
        self.run(wakes).await;
    }

    async fn ask<T: Send + 'static>(
        &mut self,
        message: impl FnOnce(Responder<T>) -> Message,
    ) -> Result<T, Refusal> {
        let (responder, reply) = responder();
        self.run([message(responder)]).await;
        reply.try_recv().unwrap()
    }

    async fn submit_with(
        &mut self,
        submission: Submission,
        context: SubmissionContext,
    ) -> Result<(), Refusal> {
        self.ask(|reply| submit("ann", submission, context, reply)).await
    }

    async fn submit(&mut self, submission: Submission) {
        self.submit_with(submission, SubmissionContext::default()).await.unwrap();
    }

    async fn upload(&mut self, number: i32, user: &str, size: usize) {
        let bytes = Bytes::from(vec![number as u8; size]);
        let piece = UploadPiece { id: id(number), total: size as u64, offset: 0, bytes };
        let upload = |reply| ApplicationRegistryEvent::Upload { piece, user: user.into(), reply };
        self.ask(|reply| Message::ApplicationRegistry(upload(reply))).await.unwrap();
    }

    async fn finish(&mut self, number: i32, status: FinalStatus) {
        let attempt = id(number).attempt(1);
        let call = RegisterMaster { host: String::new(), rpc_port: 0, tracking_url: String::new() };
        self.ask(|reply| Message::Attempt(attempt, AttemptEvent::Register(call, reply))).await.unwrap();
        let call = FinishMaster { status, diagnostics: String::new(), tracking_url: String::new() };
        self.ask(|reply| Message::Attempt(attempt, AttemptEvent::Finish(call, reply))).await.unwrap();
    }

    async fn await_due_runs(&mut self) -> Receiver<Result<Vec<DueRun>, Refusal>> {
        let (responder, reply) = responder();
        self.run([about_schedules(ScheduleEvent::AwaitDueRuns(responder))]).await;
        reply
    }

    async fn due_run(&mut self) -> Option<DueRun> {
        self.await_due_runs().await.try_recv().ok()?.unwrap().pop()
    }

    fn record(&self, number: i32) -> &ApplicationRecord {
        &self.state.applications[&id(number)]
    }

    fn has_started(&self, number: i32) -> bool {
        self.record(number).attempt.is_some()
    }

    fn schedule(&self, number: i32) -> &Schedule {
        &self.state.application_registry.schedules[&id(number)]
    }

    fn uploaded(&self, number: i32) -> Option<u8> {
        Some(self.state.application_registry.uploads.read(id(number), 0, 1)?[0][0])
    }
}

async fn with_actors(test: impl Future<Output = ()>) {
    LocalSet::new().run_until(test).await;
}

#[tokio::test]
async fn a_job_starts_after_its_last_dependency_and_its_time_even_if_the_others_are_forgotten() {
    with_actors(async {
        let mut leader = Leader::found(&[("yarn.resourcemanager.max-completed-applications", "0")]).await;
        leader.submit(job(1)).await;
        leader.submit(job(2)).await;
        leader
            .submit(Submission { lifetime_seconds: Some(5), ..waiting(3, &[1, 2], Some(10_000), None) })
            .await;
        leader.finish(1, FinalStatus::Succeeded).await;
        leader.fail_over(100).await;
        assert!(!leader.state.applications.contains_key(&id(1)));
        let unmet = leader.state.unmet_conditions(leader.record(3), at(100).wall);
        let unmet =
            Vec::from_iter(unmet.iter().map(|(condition, _)| (condition.application, condition.until)));
        assert_eq!(unmet, [(Some(id(2)), None), (None, Some(at(10_000).wall))]);

        leader.finish(2, FinalStatus::Succeeded).await;
        leader.pass(9899).await;
        assert!(!leader.has_started(3) && leader.state.scheduler.containers_of(id(3)).next().is_none());
        assert_eq!(leader.record(3).phase.visible(), ApplicationState::Accepted);
        leader.pass(1).await;
        assert!(leader.has_started(3));
        assert_eq!(leader.record(3).deadline, Some(at(15_000).wall));
    })
    .await;
}

#[tokio::test]
async fn a_failure_ends_every_job_downstream_and_a_dependency_may_have_ended_already() {
    with_actors(async {
        let mut leader = Leader::found(&[]).await;
        leader.submit(job(1)).await;
        leader.submit(job(2)).await;
        for (number, after) in [(3, &[1, 2][..]), (4, &[3]), (5, &[2]), (6, &[2])] {
            leader.submit(waiting(number, after, None, None)).await;
        }
        leader.run([kill(6)]).await;
        leader.fail_over(0).await;
        leader.finish(1, FinalStatus::Failed).await;
        leader.finish(2, FinalStatus::Succeeded).await;
        for (number, cause) in
            [(3, "application_1_0001 did not succeed: that ended as FAILED"), (4, "_0003 did not")]
        {
            assert_eq!(leader.record(number).final_status(), FinalStatus::Killed);
            assert!(
                leader.record(number).diagnostics.contains(cause),
                "{}",
                leader.record(number).diagnostics
            );
        }
        assert_eq!([3, 4, 5, 6].map(|number| leader.has_started(number)), [false, false, true, false]);

        let unaware = leader.submit_with(waiting(7, &[2], None, None), SubmissionContext::default()).await;
        assert_eq!(unaware.unwrap_err().kind, RefusalKind::Standby);
        for (number, after, outcome) in [(7, 2, FinalStatus::Succeeded), (8, 1, FinalStatus::Failed)] {
            let context =
                SubmissionContext { ended_dependencies: vec![(id(after), outcome)], ..Default::default() };
            leader.submit_with(waiting(number, &[after], None, None), context).await.unwrap();
        }
        assert!(leader.has_started(7) && !leader.has_started(8) && leader.record(8).phase.has_ended());
    })
    .await;
}

#[tokio::test]
async fn a_kill_in_the_same_wave_as_the_start_leaves_nothing_in_the_scheduler() {
    with_actors(async {
        let mut leader = Leader::found(&[]).await;
        leader.submit(waiting(1, &[], Some(1000), None)).await;
        leader.millis = 1000;
        leader.run([Message::Application(id(1), ApplicationEvent::Wake), kill(1)]).await;
        assert!(leader.has_started(1) && leader.record(1).phase.has_ended());
        assert!(leader.state.scheduler.usage(id(1), at(1000).wall).is_none());
    })
    .await;
}

/// The leader dies before a run is offered, after that, with the submission decided but not committed, and after the
/// commit. The service then repeats what it had been offered.
#[tokio::test]
async fn no_failover_skips_or_doubles_a_scheduled_run() {
    with_actors(async {
        for seed in 0..8 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut leader = Leader::found(&[]).await;
            leader.submit(waiting(1, &[], None, Some(2000))).await;
            let mut times = Vec::new();
            for number in 2..40 {
                let due_runs = leader.await_due_runs().await;
                let run = loop {
                    match due_runs.try_recv() {
                        Ok(runs) => break runs.unwrap()[0],
                        Err(_) => leader.pass(random.u64(1..700)).await,
                    }
                };
                assert!(run.time <= at(leader.millis).wall);
                let context = || from(Origin::Schedule(run));
                let fault = random.u8(..6);
                if fault == 0 {
                    let lost = submit("ann", job(number), context(), responder().0);
                    assert!(
                        !leader.actors.run_wave(at(leader.millis), vec![lost]).await.decisions.is_empty()
                    );
                }
                if fault <= 1 {
                    leader.fail_over(random.u64(..5000)).await;
                    continue;
                }
                leader.submit_with(job(number), context()).await.unwrap();
                times.push(run.time);
                if fault == 2 {
                    leader.fail_over(random.u64(..5000)).await;
                }
                assert_eq!(leader.due_run().await, None, "runs do not overlap");
                leader.finish(number, FinalStatus::Failed).await;
                assert!(leader.submit_with(job(number + 100), context()).await.is_err());
            }
            assert_eq!(times, Vec::from_iter((0..times.len()).map(|run| at(run as u64 * 2000).wall)));
            assert_eq!((leader.schedule(1).runs, leader.schedule(1).missed), (times.len() as u64, 0));
        }
    })
    .await;
}

#[tokio::test]
async fn after_a_long_outage_only_the_latest_run_is_made_up_for_and_a_refusal_costs_one_run() {
    const HOUR: u64 = 3_600_000;
    with_actors(async {
        let mut leader = Leader::found(&[("heddle.rm.user.max-schedules", "1")]).await;
        leader.submit(job(1)).await;
        leader.submit(waiting(2, &[1], Some(HOUR), Some(HOUR as i64))).await;
        let second = leader.submit_with(waiting(3, &[], None, Some(1000)), Default::default()).await;
        assert!(second.unwrap_err().message.contains("max-schedules"));
        assert_eq!(leader.schedule(2).next, None);
        leader.millis += HOUR + HOUR / 2;
        leader.finish(1, FinalStatus::Succeeded).await;
        assert_eq!(leader.due_run().await.unwrap().time, at(HOUR).wall);

        leader.fail_over(3 * HOUR).await;
        let run = leader.due_run().await.unwrap();
        assert_eq!((run.time, leader.schedule(2).missed), (at(4 * HOUR).wall, 3));
        let refused = || about_schedules(ScheduleEvent::Refused(run, "no".to_owned()));
        leader.run([refused(), refused()]).await;
        assert_eq!((leader.schedule(2).refused, leader.schedule(2).next), (1, Some(at(5 * HOUR).wall)));
    })
    .await;
}

#[tokio::test]
async fn a_kill_or_a_revocation_ends_a_schedule_with_its_run_and_an_end_spares_the_run() {
    with_actors(async {
        let mut leader = Leader::found(&[]).await;
        for (number, spares_run) in [(10, false), (20, true), (30, false), (40, false)] {
            let context = SubmissionContext { token: Some(7), ..Default::default() };
            leader.upload(number, "ann", 10).await;
            leader.submit_with(waiting(number, &[], None, Some(1000)), context).await.unwrap();
            let run = leader.due_run().await.unwrap();
            leader.submit_with(job(number + 1), from(Origin::Schedule(run))).await.unwrap();
            assert_eq!(leader.uploaded(number + 1), Some(number as u8));
            let revoked = |tokens, user: &str| {
                about_schedules(ScheduleEvent::TokensRevoked { tokens, user: Some(user.into()) })
            };
            leader.run([revoked(vec![8], "bob")]).await;
            assert!(leader.record(number).is_waiting_to_start());
            let end = ApplicationEvent::EndSchedule { by: "ann".into(), reply: responder().0 };
            leader
                .run([match number {
                    10 => kill(number),
                    20 => Message::Application(id(number), end),
                    30 => revoked(vec![7], "bob"),
                    _ => revoked(Vec::new(), "ann"),
                }])
                .await;
            assert!(
                leader.record(number).phase.has_ended()
                    && leader.state.application_registry.schedules.is_empty()
            );
            assert_eq!(leader.uploaded(number + 1).is_some(), spares_run);
            assert_eq!(leader.record(number + 1).phase.has_ended(), !spares_run);
        }
    })
    .await;
}

#[tokio::test]
async fn a_restored_schedule_goes_on_from_the_present_unless_its_token_was_revoked() {
    with_actors(async {
        let mut leader = Leader::found(&[]).await;
        let ann = || TokenCaller {
            user: "ann".into(),
            real_user: None,
            is_admin: false,
            token: None,
            has_ticket: false,
        };
        let call = CreateToken { user: None, lifetime_ms: None, renewer: String::new(), note: String::new() };
        let token =
            leader.ask(|reply| Message::Credentials(CredentialsEvent::Create(ann(), call, reply))).await;
        let token = token.unwrap().claim.id;
        for (number, token) in [(1, None), (2, Some(token))] {
            leader.upload(number, "ann", 10).await;
            let context = SubmissionContext { token, ..Default::default() };
            leader.submit_with(waiting(number, &[], None, Some(2000)), context).await.unwrap();
        }
        leader.upload(3, "ann", 10).await;
        leader.submit(waiting(3, &[], Some(1000), None)).await;
        let mut backup = leader.state.clone();
        backup.drop_uploads_except_schedules();
        assert!(backup.application_registry.uploads.read(id(3), 0, 1).is_none());
        let target = TokenSelector::Id(token);
        let revoke =
            |reply| CredentialsEvent::Revoke { asker: ann(), target, admins: Default::default(), reply };
        leader.ask(|reply| Message::Credentials(revoke(reply))).await.unwrap();
        assert!(leader.record(2).diagnostics.contains("was revoked"));

        let backup = ClusterState::from_backup(&backup.to_backup()).unwrap();
        let restored = backup.restored_over(&leader.state, false, at(5000).wall, SigningKey::generate);
        let leader = Leader::take_over(&restored, policy(&[]), 5000).await;
        assert_eq!([1, 2, 3].map(|number| leader.record(number).phase.has_ended()), [false, true, true]);
        assert_eq!((leader.schedule(1).next, leader.uploaded(1)), (Some(at(6000).wall), Some(1)));
    })
    .await;
}

#[tokio::test]
async fn kept_uploads_give_way_oldest_first_from_the_user_who_holds_most_and_expire() {
    with_actors(async {
        let settings = [
            ("heddle.rm.kept-jobs.uploads-mb", "4"),
            ("heddle.rm.kept-jobs.retain-seconds", "100"),
            ("heddle.rm.uploads.total-mb", "1"),
            ("yarn.resourcemanager.max-completed-applications", "0"),
        ];
        let mut leader = Leader::found(&settings).await;
        for (number, user) in [(1, "ann"), (2, "bob"), (3, "bob"), (4, "bob"), (5, "bob"), (6, "bob")] {
            leader.upload(number, user, MIB).await;
            leader.ask(|reply| submit(user, job(number), Default::default(), reply)).await.unwrap();
            leader.finish(number, FinalStatus::Failed).await;
            leader.fail_over(1000).await;
        }
        let rerun = |user, of, number| {
            move |reply| {
                submit(user, job(number), from(Origin::Rerun { of: id(of), needs_upload: true }), reply)
            }
        };
        let refusal = leader.ask(rerun("bob", 4, 10)).await.unwrap_err().message;
        assert!(refusal.contains("no longer kept"), "{refusal}");
        for (user, of, number, content) in
            [("ann", 1, 11, 1), ("ann", 11, 12, 1), ("bob", 5, 13, 5), ("bob", 6, 14, 6)]
        {
            leader.ask(rerun(user, of, number)).await.unwrap();
            assert_eq!(leader.uploaded(number), Some(content));
            assert!(leader.ask(rerun(user, of, 99)).await.unwrap_err().message.contains("No room"));
            leader.finish(number, FinalStatus::Failed).await;
        }

        leader.pass(99_500).await;
        let kept = &leader.state.application_registry.kept;
        assert_eq!(Vec::from_iter(kept.jobs.keys().map(|id| id.number)), [11, 12, 13, 14]);
        leader.pass(60_000).await;
        assert_eq!(leader.state.application_registry.kept, Default::default());
    })
    .await;
}

#[tokio::test]
async fn a_flood_of_one_users_jobs_leaves_another_users_kept() {
    with_actors(async {
        let mut leader = Leader::found(&[("heddle.rm.kept-jobs.descriptions-mb", "1")]).await;
        for number in 1..=9 {
            let user = if number == 1 { "ann" } else { "bob" };
            let mut large = job(number);
            large.master_launch.tokens = vec![0; MIB / 4];
            large.kind = if number == 9 { "SPARK".to_owned() } else { large.kind };
            leader.ask(|reply| submit(user, large, Default::default(), reply)).await.unwrap();
            leader.run([kill(number)]).await;
        }
        let kept = &leader.state.application_registry.kept.jobs;
        assert_eq!(Vec::from_iter(kept.keys().map(|id| id.number)), [1, 7, 8]);
    })
    .await;
}
