//! `GET /api/v1/apps/{application}/logs`, as [`model::calls::LogFrame`] describes it.

use std::convert::Infallible;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, web};
use bytes::Bytes;
use futures_util::StreamExt;
use model::calls::{LogFrame, LogPosition, log_stream_type};
use model::records::ApplicationId;
use rest::Failure;
use schema::Format;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::WebState;
use super::viewer::Viewer;
use crate::logs::{Follower, Lease, Progress, Selection};
use crate::mailbox::Request;

const KEEP_ALIVE: Duration = Duration::from_secs(2);
const OUTPUT_POLL: Duration = Duration::from_millis(100);
/// This pause lets the ends of many short containers share one round.
const ROUND_PAUSE: Duration = Duration::from_millis(10);

#[derive(Deserialize, utoipa::IntoParams)]
pub(super) struct Options {
    /// The newest format of frames that the caller can read. The default is 1.
    format: Option<u32>,
    /// Where to start in files that the caller has had part of, as a comma list of `CONTAINER.IDENTITY.OFFSET`.
    resume: Option<String>,
}

pub(super) async fn get(
    viewer: Viewer,
    state: web::Data<WebState>,
    id: web::Path<String>,
    selection: web::Query<Selection>,
    options: web::Query<Options>,
) -> Result<HttpResponse, Failure> {
    let id: ApplicationId = rest::parse("application id", &id)?;
    let format = Format::from_u32(options.format.unwrap_or(1)).clamp(Format::FIRST, Format::NEWEST);
    let positions = LogPosition::split(options.resume.as_deref().unwrap_or_default()).ok_or_else(|| {
        Failure::bad_request("Invalid resume: give a comma list of CONTAINER.IDENTITY.OFFSET")
    })?;
    let lease = state.logs.lease(id);
    let mut follower = Follower::new(state.logs.find_application(id).await, *selection);
    follower.resume = positions;
    follower.removal = state.logs.removal(id);
    // The first format has no frame for a loss.
    if let (Some(removal), Format::FIRST) = (&follower.removal, format) {
        return Err(Failure::new(StatusCode::GONE, removal.to_string()));
    }
    let stream = Stream {
        _lease: lease,
        format,
        changes: state.agent.index_changes.clone(),
        state,
        id,
        follower,
        progress: Progress::More,
        next_poll: Instant::now(),
    };
    Ok(HttpResponse::Ok()
        .content_type(log_stream_type(format))
        .streaming(futures_util::stream::unfold(stream, Stream::next).take_until(viewer.until_revoked())))
}

struct Stream {
    state: web::Data<WebState>,
    id: ApplicationId,
    changes: watch::Receiver<()>,
    _lease: Lease,
    format: Format,
    follower: Follower,
    progress: Progress,
    /// When to look at the running containers again. Short ones come and go many times meanwhile.
    next_poll: Instant,
}

impl Stream {
    async fn next(mut self) -> Option<(Result<Bytes, Infallible>, Self)> {
        let silent_since = Instant::now();
        loop {
            match self.progress {
                Progress::Done => return None,
                Progress::More => {}
                Progress::Waiting { containers_run } => {
                    sleep(ROUND_PAUSE).await;
                    let due = if containers_run { self.next_poll } else { Instant::now() + KEEP_ALIVE };
                    let _ = timeout_at(due, self.changes.changed()).await;
                }
            }
            let has_ended = self.state.agent.ask(|reply| Request::HasEnded(self.id, reply)).await;
            let is_full = self.progress != Progress::More && Instant::now() >= self.next_poll;
            if is_full {
                self.next_poll = Instant::now() + OUTPUT_POLL;
            }
            let mut follower = self.follower;
            // A new container may have its logs in another folder.
            follower.add_folders(self.state.logs.known_folders(self.id));
            let folders = follower.folders();
            let read =
                self.state.logs.read(&folders, move || (follower.next_batch(has_ended, is_full), follower));
            let ((frames, progress), follower) = read.await;
            self.follower = follower;
            self.progress = progress;
            let mut batch = Vec::new();
            for frame in frames {
                frame.append_to(self.format, &mut batch);
            }
            if batch.is_empty() && progress != Progress::More && silent_since.elapsed() >= KEEP_ALIVE {
                LogFrame::CaughtUp.append_to(self.format, &mut batch);
            }
            if !batch.is_empty() {
                return Some((Ok(batch.into()), self));
            }
        }
    }
}
