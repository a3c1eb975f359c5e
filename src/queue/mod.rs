//! `heddle queue`: the tree of queues, and safe changes to it.

mod change;
mod check;
mod edit;
mod file;
mod shares;
mod size;
mod view;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use client::{Cluster, Unavailable};
use config::Configuration;
use model::api::QueuesChanged;
use scheduler::queues::QueueSource;
use serde_json::Value;

use self::change::{Change, Setting};
use self::edit::Preview;
use self::file::QueueFile;
use crate::connect;
use crate::output::{self, Format};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the queues, with their shares and use
    #[command(after_help = "Example:\n  heddle queue list")]
    List(Format),

    /// Show one queue's limits, use and users
    #[command(after_help = "Example:\n  heddle queue show root.etl.nightly")]
    Show {
        /// A full path, or a last name that only one queue has
        queue: String,
        #[command(flatten)]
        format: Format,
    },

    /// Validate a queue file, and show the shares and limits that it gives and what it would change
    #[command(after_help = "Examples:\n  heddle queue check new.xml\n  \
                            heddle queue check new.xml --cluster-size memory=100g,vcores=100")]
    Check(check::Arguments),

    /// Replace the cluster's queues with those of a file, or change nothing if the file is refused
    #[command(after_help = "Example:\n  heddle queue apply new.xml")]
    Apply {
        /// A capacity-scheduler.xml
        file: PathBuf,
    },

    /// Add a queue. Percentages beside it shrink to make room for its capacity
    #[command(after_help = "Examples:\n  heddle queue add etl capacity=30 maximum-capacity=60\n  \
                            heddle queue add etl.nightly --dry-run")]
    Add {
        /// The queue's name, or PARENT.NAME
        name: String,
        /// Its keys, as for `set`
        #[arg(value_name = "KEY=VALUE", value_parser = edit::parse_setting)]
        settings: Vec<Setting>,
        #[command(flatten)]
        preview: Preview,
    },

    /// Change a queue's keys. Percentages beside it adjust to a new capacity
    #[command(after_help = "Examples:\n  heddle queue set etl state=STOPPED\n  \
                            heddle queue set etl capacity=40 root.default.capacity=35")]
    Set {
        /// A full path, or a last name that only one queue has
        queue: String,
        /// One of its keys, or another queue's as root.QUEUE.KEY. An empty value removes the key
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = edit::parse_setting)]
        settings: Vec<Setting>,
        #[command(flatten)]
        preview: Preview,
    },

    /// Remove a queue that has no applications, and the queues below it
    #[command(after_help = "Example:\n  heddle queue remove etl")]
    Remove {
        /// A full path, or a last name that only one queue has
        queue: String,
        #[command(flatten)]
        preview: Preview,
    },

    /// Return to the queues as they were before the last change
    #[command(after_help = "Example:\n  heddle queue rollback")]
    Rollback,

    /// Print the cluster's queues as a capacity-scheduler.xml
    #[command(after_help = "Example:\n  heddle queue export > new.xml")]
    Export,
}

pub(crate) async fn run(command: Command, conf: Option<&Path>) -> Result<()> {
    let cluster = || connect::find(conf);
    match command {
        Command::Check(arguments) => check::run(arguments, conf).await,
        Command::List(format) => list(&cluster()?, format).await,
        Command::Show { queue, format } => show(&cluster()?, &queue, format).await,
        Command::Apply { file } => apply(&cluster()?, &file).await,
        Command::Add { name, settings, preview } => {
            edit::run(&cluster()?, Change::Add(name, settings), preview).await
        }
        Command::Set { queue, settings, preview } => {
            edit::run(&cluster()?, Change::Set(queue, settings), preview).await
        }
        Command::Remove { queue, preview } => edit::run(&cluster()?, Change::Remove(queue), preview).await,
        Command::Rollback => roll_back(&cluster()?).await,
        Command::Export => export(&cluster()?).await,
    }
}

/// The queue configuration that the cluster uses now.
pub(crate) async fn source_in_force(cluster: &Cluster) -> Result<QueueSource> {
    cluster.get("/api/v1/queues/source").await
}

async fn list(cluster: &Cluster, format: Format) -> Result<()> {
    let queues = cluster.queues().await?.queues;
    format.print(Value::from_iter(queues.iter().map(view::to_json)), view::table(&queues))
}

async fn show(cluster: &Cluster, name: &str, format: Format) -> Result<()> {
    let queues = cluster.queues().await?.queues;
    let queue = view::find(&queues, name)?;
    format.print(view::to_json(queue), view::details(queue))
}

async fn apply(cluster: &Cluster, file: &Path) -> Result<()> {
    let refused = |error: anyhow::Error| match error.is::<Unavailable>() {
        true => error,
        false => anyhow!("{} was refused, and the queues are unchanged:\n{error}", file.display()),
    };
    let proposed = QueueFile::read(file, Some(&cluster.dir)).map_err(|problem| refused(problem.into()))?;
    let proposed = proposed.for_cluster(&source_in_force(cluster).await?);
    output::warn_all(&proposed.warnings);
    let reply = cluster.request("PUT", "/api/v1/queues", Some(&proposed.source)).await;
    let QueuesChanged { version, warnings } = reply.map_err(refused)?;
    output::warn_all(warnings);
    output::print(format_args!("The queues of {} are in force, as version {version}.", file.display()))
}

async fn roll_back(cluster: &Cluster) -> Result<()> {
    let undone = cluster.queues().await?.version;
    // The request names the version to undo, so that a repeat of the request cannot undo a second version.
    let route = format!("/api/v1/queues/rollback?from={undone}");
    let QueuesChanged { version, .. } = cluster.request("POST", &route, None::<&()>).await?;
    output::print(format_args!("The queues from before version {undone} are in force, as version {version}."))
}

async fn export(cluster: &Cluster) -> Result<()> {
    let mut file = Configuration::default();
    let source = source_in_force(cluster).await?;
    for (key, value) in source.iter().filter(|(key, _)| QueueSource::is_queue_key(key)) {
        file.set(key, value);
    }
    output::print(file.to_xml().trim_end())
}

fn partition_name(label: &str) -> String {
    if label.is_empty() { "Default partition".to_owned() } else { format!("Partition {label}") }
}

/// Formats a share and its amount, as in `25% (2 GiB)`.
fn part(fraction: f64, amount: String) -> String {
    format!("{} ({amount})", percent(fraction))
}

/// Formats a fraction, as in `12.5%`. A small fraction gets enough digits not to show as zero.
fn percent(fraction: f64) -> String {
    let decimals = if fraction > 0.0 && fraction < 0.01 {
        2 - (fraction * 100.0).log10().floor().max(-9.0) as i32
    } else {
        2
    };
    let digits = format!("{:.*}", decimals as usize, fraction * 100.0);
    format!("{}%", digits.trim_end_matches('0').trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_share_keeps_its_digits() {
        assert_eq!(
            [0.0, 1.0, 1.0 / 3.0, 0.00005, 0.1].map(percent),
            ["0%", "100%", "33.33%", "0.005%", "10%"]
        );
    }
}
