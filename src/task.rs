//! `heddle task`: the tasks of a `heddle run` job, through its AM.

use std::time::Duration;

use am_client::job::control::{Listing, RunningTask, TaskChange, TaskOrder};
use anyhow::{Context, Result, bail};
use client::Cluster;
use model::records::{ApplicationId, Resources};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::output::{self, Format, Table};
use crate::{session, units};

/// For a job with more tasks than this, the table shows only the tasks that are running or have failed.
const MAX_FULL_TABLE: u32 = 100;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List a running job's tasks
    #[command(after_help = "Example:\n  heddle task list application_1700000000000_0001")]
    List {
        /// The job's application id
        id: ApplicationId,
        #[command(flatten)]
        format: Format,
    },

    /// Run a command inside a running task
    Exec(session::ExecArguments),

    /// Make a running task guaranteed
    #[command(after_help = "Example:\n  heddle task promote application_1700000000000_0001 3")]
    Promote(Target),

    /// Make a running task opportunistic, which frees its share of the queue
    #[command(after_help = "Example:\n  heddle task demote application_1700000000000_0001 3")]
    Demote(Target),

    /// Change a running task's limits
    #[command(after_help = "Example:\n  heddle task resize application_1700000000000_0001 3 --memory 2g")]
    Resize {
        #[command(flatten)]
        target: Target,
        /// The task's new memory, such as 2g
        #[arg(long, value_name = "SIZE", value_parser = units::parse_size_mb, required_unless_present = "vcores")]
        memory: Option<i64>,
        /// The task's new share of the processors
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
        vcores: Option<i32>,
    },
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The job's application id
    id: ApplicationId,
    /// The task's index, from 0
    task: u32,
    /// How long to wait for the change. If the time runs out, the change is still made when it becomes possible
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = units::parse_time)]
    timeout: Duration,
}

pub(crate) async fn run(command: Command, cluster: &Cluster) -> Result<()> {
    match command {
        Command::List { id, format } => list(&cluster.send_order(id, TaskOrder::List).await?, format),
        Command::Exec(arguments) => session::exec(cluster, arguments).await,
        Command::Promote(target) => change(cluster, target, TaskChange::Promote).await,
        Command::Demote(target) => change(cluster, target, TaskChange::Demote).await,
        Command::Resize { target, memory, vcores } => {
            change(cluster, target, TaskChange::Resize { memory_mb: memory, vcores: vcores.map(i64::from) })
                .await
        }
    }
}

async fn change(cluster: &Cluster, target: Target, change: TaskChange) -> Result<()> {
    let Target { id, task, timeout: limit } = target;
    let show = async |order| {
        cluster.send_order(id, order).await?.running.pop().context("the AM's answer lacks the task")
    };
    let mut running = show(TaskOrder::Change(task, change)).await?;
    let waiting_for_change = async {
        while running.pending.is_some() {
            running = show(TaskOrder::Await(task)).await?;
        }
        anyhow::Ok(())
    };
    timeout(limit, waiting_for_change).await.unwrap_or(Ok(()))?;
    if let Some(pending) = running.pending {
        bail!(
            "task {task} still waits for {pending}, and changes when it can; `heddle app why {id}` says more"
        );
    }
    if let Some(why) = running.refusal {
        bail!("task {task} did not change as asked: {why}");
    }
    let size = units::resources(&Resources::new(running.memory_mb, running.vcores));
    output::print(format_args!("Task {task} is {} with {size}.", running.execution))
}

fn list(listing: &Listing, format: Format) -> Result<()> {
    let indexes = listing.indexes.clone().unwrap_or_else(|| std::iter::once(0..listing.tasks).collect());
    let count = indexes.len();
    let tasks = indexes.ranges().flatten().map(|task| {
        let running = listing.running.binary_search_by_key(&task, |running| running.task).ok();
        let state = match running {
            Some(_) => "RUNNING",
            None if listing.succeeded.contains(task) => "SUCCEEDED",
            None if listing.failed.contains(task) => "FAILED",
            None => "WAITING",
        };
        (task, state, running.map(|index| &listing.running[index]))
    });
    if format.json {
        return output::print_json(&tasks.map(to_json).collect::<Value>());
    }
    let mut table =
        Table::new(["TASK", "STATE", "TYPE", "MEMORY", "VCORES", "TIME", "NODE", "CONTAINER", "WAITS FOR"]);
    for (task, state, running) in tasks {
        match running {
            Some(run) => table.row([
                &task,
                &state,
                &run.execution,
                &units::size(run.memory_mb),
                &run.vcores,
                &units::time(Duration::from_secs(run.seconds)),
                &run.node,
                &run.container,
                &run.pending.as_deref().unwrap_or_default(),
            ]),
            None if count > MAX_FULL_TABLE && !listing.failed.contains(task) => {}
            None => table.row([&task, &state, &"", &"", &"", &"", &"", &"", &""]),
        }
    }
    output::print(table)?;
    if count > MAX_FULL_TABLE {
        let succeeded = listing.succeeded.len();
        let waiting = count.saturating_sub(succeeded + listing.failed.len() + listing.running.len() as u32);
        output::note(format_args!(
            "Not shown, except with --json: {succeeded} succeeded and {waiting} waiting."
        ));
    }
    Ok(())
}

fn to_json((task, state, run): (u32, &str, Option<&RunningTask>)) -> Value {
    let Some(run) = run else { return json!({"task": task, "state": state}) };
    json!({
        "task": task,
        "state": state,
        "execution_type": run.execution,
        "memory_mb": run.memory_mb,
        "vcores": run.vcores,
        "seconds": run.seconds,
        "node": run.node,
        "container": run.container,
        "waits_for": run.pending,
    })
}
