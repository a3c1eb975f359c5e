//! New application ids, and the checks on a submission that need no scheduler.

use hadoop::rpc::Caller;
use hadoop::token::{Credentials, UserToken};
use model::calls::{GetNewApplication, NewApplication, SubmitApplication};
use model::claims::UserClaim;
use model::records::{ApplicationId, LaunchContext, Refusal, RefusalKind, Submission, Token};
use rm_core::events::{
    ApplicationRegistryEvent, Message, Origin, SchedulerEvent, SchedulerQuery, SubmissionContext,
};
use scheduler::User;

use super::{check_length, conditions};
use crate::epoch::{Leader, run_blocking};
use crate::service::{Serve, access, identity, renewal};

/// For comparison, Spark's submissions are a few KiB.
pub(super) const MAX_SUBMISSION_BYTES: usize = 1 << 20;
/// The limit for each text that the history keeps and that every list of applications repeats.
const MAX_NAME_BYTES: usize = 8192;
const MAX_KIND_CHARS: usize = 20;
/// The limit for each text of the log aggregation context, which every container token repeats.
const MAX_PATTERN_BYTES: usize = 1024;

fn normalise(submission: &mut Submission) -> Result<(), Refusal> {
    check_length("The submission", schema::encode_newest(submission).len(), MAX_SUBMISSION_BYTES)?;
    submission.kind = submission.kind.chars().take(MAX_KIND_CHARS).collect();
    let acls = &submission.master_launch.acls;
    for (what, text) in [
        ("name", Some(&submission.name)),
        ("queue", Some(&submission.queue)),
        ("label expression", submission.label.as_ref()),
        ("view ACL", acls.view.as_ref()),
        ("modify ACL", acls.modify.as_ref()),
    ] {
        check_length(&format!("The application's {what}"), text.map_or(0, String::len), MAX_NAME_BYTES)?;
    }
    for text in submission.log_aggregation.iter().flat_map(|context| context.texts()) {
        check_length("A text of the log aggregation context", text.len(), MAX_PATTERN_BYTES)?;
    }
    match submission.lifetime_seconds {
        Some(seconds @ ..=0) => Err(Refusal::general(format!(
            "Invalid application timeout, value={seconds} for type=LIFETIME; give more than 0 seconds, or none"
        ))),
        Some(_) | None => Ok(()),
    }
}

/// Removes the caller's own token from the launch context. Spark and MapReduce copy all of their user's tokens there,
/// and from there to every task, although their AMs do not need this one.
fn remove_own_token(launch: &mut LaunchContext, caller: &Caller) {
    if let Some(own) = identity::user_claim(caller)
        && let Ok(mut credentials) = Credentials::parse(&launch.tokens)
    {
        let is_own = |token: &Token| UserClaim::read(&token.identifier).is_ok_and(|claim| claim == *own);
        if credentials.tokens().any(is_own) {
            credentials.retain(|token| !is_own(token));
            launch.tokens = credentials.to_bytes();
        }
    }
}

/// A repeated submit succeeds, but only for the application's owner. Ids can be guessed, and a user must not mistake
/// another user's application for their own.
pub(super) fn check_owner(id: ApplicationId, user: &str, leader: &Leader) -> Result<(), Refusal> {
    match leader.applied().applications.get(&id) {
        Some(record) if leader.settings.policy.is_secure && *record.accepted.admission.user != *user => {
            let text = format!("Another user has submitted {id}; ask for a new id");
            Err(Refusal::new(RefusalKind::AccessControl, text))
        }
        _ => Ok(()),
    }
}

impl Serve for GetNewApplication {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<NewApplication, Refusal> {
        let id = leader.ask(|reply| Message::ApplicationRegistry(ApplicationRegistryEvent::NewId(reply)));
        let limits = leader.ask(|reply| SchedulerQuery::AllocationLimits(None, reply));
        let (id, limits) = tokio::try_join!(id, limits)?;
        Ok(NewApplication { id, maximum_allocation: limits.maximum_allocation })
    }
}

impl Serve for SubmitApplication {
    const IS_ROUTINE: bool = true;

    fn change(&self) -> Option<String> {
        Some(format!("submit {} to {}", self.submission.id, self.submission.queue))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let mut submission = Box::new(self.submission);
        let id = submission.id;
        let rules = &leader.settings.submissions;
        submission.tags = submission.tags.iter().map(|tag| tag.to_lowercase()).collect();
        rules.check_tags(&submission.tags).map_err(Refusal::general)?;
        if leader.read().await?.applications.contains_key(&id) {
            return check_owner(id, &caller.user, leader);
        }
        remove_own_token(&mut submission.master_launch, caller);
        if let Some(preprocessor) = rules.preprocessor.clone() {
            let address = caller.address.ip();
            let rewrite = move || {
                preprocessor.apply(&mut submission, address);
                submission
            };
            submission = run_blocking(rewrite).await?;
        }
        normalise(&mut submission)?;
        let context = SubmissionContext {
            origin: Origin::Client,
            ended_dependencies: conditions::check(&submission, caller, leader).await?,
            token: identity::user_claim(caller).map(|claim| claim.id),
        };
        let user = submitter(&caller.user, leader).await?;
        pass_to_scheduler(submission, context, user, leader).await?;
        check_owner(id, &caller.user, leader)
    }
}

/// The user, with the groups by which a submission is placed.
pub(in crate::service) async fn submitter(name: &str, leader: &Leader) -> Result<User, Refusal> {
    let (user, failure) = access::look_up(name, leader).await;
    // A missing group could send the application to another queue, or past a rule that rejects it.
    if let Some(refusal) = failure
        && leader.queues()?.depends_on_groups()
    {
        return Err(refusal);
    }
    Ok(user)
}

pub(in crate::service) async fn pass_to_scheduler(
    mut submission: Box<Submission>,
    context: SubmissionContext,
    user: User,
    leader: &Leader,
) -> Result<(), Refusal> {
    let tokens = renewal::tokens_of(&mut submission, leader)?;
    let context = Box::new(context);
    leader
        .ask(|reply| Message::Scheduler(SchedulerEvent::Submit { submission, tokens, context, user, reply }))
        .await
}

pub(in crate::service) fn unusable_job(error: anyhow::Error) -> Refusal {
    Refusal::general(format!("The job's description cannot be used: {error}"))
}
