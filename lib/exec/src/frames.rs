//! Values on a stream, each after its length, in clear or encrypted. Nothing is read beyond a frame's end, so the
//! stream can be handed to another process between two frames.

use std::io::{self, ErrorKind};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use schema::Format;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::message::MAX_DATA_BYTES;

/// The format that added sessions. The caller does not know the node's release, so all releases use this one.
const FORMAT: Format = Format(2);
/// The longest command fits too.
const MAX_FRAME_BYTES: usize = MAX_DATA_BYTES + 1024;

pub(crate) fn invalid(what: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.to_string())
}

fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    schema::encode(FORMAT, value).map_err(invalid)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    schema::decode(FORMAT, bytes).map_err(invalid)
}

pub(crate) async fn write_frame(stream: &mut (impl AsyncWrite + Unpin), body: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(body.len() as u32).to_be_bytes()[..], body].concat()).await
}

pub(crate) async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await? as usize;
    if length > MAX_FRAME_BYTES {
        return Err(invalid(format!("a message has {length} bytes, and the limit is {MAX_FRAME_BYTES}")));
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    Ok(body)
}

pub(crate) async fn write_clear(
    stream: &mut (impl AsyncWrite + Unpin),
    value: &impl Serialize,
) -> io::Result<()> {
    write_frame(stream, &encode(value)?).await
}

pub(crate) async fn read_clear<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    decode(&read_frame(stream).await?)
}

/// What a cipher is for. Each use has its own key, so no nonce is used twice.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Request,
    ToNode,
    ToCaller,
}

/// Encrypts or decrypts a series of values. Their count is the nonce, so none can be dropped, repeated or moved.
pub(crate) struct Cipher {
    key: LessSafeKey,
    count: u64,
}

impl Cipher {
    pub(crate) fn new(session_key: &[u8], purpose: Purpose) -> Self {
        let label: &[u8] = match purpose {
            Purpose::Request => b"request",
            Purpose::ToNode => b"to the node",
            Purpose::ToCaller => b"to the caller",
        };
        let secret = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, session_key), label);
        let key = UnboundKey::new(&CHACHA20_POLY1305, secret.as_ref()).expect("both have 32 bytes");
        Self { key: LessSafeKey::new(key), count: 0 }
    }

    fn next_nonce(&mut self) -> Nonce {
        let mut nonce = [0; NONCE_LEN];
        nonce[..size_of::<u64>()].copy_from_slice(&self.count.to_be_bytes());
        self.count += 1;
        Nonce::assume_unique_for_key(nonce)
    }

    pub(crate) fn encrypt(&mut self, value: &impl Serialize) -> io::Result<Vec<u8>> {
        let mut bytes = encode(value)?;
        let nonce = self.next_nonce();
        self.key.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes).map_err(invalid)?;
        Ok(bytes)
    }

    pub(crate) fn decrypt<T: DeserializeOwned>(&mut self, mut bytes: Vec<u8>) -> io::Result<T> {
        let nonce = self.next_nonce();
        let opened = self.key.open_in_place(nonce, Aad::empty(), &mut bytes);
        decode(opened.map_err(|_| invalid("a message was changed on the way"))?)
    }
}
