//! Sends a part of a file, in memory that does not depend on its size.

use std::io::{self, ErrorKind};

use rustix::fs::sendfile;
use rustix::net::{SendFlags, send};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use crate::files::{MAX_CACHED_BYTES, Part};

/// After this many bytes, a fast reader lets the others have their turn on the disk.
const BYTES_PER_TURN: u64 = 4 << 20;
const TLS_BUFFER_BYTES: u64 = 32 << 10;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {
    /// Sends `head` and then the part. It fails if the file has become shorter.
    fn send_part(&mut self, head: &[u8], part: Part<'_>) -> impl Future<Output = io::Result<()>> + Send;
}

impl Socket for TcpStream {
    async fn send_part(&mut self, mut head: &[u8], Part { disk, file, range }: Part<'_>) -> io::Result<()> {
        let socket = &*self;
        let mut offset = range.start;
        // With MORE, the head shares a packet with the bytes that follow it.
        let flags =
            if range.is_empty() { SendFlags::NOSIGNAL } else { SendFlags::NOSIGNAL | SendFlags::MORE };
        while !head.is_empty() || offset < range.end {
            socket.writable().await?;
            let end = range.end.min(offset.saturating_add(BYTES_PER_TURN));
            let is_cached =
                end - offset <= MAX_CACHED_BYTES && disk.may_use_cache() && file.is_cached(offset..end);
            let fill_socket = || {
                while !head.is_empty() {
                    head = &head[send(socket, head, flags)?..];
                }
                while offset < end {
                    let count = (end - offset) as usize;
                    if sendfile(socket, &file.handle, Some(&mut offset), count)? == 0 {
                        return Err(ErrorKind::UnexpectedEof.into());
                    }
                }
                Ok(())
            };
            let try_to_fill = || socket.try_io(Interest::WRITABLE, fill_socket);
            let outcome = if is_cached { try_to_fill() } else { disk.run(try_to_fill).await };
            match outcome {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                other => other?,
            }
        }
        Ok(())
    }
}

impl Socket for TlsStream<TcpStream> {
    async fn send_part(&mut self, head: &[u8], Part { disk, file, range }: Part<'_>) -> io::Result<()> {
        self.write_all(head).await?;
        let mut buffer = vec![0; TLS_BUFFER_BYTES.min(range.end - range.start) as usize];
        for offset in range.clone().step_by(TLS_BUFFER_BYTES as usize) {
            let piece = &mut buffer[..TLS_BUFFER_BYTES.min(range.end - offset) as usize];
            disk.read(|source| source.read_exact_at(&file.handle, piece, offset)).await?;
            self.write_all(piece).await?;
            self.flush().await?;
        }
        self.flush().await
    }
}
