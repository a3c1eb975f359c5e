//! `heddle app`: any application on the cluster, whichever client submitted it.

mod history;
mod list;
mod view;
mod wait;
mod why;

use anyhow::{Result, bail};
use client::{Cluster, Unavailable};
use model::calls::{GetApplicationReport, GetAttempts, GetContainers, MoveApplication, UpdatePriority};
use model::records::{ApplicationId, ApplicationState};

use crate::output::{self, Format};
use crate::{logs, results, run};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List applications, the newest last
    #[command(after_help = "Example:\n  heddle app list --state accepted,running --queue etl --since 2h")]
    List {
        #[command(flatten)]
        filters: list::Filters,
        #[command(flatten)]
        format: Format,
    },

    /// Show an application with its attempts and running containers
    #[command(after_help = "Example:\n  heddle app show application_1700000000000_0001 --json")]
    Show(Subject),

    /// Say what an application is waiting for, and what would change that
    #[command(after_help = "Example:\n  heddle app why application_1700000000000_0001")]
    Why(Subject),

    /// Show an application's steps so far, each with its cause
    #[command(after_help = "Example:\n  heddle app history application_1700000000000_0001")]
    History(Subject),

    /// Print the output of an application's containers, live or ended
    #[command(after_help = "Example:\n  heddle app logs application_1700000000000_0001 -f --task 3")]
    Logs(logs::Arguments),

    /// Fetch the files that a job's tasks have left, or resume an earlier fetch
    #[command(after_help = "Example:\n  heddle app fetch application_1700000000000_0001 results")]
    Fetch(results::FetchArguments),

    /// Kill applications and their containers
    #[command(
        after_help = "Example:\n  heddle app kill application_1700000000000_0001 --reason 'wrong input'"
    )]
    Kill {
        /// The applications' ids
        #[arg(required = true, value_name = "ID")]
        ids: Vec<ApplicationId>,
        /// A reason to record in the application's diagnostics
        #[arg(long)]
        reason: Option<String>,
    },

    /// Wait for applications to end, and exit 0 only if all succeeded
    #[command(after_help = "Example:\n  heddle app wait \"$(heddle run --detach -- sleep 5)\" --timeout 5m")]
    Wait(wait::Arguments),

    /// Run an ended `heddle run` job again, or only its failed tasks
    Rerun(run::RerunArguments),

    /// Move an application to another queue
    #[command(after_help = "Example:\n  heddle app move application_1700000000000_0001 root.etl")]
    Move {
        /// The application's id
        id: ApplicationId,
        /// A leaf queue's path or short name
        queue: String,
    },

    /// Change an application's priority within its queue
    #[command(after_help = "Example:\n  heddle app priority application_1700000000000_0001 5")]
    Priority {
        /// The application's id
        id: ApplicationId,
        /// The new priority, up to yarn.cluster.max-application-priority. A higher priority is served first
        #[arg(allow_negative_numbers = true)]
        priority: i32,
    },
}

#[derive(clap::Args)]
pub(crate) struct Subject {
    /// The application's id
    id: ApplicationId,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(command: Command, cluster: &Cluster) -> Result<()> {
    match command {
        Command::List { filters, format } => list::run(cluster, filters, format).await,
        Command::Show(Subject { id, format }) => show(cluster, id, format).await,
        Command::Why(Subject { id, format }) => why::run(cluster, id, format).await,
        Command::History(Subject { id, format }) => history::run(cluster, id, format).await,
        Command::Logs(arguments) => logs::run(cluster, arguments).await,
        Command::Fetch(arguments) => results::fetch(cluster, arguments).await,
        Command::Kill { ids, reason } => kill_all(cluster, ids, reason).await,
        Command::Wait(arguments) => wait::run(cluster, arguments).await,
        Command::Rerun(arguments) => run::rerun(cluster, arguments).await,
        Command::Move { id, queue } => {
            cluster.call(&MoveApplication { id, queue }).await?;
            let queue = cluster.call(&GetApplicationReport { id }).await?.queue;
            output::print(format_args!("{id} is now in queue {queue}."))
        }
        Command::Priority { id, priority } => set_priority(cluster, id, priority).await,
    }
}

async fn show(cluster: &Cluster, id: ApplicationId, format: Format) -> Result<()> {
    let application = cluster.call(&GetApplicationReport { id }).await?;
    let attempts = cluster.call(&GetAttempts { id }).await?;
    let containers = match attempts.iter().find(|attempt| !attempt.state.has_ended()) {
        Some(attempt) => cluster.call(&GetContainers { attempt: attempt.id }).await?,
        None => Vec::new(),
    };
    let details = view::Details { application, attempts, containers };
    format.print(details.to_json(), details)
}

/// If the kill of one application is refused, the others are still killed.
async fn kill_all(cluster: &Cluster, ids: Vec<ApplicationId>, reason: Option<String>) -> Result<()> {
    let mut outcome = Ok(());
    for id in ids {
        match cluster.kill(id, reason.clone()).await {
            Ok(ApplicationState::Killed) => output::print(format_args!("Killed {id}."))?,
            Ok(state) => output::print(format_args!("{id} had already ended as {state}."))?,
            Err(error) if error.is::<Unavailable>() => return Err(error),
            Err(error) => {
                output::error(format_args!("{error:#}"));
                outcome = Err(output::Reported.into());
            }
        }
    }
    outcome
}

async fn set_priority(cluster: &Cluster, id: ApplicationId, asked: i32) -> Result<()> {
    let priority = cluster.call(&UpdatePriority { id, priority: asked }).await?;
    let state = cluster.call(&GetApplicationReport { id }).await?.state;
    if state.has_ended() {
        bail!("{id} has ended as {state}, so its priority cannot change");
    }
    if priority < asked {
        output::warn(format_args!("{asked} is above yarn.cluster.max-application-priority"));
    }
    output::print(format_args!("{id} now has priority {priority}."))
}
