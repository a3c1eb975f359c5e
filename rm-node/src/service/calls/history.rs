//! The calls that read the history, and the look-up of an application that the state has forgotten.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use console::{ContainerEvents, Ended, Update};
use hadoop::rpc::Caller;
use history::{ContainerEnd, ContainerUpdate, ListKey, Reader, Selection};
use model::calls;
use model::history::{
    ApplicationPage, FindApplications, GetUsage, ListPosition, ListTasks, Searchable, TaskPage, UsageByGroup,
};
use model::records::{
    ApplicationId, ApplicationReport, Container, Refusal, RefusalKind, Timestamp, wall_clock,
};
use model::text::shown;
use rm_core::events::application_not_found;
use rm_core::records::{ApplicationPhase, ApplicationRecord};
use rm_core::state::ClusterState;
use schema::Format;

use super::Found;
use super::applications::active_in;
use crate::epoch::{Leader, run_blocking, unreadable_history};
use crate::service::Serve;
use crate::service::access::{Rights, hides_unviewable};
use crate::service::reports::Reporter;

const MAX_APPLICATIONS_PER_PAGE: usize = 500;
/// A page of applications ends once their diagnostics are this long.
const MAX_DIAGNOSTICS_PER_PAGE: usize = 8 << 20;
const MAX_TASKS_PER_PAGE: usize = 8192;

calls! {
    "getContainerEvents": pub(crate) struct GetContainerEvents { pub(crate) id: ApplicationId } -> ContainerEvents;
}

async fn read<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Refusal> {
    run_blocking(work).await?.map_err(unreadable_history)
}

/// An application's record, and a state that has it. If the state has forgotten it, that is a copy of the state into
/// which it has been put back.
pub(super) async fn find(
    id: ApplicationId,
    leader: &Leader,
) -> Result<(Arc<ClusterState>, Arc<ApplicationRecord>), Refusal> {
    let state = leader.read().await?;
    if let Some(record) = state.applications.get(&id).cloned() {
        return Ok((state, record));
    }
    drop(state);
    if !leader.settings.history.is_open() {
        return Err(application_not_found(id));
    }
    let reader = leader.read_history().await?;
    let (kept_since, is_copying) = (reader.progress.records_since, leader.settings.history.is_copying());
    let look_up = move || {
        let application = reader.application(id)?;
        Ok(application.map(|found| (found.record.clone(), Arc::new(found.alone_in(&reader.state)))))
    };
    if let Some((record, state)) = read(look_up).await? {
        return Ok((state, record));
    }
    let mut refusal = application_not_found(id);
    if is_copying {
        refusal.message += " The leader is still copying the history from another resource manager.";
    } else if kept_since > 0 {
        refusal.message +=
            &format!(" The history has those that ended since {}.", model::date::format(kept_since));
    }
    Err(refusal)
}

/// The state, with those of the applications put back that only the history has.
pub(super) async fn state_with(ids: &[ApplicationId], leader: &Leader) -> Result<Arc<ClusterState>, Refusal> {
    let state = leader.read().await?;
    let forgotten: BTreeSet<_> =
        ids.iter().copied().filter(|id| !state.applications.contains_key(id)).collect();
    if forgotten.is_empty() || !leader.settings.history.is_open() {
        return Ok(state);
    }
    let reader = leader.read_history().await?;
    let put_back = move || {
        let mut state = ClusterState::clone(&state);
        for id in forgotten {
            if let Some(application) = reader.application(id)? {
                application.add_to(&mut state);
            }
        }
        Ok(Arc::new(state))
    };
    read(put_back).await
}

/// The history, and the caller's rights over every application in it or in the state.
async fn read_with_rights(caller: &Caller, leader: &Leader) -> Result<(Reader, Rights), Refusal> {
    let mut rights = Rights::over([], caller, leader).await?;
    let reader = leader.read_history().await?;
    if rights.has_all || !reader.state.scheduler.limits().acls_enabled {
        return Ok((reader, rights));
    }
    let (queues, reader) = read(move || Ok((reader.queues()?, reader))).await?;
    let paths = queues.iter().map(String::as_str).collect();
    rights.administered_queues = leader.administered_queues(paths, &rights.user).await?;
    Ok((reader, rights))
}

/// Until the upgrade is finished, an RM that runs the last release has no history to copy from, so a gap is normal.
fn is_complete(reader: &Reader) -> bool {
    reader.progress.gap.is_none() || reader.state.format == Format::FIRST
}

fn list_key(record: &ApplicationRecord) -> ListKey {
    (record.accepted.submitted, record.accepted.submission.id)
}

fn searchable(record: &ApplicationRecord) -> Searchable<'_> {
    let submission = &record.accepted.submission;
    Searchable {
        state: record.phase.visible(),
        outcome: record.final_status(),
        user: &record.accepted.admission.user,
        kind: &submission.kind,
        name: &submission.name,
        tags: &submission.tags,
        submitted: record.accepted.submitted,
    }
}

impl Serve for FindApplications {
    const IS_BULKY: bool = true;
    const SINCE: Format = Format(2);
    const NEEDS_FORMAT: Format = Format::FIRST;

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<ApplicationPage, Refusal> {
        let in_queues = active_in(self.queues.clone(), leader).await?;
        let (reader, rights) = read_with_rights(caller, leader).await?;
        let hides = hides_unviewable(leader) && !rights.has_all;
        let kept_since = Some(reader.progress.records_since)
            .filter(|kept_since| self.may_match_ended() && *kept_since > self.since.unwrap_or(0));
        let is_complete = is_complete(&reader) || !self.may_match_ended();

        let search = move || {
            let is_wanted = |record: &ApplicationRecord| {
                self.matches(&searchable(record))
                    && (self.matches_queue(&record.queue)
                        || in_queues.contains(&record.accepted.submission.id))
                    && (!hides || rights.may_view(record))
            };
            let viewer = hides.then_some((&*rights.user.name, &rights.administered_queues));
            let found = find_page(&self, &reader, viewer, is_wanted)?;
            Ok((found, rights))
        };
        let ((state, keys, mut next), rights) = read(search).await?;
        let state = Arc::new(state);
        let reporter = Reporter::new(&state, leader);
        let mut applications = Vec::new();
        let mut bytes = 0;
        for key in keys {
            let report = reporter.application(&state.applications[&key.1], &rights);
            bytes += report.diagnostics.len();
            applications.push(ApplicationReport { master_token: None, client_token: None, ..report });
            if bytes > MAX_DIAGNOSTICS_PER_PAGE {
                next = Some(key);
                break;
            }
        }
        let next = next.map(|(submitted, id)| ListPosition { submitted, id });
        Ok(ApplicationPage { applications, next, kept_since, is_complete })
    }
}

/// Returns a state that has the page's applications, their keys, and the key after which the next page starts.
fn find_page(
    search: &FindApplications,
    reader: &Reader,
    viewer: Option<(&str, &BTreeSet<String>)>,
    is_wanted: impl Fn(&ApplicationRecord) -> bool,
) -> anyhow::Result<(ClusterState, Vec<ListKey>, Option<ListKey>)> {
    let limit = search.limit.unwrap_or(usize::MAX).clamp(1, MAX_APPLICATIONS_PER_PAGE);
    let end = (search.until.unwrap_or(Timestamp::MAX), ApplicationId::new(i64::MIN, i32::MIN));
    let before = search.after.map_or(end, |after| (after.submitted, after.id).min(end));
    let mut state = ClusterState::clone(&reader.state);
    let mut keys = Vec::new();
    let mut next = None;
    if search.may_match_ended() {
        let since = search.since.unwrap_or(Timestamp::MIN);
        let selection =
            Selection { since, before, users: &search.users, name: search.name.as_deref(), viewer };
        let (forgotten, last_seen) = reader.forgotten_applications(&selection, limit, &is_wanted)?;
        next = last_seen;
        for application in forgotten {
            keys.push(list_key(&application.record));
            application.add_to(&mut state);
        }
    }
    // The history may have more that are newer than a remembered application beyond `next`, so that one must wait.
    let is_on_page = |key: &ListKey| *key < before && Some(*key) >= next;
    let remembered = reader.state.applications.values().filter(|record| is_wanted(record));
    keys.extend(remembered.map(|record| list_key(record)).filter(is_on_page));
    keys.sort_unstable_by_key(|key| Reverse(*key));
    if keys.len() > limit {
        keys.truncate(limit);
        next = keys.last().copied();
    }
    Ok((state, keys, next))
}

impl Serve for ListTasks {
    const IS_BULKY: bool = true;
    const SINCE: Format = Format(2);
    const NEEDS_FORMAT: Format = Format::FIRST;

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<TaskPage, Refusal> {
        let Self { id, from, states, limit } = self;
        let Found { record, rights, .. } = Found::any(id, caller, leader).await?;
        if !rights.may_view(&record) {
            let text = format!("User {} may not view {id}", shown(&caller.user));
            return Err(Refusal::new(RefusalKind::AccessControl, text));
        }
        let kind = &record.accepted.submission.kind;
        if kind != job::APPLICATION_KIND {
            return Err(Refusal::general(format!(
                "{id} is a {} application, not a `heddle run` job",
                shown(kind)
            )));
        }
        let reader = leader.read_history().await?;
        // The record must be as new as the containers.
        let record = reader.state.applications.get(&id).cloned().unwrap_or(record);
        let may_ask_master =
            record.phase == ApplicationPhase::Running && rights.require_modify(&record).is_ok();
        let kept_since =
            Some(reader.progress.records_since).filter(|since| *since > record.accepted.submitted);
        let is_complete = is_complete(&reader);
        let limit = limit.unwrap_or(usize::MAX).clamp(1, MAX_TASKS_PER_PAGE);
        let Some((tasks, next)) =
            read(move || reader.tasks(&record, from, &states, limit, wall_clock())).await?
        else {
            let why = if is_complete {
                "It is older than the history"
            } else {
                "The leader has yet to copy them from another resource manager"
            };
            return Err(Refusal::general(format!(
                "The tasks of {id} are not known. {why}; `heddle app show {id}` has the job's summary"
            )));
        };
        Ok(TaskPage { tasks, next, may_ask_master, kept_since, is_complete })
    }
}

impl Serve for GetUsage {
    const IS_BULKY: bool = true;
    const SINCE: Format = Format(2);
    const NEEDS_FORMAT: Format = Format::FIRST;

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<UsageByGroup, Refusal> {
        let Self { since, until, by } = self;
        if since > until {
            return Err(Refusal::general(format!("The period begins at {since}, after its end at {until}")));
        }
        let (reader, rights) = read_with_rights(caller, leader).await?;
        let is_visible = move |user: &str, queue: &str| {
            rights.has_all || *rights.user.name == *user || rights.administered_queues.contains(queue)
        };
        let is_complete = is_complete(&reader);
        let usage = read(move || reader.usage(since..until, by, wall_clock(), is_visible)).await?;
        Ok(UsageByGroup { is_complete, ..usage })
    }
}

impl Serve for GetContainerEvents {
    const SINCE: Format = Format(2);
    const NEEDS_FORMAT: Format = Format::FIRST;

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<ContainerEvents, Refusal> {
        let Self { id } = self;
        Found::to_view(id, caller, leader).await?;
        let reader = leader.read_history().await?;
        let (ends, updates) = read(move || reader.some_containers(id)).await?;
        let ended = |end: ContainerEnd| Ended {
            container: Container {
                id: end.key.id_in(id),
                node: end.node,
                size: end.size,
                priority: 0,
                request_id: 0,
                execution: end.execution,
                version: 0,
                task: end.task,
            },
            granted: end.granted,
            at: end.ended,
            exit: end.exit,
            peak_memory_mb: end.cost.map(|cost| cost.peak_memory_mb).filter(|peak| *peak > 0),
        };
        let updated = |update: ContainerUpdate| Update {
            id: update.key.id_in(id),
            kind: update.kind,
            size: update.after.0,
            at: update.at,
        };
        Ok(ContainerEvents {
            ended: ends.into_iter().map(ended).collect(),
            updates: updates.into_iter().map(updated).collect(),
        })
    }
}
