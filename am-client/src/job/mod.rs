//! The AM of a `heddle run` job, and its protocol with `heddle task`. This module is not part
//! of the stable API.
//!
//! ```text
//! heddle run --- Spec, inside the submission ---> shell <-- events, effects --> state
//! heddle task -- control ----------------------->   |
//!                                              RM and nodes
//! ```
//!
//! `state` makes the decisions, and `shell` does the I/O. The AM's standard output is for the user,
//! and `heddle run` relays it. The final summary is the application's diagnostics.

#![allow(missing_docs)]

mod answer_key;
pub mod control;
mod launcher;
mod meeting;
mod shell;
mod state;
mod summary;

use std::process::ExitCode;

pub use self::shell::apply;
pub use self::summary::task_ranges;

/// Runs the AM in the container that a node has started for it.
pub fn main() -> ExitCode {
    daemon::logging::start_plain();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(anyhow::Error::from).and_then(|runtime| runtime.block_on(shell::run())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
