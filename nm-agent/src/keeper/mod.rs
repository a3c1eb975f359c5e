//! Keepers: the processes that are the parents of containers.
//!
//! Only a parent learns an exit code, and the agent may die. So each container is started by a keeper, which is
//! this program again. A keeper runs one container at a time, from making its folders to removing them, and then
//! takes the next, so a launch costs one vfork and one exec. Meanwhile it copies the container's output to its logs.
//! If the agent is gone when the container ends, the
//! keeper leaves the [`Outcome`] in a file and exits. That file is all that a later release must understand.

mod job;
mod line_ends;
mod output;
mod pool;
mod system;
mod work;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use model::records::{ContainerId, ExitStatus};
use nm_core::{Process, RunLocation};
use rustix::process::{getpid, set_child_subreaper};
use serde::{Deserialize, Serialize};

use self::job::Bench;
pub(crate) use self::pool::{Keeper, Pool};
use self::work::Furniture;
use crate::enforce::{Limits, cgroup};
use crate::folders::create_private;
use crate::helper::{receive, tell};
use crate::trees::remove_tree;
use crate::users::RunAs;

pub(crate) const NAME: &str = "heddle-keeper";

/// Everything about one launch.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) id: ContainerId,
    pub(crate) location: RunLocation,
    pub(crate) limits: Limits,
    pub(crate) kill_delay: Duration,
    pub(crate) program: Program,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Program {
    /// To create besides the location's own.
    pub(crate) folders: Vec<PathBuf>,
    pub(crate) furniture: Furniture,
    pub(crate) run_as: Option<RunAs>,
    pub(crate) arguments: Vec<OsString>,
    /// A later entry replaces an earlier one of the same name.
    pub(crate) environment: Vec<(String, OsString)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum News {
    Started(Process),
    Ended(Outcome),
    /// It has cleaned up, and can take another job.
    Idle {
        /// The container's cgroup is as good as new, and the next job may name it again.
        keeps_group: bool,
    },
}

/// Stored as a line of JSON, so that fields can be added, and then its CRC-32 in hex.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) exit: ExitStatus,
    /// Empty after a success.
    pub(crate) diagnostics: String,
    /// Absent if it never ran.
    pub(crate) duration_ms: Option<u64>,
    /// Of its largest process.
    pub(crate) peak_mb: i64,
    /// The most that it was charged, if the kernel killed one of its processes at its own limit.
    pub(crate) killed_at_mb: Option<i64>,
}

impl Outcome {
    pub(crate) fn unstarted(exit: ExitStatus, diagnostics: String) -> Self {
        Self { exit, diagnostics, duration_ms: None, peak_mb: 0, killed_at_mb: None }
    }

    pub(crate) fn path(exits: &Path, id: ContainerId) -> PathBuf {
        exits.join(id.to_string())
    }

    pub(crate) fn read(path: &Path) -> Option<Self> {
        let text = fs::read_to_string(path).ok()?;
        let (json, _) = text.split_once('\n')?;
        serde_json::from_str(json).ok().filter(|_| sealed(json) == text)
    }

    pub(crate) fn write(&self, path: &Path) -> io::Result<()> {
        create_private(path.parent().unwrap_or(path))?;
        durable::replace_in_own_folder(path, 0o600, sealed(&serde_json::to_string(self)?).as_bytes())
            .map(drop)
    }
}

fn sealed(json: &str) -> String {
    format!("{json}\n{:08x}", crc32fast::hash(json.as_bytes()))
}

pub(crate) fn serve(exits: &Path) {
    // Even a container's daemons stay below this process.
    let _ = set_child_subreaper(Some(getpid()));
    let (mut bench, mut last, mut group) = (Bench::default(), None, None);
    // If the agent is gone, the next read says so.
    let tell = |news: &[News]| drop(tell(news));
    let is_dismissed = loop {
        let job: Job = match receive() {
            Ok(Some(job)) => job,
            result => break result.is_ok(),
        };
        let outcome = bench.run(&job, |root| tell(&[News::Started(root)]));
        let (ended, keeps_folder) = (News::Ended(outcome.clone()), bench.has_spare());
        let idle = News::Idle { keeps_group: bench.has_group() };
        if keeps_folder {
            tell(&[ended, idle]);
        } else {
            tell(&[ended]);
            remove_tree(&job.location.work);
            tell(&[idle]);
        }
        (last, group) = (Some((job.id, outcome)), job.location.tree.cgroup);
    };
    // The agent sends a next job or a dismissal only after it has journalled the last outcome.
    if let (false, Some((id, outcome))) = (is_dismissed, last) {
        let _ = outcome.write(&Outcome::path(exits, id));
    }
    bench.clear();
    if let Some(group) = &group {
        cgroup::remove_parent(group);
    }
}
