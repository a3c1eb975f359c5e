//! `heddle app history`: an application's steps, each with its cause.

use anyhow::Result;
use client::Cluster;
use model::records::{ApplicationId, History, HistoryStep};
use serde_json::json;

use crate::output::{self, Format, Table};
use crate::units;

pub(super) async fn run(cluster: &Cluster, id: ApplicationId, format: Format) -> Result<()> {
    let History { steps, omitted } = cluster.get(&format!("/api/v1/apps/{id}/history")).await?;
    if format.json {
        return output::print_json(&json!({ "id": id, "steps": steps, "omitted": omitted }));
    }
    let submitted = steps.first().map_or(0, |first| first.at);
    let mut table = Table::new(["TIME", "AFTER", "ATTEMPT", "STEP", "CAUSE"]);
    for HistoryStep { at, step, attempt, cause } in &steps {
        let attempt = if *attempt > 0 { attempt.to_string() } else { String::new() };
        let cause = cause.split_whitespace().collect::<Vec<_>>().join(" ");
        table.row([&units::date(*at), &units::time_between(submitted, *at), &attempt, step, &cause]);
    }
    output::print(table)?;
    if omitted > 0 {
        output::note(format_args!("Left out: {}.", units::count(omitted, "older step")));
    }
    Ok(())
}
