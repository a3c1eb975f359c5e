//! Internal to Heddle: the node agent, which runs containers for application masters.
//!
//! ```text
//! link       the RM's orders    --+                 +-> journal     what a restarted agent needs
//! service    AMs' calls         --+-> agent's task -+-> localize    files, through a cache and fetcher processes
//! health     health scripts     --+   (owns the     +-> container   one task each: limits, pauses, stops
//! web, logs  readers, log disks --+    nm-core)            `-> keeper   a process that outlives the agent
//!                                                               `-> the container's processes, in a cgroup
//! ```
//!
//! The auxiliary services are the crate `shuffle`, which `aux_services` connects to that task.
//! The task also starts each upload of logs, which `uploader` makes in a process of its own.
//! `sessions` serves `heddle task exec` and `heddle run -i`, on the port of `service`.
//!
//! Only the task in `agent` touches the node's state. The other parts send it events, and get only their own settings.

mod agent;
mod aux_services;
mod container;
mod disks;
mod enforce;
mod health;
mod keeper;
mod launch;
mod link;
mod localize;
mod logs;
mod mailbox;
mod rack;
mod service;
mod sessions;
mod settings;
mod startup;
mod system;
#[cfg(test)]
mod tests;
mod uploader;
mod web;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

pub use crate::enforce::thaw_container_of;
pub use crate::link::has_joined_a_cluster;
use crate::system::helper::detach_from_agent;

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

/// Fails if the configuration folder has a value that would stop an agent from starting.
pub fn check(conf: &Path) -> anyhow::Result<()> {
    settings::Settings::read(&config::Configuration::load_dir(conf)?, conf, enforce::available_memory_mb())?;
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

/// Runs an agent until it is told to stop. The program must call [`run_helper_if_asked`] before anything else.
pub fn main(arguments: Arguments, program: Program) -> ExitCode {
    daemon::logging::log_exit(startup::run(arguments, program))
}

/// If an agent started this process as a keeper, a fetcher, a linker, a relay or an uploader, serves as one and never returns.
pub fn run_helper_if_asked() {
    let mut arguments = std::env::args_os();
    match (arguments.next(), arguments.next()) {
        (Some(name), Some(exits)) if name == keeper::NAME => {
            detach_from_agent(keeper::NAME);
            keeper::serve(exits.as_ref());
        }
        (Some(name), None) if name == localize::FETCHER => {
            detach_from_agent(localize::FETCHER);
            localize::serve();
        }
        (Some(name), None) if name == keeper::LINKER => {
            detach_from_agent(keeper::LINKER);
            keeper::serve_as_linker();
        }
        (Some(name), None) if name == sessions::RELAY => {
            detach_from_agent(sessions::RELAY);
            sessions::serve_as_relay();
        }
        (Some(name), None) if name == uploader::UPLOADER => {
            detach_from_agent(uploader::UPLOADER);
            uploader::serve();
        }
        _ => return,
    }
    std::process::exit(0);
}
