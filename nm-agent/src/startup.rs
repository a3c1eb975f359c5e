//! Reads the configuration, opens the folders and the ports, and starts the tasks of an agent.

use std::net::TcpListener;
use std::sync::Arc;
use std::{panic, process};

use anyhow::{Context, Result, bail};
use config::Configuration;
use daemon::{raise_file_limit, stop_requested};
use hadoop::rpc::{self, ServerOptions};
use hadoop::security::host_of;
use model::link::NodeProfile;
use model::records::{NodeId, wall_clock};
use nm_core::{NodeContainers, QueuePolicy};
use schema::Format;
use shuffle::Services;
use tokio::task::JoinSet;

use crate::agent::{Agent, AgentParts, Journal};
use crate::aux_services::ServiceHost;
use crate::disks::{Disks, SLOW_CALLS_PER_DISK};
use crate::enforce::{Enforcement, available_memory_mb};
use crate::launch::Launcher;
use crate::logs::{LogFolderMonitor, LogStore, READS_PER_FOLDER};
use crate::service::Service;
use crate::settings::Settings;
use crate::settings::addresses::{self, ADDRESS, WEB_ADDRESS};
use crate::system::programs::Programs;
use crate::web::WebState;
use crate::{Arguments, Program, health, rack, web};

/// Each running container takes three descriptors.
const OPEN_FILES: u64 = 65_536;
/// The blocking threads for work other than file calls, which have threads for each disk.
const MAX_BLOCKING_THREADS: usize = 64;

pub(crate) fn run(arguments: Arguments, program: Program) -> Result<()> {
    let named = config::named_folder(arguments.conf.as_deref());
    let (_, dir) = named.context("no configuration folder is named; give --conf DIR")?;
    let mut conf = Configuration::load_dir(&dir)?;
    for (key, value) in &arguments.set {
        conf.set(key, value);
    }
    daemon::logging::start(&conf, arguments.log_file.as_deref())?;
    let settings = Settings::read(&conf, &dir, available_memory_mb())?;
    for manager in &settings.managers {
        let key = format!("the resource tracker address of {}", manager.id);
        settings.security.check_dialable(&key, &manager.tracker)?;
    }
    let are_separate = settings.users.are_separate();
    let programs = Programs::find(program == Program::Heddle, are_separate)?;
    let disks = Arc::new(Disks::new(&settings.folders, settings.disks, are_separate, programs)?);
    addresses::remember(&settings.folders, host_of(&settings.address.public))
        .with_context(|| format!("cannot store the node's name in {}", settings.folders.state.display()))?;
    disks.keep_state_file(addresses::NAME_FILE);
    let (mut containers, format) = Journal::read(&settings.folders.journal())?;

    exit_on_panic();
    raise_file_limit(OPEN_FILES);
    let disk_threads = SLOW_CALLS_PER_DISK * (disks.local.len() + disks.logs.len() + 1);
    // One more share is for the readers of former log folders, and of logs that lie in several folders.
    let reader_threads = READS_PER_FOLDER * (disks.logs.len() + 1);
    let threads = MAX_BLOCKING_THREADS + disk_threads + reader_threads;
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().max_blocking_threads(threads).build()?;
    runtime.block_on(disks.open(format))?;
    let listener = listen_as_before(&settings, containers.port)?;
    let web_listener = settings.security.listen(WEB_ADDRESS, &settings.web_address.bound)?;
    containers.port = listener.local_addr()?.port();
    let result = runtime.block_on(serve(settings, disks, containers, format, listener, web_listener));
    // Dropping the tasks would remove the cache entries of containers that are left running.
    std::mem::forget(runtime);
    result
}

/// The port is part of the node's name, so "any port" means the same one as last time.
fn listen_as_before(settings: &Settings, last_port: u16) -> Result<TcpListener> {
    let address = &settings.address.bound;
    let listen = |address: &str| settings.security.listen(ADDRESS, address);
    let again = address.strip_suffix(":0").and_then(|host| listen(&format!("{host}:{last_port}")).ok());
    Ok(again.map_or_else(|| listen(address), Ok)?)
}

/// Containers survive the agent, so after a panic a restart is safer than going on without one of its tasks.
fn exit_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
}

async fn serve(
    mut settings: Settings,
    disks: Arc<Disks>,
    mut containers: NodeContainers,
    format: Format,
    listener: TcpListener,
    web_listener: TcpListener,
) -> Result<()> {
    let stop = stop_requested()?;
    let id = NodeId::new(host_of(&settings.address.public), containers.port);
    let web_port = web_listener.local_addr()?.port();
    let group_name = format!("heddle-{id}").replace(':', "-");
    let enforcement =
        Enforcement::choose(settings.enforcement, settings.cgroup_parent.as_deref(), &group_name)?;
    let profile = NodeProfile {
        web: format!("{}:{web_port}", host_of(&settings.web_address.public)).into(),
        rack: rack::rack_of(&settings.rack, &id.host, &settings.managers).await,
        capacity: settings.policy.capacity.clone(),
        queue_limit: match settings.policy.queue {
            QueuePolicy::ByLength(length) => length,
            QueuePolicy::ByResources => settings.policy.capacity.vcores as u32,
        },
        pid: process::id(),
        instance: Some(u64::from_be_bytes(model::records::random_bytes())),
        enforcement: enforcement.description.clone() + settings.users.announce(),
        attributes: settings.attributes.clone(),
        only_users: settings.users.served().cloned(),
    };
    let inherited = containers.live.len();
    tracing::info!("node {id} offers {}, and has {inherited} containers from before", profile.capacity);
    tracing::info!("limits are enforced by {}", profile.enforcement);

    let bound = listener.local_addr()?;
    let aux_services =
        Services::open(&settings.aux_services, &settings.security, bound, &containers.service_ports);
    containers.service_ports = aux_services.ports();
    settings.policy.services = aux_services.policies();
    let service_metadata = aux_services.metadata();
    let unavailable_services = aux_services.unavailable();

    let launcher = Launcher::new(settings.environment.clone(), &id, bound.ip(), web_port)
        .with_services(&service_metadata);
    let options = ServerOptions {
        protection: settings.protection.clone(),
        allow_simple: false,
        owner_only: settings.security.is_local(),
        ..ServerOptions::default()
    };
    if containers.live.is_empty() {
        disks.clear_users_folders().await;
    }
    let logs = Arc::new(LogStore::open(&settings.folders, disks.clone()));
    let address = profile.web.clone();
    let (mut agent, handle) = Agent::new(AgentParts {
        id: id.clone(),
        profile,
        settings: settings.clone(),
        disks: disks.clone(),
        logs: logs.clone(),
        launcher,
        enforcement,
        stored: (containers, format),
    })?;

    let mut services = JoinSet::new();
    aux_services
        .serve(Arc::new(ServiceHost { agent: handle.clone(), disks: disks.clone() }), &mut services)?;
    let service = Service {
        node: id.clone(),
        agent: handle.clone(),
        checker: settings.checker.clone(),
        service_metadata,
        sessions: Default::default(),
    };
    services.spawn(rpc::serve(tokio::net::TcpListener::from_std(listener)?, Arc::new(service), options));
    for folder in &settings.folders.logs {
        services.spawn(LogFolderMonitor::new(folder, &settings, logs.clone(), handle.clone()).run());
    }
    for (index, script) in settings.scripts.into_iter().enumerate() {
        services.spawn(health::watch_script(handle.clone(), index, script));
    }
    let state = WebState {
        id,
        address,
        started: wall_clock(),
        settings: settings.web,
        agent: handle,
        logs,
        disks,
        unavailable_services,
    };
    tokio::spawn(web::serve(state, web_listener)?);

    // The agent is a task because the runtime wakes a task more cheaply than it wakes its main future.
    let agent = tokio::spawn(async move {
        let dismissal = agent.run(stop).await;
        services.shutdown().await;
        agent.finish().await;
        // Dropping the agent would remove its cache entries, which containers that are left running may use.
        std::mem::forget(agent);
        dismissal
    });
    if let Some(reason) = agent.await? {
        bail!("the resource manager told this node to shut down: {reason}");
    }
    Ok(())
}
