//! Internal to Heddle: the node agent, which runs containers for application masters.
//!
//! ```text
//! link (the RM) ---+                      +-> journal      what a restarted agent needs
//! service (AMs) ---+-> agent -> node -----+-> localize     files, through a cache and fetcher processes
//! health, disks ---+   shell    decides   +-> container    one task each: limits, pauses, stops
//! web <- logs                                   `-> keeper     a process that outlives the agent
//!                                                     `-> the container's processes, in a cgroup
//! ```

mod addresses;
mod agent;
mod container;
mod disks;
mod enforce;
mod enrolment;
mod folders;
mod health;
mod helper;
mod journal;
mod keeper;
mod launch;
mod link;
mod localize;
mod logs;
mod managers;
mod metrics;

mod public;
mod rack;
mod served_users;
mod service;
mod settings;
mod startup;
#[cfg(test)]
mod tests;
mod trees;
mod users;
mod web;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use enforce::thaw_container_of;
pub use helper::keep_if_asked;

pub use crate::managers::has_joined_a_cluster;

/// The agent's command line.
#[derive(Clone, Debug, clap::Args)]
#[non_exhaustive]
pub struct Arguments {
    /// The cluster's Hadoop configuration folder [default: $YARN_CONF_DIR, $HADOOP_CONF_DIR]
    #[arg(long, value_name = "DIR")]
    pub conf: Option<PathBuf>,

    /// Override a key of the configuration; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub set: Vec<(String, String)>,

    /// Log to this file, which is rotated, in place of standard error
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Refuses a configuration folder with a value that would stop an agent.
pub fn check(conf: &Path) -> anyhow::Result<()> {
    settings::Settings::read(&config::Configuration::load_dir(conf)?, conf)?;
    Ok(())
}

/// The program that the agent is a part of, whatever its file is called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Program {
    #[default]
    Agent,
    /// It can also be the master of a `heddle run` job.
    Heddle,
}

/// Runs an agent until it is told to stop. The program must call [`keep_if_asked`] before anything else.
pub fn main(arguments: Arguments, program: Program) -> ExitCode {
    daemon::logging::conclude(startup::run(arguments, program))
}

/// Runs a call that may wait on a disk or on the kernel, away from the agent's one async thread.
async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(call).await {
        Ok(value) => value,
        // A panic has already ended the process, so the runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}

/// A panic ends the process, so nothing is left to see a poisoned lock.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
