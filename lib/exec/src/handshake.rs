//! Both sides of a connection, until the node has checked the permit.

use std::io;

use model::exec::{SessionPermit, SessionRequest};
use model::records::{Keyring, random_bytes};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::frames::{Cipher, Purpose, invalid, read_clear, write_clear};
use crate::permit::Occasion;

/// The caller's first bytes, which tell a session from Hadoop's RPC.
pub const MAGIC: [u8; 4] = *b"hxec";

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    magic: [u8; 4],
    challenge: [u8; 16],
}

#[derive(Serialize, Deserialize)]
pub struct Opening {
    key_id: u32,
    salt: [u8; 16],
    /// The request and its signature, encrypted.
    request: Vec<u8>,
}

/// A request that an RM has permitted, and the key of its session.
pub struct Admitted {
    pub request: SessionRequest,
    pub key: Vec<u8>,
}

/// The caller's first step, which gets the node's challenge. An error of the kind `InvalidData` means that the other end
/// knows no sessions.
pub async fn greet(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<[u8; 16]> {
    stream.write_all(&MAGIC).await?;
    match read_clear(stream).await? {
        Greeting { magic: MAGIC, challenge } => Ok(challenge),
        _ => Err(invalid("the other end speaks another protocol")),
    }
}

/// The caller's second step. The inner error is the node's reason for refusing the permit.
pub async fn ask(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    permit: &SessionPermit,
    request: &SessionRequest,
) -> io::Result<Result<(), String>> {
    let request = Cipher::new(&permit.key, Purpose::Request).encrypt(&(request, &permit.signature))?;
    write_clear(stream, &Opening { key_id: permit.key_id, salt: permit.salt, request }).await?;
    read_clear(stream).await
}

/// The node's side. `None` if it has refused the permit.
pub async fn admit(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    keys: &Keyring,
) -> io::Result<Option<Admitted>> {
    stream.read_exact(&mut [0; MAGIC.len()]).await?;
    let challenge = random_bytes();
    write_clear(stream, &Greeting { magic: MAGIC, challenge }).await?;
    let admitted = check(read_clear(stream).await?, challenge, keys);
    let verdict = admitted.as_ref().map(drop).ok_or("no resource manager has permitted this request");
    write_clear(stream, &verdict).await?;
    Ok(admitted)
}

fn check(
    Opening { key_id, salt, request }: Opening,
    challenge: [u8; 16],
    keys: &Keyring,
) -> Option<Admitted> {
    let node_key = keys.find(key_id)?;
    let occasion = Occasion { challenge, salt };
    let key = occasion.key(node_key);
    let (request, signature): (SessionRequest, Vec<u8>) =
        Cipher::new(&key, Purpose::Request).decrypt(request).ok()?;
    let is_signed = occasion.signature(node_key, &request).ct_eq(&signature);
    bool::from(is_signed).then_some(Admitted { request, key })
}
