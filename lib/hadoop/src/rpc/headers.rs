//! The messages of the RPC layer itself, and how they are laid out inside a frame.

use bytes::{Buf, Bytes};
use model::exception::{exception_class, refusal_from};
use model::records::Refusal;
use prost::Message;

use super::FrameError;

pub(super) const MAGIC: &[u8; 4] = b"hrpc";
pub(super) const VERSION: u8 = 9;
/// The last byte of the preamble: whether SASL follows.
pub(super) const AUTH_NONE: u8 = 0x00;
pub(super) const AUTH_SASL: u8 = 0xdf;

/// Call ids below zero mark frames that are not calls.
pub(super) mod call_id {
    pub(in crate::rpc) const NONE: i32 = -1;
    pub(in crate::rpc) const CONTEXT: i32 = -3;
    pub(in crate::rpc) const PING: i32 = -4;
    pub(in crate::rpc) const SASL: i32 = -33;
}

const PROTOBUF_RPC_KIND: i32 = 2;

/// The header of every frame from a client.
#[derive(Message)]
pub(super) struct RequestHeader {
    #[prost(int32, optional, tag = 1)]
    pub kind: Option<i32>,
    #[prost(int32, optional, tag = 2)]
    pub operation: Option<i32>,
    #[prost(sint32, required, tag = 3)]
    pub call_id: i32,
    #[prost(bytes = "vec", required, tag = 4)]
    pub client_id: Vec<u8>,
    #[prost(sint32, optional, tag = 5)]
    pub retry_count: Option<i32>,
}

impl RequestHeader {
    pub(super) fn new(call_id: i32, client_id: &[u8]) -> Self {
        Self {
            kind: Some(PROTOBUF_RPC_KIND),
            operation: Some(0),
            call_id,
            client_id: client_id.to_vec(),
            retry_count: Some(if call_id < 0 { -1 } else { 0 }),
        }
    }

    pub(super) fn is_protobuf(&self) -> bool {
        self.kind == Some(PROTOBUF_RPC_KIND)
    }
}

/// Follows the request header in a call.
#[derive(Message)]
pub(super) struct MethodHeader {
    #[prost(string, required, tag = 1)]
    pub method: String,
    #[prost(string, required, tag = 2)]
    pub protocol: String,
    #[prost(uint64, required, tag = 3)]
    pub protocol_version: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum Status {
    Success = 0,
    /// Fails one call.
    Error = 1,
    /// Fails the connection.
    Fatal = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum ErrorCode {
    Application = 1,
    InvalidHeader = 12,
    VersionMismatch = 14,
    Unauthorized = 15,
}

/// The header of every frame from a server.
#[derive(Message)]
pub(super) struct ResponseHeader {
    /// The request's signed id, in two's complement.
    #[prost(uint32, required, tag = 1)]
    pub call_id: u32,
    #[prost(enumeration = "Status", required, tag = 2)]
    pub status: i32,
    #[prost(uint32, optional, tag = 3)]
    pub version: Option<u32>,
    #[prost(string, optional, tag = 4)]
    pub exception_class: Option<String>,
    #[prost(string, optional, tag = 5)]
    pub error_message: Option<String>,
    #[prost(enumeration = "ErrorCode", optional, tag = 6)]
    pub error_code: Option<i32>,
    #[prost(bytes = "vec", optional, tag = 7)]
    pub client_id: Option<Vec<u8>>,
    #[prost(sint32, optional, tag = 8)]
    pub retry_count: Option<i32>,
}

impl ResponseHeader {
    pub(super) fn new(call_id: i32) -> Self {
        Self { call_id: call_id.cast_unsigned(), version: Some(VERSION.into()), ..Self::default() }
    }

    pub(super) fn answering(request: RequestHeader) -> Self {
        Self {
            client_id: Some(request.client_id),
            retry_count: request.retry_count,
            ..Self::new(request.call_id)
        }
    }

    pub(super) fn refusing(self, code: ErrorCode, refusal: Refusal) -> Self {
        let class = match code {
            ErrorCode::VersionMismatch => "org.apache.hadoop.ipc.RPC$VersionMismatch",
            _ => exception_class(refusal.kind),
        };
        Self {
            status: if code == ErrorCode::Application { Status::Error } else { Status::Fatal }.into(),
            exception_class: Some(class.to_owned()),
            error_message: Some(refusal.message),
            error_code: Some(code.into()),
            ..self
        }
    }

    pub(super) fn refusal(&self) -> Option<Refusal> {
        let failed = self.status != i32::from(Status::Success);
        failed.then(|| refusal_from(self.exception_class(), self.error_message()))
    }
}

/// Names the user, once for each connection.
#[derive(Message)]
pub(super) struct ConnectionContext {
    #[prost(message, optional, tag = 2)]
    pub user: Option<UserInformation>,
    #[prost(string, optional, tag = 3)]
    pub protocol: Option<String>,
}

#[derive(Message)]
pub(super) struct UserInformation {
    #[prost(string, optional, tag = 1)]
    pub effective_user: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum SaslState {
    Success = 0,
    Negotiate = 1,
    Initiate = 2,
    Wrap = 5,
}

#[derive(Message)]
pub(super) struct SaslMessage {
    #[prost(enumeration = "SaslState", required, tag = 2)]
    pub state: i32,
    #[prost(bytes = "bytes", optional, tag = 3)]
    pub token: Option<Bytes>,
    #[prost(message, repeated, tag = 4)]
    pub methods: Vec<SaslMethod>,
}

impl SaslMessage {
    pub(super) fn new(state: SaslState, token: Option<Vec<u8>>, methods: Vec<SaslMethod>) -> Self {
        Self { state: state.into(), token: token.map(Bytes::from), methods }
    }

    /// Takes a message that must be in the given state.
    pub(super) fn take(frame: &mut Bytes, state: SaslState) -> Result<Self, FrameError> {
        let message: Self = take(frame, "SASL message")?;
        if message.state != i32::from(state) {
            let found = message.state;
            return Err(FrameError::Malformed(format!("expected SASL state {state:?}, not {found}")));
        }
        Ok(message)
    }
}

/// A way to authenticate that a server offers or a client picks.
#[derive(Message)]
pub(super) struct SaslMethod {
    #[prost(string, required, tag = 1)]
    pub name: String,
    #[prost(string, required, tag = 2)]
    pub mechanism: String,
    #[prost(string, optional, tag = 3)]
    pub protocol: Option<String>,
    #[prost(string, optional, tag = 4)]
    pub server_id: Option<String>,
    #[prost(bytes = "vec", optional, tag = 5)]
    pub challenge: Option<Vec<u8>>,
}

impl SaslMethod {
    pub(super) const TOKEN: &str = "TOKEN";
    pub(super) const SIMPLE: &str = "SIMPLE";

    pub(super) fn token(challenge: Option<Vec<u8>>) -> Self {
        Self {
            name: Self::TOKEN.into(),
            mechanism: "DIGEST-MD5".into(),
            protocol: Some(String::new()),
            server_id: Some("default".into()),
            challenge,
        }
    }

    pub(super) fn simple() -> Self {
        Self { name: Self::SIMPLE.into(), ..Self::default() }
    }
}

/// Splits the next part off a frame. Each part is a protobuf varint length and that many bytes.
pub(super) fn take_part(frame: &mut Bytes, what: &str) -> Result<Bytes, FrameError> {
    match prost::decode_length_delimiter(&mut *frame) {
        Ok(length) if length <= frame.remaining() => Ok(frame.split_to(length)),
        _ => Err(FrameError::Malformed(format!("the {what} is missing or cut short"))),
    }
}

pub(super) fn take<M: Message + Default>(frame: &mut Bytes, what: &str) -> Result<M, FrameError> {
    M::decode(take_part(frame, what)?).map_err(|error| FrameError::Malformed(format!("bad {what}: {error}")))
}

/// Something that can be written as a part of a frame.
pub(super) trait Part {
    fn write_to(&self, out: &mut Vec<u8>);
}

impl<M: Message> Part for M {
    fn write_to(&self, out: &mut Vec<u8>) {
        self.encode_length_delimited(out).expect("a Vec grows to fit");
    }
}

/// A message that is already encoded.
pub(super) struct Encoded<'a>(pub &'a [u8]);

impl Part for Encoded<'_> {
    fn write_to(&self, out: &mut Vec<u8>) {
        prost::encode_length_delimiter(self.0.len(), out).expect("a Vec grows to fit");
        out.extend_from_slice(self.0);
    }
}

/// A whole frame, length included.
pub(super) fn frame(parts: &[&dyn Part]) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    out.extend_from_slice(&[0; 4]);
    for part in parts {
        part.write_to(&mut out);
    }
    let length = u32::try_from(out.len() - 4).unwrap_or(u32::MAX);
    out[..4].copy_from_slice(&length.to_be_bytes());
    out
}
