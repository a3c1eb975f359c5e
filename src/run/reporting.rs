//! `--json` and `--quiet`, which suit `heddle run` and `heddle app rerun` to scripts.

use std::path::PathBuf;

use anyhow::{Context, Result};
use client::Cluster;
use model::calls::GetApplicationReport;
use model::records::ApplicationId;

use crate::output;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Reporting {
    /// Print one JSON object about the job, and send the tasks' output to standard error
    #[arg(long)]
    pub(super) json: bool,
    /// Print only the tasks' output, warnings and errors
    #[arg(short, long)]
    pub(super) quiet: bool,
}

impl Reporting {
    /// Prints the result of a command that leaves the application running.
    pub(super) async fn print_submitted(self, cluster: &Cluster, id: ApplicationId) -> Result<()> {
        cluster.wait_until_accepted(id).await?;
        if self.json { print_json(cluster, id, None).await } else { output::print(id) }
    }
}

/// Prints the application as it is now, and the folder in which its results have arrived.
pub(super) async fn print_json(cluster: &Cluster, id: ApplicationId, results: Option<PathBuf>) -> Result<()> {
    let report = cluster.call(&GetApplicationReport { id }).await;
    let report = report.with_context(|| format!("{id} was submitted, but cannot be shown"))?;
    let mut fields = output::application::to_json(&report);
    fields["results"] = results.map(|folder| folder.to_string_lossy().into_owned()).into();
    output::print_json(&fields)
}
