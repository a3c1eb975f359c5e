//! Internal to Heddle: queues, limits, placement and preemption, free of I/O and clocks.
//!
//! The [`Ledger`] is the replicated half, and changes only by applying a [`Decision`]. The [`Scheduler`]
//! runs on the leader: calls go in, and a [`Plan`] of decisions and notices comes out. All else that it
//! keeps is an index over its ledger, so that [`Scheduler::rebuild`] can carry on from any decision.

mod engine;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod index;
pub mod queues;
mod records;
mod report;
mod reservations;
mod resources;
mod state;
#[cfg(test)]
mod tests;

pub use engine::Scheduler;
pub use queues::{Problem, QueueSource, Right};
pub use records::{Admission, Delivery, EndedBy, Limits, NodeSpec, Notice, Plan, Timers, User};
pub use report::DerivedUsage;
pub use state::{ContainerEvent, Decision, Ledger, LiveContainer};

/// The name of a partition. The default partition's is empty.
type Label = std::sync::Arc<str>;
