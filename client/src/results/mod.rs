//! Fetches the results of a job's tasks into a folder, as `FOLDER/INDEX/PATH`.
//!
//! ```text
//! the job's logs, or each node's list --> catalog: each task's last run --> transfer --> staging --> folder
//!                                                  source: a node, or its uploads --^
//! ```
//!
//! [`fetch`] brings what a job has now. A [`Follower`] brings results while the caller follows the job's logs. Whatever
//! cannot be fetched is named in [`Fetched::losses`].

mod catalog;
mod fetcher;
mod folder;
mod follower;
mod mark;
mod source;
mod staging;
#[cfg(test)]
mod tests;
mod transfer;

use std::path::{Path, PathBuf};

use anyhow::Result;
use model::records::{ApplicationId, TaskSet};

use self::fetcher::Fetcher;
pub use self::folder::{Destination, check_folder};
pub use self::follower::{Follower, Observer};
use crate::cluster::Cluster;
use crate::job::Warn;

/// What a fetch has done.
#[derive(Debug, Default)]
pub struct Fetched {
    /// Absent if there was nothing to put in it.
    pub folder: Option<PathBuf>,
    /// The tasks whose results are in the folder.
    pub tasks: TaskSet,
    /// A line for each of the first results that could not be kept or fetched.
    pub losses: Vec<String>,
    /// Whether another fetch into the same folder could bring some of those.
    pub can_resume: bool,
    /// Lines about what the user should know, and is no loss.
    pub notes: Vec<String>,
    /// Whether the job had ended when the fetch began.
    pub has_job_ended: bool,
}

/// Fetches the results of each task's last run into `folder`, which is made if there are any. It continues an earlier
/// fetch into the same folder, and skips what is already there.
///
/// With `tasks`, it fetches only those, provided that they have ended. Otherwise, while the job runs, it fetches only the
/// tasks that have succeeded, because a failed one may run again.
pub async fn fetch(
    cluster: &Cluster,
    id: ApplicationId,
    folder: &Path,
    tasks: Option<TaskSet>,
    warn: Warn,
) -> Result<Fetched> {
    check_folder(folder)?;
    let destination = Destination::Given(folder.to_owned());
    Fetcher::new(cluster, id, destination, tasks, Vec::new(), warn).fetch_all(false).await
}
