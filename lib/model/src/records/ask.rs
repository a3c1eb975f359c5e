//! What an application master asks for.

use serde::{Deserialize, Serialize};

use super::{ExecutionType, Resources, TaskSet};

/// The location that means "anywhere". Its count is the total for the key.
pub const ANYWHERE: &str = "*";

/// The rack of a node that names none.
pub const DEFAULT_RACK: &str = "/default-rack";

/// One row of an AM's request table. Its count replaces the last one sent for the same row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    /// Lower numbers are served first.
    pub priority: i32,
    pub request_id: i64,
    /// A host, a rack, or [`ANYWHERE`].
    pub location: String,
    pub size: Resources,
    pub execution: ExecutionType,
    pub count: u32,
    /// False on a rack or [`ANYWHERE`] row forbids placing at that level.
    pub relax_locality: bool,
    pub label: Option<String>,
    /// Extension, on the [`ANYWHERE`] row: each grant takes the lowest of these indexes.
    pub tasks: Option<TaskSet>,
}

impl Ask {
    /// Guaranteed containers on any node.
    pub fn anywhere(priority: i32, size: Resources, count: u32) -> Self {
        Self {
            priority,
            request_id: 0,
            location: ANYWHERE.to_owned(),
            size,
            execution: ExecutionType::Guaranteed,
            count,
            relax_locality: true,
            label: None,
            tasks: None,
        }
    }
}

/// Hosts and racks to avoid from now on, and those to avoid no longer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlacklistChange {
    pub additions: Vec<String>,
    pub removals: Vec<String>,
}

impl BlacklistChange {
    pub fn is_empty(&self) -> bool {
        self.additions.is_empty() && self.removals.is_empty()
    }
}
