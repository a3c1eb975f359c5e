//! The fuzz targets that need the inside of the RPC layer.

use std::sync::Arc;

use model::records::{Keyring, Refusal, SigningKey};

use super::headers::{self, ResponseHeader};
use super::sasl::{Challenge, SecurityLayer, Side};
use super::stream::FrameStream;
use super::{Caller, Handler, Protection, Request, Response, ServerOptions, serve_connection};
use crate::token::{Authenticated, MasterTokens};

const OFFERS: [&str; 3] = [
    r#"nonce="n",qop="auth-int""#,
    r#"nonce="n",qop="auth-conf",cipher="rc4""#,
    r#"nonce="n",qop="auth-conf",cipher="3des""#,
];

struct Echo;

impl Handler for Echo {
    async fn authenticate(&self, identifier: &[u8]) -> Result<Authenticated, Refusal> {
        Keyring::new(SigningKey { id: 1, secret: [0; 32] }).authenticate(identifier)
    }

    async fn handle(&self, _: &Caller, request: Request) -> Result<Response, Refusal> {
        Ok(Response(request.body))
    }
}

/// The client's and the server's wrappers. `choice` selects the protection and the cipher.
fn layer(choice: usize) -> [SecurityLayer; 2] {
    let challenge = Challenge::parse(OFFERS[choice % OFFERS.len()].as_bytes()).unwrap();
    let (answer, client) = challenge.answer(b"name", b"password", &Protection::ALL).unwrap();
    [client, answer.verify(b"password").unwrap()].map(|proof| proof.layer.unwrap())
}

/// Reads the bytes as one whole connection: as a server, as a client, and as a client under SASL protection.
pub fn rpc(bytes: &[u8]) {
    let socket = || tokio::io::join(bytes, tokio::io::sink());
    let options = ServerOptions { protection: Protection::ALL.to_vec(), ..ServerOptions::default() };
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        serve_connection(socket(), ([127, 0, 0, 1], 1).into(), Arc::new(Echo), &options).await;
        let [wrapped, _] = layer(0);
        for layer in [None, Some(wrapped)] {
            let mut stream = FrameStream::new(socket(), Side::Client, 1 << 20);
            stream.protect(layer);
            while let Ok(mut frame) = stream.reader.next().await {
                let _ = headers::take::<ResponseHeader>(&mut frame, "header").map(|header| header.refusal());
                let _ = headers::take_part(&mut frame, "response");
            }
        }
    });
}

/// Reads the bytes as each message of a handshake, and as a wrapped message.
pub fn sasl(bytes: &[u8]) {
    if let Ok(challenge) = Challenge::parse(bytes)
        && let Ok((answer, proof)) = challenge.answer(b"name", b"password", &Protection::ALL)
    {
        assert!(proof.confirm(bytes).is_err());
        if let Ok(heard) = challenge.read_answer(&answer.to_bytes()) {
            assert!(heard.verify(b"password").is_ok() && heard.verify(b"guess").is_err());
        }
    }
    let challenge =
        Challenge::parse(br#"nonce="n",qop="auth,auth-int,auth-conf",cipher="3des,rc4""#).unwrap();
    assert!(challenge.read_answer(bytes).and_then(|answer| answer.verify(b"password")).is_err());

    let [mut client, mut server] = layer(bytes.len());
    assert_eq!(server.incoming.open(&client.outgoing.wrap(bytes)).as_deref(), Ok(bytes));
    let with_trailer = [bytes, &[0, 1, 0, 0, 0, 1]].concat();
    assert!(server.incoming.open(bytes).is_err() && server.incoming.open(&with_trailer).is_err());
}
