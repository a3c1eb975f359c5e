//! YARN's REST API, under `/ws/v1/node`: the node, its applications and its containers.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix_web::web::{self, Data, Path, ServiceConfig, resource};
use model::records::{
    ApplicationId, ContainerClaim, ContainerId, ContainerPhase, ContainerStatus, Timestamp, wall_clock,
};
use nm_core::Node;
use rest::{BUILD, Document, Failure, HADOOP_VERSION, Params, Reply, Value, object};

use super::log_files;
use super::viewer::Viewer;
use crate::agent::Agent;
use crate::logs;

/// What is fixed once the web server listens.
pub(super) struct Server {
    /// `host:port`.
    pub(super) address: Arc<str>,
    pub(super) started: Timestamp,
}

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

async fn info(agent: Data<Agent>, server: Data<Server>) -> Document {
    let (capacity, health) = (agent.inspect(|node| node.capacity().clone()), agent.health());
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
        "id": Value::text(&agent.id),
        "nodeHostName": &*agent.id.host,
        "nmStartupTime": server.started,
    };
    Document::wrapped("nodeInfo", content)
}

/// An application that has folders here, or a container that the node remembers.
#[derive(Default)]
struct Application {
    state: &'static str,
    /// Unknown once all its containers are forgotten.
    user: Option<Arc<str>>,
    live: Vec<ContainerId>,
}

impl Application {
    fn all(node: &Node) -> BTreeMap<ApplicationId, Self> {
        let containers = node.containers();
        let mut all: BTreeMap<_, _> =
            containers.applications.iter().map(|id| (*id, Self::default())).collect();
        for ContainerClaim { container, user, .. } in node.claims() {
            let application = all.entry(container.id.application()).or_default();
            application.user = Some(user.clone());
            application.live.extend(containers.live.contains_key(&container.id).then_some(container.id));
        }
        for (id, application) in &mut all {
            application.state =
                match (containers.applications.contains(id), containers.finished.contains_key(id)) {
                    (false, _) => FINISHED,
                    (true, false) => RUNNING,
                    (true, true) if application.live.is_empty() => CLEANING,
                    (true, true) => STOPPING,
                };
        }
        all
    }

    fn describe(&self, id: ApplicationId) -> Value {
        object! {
            "id": Value::text(id),
            "state": self.state,
            "user": self.user.as_deref(),
            "containerids": Value::list(self.live.iter().map(Value::text)),
        }
    }
}

async fn applications(viewer: Viewer, agent: Data<Agent>, params: Params) -> Reply {
    let (state, user) = (params.text("state").map(str::to_ascii_uppercase), params.text("user"));
    if state.as_deref().is_some_and(|state| !APPLICATION_STATES.contains(&state)) {
        return Err(Failure::bad_request(format!(
            "Invalid state: give one of {}",
            APPLICATION_STATES.join(", ")
        )));
    }
    let all = agent.inspect(Application::all);
    let viewable = viewer.filter(all.keys().copied()).await?;
    let chosen = (all.iter())
        .filter(|(id, _)| viewable.contains(id))
        .filter(|(_, application)| state.as_deref().is_none_or(|state| state == application.state))
        .filter(|(_, application)| user.is_none() || user == application.user.as_deref())
        .map(|(id, application)| application.describe(*id));
    Ok(Document::wrapped("apps", object! { "app": Value::list(chosen) }))
}

async fn application(_: Viewer, agent: Data<Agent>, id: Path<String>) -> Reply {
    let id = rest::parse("application id", &id)?;
    let found = agent.inspect(Application::all).remove(&id);
    let application =
        found.ok_or_else(|| Failure::not_found(format!("app with id {id} not found on this node")))?;
    Ok(Document::wrapped("app", application.describe(id)))
}

/// A container's user and status.
type Held = (Arc<str>, ContainerStatus);

fn held(node: &Node, claim: &ContainerClaim) -> Option<Held> {
    Some((claim.user.clone(), node.status(claim.container.id).ok()?))
}

async fn containers(viewer: Viewer, agent: Data<Agent>, server: Data<Server>) -> Reply {
    let mut live: Vec<Held> = agent
        .inspect(|node| node.containers().live.values().filter_map(|live| held(node, &live.claim)).collect());
    let viewable = viewer.filter(live.iter().map(|(_, status)| status.id.application())).await?;
    live.retain(|(_, status)| viewable.contains(&status.id.application()));
    let list =
        web::block(move || Value::list(live.into_iter().map(|held| describe(held, &agent, &server)))).await?;
    Ok(Document::wrapped("containers", object! { "container": list }))
}

async fn container(_: Viewer, agent: Data<Agent>, server: Data<Server>, id: Path<String>) -> Reply {
    let id: ContainerId = rest::parse("container id", &id)?;
    let found = agent.inspect(|node| held(node, node.claims().find(|claim| claim.container.id == id)?));
    let held =
        found.ok_or_else(|| Failure::not_found(format!("container with id {id} not found on this node")))?;
    Ok(Document::wrapped("container", web::block(move || describe(held, &agent, &server)).await?))
}

/// Reads the container's log folder.
fn describe((user, status): Held, agent: &Agent, server: &Server) -> Value {
    let files = agent.logs.find_container(status.id).and_then(|folder| logs::files(&folder).ok());
    object! {
        "id": Value::text(status.id),
        "state": if status.phase == ContainerPhase::Completing { "KILLING" } else { status.phase.name() },
        "exitCode": status.exit.0,
        "diagnostics": status.diagnostics,
        "user": &*user,
        "totalMemoryNeededMB": status.size.memory_mb,
        "totalVCoresNeeded": status.size.vcores,
        "executionType": status.execution.name(),
        "containerLogsLink": rest::logs_link(agent.settings.scheme, &server.address, status.id, &user),
        "nodeId": Value::text(&agent.id),
        "containerLogFiles": Value::list(files.into_iter().flatten().map(|(name, _)| name)),
    }
}
