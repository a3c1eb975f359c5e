//! An epoch is one unbroken period of leadership. The actors live for one epoch.
//!
//! ```text
//! inbox, timers -> a wave through the actors -> journal -> Raft -> applied state
//!                                                  `-> outputs, once applied and under the lease
//! ```

mod agents;
mod clock;
mod connections;
mod journal;
mod leader;
mod live_status;
mod queue_tree;
mod serving;
mod start;

pub(crate) use self::connections::NodeConnection;
#[cfg(test)]
pub(crate) use self::journal::Proposer;
pub(crate) use self::leader::{CurrentLeader, Leader, leadership_lost, run_blocking, unreadable_history};
pub(crate) use self::live_status::LiveStatus;
pub(crate) use self::start::Epochs;
