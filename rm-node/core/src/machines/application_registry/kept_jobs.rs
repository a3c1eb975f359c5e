//! Which ended jobs are kept for a rerun, and when they are dropped.
//!
//! Descriptions and uploads each have a limit of their own, apart from the limits on unfinished jobs' uploads. When
//! one is reached, the user who holds the most loses the oldest. So nobody can push another user below an equal share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::records::{ApplicationId, JOB_KIND, Refusal, Timestamp};
use schema::Format;

use super::ApplicationRegistry;
use crate::events::{Ending, Step};
use crate::policy::KEPT_UPLOADS_LIMIT;
use crate::records::{ClusterChange, KeptChange, KeptJob, KeptJobs, StoredUpload};

/// What a job or an upload takes in memory beyond its encoded size. It also bounds their numbers.
const OVERHEAD_BYTES: u64 = 1024;

/// This is derived from the kept jobs, so it is not replicated.
#[derive(Default, PartialEq)]
pub(super) struct KeptSizes {
    jobs: Shares,
    uploads: Shares,
}

#[derive(Default, PartialEq)]
struct Shares {
    bytes: u64,
    users: BTreeMap<Arc<str>, Share>,
}

#[derive(Default, PartialEq)]
struct Share {
    bytes: u64,
    by_age: BTreeSet<(Timestamp, ApplicationId)>,
}

/// A kept job or upload.
struct Item {
    key: ApplicationId,
    owner: Arc<str>,
    ended: Timestamp,
    bytes: u64,
}

impl Item {
    fn of_job(job: &KeptJob) -> Self {
        let accepted = &job.accepted;
        Self {
            key: accepted.submission.id,
            owner: accepted.admission.user.clone(),
            ended: job.ended,
            bytes: job.bytes,
        }
    }

    fn of_upload(key: ApplicationId, upload: &StoredUpload) -> Self {
        Self { key, owner: upload.owner.clone(), ended: upload.touched, bytes: upload.total + OVERHEAD_BYTES }
    }
}

impl Shares {
    fn add(&mut self, item: Item) {
        let share = self.users.entry(item.owner).or_default();
        share.by_age.insert((item.ended, item.key));
        share.bytes += item.bytes;
        self.bytes += item.bytes;
    }

    fn remove(&mut self, item: &Item) {
        let Some(share) = self.users.get_mut(&item.owner) else { return };
        share.by_age.remove(&(item.ended, item.key));
        share.bytes -= item.bytes;
        self.bytes -= item.bytes;
        if share.by_age.is_empty() {
            self.users.remove(&item.owner);
        }
    }

    fn next_to_drop(&self, limit: u64) -> Option<ApplicationId> {
        if self.bytes <= limit {
            return None;
        }
        let largest = self.users.values().max_by_key(|share| share.bytes)?;
        largest.by_age.first().map(|(_, key)| *key)
    }

    fn ended_by(&self, cutoff: Timestamp) -> Vec<ApplicationId> {
        let old = self
            .users
            .values()
            .flat_map(|share| share.by_age.iter().take_while(|(ended, _)| *ended <= cutoff));
        old.map(|(_, key)| *key).collect()
    }
}

impl KeptSizes {
    pub(super) fn new(kept: &KeptJobs) -> Self {
        let mut sizes = Self::default();
        for job in kept.jobs.values() {
            sizes.jobs.add(Item::of_job(job));
        }
        for (key, upload) in &kept.uploads.0 {
            sizes.uploads.add(Item::of_upload(*key, upload));
        }
        sizes
    }
}

impl ApplicationRegistry {
    pub(super) fn keep_job(&mut self, Ending { accepted, outcome, succeeded }: Ending, step: &mut Step) {
        let limits = self.policy.kept_jobs;
        let is_job = accepted.submission.kind == JOB_KIND && !accepted.submission.is_schedule();
        if !is_job || step.format < Format(2) || limits.retention_ms == 0 {
            return;
        }
        let id = accepted.submission.id;
        let upload = self.record.uploads.0.get(&id).map(|upload| upload.copy_of.unwrap_or(id));
        let mut job = KeptJob { accepted, ended: step.now.wall, outcome, succeeded, upload, bytes: 0 };
        job.bytes = schema::encode_newest(&job).len() as u64 + OVERHEAD_BYTES;
        if job.bytes > limits.description_bytes {
            return;
        }
        // On a cluster that is not secure, a client can use a forgotten id again.
        self.drop_kept_job(id, step);
        self.kept_sizes.jobs.add(Item::of_job(&job));
        self.decide(ClusterChange::Kept(KeptChange::JobKept(Arc::new(job))), step);
        self.keep_upload(id, step);
        self.trim_kept_jobs(step);
    }

    fn keep_upload(&mut self, id: ApplicationId, step: &mut Step) {
        let Some(upload) = self.record.uploads.0.get(&id) else { return };
        let item = Item { ended: step.now.wall, ..Item::of_upload(upload.copy_of.unwrap_or(id), upload) };
        if item.bytes > self.policy.kept_jobs.upload_bytes {
            return;
        }
        if let Some(earlier) = self.record.kept.uploads.0.get(&item.key) {
            self.kept_sizes.uploads.remove(&Item::of_upload(item.key, earlier));
        }
        self.kept_sizes.uploads.add(item);
        self.decide(ClusterChange::Kept(KeptChange::UploadKept(id, step.now.wall)), step);
    }

    fn drop_kept_job(&mut self, id: ApplicationId, step: &mut Step) {
        let Some(job) = self.record.kept.jobs.get(&id) else { return };
        self.kept_sizes.jobs.remove(&Item::of_job(job));
        self.decide(ClusterChange::Kept(KeptChange::JobDropped(id)), step);
    }

    fn drop_kept_upload(&mut self, key: ApplicationId, step: &mut Step) {
        let Some(upload) = self.record.kept.uploads.0.get(&key) else { return };
        self.kept_sizes.uploads.remove(&Item::of_upload(key, upload));
        self.decide(ClusterChange::Kept(KeptChange::UploadDropped(key)), step);
    }

    fn trim_kept_jobs(&mut self, step: &mut Step) {
        let limits = self.policy.kept_jobs;
        while let Some(id) = self.kept_sizes.jobs.next_to_drop(limits.description_bytes) {
            self.drop_kept_job(id, step);
        }
        while let Some(key) = self.kept_sizes.uploads.next_to_drop(limits.upload_bytes) {
            self.drop_kept_upload(key, step);
        }
    }

    /// It also applies the limits, which may be lower on this leader than on the last.
    pub(super) fn expire_kept_jobs(&mut self, step: &mut Step) {
        let cutoff = step.now.wall.saturating_sub(self.policy.kept_jobs.retention_ms);
        for id in self.kept_sizes.jobs.ended_by(cutoff) {
            self.drop_kept_job(id, step);
        }
        for key in self.kept_sizes.uploads.ended_by(cutoff) {
            self.drop_kept_upload(key, step);
        }
        self.trim_kept_jobs(step);
    }

    /// The key of a job's upload. The rerun's copy counts against the limits like any other upload.
    pub(super) fn upload_for_rerun(&self, of: ApplicationId, user: &str) -> Result<ApplicationId, Refusal> {
        let kept = &self.record.kept;
        // A job shows as finished a moment before its AM has exited, and it is not kept until then.
        let key =
            if self.live.contains(&of) { Some(of) } else { kept.jobs.get(&of).and_then(|job| job.upload) };
        let found = key.and_then(|key| Some((key, kept.upload(key, &self.record.uploads)?)));
        let Some((key, upload)) = found.filter(|(_, upload)| *upload.owner == *user) else {
            return Err(Refusal::general(format!(
                "The files of {of} are no longer kept. The cluster keeps {} MiB of ended jobs' files \
                 ({KEPT_UPLOADS_LIMIT}), drops the oldest to make room, and restores none from a backup. Submit the \
                 job again with `heddle run`",
                self.policy.kept_jobs.upload_bytes >> 20
            )));
        };
        self.record.uploads.check_room(user, upload.total, self.policy.uploads)?;
        Ok(key)
    }
}
