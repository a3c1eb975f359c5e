//! Keepers: the processes that are the parents of containers.
//!
//! Only a parent learns an exit code, and the agent may die. So each container is started by a keeper, which is the
//! agent's program under another name. A keeper runs one container at a time, from creating its folders to removing
//! them, and copies its output to its logs. Then it takes the next, so a launch costs one vfork and one exec. If the
//! agent is gone when the container ends, the keeper leaves the [`Outcome`] in a file and exits. That file, and the
//! messages of [`control`], are all that a later release must understand.
//!
//! When a container's process is replaced, each run has a keeper's job of its own. The work folder then stays, and the
//! agent removes it when the container ends.

mod control;
mod job;
mod line_ends;
mod linker;
mod listing;
mod orphans;
mod output;
mod packing;
mod pool;
mod results;
mod sessions;
mod streams;
mod system;
mod work;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use model::exec::StandardInput;
use model::records::{ContainerId, ExitStatus};
use nm_core::{Process, RunLocation, run_name};
use rustix::process::{getpid, set_child_subreaper};
use serde::{Deserialize, Serialize};

pub(crate) use self::control::{ANSWER_TIMEOUT, Connection, ToKeeper, ToRelay};
use self::job::Runner;
pub(crate) use self::linker::{LINKER, WorkFolder, serve_as_linker};
pub(crate) use self::orphans::kill_unknown_containers;
pub(crate) use self::pool::{Keeper, Pool};
pub(crate) use self::results::{ResultsWanted, stop_keeping_results};
pub(crate) use self::streams::resize;
pub(crate) use self::work::WorkFiles;
use self::work::is_marked_to_keep;
use crate::enforce::{Limits, cgroup};
use crate::system::accounts::RunAs;
use crate::system::folders::create_private;
use crate::system::helper::{receive, tell};
use crate::system::trees::remove_tree;

pub(crate) const NAME: &str = "heddle-keeper";
/// The script in the work folder that runs the command of an ordinary YARN launch.
pub(crate) const SCRIPT_FILE: &str = "launch_container.sh";

/// Everything about one launch.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) id: ContainerId,
    /// 0 for the container's first process.
    pub(crate) run: u32,
    pub(crate) location: RunLocation,
    pub(crate) limits: Limits,
    pub(crate) kill_delay: Duration,
    pub(crate) program: Program,
}

impl Job {
    fn start_folder(&self) -> &Path {
        self.program.start_folder.as_ref().unwrap_or(&self.location.work)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Program {
    /// The folders to create besides the work folder and the log folder.
    pub(crate) folders: Vec<PathBuf>,
    pub(crate) work_files: WorkFiles,
    /// The links that the run before this one had in the work folder, each with the cache entry that it led into.
    pub(crate) old_links: Vec<(PathBuf, PathBuf)>,
    pub(crate) run_as: Option<RunAs>,
    pub(crate) arguments: Vec<OsString>,
    pub(crate) input: StandardInput,
    /// A later entry replaces an earlier one of the same name.
    pub(crate) environment: Vec<(String, OsString)>,
    /// Where the program starts, if not in the work folder.
    pub(crate) start_folder: Option<PathBuf>,
    pub(crate) results: Option<ResultsWanted>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum KeeperReport {
    Started(Process),
    Ended(Outcome),
    /// The keeper has cleaned up, and can take another job.
    Idle {
        /// The container's cgroup is as good as new, and the next job may name it again.
        keeps_cgroup: bool,
    },
}

/// Stored as a line of JSON, so that fields can be added, and then its CRC-32 in hex.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) exit: ExitStatus,
    /// Empty after a success.
    pub(crate) diagnostics: String,
    /// Absent if the container never ran.
    pub(crate) duration_ms: Option<u64>,
    /// The peak memory of the container's largest process.
    pub(crate) peak_mb: i64,
    /// The most that the container was charged, if the kernel killed one of its processes at the container's own limit.
    pub(crate) killed_at_mb: Option<i64>,
}

impl Outcome {
    pub(crate) fn unstarted(exit: ExitStatus, diagnostics: String) -> Self {
        Self { exit, diagnostics, duration_ms: None, peak_mb: 0, killed_at_mb: None }
    }

    pub(crate) fn path(exits: &Path, id: ContainerId, run: u32) -> PathBuf {
        exits.join(run_name(id, run))
    }

    pub(crate) fn read(path: &Path) -> Option<Self> {
        let text = fs::read_to_string(path).ok()?;
        let (json, _) = text.split_once('\n')?;
        serde_json::from_str(json).ok().filter(|_| with_checksum(json) == text)
    }

    pub(crate) fn write(&self, path: &Path) -> io::Result<()> {
        create_private(path.parent().unwrap_or(path))?;
        durable::replace_in_own_folder(path, 0o600, with_checksum(&serde_json::to_string(self)?).as_bytes())
            .map(drop)
    }
}

fn with_checksum(json: &str) -> String {
    format!("{json}\n{:08x}", crc32fast::hash(json.as_bytes()))
}

pub(crate) fn serve(exits: &Path) {
    // Even a container's daemons stay below this process.
    let _ = set_child_subreaper(Some(getpid()));
    let mut runner = Runner::default();
    let mut last = None;
    let mut cgroup = None;
    // A failed write is ignored: if the agent is gone, the next read fails too.
    let tell = |reports: &[KeeperReport]| drop(tell(reports));
    let is_dismissed = loop {
        let job: Job = match receive() {
            Ok(Some(job)) => job,
            result => break result.is_ok(),
        };
        let outcome = runner.run(&job, |root| tell(&[KeeperReport::Started(root)]));
        let ended = KeeperReport::Ended(outcome.clone());
        let idle = KeeperReport::Idle { keeps_cgroup: runner.cgroup.is_some() };
        if runner.spare.is_some() {
            tell(&[ended, idle]);
        } else {
            tell(&[ended]);
            if job.run == 0 && !is_marked_to_keep(&job.location.work) {
                remove_tree(&job.location.work);
            }
            tell(&[idle]);
        }
        last = Some((job.id, job.run, outcome));
        cgroup = job.location.tree.cgroup;
    };
    // The agent sends the next job or a dismissal only after it has journalled the last outcome. So the file is needed
    // only if neither has come.
    if let (false, Some((id, run, outcome))) = (is_dismissed, last) {
        let _ = outcome.write(&Outcome::path(exits, id, run));
    }
    runner.clear();
    if let Some(cgroup) = &cgroup {
        cgroup::remove_parent(cgroup);
    }
}
