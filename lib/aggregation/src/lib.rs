//! Internal to Heddle: writes, reads and expires aggregated logs.
//!
//! ```text
//! ROOT/USER/bucket-logs-tfile/NNNN/APPLICATION/HOST_PORT[_MILLIS]
//! ```
//!
//! Each of these files is a TFile that Hadoop's `yarn logs` can read. It also holds an [`Index`], which Hadoop skips.
//! The index says which bytes of which local files the TFile has, and where. So the [`Store`] alone shows what a node
//! has uploaded, and an upload that is repeated adds nothing twice. The archives of tasks' results lie outside the TFile's
//! blocks, so only that index leads to them.
//!
//! An agent's helper process uploads. The RMs read for viewers, and expire old files. Every call blocks.

mod index;
mod plan;
mod reading;
mod results;
mod retention;
mod selection;
mod settings;
mod sharing;
mod store;
#[cfg(test)]
mod tests;
mod tfile;
mod upload;

pub use index::{ContainerEnd, Index, Loss};
pub use plan::{LocalContainer, LocalFile, LocalLogs};
pub use reading::{ContainerLogs, LogFile, NodeLogs};
pub use retention::Expiry;
pub use selection::Selection;
pub use settings::{ENABLED, ROOT, Settings, is_on_s3};
pub use store::Store;
pub use upload::Upload;
