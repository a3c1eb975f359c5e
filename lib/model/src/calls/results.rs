//! The streams in which a node, or an RM for that node, sends the results of a job's tasks.
//!
//! The node's route is `GET /api/v1/apps/{application}/results`. Without a parameter it lists the runs of the job's
//! tasks on that node. With `archives=POSITIONS` it sends the archives at those [`ArchivePosition`]s, in that order.
//! The body is a sequence of [`ResultFrame`]s, each after its length.

use bytes::Bytes;
use schema::Format;
use serde::{Deserialize, Serialize};

use super::logs::append_frame;
use crate::records::{ContainerId, ExitStatus};

pub const RESULT_STREAM_TYPE: &str = "application/vnd.heddle.results.v2";
pub const RESULT_STREAM_FORMAT: Format = Format(2);

/// What became of the files that one run of a task has left. A run that left none has no such value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunResults {
    /// They are in an archive of this many bytes.
    Kept {
        length: u64,
    },
    Lost {
        reason: String,
    },
}

/// One task in one container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskRun {
    pub task: u32,
    pub container: ContainerId,
    pub exit: Option<ExitStatus>,
    /// Whether its results may be yet to come.
    pub is_running: bool,
    pub results: Option<RunResults>,
}

/// A place in one container's archive, written as `CONTAINER.OFFSET`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArchivePosition {
    pub container: ContainerId,
    pub offset: u64,
}

impl ArchivePosition {
    /// Writes the positions with commas between them.
    pub fn join(positions: &[Self]) -> String {
        let text = |Self { container, offset }: &Self| format!("{container}.{offset}");
        positions.iter().map(text).collect::<Vec<_>>().join(",")
    }

    pub fn split(text: &str) -> Result<Vec<Self>, &'static str> {
        let parse = |text: &str| {
            let (container, offset) = text.split_once('.')?;
            Some(Self { container: container.parse().ok()?, offset: offset.parse().ok()? })
        };
        let positions: Option<_> = text.split_terminator(',').map(parse).collect();
        positions.ok_or("Invalid archives: give a comma list of CONTAINER.OFFSET")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResultFrame {
    Run(TaskRun),
    /// The next bytes of an archive.
    Bytes {
        container: ContainerId,
        offset: u64,
        bytes: Bytes,
    },
    /// The rest of this archive cannot be sent.
    Unreadable {
        container: ContainerId,
        reason: String,
    },
    /// The last frame of a stream that was not cut short. Unless `is_complete`, a list may lack some of the node's runs.
    End {
        is_complete: bool,
    },
}

impl ResultFrame {
    pub fn append_to(&self, stream: &mut Vec<u8>) {
        append_frame(RESULT_STREAM_FORMAT, self, stream);
    }
}
