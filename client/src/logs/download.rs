//! Receives one stream of logs or results, from a node or from an RM.

use std::io::{BufReader, Read};

use model::calls::{ApiError, read_frame};
use model::text::shown;
use schema::Format;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use crate::cluster::http::Target;

const MAX_QUEUED_FRAMES: usize = 16;

pub(crate) enum Failure {
    /// A later try may do better.
    NoAnswer(String),
    Refused(String),
}

/// Gives the format of the frames for a content type, or `None` if that is not the expected kind of stream.
type FormatOf = fn(&str) -> Option<Format>;

/// The channel closes when the stream ends.
pub(crate) fn start<Frame: DeserializeOwned + Send + 'static>(
    target: Target,
    format_of: FormatOf,
) -> Result<mpsc::Receiver<Result<Frame, Failure>>, Failure> {
    let (sender, frames) = mpsc::channel(MAX_QUEUED_FRAMES);
    // The read blocks for as long as the server is silent and cannot be cancelled, so it gets a thread of its own.
    let reader = std::thread::Builder::new().spawn(move || {
        if let Err(failure) = download(&target, format_of, |frame| sender.blocking_send(Ok(frame)).is_ok()) {
            let _ = sender.blocking_send(Err(failure));
        }
    });
    reader.map_err(|error| Failure::NoAnswer(error.to_string()))?;
    Ok(frames)
}

/// Blocks until the stream ends, or `deliver` returns false.
fn download<Frame: DeserializeOwned>(
    target: &Target,
    format_of: FormatOf,
    deliver: impl Fn(Frame) -> bool,
) -> Result<(), Failure> {
    let response = target.open("GET", None, None).map_err(|error| Failure::NoAnswer(error.to_string()))?;
    let status = response.status();
    let format = response.body().mime_type().and_then(format_of);
    let mut body = BufReader::new(response.into_body().into_reader());
    if !status.is_success() {
        let mut text = String::new();
        let _ = body.take(4096).read_to_string(&mut text);
        let why = match serde_json::from_str(&text) {
            Ok(ApiError { error, .. }) => error,
            Err(_) => format!("HTTP {status} {}", shown(text.trim())),
        };
        return Err(if status.is_server_error() { Failure::NoAnswer(why) } else { Failure::Refused(why) });
    }
    let format = format.ok_or_else(|| Failure::NoAnswer("its reply is not what Heddle sends".to_owned()))?;
    loop {
        let frame = read_frame(format, &mut body).map_err(|error| Failure::NoAnswer(error.to_string()))?;
        let Some(frame) = frame else { return Ok(()) };
        if !deliver(frame) {
            return Ok(());
        }
    }
}
