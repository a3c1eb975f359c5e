//! Checks a submission's start conditions, and says which of them an application still waits for.

use hadoop::rpc::Caller;
use job::Spec;
use model::calls;
use model::exec::StandardInput;
use model::pipelines::UnmetCondition;
use model::records::{
    ApplicationId, FinalStatus, JOB_KIND, MAX_DEPENDENCIES, Refusal, RefusalKind, SHORTEST_INTERVAL_MS,
    StartConditions, Submission,
};
use model::text::shown;
use rm_core::calendar;
use schema::Format;

use super::{Found, history};
use crate::epoch::Leader;
use crate::service::Serve;
use crate::service::access::Rights;

/// The limit for an interval, and for the time from now to a start time.
const TEN_YEARS_MS: i64 = 3650 * 86_400_000;

calls! {
    /// Each condition in the reply comes with a sentence.
    "getUnmetConditions": pub(crate) struct GetUnmetConditions {
        pub(crate) id: ApplicationId,
    } -> Vec<(UnmetCondition, String)>;
}

impl Serve for GetUnmetConditions {
    const SINCE: Format = Format(2);

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
        let Found { state, record, .. } = Found::to_view(self.id, caller, leader).await?;
        Ok(state.unmet_conditions(&record, leader.settings.now()))
    }
}

/// Returns the outcomes of the dependencies that have already ended.
pub(super) async fn check(
    submission: &Submission,
    caller: &Caller,
    leader: &Leader,
) -> Result<Vec<(ApplicationId, FinalStatus)>, Refusal> {
    let Some(conditions) = &submission.conditions else { return Ok(Vec::new()) };
    check_values(conditions, leader.settings.now()).map_err(Refusal::general)?;
    if submission.is_schedule() {
        check_can_repeat(submission).map_err(Refusal::general)?;
        if caller.real_user.is_some() && leader.settings.policy.is_secure {
            let text =
                "A proxy user may not make a schedule, which would outlast its right to act for the user";
            return Err(Refusal::new(RefusalKind::AccessControl, text));
        }
    }

    let state = history::state_with(&Vec::from_iter(conditions.after.iter().copied()), leader).await?;
    let known = Vec::from_iter(conditions.after.iter().filter_map(|id| Some(&**state.applications.get(id)?)));
    let mut rights = Rights::as_owner(caller);
    if known.len() < conditions.after.len() || !known.iter().all(|record| rights.owns(record)) {
        rights = Rights::over(known, caller, leader).await?;
    }
    let mut ended = Vec::new();
    for &id in &conditions.after {
        if let Some(record) = state.applications.get(&id) {
            rights.require_view(record)?;
            if record.accepted.submission.is_schedule() {
                return Err(Refusal::general(format!(
                    "The dependency {id} is a schedule, which never succeeds. Name one of its runs; \
                     `heddle app list --tag {id}` shows them"
                )));
            }
            ended.extend(record.phase.has_ended().then(|| (id, record.final_status())));
            continue;
        }
        let kept = state.application_registry.kept.jobs.get(&id);
        let kept = kept.filter(|job| rights.has_all || *job.accepted.admission.user == caller.user);
        ended.push((id, kept.ok_or_else(|| unknown_dependency(id))?.outcome));
    }
    Ok(ended)
}

fn check_can_repeat(submission: &Submission) -> Result<(), &'static str> {
    match Spec::of_submission(submission).ok().filter(|_| submission.kind == JOB_KIND) {
        Some(spec) if spec.input == StandardInput::Null => Ok(()),
        Some(_) => Err("A schedule's runs have no input and no terminal; leave out -i and -t"),
        None => Err("Only a `heddle run` job can be repeated"),
    }
}

fn unknown_dependency(id: ApplicationId) -> Refusal {
    let text = format!(
        "The dependency {id} is unknown. Check the id with `heddle app list`, or leave it out if it ended long ago"
    );
    Refusal::new(RefusalKind::ApplicationNotFound, text)
}

fn check_values(conditions: &StartConditions, now: i64) -> Result<(), String> {
    let StartConditions { after, start, every_ms, time_zone } = conditions;
    if after.len() > MAX_DEPENDENCIES {
        return Err(format!(
            "An application may have {MAX_DEPENDENCIES} dependencies, and this one has {}",
            after.len()
        ));
    }
    if start.is_some_and(|start| !(0..=now + TEN_YEARS_MS).contains(&start)) {
        return Err("The start time must be after 1970, and at most ten years from now".to_owned());
    }
    if every_ms.is_some_and(|every_ms| !(SHORTEST_INTERVAL_MS..=TEN_YEARS_MS).contains(&every_ms)) {
        return Err("A schedule's interval must be from one second to ten years".to_owned());
    }
    if !calendar::is_time_zone(time_zone) {
        return Err(format!(
            "`{}` is no time zone; give a name such as Europe/Berlin or UTC",
            shown(time_zone)
        ));
    }
    Ok(())
}
