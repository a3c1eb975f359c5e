//! `heddle app list`.

use anyhow::Result;
use client::{Cluster, past};
use model::history::FindApplications;
use model::records::{ApplicationState, FinalStatus, Timestamp};
use serde_json::Value;

use super::view;
use crate::output::{self, Format};
use crate::units;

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
    /// Only applications submitted since then: a time ago such as 2h or 1w, a date, a week such as 2030-W05, or a month
    #[arg(long, value_name = "TIME", value_parser = past::parse)]
    since: Option<Timestamp>,
    /// Only applications submitted before then
    #[arg(long, value_name = "TIME", value_parser = past::parse)]
    until: Option<Timestamp>,
    /// Only the newest N of those that match
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

pub(super) async fn run(cluster: &Cluster, filters: Filters, format: Format) -> Result<()> {
    let Filters { state, queue, user, kind, tag, name, outcome, since, until, limit } = filters;
    past::check_order(since, until)?;
    let search = FindApplications {
        states: state.into_iter().collect(),
        outcomes: outcome.into_iter().collect(),
        queues: queue.into_iter().collect(),
        users: user.into_iter().collect(),
        kinds: kind.into_iter().collect(),
        tags: tag.into_iter().collect(),
        name,
        since,
        until,
        limit,
        after: None,
    };
    let list = cluster.find_applications(search).await?;
    if format.json {
        output::print_json(&list.applications.iter().map(view::to_json).collect::<Value>())?;
    } else {
        output::print(view::table(&list.applications))?;
    }
    if let Some(time) = list.kept_since {
        output::note(format_args!(
            "Some applications that ended before {} are no longer kept.",
            units::date(time)
        ));
    }
    if !list.is_complete {
        output::warn(client::history::INCOMPLETE);
    }
    Ok(())
}
