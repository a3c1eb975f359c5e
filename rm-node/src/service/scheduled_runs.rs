//! Submits schedules' runs. The application registry decides when they are due, and takes each only once.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hadoop::rpc::{Caller, Protocol};
use hadoop::token::read_delegation;
use job::Spec;
use model::calls::{Call, SubmitApplication};
use model::records::{ApplicationId, Refusal, RefusalKind, Submission, Timestamp};
use rm_core::calendar;
use rm_core::events::{ApplicationRegistryEvent, DueRun, Message, Origin, ScheduleEvent, SubmissionContext};
use scheduler::User;

use super::calls::submit;
use super::{access, admission};
use crate::epoch::{CurrentLeader, Leader};
use crate::settings::AccessRules;

/// The pause before the next try, if an owner's groups could not be looked up.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Serves each epoch in which this RM leads.
pub(crate) async fn submit_scheduled_runs(mut current: CurrentLeader) {
    while let Ok(Some(leader)) = current.wait_for(Option::is_some).await.map(|leader| leader.clone()) {
        while let Ok(due) = leader.ask(|reply| to_registry(ScheduleEvent::AwaitDueRuns(reply))).await {
            let outcomes = join_all(due.into_iter().map(|run| settle(run, &leader))).await;
            if outcomes.iter().any(Result::is_err) {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
        let has_changed =
            |next: &Option<Arc<Leader>>| next.as_ref().is_none_or(|next| !Arc::ptr_eq(next, &leader));
        if current.wait_for(has_changed).await.is_err() {
            return;
        }
    }
}

fn to_registry(event: ScheduleEvent) -> Message {
    Message::ApplicationRegistry(ApplicationRegistryEvent::Schedule(event))
}

/// Submits the run, or reports that it was refused. After an error the run is still due. Each run must pass
/// the checks that its owner's own submission would have to pass now.
async fn settle(run: DueRun, leader: &Leader) -> Result<(), Refusal> {
    let accepted = leader.with_applied(|state| Some(state.applications.get(&run.schedule)?.accepted.clone()));
    let Some(accepted) = accepted else { return Ok(()) };
    let caller = Caller::named(accepted.admission.user.to_string(), AccessRules::own_caller().address);
    let admitted =
        admission::check_service(Protocol::Client, false, &caller, &leader.applied(), &leader.settings).await;
    // A service ACL also refuses a user whose groups cannot be looked up, which must not cost a run.
    let user = match &admitted {
        Ok(()) => submit::submitter(&caller.user, leader).await,
        Err(_) => access::user_with_groups(&caller.user, leader).await,
    };
    let user = match user {
        Ok(user) => user,
        Err(failure) => {
            leader.tell(to_registry(ScheduleEvent::Delayed(run, failure.message.clone()))).await?;
            return Err(failure);
        }
    };
    let id = leader.ask(|reply| Message::ApplicationRegistry(ApplicationRegistryEvent::NewId(reply))).await?;
    let change = format!("submit {id} as a run of the schedule {}", run.schedule);
    let entry = leader.settings.audit.begin(&caller, SubmitApplication::NAME, Some(change));
    let outcome = match admitted {
        Ok(()) => submit_run(run, id, &accepted.submission, user, leader).await,
        Err(refusal) => Err(refusal),
    };
    entry.end(outcome.as_ref().err());
    match outcome {
        Err(refusal) if refusal.kind != RefusalKind::Standby => {
            leader.tell(to_registry(ScheduleEvent::Refused(run, refusal.message))).await
        }
        outcome => outcome,
    }
}

async fn submit_run(
    run: DueRun,
    id: ApplicationId,
    schedule: &Submission,
    user: User,
    leader: &Leader,
) -> Result<(), Refusal> {
    let submission = submission_of(run, id, schedule, leader.settings.now()).map_err(submit::unusable_job)?;
    let context = SubmissionContext { origin: Origin::Schedule(run), ..SubmissionContext::default() };
    submit::pass_to_scheduler(Box::new(submission), context, user, leader).await
}

fn submission_of(
    run: DueRun,
    id: ApplicationId,
    schedule: &Submission,
    now: Timestamp,
) -> anyhow::Result<Submission> {
    let mut spec = Spec::of_submission(schedule)?;
    let time_zone = schedule.conditions.as_ref().map_or("UTC", |conditions| &conditions.time_zone);
    spec.set_scheduled_time(&calendar::rfc_3339(run.time, time_zone));
    // A token past its maximum age would fail the run. Without it, the RM may get a new one.
    let mut tokens = spec.tokens()?;
    tokens.retain(|token| read_delegation(token).is_none_or(|token| now < token.last_expiry));
    spec.set_tokens(&tokens);
    let mut submission = spec.resubmission(schedule, id)?;
    // The later runs need the same tokens.
    submission.keeps_tokens = true;
    submission.tags.insert(run.schedule.to_string());
    Ok(submission)
}
