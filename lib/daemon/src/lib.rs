//! Internal to Heddle: what managers and agents share as long-running programs.

pub mod channel;
pub mod logging;
mod process;
pub mod procfs;
mod program_pages;

pub use process::{raise_file_limit, stop_requested};
pub use program_pages::unmap_program_pages;
