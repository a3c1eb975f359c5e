//! The calls that report on applications, attempts and containers.

use std::collections::BTreeSet;

use hadoop::rpc::Caller;
use model::calls;
use model::calls::{
    FilterViewable, GetApplicationReport, GetApplications, GetAttemptReport, GetAttempts, GetContainerReport,
    GetContainers, ListScope,
};
use model::records::{
    ApplicationId, ApplicationReport, AttemptId, AttemptReport, ContainerId, ContainerReport, History,
    Refusal, RefusalKind,
};
use rm_core::events::SchedulerQuery;
use rm_core::records::ApplicationRecord;

use super::Found;
use crate::epoch::{Leader, run_blocking};
use crate::service::Serve;
use crate::service::access::{Rights, hides_unviewable};
use crate::service::reports::Reporter;

/// A call may name any number of applications. Only this many of their records are read from the history at a time.
const MAX_FILTERED_AT_ONCE: usize = 250;

calls! {
    "getHistory": pub(crate) struct GetHistory { pub(crate) id: ApplicationId } -> History;
}

pub(super) fn no_container(id: ContainerId) -> Refusal {
    let text = format!("Container with id '{id}' doesn't exist in RM. Only live containers are known.");
    Refusal::new(RefusalKind::ContainerNotFound, text)
}

fn no_attempt(id: AttemptId) -> Refusal {
    let text = format!("ApplicationAttempt with id '{id}' doesn't exist in RM.");
    Refusal::new(RefusalKind::ApplicationAttemptNotFound, text)
}

impl Serve for GetApplicationReport {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<ApplicationReport, Refusal> {
        let Found { state, record, rights } = Found::any(self.id, caller, leader).await?;
        if leader.settings.policy.is_secure && hides_unviewable(leader) {
            rights.require_view(&record)?;
        }
        Ok(Reporter::new(&state, leader).one_application(&record, &rights))
    }
}

impl Serve for FilterViewable {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Vec<ApplicationId>, Refusal> {
        let mut all = Vec::new();
        for ids in self.applications.chunks(MAX_FILTERED_AT_ONCE) {
            all.extend(viewable(ids, caller, leader).await?);
        }
        Ok(all)
    }
}

async fn viewable(
    ids: &[ApplicationId],
    caller: &Caller,
    leader: &Leader,
) -> Result<Vec<ApplicationId>, Refusal> {
    let state = super::history::state_with(ids, leader).await?;
    let known: Vec<_> = ids.iter().filter_map(|id| Some(&**state.applications.get(id)?)).collect();
    let owner = Rights::as_owner(caller);
    if known.len() == ids.len() && known.iter().all(|record| owner.owns(record)) {
        return Ok(ids.to_vec());
    }
    let rights = Rights::over(known, caller, leader).await?;
    // The owner of an application that the history has dropped is unknown, so only callers with every right may view it.
    let may_view = |id: &ApplicationId| {
        state.applications.get(id).map_or(rights.has_all, |record| rights.may_view(record))
    };
    Ok(ids.iter().copied().filter(may_view).collect())
}

impl Serve for GetHistory {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<History, Refusal> {
        let Found { record, .. } = Found::to_view(self.id, caller, leader).await?;
        Ok(History { steps: record.timeline.to_vec(), omitted: record.forgotten_steps })
    }
}

impl Serve for GetApplications {
    const IS_BULKY: bool = true;

    async fn serve(mut self, caller: &Caller, leader: &Leader) -> Result<Vec<ApplicationReport>, Refusal> {
        if let Some(range) =
            [&self.started, &self.finished].into_iter().flatten().find(|range| range.is_empty())
        {
            let text =
                format!("A range of times begins at {}, after its end at {}", range.start(), range.end());
            return Err(Refusal::general(text));
        }
        let lower_case = |texts: &BTreeSet<String>| texts.iter().map(|text| text.to_lowercase()).collect();
        self.kinds = lower_case(&self.kinds);
        self.tags = lower_case(&self.tags);
        let in_queues = active_in(self.queues.clone(), leader).await?;
        let state = leader.read().await?;
        let rights =
            Rights::over(state.applications.values().map(|record| &**record), caller, leader).await?;
        let hides = hides_unviewable(leader);
        let reporter = Reporter::new(&state, leader);

        let list = move || {
            let is_in_scope = |record: &ApplicationRecord| match self.scope {
                ListScope::All => !hides || rights.may_view(record),
                ListScope::Viewable => rights.may_view(record),
                ListScope::Own => rights.owns(record),
            };
            (state.applications.values())
                .filter(|record| passes(&self, record, &in_queues) && is_in_scope(record))
                .take(self.limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX))
                .map(|record| reporter.application(record, &rights))
                .collect()
        };
        // A long list must not hold up the calls that share this thread.
        run_blocking(list).await
    }
}

/// The applications that are in or below these queues now.
pub(super) async fn active_in(
    queues: BTreeSet<String>,
    leader: &Leader,
) -> Result<BTreeSet<ApplicationId>, Refusal> {
    if queues.is_empty() {
        return Ok(BTreeSet::new());
    }
    leader.ask(|reply| SchedulerQuery::QueueApplications(queues, reply)).await
}

fn passes(filter: &GetApplications, record: &ApplicationRecord, in_queues: &BTreeSet<ApplicationId>) -> bool {
    let accepted = &record.accepted;
    let submission = &record.accepted.submission;
    let is_same_queue = |name: &String| {
        let ends_with =
            |path: &str, leaf: &str| path.strip_suffix(leaf).is_some_and(|parent| parent.ends_with('.'));
        *name == record.queue || ends_with(name, &record.queue) || ends_with(&record.queue, name)
    };
    (filter.states.is_empty() || filter.states.contains(&record.phase.visible()))
        && (filter.kinds.is_empty() || filter.kinds.contains(&submission.kind.to_lowercase()))
        && (filter.users.is_empty() || filter.users.contains(&*accepted.admission.user))
        && (filter.queues.is_empty()
            || in_queues.contains(&submission.id)
            || filter.queues.iter().any(is_same_queue))
        && (filter.tags.is_empty() || !filter.tags.is_disjoint(&submission.tags))
        && filter.name.as_ref().is_none_or(|name| *name == submission.name)
        && filter.started.as_ref().is_none_or(|range| range.contains(&accepted.submitted))
        && filter.finished.as_ref().is_none_or(|range| range.contains(&record.finished.unwrap_or(0)))
}

impl Serve for GetAttempts {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Vec<AttemptReport>, Refusal> {
        let Found { state, .. } = Found::to_view(self.id, caller, leader).await?;
        let reporter = Reporter::new(&state, leader);
        Ok(state.attempts_of(self.id).map(|(id, record)| reporter.attempt(*id, record)).collect())
    }
}

impl Serve for GetAttemptReport {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<AttemptReport, Refusal> {
        let Found { state, .. } = Found::to_view(self.id.application, caller, leader).await?;
        let record = state.attempts.get(&self.id).ok_or_else(|| no_attempt(self.id))?;
        Ok(Reporter::new(&state, leader).attempt(self.id, record))
    }
}

impl Serve for GetContainers {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Vec<ContainerReport>, Refusal> {
        let id = self.attempt;
        let Found { state, record, .. } = Found::to_view(id.application, caller, leader).await?;
        if !state.attempts.contains_key(&id) {
            return Err(no_attempt(id));
        }
        // Containers that outlive their attempt belong to the present one.
        let live = state.scheduler.containers_of(id.application).filter(|_| record.attempt == Some(id));
        let reporter = Reporter::new(&state, leader);
        Ok(live.map(|live| reporter.container(live, &record)).collect())
    }
}

impl Serve for GetContainerReport {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<ContainerReport, Refusal> {
        let Found { state, record, .. } = Found::to_view(self.id.application(), caller, leader).await?;
        let Some(live) = state.scheduler.container(self.id) else {
            let has_attempt = state.attempts.contains_key(&self.id.attempt);
            return Err(if has_attempt { no_container(self.id) } else { no_attempt(self.id.attempt) });
        };
        Ok(Reporter::new(&state, leader).container(live, &record))
    }
}
