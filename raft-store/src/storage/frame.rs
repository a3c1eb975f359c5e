//! The encoding of this crate's values inside raft-log's checksummed records.
//!
//! raft-log treats any record that runs past the end of the file as a torn write, and drops it with
//! all that follows. So a flipped byte must never make a record look longer than it is. To detect
//! that, each value starts with its kind, and its length is stored with its complement.
//!
//! These values keep the layout of the first format. An entry's own bytes say which format they have.

use std::io::{self, Read, Write};

use raft_log::codeq::{Decode, Encode};
use schema::Format;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use crate::records::{LogPosition, StoredPayload, Vote};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Schema;

impl raft_log::Types for Schema {
    type LogId = LogPosition;
    type LogPayload = StoredPayload;
    type Vote = Vote;
    type Callback = Synced;
    // No user data is ever written, but raft-log requires a type.
    type UserData = LogPosition;

    fn log_index(position: &LogPosition) -> u64 {
        position.index
    }

    fn payload_size(payload: &StoredPayload) -> u64 {
        payload.size() as u64
    }
}

pub(super) struct Synced(pub(super) oneshot::Sender<io::Result<()>>);

impl raft_log::Callback for Synced {
    fn send(self, result: io::Result<()>) {
        // Nobody waits once the member is stopping.
        let _ = self.0.send(result);
    }
}

macro_rules! framed {
    ($($value:ty = $kind:literal),*) => {$(
        impl Encode for $value {
            fn encode<W: Write>(&self, writer: W) -> io::Result<usize> {
                write($kind, self, writer)
            }
        }

        impl Decode for $value {
            fn decode<R: Read>(reader: R) -> io::Result<Self> {
                read($kind, reader)
            }
        }
    )*};
}

framed!(LogPosition = b'P', StoredPayload = b'E', Vote = b'V');

fn write(kind: u8, value: &impl Serialize, mut writer: impl Write) -> io::Result<usize> {
    let body = schema::encode(Format::FIRST, value).map_err(io::Error::other)?;
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    let mut header = [kind; 9];
    header[1..5].copy_from_slice(&length.to_be_bytes());
    header[5..].copy_from_slice(&(!length).to_be_bytes());
    writer.write_all(&header)?;
    writer.write_all(&body)?;
    Ok(header.len() + body.len())
}

fn read<T: DeserializeOwned>(kind: u8, mut reader: impl Read) -> io::Result<T> {
    let invalid = |reason: &str| io::Error::new(io::ErrorKind::InvalidData, reason);
    if bytes(&mut reader)? != [kind] {
        return Err(invalid("a value is of the wrong kind"));
    }
    let length = u32::from_be_bytes(bytes(&mut reader)?);
    if u32::from_be_bytes(bytes(&mut reader)?) != !length {
        return Err(invalid("a length does not match its complement"));
    }
    // The length is not trusted yet, so reserve at most 1 MiB and grow with the bytes that are really there.
    let mut body = Vec::with_capacity(length.min(1 << 20) as usize);
    if reader.take(length.into()).read_to_end(&mut body)? < length as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    schema::decode(Format::FIRST, &body).map_err(|error| invalid(&error.to_string()))
}

fn bytes<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes)?;
    Ok(bytes)
}
