//! Submit applications to Heddle or Apache YARN, and write their application masters (AMs).
//!
//! Three types matter:
//!
//! - [`Cluster`] submits an [`Application`], reports on it and kills it.
//! - [`Master`] is an AM's line to the resource manager (RM). Tell it what you want, with
//!   [`Master::request`] and the like, and read what happens as a stream of [`Event`]s.
//! - [`Nodes`] starts, updates and stops the [`Container`]s that the RM grants.
//!
//! Calls ride out a change of leader and a restart of the RMs, and tokens renew themselves.
//! Everything runs on Tokio. This is a whole AM, with the code that submits it:
//!
//! ```no_run
#![doc = include_str!("../examples/hello.rs")]
//! ```

#![warn(missing_docs)]

mod application;
mod cluster;
mod container;
mod error;
#[doc(hidden)]
pub mod job;
mod launch;
mod master;
mod nodes;

use std::time::Duration;

pub use application::Application;
pub use cluster::Cluster;
pub use container::Container;
pub use error::{Error, Result};
pub use launch::Launch;
pub use master::{Event, Master, MasterBuilder, Pending, Request, Ticket, Update};
pub use model::records::{
    ANYWHERE, ApplicationId, ApplicationReport, ApplicationState, Ask, AttemptId, BlacklistChange,
    Completion, ContainerId, ContainerPhase, ContainerStatus, DEFAULT_RACK, ExecutionType, ExitStatus,
    FinalStatus, MemoryUse, NodeChange, NodeId, NodeReport, Refusal, RefusalKind, ReservationId, Resources,
    RunCost, Signal, TaskHistory, TaskSet, Token, Unit, UpdateError, UpdateFault, UpdateKind, UpdateRequest,
};
pub use nodes::Nodes;

/// Calls `check` at once, and again after each `pause`, until it returns true.
pub async fn wait_for(pause: Duration, mut check: impl AsyncFnMut() -> bool) {
    while !check().await {
        tokio::time::sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn am_14_wait_for_returns_at_the_first_true_check() {
        let mut calls = 0;
        wait_for(Duration::from_secs(1), async || {
            calls += 1;
            calls == 3
        })
        .await;
        assert_eq!(calls, 3);
    }
}
