//! An AM's calls to the RM and to the nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::future::poll_fn;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Poll, ready};

use am_client::{
    ApplicationId, Cluster, Container, ContainerId, Event, ExecutionType, Nodes, Request, Resources, Unit,
    Update,
};
use futures_util::StreamExt;
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::application::{FILES_VARIABLE, Files, launch};
use crate::blocking::Blocking;
use crate::errors::{ConfigurationError, HeddleError, NotFound, from_am_client, invalid, parse};
use crate::options::parse_memory_mb;

#[pyclass(frozen, module = "heddle._native")]
pub(crate) struct Master(Blocking<Shared>);

#[pyclass(frozen, eq, hash, module = "heddle._native")]
#[derive(PartialEq, Hash)]
pub(crate) struct Ticket(am_client::Ticket);

struct Shared {
    /// The lock is never held across a wait, so one thread can ask for containers while another waits for events.
    state: Mutex<State>,
    application: ApplicationId,
    nodes: Nodes,
    files: Files,
}

struct State {
    /// It is `None` once the AM has finished.
    master: Option<am_client::Master>,
    /// The latest version of each container that has not completed.
    containers: BTreeMap<ContainerId, Container>,
    /// The containers that no request needed, from their release until they complete.
    surplus: BTreeSet<ContainerId>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Ask {
    memory: String,
    vcores: i64,
    resources: BTreeMap<String, i64>,
    opportunistic: bool,
    priority: i32,
    hosts: Vec<String>,
    racks: Vec<String>,
    strict: bool,
    label: Option<String>,
    id: i64,
}

#[pymethods]
impl Master {
    /// Registers the AM of the container that this process runs in.
    #[new]
    fn new(py: Python) -> PyResult<Self> {
        let files =
            std::env::var(FILES_VARIABLE).map_or(Ok(Files::new()), |text| serde_json::from_str(&text));
        let files =
            files.map_err(|error| ConfigurationError::new_err(format!("{FILES_VARIABLE}: {error}")))?;
        let container = std::env::var("CONTAINER_ID").ok().and_then(|id| id.parse::<ContainerId>().ok());
        let container = container.ok_or_else(|| {
            ConfigurationError::new_err(
                "this program does not run in a container: start it with Cluster.submit, or use Cluster.master",
            )
        })?;
        let register = async || Cluster::from_env()?.master().register().await;
        Self::register(py, container.application(), files, register)
    }

    fn application_id(&self) -> PyResult<String> {
        Ok(self.0.get()?.application.to_string())
    }

    fn request(&self, ask: Ask) -> PyResult<Ticket> {
        let request = ask.to_request()?;
        self.with(|master| master.request(&request))?.map(Ticket).map_err(from_am_client)
    }

    fn withdraw(&self, ticket: &Ticket) -> PyResult<()> {
        self.with(|master| master.withdraw(ticket.0))
    }

    fn release(&self, container: &str) -> PyResult<()> {
        let id = parse(container)?;
        self.with(|master| master.release(id))
    }

    fn set_blacklisted(&self, name: String, is_blacklisted: bool) -> PyResult<()> {
        self.with(|master| if is_blacklisted { master.blacklist(name) } else { master.unblacklist(name) })
    }

    fn set_progress(&self, progress: f32) -> PyResult<()> {
        self.with(|master| master.set_progress(progress))
    }

    fn set_tracking_url(&self, url: String) -> PyResult<()> {
        self.with(|master| master.set_tracking_url(url))
    }

    fn set_opportunistic(&self, container: &str, opportunistic: bool) -> PyResult<()> {
        let container = self.container(container)?;
        if is_opportunistic(&container) == opportunistic {
            return Err(invalid(format_args!("{} is already {}", container.id(), container.execution())));
        }
        self.update(&container, if opportunistic { Update::Demote } else { Update::Promote })
    }

    fn resize(&self, container: &str, memory: Option<&str>, vcores: Option<i64>) -> PyResult<()> {
        let container = self.container(container)?;
        let present = container.size();
        let mut size = present.clone();
        size.memory_mb = memory.map_or(Ok(present.memory_mb), parse_memory_mb)?;
        size.vcores = vcores.unwrap_or(present.vcores);
        if size.fits_in(present) {
            self.update(&container, Update::Decrease(size))
        } else if present.fits_in(&size) {
            self.update(&container, Update::Increase(size))
        } else {
            Err(invalid("one resize cannot raise the memory and lower the vcores, or the reverse"))
        }
    }

    fn containers(&self) -> PyResult<String> {
        Ok(self.0.get()?.lock().containers.values().map(to_json).collect::<Value>().to_string())
    }

    /// The event, and for a grant the request that it answers.
    fn next_event(&self, py: Python, timeout: Option<f64>) -> PyResult<(String, Option<Ticket>)> {
        self.0.call_within(py, timeout, async |shared| {
            poll_fn(|context| {
                let mut state = shared.lock();
                loop {
                    let event = ready!(state.master()?.poll_next_unpin(context)).ok_or_else(has_finished)?;
                    if let Some((event, ticket)) = state.take(event.map_err(from_am_client)?)? {
                        return Poll::Ready(Ok((event.to_string(), ticket)));
                    }
                }
            })
            .await
        })
    }

    fn start(
        &self,
        py: Python,
        container: &str,
        command: Vec<OsString>,
        env: BTreeMap<String, OsString>,
    ) -> PyResult<()> {
        let container = self.container(container)?;
        self.0.call(py, async |shared| {
            let launch = launch(command, env, shared.files.clone()).into();
            shared.nodes.start(&container, &launch).await.map_err(from_am_client)
        })
    }

    fn stop(&self, py: Python, container: &str) -> PyResult<()> {
        let container = self.container(container)?;
        self.0.call(py, async |shared| shared.nodes.stop(&container).await.map_err(from_am_client))
    }

    /// Has the node enforce the container's latest version. Returns why it does not, if so.
    fn apply(&self, py: Python, container: &str) -> PyResult<Option<String>> {
        let container = self.container(container)?;
        self.0.call(py, async |shared| Ok(am_client::job::apply(&shared.nodes, &container).await.err()))
    }

    fn status(&self, py: Python, container: &str) -> PyResult<String> {
        let container = self.container(container)?;
        let status =
            self.0.call(py, async |shared| shared.nodes.status(&container).await.map_err(from_am_client))?;
        let status = json!({
            "phase": status.phase,
            "opportunistic": status.execution == ExecutionType::Opportunistic,
            "used_mb": status.memory.map(|memory| memory.present_mb),
            "peak_mb": status.memory.map(|memory| memory.peak_mb),
            "limit_mb": status.memory.map(|memory| memory.limit_mb),
        });
        Ok(status.to_string())
    }

    fn finish(&self, py: Python, status: &str, diagnostics: &str) -> PyResult<()> {
        let status = parse(status)?;
        let master = self.0.get()?.lock().master.take().ok_or_else(has_finished)?;
        self.0.call(py, async |_| master.finish(status, diagnostics).await.map_err(from_am_client))
    }
}

impl Master {
    pub(crate) fn unmanaged(py: Python, conf: &Path, id: ApplicationId, files: Files) -> PyResult<Self> {
        Self::register(py, id, files, async || {
            let cluster = Cluster::open(conf)?;
            cluster.master().token(cluster.master_token(id).await?).register().await
        })
    }

    fn register(
        py: Python,
        application: ApplicationId,
        files: Files,
        register: impl AsyncFnOnce() -> am_client::Result<am_client::Master> + Send,
    ) -> PyResult<Self> {
        let open = async || {
            let master = register().await.map_err(from_am_client)?;
            let nodes = master.nodes().clone();
            let containers = master.survivors().iter().map(|it| (it.id(), it.clone())).collect();
            let state = State { master: Some(master), containers, surplus: BTreeSet::new() };
            Ok(Shared { state: Mutex::new(state), application, nodes, files })
        };
        Blocking::new(py, open).map(Self)
    }

    fn with<R>(&self, change: impl FnOnce(&mut am_client::Master) -> R) -> PyResult<R> {
        self.0.get()?.lock().master().map(change)
    }

    fn container(&self, id: &str) -> PyResult<Container> {
        let id: ContainerId = parse(id)?;
        let container = self.0.get()?.lock().containers.get(&id).cloned();
        container.ok_or_else(|| NotFound::new_err(format!("{id} has completed, or is not this master's")))
    }

    fn update(&self, container: &Container, update: Update) -> PyResult<()> {
        self.with(|master| master.update(container, update))?.map_err(from_am_client)
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn master(&mut self) -> PyResult<&mut am_client::Master> {
        self.master.as_mut().ok_or_else(has_finished)
    }

    /// A container that no request needs any more is released, and Python hears nothing of it.
    fn take(&mut self, event: Event) -> PyResult<Option<(Value, Option<Ticket>)>> {
        let event = match event {
            Event::Granted(container) => {
                let Some(ticket) = self.master()?.claim(&container) else {
                    self.master()?.release(container.id());
                    self.surplus.insert(container.id());
                    return Ok(None);
                };
                let event = json!({ "event": "Granted", "container": to_json(&container) });
                self.containers.insert(container.id(), container);
                return Ok(Some((event, Some(Ticket(ticket)))));
            }
            Event::Completed(end) if self.surplus.remove(&end.id) => return Ok(None),
            Event::Completed(end) => {
                self.containers.remove(&end.id);
                json!({
                    "event": "Completed",
                    "container_id": end.id,
                    "exit_code": end.exit.0,
                    "blameless": end.exit.is_blameless(),
                    "diagnostics": &*end.diagnostics,
                })
            }
            Event::Updated(kind, container) => {
                let event = json!({ "event": "Updated", "kind": kind, "container": to_json(&container) });
                self.containers.insert(container.id(), container);
                event
            }
            Event::UpdateRefused(error) => {
                json!({ "event": "UpdateRefused", "container_id": error.request.id, "reason": error.fault })
            }
            Event::PreemptionNotice(id) => json!({ "event": "PreemptionNotice", "container_id": id }),
            Event::NodeChanged(node) => {
                json!({ "event": "NodeChanged", "node": node.id, "state": node.state })
            }
            _ => return Ok(None),
        };
        Ok(Some((event, None)))
    }
}

impl Ask {
    fn to_request(&self) -> PyResult<Request> {
        let size = Resources::new(parse_memory_mb(&self.memory)?, self.vcores);
        let size =
            self.resources.iter().fold(size, |size, (name, amount)| size.with(&**name, *amount, Unit::One));
        let mut request = Request::new(size).priority(self.priority).id(self.id);
        request = self.hosts.iter().fold(request, Request::host);
        request = self.racks.iter().fold(request, Request::rack);
        request = self.label.iter().fold(request, Request::label);
        if self.strict {
            request = request.strict();
        }
        Ok(if self.opportunistic { request.opportunistic() } else { request })
    }
}

fn has_finished() -> PyErr {
    HeddleError::new_err("this master has finished")
}

fn is_opportunistic(container: &Container) -> bool {
    container.execution() == ExecutionType::Opportunistic
}

fn to_json(container: &Container) -> Value {
    json!({
        "id": container.id(),
        "node": container.node(),
        "memory_mb": container.size().memory_mb,
        "vcores": container.size().vcores,
        "opportunistic": is_opportunistic(container),
        "priority": container.priority(),
        "request_id": container.request_id(),
    })
}
