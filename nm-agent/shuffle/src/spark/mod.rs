//! Spark's external shuffle service.
//!
//! An executor registers its folders once. A reader opens a list of an executor's blocks as a *stream*, and then asks
//! for each block as a *chunk*. If the application has a secret, a connection first proves by SASL that it knows it, and
//! from then on serves only that application.

mod blocks;
mod registry;
mod siblings;
mod streams;
pub(crate) mod wire;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hadoop::rpc::DigestServer;
use hadoop::security::warn_seldom;
use model::records::ApplicationId;
use nm_core::{Executor, ExecutorFolder, Secret};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use self::blocks::{BlockFiles, Cause};
pub(crate) use self::registry::Registry;
pub(crate) use self::siblings::Siblings;
use self::streams::Streams;
use self::wire::{Call, ChunkId, Frame, LENGTH_BYTES, Message, Writer, frame_type, reply_kind};
use crate::files::Part;
use crate::server::Protocol;
use crate::socket::Socket;

const MAX_FRAME_BYTES: u64 = 4 << 20;
/// The limit on a secure cluster, until the caller has authenticated.
const HANDSHAKE_FRAME_BYTES: u64 = 16 << 10;
/// How long a connection may last without being admitted to an application.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
/// Spark's clients close idle connections sooner, after `spark.network.timeout`.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const READ_BUFFER_BYTES: usize = 2048;
/// The library with which Spark encodes its password breaks lines at this length.
const BASE64_LINE: usize = 76;
const CANNOT_ENCRYPT: &str = "Heddle's shuffle service cannot encrypt connections, and this job has \
    spark.network.crypto.enabled; set spark.shuffle.service.enabled=false, or use spark.io.encryption.enabled instead";

pub(crate) struct SparkService {
    pub(crate) registry: Arc<Registry>,
    /// Whether even an application that has no secret is closed to callers who prove nothing.
    pub(crate) demands_secret: bool,
}

struct Connection<'a> {
    service: &'a SparkService,
    caller: Caller,
    streams: Streams,
}

enum Caller {
    New,
    /// It has been served about an application that has no secret.
    Anonymous,
    Challenged(DigestServer),
    Proven(ApplicationId),
    /// It has been refused encryption. Spark then tries SASL on the same connection, and would send its data in clear.
    /// That call fails too, and its failure is the one that the job's user sees.
    WantsEncryption,
    /// It gets the failure, and the connection closes.
    Rejected,
}

impl Protocol for SparkService {
    async fn serve(&self, socket: TcpStream) -> io::Result<()> {
        let mut socket = BufReader::with_capacity(READ_BUFFER_BYTES, socket);
        let mut connection = Connection { service: self, caller: Caller::New, streams: Streams::default() };
        let handshake_deadline = Instant::now() + HANDSHAKE_TIMEOUT;
        loop {
            let (limit, deadline) = match connection.caller {
                Caller::Rejected => return Ok(()),
                Caller::Anonymous | Caller::Proven(_) => (MAX_FRAME_BYTES, Instant::now() + IDLE_TIMEOUT),
                _ if self.demands_secret => (HANDSHAKE_FRAME_BYTES, handshake_deadline),
                _ => (MAX_FRAME_BYTES, handshake_deadline),
            };
            let bytes = timeout_at(deadline, read_frame(&mut socket, limit)).await??;
            let frame = Frame::parse(&bytes).map_err(|malformed| io::Error::other(malformed.to_string()))?;
            match connection.reply_to(frame).await {
                (head, Some(part)) => socket.get_mut().send_part(&head, part).await?,
                (head, None) => socket.write_all(&head).await?,
            }
        }
    }
}

/// The buffer grows only as bytes arrive.
async fn read_frame(socket: &mut BufReader<TcpStream>, limit: u64) -> io::Result<Vec<u8>> {
    let length = socket.read_u64().await?;
    let Some(rest) = length.checked_sub(LENGTH_BYTES).filter(|_| length <= limit) else {
        return Err(io::Error::other(format!("a frame has {length} bytes, and the limit is {limit}")));
    };
    let mut bytes = Vec::new();
    if socket.take(rest).read_to_end(&mut bytes).await? as u64 != rest {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes)
}

impl<'a> Connection<'a> {
    /// The bytes to send, and the part of a file that follows them.
    async fn reply_to(&mut self, frame: Frame<'_>) -> (Vec<u8>, Option<Part<'a>>) {
        let failure = |start: Writer, reason: String| (start.bytes(reason.as_bytes()).frame(0), None);
        let length = |part: &Part| part.range.end - part.range.start;
        match frame {
            Frame::OneWay => (Vec::new(), None),
            Frame::Rpc { id, message } => {
                let result = match message {
                    Ok(message) => self.call(message).await,
                    Err(malformed) => Err(malformed.to_string()),
                };
                match result {
                    Ok(body) => (Writer::of_kind(frame_type::RPC_REPLY).long(id).bytes(&body).frame(0), None),
                    Err(reason) => failure(Writer::of_kind(frame_type::RPC_FAILURE).long(id), reason),
                }
            }
            Frame::Chunk(id) => match self.chunk(Some(id)).await {
                Ok(part) => (Writer::of_kind(frame_type::CHUNK).chunk(id).frame(length(&part)), Some(part)),
                Err(reason) => failure(Writer::of_kind(frame_type::CHUNK_FAILURE).chunk(id), reason),
            },
            Frame::Stream(name) => match self.chunk(ChunkId::named(name)).await {
                Ok(part) => {
                    let head = Writer::of_kind(frame_type::STREAM).bytes(name.as_bytes());
                    (head.long(length(&part).cast_signed()).frame(0), Some(part))
                }
                Err(reason) => {
                    failure(Writer::of_kind(frame_type::STREAM_FAILURE).bytes(name.as_bytes()), reason)
                }
            },
        }
    }

    async fn chunk(&mut self, id: Option<ChunkId>) -> Result<Part<'a>, String> {
        let Registry { name, disks, .. } = &*self.service.registry;
        let chunk = id.and_then(|id| self.streams.take(id));
        let (executor, block) = chunk.ok_or("This connection has not opened such a stream or chunk")?;
        BlockFiles { disks }.open(&executor, block).await.map_err(|error| {
            let message = format!("{name} cannot serve {error}");
            warn_seldom(message.clone());
            message
        })
    }

    async fn call(&mut self, Message { application, call }: Message<'_>) -> Result<Vec<u8>, String> {
        if matches!(self.caller, Caller::WantsEncryption) {
            self.caller = Caller::Rejected;
            return Err(CANNOT_ENCRYPT.to_owned());
        }
        if !matches!(call, Call::Sasl(_) | Call::Encrypt) {
            self.check_access(application).await?;
        }
        let registry = &*self.service.registry;
        let files = BlockFiles { disks: &registry.disks };
        match call {
            Call::Sasl(message) => self.authenticate(application, message).await,
            Call::Encrypt => {
                self.caller = Caller::WantsEncryption;
                Err(CANNOT_ENCRYPT.to_owned())
            }
            Call::Register { executor, folders, subfolders } => {
                registry.register(application, executor, &folders, subfolders).await.map(|()| Vec::new())
            }
            Call::Open { executor, blocks } => {
                let count = blocks.len();
                let stream = self.streams.open(registry.executor(application, executor).await?, blocks)?;
                Ok(Writer::of_kind(reply_kind::STREAM_HANDLE).long(stream).count(count).0)
            }
            Call::Folders { executors: ids } => {
                let mut executors = Vec::new();
                for id in &ids {
                    executors.push(registry.executor(application, id).await?);
                }
                Ok(folders_reply(&ids, &executors))
            }
            Call::Remove { executor, names } => {
                let executor = registry.executor(application, executor).await?;
                let mut removed = 0;
                for name in names {
                    removed += usize::from(files.remove(&executor, name).await.is_ok());
                }
                Ok(Writer::of_kind(reply_kind::REMOVED).count(removed).0)
            }
            Call::Diagnose { executor, block, checksum, algorithm } => {
                let executor = registry.executor(application, executor).await?;
                let cause = files.diagnose(&executor, block, checksum, algorithm).await;
                Ok(vec![reply_kind::CAUSE, cause.unwrap_or(Cause::Unknown) as u8])
            }
        }
    }

    async fn check_access(&mut self, application: ApplicationId) -> Result<(), String> {
        match self.caller {
            Caller::Proven(own) if own == application => return Ok(()),
            Caller::Proven(own) => {
                return Err(format!("This connection is for {own}, and not for {application}"));
            }
            _ => {}
        }
        if self.service.demands_secret || !self.secret_of(application).await?.0.is_empty() {
            return Err(format!(
                "A caller about {application} must authenticate first; set spark.authenticate=true"
            ));
        }
        self.caller = Caller::Anonymous;
        Ok(())
    }

    async fn secret_of(&self, application: ApplicationId) -> Result<Secret, String> {
        let registry = &self.service.registry;
        registry.secret(application).await.ok_or_else(|| {
            format!(
                "{application} does not use {} on this node, or has ended. If it belongs to another cluster, check \
                 spark.shuffle.service.port",
                registry.name
            )
        })
    }

    /// The first message is empty and gets a challenge. The second answers that, and gets the service's proof.
    async fn authenticate(&mut self, application: ApplicationId, message: &[u8]) -> Result<Vec<u8>, String> {
        match std::mem::replace(&mut self.caller, Caller::Rejected) {
            Caller::New => {
                let server = DigestServer::default();
                let challenge = server.challenge();
                self.caller = Caller::Challenged(server);
                Ok(challenge)
            }
            Caller::Challenged(server) => {
                let secret = Some(self.secret_of(application).await?).filter(|secret| !secret.0.is_empty());
                let proof = secret.and_then(|secret| server.verify(message, &password(&secret)));
                let proof =
                    proof.ok_or_else(|| format!("The caller does not know the secret of {application}"))?;
                self.caller = Caller::Proven(application);
                Ok(proof)
            }
            _ => Err("A connection may authenticate only once, at its start".to_owned()),
        }
    }
}

fn password(secret: &Secret) -> String {
    let lines: Vec<_> =
        secret.0.chunks(BASE64_LINE / 4 * 3).map(|line| BASE64_STANDARD.encode(line)).collect();
    lines.join("\n")
}

fn folders_reply(ids: &[&str], executors: &[Arc<Executor>]) -> Vec<u8> {
    let path = |folder: &ExecutorFolder| folder.application.join(&folder.inner).display().to_string();
    let paths: Vec<_> = executors.iter().flat_map(|executor| &executor.folders).map(path).collect();
    let reply = Writer::of_kind(reply_kind::FOLDERS).texts(ids).count(executors.len());
    executors.iter().fold(reply, |reply, executor| reply.count(executor.folders.len())).texts(&paths).0
}
