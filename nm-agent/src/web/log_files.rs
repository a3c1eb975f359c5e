//! A container's log files, one at a time, as YARN's tools ask for them.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::ContentType;
use actix_web::web::{Data, Path};
use bytes::Bytes;
use chrono::DateTime;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use model::records::ContainerId;
use model::text::shown;
use rest::{Document, Failure, Params, Reply, Value, object};

use super::WebState;
use super::viewer::Viewer;
use crate::logs::{self, LogStore};
use crate::mailbox::Request;

const CHUNK_BYTES: u64 = 64 << 10;
const OVERVIEW_BYTES: i64 = 4096;

type Text = Result<HttpResponse, Failure>;

/// A log file as it was when the request came. What is written later is not sent.
struct LogFile {
    name: String,
    path: PathBuf,
    length: u64,
    modified: String,
}

struct OpenLog {
    store: Arc<LogStore>,
    path: PathBuf,
    file: fs::File,
}

impl LogFile {
    async fn all(state: &Data<WebState>, id: ContainerId) -> Result<Vec<Self>, Failure> {
        let describe = |folder: &std::path::Path, (name, length): (String, u64)| {
            let path = folder.join(&name);
            let seconds = fs::symlink_metadata(&path).ok()?.mtime();
            let time = DateTime::from_timestamp(seconds, 0).unwrap_or_default();
            Some(Self { name, path, length, modified: time.format("%a %b %d %H:%M:%S %z %Y").to_string() })
        };
        let stalled = |cause| {
            Failure::new(StatusCode::SERVICE_UNAVAILABLE, format!("Cannot read the logs of {id}: {cause}"))
        };
        let Some(folder) = state.logs.find_container(id).await.map_err(stalled)? else {
            let removal = state.logs.removal(id.application());
            let reason =
                removal.map_or("it has not started, or they are gone".to_owned(), |it| it.to_string());
            return Err(Failure::not_found(format!("The node has no logs of {id}: {reason}")));
        };
        let list = state.logs.try_read(&folder, move |folder| {
            let files = logs::files(folder)?.into_iter();
            io::Result::Ok(files.filter_map(|file| describe(folder, file)).collect())
        });
        list.await.map_err(stalled)?.map_err(|error| {
            Failure::new(StatusCode::INTERNAL_SERVER_ERROR, format!("Cannot read the logs of {id}: {error}"))
        })
    }

    /// The name is looked up in the folder's listing, and never made into a path.
    async fn find(state: &Data<WebState>, id: ContainerId, name: &str) -> Result<Self, Failure> {
        let found = Self::all(state, id).await?.into_iter().find(|file| file.name == name);
        found.ok_or_else(|| Failure::not_found(format!("{id} has no log file `{}`", shown(name))))
    }

    /// A negative position counts from the end.
    fn offset(&self, position: i64) -> u64 {
        let distance = position.unsigned_abs().min(self.length);
        if position < 0 { self.length - distance } else { distance }
    }

    /// Streams `range` of the file, with one text before it and one after it.
    fn send(
        self,
        store: Arc<LogStore>,
        before: String,
        range: Range<u64>,
        after: String,
    ) -> impl Stream<Item = io::Result<Bytes>> {
        // The file is opened once, so that rolling the log meanwhile cannot mix two files.
        let opened = stream::once(async move {
            let path = self.path.clone();
            let file = store.read(std::slice::from_ref(&self.path), move || logs::open(&path)).await?;
            io::Result::Ok(Arc::new(OpenLog { store, path: self.path, file }))
        });
        let chunks_of = move |log: Arc<OpenLog>| {
            stream::try_unfold(range.clone(), move |range| read_chunk(log.clone(), range))
        };
        let chunks = opened.map_ok(chunks_of).try_flatten();
        let text = |text: String| stream::iter((!text.is_empty()).then(|| Ok(text.into())));
        text(before).chain(chunks).chain(text(after))
    }
}

/// Reads the first bytes of `range`, and returns them with the rest of the range. An error breaks the reply off, so
/// that the client sees it.
async fn read_chunk(log: Arc<OpenLog>, range: Range<u64>) -> io::Result<Option<(Bytes, Range<u64>)>> {
    let Range { start, end } = range;
    if start >= end {
        return Ok(None);
    }
    let reader = log.clone();
    let read = move || logs::read_at(&reader.file, start, CHUNK_BYTES.min(end - start));
    let bytes = log.store.read(std::slice::from_ref(&log.path), read).await?;
    if bytes.is_empty() {
        return Err(io::Error::other("the log was truncated while it was being sent"));
    }
    let rest = start + bytes.len() as u64..end;
    Ok(Some((bytes.into(), rest)))
}

fn container_id(text: &str) -> Result<ContainerId, Failure> {
    rest::parse("container id", text)
}

pub(super) async fn list(_: Viewer, state: Data<WebState>, id: Path<String>) -> Reply {
    let id = container_id(&id)?;
    let files = LogFile::all(&state, id).await?.into_iter().map(|file| {
        object! { "fileName": file.name, "fileSize": Value::text(file.length), "lastModifiedTime": file.modified }
    });
    let local = object! {
        "containerLogInfo": Value::list(files),
        "logAggregationType": "LOCAL",
        "containerId": Value::text(id),
        "nodeId": Value::text(&state.id),
    };
    Ok(Document::bare("containerLogsInfoes", object! { "containerLogsInfo": local }))
}

/// A file between the header and footer lines that YARN's tools look for. `size` keeps the first bytes or, if it is
/// negative, the last.
pub(super) async fn framed(
    _: Viewer,
    state: Data<WebState>,
    path: Path<(String, String)>,
    params: Params,
) -> Text {
    let id = container_id(&path.0)?;
    let content_type = match params.text("format").map(str::to_ascii_lowercase).as_deref() {
        None | Some("text") => ContentType::plaintext(),
        Some("octet-stream") => ContentType::octet_stream(),
        Some(_) => return Err(Failure::bad_request("Invalid format: give text or octet-stream")),
    };
    let size = params.parse("size")?.unwrap_or(i64::MAX);
    let file = LogFile::find(&state, id, &path.1).await?;
    let range = if size < 0 { file.offset(size)..file.length } else { 0..file.offset(size) };

    let name = shown(&file.name);
    let title = format!("Container: {id} on {}", state.id);
    let before = format!(
        "{title}\nLogAggregationType: LOCAL\n{}\nLogType:{name}\nLogLastModifiedTime:{}\nLogLength:{}\nLogContents:\n",
        "=".repeat(title.len()),
        file.modified,
        file.length
    );
    let end = format!("End of LogType:{name}.");
    let container = state.agent.ask(|reply| Request::Container(id, reply)).await;
    let is_live = container.is_some_and(|container| container.stage.is_some());
    let note = if is_live { " The container is still running, and may write more." } else { "" };
    let after = format!("\n{end}{note}\n{}\n\n", "*".repeat(end.len() + 50));
    let body = file.send(state.logs.clone(), before, range, after);
    Ok(HttpResponse::Ok().content_type(content_type).streaming(body))
}

/// The end of each file.
pub(super) async fn overview(_: Viewer, state: Data<WebState>, path: Path<(String, String)>) -> Text {
    let id = container_id(&path.0)?;
    let user = rest::percent_encode(&path.1);
    let ends = stream::iter(LogFile::all(&state, id).await?).flat_map(move |file| {
        let whole = format!("/node/containerlogs/{id}/{user}/{}", rest::percent_encode(&file.name));
        let title = format!("==> {}: {} bytes, all at {whole} <==\n", shown(&file.name), file.length);
        let range = file.offset(-OVERVIEW_BYTES)..file.length;
        file.send(state.logs.clone(), title, range, "\n".to_owned())
    });
    Ok(HttpResponse::Ok().content_type(ContentType::plaintext()).streaming(ends))
}

/// The file's own bytes, from `start`.
pub(super) async fn plain(
    _: Viewer,
    state: Data<WebState>,
    path: Path<(String, String, String)>,
    params: Params,
) -> Text {
    let file = LogFile::find(&state, container_id(&path.0)?, &path.2).await?;
    let range = file.offset(params.parse("start")?.unwrap_or(0))..file.length;
    let bytes = file.send(state.logs.clone(), String::new(), range, String::new());
    Ok(HttpResponse::Ok().content_type(ContentType::plaintext()).streaming(bytes))
}
