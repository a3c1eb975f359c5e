//! Typed messages over any byte stream, each after its length.

use std::io;

use bytes::{Bytes, BytesMut};
use futures_util::{SinkExt, StreamExt};
use schema::{DecodeError, Format, NeedsFormat, Version, decode, encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use super::{Greeting, Stream};

/// The read buffer starts small, because a leader has channels to thousands of nodes and most
/// messages are short.
const READ_BYTES: usize = 1 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ChannelError {
    #[error("the peer closed the connection")]
    Closed,
    #[error("the peer speaks another protocol; check the address and port")]
    OtherProtocol,
    #[error(
        "the peer knows only formats up to {theirs}, and this cluster has format {needed}; install the \
         cluster's release there"
    )]
    PeerTooOld { theirs: Format, needed: Format },
    #[error(
        "the cluster has format {needed}, and this program knows only formats up to {}; install the cluster's \
         release here",
        Format::NEWEST
    )]
    PeerTooNew { needed: Format },
    #[error("cannot send a message in the format of this connection: {0}")]
    Unsendable(#[from] NeedsFormat),
    #[error("malformed message: {0}")]
    Malformed(#[from] DecodeError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ChannelError {
    /// Whether the two ends are incompatible, so that trying again will not help.
    pub fn is_mismatch(&self) -> bool {
        matches!(self, Self::OtherProtocol | Self::PeerTooOld { .. } | Self::PeerTooNew { .. })
    }
}

pub struct Sender {
    frames: FramedWrite<Box<dyn AsyncWrite + Send + Unpin>, LengthDelimitedCodec>,
    pub(crate) format: Format,
}

pub struct Receiver {
    frames: FramedRead<Box<dyn AsyncRead + Send + Unpin>, LengthDelimitedCodec>,
    pub(crate) format: Format,
    pub(crate) peer: Version,
}

/// Splits a stream into its two halves. They use the first format until the greeting has agreed on another.
pub(crate) fn split(stream: impl Stream, greeting: Greeting) -> (Sender, Receiver) {
    let codec = || LengthDelimitedCodec::builder().max_frame_length(greeting.max_frame_bytes).new_codec();
    let (read, write) = tokio::io::split(stream);
    let mut sender = Sender { frames: FramedWrite::new(Box::new(write), codec()), format: Format::FIRST };
    *sender.frames.write_buffer_mut() = BytesMut::new();
    let receiver = Receiver {
        frames: FramedRead::with_capacity(Box::new(read), codec(), READ_BYTES),
        format: Format::FIRST,
        peer: Version::first(),
    };
    (sender, receiver)
}

impl Sender {
    pub async fn send<T: Serialize>(&mut self, message: &T) -> Result<(), ChannelError> {
        self.queue(message).await?;
        self.flush().await
    }

    /// Holds the message back until a flush, so that several leave in one write.
    pub async fn queue<T: Serialize>(&mut self, message: &T) -> Result<(), ChannelError> {
        let frame = encode(self.format, message)?;
        Ok(self.frames.feed(Bytes::from(frame)).await?)
    }

    pub async fn flush(&mut self) -> Result<(), ChannelError> {
        Ok(SinkExt::<Bytes>::flush(&mut self.frames).await?)
    }
}

impl Receiver {
    /// Cancel safe: a message is either returned whole or left for the next call.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, ChannelError> {
        let frame = self.frames.next().await.ok_or(ChannelError::Closed)??;
        Ok(decode(self.format, &frame)?)
    }

    /// The format of the messages in both directions.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The program at the other end.
    pub fn peer(&self) -> &Version {
        &self.peer
    }
}
