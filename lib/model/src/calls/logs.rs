//! The stream in which a node agent's web server sends an application's logs.
//!
//! `GET /api/v1/apps/{application}/logs` takes these parameters, all optional:
//!
//! - `container=ID`: that container alone;
//! - `tasks_only=true`: no application master;
//! - `follow=true`: stay open for new output and new containers, even if the node has none of the
//!   application's yet, until the application is cleaned up or the one `container` has ended;
//! - `format=N`: the newest format that the reader knows, or else 1. The content type names the one that is used;
//! - `resume=POSITIONS`: start these files at these [`LogPosition`]s.
//!
//! The body is a sequence of [`LogFrame`]s, each after its length. Every other file starts from its
//! beginning, so a client that reconnects skips what it has by the offsets.

use std::fmt::Display;
use std::io::{self, BufRead};

use bytes::Bytes;
use schema::{Format, VariantSince};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::RunResults;
use crate::records::{ContainerId, ExitStatus, RunCost};

const CONTENT_TYPE_PREFIX: &str = "application/vnd.heddle.logs.v";
const MAX_FRAME_BYTES: usize = 1 << 20;

/// The files that hold what a container prints.
pub const STANDARD_STREAMS: [&str; 2] = ["stdout", "stderr"];

pub fn log_stream_type(format: Format) -> String {
    format!("{CONTENT_TYPE_PREFIX}{format}")
}

/// `None` if the content type is not that of a log stream.
pub fn log_stream_format(content_type: &str) -> Option<Format> {
    content_type.strip_prefix(CONTENT_TYPE_PREFIX)?.parse().ok().map(Format)
}

/// The name that a rolled log had before it was rolled: `app.log` for `app.log.2` or
/// `app.log-2030-01-31`. Any other name is returned unchanged.
pub fn name_before_rolling(name: &str) -> &str {
    let is_separator = |c: char| matches!(c, '.' | '-');
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || is_separator(c));
    let suffix_start = name[stem.len()..].find(is_separator).map(|place| stem.len() + place);
    suffix_start.filter(|start| *start > 0).map_or(name, |start| &name[..start])
}

/// A place in one log file, written as `CONTAINER.IDENTITY.OFFSET`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogPosition {
    pub container: ContainerId,
    pub identity: u64,
    pub offset: u64,
}

impl LogPosition {
    /// Writes the positions with commas between them.
    pub fn join(positions: &[Self]) -> String {
        let text = |Self { container, identity, offset }: &Self| format!("{container}.{identity}.{offset}");
        positions.iter().map(text).collect::<Vec<_>>().join(",")
    }

    pub fn split(text: &str) -> Option<Vec<Self>> {
        let parse = |text: &str| {
            let (container, rest) = text.split_once('.')?;
            let (identity, offset) = rest.split_once('.')?;
            Some(Self {
                container: container.parse().ok()?,
                identity: identity.parse().ok()?,
                offset: offset.parse().ok()?,
            })
        };
        text.split_terminator(',').map(parse).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogSource {
    pub container: ContainerId,
    pub task: Option<u32>,
    pub is_master: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogFrame {
    /// Format 1 uses this in place of `Part`. It identifies a file only by its name.
    Output { source: LogSource, file: String, offset: u64, bytes: Bytes },
    /// The container has ended, and all its output has been sent.
    Ended { source: LogSource, exit: ExitStatus, diagnostics: String, cost: Option<RunCost> },
    /// Everything that the node had at the time of the request has been sent. With `follow` it is repeated
    /// after each few seconds of silence, so that both ends notice a dead peer.
    CaughtUp,
    /// The next bytes of one file, such as `stdout`. They may end anywhere, even within a character. A file
    /// keeps its identity when it is renamed.
    Part {
        #[serde(with = "VariantSince::<2>")]
        source: LogSource,
        file: String,
        identity: u64,
        offset: u64,
        bytes: Bytes,
    },
    /// The file starts again at offset 0. If it was copied first, its old content continues under
    /// the identity in `copy`.
    Truncated {
        #[serde(with = "VariantSince::<2>")]
        source: LogSource,
        identity: u64,
        copy: Option<u64>,
    },
    /// The node cannot send some output. The loss covers one file, one container, or all containers
    /// if `source` is `None`.
    Lost {
        #[serde(with = "VariantSince::<2>")]
        source: Option<LogSource>,
        file: Option<String>,
        reason: String,
    },
    /// The last frame of a stream that was not cut short.
    Complete(#[serde(with = "VariantSince::<2>")] ()),
    /// The task has left results. This comes just before its `Ended`.
    Results {
        #[serde(with = "VariantSince::<2>")]
        source: LogSource,
        results: RunResults,
    },
}

impl LogFrame {
    /// The container that the frame is about.
    pub fn source(&self) -> Option<&LogSource> {
        match self {
            Self::Output { source, .. }
            | Self::Ended { source, .. }
            | Self::Part { source, .. }
            | Self::Results { source, .. }
            | Self::Truncated { source, .. } => Some(source),
            Self::Lost { source, .. } => source.as_ref(),
            Self::CaughtUp | Self::Complete(()) => None,
        }
    }

    /// Appends the encoded frame to `stream`. A frame that the format cannot express is left out.
    pub fn append_to(self, format: Format, stream: &mut Vec<u8>) {
        let frame = match self {
            Self::Part { source, file, offset, bytes, .. } if format == Format::FIRST => {
                Self::Output { source, file, offset, bytes }
            }
            frame => frame,
        };
        append_frame(format, &frame, stream);
    }
}

pub(super) fn append_frame(format: Format, frame: &impl Serialize, stream: &mut Vec<u8>) {
    let Ok(body) = schema::encode(format, frame) else { return };
    stream.extend(u32::try_from(body.len()).unwrap_or(u32::MAX).to_be_bytes());
    stream.extend(body);
}

/// Blocks for the next frame of a stream of logs or results. `None` at the end of the stream.
pub fn read_frame<T: DeserializeOwned>(format: Format, stream: &mut impl BufRead) -> io::Result<Option<T>> {
    if stream.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut prefix = [0; 4];
    stream.read_exact(&mut prefix)?;
    let length = u32::from_be_bytes(prefix) as usize;
    if length > MAX_FRAME_BYTES {
        return Err(malformed(format!("a frame of {length} bytes")));
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body)?;
    schema::decode(format, &body).map(Some).map_err(malformed)
}

fn malformed(reason: impl Display) -> io::Error {
    io::Error::other(format!("the node's stream is malformed: {reason}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_or_a_date_after_a_separator_marks_a_rolled_log() {
        for name in ["app.log", "app.log.2", "app.log-20300131", "app.log.2030-01-31.7"] {
            assert_eq!(name_before_rolling(name), "app.log");
        }
        assert_eq!(
            ["rank3", "rank3.1", ".1", "12", ""].map(name_before_rolling),
            ["rank3", "rank3", ".1", "12", ""]
        );
    }
}
