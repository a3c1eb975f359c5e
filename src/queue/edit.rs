//! `heddle queue add`, `set` and `remove`: shows what a change gives, and then makes it as one new version.

use std::time::Duration;

use anyhow::{Result, anyhow};
use client::Cluster;
use client::http::Request;
use scheduler::queues::{QueueEdit, QueueTree};
use serde_json::{Map, Value, json};

use super::change::{Change, Setting};
use super::check::CheckResult;
use super::source_in_force;
use crate::output::{self, Format};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Preview {
    /// Only show what the queues would be
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn parse_setting(text: &str) -> Result<Setting, &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.trim().is_empty());
    let (key, value) = pair.ok_or("expected KEY=VALUE, such as capacity=30; KEY= removes the key")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

pub(super) async fn run(
    cluster: &Cluster,
    change: Change,
    Preview { dry_run, format }: Preview,
) -> Result<()> {
    let in_force = source_in_force(cluster).await?;
    let (edit, notes) = change.to_edit(&QueueTree::restore(&in_force)).map_err(|why| anyhow!(why))?;
    let proposed = edit.apply_to(&in_force).map_err(|problem| anyhow!(problem.message))?;
    let mut result = CheckResult::on_cluster(&proposed, Vec::new(), &in_force, cluster).await?;
    result.refuse_keys_without_effect(change.typed_keys(&edit));
    result.print("The change", format)?;
    if !result.is_accepted() {
        return Err(output::Reported.into());
    }
    for note in notes {
        output::note(note);
    }
    if dry_run {
        return Ok(());
    }
    let body = serde_json::to_vec(&scheduler_conf(&edit))?;
    let request = Request::new("PUT", Some(body), TIMEOUT);
    let how_to_check = "`heddle queue list` shows the queues.";
    let reply = cluster.send("/ws/v1/cluster/scheduler-conf", request, Some(how_to_check)).await?;
    let version = &serde_json::from_slice::<Value>(&reply)?["versionID"];
    output::note(format_args!("It is in force, as version {version}. `heddle queue rollback` undoes it."));
    Ok(())
}

/// The body of YARN's route, which edits the queues as they are when it arrives. So no other admin's change is lost.
fn scheduler_conf(QueueEdit { removed, added, updated, global }: &QueueEdit) -> Value {
    let map = |keys: &[Setting]| Map::from_iter(keys.iter().map(|(key, value)| (key.clone(), json!(value))));
    let queues = |queues: &[(String, Vec<Setting>)]| {
        Value::from_iter(queues.iter().map(|(path, keys)| json!({ "queue-name": path, "params": map(keys) })))
    };
    json!({
        "remove-queue": removed,
        "add-queue": queues(added),
        "update-queue": queues(updated),
        "global-updates": map(global),
    })
}
