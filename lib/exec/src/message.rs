//! What the two ends of a session tell each other. They may be of different releases, so add variants only at the end.

use bytes::Bytes;
use model::exec::WindowSize;
use serde::{Deserialize, Serialize};

/// The most bytes in one [`Message::Data`].
pub const MAX_DATA_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    /// The node's first message.
    Answer(Result<(), Obstacle>),
    Data(Stream, Bytes),
    EndOfInput,
    Resize(WindowSize),
    /// One message of the other end's has been dealt with, so that end may send one more.
    Acknowledge,
    /// The node's last message. It comes after all output.
    Ended {
        ending: Ending,
        /// Whether a process that the command left behind still had its output open.
        is_output_open: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Input,
    /// Standard output, or all that a terminal shows.
    Output,
    Error,
}

/// Why a node does not begin a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Obstacle {
    /// The task's process has yet to start.
    NotStarted,
    Suspended,
    TaskEnded,
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The command's exit code, or 128 + the signal that ended it.
    Exited(i32),
    /// The task's own process has ended, and any command with it.
    TaskEnded,
}
