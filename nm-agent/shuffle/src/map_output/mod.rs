//! The shuffle service of MapReduce, and Tez's variant of it.
//!
//! A request is an HTTP GET whose `UrlHash` shows that the caller knows the job's secret. The reply's `ReplyHash` shows
//! that the node knows it too.

mod index;
mod outputs;
pub(crate) mod request;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hadoop::security::warn_seldom;
use model::records::ApplicationId;
use ring::hmac;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use self::outputs::{MapOutput, dag_folder};
use self::request::{Action, Failure, Fetch, Request, Status};
use crate::agent::Agent;
use crate::files::{Disks, Part};
use crate::server::{FIRST_REQUEST_TIMEOUT, Protocol};
use crate::settings::ServiceSettings;
use crate::socket::Socket;

const VERSION_HEADERS: &str = "name: mapreduce\r\nversion: 1.0.0\r\n";
/// Hadoop's reducers read this header as milliseconds.
const RETRY_HEADER: &str = "Retry-After: 1000\r\n";
/// How long a refused caller has to finish sending and read why.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const READ_BYTES: usize = 1024;

pub(crate) struct Service {
    name: String,
    settings: ServiceSettings,
    port: u16,
    tls: Option<TlsAcceptor>,
    agent: Arc<dyn Agent>,
    disks: Arc<Disks>,
    connections: Semaphore,
}

/// A reply of which every map has been found.
#[derive(Default)]
struct Body<'a> {
    outputs: Vec<MapOutput<'a>>,
    /// Only the first map's data stays open, so that a connection holds one file at a time.
    first: Option<Part<'a>>,
}

impl Protocol for Service {
    async fn serve(&self, socket: TcpStream) -> io::Result<()> {
        let Some(tls) = &self.tls else { return self.serve_requests(socket).await };
        // The box keeps TLS's buffers out of the size of every plain connection.
        let with_tls =
            async { self.serve_requests(timeout(FIRST_REQUEST_TIMEOUT, tls.accept(socket)).await??).await };
        Box::pin(with_tls).await
    }
}

impl Service {
    pub(crate) fn new(
        name: String,
        settings: ServiceSettings,
        port: u16,
        tls: Option<TlsAcceptor>,
        agent: Arc<dyn Agent>,
        disks: Arc<Disks>,
    ) -> Self {
        let limit = settings.http.max_connections;
        let connections = Semaphore::new(if limit == 0 { Semaphore::MAX_PERMITS } else { limit });
        Self { name, settings, port, tls, agent, disks, connections }
    }

    async fn serve_requests(&self, mut socket: impl Socket) -> io::Result<()> {
        let admission = self.connections.try_acquire();
        let mut unread = Vec::new();
        let mut patience = FIRST_REQUEST_TIMEOUT;
        loop {
            let request = match timeout(patience, self.read_request(&mut socket, &mut unread)).await?? {
                Ok(request) if admission.is_ok() => request,
                Ok(_) => {
                    return refuse(socket, Status::TooManyRequests.because("Too many connections")).await;
                }
                Err(failure) => return refuse(socket, failure).await,
            };
            let (reply_hash, body) = match self.answer(&request).await {
                Ok(answer) => answer,
                Err(failure) => return refuse(socket, failure).await,
            };
            let keeps_alive = request.wants_keep_alive || self.settings.http.always_keeps_alive;
            let head = self.reply_head(&reply_hash, &body, keeps_alive);
            send(&mut socket, head.into_bytes(), body).await?;
            if !keeps_alive {
                return socket.shutdown().await;
            }
            patience = self.settings.http.keep_alive_timeout;
        }
    }

    async fn read_request(
        &self,
        socket: &mut impl Socket,
        unread: &mut Vec<u8>,
    ) -> io::Result<Result<Request, Failure>> {
        loop {
            if let Some(parsed) = Request::parse(unread, self.settings.kind).transpose() {
                return Ok(parsed.map(|(request, length)| {
                    unread.drain(..length);
                    request
                }));
            }
            unread.reserve(READ_BYTES);
            if socket.read_buf(unread).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    async fn answer(&self, request: &Request) -> Result<(String, Body<'_>), Failure> {
        let reply_hash = self.authenticate(request).ok_or_else(|| {
            Status::Unauthorized
                .because("This node does not have the job, or UrlHash was not made with its secret")
        })?;
        let body = match &request.action {
            Action::Fetch(fetch) => self.find_outputs(request.application, fetch).await?,
            Action::DeleteDag(dag) => {
                self.delete_dag(request.application, *dag).await.map(|()| Body::default())?
            }
        };
        Ok((reply_hash, body))
    }

    /// Returns the hash for the reply, if the request's is right.
    fn authenticate(&self, request: &Request) -> Option<String> {
        let known = self.agent.service_use(request.application, &self.name)?;
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &known.secret.0);
        let signed = format!("{}{}", self.port, request.target);
        hmac::verify(&key, signed.as_bytes(), &BASE64_STANDARD.decode(&request.url_hash).ok()?).ok()?;
        Some(BASE64_STANDARD.encode(hmac::sign(&key, request.url_hash.as_bytes())))
    }

    async fn find_outputs(&self, application: ApplicationId, fetch: &Fetch) -> Result<Body<'_>, Failure> {
        let disks = self.disks.in_search_order();
        let mut body = Body::default();
        for map in &fetch.maps {
            let (output, part) = MapOutput::find(&disks, application, fetch, map).await.map_err(|error| {
                let message = format!("{} cannot serve the output of {map}: {error}", self.name);
                warn_seldom(message.clone());
                Status::InternalError.because(message)
            })?;
            body.outputs.push(output);
            body.first.get_or_insert(part);
        }
        Ok(body)
    }

    async fn delete_dag(&self, application: ApplicationId, dag: u32) -> Result<(), Failure> {
        for disk in self.disks.in_search_order() {
            let folder = disk.parent.join(application.to_string()).join(dag_folder(dag));
            let removal = disk.run(|| {
                self.agent.remove_tree(&folder);
                Ok(())
            });
            let failed = |error| Status::InternalError.because(format!("Cannot delete DAG {dag}: {error}"));
            removal.await.map_err(failed)?;
        }
        Ok(())
    }

    fn reply_head(&self, reply_hash: &str, body: &Body, keeps_alive: bool) -> String {
        let length = body.outputs.iter().map(MapOutput::length).fold(0, u64::saturating_add);
        let connection = if keeps_alive {
            format!("keep-alive\r\nKeep-Alive: timeout={}", self.settings.http.keep_alive_timeout.as_secs())
        } else {
            "close".to_owned()
        };
        format!(
            "HTTP/1.1 200 OK\r\n{VERSION_HEADERS}ReplyHash: {reply_hash}\r\nContent-Length: {length}\r\n\
             Connection: {connection}\r\n\r\n"
        )
    }
}

async fn send(
    socket: &mut impl Socket,
    mut head: Vec<u8>,
    Body { outputs, mut first }: Body<'_>,
) -> io::Result<()> {
    for output in outputs {
        let part = match first.take() {
            Some(part) => part,
            None => output.reopen().await?,
        };
        head.extend(output.head);
        socket.send_part(&head, part).await?;
        head.clear();
    }
    // Anything is left only if the reply has no map.
    socket.write_all(&head).await?;
    socket.flush().await
}

async fn refuse(mut socket: impl Socket, Failure { status, message }: Failure) -> io::Result<()> {
    let retry = if status == Status::TooManyRequests { RETRY_HEADER } else { "" };
    let reply = format!(
        "HTTP/1.1 {}\r\n{VERSION_HEADERS}{retry}Content-Type: text/plain; charset=UTF-8\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{message}",
        status.line(),
        message.len()
    );
    let close = async {
        socket.write_all(reply.as_bytes()).await?;
        socket.shutdown().await?;
        // Closing with unread bytes would reset the connection, and the caller could lose the reply.
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.map(drop)
    };
    timeout(CLOSE_TIMEOUT, close).await?
}
