//! Internal to Heddle: the resource manager.
//!
//! A request comes in through one of the `endpoints`, is checked by the `service` layer, and reaches one of the
//! `actors`. Each actor runs a pure state machine from the `rm-core` crate. The actors live for one `epoch`, which
//! logs their decisions with Raft. Every RM applies those decisions to its `replica` of the state.

mod actors;
mod audit;
mod counters;
mod endpoints;
mod epoch;
mod log_retention;
mod metrics;
mod recent_history;
mod replica;
mod service;
mod settings;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod testing;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use config::Configuration;
use daemon::{self, logging};
use history::{BackupFile, Recorder};
use raft_store::Replica;
use rm_core::state::ClusterState;
use tokio::task::{JoinSet, LocalSet};

use crate::endpoints::Endpoints;
pub use crate::endpoints::empty_folder::NEW_CLUSTER_VARIABLE;
use crate::epoch::Epochs;
use crate::replica::ReplicatedState;
use crate::service::Service;
use crate::settings::Settings;

/// The system's allocator is slow to free on one thread what another has allocated, as a busy RM does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// More threads than this would only wait for the one that the actors share.
const MAX_ENDPOINT_THREADS: usize = 8;
/// Each node and each running application holds a connection.
const OPEN_FILES: u64 = 1 << 20;
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(2);

/// Run one resource manager
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rm-node --conf /etc/heddle --id rm1")]
#[non_exhaustive]
pub struct Arguments {
    /// Which of the configured resource managers this is [default: the only one]
    #[arg(long)]
    id: Option<String>,

    /// Log to this file, which is rotated, in place of standard error
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
}

/// Runs a resource manager on the configuration folder `conf` until it is told to stop.
pub fn main(arguments: Arguments, conf: Option<&Path>) -> ExitCode {
    // A panic ends the process, so that another RM takes over. Otherwise actix would lose one actor and carry on.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    logging::log_exit(start(&arguments, conf))
}

/// Refuses a configuration folder with a value that would stop the resource manager `id`.
pub fn check(conf: &Path, id: &str) -> Result<()> {
    logging::check(&Configuration::load_dir(conf)?)?;
    Settings::load(conf, Some(id)).map(drop)
}

/// Refuses a file that a restore would refuse as damaged or too new.
pub fn check_backup(backup: std::fs::File) -> Result<()> {
    ClusterState::from_backup(&BackupFile::open(backup)?.state).map(drop).map_err(anyhow::Error::msg)
}

fn start(arguments: &Arguments, conf: Option<&Path>) -> Result<()> {
    let Some((_, conf)) = config::named_folder(conf) else {
        bail!("name the configuration folder with --conf DIR");
    };
    logging::start(&Configuration::load_dir(&conf)?, arguments.log_file.as_deref())?;
    let settings = Settings::load(&conf, arguments.id.as_deref())?.with_local_files()?;
    match settings.read_queues() {
        Err(error)
            if settings.replication.dir.read_dir().map_or(true, |mut files| files.next().is_none()) =>
        {
            return Err(error);
        }
        Err(error) => {
            tracing::warn!("the replicated queues stay in force, but a refresh would fail: {error:#}")
        }
        Ok(_) => {}
    }
    daemon::raise_file_limit(OPEN_FILES);
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_ENDPOINT_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let outcome = LocalSet::new().block_on(&runtime, run(Arc::new(settings)));
    runtime.shutdown_background();
    outcome
}

async fn run(settings: Arc<Settings>) -> Result<()> {
    let mut stop_requested = std::pin::pin!(daemon::stop_requested()?);
    let copy = ReplicatedState::new(Some(Recorder::new(settings.history.clone())));
    let applied = copy.applied();
    let start =
        Replica::start(settings.replication.clone(), Box::new(copy), settings.outside.transport.clone());
    let (replica, early_ports) = tokio::select! {
        started = endpoints::empty_folder::serve_during(&settings, start) => started?,
        () = &mut stop_requested => return Ok(()),
    };
    let replica = replica?;
    let history_failed = settings.history.open()?;
    let endpoints = Endpoints::bind(&settings, early_ports)?;

    let epochs = Epochs::new(replica.clone(), applied.clone(), settings.clone());
    let mut tasks = JoinSet::new();
    if settings.security.is_secure() {
        tasks.spawn(service::record_founding_cutoff(applied.clone(), settings.clone()));
    }
    let (service, forwarding) =
        Service::new(settings.clone(), replica.clone(), applied, epochs.current_leader());
    tasks.spawn(forwarding);
    tasks.spawn(service.clone().fill_gaps_in_history());
    if let Some(aggregation) = settings.log_aggregation.clone() {
        if aggregation.local_root().is_some() {
            tasks.spawn(log_retention::mark_root(aggregation.clone(), settings.own.id.clone()));
        }
        tasks.spawn(log_retention::run(aggregation, epochs.current_leader()));
    }
    tasks.spawn(service::make_token_calls(epochs.current_leader()));
    tasks.spawn(service::submit_scheduled_runs(epochs.current_leader()));
    tasks.spawn(counters::count_elections(replica.view()));
    let audited = settings.clone();
    tasks.spawn(async move { audited.audit.sum_up_regularly().await });
    endpoints.open(&service, &mut tasks)?;
    tracing::info!(id = settings.own.id, rpc = settings.own.client, web = settings.own.web, "started");
    daemon::unmap_program_pages();

    let outcome = tokio::select! {
        Err(error) = epochs.lead() => Err(error),
        reason = replica.failed() => Err(anyhow::anyhow!(reason)),
        // An orderly stop would wait for ever for a snapshot that waits for the history.
        error = history_failed => return Err(error),
        () = stop_requested => Ok(()),
    };
    // A hand-over spares the other RMs the wait for the lease to run out. It is harmless if this RM does not lead.
    if outcome.is_ok() && settings.managers.len() > 1 {
        let _ = tokio::time::timeout(HAND_OVER_TIMEOUT, replica.hand_over(None)).await;
    }
    replica.shutdown().await;
    settings.audit.sum_up();
    outcome
}
