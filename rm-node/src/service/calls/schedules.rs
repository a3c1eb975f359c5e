//! The calls behind `heddle schedule`.

use hadoop::rpc::Caller;
use model::calls;
use model::pipelines::{Overlap, ScheduleReport};
use model::records::{ApplicationId, Refusal};
use rm_core::events::{ApplicationEvent, Message};
use schema::Format;

use super::Found;
use crate::epoch::Leader;
use crate::service::Serve;
use crate::service::access::Rights;

calls! {
    "listSchedules": pub(crate) struct ListSchedules {} -> Vec<ScheduleReport>;

    /// It succeeds for a schedule that has already ended.
    "endSchedule": pub(crate) struct EndSchedule { pub(crate) id: ApplicationId } -> ();
}

impl Serve for ListSchedules {
    const SINCE: Format = Format(2);
    const NEEDS_FORMAT: Format = Format::FIRST;

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Vec<ScheduleReport>, Refusal> {
        let state = leader.read().await?;
        let schedules = &state.application_registry.schedules;
        let records = Vec::from_iter(schedules.keys().filter_map(|id| Some(&**state.applications.get(id)?)));
        let rights = Rights::over(records.clone(), caller, leader).await?;
        let mut reports = Vec::new();
        for record in records.into_iter().filter(|record| rights.may_view(record)) {
            let submission = &record.accepted.submission;
            let schedule = &schedules[&submission.id];
            reports.push(ScheduleReport {
                id: submission.id,
                name: submission.name.clone(),
                user: record.accepted.admission.user.to_string(),
                queue: record.queue.clone(),
                every_ms: schedule.every_ms,
                time_zone: schedule.time_zone.clone(),
                overlap: Overlap::Wait,
                next_run: schedule.next,
                last_run: schedule.last_run,
                runs: schedule.runs,
                missed: schedule.missed,
                refused: schedule.refused,
                refusal: schedule.refusal.as_deref().map(str::to_owned),
            });
        }
        Ok(reports)
    }
}

impl Serve for EndSchedule {
    const SINCE: Format = Format(2);

    fn change(&self) -> Option<String> {
        Some(format!("end the schedule {}", self.id))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let id = self.id;
        let Found { record, rights, .. } = Found::to_modify(id, caller, leader).await?;
        if !record.accepted.submission.is_schedule() {
            return Err(Refusal::general(format!(
                "{id} is not a schedule. `heddle schedule list` shows those, and `heddle app kill` ends any application"
            )));
        }
        let by = rights.user.name;
        leader.ask(|reply| Message::Application(id, ApplicationEvent::EndSchedule { by, reply })).await
    }
}
