//! What each call does, grouped by its subject.

pub(super) mod aggregated_logs;
pub(super) mod applications;
mod attributes;
pub(super) mod backup;
pub(super) mod certificates;
mod cluster;
pub(super) mod conditions;
mod control;
pub(super) mod history;
pub(super) mod jobs;
mod labels;
mod master;
pub(super) mod members;
mod nodes;
pub(super) mod pages;
pub(super) mod proxy;

pub(super) mod queues;
mod refresh;
pub(super) mod reruns;
mod reservations;
pub(super) mod schedules;
pub(super) mod sessions;
pub(super) mod submit;
pub(super) mod summaries;
pub(super) mod tokens;
pub(super) mod upgrade;
mod users;

use std::sync::Arc;

use hadoop::rpc::Caller;
use model::calls::{Call, SubmitApplication};
use model::records::{ApplicationId, Refusal};
use model::text::shown;
use rm_core::records::ApplicationRecord;
use rm_core::state::ClusterState;

use super::access::Rights;
use crate::epoch::Leader;

const MAX_CALL_BYTES: usize = 8 << 20;

/// Refuses an oversized call before it is decoded.
pub(super) fn check_size(call: &str, bytes: usize) -> Result<(), Refusal> {
    let limit = if call == SubmitApplication::NAME { submit::MAX_SUBMISSION_BYTES } else { MAX_CALL_BYTES };
    check_length(&format!("This {call} call"), bytes, limit)
}

fn check_length(what: &str, bytes: usize, limit: usize) -> Result<(), Refusal> {
    if bytes <= limit {
        return Ok(());
    }
    Err(Refusal::general(format!("{what} is {bytes} bytes long, and the limit is {limit} bytes")))
}

pub(super) fn unknown_call(name: &str) -> Refusal {
    Refusal::general(format!(
        "The leading resource manager runs a release that lacks the call {}; upgrade every manager",
        shown(name)
    ))
}

/// An application in the state or in the history, the state that it was read from, and the caller's rights over it.
struct Found {
    state: Arc<ClusterState>,
    record: Arc<ApplicationRecord>,
    rights: Rights,
}

impl Found {
    async fn any(id: ApplicationId, caller: &Caller, leader: &Leader) -> Result<Self, Refusal> {
        let (state, record) = history::find(id, leader).await?;
        let mut rights = Rights::as_owner(caller);
        if !rights.owns(&record) {
            rights = Rights::over([&*record], caller, leader).await?;
        }
        Ok(Self { state, record, rights })
    }

    async fn to_view(id: ApplicationId, caller: &Caller, leader: &Leader) -> Result<Self, Refusal> {
        let found = Self::any(id, caller, leader).await?;
        found.rights.require_view(&found.record)?;
        Ok(found)
    }

    async fn to_modify(id: ApplicationId, caller: &Caller, leader: &Leader) -> Result<Self, Refusal> {
        let found = Self::any(id, caller, leader).await?;
        found.rights.require_modify(&found.record)?;
        Ok(found)
    }
}
