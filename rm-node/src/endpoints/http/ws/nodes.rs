//! Nodes, as the RM sees them.

use actix_web::HttpRequest;
use actix_web::web::Path;
use model::calls::{GetNodes, NodeSize, ResizeNodes};
use model::records::{NodeId, NodeReport, Resources};
use model::text::shown;
use rest::{Body, Document, Failure, HADOOP_VERSION, Params, Reply, Value, object};

use super::RawReply;
use crate::endpoints::http::caller::HttpCaller;
use crate::service::ShowNode;

pub(super) async fn list(caller: HttpCaller, params: Params, request: HttpRequest) -> RawReply {
    let nodes = caller.call(GetNodes { states: params.list("states")? }).await?;
    let build =
        move || Document::wrapped("nodes", object! { "node": Value::list(nodes.iter().map(describe)) });
    Document::render_in_background(&request, build).await
}

pub(super) async fn show(caller: HttpCaller, id: Path<String>) -> Reply {
    Ok(Document::wrapped("node", describe(&find(&caller, &id).await?)))
}

pub(super) async fn resize(caller: HttpCaller, id: Path<String>, body: Body) -> Reply {
    let body = body.root("resourceOption");
    // Hadoop takes an amount that is left out as 0, which would empty the node.
    let given = body.get("resource")?;
    let _: [i64; 2] = [given.get("memory")?.need()?, given.get("vCores")?.need()?];
    let overcommit_ms = body.get("overCommitTimeout")?.parse::<i32>()?.and_then(|ms| ms.try_into().ok());
    let size = NodeSize { capacity: given.resources()?, overcommit_ms };
    caller.call(ResizeNodes { nodes: [(find(&caller, &id).await?.id, size)].into() }).await?;
    Ok(Document::wrapped("resourceInfo", Value::from(&find(&caller, &id).await?.capacity)))
}

async fn find(caller: &HttpCaller, id: &str) -> Result<NodeReport, Failure> {
    let id: NodeId = rest::parse("node id", id)?;
    let node = caller.call(ShowNode { id: id.clone() }).await?;
    node.ok_or_else(|| Failure::not_found(format!("The node {} is not found", shown(&id.to_string()))))
}

fn describe(node: &NodeReport) -> Value {
    let available = match node.state.is_live() {
        true => node.capacity.minus(&node.used).map(|amount| amount.max(0)),
        false => Resources::ZERO,
    };
    let attributes = node.attributes.iter().map(|(key, value)| {
        object! { "prefix": &key.prefix, "name": &key.name, "type": "STRING", "value": value }
    });
    let percent = |used: f32, whole: i64| if whole > 0 { 100.0 * used / whole as f32 } else { 0.0 };
    object! {
        "rack": &node.rack,
        "state": node.state.name(),
        "id": Value::text(&node.id),
        "nodeHostName": &*node.id.host,
        "nodeHTTPAddress": if node.state.is_live() { &node.web } else { "" },
        "lastHealthUpdate": node.last_heard,
        "version": HADOOP_VERSION,
        "healthReport": &node.health_report,
        "numContainers": node.containers,
        "usedMemoryMB": node.used.memory_mb,
        "availMemoryMB": available.memory_mb,
        "usedVirtualCores": node.used.vcores,
        "availableVirtualCores": available.vcores,
        "memUtilization": percent(node.utilization.memory_mb as f32, node.capacity.memory_mb),
        "cpuUtilization": percent(node.utilization.cores, node.capacity.vcores),
        "nodeLabels": Value::list(&node.labels),
        "resourceUtilization": object! {
            "aggregatedContainersPhysicalMemoryMB": node.utilization.memory_mb,
            "containersCPUUsage": node.utilization.cores,
        },
        "nodeAttributesInfo": object! { "nodeAttributeInfo": Value::list(attributes) },
        "usedResource": &node.used,
        "availableResource": &available,
        "totalResource": &node.capacity,
    }
}
