//! Internal to Heddle: queues, limits, placement and preemption, free of I/O and clocks.
//!
//! The [`Ledger`] is the replicated half, and changes only by applying a [`Decision`]. The [`Scheduler`]
//! runs on the leader: calls go in, and a [`Plan`] of decisions and notices comes out. All else that it
//! keeps is an index over its ledger, so that [`Scheduler::rebuild`] can carry on from any decision.

mod books;
mod engine;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod ledger;
mod measure;
pub mod queues;
mod records;
mod report;
mod reservations;
#[cfg(test)]
mod tests;

pub use engine::Scheduler;
pub use ledger::{ContainerEvent, Decision, Ledger, LiveContainer};
pub use queues::{Problem, QueueSource, Right};
pub use records::{Admission, Delivery, EndedBy, Limits, NodeSpec, Notice, Plan, Timers, User};
pub use report::DerivedUsage;

/// The name of a partition. The default partition's is empty.
type Label = std::sync::Arc<str>;
