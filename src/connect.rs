//! Finds the cluster that a command is meant for, and runs the command's calls to it.

use std::path::Path;

use anyhow::{Context, Result};
use client::Cluster;

use crate::deploy::local::Folder;

pub(crate) fn find(conf: Option<&Path>) -> Result<Cluster> {
    Cluster::find(conf).map(with_start_command)
}

pub(crate) async fn find_running(conf: Option<&Path>) -> Result<Option<Cluster>> {
    Ok(Cluster::find_running(conf).await?.map(with_start_command))
}

/// Makes the errors of a local cluster name the `heddle up` command that starts it.
fn with_start_command(mut cluster: Cluster) -> Cluster {
    cluster.start_command = Folder::containing(&cluster.dir).map(|folder| folder.command("up"));
    cluster
}

pub(crate) fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the async runtime")?;
    let outcome = runtime.block_on(command);
    // The runtime is not waited for, because a request to a frozen server may still block one of its threads.
    runtime.shutdown_background();
    outcome
}
