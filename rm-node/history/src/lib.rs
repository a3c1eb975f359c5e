//! Internal to Heddle: a resource manager's store of ended applications, containers and usage.
//!
//! ```text
//! applied log entries -> Recorder -> queue -> the writer's thread -> SQLite -> Reader
//! ```
//!
//! Every RM derives its own store from the log. The store knows how far in the log it has come, and a snapshot is saved
//! only once the store has synced everything before it. So after a crash, the log still has what the store lacks.
//!
//! An RM that is sent a snapshot never sees the entries before it, which leaves a [`Gap`] in its store. Each row
//! carries the log position of its last change, so the RM can fill the gap with another RM's later rows. A backup
//! holds the same [`Page`]s of rows, from the beginning.

mod application;
mod backup;
mod containers;
mod copying;
mod database;
mod expiry;
mod handle;
mod queue;
mod reader;
mod recorder;
mod rows;
mod tasks;
#[cfg(test)]
mod tests;
mod totals;
mod usage;
mod writer;

pub use application::EndedApplication;
pub use backup::{BackupFile, backup_end, backup_frame, backup_start};
pub use containers::{ContainerEnd, ContainerUpdate};
pub use copying::CopyMode;
pub use database::{Gap, Progress, decode, encode};
pub use expiry::Limits;
pub use handle::History;
pub use reader::{ListKey, Reader, Selection};
pub use recorder::Recorder;
pub use rows::{Cursor, Page, Rows};

/// Every type that is stored or copied, for the test that pins their layout.
pub type StoredTypes = (Page, EndedApplication, tasks::JobTasks, containers::Pack, totals::Amounts);
