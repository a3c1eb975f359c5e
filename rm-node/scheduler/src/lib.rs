//! Internal to Heddle: queues, limits, placement and preemption, free of I/O and clocks.
//!
//! The [`Scheduler`] runs on the leader. Calls go in, and a [`Plan`] of decisions and notices comes out. Every manager
//! applies each [`Decision`] to its own [`SchedulerState`], and [`Scheduler::rebuild`] can carry on from any of those.
//!
//! Each folder uses only the folders above it in this table.
//!
//! | Folder | Job |
//! |---|---|
//! | `queues` | Parses and checks the queue configuration, and computes each queue's share |
//! | `resources` | Compares, rounds and adds up resources |
//! | `reservations` | Books advance reservations in a calendar |
//! | `state` | The replicated state, and the decisions that change it |
//! | `index` | Owns the leader's state and all that is derived from it. Only its own methods can change either |
//! | `policy` | The rules, as functions that read a view of the index and return a value |
//! | `engine` | The [`Scheduler`], which asks the policy and commits the answer to the index |

mod engine;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod index;
mod policy;
pub mod queues;
mod reservations;
mod resources;
mod state;
#[cfg(test)]
mod tests;

pub use engine::{DerivedUsage, EndedBy, Notice, Plan, Scheduler};
pub use index::Timers;
pub use queues::{Problem, QueueSource, Right};
pub use state::{
    Admission, ContainerEvent, Decision, Delivery, Limits, LiveContainer, NodeSpec, SchedulerState, User,
};
