//! YARN's REST API, under `/ws/v1/node`: the node, its applications and its containers.

use actix_web::web::{Data, Path, ServiceConfig, resource};
use futures_util::future::join_all;
use model::records::{ApplicationId, ContainerId, ContainerPhase, wall_clock};
use rest::{BUILD, Document, Failure, HADOOP_VERSION, Params, Reply, Value, object};

use super::viewer::Viewer;
use super::{WebState, log_files};
use crate::logs;
use crate::mailbox::{ApplicationSummary, ContainerSummary, NodeSummary, Request};

const APPLICATION_STATES: [&str; 6] = ["NEW", "INITING", RUNNING, STOPPING, CLEANING, FINISHED];
const RUNNING: &str = "RUNNING";
const STOPPING: &str = "FINISHING_CONTAINERS_WAIT";
const CLEANING: &str = "APPLICATION_RESOURCES_CLEANINGUP";
const FINISHED: &str = "FINISHED";

pub(super) fn routes(config: &mut ServiceConfig) {
    rest::mount(config, "/ws/v1/node", |config| {
        config
            .service(resource(["", "/info"]).get(info))
            .service(resource("/apps").get(applications))
            .service(resource("/apps/{application}").get(application))
            .service(resource("/containers").get(containers))
            .service(resource("/containers/{id}").get(container))
            .service(resource("/containers/{id}/logs").get(log_files::list))
            .service(
                resource(["/containers/{id}/logs/{file}", "/containerlogs/{id}/{file}"])
                    .get(log_files::framed),
            );
    });
    // Reports and Spark's own pages link to these.
    rest::mount(config, "/node/containerlogs", |config| {
        config
            .service(resource("/{id}/{user}").get(log_files::overview))
            .service(resource("/{id}/{user}/{file}").get(log_files::plain));
    });
}

async fn info(state: Data<WebState>) -> Document {
    let NodeSummary { capacity, health, .. } = state.agent.summary().await;
    let content = object! {
        "healthReport": health.report(),
        "totalVmemAllocatedContainersMB": capacity.memory_mb,
        "totalPmemAllocatedContainersMB": capacity.memory_mb,
        "totalVCoresAllocatedContainers": capacity.vcores,
        "vmemCheckEnabled": false,
        "pmemCheckEnabled": true,
        "lastNodeUpdateTime": wall_clock(),
        "resourceTypes": capacity.to_string(),
        "nodeHealthy": health.takes_new_work(),
        "nodeManagerVersion": HADOOP_VERSION,
        "nodeManagerBuildVersion": BUILD,
        "nodeManagerVersionBuiltOn": "",
        "hadoopVersion": HADOOP_VERSION,
        "hadoopBuildVersion": BUILD,
        "hadoopVersionBuiltOn": "",
        "id": Value::text(&state.id),
        "nodeHostName": &*state.id.host,
        "nmStartupTime": state.started,
    };
    Document::wrapped("nodeInfo", content)
}

fn live_containers(node: &NodeSummary, id: ApplicationId) -> impl Iterator<Item = &ContainerId> {
    node.live.keys().filter(move |container| container.application() == id)
}

/// The state of an application on this node, in YARN's words.
fn state_of(node: &NodeSummary, id: ApplicationId, application: &ApplicationSummary) -> &'static str {
    match (application.has_folders, application.has_ended) {
        (false, _) => FINISHED,
        (true, false) => RUNNING,
        (true, true) if live_containers(node, id).next().is_none() => CLEANING,
        (true, true) => STOPPING,
    }
}

fn describe_application(node: &NodeSummary, id: ApplicationId, application: &ApplicationSummary) -> Value {
    object! {
        "id": Value::text(id),
        "state": state_of(node, id, application),
        "user": application.user.as_deref(),
        "containerids": Value::list(live_containers(node, id).map(Value::text)),
    }
}

async fn applications(viewer: Viewer, state: Data<WebState>, params: Params) -> Reply {
    let wanted = params.text("state").map(str::to_ascii_uppercase);
    let user = params.text("user");
    if wanted.as_deref().is_some_and(|state| !APPLICATION_STATES.contains(&state)) {
        let states = APPLICATION_STATES.join(", ");
        return Err(Failure::bad_request(format!("Invalid state: give one of {states}")));
    }
    let node = state.agent.summary().await;
    let viewable = viewer.filter(node.applications.keys().copied()).await?;
    let chosen = (node.applications.iter())
        .filter(|(id, _)| viewable.contains(id))
        .filter(|(id, application)| {
            wanted.as_deref().is_none_or(|wanted| wanted == state_of(&node, **id, application))
        })
        .filter(|(_, application)| user.is_none() || user == application.user.as_deref())
        .map(|(id, application)| describe_application(&node, *id, application));
    Ok(Document::wrapped("apps", object! { "app": Value::list(chosen) }))
}

async fn application(_: Viewer, state: Data<WebState>, id: Path<String>) -> Reply {
    let id = rest::parse("application id", &id)?;
    let node = state.agent.summary().await;
    let application = node
        .applications
        .get(&id)
        .ok_or_else(|| Failure::not_found(format!("app with id {id} not found on this node")))?;
    Ok(Document::wrapped("app", describe_application(&node, id, application)))
}

async fn containers(viewer: Viewer, state: Data<WebState>) -> Reply {
    let mut live = state.agent.summary().await.live;
    let viewable = viewer.filter(live.keys().map(|id| id.application())).await?;
    live.retain(|id, _| viewable.contains(&id.application()));
    let list = Value::list(join_all(live.into_values().map(|container| describe(container, &state))).await);
    Ok(Document::wrapped("containers", object! { "container": list }))
}

async fn container(_: Viewer, state: Data<WebState>, id: Path<String>) -> Reply {
    let id: ContainerId = rest::parse("container id", &id)?;
    let found = state.agent.ask(|reply| Request::Container(id, reply)).await;
    let container =
        found.ok_or_else(|| Failure::not_found(format!("container with id {id} not found on this node")))?;
    Ok(Document::wrapped("container", describe(container, &state).await))
}

/// The list of log files is empty if their disk does not answer.
async fn describe(ContainerSummary { user, status, .. }: ContainerSummary, state: &WebState) -> Value {
    let mut files = None;
    if let Ok(Some(folder)) = state.logs.find_container(status.id).await {
        files = state.logs.try_read(&folder, logs::files).await.ok().and_then(Result::ok);
    }
    object! {
        "id": Value::text(status.id),
        "state": if status.phase == ContainerPhase::Completing { "KILLING" } else { status.phase.name() },
        "exitCode": status.exit.0,
        "diagnostics": status.diagnostics,
        "user": &*user,
        "totalMemoryNeededMB": status.size.memory_mb,
        "totalVCoresNeeded": status.size.vcores,
        "executionType": status.execution.name(),
        "containerLogsLink": rest::logs_link(state.settings.scheme, &state.address, status.id, &user),
        "nodeId": Value::text(&state.id),
        "containerLogFiles": Value::list(files.into_iter().flatten().map(|(name, _)| name)),
    }
}
