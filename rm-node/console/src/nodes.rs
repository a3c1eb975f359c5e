//! The nodes as a heat map and a list, and one node.

use std::collections::BTreeMap;
use std::fmt::Write;

use minijinja::{Value, context};
use model::records::{ApplicationId, AttributeKey, ContainerReport, NodeReport, NodeState, Resources};
use serde::{Deserialize, Serialize};

use crate::templates::{share, value};
use crate::{Frame, PAGE_ROWS, Paging, View};

/// Up to this many nodes, each node gets a link of its own. A larger cluster is drawn as one shape
/// for each shade.
const MAX_TILES: usize = 500;
/// The most lines in the drawing of a large cluster. Each line holds a whole number of pages of the list.
const MAX_LINES: usize = 60;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeFilter {
    /// Words that must each be part of the id, rack or label.
    pub q: String,
    pub state: Option<NodeState>,
    pub heat: UseMeasure,
    pub sort: Order,
    pub page: usize,
}

/// What the shade of a node stands for.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UseMeasure {
    #[default]
    Memory,
    Vcores,
    /// The memory that containers really use.
    Measured,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Rack,
    /// Nodes that are not running come first, and then the busiest.
    #[serde(rename = "heat")]
    Busiest,
}

impl UseMeasure {
    fn percent(self, node: &NodeReport) -> f64 {
        let (part, whole) = match self {
            Self::Memory => (node.used.memory_mb, node.capacity.memory_mb),
            Self::Vcores => (node.used.vcores, node.capacity.vcores),
            Self::Measured => (node.utilization.memory_mb, node.capacity.memory_mb),
        };
        share(part as f64, whole as f64)
    }

    /// A class of the style sheet.
    fn shade(self, node: &NodeReport) -> &'static str {
        const SHADES: [&str; 6] = ["heat0", "heat1", "heat2", "heat3", "heat4", "heat5"];
        match node.state {
            NodeState::Running | NodeState::New => SHADES[(self.percent(node) / 20.0).ceil() as usize],
            NodeState::Unhealthy | NodeState::Lost => "ill",
            NodeState::Decommissioning => "draining",
            NodeState::Decommissioned | NodeState::Rebooted | NodeState::Shutdown => "away",
        }
    }
}

pub struct NodesPage {
    pub filter: NodeFilter,
    pub nodes: Vec<NodeReport>,
}

impl NodesPage {
    fn matching(&self) -> Vec<&NodeReport> {
        let words = self.filter.q.to_lowercase();
        let matches = |node: &&NodeReport| {
            let labels = node.labels.iter().fold(String::new(), |all, label| all + " " + label);
            let text = format!("{} {}{labels}", node.id, node.rack).to_lowercase();
            words.split_whitespace().all(|word| text.contains(word))
        };
        self.nodes.iter().filter(|node| words.is_empty() || matches(node)).collect()
    }
}

impl View for NodesPage {
    const TEMPLATE: &str = "nodes.html";

    fn context(&self, _: &Frame) -> Value {
        let NodeFilter { state, heat, sort, page, .. } = self.filter;
        let mut nodes = self.matching();
        let mut counts = BTreeMap::<_, usize>::new();
        let all = nodes.len();
        for node in &nodes {
            *counts.entry(node.state).or_default() += 1;
        }
        nodes.retain(|node| state.is_none_or(|state| node.state == state));
        nodes.sort_by_cached_key(|node| (natural(&node.rack), natural(&node.id.host), node.id.port));
        if sort == Order::Busiest {
            nodes
                .sort_by_key(|node| (node.state == NodeState::Running, -(heat.percent(node) * 100.0) as i64));
        }
        let paging = Paging::new(page, PAGE_ROWS, nodes.len());
        let tile =
            |node: &&NodeReport| (node.id.to_string(), heat.shade(node), heat.percent(node), node.state);
        context! {
            filter => value(&self.filter),
            all => all,
            counts => value(counts),
            tiles => value((nodes.len() <= MAX_TILES).then(|| Vec::from_iter(nodes.iter().map(tile)))),
            map => (nodes.len() > MAX_TILES).then(|| map(&nodes, heat)),
            rows => value(&nodes[paging.range()]),
            paging => value(paging),
        }
    }
}

/// A key that puts `n9` before `n10`.
fn natural(name: &str) -> (&str, usize, &str) {
    let (stem, rest) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
    (stem, rest.len(), rest)
}

/// A cell for each node, under a link for each page of the list.
fn map(nodes: &[&NodeReport], heat: UseMeasure) -> Value {
    let columns = PAGE_ROWS * nodes.len().div_ceil(PAGE_ROWS * MAX_LINES).max(2);
    let mut shapes = BTreeMap::<_, String>::new();
    for (index, node) in nodes.iter().enumerate() {
        let shape = shapes.entry(heat.shade(node)).or_default();
        let _ = write!(shape, "M{} {}h.85v.85h-.85z", index % columns, index / columns);
    }
    let strip = |(number, page): (usize, &[&NodeReport])| {
        let index = number * PAGE_ROWS;
        let name = |node: Option<&&NodeReport>| node.map(|it| it.id.to_string());
        (index % columns, index / columns, page.len(), name(page.first()), name(page.last()))
    };
    context! {
        columns => columns,
        lines => nodes.len().div_ceil(columns),
        shapes => value(shapes),
        strips => value(Vec::from_iter(nodes.chunks(PAGE_ROWS).enumerate().map(strip))),
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub report: NodeReport,
    /// The node's full size, which the report of a draining node does not give.
    pub capacity: Resources,
    /// An admin has drained it, and can resume it.
    pub is_withdrawn: bool,
    /// How many opportunistic containers wait to start. `queue_limit` is the most that may wait.
    pub queued: u32,
    pub queue_limit: u32,
    /// The containers that the viewer may see, up to a limit.
    pub containers: Vec<NodeContainer>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeContainer {
    pub report: ContainerReport,
    pub application: ApplicationId,
    pub name: String,
    pub user: String,
    pub is_master: bool,
}

impl View for Node {
    const TEMPLATE: &str = "node.html";

    fn context(&self, _: &Frame) -> Value {
        let attribute = |(key, value): (&AttributeKey, &String)| format!("{}={value}", key.name);
        let attributes = Vec::from_iter(self.report.attributes.iter().map(attribute));
        context! { attributes => value(attributes), ..value(self) }
    }
}
