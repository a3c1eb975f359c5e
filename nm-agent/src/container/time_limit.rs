//! Stops a container at its time limit, and gives a stopping container its grace time.

use std::time::Duration;

use model::records::ExitStatus;
use nm_core::{ExitReason, LiveContainer};
use rustix::process::Signal;
use tokio::time::Instant;

use super::{ContainerEvent, ContainerTask, DesiredState, KILL_REPEAT};
use crate::enforce::{processes, tree};

pub(super) struct Timing {
    limit: Option<Duration>,
    pub(super) grace: Option<Duration>,
    /// When the limit is reached. It is absent before the start, and once it has been dealt with.
    deadline: Option<Instant>,
    /// Present once SIGTERM has been sent.
    grace_end: Option<Instant>,
}

impl Timing {
    pub(super) fn of(live: &LiveContainer) -> Self {
        Self { limit: live.time_limit(), grace: live.grace(), deadline: None, grace_end: None }
    }

    /// `age` is how long the container's first process has already run.
    pub(super) fn start(&mut self, age: Duration) {
        self.deadline = self.limit.map(|limit| Instant::now() + limit.saturating_sub(age));
    }

    pub(super) fn no_later_than(&self, due: Instant) -> Instant {
        self.deadline.map_or(due, |deadline| deadline.min(due))
    }

    /// A run that outlasted its limit has failed, even if no agent was there to stop it.
    pub(super) fn overrun(&self, duration_ms: Option<u64>) -> Option<ExitReason> {
        let duration = Duration::from_millis(duration_ms?);
        self.limit.filter(|limit| duration > *limit).map(out_of_time)
    }
}

fn out_of_time(limit: Duration) -> ExitReason {
    let text = format!("Container stopped for running longer than its time limit of {limit:?}.");
    ExitReason::new(ExitStatus::EXCEEDED_TIME_LIMIT, text)
}

impl ContainerTask {
    /// The kernel knows when an adopted container started, so the time without an agent counts too.
    pub(super) async fn resume_timing(&mut self) {
        if self.timing.limit.is_some() {
            let age = self.on_tree(|tree| processes::age(&tree.root.or_else(|| tree::oldest_process(tree))?));
            let age = age.await.unwrap_or_default();
            self.timing.start(age);
        }
    }

    /// Enforces the time limit along with the other limits. Returns when to call this again.
    pub(super) async fn enforce_with_time(&mut self, desired: &DesiredState) -> Instant {
        if desired.is_in_grace {
            return self.give_grace(desired).await;
        }
        if self.timing.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some()
            && let Some(limit) = self.timing.limit
            // If the first process has ended in time, the keeper is only cleaning up.
            && self.on_tree(|tree| tree.root.is_none_or(|root| processes::is_alive(&root))).await
        {
            self.tell(ContainerEvent::OverLimit(self.id, out_of_time(limit))).await;
        }
        let due = self.enforce_limits(desired).await;
        self.timing.no_later_than(due)
    }

    async fn give_grace(&mut self, desired: &DesiredState) -> Instant {
        let end = match self.timing.grace_end {
            Some(end) => end,
            None => {
                self.change_tree(|tree| tree::signal(tree, Signal::TERM)).await;
                *self.timing.grace_end.insert(Instant::now() + self.timing.grace.unwrap_or_default())
            }
        };
        if Instant::now() < end {
            return end.min(self.enforce_limits(desired).await);
        }
        self.change_tree(tree::kill).await;
        Instant::now() + KILL_REPEAT
    }
}
