//! Prints containers' output, for `heddle app logs` and for `heddle run`.
//!
//! ```text
//! relay: client::logs reads the nodes --> printer --> runs: drops what a rerun repeats --> screen
//! ```
//!
//! If some output cannot be delivered, the command fails and says which.

mod printer;
mod relay;
mod runs;
mod screen;

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use client::Cluster;
use client::logs::Splitting;
use model::calls::{
    GetApplicationReport, GetContainerReport, LogSource, STANDARD_STREAMS, name_before_rolling,
};
use model::records::{ApplicationId, ApplicationReport, ContainerId, Refusal};
pub(crate) use printer::{Delivery, FailureCause};
pub(crate) use relay::Relay;

use crate::output::{self, Format};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    /// The output of `heddle run`. Tasks' standard output and standard error stay apart, as if the tasks ran here, and
    /// the AM's lines are printed as messages from `heddle`.
    Job {
        tasks: u32,
        is_gang: bool,
    },
    /// Every line says where it is from.
    Labelled,
    Raw,
    Json,
}

impl Style {
    fn splitting(self) -> Splitting {
        match self {
            Self::Job { tasks: ..=1, .. } => Splitting::MasterLines,
            Self::Job { .. } | Self::Labelled | Self::Json => Splitting::Lines,
            Self::Raw => Splitting::None,
        }
    }
}

/// What the nodes had for a selection.
#[derive(Default)]
struct Found {
    has_container: bool,
    has_output: bool,
    /// The first few files of the selected containers that were not selected themselves.
    other_files: BTreeSet<String>,
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The application's id
    id: ApplicationId,
    /// Keep printing until the application ends
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    selection: Selection,
    /// Print the files as they are, with no label before each line
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Default, clap::Args)]
pub(crate) struct Selection {
    /// Only this task of a `heddle run` job
    #[arg(long, value_name = "INDEX")]
    task: Option<u32>,
    /// Only this container
    #[arg(long, value_name = "ID")]
    container: Option<ContainerId>,
    /// Only the application master
    #[arg(long, conflicts_with_all = ["task", "container"])]
    am: bool,
    /// Only files of this name, such as stdout
    #[arg(long, value_name = "NAME")]
    file: Option<String>,
    /// Whether `file` also selects the parts that were rolled off it.
    #[arg(skip)]
    has_rolled_parts: bool,
}

impl Selection {
    /// This does not check `container`, because the nodes already filter by it.
    fn includes(&self, source: &LogSource) -> bool {
        self.task.is_none_or(|task| source.task == Some(task)) && (source.is_master || !self.am)
    }

    fn includes_file(&self, file: &str) -> bool {
        let is_part_of = |name: &str| self.has_rolled_parts && name_before_rolling(file) == name;
        self.file.as_ref().is_none_or(|name| name == file || is_part_of(name))
    }

    /// Fails if the selection printed nothing because it names a container or a file that the application lacks.
    fn check_exists(&self, id: ApplicationId, found: &Found) -> Result<()> {
        if !found.has_container {
            if let Some(task) = self.task {
                bail!("{id} has run no task {task}");
            }
            if let Some(container) = self.container {
                bail!("no node holds logs of {container}");
            }
        }
        let Some(file) = &self.file else { return Ok(()) };
        // Every container has the standard streams, even if they are empty, unless it has renamed them.
        let is_renamed = found.other_files.iter().any(|other| name_before_rolling(other) == file);
        if STANDARD_STREAMS.contains(&file.as_str()) && !is_renamed {
            return Ok(());
        }
        let others = Vec::from_iter(found.other_files.iter().map(String::as_str)).join(", ");
        let advice = if others.is_empty() { others } else { format!("; there is output in {others}") };
        bail!("no selected container of {id} has output in a file named {file}{advice}")
    }
}

pub(crate) async fn run(cluster: &Cluster, arguments: Arguments) -> Result<()> {
    let Arguments { id, follow, selection, raw, format } = arguments;
    let selection = Selection { has_rolled_parts: follow, ..selection };
    let container = selection.container;
    if let Some(container) = container.filter(|container| container.application() != id) {
        bail!("{container} belongs to {}, not to {id}", container.application());
    }
    let report = cluster.call(&GetApplicationReport { id }).await?;
    check_nodes(&report)?;
    let style = match (format.json, raw) {
        (true, _) => Style::Json,
        (_, true) => Style::Raw,
        _ => Style::Labelled,
    };
    let mut relay = Relay::new(cluster, id, style, selection.clone());
    let mut has_ended = report.state.has_ended();
    if follow && !has_ended {
        relay.reader.read_forgotten_nodes(&report).await?;
        while let Some(report) = relay.reader.next_report().await? {
            check_nodes(&report)?;
            has_ended = report.state.has_ended();
            if has_ended {
                break;
            }
            if let Some(id) = container
                && cluster.call(&GetContainerReport { id }).await.is_err_and(|error| error.is::<Refusal>())
            {
                break;
            }
        }
    } else if !has_nodes(&report) {
        output::note(format_args!("{id} is {} and has run no container.", report.state));
    } else {
        relay.reader.read_once(&report).await?;
    }
    let Delivery { losses, found, .. } = relay.finish().await?;
    ensure!(losses.is_empty(), "the logs of {id} are not complete:\n{}", losses.join("\n"));
    if !found.has_output {
        // A running container that has printed nothing is not in its node's stream yet.
        if has_ended {
            selection.check_exists(id, &found)?;
        }
        output::note("No output was found.");
    }
    Ok(())
}

fn has_nodes(report: &ApplicationReport) -> bool {
    !report.nodes.is_empty() || report.log_aggregation.forgotten_nodes > 0
}

/// Fails if the report names no nodes although the application has been launched.
fn check_nodes(report: &ApplicationReport) -> Result<()> {
    let id = report.id;
    if report.launched == 0 || has_nodes(report) {
        return Ok(());
    }
    // The report for those who may not view an application names no attempt.
    ensure!(report.attempt.number > 0, "you may not view {id}, and so not read its logs");
    ensure!(
        report.unmanaged || !report.state.has_ended(),
        "{id} was launched, but the managers know of no node that holds its logs"
    );
    Ok(())
}
