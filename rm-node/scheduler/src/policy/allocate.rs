//! Checks the asks, releases and blacklist of an allocate call.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::calls::Allocate;
use model::records::{ANYWHERE, Ask, BlacklistChange, ExecutionType, Refusal, RefusalKind, TaskSet};

use super::admission::{check_location, container_size, invalid, partition_for};
use crate::index::View;
use crate::state::{AskCount, AskKey, AskPhase, AskRow, GrantTerms, SchedulerApplication, SchedulerRequest};

/// These three limits are for one application.
const MAX_ROWS: usize = 500_000;
const MAX_BLACKLIST: usize = 100_000;
const MAX_TASK_RANGES: usize = 1_000_000;
const MAX_ROWS_PER_USER: usize = 1_000_000;
/// A user's rows are added up only when one application has more than this many.
const FEW_ROWS: usize = 1000;
/// An application's ranges of tasks are added up only when one ask has more than this many.
const FEW_RANGES: usize = 2;

/// Returns the call's asks as rows of the request table. An attempt that may not ask gets no rows.
pub(crate) fn check(
    view: View,
    record: &SchedulerApplication,
    call: &Allocate,
) -> Result<Vec<(AskKey, AskRow)>, Refusal> {
    check_releases(record, call)?;
    check_blacklist(record, &call.blacklist)?;
    if record.phase != AskPhase::Open {
        return Ok(Vec::new());
    }
    let mut rows: Vec<_> = call.asks.iter().map(|ask| row(view, record, ask)).collect::<Result<_, _>>()?;
    omit_granted_tasks(record, &mut rows);
    check_row_count(view, record, &rows)?;
    check_task_ranges(record, &rows)?;
    Ok(rows)
}

fn row(view: View, record: &SchedulerApplication, ask: &Ask) -> Result<(AskKey, AskRow), Refusal> {
    let admission = &record.admission;
    let asked = view.settings().resource_types.admit(&ask.size)?;
    let key = AskKey { priority: ask.priority, request_id: ask.request_id, execution: ask.execution, asked };
    // Withdrawing an ask must work even when the nodes or labels that made it valid are gone.
    let terms = if ask.count == 0 && !key.asked.has_negative() {
        check_location(&ask.location)?;
        record.requests.get(&key).map(|request| request.terms.clone()).unwrap_or_default()
    } else {
        let queue = Some(view.leaf_of(admission.id));
        // A node starts opportunistic containers one by one, so they cannot be a gang.
        let may_be_opportunistic = view.settings().opportunistic_enabled && !admission.is_gang;
        GrantTerms {
            size: container_size(view, &key.asked, queue)?,
            execution: if may_be_opportunistic { ask.execution } else { ExecutionType::Guaranteed },
            partition: partition_for(view, ask, admission.label.as_deref(), queue)?,
        }
    };
    let asked = AskCount { count: ask.count, is_relaxed: ask.relax_locality };
    let tasks = ask.tasks.clone().filter(|_| ask.location == ANYWHERE);
    Ok((key, AskRow { location: ask.location.clone(), asked, terms, tasks }))
}

/// A master still asks for the tasks whose grants it has not received yet, so those are taken out of its rows. If a
/// call has several rows for one request, only the last is changed, because it replaces the others.
fn omit_granted_tasks(record: &SchedulerApplication, rows: &mut [(AskKey, AskRow)]) {
    let with_tasks = rows.iter_mut().filter(|(_, row)| row.tasks.is_some());
    let mut with_tasks: BTreeMap<&AskKey, &mut AskRow> = with_tasks.map(|(key, row)| (&*key, row)).collect();
    if with_tasks.is_empty() {
        return;
    }
    for (id, matched) in &record.undelivered {
        if let Some(row) = with_tasks.get_mut(&matched.key)
            && let Some(tasks) = &mut row.tasks
            && let Some(task) = record.containers[id].container.task
        {
            let was_asked = tasks.remove(task);
            row.asked.count = row.asked.count.saturating_sub(was_asked.into());
        }
    }
}

fn check_row_count(
    view: View,
    record: &SchedulerApplication,
    rows: &[(AskKey, AskRow)],
) -> Result<(), Refusal> {
    let is_new = |(key, row): &&(AskKey, AskRow)| {
        let has_row = |request: &Arc<SchedulerRequest>| {
            row.location == ANYWHERE || request.locations.contains_key(&row.location)
        };
        row.asked.count > 0 && !record.requests.get(key).is_some_and(has_row)
    };
    let added = rows.iter().filter(is_new).count();
    if added == 0 || record.rows + added <= FEW_ROWS {
        return Ok(());
    }
    if record.rows + added > MAX_ROWS {
        return Err(invalid(&format!("an application may have at most {MAX_ROWS} open requests")));
    }
    let of_user =
        view.state().applications.values().filter(|other| other.admission.user == record.admission.user);
    if of_user.map(|other| other.rows).sum::<usize>() + added > MAX_ROWS_PER_USER {
        return Err(invalid(&format!("a user may have at most {MAX_ROWS_PER_USER} open requests in all")));
    }
    Ok(())
}

fn check_task_ranges(record: &SchedulerApplication, rows: &[(AskKey, AskRow)]) -> Result<(), Refusal> {
    let ranges = |tasks: &Option<TaskSet>| tasks.as_ref().map_or(0, TaskSet::range_count);
    if rows.iter().all(|(_, row)| ranges(&row.tasks) <= FEW_RANGES) {
        return Ok(());
    }
    let mut afterwards: BTreeMap<_, _> =
        record.requests.iter().map(|(key, request)| (key, ranges(&request.tasks))).collect();
    for (key, row) in rows.iter().filter(|(_, row)| row.location == ANYWHERE) {
        afterwards.insert(key, ranges(&row.tasks));
    }
    if afterwards.values().sum::<usize>() > MAX_TASK_RANGES {
        return Err(invalid(&format!(
            "an application may ask for at most {MAX_TASK_RANGES} ranges of tasks"
        )));
    }
    Ok(())
}

fn check_releases(record: &SchedulerApplication, call: &Allocate) -> Result<(), Refusal> {
    match call.releases.iter().find(|container| container.attempt != record.attempt) {
        Some(container) if !record.admission.keeps_containers => {
            let text =
                format!("Cannot release container {container}: it does not belong to {}", record.attempt);
            Err(Refusal::new(RefusalKind::InvalidContainerRelease, text))
        }
        _ => Ok(()),
    }
}

fn check_blacklist(record: &SchedulerApplication, change: &BlacklistChange) -> Result<(), Refusal> {
    let refuse = |text: String| Err(Refusal::new(RefusalKind::InvalidResourceBlacklistRequest, text));
    for name in change.additions.iter().chain(&change.removals) {
        check_location(name)?;
    }
    if change.additions.iter().any(|name| name == ANYWHERE) {
        return refuse("Cannot add * to the blacklist; name hosts or racks".to_owned());
    }
    let added = change.additions.iter().filter(|name| !record.blacklist.contains(*name)).count();
    if record.blacklist.len() + added > MAX_BLACKLIST {
        return refuse(format!("A blacklist may have at most {MAX_BLACKLIST} names"));
    }
    Ok(())
}
