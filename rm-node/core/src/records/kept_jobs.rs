//! What is kept of ended `heddle run` jobs, so that they can be run again. It does not depend on their applications'
//! records, which may be forgotten sooner.

use std::sync::Arc;

use imbl::OrdMap;
use model::records::{ApplicationId, FinalStatus, TaskSet, Timestamp};
use serde::{Deserialize, Serialize};

use super::{AcceptedSubmission, StoredUpload, Uploads};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeptJobs {
    pub jobs: OrdMap<ApplicationId, Arc<KeptJob>>,
    /// Each is under the id of the job that uploaded it, and serves that job's reruns and scheduled runs too. Its
    /// `touched` is the end of the latest of them.
    pub(crate) uploads: Uploads,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptJob {
    /// With the whole launch context, which holds the job's variables.
    pub accepted: Arc<AcceptedSubmission>,
    pub ended: Timestamp,
    pub outcome: FinalStatus,
    pub succeeded: TaskSet,
    /// The key of its upload, which may have been dropped since.
    pub(crate) upload: Option<ApplicationId>,
    /// What it counts for against the limit.
    pub(crate) bytes: u64,
}

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum KeptChange {
    JobKept(Arc<KeptJob>),
    JobDropped(ApplicationId),
    /// Keeps the upload of this application, which has ended at this time.
    UploadKept(ApplicationId, Timestamp),
    UploadDropped(ApplicationId),
    /// Gives a new application an upload that is kept, or that an unfinished application has.
    UploadCopied {
        from: ApplicationId,
        to: ApplicationId,
    },
}

impl KeptJobs {
    /// `live` has the uploads of the unfinished applications. A copy shares the bytes in memory, and none is logged.
    pub(super) fn apply(&mut self, change: &KeptChange, live: &mut Uploads) {
        match *change {
            KeptChange::JobKept(ref job) => drop(self.jobs.insert(job.accepted.submission.id, job.clone())),
            KeptChange::JobDropped(id) => drop(self.jobs.remove(&id)),
            KeptChange::UploadKept(id, at) => {
                if let Some(mut upload) = live.0.get(&id).cloned() {
                    upload.touched = at;
                    self.uploads.0.insert(upload.copy_of.unwrap_or(id), upload);
                }
            }
            KeptChange::UploadDropped(key) => drop(self.uploads.0.remove(&key)),
            KeptChange::UploadCopied { from, to } => {
                if let Some(mut upload) = self.upload(from, live).cloned() {
                    upload.copy_of.get_or_insert(from);
                    live.0.insert(to, upload);
                }
            }
        }
    }

    pub(crate) fn upload<'a>(&'a self, key: ApplicationId, live: &'a Uploads) -> Option<&'a StoredUpload> {
        self.uploads.0.get(&key).or_else(|| live.0.get(&key))
    }
}
