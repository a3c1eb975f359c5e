//! When schedules' runs are due.
//!
//! The service layer asks for the due runs, and submits each like any other application. The decision that creates a
//! run's application and the one that moves its schedule on are in one step. So a new leader finds both or neither,
//! and in the second case offers the run again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::records::{ApplicationId, FinalStatus, Now, Refusal, StepKind, Timestamp};
use model::text::shown;

use super::ApplicationRegistry;
use crate::calendar::local_time;
use crate::events::{ApplicationEvent, DueRun, Message, Responder, ScheduleEvent, Step, wake_for_wall_time};
use crate::policy::MAX_SCHEDULES;
use crate::records::{AcceptedSubmission, ApplicationRegistryRecord, ClusterChange, Schedule};

/// Every run that is at most this late is made up for. Of those that are later, only the latest due run is.
const MAX_DELAY_MS: Timestamp = 60_000;
const MAX_RUNS_PER_REPLY: usize = 256;

/// This is derived from the schedules, so it is not replicated.
#[derive(Default, PartialEq)]
pub(super) struct ScheduleIndex {
    /// The next run of each schedule whose last run has ended.
    upcoming: BTreeSet<(Timestamp, ApplicationId)>,
    /// The schedule of each unfinished run.
    running: BTreeMap<ApplicationId, ApplicationId>,
}

/// The service layer's request for the due runs, while none is due.
pub(super) type DueRunsRequest = Option<Responder<Vec<DueRun>>>;

impl ScheduleIndex {
    pub(super) fn new(record: &ApplicationRegistryRecord, live: &BTreeSet<ApplicationId>) -> Self {
        let mut index = Self::default();
        for (id, schedule) in &record.schedules {
            index.running.extend(schedule.last_run.filter(|run| live.contains(run)).map(|run| (run, *id)));
            index.plan(*id, schedule);
        }
        index
    }

    fn plan(&mut self, id: ApplicationId, schedule: &Schedule) {
        if !schedule.last_run.is_some_and(|run| self.running.contains_key(&run)) {
            self.upcoming.extend(schedule.next.map(|next| (next, id)));
        }
    }
}

impl ApplicationRegistry {
    fn schedule(&self, id: ApplicationId) -> Option<Schedule> {
        self.record.schedules.get(&id).map(|schedule| Schedule::clone(schedule))
    }

    fn set_schedule(&mut self, id: ApplicationId, schedule: Option<Schedule>, step: &mut Step) {
        if let Some(next) = self.record.schedules.get(&id).and_then(|earlier| earlier.next) {
            self.schedule_index.upcoming.remove(&(next, id));
        }
        if let Some(schedule) = &schedule {
            self.schedule_index.plan(id, schedule);
        }
        self.decide(ClusterChange::Schedule(id, schedule.map(Arc::new)), step);
    }

    pub(super) fn check_room_for_schedule(&self, user: &str) -> Result<(), Refusal> {
        let held = self.record.schedules.values().filter(|schedule| *schedule.owner == *user).count();
        if held < self.policy.max_schedules {
            return Ok(());
        }
        Err(Refusal::general(format!(
            "User {} has {held} schedules, which is the limit ({MAX_SCHEDULES}). End one with `heddle schedule end`",
            shown(user)
        )))
    }

    /// Does nothing unless the application is a schedule.
    pub(super) fn add_schedule(
        &mut self,
        accepted: &AcceptedSubmission,
        token: Option<u32>,
        step: &mut Step,
    ) {
        let Some(conditions) = &accepted.submission.conditions else { return };
        let Some(every_ms) = conditions.every_ms else { return };
        let schedule = Schedule {
            owner: accepted.admission.user.clone(),
            token,
            every_ms,
            time_zone: conditions.time_zone.clone(),
            first: conditions.start,
            next: None,
            last_run: None,
            runs: 0,
            missed: 0,
            refused: 0,
            refusal: None,
        };
        self.set_schedule(accepted.submission.id, Some(schedule), step);
    }

    pub(super) fn on_schedule_event(&mut self, event: ScheduleEvent, step: &mut Step) {
        match event {
            ScheduleEvent::Ready(id, submitted) => self.plan_first_run(id, submitted, step),
            ScheduleEvent::AwaitDueRuns(reply) => self.due_runs_request = Some(reply),
            ScheduleEvent::Refused(run, reason) => self.run_refused(run, &reason, step),
            ScheduleEvent::Delayed(run, reason) => self.run_delayed(run, &reason, step),
            ScheduleEvent::TokensRevoked { tokens, user } => {
                for (id, schedule) in &self.record.schedules {
                    if user.as_deref() == Some(&*schedule.owner) {
                        kill(
                            *id,
                            "The schedule was ended, because its owner's tokens were revoked.".into(),
                            step,
                        );
                    } else if let Some(token) = schedule.token.filter(|token| tokens.contains(token)) {
                        let text = format!(
                            "The schedule was ended, because token {token}, which made it, was revoked."
                        );
                        kill(*id, text, step);
                    }
                }
            }
        }
    }

    /// A start time that is well before the submission only says where the intervals fall.
    fn plan_first_run(&mut self, id: ApplicationId, submitted: Timestamp, step: &mut Step) {
        let Some(mut schedule) = self.schedule(id).filter(|schedule| schedule.next.is_none()) else { return };
        let first = *schedule.first.get_or_insert(step.now.wall);
        let next = if first >= submitted - MAX_DELAY_MS {
            first
        } else {
            schedule.timetable().time_after(submitted)
        };
        schedule.next = Some(next);
        note(
            id,
            format!("It is a schedule. Its first run is due at {}", local_time(next, &schedule.time_zone)),
            step,
        );
        self.set_schedule(id, Some(schedule), step);
    }

    pub(super) fn offer_due_runs(&mut self, step: &mut Step) {
        let now = step.now.wall;
        let upcoming = &self.schedule_index.upcoming;
        let is_any_due = upcoming.first().is_some_and(|(time, _)| *time <= now);
        let Some(reply) = self.due_runs_request.take_if(|_| is_any_due) else { return };
        let due = upcoming.iter().take_while(|(time, _)| *time <= now).take(MAX_RUNS_PER_REPLY);
        let due = Vec::from_iter(due.map(|&(time, schedule)| DueRun { schedule, time }));
        let runs = due.into_iter().map(|run| self.leave_out_missed_runs(run, step)).collect();
        step.reply(reply, Ok(runs));
    }

    /// Returns the run to submit in place of `run`, which is the same one unless it is too late.
    fn leave_out_missed_runs(&mut self, run: DueRun, step: &mut Step) -> DueRun {
        let Some(mut schedule) = self.schedule(run.schedule) else { return run };
        let now = step.now.wall;
        let timetable = schedule.timetable();
        let latest_due = timetable.run_from(now + 1) - 1;
        let chosen = timetable.run_from(now - MAX_DELAY_MS).min(latest_due);
        let Ok(missed @ 1..) = u64::try_from(chosen - timetable.run_from(run.time)) else { return run };
        let time = timetable.time_of(chosen);
        let since = local_time(run.time, &schedule.time_zone);
        note(
            run.schedule,
            format!("Runs left out because they were over a minute late: {missed}, from {since}"),
            step,
        );
        schedule.missed += missed;
        schedule.next = Some(time);
        self.set_schedule(run.schedule, Some(schedule), step);
        DueRun { time, ..run }
    }

    pub(super) fn next_schedule_wake(&self, now: Now) -> Option<Duration> {
        let (time, _) = self.schedule_index.upcoming.first().filter(|_| self.due_runs_request.is_some())?;
        Some(wake_for_wall_time(*time, now))
    }

    pub(super) fn check_is_due(&self, run: DueRun) -> Result<(), Refusal> {
        if self.schedule_index.upcoming.contains(&(run.time, run.schedule)) {
            return Ok(());
        }
        Err(Refusal::general(format!("That run of {} is no longer due", run.schedule)))
    }

    pub(super) fn run_submitted(&mut self, run: DueRun, id: ApplicationId, step: &mut Step) {
        let Some(mut schedule) = self.schedule(run.schedule) else { return };
        schedule.runs += 1;
        schedule.last_run = Some(id);
        schedule.refusal = None;
        self.schedule_index.running.insert(id, run.schedule);
        self.move_on(run, schedule, &format!("is {id}"), step);
    }

    fn run_refused(&mut self, run: DueRun, reason: &str, step: &mut Step) {
        let Some(mut schedule) = self.schedule(run.schedule).filter(|_| self.check_is_due(run).is_ok())
        else {
            return;
        };
        tracing::warn!(schedule = %run.schedule, reason, "a scheduled run was refused");
        schedule.refused += 1;
        schedule.refusal = Some(self.policy.clip_diagnostics(reason));
        self.move_on(run, schedule, &format!("was refused: {reason}"), step);
    }

    fn run_delayed(&mut self, run: DueRun, reason: &str, step: &mut Step) {
        let Some(mut schedule) = self.schedule(run.schedule) else { return };
        let refusal =
            Some(self.policy.clip_diagnostics(&format!("{reason}. The run is tried again until that works")));
        if schedule.refusal != refusal {
            tracing::warn!(schedule = %run.schedule, reason, "a scheduled run is delayed");
            schedule.refusal = refusal;
            self.set_schedule(run.schedule, Some(schedule), step);
        }
    }

    /// `fate` completes the sentence about the run in the schedule's timeline.
    fn move_on(&mut self, run: DueRun, mut schedule: Schedule, fate: &str, step: &mut Step) {
        note(run.schedule, format!("The run for {} {fate}", local_time(run.time, &schedule.time_zone)), step);
        schedule.next = Some(schedule.timetable().time_after(run.time));
        self.set_schedule(run.schedule, Some(schedule), step);
    }

    pub(super) fn schedule_or_run_ended(&mut self, id: ApplicationId, outcome: FinalStatus, step: &mut Step) {
        if let Some(schedule_id) = self.schedule_index.running.remove(&id)
            && let Some(schedule) = self.record.schedules.get(&schedule_id)
        {
            self.schedule_index.plan(schedule_id, schedule);
        }
        let Some(last_run) = self.record.schedules.get(&id).map(|schedule| schedule.last_run) else { return };
        self.set_schedule(id, None, step);
        if let Some(run) = last_run
            && self.schedule_index.running.remove(&run).is_some()
            && outcome == FinalStatus::Killed
        {
            kill(run, format!("Its schedule {id} was killed."), step);
        }
    }
}

fn note(schedule: ApplicationId, cause: String, step: &mut Step) {
    step.send(Message::Application(schedule, ApplicationEvent::Happened(StepKind::Accepted, cause)));
}

fn kill(id: ApplicationId, text: String, step: &mut Step) {
    step.send(Message::Application(id, ApplicationEvent::Kill { text: Some(text), reply: None }));
}
