//! `heddle task list`. It prints each page as it comes, so a million tasks need little memory.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;
use client::Cluster;
use model::history::TaskRow;
use model::records::{ApplicationId, TaskState};

use crate::output::{self, Format, Table};
use crate::units;

/// A longer table is followed by the number of tasks in each state.
const MAX_ROWS_WITHOUT_COUNTS: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  heddle task list application_1700000000000_0001 --failed")]
pub(crate) struct Arguments {
    /// The job's application id
    id: ApplicationId,
    /// Only tasks in these states: waiting, running, succeeded, failed, killed or not_started
    #[arg(long, value_delimiter = ',')]
    state: Vec<TaskState>,
    /// Only tasks that have failed or were killed
    #[arg(long, conflicts_with = "state")]
    failed: bool,
    /// Only the first N of those that match
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(arguments: Arguments, cluster: &Cluster) -> Result<()> {
    let Arguments { id, state, failed, limit, format } = arguments;
    let states =
        if failed { [TaskState::Failed, TaskState::Killed].into() } else { BTreeSet::from_iter(state) };
    let mut pages = cluster.task_pages(id, states, limit);
    let mut counts = BTreeMap::<TaskState, usize>::new();
    let mut kept_since = None;
    let mut is_complete = true;
    while let Some(page) = pages.next_page().await? {
        kept_since = kept_since.max(page.kept_since);
        is_complete &= page.is_complete;
        if page.tasks.is_empty() {
            continue;
        }
        let text = if format.json { json_items(&page.tasks, counts.is_empty())? } else { table(&page.tasks) };
        match output::stream(text.as_bytes()) {
            Err(error) if error.is::<output::Closed>() => return Ok(()),
            printed => printed?,
        }
        for task in &page.tasks {
            *counts.entry(task.state).or_default() += 1;
        }
    }
    match (format.json, counts.is_empty()) {
        (true, true) => output::print("[]")?,
        (true, false) => output::print("\n]")?,
        (false, true) => output::print(table(&[]).trim_end())?,
        (false, false) if counts.values().sum::<usize>() > MAX_ROWS_WITHOUT_COUNTS => {
            let counts = Vec::from_iter(counts.iter().map(|(state, count)| format!("{count} {state}")));
            output::note(counts.join(", "));
        }
        (false, false) => {}
    }
    if let Some(time) = kept_since {
        output::note(format_args!("Runs that ended before {} may no longer be kept.", units::date(time)));
    }
    if !is_complete {
        output::warn(client::history::INCOMPLETE);
    }
    Ok(())
}

/// A part of a JSON array, with one task on each line.
fn json_items(tasks: &[TaskRow], is_first: bool) -> Result<String> {
    let items = tasks.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    let start = if is_first { '[' } else { ',' };
    Ok(output::escape_json(&format!("{start}\n  {}", items.join(",\n  "))))
}

fn table(tasks: &[TaskRow]) -> String {
    fn cell(value: Option<impl Display>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    let mut table = Table::new([
        "TASK",
        "STATE",
        "EXIT",
        "RUNS",
        "TIME",
        "PEAK",
        "MEMORY",
        "VCORES",
        "TYPE",
        "NODE",
        "CONTAINER",
        "REASON",
    ]);
    for task in tasks {
        let wait = task.waits_for.as_ref().map(|pending| format!("Waits for {pending}"));
        table.row([
            &task.task,
            &task.state,
            &cell(task.exit_code),
            &task.runs,
            &cell(task.duration_ms.map(|ms| units::time(Duration::from_millis(ms)))),
            &cell(task.peak_memory_mb.map(units::size)),
            &cell(task.memory_mb.map(units::size)),
            &cell(task.vcores),
            &cell(task.execution_type),
            &cell(task.node.as_ref()),
            &cell(task.container),
            &cell(wait.as_ref().or(task.reason.as_ref())),
        ]);
    }
    format!("{table}\n")
}
