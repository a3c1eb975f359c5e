//! The list of applications, and the search behind it.

use std::collections::BTreeMap;

use minijinja::Value;
use model::records::{ApplicationReport, ApplicationState, FinalStatus};
use model::wait::Wait;
use serde::{Deserialize, Serialize};

use crate::{Frame, Paging, View, templates};

/// YARN's state and final status in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Waiting,
    Running,
    Succeeded,
    Failed,
    Killed,
}

impl Status {
    pub fn of(state: ApplicationState, outcome: FinalStatus) -> Self {
        match (state, outcome) {
            (ApplicationState::Running, _) => Self::Running,
            (ApplicationState::Failed, _) | (ApplicationState::Finished, FinalStatus::Failed) => Self::Failed,
            (ApplicationState::Killed, _) | (ApplicationState::Finished, FinalStatus::Killed) => Self::Killed,
            (ApplicationState::Finished, _) => Self::Succeeded,
            _ => Self::Waiting,
        }
    }
}

/// The filters of the list. An empty field matches every application.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    /// Words that must each be part of the id, name, user, queue, type or a tag.
    pub q: String,
    /// `Waiting` also matches running applications that wait for more containers.
    pub status: Option<Status>,
    pub user: String,
    /// A full path. The queues below it count too.
    pub queue: String,
    pub page: usize,
}

/// One page of search results. The newest come first, but a search for waiting applications has the
/// oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    pub rows: Vec<Listed>,
    pub paging: Paging,
    /// How many applications match if the status filter is ignored. `counts` splits them by status.
    pub all: usize,
    pub counts: BTreeMap<Status, usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    pub report: ApplicationReport,
    pub status: Status,
    pub waits: Vec<Wait>,
}

#[derive(Serialize)]
pub struct ApplicationsPage {
    pub search: Search,
    pub found: Found,
}

impl View for ApplicationsPage {
    const TEMPLATE: &str = "applications.html";

    fn context(&self, _: &Frame) -> Value {
        templates::value(self)
    }
}
