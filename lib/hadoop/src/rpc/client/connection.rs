//! One connection, which carries many calls at once. A task owns the socket, so no caller can leave
//! a frame half written.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use super::{CallError, lock};
use crate::rpc::headers::{self, Encoded, MethodHeader, RequestHeader, ResponseHeader, Status};
use crate::rpc::stream::{FrameReader, FrameStream, FrameWriter};
use crate::rpc::{FrameError, Request, Response};

/// Frames waiting to be written. Further callers wait their turn.
const OUTBOX_FRAMES: usize = 64;
/// Hadoop's own ping has no reply, so the client calls this made-up protocol instead. Every server
/// refuses an unknown protocol without doing any work.
const PING_PROTOCOL: &str = "heddle.Ping";

type Outcome = Result<Response, CallError>;

pub(super) struct Connection {
    client_id: [u8; 16],
    outbox: mpsc::Sender<Vec<u8>>,
    calls: Arc<Mutex<Calls>>,
    task: AbortHandle,
}

#[derive(Default)]
struct Calls {
    next_id: i32,
    waiting: HashMap<i32, oneshot::Sender<Outcome>>,
    /// Whether the connection takes no new calls. Calls that are waiting may still be answered.
    retired: bool,
    /// The reason that the socket closed.
    ended: Option<CallError>,
}

impl Connection {
    pub(super) fn start(stream: FrameStream<TcpStream>, client_id: [u8; 16]) -> Self {
        let (outbox, frames) = mpsc::channel(OUTBOX_FRAMES);
        let calls = Arc::<Mutex<Calls>>::default();
        let task = tokio::spawn(drive(stream, frames, calls.clone())).abort_handle();
        Self { client_id, outbox, calls, task }
    }

    pub(super) fn is_usable(&self) -> bool {
        !lock(&self.calls).retired && !self.task.is_finished()
    }

    pub(super) fn retire(&self) {
        lock(&self.calls).retired = true;
    }

    pub(super) async fn call(&self, request: &Request) -> Outcome {
        self.exchange(request.protocol.class_name(), &request.method, &request.body).await
    }

    /// Says whether the server answered, and has kept the connection open.
    pub(super) async fn ping(&self) -> bool {
        let _ = self.exchange(PING_PROTOCOL, "ping", &[]).await;
        lock(&self.calls).ended.is_none()
    }

    async fn exchange(&self, protocol: &str, method: &str, body: &[u8]) -> Outcome {
        let (sender, outcome) = oneshot::channel();
        let waiting = Waiting { id: lock(&self.calls).add(sender)?, calls: &self.calls };
        let header = RequestHeader::new(waiting.id, &self.client_id);
        let target =
            MethodHeader { method: method.to_owned(), protocol: protocol.to_owned(), protocol_version: 1 };
        let frame = headers::frame(&[&header, &target, &Encoded(body)]);
        // If the socket is gone, the outcome says why.
        let _ = self.outbox.send(frame).await;
        outcome.await.unwrap_or_else(|_| Err(FrameError::Closed.into()))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Calls {
    fn add(&mut self, sender: oneshot::Sender<Outcome>) -> Result<i32, CallError> {
        if let Some(error) = &self.ended {
            return Err(error.clone());
        }
        let id = self.next_id;
        self.next_id = id.checked_add(1).unwrap_or(0);
        self.waiting.insert(id, sender);
        Ok(id)
    }

    /// Delivers a call's outcome, unless the caller has stopped waiting.
    fn complete(&mut self, id: i32, outcome: Outcome) {
        if let Some(sender) = self.waiting.remove(&id) {
            let _ = sender.send(outcome);
        }
    }

    fn end(&mut self, error: CallError) {
        for (_, sender) in self.waiting.drain() {
            let _ = sender.send(Err(error.clone()));
        }
        self.retired = true;
        self.ended = Some(error);
    }
}

/// Forgets a call whose future is dropped.
struct Waiting<'a> {
    id: i32,
    calls: &'a Mutex<Calls>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        lock(self.calls).waiting.remove(&self.id);
    }
}

async fn drive(stream: FrameStream<TcpStream>, frames: mpsc::Receiver<Vec<u8>>, calls: Arc<Mutex<Calls>>) {
    let FrameStream { mut reader, mut writer } = stream;
    let error = tokio::select! {
        biased;
        error = read_replies(&mut reader, &calls) => error,
        error = write_calls(&mut writer, frames) => error.into(),
    };
    lock(&calls).end(error);
}

async fn write_calls<W: AsyncWrite + Unpin>(
    writer: &mut FrameWriter<W>,
    mut frames: mpsc::Receiver<Vec<u8>>,
) -> FrameError {
    let mut batch = Vec::new();
    while frames.recv_many(&mut batch, OUTBOX_FRAMES).await > 0 {
        for frame in batch.drain(..) {
            writer.queue(frame);
        }
        if let Err(error) = writer.flush().await {
            return error.into();
        }
    }
    FrameError::Closed
}

async fn read_replies<R: AsyncRead + Unpin>(reader: &mut FrameReader<R>, calls: &Mutex<Calls>) -> CallError {
    loop {
        match read_reply(reader).await {
            Ok((id, outcome)) => lock(calls).complete(id, outcome),
            Err(error) => return error,
        }
    }
}

async fn read_reply<R: AsyncRead + Unpin>(reader: &mut FrameReader<R>) -> Result<(i32, Outcome), CallError> {
    let mut frame = reader.next().await?;
    let header: ResponseHeader = headers::take(&mut frame, "response header")?;
    let outcome = match header.refusal() {
        Some(refusal) if header.status() == Status::Fatal => return Err(refusal.into()),
        Some(refusal) => Err(refusal.into()),
        None => Ok(Response(headers::take_part(&mut frame, "response")?)),
    };
    Ok((header.call_id.cast_signed(), outcome))
}
