//! What is replicated about each entity, and the changes that can be applied to it.
//!
//! Applying a change uses no policy and no clock, so every RM gets the same result. These types are stored, so
//! the order of their fields and variants must not change.

mod application;
mod attempt;
mod certificates;
mod cluster;
mod history;
mod hosts;
mod identity;
mod kept_jobs;
mod log_uploads;
mod node;
mod node_changes;
mod node_registry;
mod node_set;
mod renewal;
mod schedule;
mod tokens;
mod uploads;

use std::time::Duration;

pub use application::{AcceptedSubmission, ApplicationChange, ApplicationPhase, ApplicationRecord};
pub(crate) use attempt::next_response_id;
pub use attempt::{AttemptChange, AttemptRecord, SchedulerAnswer, StoredResponse};
pub(crate) use certificates::{CERTIFICATE_LIFETIME_MS, is_named, revocation_text};
pub use certificates::{
    CertificateChange, CertificateRejection, CertificateStatus, NodeCertificate, NodeCertificates,
};
#[cfg(test)]
pub(crate) use cluster::MAX_USED_IDS;
pub use cluster::{ApplicationRegistryRecord, ClusterChange};
pub use history::HistoryChange;
pub use hosts::{HostLists, HostVerdict};
pub use identity::{ClusterIdentity, KeySource};
pub use kept_jobs::{KeptChange, KeptJob, KeptJobs};
pub use log_uploads::LogUploads;
use model::records::Timestamp;
pub use node::{Drain, NodeAdmission, NodeRecord};
pub use node_changes::NodeChangeLog;
pub use node_registry::{AccessFiles, NodeRegistryChange, NodeRegistryRecord, NodeSizes, Reading};
pub use node_set::{NodeNumber, NodeSet};
pub use renewal::{AwaitedUploads, KeptToken, RenewalChange, RenewalRecord, TokenHolder, TokenNumber};
pub use schedule::Schedule;
pub(crate) use tokens::DAY_MS;
pub use tokens::{TokenChange, TokenRecord, UserTokens};
pub(crate) use uploads::StoredUpload;
pub use uploads::{UploadChange, UploadPiece, Uploads};

/// Zero if the deadline has passed.
pub(crate) fn time_until(deadline: Timestamp, now: Timestamp) -> Duration {
    Duration::from_millis(deadline.saturating_sub(now).try_into().unwrap_or(0))
}
