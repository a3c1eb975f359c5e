//! The calls behind `heddle app rerun`.

use std::sync::Arc;

use hadoop::rpc::Caller;
use hadoop::token::Credentials;
use job::Spec;
use model::calls;
use model::exec::StandardInput;
use model::pipelines::{RerunPlan, RerunRequest};
use model::records::{ApplicationId, JOB_KIND, Refusal, RefusalKind, StartConditions, TaskSet, Timestamp};
use model::text::shown;
use rm_core::events::{Origin, SubmissionContext};
use rm_core::policy::{KEPT_DESCRIPTIONS_LIMIT, KEPT_RETENTION, KeptLimits};
use rm_core::records::AcceptedSubmission;
use schema::Format;

use super::{check_length, conditions, history, submit};
use crate::epoch::{Leader, run_blocking};
use crate::service::{Serve, access};

calls! {
    "planRerun": pub(crate) struct PlanRerun { pub(crate) of: ApplicationId, pub(crate) failed: bool } -> RerunPlan;

    /// `id` is the new application's.
    "rerun": pub(crate) struct Rerun {
        pub(crate) of: ApplicationId,
        pub(crate) id: ApplicationId,
        pub(crate) request: RerunRequest,
    } -> ();
}

/// An ended job that the caller may run again.
struct EndedJob {
    accepted: Arc<AcceptedSubmission>,
    succeeded: TaskSet,
}

impl EndedJob {
    async fn find(id: ApplicationId, caller: &Caller, leader: &Leader) -> Result<Self, Refusal> {
        let state = history::state_with(&[id], leader).await?;
        let limits = leader.settings.policy.kept_jobs;
        let now = leader.settings.now();
        let record = state.applications.get(&id);
        let kept = state.application_registry.kept.jobs.get(&id);
        let accepted = record.map(|record| &record.accepted).or(kept.map(|job| &job.accepted));
        let accepted = accepted.ok_or_else(|| not_kept(id, None, limits, now))?;
        if *accepted.admission.user != caller.user && !access::is_admin(&caller.user, leader).await {
            let text =
                format!("User {} may not run {id} again: only its owner and admins may", shown(&caller.user));
            return Err(Refusal::new(RefusalKind::AccessControl, text));
        }
        if accepted.submission.kind != JOB_KIND {
            let kind = shown(&accepted.submission.kind);
            return Err(Refusal::general(format!(
                "{id} is of type {kind}, and only `heddle run` jobs can be run again. Submit it again with its own client"
            )));
        }
        match (record, kept) {
            _ if accepted.submission.is_schedule() => Err(Refusal::general(format!(
                "{id} is a schedule. Name one of its runs; `heddle app list --tag {id}` shows them"
            ))),
            (Some(record), _) if !record.phase.visible().has_ended() => Err(Refusal::general(format!(
                "{id} has not ended. Wait for it with `heddle app wait {id}`, or end it with `heddle app kill {id}`"
            ))),
            // Its AM has given the outcome, and has yet to exit.
            (Some(record), _) if !record.phase.has_ended() && limits.retention_ms > 0 => {
                Ok(Self { accepted: record.accepted.clone(), succeeded: record.tasks.succeeded.clone() })
            }
            (_, Some(job)) if now - job.ended < limits.retention_ms => {
                Ok(Self { accepted: job.accepted.clone(), succeeded: job.succeeded.clone() })
            }
            _ => {
                let ended = kept.map(|job| job.ended).or(record.and_then(|record| record.finished));
                Err(not_kept(id, ended, limits, now))
            }
        }
    }

    /// The rerun's description, without the tokens of the first run. It is `None` if no task is left to run.
    fn spec(&self, only_failed: bool) -> Result<Option<Spec>, Refusal> {
        let mut spec = Spec::of_submission(&self.accepted.submission).map_err(submit::unusable_job)?;
        if spec.input != StandardInput::Null {
            return Err(Refusal::general(format!(
                "{} read the input or terminal of `heddle run -i` or `-t`, which is not kept. Submit the job again",
                self.accepted.submission.id
            )));
        }
        spec.set_tokens(&Credentials::default());
        Ok(if only_failed { spec.without_tasks(&self.succeeded) } else { Some(spec) })
    }
}

fn not_kept(id: ApplicationId, ended: Option<Timestamp>, limits: KeptLimits, now: Timestamp) -> Refusal {
    let seconds = limits.retention_ms / 1000;
    let time = match seconds {
        172_800.. if seconds % 86_400 == 0 => format!("{} days", seconds / 86_400),
        _ => format!("{seconds} s"),
    };
    let by_age = format!("a job is kept for {time} after its end ({KEPT_RETENTION})");
    let by_size = format!(
        "the oldest are dropped when the kept jobs take more than {} MiB ({KEPT_DESCRIPTIONS_LIMIT})",
        limits.description_bytes >> 20
    );
    let (kind, cause) = match ended {
        None => (
            RefusalKind::ApplicationNotFound,
            format!("is unknown, or no longer kept: {by_age}, and {by_size}"),
        ),
        Some(ended) if now - ended >= limits.retention_ms => {
            (RefusalKind::General, format!("is no longer kept: {by_age}"))
        }
        Some(_) => (
            RefusalKind::General,
            format!("is not kept: {by_size}, and no job is kept that ended before `heddle upgrade finish`"),
        ),
    };
    Refusal::new(kind, format!("{id} {cause}. Submit the job again with `heddle run`"))
}

impl Serve for PlanRerun {
    const SINCE: Format = Format(2);
    const IS_BULKY: bool = true;

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<RerunPlan, Refusal> {
        let job = EndedJob::find(self.of, caller, leader).await?;
        let is_own = *job.accepted.admission.user == caller.user;
        let name = job.accepted.submission.name.clone();
        let describe = move || {
            let description = job.spec(self.failed)?.as_ref().map(serde_json::to_string).transpose();
            description.map_err(|error| submit::unusable_job(error.into()))
        };
        Ok(RerunPlan { name, description: run_blocking(describe).await??, is_own })
    }
}

impl Serve for Rerun {
    const SINCE: Format = Format(2);

    fn change(&self) -> Option<String> {
        Some(format!("run {} again as {}", self.of, self.id))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let Self { of, id, request } = self;
        let job = EndedJob::find(of, caller, leader).await?;
        let owner = job.accepted.admission.user.clone();
        if id == of {
            return Err(Refusal::general(format!("A rerun needs a new id, and not {id} again")));
        }
        if leader.applied().applications.contains_key(&id) {
            return submit::check_owner(id, &owner, leader);
        }
        check_length("The rerun's token file", request.tokens.len(), submit::MAX_SUBMISSION_BYTES)?;
        // An admin's tokens must not reach another user's tasks.
        let tokens = if *owner == caller.user { &request.tokens[..] } else { &[] };
        let tokens = Credentials::parse(tokens)
            .map_err(|error| Refusal::general(format!("The tokens are {error}")))?;
        let is_delayed = !request.after.is_empty();
        let build = move || {
            let nothing_left =
                || Refusal::general(format!("Every task of {of} has succeeded, so none is left to run"));
            let mut spec = job.spec(request.failed)?.ok_or_else(nothing_left)?;
            spec.set_tokens(&tokens);
            // A job is often run again because a shared script has been corrected.
            spec.accept_changes_of_shared_files();
            let submission = spec.resubmission(&job.accepted.submission, id).map_err(submit::unusable_job)?;
            let needs_upload = spec.needs_upload(&submission);
            Ok::<_, Refusal>((Box::new(submission), needs_upload))
        };
        let (mut submission, needs_upload) = run_blocking(build).await??;
        submission.keeps_tokens = request.keeps_tokens;
        submission.conditions = is_delayed.then(|| {
            let after = request.after.into_iter().collect();
            Arc::new(StartConditions { after, time_zone: "UTC".to_owned(), ..StartConditions::default() })
        });
        let context = SubmissionContext {
            origin: Origin::Rerun { of, needs_upload },
            ended_dependencies: conditions::check(&submission, caller, leader).await?,
            token: None,
        };
        let user = submit::submitter(&owner, leader).await?;
        submit::pass_to_scheduler(submission, context, user, leader).await?;
        submit::check_owner(id, &owner, leader)
    }
}
