//! `heddle schedule`: the jobs that `heddle run --every` repeats.

use std::time::Duration;

use anyhow::Result;
use client::{Cluster, Unavailable};
use model::pipelines::ScheduleReport;
use model::records::ApplicationId;
use serde_json::json;

use crate::output::{self, Format, Table};
use crate::units;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the schedules, with each one's next run in your local time
    #[command(
        after_help = "`heddle app list --tag ID` lists a schedule's runs.\n\nExample:\n  heddle schedule list --json"
    )]
    List(Format),

    /// End schedules. A run that has begun goes on, which `heddle app kill` would end too
    #[command(after_help = "Example:\n  heddle schedule end application_1700000000000_0001")]
    End {
        /// The ids that `heddle run --every` printed
        #[arg(required = true, value_name = "ID")]
        ids: Vec<ApplicationId>,
        #[command(flatten)]
        format: Format,
    },
}

pub(crate) async fn run(command: Command, cluster: &Cluster) -> Result<()> {
    match command {
        Command::List(format) => list(cluster, format).await,
        Command::End { ids, format } => end_all(cluster, ids, format).await,
    }
}

async fn list(cluster: &Cluster, format: Format) -> Result<()> {
    let schedules = cluster.schedules().await?;
    let mut table = Table::new([
        "ID",
        "USER",
        "EVERY",
        "TIME ZONE",
        "OVERLAP",
        "NEXT RUN",
        "RUNS",
        "MISSED",
        "REFUSED",
        "NAME",
    ]);
    for schedule @ ScheduleReport { id, user, time_zone, runs, missed, refused, name, .. } in &schedules {
        let every = interval(schedule.every_ms);
        let next_run = schedule.next_run.map(units::date).unwrap_or_default();
        table.row([id, user, &every, time_zone, &"wait", &next_run, runs, missed, refused, name]);
    }
    format.print(&schedules, table)?;
    for ScheduleReport { id, refusal, .. } in &schedules {
        output::warn_all(refusal.iter().map(|why| format!("the last run of {id} was refused: {why}")));
    }
    Ok(())
}

/// Says what a schedule that has been accepted will do.
pub(crate) async fn announce(cluster: &Cluster, id: ApplicationId) -> Result<()> {
    let Ok(schedules) = cluster.schedules().await else { return Ok(()) };
    let Some(schedule) = schedules.iter().find(|schedule| schedule.id == id) else {
        output::warn(format_args!("the schedule has already ended; `heddle app show {id}` says why"));
        return Ok(());
    };
    let first = match schedule.next_run {
        Some(_) if schedule.runs > 0 => "now".to_owned(),
        Some(time) => units::date(time),
        None => "when its dependencies have succeeded".to_owned(),
    };
    output::note(format_args!(
        "The job runs every {} from {first}, in the time zone {}. Its runs never overlap.\n\
         `heddle schedule end {id}` ends the schedule.",
        interval(schedule.every_ms),
        schedule.time_zone
    ));
    Ok(())
}

/// An interval as it is typed, in the largest unit that gives a whole number.
fn interval(every_ms: i64) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    match units.into_iter().find(|(unit_ms, _)| every_ms % unit_ms == 0) {
        Some((unit_ms, unit)) => format!("{}{unit}", every_ms / unit_ms),
        None => format!("{}s", Duration::from_millis(every_ms.unsigned_abs()).as_secs_f64()),
    }
}

/// If one schedule cannot be ended, the others still are.
async fn end_all(cluster: &Cluster, ids: Vec<ApplicationId>, format: Format) -> Result<()> {
    let mut ended = Vec::new();
    let mut outcome = Ok(());
    for id in ids {
        match cluster.end_schedule(id).await {
            Ok(()) if format.json => ended.push(id),
            Ok(()) => output::print(format_args!("The schedule {id} has ended."))?,
            Err(error) if error.is::<Unavailable>() => return Err(error),
            Err(error) => {
                output::error(format_args!("{error:#}"));
                outcome = Err(output::Reported.into());
            }
        }
    }
    if format.json {
        output::print_json(&json!({ "ended": ended }))?;
    }
    outcome
}
