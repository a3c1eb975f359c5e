//! Containers' logs: reading them, and keeping them for as long as their disks have room.
//!
//! Each application has an index beside its logs, so that serving them needs only the files. An application can have a
//! folder, with an index of its own, in several of the node's log folders.

mod application;
mod container;
mod files;
mod followed;
mod follower;
mod index;
mod monitor;
mod reads;
mod results;
mod retention;
mod space;
mod store;

pub(crate) use self::application::ApplicationLogs;
pub(crate) use self::files::{files, last_output, open, read_at};
pub(crate) use self::follower::{Follower, Progress, Selection};
pub(crate) use self::index::{DiscardedStream, IndexLine, TaskResults, append_to_index};
pub(crate) use self::monitor::LogFolderMonitor;
pub(crate) use self::reads::READS_PER_FOLDER;
pub(crate) use self::results::{ArchiveReader, archive_in, task_runs};
pub(crate) use self::space::{Space, Usage};
pub(crate) use self::store::{Lease, LogStore};
