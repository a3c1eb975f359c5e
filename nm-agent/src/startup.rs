//! Puts an agent together, and takes it apart.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, panic, process};

use anyhow::{Context, Result, bail};
use config::Configuration;
use daemon::{raise_file_limit, stop_requested};
use hadoop::rpc;
use hadoop::rpc::ServerOptions;
use hadoop::security::host_of;
use model::link::NodeProfile;
use model::records::NodeId;
use nm_core::{Node, NodeContainers, QueuePolicy};
use schema::Format;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::addresses::{self, ADDRESS, WEB_ADDRESS};
use crate::agent::{Agent, Standing};
use crate::disks::{Disks, SLOW_CALLS_PER_DISK};
use crate::enforce::Enforcement;
use crate::journal::Journal;
use crate::launch::Launcher;
use crate::public::Programs;
use crate::service::Service;
use crate::settings::Settings;
use crate::{Arguments, Program, health, logs, web};

/// How long containers have to die, beyond the configured delay before SIGKILL.
const STOP_PATIENCE: Duration = Duration::from_secs(20);
const GOODBYE_PATIENCE: Duration = Duration::from_secs(1);
/// Each running container takes three descriptors.
const OPEN_FILES: u64 = 65_536;
/// Besides those that wait for disks.
const MAX_BLOCKING_THREADS: usize = 64;

pub(crate) fn run(arguments: Arguments, program: Program) -> Result<()> {
    let from_environment = || ["YARN_CONF_DIR", "HADOOP_CONF_DIR"].into_iter().find_map(env::var_os);
    let dir = arguments.conf.or_else(|| from_environment().map(PathBuf::from));
    let dir = dir.context("no configuration folder is named; give --conf DIR")?;
    let mut conf = Configuration::load_dir(&dir)?;
    arguments.set.iter().for_each(|(key, value)| conf.set(key, value));
    daemon::logging::start(&conf, arguments.log_file.as_deref())?;
    let settings = Settings::read(&conf, &dir)?;
    for manager in &settings.managers {
        let key = format!("the resource tracker address of {}", manager.id);
        settings.security.check_dialable(&key, &manager.tracker)?;
    }
    let are_separate = settings.users.are_separate();
    let programs = Programs::find(program, are_separate)?;
    let disks = Arc::new(Disks::new(&settings.folders, settings.disks, are_separate, programs)?);
    addresses::remember(&settings.folders, host_of(&settings.address.public))
        .with_context(|| format!("cannot store the node's name in {}", settings.folders.state.display()))?;
    disks.keep_state_file(addresses::NAME_FILE);
    let (mut containers, format) = Journal::read(&settings.folders.journal())?;

    exit_on_panic();
    raise_file_limit(OPEN_FILES);
    let threads = MAX_BLOCKING_THREADS + SLOW_CALLS_PER_DISK * (disks.local.len() + disks.logs.len() + 1);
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
    let (address, listen) =
        (&settings.address.bound, |address: &str| settings.security.listen(ADDRESS, address));
    let again = address.strip_suffix(":0").and_then(|host| listen(&format!("{host}:{last_port}")).ok());
    Ok(again.map_or_else(|| listen(address), Ok)?)
}

/// Containers survive the agent, so a fresh start is safer than going on without one of its tasks.
fn exit_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
}

async fn serve(
    settings: Settings,
    disks: Arc<Disks>,
    containers: NodeContainers,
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
        rack: settings.rack.rack_of(&id.host, &settings.managers).await,
        capacity: settings.policy.capacity.clone(),
        queue_limit: match settings.policy.queue {
            QueuePolicy::ByLength(length) => length,
            QueuePolicy::ByResources => settings.policy.capacity.vcores as u32,
        },
        pid: process::id(),
        instance: Some(u64::from_be_bytes(model::records::random_bytes())),
        enforcement: enforcement.description.clone() + settings.users.announce(),
        attributes: settings.attributes.clone(),
        only_users: settings.served_users.announce(),
    };
    tracing::info!(
        "node {id} offers {}, and has {} containers from before",
        profile.capacity,
        containers.live.len()
    );
    tracing::info!("limits are enforced by {}", profile.enforcement);

    let launcher = Launcher::new(&settings, &id, listener.local_addr()?.ip(), web_port);
    let options = ServerOptions {
        protection: settings.protection.clone(),
        allow_simple: false,
        owner_only: settings.security.is_local(),
        ..ServerOptions::default()
    };
    if containers.live.is_empty() {
        disks.clear_users_folders().await;
    }
    let agent = Agent::start(id, settings, disks, launcher, enforcement, containers, format)?;
    let mut duties = JoinSet::new();
    duties.spawn(rpc::serve(
        tokio::net::TcpListener::from_std(listener)?,
        Arc::new(Service(agent.clone())),
        options,
    ));
    duties.spawn(agent.clone().keep_house());
    for folder in &agent.settings.folders.logs {
        duties.spawn(logs::watch_folder(agent.clone(), folder.clone()));
    }
    for (index, script) in agent.settings.scripts.iter().enumerate() {
        duties.spawn(health::watch_script(agent.clone(), index, script.clone()));
    }
    let (standing, mut watcher) = watch::channel(Standing::Searching);
    tokio::spawn(web::serve(agent.clone(), watcher.clone(), web_listener, profile.web.clone())?);
    let link = tokio::spawn(agent.clone().run_link(profile, standing.clone()));

    let dismissal = tokio::select! {
        () = stop => None,
        Ok(now) = watcher.wait_for(|standing| matches!(standing, Standing::Dismissed(_))) => Some(now.clone()),
    };
    if dismissal.is_some() || !agent.settings.is_supervised {
        stop_containers(&agent).await;
        agent.committed().await;
        if standing.send_replace(Standing::Leaving) == Standing::Connected {
            let _ = timeout(GOODBYE_PATIENCE, link).await;
        }
    }
    duties.shutdown().await;
    agent.settle().await;
    if let Some(Standing::Dismissed(reason)) = dismissal {
        bail!("the resource manager told this node to shut down: {reason}");
    }
    Ok(())
}

async fn stop_containers(agent: &Arc<Agent>) {
    tracing::info!("stopping {} containers, and leaving", agent.inspect(|node| node.containers().live.len()));
    agent.decide(Node::leave);
    let all_gone = async {
        while !agent.is_idle() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    if timeout(agent.settings.containers.kill_delay + STOP_PATIENCE, all_gone).await.is_err() {
        tracing::warn!("some containers have not died; the next agent will find them");
    }
}
