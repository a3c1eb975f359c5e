//! Health scripts, which can take a node out of service, and disk checks, which only stop new work.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use protocol::config::shown;
use protocol::link::Health;
use rustix::fs::{Access, access, statvfs};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::agent::Agent;
use crate::blocking;
use crate::folders::Folders;

const MAX_OUTPUT_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Script {
    pub(crate) path: String,
    pub(crate) arguments: Vec<String>,
    pub(crate) interval: Duration,
    pub(crate) timeout: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DiskLimits {
    pub(crate) interval: Duration,
    pub(crate) max_used_percent: f64,
    pub(crate) min_free_mb: u64,
}

/// The latest results.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Findings {
    /// Each script's complaint.
    pub(crate) scripts: Vec<Option<String>>,
    pub(crate) disks: Disks,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Disks {
    /// The local folders for new work. It is never empty.
    pub(crate) usable: Vec<PathBuf>,
    complaint: Option<String>,
}

impl Findings {
    pub(crate) fn health(&self, journal_fault: Option<&str>) -> Health {
        let complaints: Vec<&str> = self.scripts.iter().flatten().map(String::as_str).collect();
        match self.disks.complaint.as_deref().or(journal_fault) {
            _ if !complaints.is_empty() => Health::Bad(complaints.join("; ")),
            Some(complaint) => Health::Full(complaint.to_owned()),
            None => Health::Good,
        }
    }
}

impl Disks {
    /// One good local folder is enough. The state folder and every log folder are needed.
    pub(crate) fn check(folders: &Folders, limits: Option<DiskLimits>) -> Self {
        let fault =
            |folder: &PathBuf| Some(format!("{} {}", folder.display(), disk_fault(folder, &limits?)?));
        let usable: Vec<PathBuf> =
            folders.local.iter().filter(|local| fault(local).is_none()).cloned().collect();
        if usable.is_empty() {
            return Self { usable: folders.local.clone(), complaint: folders.local.iter().find_map(fault) };
        }
        Self { usable, complaint: folders.logs.iter().chain([&folders.state]).find_map(fault) }
    }
}

/// The text leaves out the present figures, since each change of it is a replicated write.
fn disk_fault(folder: &Path, limits: &DiskLimits) -> Option<String> {
    const KEY: &str = "yarn.nodemanager.disk-health-checker";
    let disk = match access(folder, Access::WRITE_OK).and_then(|()| statvfs(folder)) {
        Ok(disk) => disk,
        Err(error) => return Some(format!("cannot be written: {error}")),
    };
    let DiskLimits { max_used_percent, min_free_mb, .. } = *limits;
    let used = disk.f_blocks.saturating_sub(disk.f_bfree) as f64;
    if used * 100.0 > max_used_percent * (used + disk.f_bavail as f64) {
        Some(format!(
            "is on a disk over {max_used_percent}% full ({KEY}.max-disk-utilization-per-disk-percentage)"
        ))
    } else if disk.f_bavail.saturating_mul(disk.f_frsize) >> 20 < min_free_mb {
        Some(format!("has less than {min_free_mb} MiB free ({KEY}.min-free-space-per-disk-mb)"))
    } else {
        (disk.f_files > 0 && disk.f_favail == 0).then(|| "is on a disk with no free inodes".to_owned())
    }
}

pub(crate) async fn watch_disks(agent: Arc<Agent>, limits: DiskLimits) {
    loop {
        sleep(limits.interval).await;
        let folders = agent.settings.folders.clone();
        let disks = blocking(move || Disks::check(&folders, Some(limits))).await;
        agent.note_findings(|findings| findings.disks = disks);
    }
}

pub(crate) async fn watch_script(agent: Arc<Agent>, index: usize, script: Script) {
    loop {
        let complaint = run(&script).await;
        agent.note_findings(|findings| findings.scripts[index] = complaint);
        sleep(script.interval).await;
    }
}

/// Ends a script's processes, also if the agent stops while it runs.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

/// As in Hadoop, the exit code does not count: a mistake in a script must not empty a whole cluster.
async fn run(script: &Script) -> Option<String> {
    let mut command = Command::new(&script.path);
    command.args(&script.arguments).process_group(0).stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => return Some(format!("cannot run the health script {}: {error}", script.path)),
    };
    let _group = ProcessGroup(child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())));
    let (mut output, mut bytes) = (child.stdout.take()?.take(MAX_OUTPUT_BYTES), Vec::new());
    if timeout(script.timeout, output.read_to_end(&mut bytes)).await.is_err() {
        return Some(format!("the health script {} timed out after {:?}", script.path, script.timeout));
    }
    String::from_utf8_lossy(&bytes).lines().find(|line| line.starts_with("ERROR")).map(shown)
}
