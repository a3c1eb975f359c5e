//! `heddle queue check`: shows the queues that a file would give, or why the file would be refused.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use client::{Cluster, Unavailable};
use model::records::{ApplicationEffect, QueuePreview, Resources};
use scheduler::queues::{Problem, QueueSource, QueueTree};
use serde_json::json;

use super::file::{QueueFile, site_of};
use super::shares::ShareTable;
use super::size::ClusterSize;
use super::source_in_force;
use crate::connect;
use crate::output::{self, Format, Table};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A capacity-scheduler.xml
    file: PathBuf,
    /// Check the file without a cluster, and calculate the shares for a cluster of this size
    #[arg(long, value_name = "memory=SIZE,vcores=N", value_parser = ClusterSize::parse)]
    cluster_size: Option<ClusterSize>,
    #[command(flatten)]
    format: Format,
}

#[derive(Default)]
pub(super) struct CheckResult {
    /// `None` for a refused file.
    tree: Option<QueueTree>,
    sizes: BTreeMap<String, Resources>,
    errors: Vec<String>,
    warnings: Vec<String>,
    /// `None` if no cluster was asked.
    changes: Option<Vec<ApplicationEffect>>,
}

pub(super) async fn run(arguments: Arguments, conf: Option<&Path>) -> Result<()> {
    let Arguments { file, cluster_size, format } = arguments;
    let cluster = if cluster_size.is_some() { None } else { connect::find_running(conf).await? };
    let site = cluster.as_ref().map_or_else(|| site_of(&file, conf), |cluster| Some(cluster.dir.clone()));
    let result = match (QueueFile::read(&file, site.as_deref()), cluster) {
        (Err(problem), _) => CheckResult { errors: texts(&[problem]), ..CheckResult::default() },
        (Ok(proposed), None) => offline(&proposed, cluster_size)?,
        (Ok(proposed), Some(cluster)) => live(proposed, &cluster)
            .await
            .context("cannot ask the cluster; with --cluster-size, the file is checked without one")?,
    };
    result.print(file.display(), format)?;
    if result.is_accepted() { Ok(()) } else { Err(output::Reported.into()) }
}

fn offline(proposed: &QueueFile, size: Option<ClusterSize>) -> Result<CheckResult> {
    let mut result = CheckResult::of(&proposed.source, &proposed.warnings);
    match (&result.tree, size) {
        (Some(tree), Some(size)) => {
            result.sizes.insert(String::new(), size.resources(&tree.settings().resource_types)?);
        }
        (Some(_), None) => {
            output::note("No cluster is running. For amounts, give one's size with --cluster-size.")
        }
        (None, _) => {}
    }
    Ok(result)
}

async fn live(proposed: QueueFile, cluster: &Cluster) -> Result<CheckResult> {
    let in_force = source_in_force(cluster).await?;
    let proposed = proposed.for_cluster(&in_force);
    CheckResult::on_cluster(&proposed.source, proposed.warnings, &in_force, cluster).await
}

fn changes_text(changes: &[ApplicationEffect]) -> String {
    if changes.is_empty() {
        return "Nothing changes for any running application.".to_owned();
    }
    let mut table = Table::new(["APPLICATION", "QUEUE", "CHANGE"]);
    for effect in changes {
        for change in &effect.changes {
            table.row([&effect.id, &effect.queue, change]);
        }
    }
    table.to_string()
}

fn texts(problems: &[Problem]) -> Vec<String> {
    problems.iter().map(Problem::to_string).collect()
}

impl CheckResult {
    fn of(proposed: &QueueSource, file_warnings: &[String]) -> Self {
        let mut mistakes = Vec::new();
        let parsed = QueueTree::parse_with_misspellings(proposed, &mut mistakes);
        let mut warnings = texts(parsed.as_ref().map_or(&mistakes, |tree| tree.warnings()));
        warnings.extend_from_slice(file_warnings);
        match parsed {
            Ok(tree) => Self { tree: Some(tree), warnings, ..Self::default() },
            Err(problems) => Self { errors: texts(&problems), warnings, ..Self::default() },
        }
    }

    pub(super) async fn on_cluster(
        proposed: &QueueSource,
        file_warnings: Vec<String>,
        in_force: &QueueSource,
        cluster: &Cluster,
    ) -> Result<Self> {
        let mut result = Self::of(proposed, &file_warnings);
        if result.tree.is_none() {
            return Ok(result);
        }
        match cluster.request::<QueuePreview>("POST", "/api/v1/queues/check", Some(proposed)).await {
            Ok(preview) => {
                // Applying the file to the queues in force shows which queues would stay stopped.
                let refreshed = QueueTree::restore(in_force).refresh(proposed, |_| false);
                result.tree = refreshed.ok().or(result.tree);
                result.sizes = cluster.queues().await?.cluster_size;
                result.warnings = [preview.warnings, file_warnings].concat();
                result.changes = Some(preview.applications);
            }
            Err(error) if error.is::<Unavailable>() => return Err(error),
            Err(refusal) => {
                result.tree = None;
                result.errors = refusal.to_string().lines().map(str::to_owned).collect();
            }
        }
        Ok(result)
    }

    pub(super) fn is_accepted(&self) -> bool {
        self.tree.is_some()
    }

    /// A file may have keys that only Hadoop reads, but a key on the command line is meant to do something.
    pub(super) fn refuse_keys_without_effect<'a>(&mut self, keys: impl Iterator<Item = &'a str>) {
        let Some(tree) = &self.tree else { return };
        self.errors.extend(keys.filter_map(|key| tree.why_unread(key)).map(Problem::to_string));
        self.warnings.retain(|warning| !self.errors.contains(warning));
        self.tree.take_if(|_| !self.errors.is_empty());
    }

    pub(super) fn print(&self, subject: impl Display, format: Format) -> Result<()> {
        let shares = self.tree.as_ref().map(|tree| ShareTable::new(tree, &self.sizes));
        if format.json {
            let mut fields = json!({ "accepted": shares.is_some(), "warnings": self.warnings });
            match &shares {
                Some(shares) => fields["queues"] = shares.to_json(),
                None => fields["reason"] = self.errors.join("\n").into(),
            }
            if let Some(changes) = &self.changes {
                fields["changes"] = json!(changes);
            }
            output::print_json(&fields)?;
        } else if let Some(shares) = &shares {
            let changes = self.changes.as_deref().map(|changes| format!("\n\n{}", changes_text(changes)));
            output::print(shares.to_text() + &changes.unwrap_or_default())?;
        }
        output::warn_all(&self.warnings);
        if !format.json {
            let result = if shares.is_some() { "is valid." } else { "would be refused:" };
            output::note(format_args!("{subject} {result}"));
        }
        for error in &self.errors {
            output::error(format_args!("{error}"));
        }
        Ok(())
    }
}
