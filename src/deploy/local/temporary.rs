//! A cluster that lasts as long as the command that started it.
//!
//! A clean-up process makes the folder and then waits for its standard input to end. That
//! happens however the command ends, `kill -9` included, and that process then removes the cluster.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{self, Stdio};

use anyhow::{Context, Result, ensure};
use client::Cluster;

use super::daemon::{Child, detached};
use super::folder::Folder;
use super::start::{Lifetime, StartOptions, start};
use super::stop;
use crate::output;

/// An empty file that tells the clean-up process to leave the folder.
const KEEP_MARKER: &str = "keep";

/// Has the temporary cluster with this configuration folder stopped as usual, but not removed. Returns its folder.
pub(crate) fn keep_temporary_cluster(conf: &Path) -> Option<&Path> {
    conf.parent().filter(|folder| fs::write(folder.join(KEEP_MARKER), "").is_ok())
}

/// Dropping it stops the cluster and removes its folder.
pub(crate) struct TemporaryCluster {
    pub(crate) cluster: Cluster,
    _cleanup: CleanupProcess,
}

impl TemporaryCluster {
    pub(crate) async fn start(options: &StartOptions) -> Result<Self> {
        let start = async {
            let (mut cleanup, folder) = CleanupProcess::spawn()?;
            let started = start(&folder, options, Lifetime::Temporary).await?;
            cleanup.daemons = started.children;
            anyhow::Ok(Self { cluster: started.cluster, _cleanup: cleanup })
        };
        start.await.context("cannot start a temporary cluster")
    }
}

struct CleanupProcess {
    process: process::Child,
    daemons: Vec<Child>,
}

impl CleanupProcess {
    fn spawn() -> Result<(Self, Folder)> {
        let process = detached()?.arg("cleanup").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut cleanup = Self { process, daemons: Vec::new() };
        let mut path = String::new();
        BufReader::new(cleanup.process.stdout.take().context("no pipe")?).read_line(&mut path)?;
        ensure!(!path.is_empty(), "set TMPDIR to a folder that it can use");
        Ok((cleanup, Folder::at(Path::new(path.trim_end()))?))
    }
}

impl Drop for CleanupProcess {
    fn drop(&mut self) {
        // `wait` first closes the process's standard input.
        let _ = self.process.wait();
        stop::children(std::mem::take(&mut self.daemons));
    }
}

pub(crate) fn run_cleanup_process() -> Result<()> {
    let dir =
        tempfile::Builder::new().prefix("heddle-").permissions(Permissions::from_mode(0o700)).tempdir()?;
    let folder = Folder::at(dir.path())?;
    output::print_as_is(folder.to_string())?;
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    stop::everything(&folder)?;
    if folder.path().join(KEEP_MARKER).exists() {
        let _ = dir.keep();
        return Ok(());
    }
    make_writable(folder.path());
    dir.close().with_context(|| format!("cannot remove {folder}"))
}

/// Tasks and localised archives leave read-only folders, which even their owner cannot empty.
fn make_writable(root: &Path) {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let subfolders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(subfolders.map(|entry| entry.path()));
    }
}
