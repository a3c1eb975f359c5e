//! From dialling an address to being ready for calls.

use std::io;

use model::records::{Refusal, RefusalKind, Token, random_bytes};
use tokio::net::TcpStream;

use super::connection::Connection;
use super::{CallError, Identity};
use crate::rpc::headers::{
    self, ConnectionContext, RequestHeader, ResponseHeader, SaslMessage, SaslMethod, SaslState,
    UserInformation, call_id,
};
use crate::rpc::sasl::{Challenge, Side};
use crate::rpc::stream::FrameStream;
use crate::rpc::{FrameError, Protection, Protocol};

/// The largest reply, as in Hadoop's client.
const MAX_REPLY_BYTES: usize = 128 << 20;

pub(super) async fn dial(
    address: &str,
    protocol: Protocol,
    identity: &Identity,
    protection: &[Protection],
) -> Result<Connection, CallError> {
    let socket = open_socket(address).await.map_err(FrameError::from)?;
    let mut stream = FrameStream::new(socket, Side::Client, MAX_REPLY_BYTES);
    let preamble = |auth: u8| [&headers::MAGIC[..], &[headers::VERSION, 0, auth]].concat();
    let user = match identity {
        Identity::User(name) => {
            stream.writer.queue(preamble(headers::AUTH_NONE));
            Some(UserInformation { effective_user: Some(name.clone()) })
        }
        Identity::Token(token) => {
            stream.writer.queue(preamble(headers::AUTH_SASL));
            authenticate(&mut stream, token, protection).await?;
            None
        }
    };
    // The context is sent with the first call, so that a refusal of the user becomes that call's error.
    let client_id = random_bytes();
    let context = ConnectionContext { user, protocol: Some(protocol.class_name().to_owned()) };
    stream.writer.queue(headers::frame(&[&RequestHeader::new(call_id::CONTEXT, &client_id), &context]));
    Ok(Connection::start(stream, client_id))
}

async fn open_socket(address: &str) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(address).await?;
    // Repeatedly dialling a free local port can connect a socket to itself, and that socket would
    // then occupy the port.
    if socket.local_addr()? == socket.peer_addr()? {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    socket.set_nodelay(true)?;
    Ok(socket)
}

async fn authenticate(
    stream: &mut FrameStream<TcpStream>,
    token: &Token,
    protection: &[Protection],
) -> Result<(), CallError> {
    let offers = exchange(stream, SaslMessage::new(SaslState::Negotiate, None, Vec::new())).await?;
    let offer = offers.methods.iter().find(|method| method.name == SaslMethod::TOKEN).ok_or_else(|| {
        Refusal::new(RefusalKind::AccessControl, "the server does not take tokens at this address")
    })?;
    let (answer, proof) = Challenge::parse(offer.challenge())
        .and_then(|challenge| challenge.answer(&token.identifier, &token.password, protection))
        .map_err(FrameError::from)?;
    let choice =
        SaslMessage::new(SaslState::Initiate, Some(answer.to_bytes()), vec![SaslMethod::token(None)]);
    proof.confirm(exchange(stream, choice).await?.token()).map_err(FrameError::from)?;
    stream.protect(proof.layer);
    Ok(())
}

async fn exchange(
    stream: &mut FrameStream<TcpStream>,
    message: SaslMessage,
) -> Result<SaslMessage, CallError> {
    stream.writer.queue_sasl(&message);
    stream.writer.flush().await.map_err(FrameError::from)?;
    let mut frame = stream.reader.next().await?;
    match headers::take::<ResponseHeader>(&mut frame, "response header")?.refusal() {
        Some(refusal) => Err(refusal.into()),
        None => Ok(headers::take(&mut frame, "SASL message")?),
    }
}
