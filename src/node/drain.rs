//! `heddle node drain` and `heddle node resume`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use client::Cluster;
use model::records::{NodeId, NodeReport, NodeState};

use super::ids;
use crate::{output, reservation, units};

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Kill the containers that still run after this long, such as 10m [default: the cluster's setting, or 1h]
    #[arg(long, value_name = "TIME", value_parser = units::parse_time)]
    timeout: Option<Duration>,
    /// Let running containers take as long as they need
    #[arg(long, conflicts_with = "timeout")]
    no_timeout: bool,
    /// Kill running containers at once. This does not count against their jobs' retries
    #[arg(long, visible_alias = "force", conflicts_with_all = ["timeout", "no_timeout"])]
    now: bool,
    /// Return only when the drain is over
    #[arg(long)]
    wait: bool,
}

impl Options {
    fn timeout_seconds(&self) -> Option<i32> {
        match self.timeout {
            _ if self.now => Some(0),
            _ if self.no_timeout => Some(-1),
            timeout => timeout.map(units::whole_seconds),
        }
    }
}

pub(super) async fn drain(cluster: &Cluster, nodes: &[&NodeReport], options: &Options) -> Result<()> {
    let seconds = cluster.drain(id_set(nodes), options.timeout_seconds()).await?;
    reservation::print_shortages(cluster, id_set(nodes)).await?;
    match u64::try_from(seconds) {
        Ok(0) => return output::print(format_args!("Drained {}.", ids(nodes))),
        Ok(seconds) => {
            let limit = units::time(Duration::from_secs(seconds));
            output::print(format_args!("Draining {}. What still runs after {limit} is ended.", ids(nodes)))?;
        }
        Err(_) => output::print(format_args!("Draining {}.", ids(nodes)))?,
    }
    if options.wait {
        while fresh_reports(cluster, nodes).await?.iter().any(|node| node.state == NodeState::Decommissioning)
        {
            tokio::time::sleep(POLL).await;
        }
        print_states(cluster, nodes).await?;
    }
    Ok(())
}

pub(super) async fn resume(cluster: &Cluster, nodes: &[&NodeReport]) -> Result<()> {
    cluster.resume(id_set(nodes)).await?;
    print_states(cluster, nodes).await?;
    for node in fresh_reports(cluster, nodes).await?.iter().filter(|node| !node.state.is_live()) {
        output::note(format_args!("{} takes work as soon as its agent connects.", node.id));
    }
    Ok(())
}

fn id_set(nodes: &[&NodeReport]) -> BTreeSet<NodeId> {
    nodes.iter().map(|node| node.id.clone()).collect()
}

async fn print_states(cluster: &Cluster, nodes: &[&NodeReport]) -> Result<()> {
    for node in fresh_reports(cluster, nodes).await? {
        output::print(format_args!("{} is {}.", node.id, node.state))?;
    }
    Ok(())
}

async fn fresh_reports(cluster: &Cluster, nodes: &[&NodeReport]) -> Result<Vec<NodeReport>> {
    let mut fresh = cluster.nodes().await?;
    fresh.retain(|report| nodes.iter().any(|node| node.id == report.id));
    Ok(fresh)
}
