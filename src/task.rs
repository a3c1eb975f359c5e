//! `heddle task`: the tasks of a `heddle run` job, through its AM.

use std::time::Duration;

use am_client::job::control::{TaskChange, TaskOrder};
use anyhow::{Context, Result, bail};
use client::Cluster;
use model::records::{ApplicationId, Resources};
use tokio::time::timeout;

use crate::{output, session, task_list, units};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List a job's tasks, each with its last run
    List(task_list::Arguments),

    /// Run a command inside a running task
    Exec(session::ExecArguments),

    /// End a running or waiting task. It is not retried, and counts as failed
    #[command(after_help = "Example:\n  heddle task kill application_1700000000000_0001 3")]
    Kill {
        /// The job's application id
        id: ApplicationId,
        /// The task's index, from 0
        task: u32,
    },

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
        Command::List(arguments) => task_list::run(arguments, cluster).await,
        Command::Exec(arguments) => session::exec(cluster, arguments).await,
        Command::Kill { id, task } => {
            let state = if cluster.kill_task(id, task).await? { "was killed" } else { "is being stopped" };
            output::print(format_args!("Task {task} {state}."))
        }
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
