//! What a reader of logs delivers.

use model::calls::{LogSource, RunResults};
use model::records::{ExitStatus, NodeId};

pub enum LogEvent {
    FromNode(NodeId, NodeEvent),
    /// The application has ended, and the reader waits for a node that holds output and does not answer.
    WaitingForNode {
        node: NodeId,
        reason: String,
    },
    /// This many of the application's nodes cannot be read: the managers have forgotten them, and no upload names them.
    NodesForgotten(usize),
    /// The cluster has no leader, for this reason. The reader keeps trying.
    LeaderLost(String),
    LeaderFound,
}

pub enum NodeEvent {
    Output(Piece),
    /// The container has ended, and all of its output has been delivered.
    Ended {
        source: LogSource,
        exit: ExitStatus,
        has_run: bool,
    },
    /// The task has left results. Its `Ended` follows.
    Results {
        source: LogSource,
        results: RunResults,
    },
    Lost(Loss),
}

/// New output of one file.
pub struct Piece {
    pub source: LogSource,
    pub file: String,
    pub bytes: Vec<u8>,
    /// The piece is a file's last line, which had no line break. The reader has added one.
    pub is_unfinished: bool,
}

/// Output that cannot be delivered: that of one file, of one container, or of a whole node.
#[derive(Clone, Debug, PartialEq)]
pub struct Loss {
    pub source: Option<LogSource>,
    pub file: Option<String>,
    pub reason: String,
}
