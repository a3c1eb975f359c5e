//! The report that completes a submission in Hadoop's client.
//!
//! That client follows a submit with a report, and takes FAILED there to mean that the submission was
//! rejected: it throws, and returns no id. On YARN no master can start and fail so soon, but here one can.
//! So that one report shows such an application as it stood when it was accepted.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use model::records::{ApplicationId, ApplicationReport, ApplicationState, FinalStatus};
use tokio::time::Instant;

/// A report that is requested later than this after the submit is not part of the submission.
const WINDOW: Duration = Duration::from_secs(3);
const MAX_REMEMBERED: usize = 4096;

type Submits = HashMap<(SocketAddr, ApplicationId), Instant>;

/// The submits, by connection, that no report has followed yet.
#[derive(Default)]
pub(super) struct Submitters(Mutex<Submits>);

impl Submitters {
    fn submits(&self) -> MutexGuard<'_, Submits> {
        self.0.lock().expect("a panic ends the process")
    }

    pub(super) fn submitted(&self, connection: SocketAddr, id: ApplicationId) {
        let mut submits = self.submits();
        if submits.len() >= MAX_REMEMBERED {
            submits.clear();
        }
        submits.insert((connection, id), Instant::now());
    }

    /// True once, for the report that follows a submit.
    pub(super) fn is_confirming(&self, connection: SocketAddr, id: ApplicationId) -> bool {
        self.submits().remove(&(connection, id)).is_some_and(|at| at.elapsed() < WINDOW)
    }
}

/// Shows an application that failed after its launch as ACCEPTED. A rejected one was never launched, and stays FAILED.
pub(super) fn as_accepted(report: ApplicationReport) -> ApplicationReport {
    if report.state != ApplicationState::Failed || report.launched == 0 {
        return report;
    }
    ApplicationReport {
        state: ApplicationState::Accepted,
        final_status: FinalStatus::Undefined,
        diagnostics: String::new(),
        progress: 0.0,
        finished: 0,
        ..report
    }
}
