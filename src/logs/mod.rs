//! `heddle app logs`, and the output of `heddle run`. Both come straight from the nodes.
//!
//! ```text
//! relay: reads the reports --starts--> a feed for each node --frames--> printer, by way of pieces
//! ```

mod feed;
mod pieces;
mod printer;
mod relay;

use anyhow::{Result, bail, ensure};
pub(crate) use printer::Style;
use protocol::calls::{GetApplicationReport, GetContainerReport, LogSource};
use protocol::records::{ApplicationId, ContainerId, Refusal};
pub(crate) use relay::Relay;

use crate::cluster::Cluster;
use crate::output::{self, Format};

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
}

impl Selection {
    /// The nodes select by container.
    fn includes(&self, source: &LogSource, file: &str) -> bool {
        self.task.is_none_or(|task| source.task == Some(task))
            && (source.is_master || !self.am)
            && self.file.as_ref().is_none_or(|name| name == file)
    }
}

pub(crate) async fn run(cluster: &Cluster, arguments: Arguments) -> Result<()> {
    let Arguments { id, follow, selection, raw, format } = arguments;
    let container = selection.container;
    if let Some(container) = container.filter(|container| container.application() != id) {
        bail!("{container} belongs to {}, not to {id}", container.application());
    }
    let report = cluster.call(&GetApplicationReport { id }).await?;
    let style = match (format.json, raw) {
        (true, _) => Style::Json,
        (_, true) => Style::Raw,
        _ => Style::Labelled,
    };
    let mut relay = Relay::new(cluster, id, style, selection);
    if follow && !report.state.has_ended() {
        while relay.next_report().await?.is_some_and(|report| !report.state.has_ended()) {
            if let Some(id) = container
                && cluster.call(&GetContainerReport { id }).await.is_err_and(|error| error.is::<Refusal>())
            {
                break;
            }
        }
    } else if report.nodes.is_empty() {
        output::note(format_args!("{id} is {} and has run no container.", report.state));
    } else {
        relay.read_once(&report.nodes).await;
    }
    ensure!(relay.finish().await?, "not every node gave its logs; `heddle node list` shows their states");
    Ok(())
}
