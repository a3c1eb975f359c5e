//! The start of a connection, where its two ends agree on a format.
//!
//! ```text
//! caller:   magic, its newest format (u32)
//! listener: magic, its newest format (u32), then a frame with its release and the format to use
//! caller:   a frame with its release
//! ```
//!
//! Release 0.1.0 sends no such frames, and closes the connection unless both numbers are 1. So a listener
//! answers format 1 with format 1. A caller that gets the answer 1 dials again and sends 1.

use std::io;
use std::ops::RangeInclusive;

use schema::{Format, Version};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::frames::split;
use super::{ChannelError, Receiver, Sender};

const MAX_RELEASE_BYTES: usize = 64;

/// The constants of one kind of connection.
#[derive(Clone, Copy, Debug)]
pub struct Greeting {
    pub magic: [u8; 4],
    pub max_frame_bytes: usize,
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}

/// Opens a connection, and refuses a listener whose newest format is below `oldest`. The caller sets the deadline.
pub async fn dial<S: Stream, F: Future<Output = io::Result<S>>>(
    connect: impl Fn() -> F,
    greeting: Greeting,
    oldest: Format,
) -> Result<(Sender, Receiver), ChannelError> {
    let mut stream = connect().await?;
    greeting.write(&mut stream, Format::NEWEST).await?;
    let theirs = greeting.read(&mut stream).await?;
    if theirs < oldest {
        return Err(ChannelError::PeerTooOld { theirs, needed: oldest });
    }
    if theirs == Format::FIRST {
        let mut stream = connect().await?;
        greeting.write(&mut stream, Format::FIRST).await?;
        return match greeting.read(&mut stream).await? {
            Format::FIRST => Ok(split(stream, greeting)),
            // The listener has been upgraded between the two calls.
            _ => Err(ChannelError::Closed),
        };
    }
    let (mut sender, mut receiver) = split(stream, greeting);
    let (release, format): (String, Format) = receiver.receive().await?;
    if format > Format::NEWEST {
        return Err(ChannelError::PeerTooNew { needed: format });
    }
    sender.queue(&Version::own().release).await?;
    agree(sender, receiver, format, Version { release, newest_format: theirs })
}

/// Answers a caller, and uses the newest of `formats` that it knows. The caller of this function sets the deadline.
pub async fn accept(
    mut stream: impl Stream,
    greeting: Greeting,
    formats: RangeInclusive<Format>,
) -> Result<(Sender, Receiver), ChannelError> {
    let theirs = greeting.read(&mut stream).await?;
    let format = theirs.clamp(*formats.start(), *formats.end());
    let too_old = ChannelError::PeerTooOld { theirs, needed: format };
    if theirs == Format::FIRST {
        greeting.write(&mut stream, format).await?;
        return if format == theirs { Ok(split(stream, greeting)) } else { Err(too_old) };
    }
    greeting.write(&mut stream, Format::NEWEST).await?;
    let (mut sender, mut receiver) = split(stream, greeting);
    sender.send(&(Version::own().release, format)).await?;
    if format > theirs {
        return Err(too_old);
    }
    let release = receiver.receive().await?;
    agree(sender, receiver, format, Version { release, newest_format: theirs })
}

fn agree(
    mut sender: Sender,
    mut receiver: Receiver,
    format: Format,
    peer: Version,
) -> Result<(Sender, Receiver), ChannelError> {
    let is_plain =
        peer.release.len() <= MAX_RELEASE_BYTES && peer.release.bytes().all(|byte| byte.is_ascii_graphic());
    if !is_plain || format < Format::FIRST {
        return Err(ChannelError::OtherProtocol);
    }
    sender.format = format;
    receiver.format = format;
    receiver.peer = peer;
    Ok((sender, receiver))
}

impl Greeting {
    async fn write(self, stream: &mut impl Stream, format: Format) -> io::Result<()> {
        stream.write_all(&[self.magic, u32::from(format.0).to_be_bytes()].concat()).await?;
        stream.flush().await
    }

    async fn read(self, stream: &mut impl Stream) -> Result<Format, ChannelError> {
        let mut magic = [0; 4];
        stream.read_exact(&mut magic).await?;
        if magic != self.magic {
            return Err(ChannelError::OtherProtocol);
        }
        match stream.read_u32().await? {
            0 => Err(ChannelError::OtherProtocol),
            number => Ok(Format::from_u32(number)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::io::{DuplexStream, duplex};

    use super::*;

    const GREETING: Greeting = Greeting { magic: *b"TEST", max_frame_bytes: 16 };
    const ANY: RangeInclusive<Format> = Format::FIRST..=Format::NEWEST;
    type Opened = Result<(Sender, Receiver), ChannelError>;

    /// Each connection is the next of `streams`.
    async fn dial_over(streams: Vec<DuplexStream>, greeting: Greeting, oldest: Format) -> Opened {
        let streams = RefCell::new(streams.into_iter());
        dial(|| std::future::ready(Ok(streams.borrow_mut().next().unwrap())), greeting, oldest).await
    }

    /// Gives the caller's end, and then the listener's.
    async fn meet(caller: Greeting, formats: RangeInclusive<Format>) -> (Opened, Opened) {
        let (near, far) = duplex(1024);
        let call = async {
            let mut opened = dial_over(vec![near], caller, Format::FIRST).await?;
            opened.0.flush().await?;
            Ok(opened)
        };
        tokio::join!(call, accept(far, GREETING, formats))
    }

    /// What release 0.1.0 does at either end: it sends its greeting, and then reads the other's.
    async fn greet_as_first_release(stream: &mut DuplexStream) -> [u8; 8] {
        let mut theirs = [0; 8];
        stream.write_all(b"TEST\0\0\0\x01").await.unwrap();
        stream.read_exact(&mut theirs).await.unwrap();
        theirs
    }

    #[tokio::test]
    async fn messages_within_the_limit_arrive_and_larger_ones_do_not() {
        let (near, far) = meet(Greeting { max_frame_bytes: 64, ..GREETING }, ANY).await;
        let (mut sender, _) = near.unwrap();
        let (_, mut receiver) = far.unwrap();
        sender.send(&"short").await.unwrap();
        sender.send(&"longer than sixteen bytes").await.unwrap();
        assert_eq!(receiver.receive::<String>().await.unwrap(), "short");
        assert!(matches!(receiver.receive::<String>().await, Err(ChannelError::Io(_))));
    }

    #[tokio::test]
    async fn the_listener_chooses_the_format_and_both_learn_the_others_version() {
        for format in Format::all() {
            let (near, far) = meet(GREETING, Format::FIRST..=format).await;
            for (_, receiver) in [near.unwrap(), far.unwrap()] {
                assert_eq!((receiver.format(), receiver.peer()), (format, &Version::own()));
            }
        }
    }

    #[tokio::test]
    async fn peers_that_differ_refuse_each_other() {
        let later = Format(Format::NEWEST.0 + 1);
        let (near, far) = meet(GREETING, later..=later).await;
        assert!(matches!(near, Err(ChannelError::PeerTooNew { needed }) if needed == later));
        assert!(matches!(far, Err(ChannelError::PeerTooOld { theirs: Format::NEWEST, .. })));
        let (_, far) = meet(Greeting { magic: *b"ELSE", ..GREETING }, ANY).await;
        assert!(matches!(far, Err(ChannelError::OtherProtocol)));
    }

    #[tokio::test]
    async fn the_first_release_is_dialled_again_in_its_format() {
        let [(first, mut first_far), (second, mut second_far)] = [duplex(64), duplex(64)];
        let listen = async {
            greet_as_first_release(&mut first_far).await;
            greet_as_first_release(&mut second_far).await
        };
        let (opened, heard) = tokio::join!(dial_over(vec![first, second], GREETING, Format::FIRST), listen);
        let (mut sender, receiver) = opened.unwrap();
        assert_eq!((&heard, receiver.peer()), (b"TEST\0\0\0\x01", &Version::first()));
        sender.send(&7u8).await.unwrap();
        let mut frame = [0; 5];
        second_far.read_exact(&mut frame).await.unwrap();
        assert_eq!(frame, [0, 0, 0, 1, 7]);
    }

    #[tokio::test]
    async fn the_first_release_is_served_only_while_its_format_is_allowed() {
        for oldest in Format::all() {
            let (mut near, far) = duplex(64);
            let (heard, opened) = tokio::join!(
                greet_as_first_release(&mut near),
                accept(far, GREETING, oldest..=Format::NEWEST)
            );
            assert_eq!((heard[7], opened.is_ok()), (oldest.0, oldest == Format::FIRST));
        }
        let (near, mut far) = duplex(64);
        let (opened, _) =
            tokio::join!(dial_over(vec![near], GREETING, Format(2)), greet_as_first_release(&mut far));
        assert!(matches!(opened, Err(ChannelError::PeerTooOld { theirs: Format::FIRST, needed: Format(2) })));
    }
}
