//! `heddle app`: any application on the cluster, whichever client submitted it.

mod history;
mod view;
mod wait;
mod why;

use std::time::Duration;

use anyhow::{Result, bail};
use client::{Cluster, Unavailable};
use model::calls::{
    GetApplicationReport, GetApplications, GetAttempts, GetContainers, MoveApplication, UpdatePriority,
};
use model::records::{
    ApplicationId, ApplicationReport, ApplicationState, FinalStatus, Timestamp, wall_clock,
};
use serde_json::Value;

use crate::output::{self, Format};
use crate::{logs, results, run, units};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List applications, the newest last
    #[command(after_help = "Example:\n  heddle app list --state accepted,running --queue etl --since 2h")]
    List {
        #[command(flatten)]
        filters: Filters,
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

#[derive(clap::Args)]
pub(crate) struct Filters {
    /// Only applications in these states; failed and killed also match one that finished with that outcome
    #[arg(long, value_delimiter = ',')]
    state: Vec<ApplicationState>,
    /// Only applications in or below these queues
    #[arg(long, value_delimiter = ',')]
    queue: Vec<String>,
    /// Only these users' applications
    #[arg(long, value_delimiter = ',')]
    user: Vec<String>,
    /// Only applications of these types, such as spark
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    kind: Vec<String>,
    /// Only applications with one of these tags
    #[arg(long, value_delimiter = ',')]
    tag: Vec<String>,
    /// Only applications with exactly this name
    #[arg(long)]
    name: Option<String>,
    /// Only applications that ended with one of these outcomes, such as failed
    #[arg(long, visible_alias = "final-status", value_delimiter = ',')]
    outcome: Vec<FinalStatus>,
    /// Only applications submitted within this time, such as 90s or 2h
    #[arg(long, value_name = "TIME", value_parser = units::parse_time)]
    since: Option<Duration>,
    /// Only the newest N of those that match
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

pub(crate) async fn run(command: Command, cluster: &Cluster) -> Result<()> {
    match command {
        Command::List { filters, format } => list(cluster, filters, format).await,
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

async fn list(cluster: &Cluster, filters: Filters, format: Format) -> Result<()> {
    let Filters { state, queue, user, kind, tag, name, outcome, since, limit } = filters;
    let ago =
        |span: Duration| wall_clock().saturating_sub(span.as_millis().try_into().unwrap_or(Timestamp::MAX));
    // An application whose master reports a failure has the state FINISHED.
    let may_be_finished = state.iter().any(|state| outcome_named_like(*state).is_some());
    let request = GetApplications {
        states: state.iter().copied().chain(may_be_finished.then_some(ApplicationState::Finished)).collect(),
        queues: queue.into_iter().collect(),
        users: user.into_iter().collect(),
        kinds: kind.into_iter().collect(),
        tags: tag.into_iter().collect(),
        name,
        started: since.map(|span| ago(span).max(0)..=Timestamp::MAX),
        ..GetApplications::default()
    };
    let mut applications = cluster.applications(request).await?;
    applications
        .retain(|application| state.is_empty() || state.iter().any(|state| is_in(application, *state)));
    applications.retain(|application| outcome.is_empty() || outcome.contains(&application.final_status));
    applications.sort_by_key(|application| (application.started, application.id));
    applications.drain(..limit.map_or(0, |limit| applications.len().saturating_sub(limit)));
    if format.json {
        output::print_json(&applications.iter().map(view::to_json).collect::<Value>())
    } else {
        output::print(view::table(&applications))
    }
}

fn is_in(application: &ApplicationReport, state: ApplicationState) -> bool {
    application.state == state || outcome_named_like(state) == Some(application.final_status)
}

fn outcome_named_like(state: ApplicationState) -> Option<FinalStatus> {
    match state {
        ApplicationState::Failed => Some(FinalStatus::Failed),
        ApplicationState::Killed => Some(FinalStatus::Killed),
        _ => None,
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
                output::note(format_args!("error: {error:#}"));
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
