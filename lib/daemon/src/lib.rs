//! Internal to Heddle: what managers and agents share as long-running programs.

pub mod channel;
pub mod logging;
mod process;
pub mod procfs;

pub use process::{raise_file_limit, stop_requested};
