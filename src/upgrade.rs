//! `heddle upgrade`: which release each daemon runs, and the step that ends an upgrade.

use std::time::Duration;

use anyhow::Result;
use client::http::{self, Failure, Request};
use client::{Cluster, Survey};
use futures_util::{StreamExt, stream};
use hadoop::security::Role;
use model::calls::{DaemonKind, DaemonVersion, NodeStatus, UpgradeStatus};
use model::records::NodeReport;
use schema::{Format, Version};

use crate::output::{self, Table};

const ROUTE: &str = "/api/v1/upgrade";
const NODE_TIMEOUT: Duration = Duration::from_secs(3);
const NODES_ASKED_AT_ONCE: usize = 64;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show the cluster's format, and the release and formats of each daemon
    #[command(after_help = "Example:\n  heddle upgrade status")]
    Status(output::Format),

    /// Raise the cluster's format once every daemon runs the new release. The old release then cannot come back
    #[command(after_help = "Example:\n  heddle backup before.backup && heddle upgrade finish")]
    Finish,
}

pub(crate) async fn run(command: Command, cluster: &mut Cluster) -> Result<()> {
    let status = read_status(cluster).await?;
    match command {
        Command::Status(format) => {
            format.print(&status, format!("{}\n\n{}", table(&status), summary(&status)))
        }
        Command::Finish => finish(cluster, &status).await,
    }
}

/// The newest format that any daemon knows.
fn newest_format(status: &UpgradeStatus) -> Format {
    Format(status.daemons.iter().filter_map(|daemon| daemon.newest_format).fold(status.format, u8::max))
}

async fn finish(cluster: &mut Cluster, status: &UpgradeStatus) -> Result<()> {
    // If this command is newer than every daemon, their upgrade has not begun, and the check below says so.
    let target = newest_format(status).max(Format::NEWEST);
    if target.0 == status.format {
        return output::print(format_args!(
            "The cluster already has format {target}; there is nothing to finish."
        ));
    }
    status.check_ready_for(target)?;
    cluster.prefer_leader().await;
    let format: u8 = cluster.request("POST", &format!("{ROUTE}/finish"), None::<&()>).await?;
    output::print(format_args!("The upgrade is finished: the cluster has format {format}."))
}

async fn read_status(cluster: &mut Cluster) -> Result<UpgradeStatus> {
    // This waits for a leader, or says why there is none.
    let nodes = cluster.nodes().await?;
    let survey = Survey::take(cluster).await;
    if survey.leader().is_none_or(|leader| leader.version() != Version::first()) {
        cluster.prefer_leader().await;
        return cluster.get(ROUTE).await;
    }
    // A leader of release 0.1.0 does not know which programs the others run, so each is asked.
    let mut daemons = Vec::new();
    for (manager, answer) in survey.answers {
        let version = answer.ok().map(|status| status.version());
        daemons.push(DaemonVersion::new(manager.id, DaemonKind::Manager, version));
    }
    let live = nodes.iter().filter(|node| node.state.is_live());
    let asking = stream::iter(live).map(|node| ask_node(cluster, node)).buffered(NODES_ASKED_AT_ONCE);
    daemons.extend(asking.collect::<Vec<_>>().await);
    Ok(UpgradeStatus { format: Format::FIRST.0, daemons })
}

async fn ask_node(cluster: &Cluster, node: &NodeReport) -> DaemonVersion {
    let target = cluster.web.public_target(Role::Node, &node.web, "/api/v1/status");
    let version = match http::json(target, Request::new("GET", None, NODE_TIMEOUT)).await {
        Ok(NodeStatus { release, newest_format }) => {
            Some(Version { release, newest_format: Format(newest_format) })
        }
        Err(Failure::Refused(_)) => Some(Version::first()),
        Err(_) => None,
    };
    DaemonVersion::new(node.id.to_string(), DaemonKind::Node, version)
}

fn table(status: &UpgradeStatus) -> Table<4> {
    let mut table = Table::new(["DAEMON", "KIND", "RELEASE", "FORMATS"]);
    for DaemonVersion { id, kind, release, newest_format } in &status.daemons {
        let kind = match kind {
            DaemonKind::Manager => "manager",
            DaemonKind::Node => "node",
        };
        let formats = match newest_format.map(Format) {
            None => "unknown".to_owned(),
            Some(Format::FIRST) => Format::FIRST.to_string(),
            Some(newest) => format!("{} to {newest}", Format::FIRST),
        };
        table.row([id, &kind, &release.as_deref().unwrap_or("not in touch"), &formats]);
    }
    table
}

fn summary(status: &UpgradeStatus) -> String {
    let present = status.format;
    let newest = newest_format(status);
    if newest.0 == present {
        return format!("The cluster has format {present}. No upgrade waits to be finished.");
    }
    let next_step = match status.check_ready_for(newest) {
        Ok(()) => format!("Every daemon supports format {newest}. Run `heddle upgrade finish` to raise it."),
        Err(refusal) => refusal.message,
    };
    format!("The cluster has format {present}, so the earlier release can still come back.\n{next_step}")
}
