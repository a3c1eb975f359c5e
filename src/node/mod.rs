//! `heddle node`: the machines that run containers.

mod drain;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use client::Cluster;
use config::{Scheme, nearest};
use model::calls::{AddLabels, GetLabels, ReplaceLabels};
use model::records::{NodeId, NodeLabel, NodeReport, NodeState};
use serde_json::{Value, json};

use crate::output::{self, Format, Table};
use crate::units;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the nodes, with their state and use
    #[command(after_help = "Example:\n  heddle node list --state running,unhealthy")]
    List {
        /// Only nodes in these states
        #[arg(long, value_delimiter = ',')]
        state: Vec<NodeState>,
        #[command(flatten)]
        format: Format,
    },

    /// Show one node
    #[command(after_help = "Example:\n  heddle node show worker1:45454")]
    Show {
        /// HOST:PORT, or a host that has only one node
        node: String,
        #[command(flatten)]
        format: Format,
    },

    /// Move a node to a partition, which is created if it is new
    #[command(
        after_help = "Examples:\n  heddle node label worker1:45454 gpu\n  heddle node label worker1 --remove"
    )]
    Label {
        /// HOST:PORT, or a host for all of its nodes
        node: String,
        /// The partition's name
        #[arg(required_unless_present = "remove")]
        label: Option<String>,
        /// Create the partition as non-exclusive: it lends idle room to asks that name no label
        #[arg(long)]
        shared: bool,
        /// Move the node back to the default partition
        #[arg(long, conflicts_with_all = ["label", "shared"])]
        remove: bool,
    },

    /// Give a node no new containers, and take it out of the cluster once its applications have ended
    #[command(after_help = "Example:\n  heddle node drain worker1 --timeout 30m --wait")]
    Drain {
        /// HOST:PORT, or a host for all of its nodes
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<String>,
        #[command(flatten)]
        options: drain::Options,
    },

    /// Let a draining or drained node take containers again
    #[command(after_help = "Example:\n  heddle node resume worker1")]
    Resume {
        /// HOST:PORT, or a host for all of its nodes
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<String>,
    },
}

pub(crate) async fn run(command: Command, cluster: &Cluster) -> Result<()> {
    let scheme = cluster.web.scheme;
    let mut nodes = cluster.nodes().await?;
    match command {
        Command::List { state, format } => {
            nodes.retain(|node| state.is_empty() || state.contains(&node.state));
            if format.json {
                output::print_json(&nodes.iter().map(|node| to_json(node, scheme)).collect::<Value>())
            } else {
                output::print(table(&nodes))
            }
        }
        Command::Show { node, format } => match named(&nodes, &node)?[..] {
            [node] => format.print(to_json(node, scheme), details(node, scheme)),
            ref several => bail!("{node} has several nodes; name one of {}", ids(several)),
        },
        Command::Label { node, label, shared, .. } => {
            let label = label.as_deref().filter(|name| !name.is_empty());
            relabel(cluster, &named(&nodes, &node)?, label, shared).await
        }
        Command::Drain { nodes: names, options } => {
            drain::drain(cluster, &all_named(&nodes, &names)?, &options).await
        }
        Command::Resume { nodes: names } => drain::resume(cluster, &all_named(&nodes, &names)?).await,
    }
}

/// The node with this id, or those on this host.
fn named<'a>(nodes: &'a [NodeReport], name: &str) -> Result<Vec<&'a NodeReport>> {
    let is_named =
        |id: &NodeId| id.host.eq_ignore_ascii_case(name) || id.to_string().eq_ignore_ascii_case(name);
    let found: Vec<_> = nodes.iter().filter(|node| is_named(&node.id)).collect();
    if found.is_empty() {
        let guess = nearest(name, nodes.iter().map(|node| node.id.to_string()));
        let guess = guess.map(|id| format!(" (the nearest is {id})")).unwrap_or_default();
        bail!("the cluster has no node `{name}`{guess}; `heddle node list` shows them all");
    }
    Ok(found)
}

fn all_named<'a>(nodes: &'a [NodeReport], names: &[String]) -> Result<Vec<&'a NodeReport>> {
    Ok(names.iter().map(|name| named(nodes, name)).collect::<Result<Vec<_>>>()?.concat())
}

fn ids(nodes: &[&NodeReport]) -> String {
    nodes.iter().map(|node| node.id.to_string()).collect::<Vec<_>>().join(", ")
}

async fn relabel(cluster: &Cluster, nodes: &[&NodeReport], label: Option<&str>, shared: bool) -> Result<()> {
    if let Some(name) = label {
        match cluster.call(&GetLabels {}).await?.iter().find(|known| known.name == name) {
            Some(known) if shared && known.exclusive => {
                bail!("partition {name} exists and is exclusive; leave out --shared, or choose another name")
            }
            Some(_) => {}
            None => {
                let labels = vec![NodeLabel { name: name.to_owned(), exclusive: !shared }];
                cluster.call(&AddLabels { labels }).await?;
                output::note(format_args!(
                    "Created partition {name}. A queue needs accessible-node-labels.{name}.capacity to use it."
                ));
            }
        }
    }
    let labels: BTreeSet<_> = label.map(str::to_owned).into_iter().collect();
    let changes = nodes.iter().map(|node| (node.id.clone(), labels.clone())).collect();
    cluster.call(&ReplaceLabels { nodes: changes, fail_on_unknown_nodes: true }).await?;
    let partition = label.map_or("the default partition".to_owned(), |name| format!("partition {name}"));
    output::print(format_args!("Moved {} to {partition}.", ids(nodes)))
}

pub(crate) fn to_json(node: &NodeReport, scheme: Scheme) -> Value {
    json!({
        "id": node.id,
        "state": node.state,
        "pid": node.state.is_live().then_some(node.pid),
        "web": format!("{scheme}://{}", node.web),
        "rack": node.rack,
        "labels": node.labels,
        "attributes": node.attributes,
        "drain_timeout_seconds": node.decommissioning_timeout_seconds,
        "containers": node.containers,
        "capacity": node.capacity,
        "used": node.used,
        "utilization": node.utilization,
        "health_report": node.health_report,
        "last_heard": node.last_heard,
        "enforcement": node.enforcement,
    })
}

pub(crate) fn table(nodes: &[NodeReport]) -> Table<7> {
    let mut table = Table::new(["NODE", "STATE", "LABEL", "CONTAINERS", "MEMORY", "VCORES", "PID"]);
    for node @ NodeReport { id, state, used, capacity, .. } in nodes {
        let memory = format!("{} of {}", units::size(used.memory_mb), units::size(capacity.memory_mb));
        let vcores = format!("{} of {}", used.vcores, capacity.vcores);
        table.row([id, state, &label_of(node), &node.containers, &memory, &vcores, &pid_of(node)]);
    }
    table
}

fn details(node: &NodeReport, scheme: Scheme) -> String {
    let in_use = format!("{}, {:.1} cores", units::size(node.utilization.memory_mb), node.utilization.cores);
    let attributes: Vec<_> = node.attributes.iter().map(|(key, value)| format!("{key}={value}")).collect();
    output::fields(&[
        ("Node", &node.id),
        ("State", &node.state),
        ("Health", &node.health_report),
        ("Last heard", &units::date(node.last_heard)),
        ("Label", &label_of(node)),
        ("Attributes", &attributes.join("\n")),
        ("Rack", &node.rack),
        ("Containers", &node.containers),
        ("Capacity", &units::resources(&node.capacity)),
        ("Allocated", &units::resources(&node.used)),
        ("In use", &in_use),
        ("Limits", &node.enforcement),
        ("Web", &format!("{scheme}://{}", node.web)),
        ("Agent pid", &pid_of(node)),
    ])
}

fn label_of(node: &NodeReport) -> String {
    Vec::from_iter(node.labels.iter().cloned()).join(",")
}

fn pid_of(node: &NodeReport) -> String {
    if node.state.is_live() { node.pid.to_string() } else { String::new() }
}
