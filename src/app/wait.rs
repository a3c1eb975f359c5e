//! `heddle app wait`.

use std::time::Duration;

use anyhow::{Result, bail};
use client::{Cluster, Unavailable};
use model::calls::GetApplicationReport;
use model::records::{ApplicationId, ApplicationReport, FinalStatus};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::view;
use crate::output::{self, Format};
use crate::units;

const FIRST_POLL: Duration = Duration::from_millis(10);
const SLOWEST_POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The applications' ids. With several, --json prints an array
    #[arg(required = true, value_name = "ID")]
    ids: Vec<ApplicationId>,
    /// Give up after this long, such as 90s or 5m; the applications run on
    #[arg(long, value_name = "TIME", value_parser = units::parse_time)]
    timeout: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(
    cluster: &Cluster,
    Arguments { ids, timeout: limit, format }: Arguments,
) -> Result<()> {
    // A wrong id is refused before any waiting.
    let mut applications = Vec::new();
    for id in ids {
        applications.push(cluster.call(&GetApplicationReport { id }).await?);
    }
    let limit = limit.unwrap_or(Duration::MAX);
    match timeout(limit, follow_to_the_end(cluster, &mut applications)).await {
        Ok(ending) => ending?,
        Err(_) => {
            let unfinished = applications.iter().filter(|application| !application.state.has_ended());
            let line = |ApplicationReport { id, state, .. }: &ApplicationReport| {
                format!("{id} is still {state} after {}, and was left running", units::time(limit))
            };
            bail!(Vec::from_iter(unfinished.map(line)).join("\n"));
        }
    }
    let json = match &applications[..] {
        [application] => view::to_json(application),
        several => Value::from_iter(several.iter().map(view::to_json)),
    };
    let lines =
        applications.iter().map(|application| format!("{} {}", application.id, application.final_status));
    format.print(json, Vec::from_iter(lines).join("\n"))?;
    let failed = applications.iter().filter(|application| application.final_status != FinalStatus::Succeeded);
    let mut outcome = Ok(());
    for ApplicationReport { id, diagnostics, .. } in failed {
        match diagnostics.trim() {
            "" => {
                output::error(format_args!("{id} did not succeed; `heddle app logs {id}` shows its output"))
            }
            diagnostics => output::error(format_args!("{id} did not succeed.\n{diagnostics}")),
        }
        outcome = Err(output::Reported.into());
    }
    outcome
}

/// Keeps waiting through any outage of the cluster, because the applications survive one too.
async fn follow_to_the_end(cluster: &Cluster, applications: &mut [ApplicationReport]) -> Result<()> {
    let mut pause = FIRST_POLL;
    let mut is_outage = false;
    while applications.iter().any(|application| !application.state.has_ended()) {
        sleep(pause).await;
        pause = SLOWEST_POLL.min(pause * 2);
        for application in applications.iter_mut().filter(|application| !application.state.has_ended()) {
            match cluster.call(&GetApplicationReport { id: application.id }).await {
                Ok(report) => {
                    *application = report;
                    is_outage = false;
                }
                Err(error) if !error.is::<Unavailable>() => return Err(error),
                Err(_) if is_outage => {}
                Err(error) => {
                    output::warn(format_args!("{error}\nStill waiting."));
                    is_outage = true;
                }
            }
        }
    }
    Ok(())
}
