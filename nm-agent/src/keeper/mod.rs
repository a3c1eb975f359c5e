//! Keepers: the processes that are the parents of containers.
//!
//! Only a parent learns an exit code, and the agent may die. So each container is started by a keeper, which is
//! this program again. A keeper runs one container at a time, from making its folders to removing them, and then
//! takes the next, so a launch costs one fork and one exec. If the agent is gone when the container ends, the
//! keeper leaves the [`Outcome`] in a file and exits. That file is all that a later release must understand.

mod job;
mod pool;
mod system;

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, process};

use protocol::records::{ContainerId, ExitStatus};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::pool::{Keeper, Pool};
use crate::enforce::{Limits, Process};
use crate::folders::{remove_tree, write_whole};
use crate::node::Site;

const NAME: &str = "heddle-keeper";

/// Everything about one launch.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) id: ContainerId,
    pub(crate) site: Site,
    pub(crate) limits: Limits,
    pub(crate) kill_delay: Duration,
    pub(crate) program: Program,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Program {
    /// To create besides the site's own.
    pub(crate) folders: Vec<PathBuf>,
    /// Each name in the work folder, and what it stands for.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
    pub(crate) files: Vec<(String, Vec<u8>)>,
    pub(crate) arguments: Vec<OsString>,
    /// A later entry replaces an earlier one of the same name.
    pub(crate) environment: Vec<(String, OsString)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum News {
    Started(Process),
    Ended(Outcome),
    /// It has cleaned up, and can take another job.
    Idle,
}

/// Stored as JSON, so that fields can be added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) exit: ExitStatus,
    /// Empty after a success.
    pub(crate) diagnostics: String,
    /// Absent if it never ran.
    pub(crate) duration_ms: Option<u64>,
    /// Of its largest process.
    pub(crate) peak_mb: i64,
    /// See [`crate::enforce::Sample::killed_at_mb`].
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
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }
}

/// If an agent started this process as a keeper, serves as one and never returns.
pub fn keep_if_asked() {
    let mut arguments = env::args_os();
    if let (true, Some(exits)) = (arguments.next().is_some_and(|name| name == NAME), arguments.next()) {
        system::become_keeper(NAME);
        serve(Path::new(&exits));
        process::exit(0);
    }
}

fn serve(exits: &Path) {
    let (mut last, mut group) = (None, None);
    let is_dismissed = loop {
        let job: Job = match receive() {
            Ok(Some(job)) => job,
            result => break result.is_ok(),
        };
        let outcome = job::run(&job, |root| tell(&News::Started(root)));
        tell(&News::Ended(outcome.clone()));
        job.site.tree.group.iter().for_each(|group| group.remove());
        remove_tree(&job.site.work);
        tell(&News::Idle);
        (last, group) = (Some((job.id, outcome)), job.site.tree.group);
    };
    // The agent sends a next job or a dismissal only after it has journalled the last outcome.
    if let (false, Some((id, outcome))) = (is_dismissed, last) {
        let _ = write_whole(&Outcome::path(exits, id), &serde_json::to_vec(&outcome).unwrap_or_default());
    }
    group.iter().for_each(|group| group.remove_parent());
}

fn framed(message: &impl Serialize) -> Vec<u8> {
    let body = codec::encode(message);
    [&(body.len() as u32).to_be_bytes()[..], &body].concat()
}

fn receive<T: DeserializeOwned>() -> io::Result<T> {
    let mut length = [0; 4];
    io::stdin().read_exact(&mut length)?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    io::stdin().read_exact(&mut body)?;
    codec::decode(&body).map_err(io::Error::other)
}

/// If the agent is gone, the next read says so.
fn tell(news: &News) {
    let _ = io::stdout().write_all(&framed(news)).and_then(|()| io::stdout().flush());
}
