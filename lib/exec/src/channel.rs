//! A session's encrypted messages, with flow control.
//!
//! Each end may have only [`WINDOW`] messages that the other has not dealt with, and the other has room for those. So both
//! always read the connection. A process that takes no input therefore delays neither a resize nor the news that the
//! caller has died, and a caller that takes no output does not look dead.

use std::io::{self, ErrorKind};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadHalf, WriteHalf};
use tokio::sync::{Mutex, Semaphore, mpsc};

use crate::frames::{Cipher, Purpose, invalid, read_frame, write_frame};
use crate::message::{MAX_DATA_BYTES, Message, Stream};

pub(crate) const WINDOW: usize = 32;

/// One end of a session. Its methods may run side by side. Cancel one only to end the session.
pub struct Channel<S> {
    reader: Mutex<(ReadHalf<S>, Cipher)>,
    writer: Mutex<(WriteHalf<S>, Cipher)>,
    window: Semaphore,
}

/// Holds the messages that were sent in order, until they are dealt with.
pub struct Queue(mpsc::Sender<Message>);

/// The receiver must call [`Channel::acknowledge`] when it has dealt with a message.
pub fn queue() -> (Queue, mpsc::Receiver<Message>) {
    let (sender, receiver) = mpsc::channel(WINDOW);
    (Queue(sender), receiver)
}

impl<S: AsyncRead + AsyncWrite> Channel<S> {
    pub fn of_caller(stream: S, key: &[u8]) -> Self {
        Self::new(stream, key, Purpose::ToCaller, Purpose::ToNode)
    }

    pub fn of_node(stream: S, key: &[u8]) -> Self {
        Self::new(stream, key, Purpose::ToNode, Purpose::ToCaller)
    }

    fn new(stream: S, key: &[u8], incoming: Purpose, outgoing: Purpose) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self {
            reader: Mutex::new((reader, Cipher::new(key, incoming))),
            writer: Mutex::new((writer, Cipher::new(key, outgoing))),
            window: Semaphore::new(WINDOW),
        }
    }

    /// Sends a message that the other end does not queue.
    pub async fn send_now(&self, message: &Message) -> io::Result<()> {
        let (stream, cipher) = &mut *self.writer.lock().await;
        write_frame(stream, &cipher.encrypt(message)?).await
    }

    /// Sends a message once the other end's queue has room for it.
    pub async fn send_in_order(&self, message: &Message) -> io::Result<()> {
        self.window.acquire().await.map_err(io::Error::other)?.forget();
        self.send_now(message).await
    }

    pub async fn acknowledge(&self) -> io::Result<()> {
        self.send_now(&Message::Acknowledge).await
    }

    pub async fn receive(&self) -> io::Result<Message> {
        let (stream, cipher) = &mut *self.reader.lock().await;
        match read_frame(stream).await {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(io::Error::new(error.kind(), "the other end has closed it"))
            }
            frame => cipher.decrypt(frame?),
        }
    }

    /// Reads the connection until it breaks or closes. What was sent in order goes to the queue, and the rest to `handle`.
    pub async fn receive_all(&self, Queue(queue): Queue, mut handle: impl FnMut(Message)) -> io::Error {
        loop {
            match self.receive().await {
                Ok(Message::Acknowledge) if self.window.available_permits() < WINDOW => {
                    self.window.add_permits(1)
                }
                Ok(Message::Acknowledge) => return invalid("the other end acknowledges what was never sent"),
                Ok(message @ (Message::Data(..) | Message::EndOfInput | Message::Ended { .. })) => {
                    if queue.try_send(message).is_err() {
                        return invalid("the other end sends more than it may");
                    }
                }
                Ok(message @ (Message::Answer(_) | Message::Resize(_))) => handle(message),
                Err(error) => return error,
            }
        }
    }
}

impl Stream {
    /// Reads this stream's next message from `source`. `None` at the end. Cancel safe.
    pub async fn read_from(self, source: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Message>> {
        let mut bytes = BytesMut::with_capacity(MAX_DATA_BYTES);
        let count = source.take(MAX_DATA_BYTES as u64).read_buf(&mut bytes).await?;
        Ok((count > 0).then(|| Message::Data(self, bytes.freeze())))
    }
}
