//! What an application that has not started is waiting for.

use model::pipelines::{ConditionKind, UnmetCondition};
use model::records::{ApplicationId, Timestamp};

use super::ClusterState;
use crate::calendar::local_time;
use crate::records::ApplicationRecord;

impl ClusterState {
    /// Each condition comes with a sentence. The list is empty unless the application is waiting to start.
    pub fn unmet_conditions(
        &self,
        record: &ApplicationRecord,
        now: Timestamp,
    ) -> Vec<(UnmetCondition, String)> {
        let submission = &record.accepted.submission;
        let Some(conditions) = submission.conditions.as_ref().filter(|_| record.is_waiting_to_start()) else {
            return Vec::new();
        };
        let for_application = |limit, id| UnmetCondition { limit, application: Some(id), until: None };
        let for_time = |limit, time| UnmetCondition { limit, application: None, until: Some(time) };
        let shown = |time| local_time(time, &conditions.time_zone);

        let mut unmet = Vec::new();
        for &id in &record.awaited {
            let text = format!("It starts only when {id} has succeeded.");
            unmet.push((for_application(ConditionKind::Dependency, id), text));
        }
        let schedule = self.application_registry.schedules.get(&submission.id);
        if let Some(schedule) = schedule
            && let Some(next) = schedule.next
        {
            let refusal = schedule.refusal.as_ref().map(|why| format!(" Its last run was refused: {why}"));
            let text = format!(
                "It is a schedule, whose runs never overlap. Its next run is due at {}.{}",
                shown(next),
                refusal.unwrap_or_default()
            );
            unmet.push((for_time(ConditionKind::NextRun, next), text));
            if let Some(last) = schedule.last_run.filter(|last| self.is_unfinished(*last)) {
                let text = format!("That run starts only when {last} has ended.");
                unmet.push((for_application(ConditionKind::LastRun, last), text));
            }
        } else if let Some(start) = conditions.start.filter(|start| *start > now) {
            let text = format!("Its start time is {}.", shown(start));
            unmet.push((for_time(ConditionKind::StartTime, start), text));
        }
        unmet
    }

    fn is_unfinished(&self, id: ApplicationId) -> bool {
        self.applications.get(&id).is_some_and(|record| !record.phase.has_ended())
    }
}
