//! An application's attempts and their containers.
//!
//! Apart from the list of attempts, Hadoop's JSON for these has no outer name and quotes its numbers.

use actix_web::web::Path;
use model::calls::{GetAttemptReport, GetContainerReport, GetContainers};
use model::records::{AttemptId, ContainerId, ContainerReport, ExitStatus, wall_clock};
use rest::{Document, Failure, Reply, Value, object};

use super::application_id;
use crate::endpoints::http::caller::HttpCaller;
use crate::service::{ListAttempts, WithMaster};

pub(super) async fn list(caller: HttpCaller, id: Path<String>) -> Reply {
    let attempts = caller.call(ListAttempts { id: application_id(&id)? }).await?;
    let each = attempts.into_iter().map(|WithMaster { report, master }| {
        let master = master.as_ref();
        object! {
            "id": report.id.number,
            "startTime": report.started,
            "finishedTime": report.finished,
            "containerId": report.master_container.map(|id| id.to_string()).unwrap_or_default(),
            "nodeHttpAddress": master.map_or("", |master| &master.node.web),
            "nodeId": master.map(|master| master.node.id.to_string()).unwrap_or_default(),
            "logsLink": master.map_or("", |master| &master.log_url),
            "appAttemptId": Value::text(report.id),
            "appAttemptState": report.state.name(),
        }
    });
    Ok(Document::wrapped("appAttempts", object! { "appAttempt": Value::list(each) }))
}

pub(super) async fn show(caller: HttpCaller, path: Path<(String, String)>) -> Reply {
    let report = caller.call(GetAttemptReport { id: attempt_id(&path.0, &path.1)? }).await?;
    let content = object! {
        "appAttemptId": Value::text(report.id),
        "host": report.host,
        "rpcPort": report.rpc_port,
        "trackingUrl": report.tracking_url,
        "originalTrackingUrl": report.original_tracking_url,
        "diagnosticsInfo": report.diagnostics,
        "appAttemptState": report.state.name(),
        "amContainerId": report.master_container.map(Value::text),
        "startedTime": report.started,
        "finishedTime": report.finished,
    };
    Ok(Document::bare("appAttempt", content.quoted()))
}

pub(super) async fn containers(caller: HttpCaller, path: Path<(String, String)>) -> Reply {
    let reports = caller.call(GetContainers { attempt: attempt_id(&path.0, &path.1)? }).await?;
    Ok(Document::bare("containers", object! { "container": Value::list(reports.into_iter().map(describe)) }))
}

pub(super) async fn container(caller: HttpCaller, path: Path<(String, String, String)>) -> Reply {
    let attempt = attempt_id(&path.0, &path.1)?;
    let id: ContainerId = rest::parse("container id", &path.2)?;
    // A container keeps its id when a later attempt takes it over, so the attempts need not agree.
    if id.application() != attempt.application {
        return Err(Failure::not_found(format!("{id} does not belong to {}", attempt.application)));
    }
    Ok(Document::bare("container", describe(caller.call(GetContainerReport { id }).await?)))
}

/// The attempt may be given by its number, which is the `id` in the list.
fn attempt_id(application: &str, attempt: &str) -> Result<AttemptId, Failure> {
    let application = application_id(application)?;
    let numbered = attempt.parse().map(|number| application.attempt(number));
    let id = numbered.or_else(|_| rest::parse("attempt id", attempt))?;
    if id.application != application {
        return Err(Failure::not_found(format!("{id} does not belong to {application}")));
    }
    Ok(id)
}

/// Only live containers are known.
fn describe(ContainerReport { container, created, node_web, log_url, .. }: ContainerReport) -> Value {
    let size = &container.size;
    let custom = size.custom().iter().map(|custom| (&*custom.name, custom.amount));
    let amounts = [("memory-mb", size.memory_mb), ("vcores", size.vcores)].into_iter().chain(custom);
    let scheme = log_url.split_once("://").map_or("http", |(scheme, _)| scheme);
    let node_url = format!("{scheme}://{node_web}");
    let content = object! {
        "containerId": Value::text(container.id),
        "allocatedMB": size.memory_mb,
        "allocatedVCores": size.vcores,
        "assignedNodeId": Value::text(&container.node),
        "priority": container.priority,
        "startedTime": created,
        "finishedTime": 0,
        "elapsedTime": wall_clock().saturating_sub(created).max(0),
        "logUrl": log_url,
        "containerExitStatus": ExitStatus::SUCCESS.0,
        "containerState": "RUNNING",
        "nodeHttpAddress": node_url,
        "nodeId": Value::text(&container.node),
        "allocatedResources": Value::entries(amounts),
    };
    content.quoted()
}
