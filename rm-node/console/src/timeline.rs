//! An application's attempts and containers, laid along one axis of time.

use std::collections::BTreeMap;
use std::ops::Range;

use model::records::{
    AttemptReport, AttemptState, Container, ContainerId, ExecutionType, ExitStatus, NodeId, Resources,
    Timestamp, UpdateKind,
};
use serde::{Deserialize, Serialize};

use crate::chart::Axis;
use crate::templates::share;
use crate::{Application, words};

/// The narrowest bar, so that an instant is still visible.
const NARROWEST_PERCENT: f64 = 0.8;

/// The ends and updates of an application's containers, which the replicated state no longer holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ContainerEvents {
    pub ended: Vec<Ended>,
    /// Oldest first.
    pub updates: Vec<Update>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ended {
    pub container: Container,
    pub granted: Timestamp,
    pub at: Timestamp,
    pub exit: ExitStatus,
    pub peak_memory_mb: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Update {
    pub id: ContainerId,
    pub kind: UpdateKind,
    pub size: Resources,
    pub at: Timestamp,
}

pub(crate) struct Timeline {
    pub(crate) axis: Axis,
    pub(crate) attempts: Vec<Attempt>,
    /// The containers' rows, in the order of their ids.
    pub(crate) containers: Vec<Row>,
}

/// One bar of a timeline row, in percent of the axis.
#[derive(Serialize)]
pub(crate) struct Bar {
    left: f64,
    width: f64,
    is_faint: bool,
}

impl Bar {
    pub(crate) fn new(axis: &Range<Timestamp>, from: Timestamp, to: Timestamp, is_faint: bool) -> Self {
        let left = place(axis, from).min(100.0 - NARROWEST_PERCENT);
        Self { left, width: (place(axis, to) - left).max(NARROWEST_PERCENT), is_faint }
    }
}

fn place(axis: &Range<Timestamp>, at: Timestamp) -> f64 {
    share(at.saturating_sub(axis.start) as f64, axis.end.saturating_sub(axis.start) as f64)
}

#[derive(Serialize)]
struct Mark {
    left: f64,
    sign: &'static str,
    words: String,
}

#[derive(Serialize)]
pub(crate) struct Attempt {
    number: i32,
    words: &'static str,
    tone: &'static str,
    took_ms: i64,
    bars: [Bar; 1],
}

#[derive(Serialize)]
pub(crate) struct Row {
    pub(crate) id: ContainerId,
    pub(crate) node: NodeId,
    pub(crate) task: Option<u32>,
    pub(crate) is_master: bool,
    pub(crate) title: String,
    pub(crate) tone: &'static str,
    words: String,
    size: Option<Resources>,
    /// The container's present use while it runs, and its peak once it has ended.
    memory_mb: Option<i64>,
    has_ended: bool,
    took_ms: Option<i64>,
    bars: Vec<Bar>,
    marks: Vec<Mark>,
}

impl Timeline {
    pub(crate) fn new(application: &Application, events: &ContainerEvents, now: Timestamp) -> Self {
        let report = &application.listed.report;
        let last_end = events.ended.iter().map(|ended| ended.at).fold(report.finished, i64::max);
        let end = if report.state.has_ended() && application.containers.is_empty() { last_end } else { now };
        let axis = report.started..end.max(report.started.saturating_add(1));
        let blank = |id, node: &NodeId, task| Row::new(application, id, node, task);
        let with_bars = |container: &Container, life| {
            blank(container.id, &container.node, container.task).with_bars(&axis, life, container, events)
        };

        // Every master gets a row, because its logs can be found even if nothing else is known about it.
        let masters = application.masters.iter().map(|(id, node)| blank(*id, node, None));
        let live = application.containers.iter().map(|live| {
            let memory_mb = live.utilization.map(|measured| measured.memory_mb);
            let (words, tone) = match (memory_mb, live.container.execution) {
                (Some(_), _) => ("Running", "running"),
                (None, ExecutionType::Guaranteed) => ("Granted", "running"),
                (None, ExecutionType::Opportunistic) => ("Queued", "waiting"),
            };
            Row { words: words.to_owned(), tone, memory_mb, ..with_bars(&live.container, live.created..now) }
        });
        let ended = events.ended.iter().map(|ended| {
            let (words, tone) = words::ending(ended.exit);
            let bars = with_bars(&ended.container, ended.granted..ended.at);
            let mut row = Row { words, tone, memory_mb: ended.peak_memory_mb, has_ended: true, ..bars };
            if tone == "preempted" {
                row.marks.push(Mark { left: place(&axis, ended.at), sign: "×", words: row.words.clone() });
            }
            row
        });
        let rows: BTreeMap<_, _> = masters.chain(live).chain(ended).map(|row| (row.id, row)).collect();
        Self {
            attempts: application.attempts.iter().map(|attempt| Attempt::new(attempt, &axis)).collect(),
            containers: rows.into_values().collect(),
            axis: Axis::over(&axis),
        }
    }
}

impl Attempt {
    fn new(report: &AttemptReport, axis: &Range<Timestamp>) -> Self {
        let (words, tone) = match report.state {
            AttemptState::Running => ("Running", "running"),
            AttemptState::Allocated | AttemptState::Launched => ("Starting", "waiting"),
            AttemptState::New | AttemptState::Submitted | AttemptState::Scheduled => ("Waiting", "waiting"),
            AttemptState::Finishing | AttemptState::Finished => ("Finished", "ended"),
            AttemptState::Failed => ("Failed", "failed"),
            AttemptState::Killed => ("Killed", "killed"),
        };
        let end = if report.state.has_ended() { report.finished } else { axis.end };
        let bars = [Bar::new(axis, report.started, end, false)];
        Self { number: report.id.number, words, tone, took_ms: end - report.started, bars }
    }
}

impl Row {
    fn new(application: &Application, id: ContainerId, node: &NodeId, task: Option<u32>) -> Self {
        let is_master = application.masters.iter().any(|(master, _)| *master == id);
        let mut title = match task {
            _ if is_master => "Master".to_owned(),
            Some(task) => format!("Task {task}"),
            None => format!("Container {}", id.number),
        };
        if application.attempts.len() > 1 {
            title += &format!(", attempt {}", id.attempt.number);
        }
        Self {
            id,
            node: node.clone(),
            task,
            is_master,
            title,
            tone: "ended",
            words: "Ended".to_owned(),
            size: None,
            memory_mb: None,
            has_ended: false,
            took_ms: None,
            bars: Vec::new(),
            marks: Vec::new(),
        }
    }

    /// Adds the container's bars and marks. A bar is faint for the time that the container was opportunistic.
    fn with_bars(
        mut self,
        axis: &Range<Timestamp>,
        life: Range<Timestamp>,
        last: &Container,
        events: &ContainerEvents,
    ) -> Self {
        let mut since = life.start;
        for Update { kind, size, at, .. } in events.updates.iter().filter(|update| update.id == last.id) {
            let (sign, words) = match kind {
                UpdateKind::Increase => ("+", format!("Grown to {}", words::size(size))),
                UpdateKind::Decrease => ("−", format!("Shrunk to {}", words::size(size))),
                UpdateKind::Promote => ("↑", "Promoted".to_owned()),
                UpdateKind::Demote => ("↓", "Demoted".to_owned()),
            };
            self.marks.push(Mark { left: place(axis, *at), sign, words });
            if matches!(kind, UpdateKind::Promote | UpdateKind::Demote) {
                self.bars.push(Bar::new(axis, since, *at, *kind == UpdateKind::Promote));
                since = *at;
            }
        }
        self.bars.push(Bar::new(axis, since, life.end, last.execution == ExecutionType::Opportunistic));
        Self { size: Some(last.size.clone()), took_ms: Some(life.end - life.start), ..self }
    }
}
