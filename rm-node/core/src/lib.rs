//! Internal to Heddle: the resource manager's replicated state and state machines. This crate does no I/O,
//! reads no clock and starts no thread.
//!
//! Each layer uses only those above it:
//!
//! | Layer | Job |
//! |---|---|
//! | [`calendar`] | Time zones, and the times of a schedule's runs |
//! | [`records`] | What is replicated about each entity, and the changes that can be applied to it |
//! | [`state`] | The whole replicated state, log entries, snapshots and backups |
//! | [`policy`] | The configuration values that the machines decide by |
//! | [`events`] | The messages that the machines receive, and the outputs that they produce |
//! | [`machines`] | One state machine for each kind of actor |

pub mod calendar;
pub mod events;
pub mod machines;
pub mod policy;
pub mod records;
pub mod state;
#[cfg(test)]
mod testing;
