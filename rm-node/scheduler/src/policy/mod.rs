//! The scheduling rules. Each is a plain function that reads a [`View`](crate::index::View) and returns a value.
//!
//! A rule cannot change anything, so explanations and audits call the same functions as the pass does.

pub(crate) mod activation;
pub(crate) mod admission;
pub(crate) mod allocate;
pub(crate) mod ask;
pub(crate) mod borrowing;
mod claim;
pub(crate) mod consider;
pub(crate) mod explain;
pub(crate) mod filters;
mod holds;
pub(crate) mod limits;
pub(crate) mod opportunistic;
pub(crate) mod ordering;
mod placement;
pub(crate) mod preemption;
pub(crate) mod updates;
mod victims;

use crate::index::Rules;

pub(crate) const RULES: &Rules = &Rules {
    rank_application: ordering::rank_application,
    rank_queue: ordering::rank_queue,
    rank_changes_at: ordering::gang_ages_at,
    hold_suits_ask: holds::suits_ask,
};
