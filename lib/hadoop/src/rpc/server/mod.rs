//! The server: accepts connections, learns who is calling, and passes each call to a [`Handler`].

mod calls;
mod handshake;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use model::records::{Refusal, RefusalKind};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::headers::{self, ErrorCode, ResponseHeader, call_id};
use super::sasl::Side;
use super::stream::FrameStream;
use super::{Caller, FrameError, Protection, Request, Response};
use crate::kerberos::Acceptor;
use crate::security::{OwnerError, check_owner, warn_seldom};
use crate::token::Authenticated;

/// The largest frame from a peer that has not yet said who it is.
const HANDSHAKE_FRAME_BYTES: usize = 16 << 10;
/// How long a refused peer has to finish sending and read why.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause after a failed accept, which most often means that file descriptors ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const HTTP_REPLY: &str = "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n\
    This is Heddle's Hadoop RPC port, which does not speak HTTP.\n\
    The web pages and the REST API are on the web port: `heddle status` prints its address.\n";

/// The program behind a port.
pub trait Handler: Send + Sync + 'static {
    /// The first bytes of another protocol that shares the port.
    const OTHER_MAGIC: Option<[u8; 4]> = None;

    /// Serves a connection that begins with [`Self::OTHER_MAGIC`]. Those bytes have not been read.
    fn serve_other(&self, _socket: TcpStream) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Looks up a token identifier during a handshake. A refusal ends the connection.
    fn authenticate(&self, identifier: &[u8]) -> impl Future<Output = Result<Authenticated, Refusal>> + Send;

    /// Answers a call. Each runs as its own task, and runs to its end even if the caller goes away.
    fn handle(
        &self,
        caller: &Caller,
        request: Request,
    ) -> impl Future<Output = Result<Response, Refusal>> + Send;
}

#[derive(Clone, Debug)]
pub struct ServerOptions {
    /// The levels offered to callers with a token or a ticket.
    pub protection: Vec<Protection>,
    /// Present if callers may use Kerberos.
    pub kerberos: Option<Arc<Acceptor>>,
    /// Whether callers without a token are served, under the user name that they claim.
    pub allow_simple: bool,
    /// Whether only this process's operating-system user, and root, are served.
    pub owner_only: bool,
    /// The largest call, once the caller is known.
    pub max_frame_bytes: usize,
    /// Connections beyond this are closed at once.
    pub max_connections: usize,
    /// A connection with this many calls in flight is not read until one ends.
    pub max_calls_per_connection: usize,
    /// How long a caller has to say who it is.
    pub handshake_timeout: Duration,
    /// How long a connection may go with no call in flight, or leave a reply unread.
    pub idle_timeout: Duration,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            protection: vec![Protection::Authentication],
            kerberos: None,
            allow_simple: true,
            owner_only: false,
            max_frame_bytes: 16 << 20,
            max_connections: 16_384,
            max_calls_per_connection: 64,
            handshake_timeout: Duration::from_secs(20),
            idle_timeout: Duration::from_secs(120),
        }
    }
}

/// Serves until the future is dropped, which also ends every connection and call.
pub async fn serve<H: Handler>(listener: TcpListener, handler: Arc<H>, options: ServerOptions) {
    let options = Arc::new(options);
    let mut connections = JoinSet::new();
    let mut full = false;
    loop {
        let (socket, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept an RPC connection: {error}");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        while connections.try_join_next().is_some() {}
        let was_full = full;
        full = connections.len() >= options.max_connections;
        if full && !was_full {
            tracing::warn!("refusing RPC connections: {} are open, which is the limit", connections.len());
        }
        if !full && socket.set_nodelay(true).is_ok() {
            connections.spawn(admit(socket, address, handler.clone(), options.clone()));
        }
    }
}

async fn admit<H: Handler>(
    socket: TcpStream,
    address: SocketAddr,
    handler: Arc<H>,
    options: Arc<ServerOptions>,
) {
    let verdict = match socket.local_addr() {
        _ if !options.owner_only => Ok(()),
        Ok(own) => check_owner(own, address),
        Err(_) => Err(OwnerError::Unknown),
    };
    match verdict {
        Ok(()) => serve_either_protocol(socket, address, handler, &options).await,
        Err(OwnerError::Unknown) => {}
        Err(error) => {
            warn_seldom(format!("refused an RPC connection: {error}"));
            let mut stream = FrameStream::new(socket, Side::Server, HANDSHAKE_FRAME_BYTES);
            CloseReason::unauthorized(RefusalKind::AccessControl, error).announce(&mut stream, address).await;
        }
    }
}

async fn serve_either_protocol<H: Handler>(
    socket: TcpStream,
    address: SocketAddr,
    handler: Arc<H>,
    options: &ServerOptions,
) {
    if let Some(magic) = H::OTHER_MAGIC {
        let mut first = [0; 4];
        match timeout(options.handshake_timeout, socket.peek(&mut first)).await {
            Ok(Ok(_)) if first == magic => return handler.serve_other(socket).await,
            Ok(Ok(_)) => {}
            Ok(Err(_)) | Err(_) => return,
        }
    }
    serve_connection(socket, address, handler, options).await;
}

/// Serves one connection to its end, over any kind of stream.
pub async fn serve_connection<S, H>(stream: S, address: SocketAddr, handler: Arc<H>, options: &ServerOptions)
where
    S: AsyncRead + AsyncWrite,
    H: Handler,
{
    let mut stream = FrameStream::new(stream, Side::Server, HANDSHAKE_FRAME_BYTES);
    let mut calls = calls::InFlight::new();
    let handshake = handshake::identify(&mut stream, address, &*handler, options);
    let reason = match timeout(options.handshake_timeout, handshake).await {
        Ok(Ok(caller)) => calls::serve(&mut stream, &mut calls, Arc::new(caller), &handler, options).await,
        Ok(Err(reason)) => reason,
        Err(_) => CloseReason::Gone,
    };
    reason.announce(&mut stream, address).await;
    drop(stream);
    // Let the running calls finish, because a cancelled handler could leave its work half done.
    while calls.join_next().await.is_some() {}
}

/// Why a connection ends.
enum CloseReason {
    /// The peer closed the connection or stalled, so no error is sent.
    Gone,
    Http,
    Fatal(ErrorCode, Refusal),
}

impl CloseReason {
    fn malformed(message: String) -> Self {
        Self::Fatal(ErrorCode::InvalidHeader, Refusal::general(message))
    }

    fn unauthorized(kind: RefusalKind, message: impl ToString) -> Self {
        Self::Fatal(ErrorCode::Unauthorized, Refusal::new(kind, message.to_string()))
    }

    async fn announce<S: AsyncRead + AsyncWrite>(self, stream: &mut FrameStream<S>, address: SocketAddr) {
        let final_message = match self {
            Self::Gone => return,
            Self::Http => HTTP_REPLY.into(),
            Self::Fatal(code, refusal) => {
                tracing::debug!(%address, reason = ?refusal.message, "closing an RPC connection");
                headers::frame(&[&ResponseHeader::new(call_id::NONE).refusing(code, refusal)])
            }
        };
        stream.writer.queue(final_message);
        let close = async {
            if stream.writer.finish().await.is_ok() {
                stream.reader.discard().await;
            }
        };
        // The connection closes either way.
        let _ = timeout(CLOSE_TIMEOUT, close).await;
    }
}

impl From<FrameError> for CloseReason {
    fn from(error: FrameError) -> Self {
        match error {
            FrameError::Closed | FrameError::Io(_) => Self::Gone,
            FrameError::TooLarge { .. } | FrameError::Malformed(_) => Self::malformed(error.to_string()),
            FrameError::Sasl(error) => Self::unauthorized(RefusalKind::AccessControl, error),
        }
    }
}
