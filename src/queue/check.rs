//! `heddle queue check`: what a file would give, and why it would be refused. It changes nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use client::{Cluster, Unavailable};
use model::records::{ApplicationEffect, Resources};
use scheduler::queues::{Problem, QueueTree};
use serde_json::json;

use super::api;
use super::draft::{Draft, site_of};
use super::outline::Outline;
use super::size::ClusterSize;
use crate::connect;
use crate::output::{self, Format, Table};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A capacity-scheduler.xml
    file: PathBuf,
    /// Ask no cluster, and work out the shares of one with this many resources
    #[arg(long, value_name = "memory=SIZE,vcores=N", value_parser = ClusterSize::parse)]
    cluster_size: Option<ClusterSize>,
    #[command(flatten)]
    format: Format,
}

#[derive(Default)]
struct Verdict {
    /// `None` for a refused file.
    tree: Option<QueueTree>,
    sizes: BTreeMap<String, Resources>,
    errors: Vec<String>,
    warnings: Vec<String>,
    /// `None` if no cluster was asked.
    changes: Option<Vec<ApplicationEffect>>,
}

pub(super) async fn run(arguments: Arguments, conf: Option<&Path>) -> Result<ExitCode> {
    let Arguments { file, cluster_size, format } = arguments;
    let cluster = if cluster_size.is_some() { None } else { connect::find_running(conf).await? };
    let site = cluster.as_ref().map_or_else(|| site_of(&file, conf), |cluster| Some(cluster.dir.clone()));
    let verdict = match (Draft::read(&file, site.as_deref()), cluster) {
        (Err(problem), _) => Verdict { errors: texts(&[problem]), ..Verdict::default() },
        (Ok(draft), None) => offline(&draft, cluster_size)?,
        (Ok(draft), Some(cluster)) => live(draft, &cluster)
            .await
            .context("cannot ask the cluster; with --cluster-size, the file is checked without one")?,
    };
    verdict.print(&file, format)?;
    Ok(if verdict.tree.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn offline(draft: &Draft, size: Option<ClusterSize>) -> Result<Verdict> {
    let mut verdict = Verdict::of(draft);
    match (&verdict.tree, size) {
        (Some(tree), Some(size)) => {
            verdict.sizes.insert(String::new(), size.resources(&tree.settings().resource_types)?);
        }
        (Some(_), None) => {
            output::note("No cluster is running. For amounts, give one's size with --cluster-size.")
        }
        (None, _) => {}
    }
    Ok(verdict)
}

async fn live(draft: Draft, cluster: &Cluster) -> Result<Verdict> {
    let in_force = api::source(cluster).await?;
    let draft = draft.for_cluster(&in_force);
    let mut verdict = Verdict::of(&draft);
    if verdict.tree.is_none() {
        return Ok(verdict);
    }
    match api::preview(cluster, &draft.source).await {
        Ok(preview) => {
            // Only a refresh shows which queues stay stopped.
            let refreshed = QueueTree::restore(&in_force).refresh(&draft.source, |_| false);
            verdict.tree = refreshed.ok().or(verdict.tree);
            verdict.sizes = api::queues(cluster).await?.cluster_size;
            verdict.warnings = [preview.warnings, draft.warnings].concat();
            verdict.changes = Some(preview.applications);
        }
        Err(error) if error.is::<Unavailable>() => return Err(error),
        Err(refusal) => {
            verdict.tree = None;
            verdict.errors = refusal.to_string().lines().map(str::to_owned).collect();
        }
    }
    Ok(verdict)
}

fn changes_text(changes: &[ApplicationEffect]) -> String {
    if changes.is_empty() {
        return "Nothing changes for any running application.".to_owned();
    }
    let mut table = Table::new(["APPLICATION", "QUEUE", "CHANGE"]);
    for effect in changes {
        effect.changes.iter().for_each(|change| table.row([&effect.id, &effect.queue, change]));
    }
    table.to_string()
}

fn texts(problems: &[Problem]) -> Vec<String> {
    problems.iter().map(Problem::to_string).collect()
}

impl Verdict {
    fn of(draft: &Draft) -> Self {
        let mut slips = Vec::new();
        let parsed = QueueTree::parse_noting_slips(&draft.source, &mut slips);
        let warnings =
            [texts(parsed.as_ref().map_or(&slips, |tree| tree.warnings())), draft.warnings.clone()].concat();
        match parsed {
            Ok(tree) => Self { tree: Some(tree), warnings, ..Self::default() },
            Err(problems) => Self { errors: texts(&problems), warnings, ..Self::default() },
        }
    }

    fn print(&self, file: &Path, format: Format) -> Result<()> {
        let outline = self.tree.as_ref().map(|tree| Outline::new(tree, &self.sizes));
        if format.json {
            let mut fields = json!({ "accepted": outline.is_some(), "warnings": self.warnings });
            match &outline {
                Some(outline) => fields["queues"] = outline.to_json(),
                None => fields["reason"] = self.errors.join("\n").into(),
            }
            if let Some(changes) = &self.changes {
                fields["changes"] = json!(changes);
            }
            output::print_json(&fields)?;
        } else if let Some(outline) = &outline {
            let changes = self.changes.as_deref().map(|changes| format!("\n\n{}", changes_text(changes)));
            output::print(outline.to_text() + &changes.unwrap_or_default())?;
        }
        self.warnings.iter().for_each(output::warn);
        if !format.json {
            let verdict = if outline.is_some() { "is valid." } else { "would be refused:" };
            output::note(format_args!("{} {verdict}", file.display()));
        }
        self.errors.iter().for_each(|error| output::note(format_args!("error: {error}")));
        Ok(())
    }
}
