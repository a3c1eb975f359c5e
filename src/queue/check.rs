//! `heddle queue check`: what a file would give, and why it would be refused. It changes nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use protocol::records::Resources;
use scheduler::queues::{Problem, QueueTree};
use serde_json::json;

use super::draft::{Draft, site_of};
use super::outline::Outline;
use super::size::ClusterSize;
use crate::output::{self, Format};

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
}

pub(super) async fn run(arguments: Arguments, conf: Option<&Path>) -> Result<ExitCode> {
    let Arguments { file, cluster_size, format } = arguments;
    let verdict = offline(&file, site_of(&file, conf).as_deref(), cluster_size.as_ref())?;
    verdict.print(&file, format)?;
    Ok(if verdict.tree.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn offline(file: &Path, site: Option<&Path>, size: Option<&ClusterSize>) -> Result<Verdict> {
    let mut verdict = match Draft::read(file, site) {
        Ok(draft) => Verdict::of(draft),
        Err(problem) => Verdict { errors: texts(&[problem]), ..Verdict::default() },
    };
    if let Some((tree, size)) = verdict.tree.as_ref().zip(size) {
        verdict.sizes.insert(String::new(), size.resources(&tree.settings().resource_types)?);
    }
    Ok(verdict)
}

fn texts(problems: &[Problem]) -> Vec<String> {
    problems.iter().map(Problem::to_string).collect()
}

impl Verdict {
    fn of(Draft { source, warnings }: Draft) -> Self {
        let mut slips = Vec::new();
        let parsed = QueueTree::parse_noting_slips(&source, &mut slips);
        let warnings = [texts(parsed.as_ref().map_or(&slips, |tree| tree.warnings())), warnings].concat();
        match parsed {
            Ok(tree) => Self { tree: Some(tree), warnings, ..Self::default() },
            Err(problems) => Self { errors: texts(&problems), warnings, ..Self::default() },
        }
    }

    fn print(&self, file: &Path, format: Format) -> Result<()> {
        let outline = self.tree.as_ref().map(|tree| Outline::new(tree, &self.sizes));
        match (&outline, format.json) {
            (Some(outline), true) => output::print_json(
                &json!({ "accepted": true, "queues": outline.to_json(), "warnings": self.warnings }),
            )?,
            (None, true) => output::print_json(
                &json!({ "accepted": false, "reason": self.errors.join("\n"), "warnings": self.warnings }),
            )?,
            (Some(outline), false) => output::print(outline.to_text())?,
            (None, false) => {}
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
