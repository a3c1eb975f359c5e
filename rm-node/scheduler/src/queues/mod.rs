//! The tree of queues that a `capacity-scheduler.xml` describes.
//!
//! A [`QueueSource`] is the replicated text of the keys. [`QueueTree::parse`] turns it into settings, or
//! into every reason to refuse it. The tree holds no usage: it answers what a queue is promised, who may
//! use it, where a submission goes, and whether a new source may replace it.

mod acl;
mod auto;
mod capacity;
mod edit;
mod mapping;
mod placement;
mod plans;
mod queue;
mod reader;
mod refresh;
mod resolve;
mod settings;
mod shares;
mod source;
#[cfg(test)]
pub(crate) mod tests;
mod tree;
mod unread;
mod validate;
mod warnings;

pub use acl::{Acl, Right};
pub use capacity::{Amount, Capacity};
pub use edit::QueueEdit;
pub use placement::Submission;
pub use plans::{PlanRole, PlanRules, ReservationSettings};
pub use queue::{ApplicationOrder, AutoCreation, Entitlement, Labels, Queue, QueueId, QueueOrder};
pub use settings::{Calculator, IntraQueuePreemption, Preemption, Settings};
pub use shares::Share;
pub use source::QueueSource;
pub use tree::QueueTree;

/// A reason to refuse a source, or a warning about one.
pub type Problem = config::ConfigError;

/// Puts each problem on a line of its own.
pub fn describe(problems: &[Problem]) -> String {
    problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n")
}
