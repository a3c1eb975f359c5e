//! Reads an application's logs straight from its nodes, and delivers each byte once. If a node is away or has removed
//! them, an RM sends what that node has uploaded.
//!
//! ```text
//! reader: polls the application's report --starts--> a feed for each node --> pieces --> the caller's channel
//! ```
//!
//! Output that cannot be delivered is reported as a [`Loss`], so none goes missing in silence.

pub(crate) mod download;
mod event;
mod feed;
mod pieces;
mod reader;
mod uploads;

pub use event::{LogEvent, Loss, NodeEvent, Piece};
pub use pieces::Splitting;
pub use reader::{LogOptions, LogReader};
