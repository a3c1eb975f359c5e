//! The tasks of a `heddle run` job, from its running containers and its ended ones.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use hadoop::token::Credentials;
use job::Spec;
use model::history::TaskRow;
use model::records::{ApplicationId, ApplicationState, ExitStatus, TaskSet, TaskState, Timestamp};
use rm_core::records::{ApplicationPhase, ApplicationRecord};
use rusqlite::{OptionalExtension, params};
use scheduler::LiveContainer;
use serde::{Deserialize, Serialize};

use crate::containers::{ContainerEnd, ContainerKey, block_of};
use crate::database::decode;
use crate::reader::Reader;

/// One page reads at most this many blocks, however few of their tasks match.
const MAX_BLOCKS: usize = 16;

/// Which tasks a job has, and how they have ended by the RM's own count. The count stands in for containers that the
/// store lacks.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct JobTasks {
    pub(crate) all: TaskSet,
    pub(crate) succeeded: TaskSet,
    /// The tasks that have failed, and have no retry left.
    pub(crate) failed: TaskSet,
    /// The tasks that `heddle task kill` has named.
    pub(crate) killed: TaskSet,
    pub(crate) is_gang: bool,
}

impl JobTasks {
    /// `None` once the application has been settled, which drops the job's description.
    pub(crate) fn of(record: &ApplicationRecord) -> Option<Self> {
        let credentials = Credentials::parse(&record.accepted.submission.master_launch.tokens).ok()?;
        let (spec, _) = Spec::find_in(&credentials).ok()?;
        let exhausted = record.tasks.failures.iter().filter(|(_, failures)| **failures > spec.retries);
        Some(Self {
            all: spec.tasks_to_run(),
            succeeded: record.tasks.succeeded.clone(),
            failed: exhausted.map(|(task, _)| *task..task.saturating_add(1)).collect(),
            killed: record.tasks.notes.killed.clone(),
            is_gang: spec.gang,
        })
    }

    /// The state of a task that has no running container. `ends` are its containers, the oldest first.
    pub(crate) fn state_of(&self, task: u32, ends: &[&ContainerEnd], job: ApplicationPhase) -> TaskState {
        let may_run_again = !job.visible().has_ended() && !self.failed.contains(task);
        match ends.iter().rfind(|end| end.has_run()) {
            _ if self.succeeded.contains(task) => TaskState::Succeeded,
            // A restart of a gang undoes its tasks' successes.
            Some(last) if last.exit == ExitStatus::SUCCESS && !self.is_gang => TaskState::Succeeded,
            _ if self.killed.contains(task) => TaskState::Killed,
            _ if may_run_again => TaskState::Waiting,
            Some(last) if last.has_failed() => TaskState::Failed,
            Some(_) => TaskState::Killed,
            None if self.failed.contains(task) => TaskState::Failed,
            // The AM has finished without this task, so it gave up because no node would start the task.
            None if job.visible() == ApplicationState::Finished && !self.is_gang && !ends.is_empty() => {
                TaskState::Failed
            }
            None => TaskState::NotStarted,
        }
    }
}

impl Reader {
    fn job_tasks(&self, record: &ApplicationRecord) -> Result<Option<JobTasks>> {
        if let Some(tasks) = JobTasks::of(record) {
            return Ok(Some(tasks));
        }
        let id = record.accepted.submission.id;
        let query = "SELECT tasks FROM applications WHERE cluster = ? AND number = ?";
        let stored =
            self.connection.query_row(query, params![id.cluster_timestamp, id.number], |row| row.get(0));
        let stored: Option<Vec<u8>> = stored.optional()?.flatten();
        stored.map(|tasks| decode(&tasks)).transpose()
    }

    /// Returns up to `limit` of the job's tasks from the index `from` on, and the index at which the next page starts.
    /// An empty `states` stands for all states. The result is `None` if the job's tasks are not known.
    pub fn tasks(
        &self,
        record: &ApplicationRecord,
        from: u32,
        states: &BTreeSet<TaskState>,
        limit: usize,
        now: Timestamp,
    ) -> Result<Option<(Vec<TaskRow>, Option<u32>)>> {
        let Some(job) = self.job_tasks(record)? else { return Ok(None) };
        let id = record.accepted.submission.id;
        let live = self.state.scheduler.containers_of(id).filter(|live| live.acquired);
        let live: BTreeMap<u32, LiveContainer> =
            live.filter_map(|live| Some((live.container.task?, live))).collect();
        let mut rows = Vec::new();
        let mut ends = BTreeMap::new();
        let mut blocks = Vec::new();
        for task in job.all.ranges().flat_map(|range| range.start.max(from)..range.end) {
            let block = block_of(Some(task));
            let is_new_block = blocks.last() != Some(&block);
            if rows.len() >= limit || (is_new_block && blocks.len() == MAX_BLOCKS) {
                return Ok(Some((rows, Some(task))));
            }
            if is_new_block {
                blocks.push(block);
                ends = self.ends_in_block(id, block)?;
            }
            let own = (task, ContainerKey(i32::MIN, i64::MIN))..=(task, ContainerKey(i32::MAX, i64::MAX));
            let own: Vec<&ContainerEnd> = ends.range(own).map(|(_, end)| end).collect();
            let runs = own.iter().filter(|end| end.has_run()).count() as u32;
            let row = match live.get(&task) {
                Some(live) => running_row(task, live, runs + 1, now),
                None => {
                    let row = TaskRow { runs, ..TaskRow::new(task, job.state_of(task, &own, record.phase)) };
                    match own.iter().rfind(|end| end.has_run()) {
                        Some(last) => with_last_run(row, id, last),
                        None if row.state == TaskState::Failed && !own.is_empty() => {
                            TaskRow { reason: Some("No node would start it".to_owned()), ..row }
                        }
                        None => row,
                    }
                }
            };
            if states.is_empty() || states.contains(&row.state) {
                rows.push(row);
            }
        }
        Ok(Some((rows, None)))
    }

    fn ends_in_block(
        &self,
        id: ApplicationId,
        block: i64,
    ) -> Result<BTreeMap<(u32, ContainerKey), ContainerEnd>> {
        let mut ends = BTreeMap::new();
        self.visit_packs(id, &format!("AND block = {block}"), |pack| {
            ends.extend(pack.ends.into_iter().filter_map(|end| Some(((end.task?, end.key), end))));
            true
        })?;
        Ok(ends)
    }
}

fn running_row(task: u32, live: &LiveContainer, runs: u32, now: Timestamp) -> TaskRow {
    let container = &live.container;
    let row = TaskRow {
        runs,
        node: Some(container.node.clone()),
        container: Some(container.id),
        execution_type: Some(container.execution),
        memory_mb: Some(container.size.memory_mb),
        vcores: Some(container.size.vcores),
        started: Some(live.granted),
        ..TaskRow::new(task, TaskState::Running)
    };
    row.lasting((now - live.granted).max(0).cast_unsigned())
}

fn with_last_run(row: TaskRow, id: ApplicationId, end: &ContainerEnd) -> TaskRow {
    let reason = match &end.reason {
        Some(reason) => Some(reason.to_string()).filter(|reason| !reason.is_empty()),
        None => {
            (row.state == TaskState::Killed).then(|| "It was stopped because its job had ended".to_owned())
        }
    };
    let row = TaskRow {
        exit_code: Some(end.exit.0),
        node: Some(end.node.clone()),
        container: Some(end.key.id_in(id)),
        execution_type: Some(end.execution),
        memory_mb: Some(end.size.memory_mb),
        vcores: Some(end.size.vcores),
        peak_memory_mb: end.cost.map(|cost| cost.peak_memory_mb).filter(|peak| *peak > 0),
        started: Some(end.granted),
        ended: Some(end.ended),
        reason,
        ..row
    };
    row.lasting(end.cost.map_or((end.ended - end.granted).max(0).cast_unsigned(), |cost| cost.duration_ms))
}
