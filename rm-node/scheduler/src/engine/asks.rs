//! An allocate call: what it changes, and what it takes home.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::calls::Allocate;
use model::records::{
    ANYWHERE, Ask, AttemptId, BlacklistChange, Completion, Container, ExecutionType, ExitStatus, Refusal,
    RefusalKind, TaskSet, UpdateError,
};

use super::Scheduler;
use super::admission::{check_location, invalid};
use crate::Delivery;
use crate::records::EndedBy;
use crate::state::{Application, AskKey, Change, Phase, Place, Request, Row, Terms};

/// For one application.
const MAX_ROWS: usize = 500_000;
const MAX_BLACKLIST: usize = 100_000;
const MAX_TASK_RANGES: usize = 1_000_000;
const MAX_ROWS_PER_USER: usize = 1_000_000;
/// Totals are counted only for an application with more rows than this, or an ask with more ranges.
const FEW_ROWS: usize = 1000;
const FEW_RANGES: usize = 2;

/// Of each kind, in one reply. The rest wait for the next.
const MAX_DELIVERED: usize = 4096;

impl Scheduler {
    /// Takes in a call's asks, releases, blacklist and updates: all of them, or with an error none.
    pub fn change(&mut self, attempt: AttemptId, call: &Allocate) -> Result<Vec<UpdateError>, Refusal> {
        let id = attempt.application;
        let Some(record) = self.current(attempt).filter(|_| !call.changes_nothing()) else {
            return Ok(Vec::new());
        };
        check_releases(record, call)?;
        check_blacklist(record, &call.blacklist)?;
        let is_open = record.phase == Phase::Open;
        let rows = self.rows(record, if is_open { &call.asks } else { &[] })?;

        for container in call.releases.iter().filter(|container| container.application() == id) {
            let completion =
                Completion::new(*container, ExitStatus::ABORTED, "Container released by application");
            self.end(completion, EndedBy::Release);
        }
        if !is_open {
            return Ok(Vec::new());
        }
        if !call.blacklist.is_empty() {
            self.change_record(id, Change::Blacklisted(call.blacklist.clone()));
            self.drop_holds(id);
        }
        for (key, row) in rows {
            self.change_record(id, Change::Asked(key.clone(), Box::new(row)));
            self.sync_request(id, &key);
        }
        self.wake(id);
        Ok(self.take_updates(id, &call.updates))
    }

    fn rows(&self, record: &Application, asks: &[Ask]) -> Result<Vec<(AskKey, Row)>, Refusal> {
        let mut rows: Vec<_> = asks.iter().map(|ask| self.row(record, ask)).collect::<Result<_, _>>()?;
        omit_granted_tasks(record, &mut rows);
        let is_new = |(key, row): &&(AskKey, Row)| {
            let is_known = |request: &Arc<Request>| {
                row.location == ANYWHERE || request.places.contains_key(&row.location)
            };
            row.place.count > 0 && !record.requests.get(key).is_some_and(is_known)
        };
        let added = rows.iter().filter(is_new).count();
        if added > 0 && record.rows + added > MAX_ROWS {
            return Err(invalid(&format!("an application may have at most {MAX_ROWS} open requests")));
        }
        if added > 0 && record.rows + added > FEW_ROWS {
            let theirs = self
                .ledger
                .applications
                .values()
                .filter(|other| other.admission.user == record.admission.user);
            if theirs.map(|other| other.rows).sum::<usize>() + added > MAX_ROWS_PER_USER {
                return Err(invalid(&format!(
                    "a user may have at most {MAX_ROWS_PER_USER} open requests in all"
                )));
            }
        }
        check_task_ranges(record, &rows)?;
        Ok(rows)
    }

    fn row(&self, record: &Application, ask: &Ask) -> Result<(AskKey, Row), Refusal> {
        let (settings, admission) = (self.tree.settings(), &record.admission);
        let asked = settings.resource_types.admit(&ask.size)?;
        let key =
            AskKey { priority: ask.priority, request_id: ask.request_id, execution: ask.execution, asked };
        // Withdrawing an ask must work even when the nodes or labels that made it valid are gone.
        let terms = if ask.count == 0 && !key.asked.has_negative() {
            check_location(&ask.location)?;
            record.requests.get(&key).map(|request| request.terms.clone()).unwrap_or_default()
        } else {
            let queue = Some(&self.tree[self.apps[&admission.id].leaf]);
            // A node starts opportunistic containers one by one, so they cannot be a gang.
            let is_as_asked = settings.opportunistic_enabled && !admission.is_gang;
            Terms {
                size: self.container_size(&key.asked, queue)?,
                execution: if is_as_asked { ask.execution } else { ExecutionType::Guaranteed },
                partition: self.partition_for(ask, admission.label.as_deref(), queue)?,
            }
        };
        let place = Place { count: ask.count, is_relaxed: ask.relax_locality };
        let tasks = ask.tasks.clone().filter(|_| ask.location == ANYWHERE);
        Ok((key, Row { location: ask.location.clone(), place, terms, tasks }))
    }

    /// Hands over what is new. From now on the master has a limited time to use it.
    pub fn deliver(&mut self, attempt: AttemptId) -> Delivery {
        let id = attempt.application;
        let cluster_nodes = self.nodes.len().try_into().unwrap_or(u32::MAX);
        let Some(record) = self.current(attempt) else {
            return Delivery { cluster_nodes, ..Delivery::default() };
        };
        let undelivered = record.undelivered.keys().take(MAX_DELIVERED);
        let granted: Vec<Container> = undelivered.map(|id| record.containers[id].container.clone()).collect();
        let untold: Vec<_> =
            record.untold.iter().take(MAX_DELIVERED).map(|(id, kind)| (*id, *kind)).collect();
        if record.undelivered.len().max(record.untold.len()) > MAX_DELIVERED {
            self.news.insert(attempt);
        }
        if let Some(last) = granted.last() {
            self.change_record(id, Change::Delivered(last.id));
            self.await_start(last.id);
        }
        Delivery {
            granted,
            updated: untold.into_iter().filter_map(|(id, kind)| Some((kind, self.tell(id, kind)?))).collect(),
            headroom: self.headroom(id),
            cluster_nodes,
            preempting: self.apps[&id].doomed.iter().take(MAX_DELIVERED).copied().collect(),
            priority: self.record_of(id).priority,
        }
    }
}

/// A master still lists the tasks whose grants are on their way to it. Of several rows for one request, the
/// last is the one that stays.
fn omit_granted_tasks(record: &Application, rows: &mut [(AskKey, Row)]) {
    let numbered = rows.iter_mut().filter(|(_, row)| row.tasks.is_some());
    let mut numbered: BTreeMap<&AskKey, &mut Row> = numbered.map(|(key, row)| (&*key, row)).collect();
    if numbered.is_empty() {
        return;
    }
    for (id, origin) in &record.undelivered {
        if let Some((row, task)) = numbered.get_mut(&origin.key).zip(record.containers[id].container.task)
            && row.tasks.as_mut().is_some_and(|tasks| tasks.remove(task))
        {
            row.place.count = row.place.count.saturating_sub(1);
        }
    }
}

fn check_task_ranges(record: &Application, rows: &[(AskKey, Row)]) -> Result<(), Refusal> {
    let ranges = |tasks: &Option<TaskSet>| tasks.as_ref().map_or(0, TaskSet::range_count);
    if rows.iter().all(|(_, row)| ranges(&row.tasks) <= FEW_RANGES) {
        return Ok(());
    }
    let held = record.requests.iter().map(|(key, request)| (key, ranges(&request.tasks)));
    let asked =
        rows.iter().filter(|(_, row)| row.location == ANYWHERE).map(|(key, row)| (key, ranges(&row.tasks)));
    let mut afterwards: BTreeMap<_, _> = held.collect();
    afterwards.extend(asked);
    if afterwards.values().sum::<usize>() > MAX_TASK_RANGES {
        return Err(invalid(&format!(
            "an application may ask for at most {MAX_TASK_RANGES} ranges of tasks"
        )));
    }
    Ok(())
}

fn check_releases(record: &Application, call: &Allocate) -> Result<(), Refusal> {
    match call.releases.iter().find(|container| container.attempt != record.attempt) {
        Some(container) if !record.admission.keeps_containers => {
            let text =
                format!("Cannot release container {container}: it does not belong to {}", record.attempt);
            Err(Refusal::new(RefusalKind::InvalidContainerRelease, text))
        }
        _ => Ok(()),
    }
}

fn check_blacklist(record: &Application, change: &BlacklistChange) -> Result<(), Refusal> {
    let refuse = |text: String| Err(Refusal::new(RefusalKind::InvalidResourceBlacklistRequest, text));
    change.additions.iter().chain(&change.removals).try_for_each(|name| check_location(name))?;
    if change.additions.iter().any(|name| name == ANYWHERE) {
        return refuse("Cannot add * to the blacklist; name hosts or racks".to_owned());
    }
    let added = change.additions.iter().filter(|name| !record.blacklist.contains(*name)).count();
    if record.blacklist.len() + added > MAX_BLACKLIST {
        return refuse(format!("A blacklist may have at most {MAX_BLACKLIST} names"));
    }
    Ok(())
}
