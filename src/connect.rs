//! Finds the cluster that a command is meant for.

use std::path::Path;

use anyhow::Result;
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
