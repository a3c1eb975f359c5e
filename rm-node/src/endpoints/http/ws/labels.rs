//! Node labels. Hadoop's JSON for these has no outer name and quotes its flags.

use std::collections::{BTreeMap, BTreeSet};

use actix_web::HttpResponse;
use actix_web::web::Path;
use model::calls::{AddLabels, GetLabels, GetLabelsToNodes, GetNodeToLabels, RemoveLabels, ReplaceLabels};
use model::records::{NodeId, NodeLabel};
use rest::{Body, Document, Failure, Params, Reply, Value, object};

use super::RawReply;
use crate::endpoints::http::caller::HttpCaller;

fn describe(label: &NodeLabel) -> Value {
    object! { "name": &label.name, "exclusivity": label.exclusive }.quoted()
}

fn chosen(labels: &[NodeLabel], names: &BTreeSet<String>) -> Value {
    object! { "nodeLabelInfo": Value::list(labels.iter().filter(|label| names.contains(&label.name)).map(describe)) }
}

/// A host alone stands for every node on it.
fn node_id(text: &str) -> Result<NodeId, Failure> {
    if text.contains(':') { rest::parse("node id", text) } else { Ok(NodeId::new(text, 0)) }
}

pub(super) async fn list(caller: HttpCaller) -> Reply {
    let labels = caller.call(GetLabels {}).await?;
    let each = labels.iter().map(describe);
    Ok(Document::bare("nodeLabelsInfo", object! { "nodeLabelInfo": Value::list(each) }))
}

pub(super) async fn of_node(caller: HttpCaller, id: Path<String>) -> Reply {
    let id = node_id(&id)?;
    let (labels, mut nodes) = tokio::try_join!(caller.call(GetLabels {}), caller.call(GetNodeToLabels {}))?;
    Ok(Document::bare("nodeLabelsInfo", chosen(&labels, &nodes.remove(&id).unwrap_or_default())))
}

pub(super) async fn by_node(caller: HttpCaller) -> Reply {
    let (labels, nodes) = tokio::try_join!(caller.call(GetLabels {}), caller.call(GetNodeToLabels {}))?;
    let entries = nodes.iter().map(|(node, names)| (Value::text(node), chosen(&labels, names)));
    Ok(Document::bare("nodeToLabelsInfo", object! { "nodeToLabels": Value::entries(entries) }))
}

pub(super) async fn by_label(caller: HttpCaller, params: Params) -> Reply {
    let wanted = GetLabelsToNodes { labels: params.list("labels")? };
    let (labels, nodes) = tokio::try_join!(caller.call(GetLabels {}), caller.call(wanted))?;
    let entries = labels.iter().filter_map(|label| {
        let nodes = nodes.get(&label.name)?.iter().map(Value::text);
        Some((describe(label), object! { "nodes": Value::list(nodes) }))
    });
    Ok(Document::bare("labelsToNodesInfo", object! { "labelsToNodes": Value::entries(entries) }))
}

pub(super) async fn add(caller: HttpCaller, body: Body) -> RawReply {
    let listed = body.root("nodeLabelsInfo").get("nodeLabelInfo")?;
    let mut labels = Vec::new();
    for label in listed.items() {
        let exclusive = label.get("exclusivity")?.flag()?.unwrap_or(true);
        labels.push(NodeLabel { name: label.get("name")?.need()?, exclusive });
    }
    if labels.is_empty() {
        return Err(listed.invalid("name at least one label"));
    }
    caller.call(AddLabels { labels }).await?;
    Ok(HttpResponse::Ok().finish())
}

pub(super) async fn remove(caller: HttpCaller, params: Params) -> RawReply {
    let names: BTreeSet<String> = params.list("labels")?;
    if names.is_empty() {
        return Err(Failure::bad_request("Name the labels to remove in the parameter labels"));
    }
    caller.call(RemoveLabels { names }).await?;
    Ok(HttpResponse::Ok().finish())
}

pub(super) async fn replace(caller: HttpCaller, body: Body) -> RawReply {
    let listed = body.root("nodeToLabelsName").get("nodeToLabels")?;
    let mut nodes = BTreeMap::new();
    for entry in listed.items() {
        nodes.insert(node_id(&entry.get("nodeId")?.need::<String>()?)?, entry.get("labels")?.texts()?);
    }
    if nodes.is_empty() {
        return Err(listed.invalid("name at least one node"));
    }
    set(&caller, nodes).await
}

/// With no `labels`, the node has none afterwards.
pub(super) async fn replace_on_node(caller: HttpCaller, id: Path<String>, params: Params) -> RawReply {
    set(&caller, [(node_id(&id)?, params.list("labels")?)].into()).await
}

async fn set(caller: &HttpCaller, nodes: BTreeMap<NodeId, BTreeSet<String>>) -> RawReply {
    caller.call(ReplaceLabels { nodes, fail_on_unknown_nodes: false }).await?;
    Ok(HttpResponse::Ok().finish())
}
