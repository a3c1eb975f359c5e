//! The stream in which a node agent's web server sends an application's logs.
//!
//! `GET /api/v1/apps/{application}/logs` takes these parameters, all optional:
//!
//! - `container=ID`: that container alone;
//! - `tasks_only=true`: no application master;
//! - `follow=true`: stay open for new output and new containers, even if the node has none of the
//!   application's yet, until the application is cleaned up or the one `container` has ended.
//!
//! The body is a sequence of [`LogFrame`]s, each after its length. A new request starts from the
//! beginning, so a client that reconnects skips what it has by the offsets.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::records::{ContainerId, ExitStatus, RunCost};

/// Changes with the encoding of [`LogFrame`].
pub const LOG_STREAM_TYPE: &str = "application/vnd.heddle.logs.v1";
const MAX_FRAME_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogSource {
    pub container: ContainerId,
    pub task: Option<u32>,
    pub is_master: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogFrame {
    /// The next bytes of one file, such as `stdout`. They may end anywhere, even within a character.
    Output { source: LogSource, file: String, offset: u64, bytes: Bytes },
    /// The container has ended, and all its output has been sent.
    Ended { source: LogSource, exit: ExitStatus, diagnostics: String, cost: Option<RunCost> },
    /// Everything that the node had at the time of the request has been sent. With `follow` it is repeated
    /// after each few seconds of silence, so that both ends notice a dead peer.
    CaughtUp,
}

#[derive(Debug, thiserror::Error)]
#[error("the node's log stream is malformed: {0}")]
pub struct LogStreamError(String);

impl LogFrame {
    pub fn append_to(&self, stream: &mut Vec<u8>) {
        let body = codec::encode_oldest(self);
        stream.extend(u32::try_from(body.len()).unwrap_or(u32::MAX).to_be_bytes());
        stream.extend(body);
    }

    /// Blocks for the next frame. `None` at the end of the stream.
    pub fn read_from(stream: &mut impl std::io::BufRead) -> std::io::Result<Option<Self>> {
        if stream.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut prefix = [0; 4];
        stream.read_exact(&mut prefix)?;
        let mut body = vec![0; frame_length(prefix).map_err(std::io::Error::other)?];
        stream.read_exact(&mut body)?;
        decode(&body).map(Some).map_err(std::io::Error::other)
    }
}

fn frame_length(prefix: [u8; 4]) -> Result<usize, LogStreamError> {
    let length = u32::from_be_bytes(prefix) as usize;
    if length <= MAX_FRAME_BYTES {
        Ok(length)
    } else {
        Err(LogStreamError(format!("a frame of {length} bytes")))
    }
}

fn decode(body: &[u8]) -> Result<LogFrame, LogStreamError> {
    codec::decode(codec::Format::FIRST, body).map_err(|error| LogStreamError(error.to_string()))
}
