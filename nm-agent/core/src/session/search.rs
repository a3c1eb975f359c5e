//! The search for the leader. Each RM is dialled on its own schedule, so an RM that is frozen delays no other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use schema::Format;

use super::{Action, CloseReason, ConnectionId, PATIENCE, Reported, SHORTEST_PAUSE};

const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// An RM that another names as the leader is dialled this soon. With no delay, two RMs that name each other would make
/// the agent spin.
const HINT_DELAY: Duration = Duration::from_millis(2);

#[derive(Clone, Debug)]
pub(super) struct Search {
    pub(super) began: Instant,
    candidates: Vec<Candidate>,
}

/// An RM that may be the leader.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub(super) manager: Arc<str>,
    connection: Option<ConnectionId>,
    /// When to dial or, if there is a connection, when to give it up.
    due: Instant,
    /// The connection's format and what its hello reported, once there has been a hello.
    pub(super) hello: Option<(Format, Reported)>,
}

impl Search {
    pub(super) fn new<'a>(managers: impl Iterator<Item = &'a Arc<str>>, began: Instant) -> Self {
        let mut search = Self { began, candidates: Vec::new() };
        for manager in managers {
            search.add(manager.clone(), began);
        }
        search
    }

    pub(super) fn next_poll(&self) -> Option<Instant> {
        self.candidates.iter().map(|candidate| candidate.due).min()
    }

    pub(super) fn find(&mut self, connection: ConnectionId) -> Option<&mut Candidate> {
        self.candidates.iter_mut().find(|candidate| candidate.connection == Some(connection))
    }

    /// A connection that has had no answer in time.
    pub(super) fn overdue(&self, now: Instant) -> Option<ConnectionId> {
        self.candidates
            .iter()
            .filter(|candidate| candidate.due <= now)
            .find_map(|candidate| candidate.connection)
    }

    /// Gives `connection` to an RM whose pause is over, and returns that RM.
    pub(super) fn dial_next(&mut self, connection: ConnectionId, now: Instant) -> Option<Arc<str>> {
        let is_due = |candidate: &&mut Candidate| candidate.connection.is_none() && candidate.due <= now;
        let candidate = self.candidates.iter_mut().find(is_due)?;
        candidate.connection = Some(connection);
        candidate.due = now + PATIENCE;
        Some(candidate.manager.clone())
    }

    /// Closes a connection, and pauses before its RM is dialled again. The pause grows with the length of the search.
    /// `jitter`, from 0 to 1, keeps the nodes of a cluster from all dialling at the same moment.
    pub(super) fn retry(
        &mut self,
        connection: ConnectionId,
        reason: CloseReason,
        jitter: f32,
        now: Instant,
    ) -> Option<Action> {
        let pause = (now.saturating_duration_since(self.began) / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let candidate = self.find(connection)?;
        candidate.connection = None;
        candidate.hello = None;
        candidate.due = now + pause.mul_f32(0.5 + jitter);
        Some(Action::Close { connection, reason })
    }

    pub(super) fn add(&mut self, manager: Arc<str>, now: Instant) {
        self.candidates.push(Candidate { manager, connection: None, due: now, hello: None });
    }

    /// Another RM has named `manager` as the leader.
    pub(super) fn hint(&mut self, manager: &str, now: Instant) {
        for candidate in &mut self.candidates {
            if candidate.connection.is_none() && *candidate.manager == *manager {
                candidate.due = candidate.due.min(now + HINT_DELAY);
            }
        }
    }

    /// Closes every connection of the search but `kept`.
    pub(super) fn end(self, kept: Option<ConnectionId>, actions: &mut VecDeque<Action>) {
        for connection in self.candidates.iter().filter_map(|candidate| candidate.connection) {
            if Some(connection) != kept {
                actions.push_back(Action::Close { connection, reason: CloseReason::NotNeeded });
            }
        }
    }
}
