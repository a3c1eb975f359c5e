//! Copies a session's streams, on the caller's side.

use std::future::pending;
use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};

use exec::{Channel, Ending, Message, Stream};
use model::exec::WindowSize;
use model::records::NodeId;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

/// An open session. Dropping it hangs up: the node ends its command, and also a task that still needed it for input.
pub struct Session {
    channel: Channel<TcpStream>,
    node: NodeId,
    has_taken_input: AtomicBool,
}

/// The caller's streams.
pub struct Streams<R, W> {
    /// Without one, the process gets no input, and no end of input either.
    pub input: Option<R>,
    pub output: W,
    pub error: W,
}

/// How a session has ended in order.
pub struct Closing {
    pub ending: Ending,
    /// Whether a process that the command left behind still had its output open.
    pub is_output_open: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot read standard input: {0}")]
    Input(io::Error),
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error("the connection to the node {0} was lost: {1}")]
    Connection(NodeId, io::Error),
}

impl Session {
    pub(super) fn new(channel: Channel<TcpStream>, node: NodeId) -> Self {
        Self { channel, node, has_taken_input: AtomicBool::new(false) }
    }

    /// Whether [`copy`](Self::copy) has read anything from the input.
    pub fn has_taken_input(&self) -> bool {
        self.has_taken_input.load(Ordering::Relaxed)
    }

    /// A failure is ignored, because [`copy`](Self::copy) finds it too.
    pub async fn resize(&self, size: WindowSize) {
        let _ = self.channel.send_now(&Message::Resize(size)).await;
    }

    /// Copies until the process has ended and all its output has been written.
    pub async fn copy(
        &self,
        Streams { input, output, error }: &mut Streams<impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
    ) -> Result<Closing, Fault> {
        let (queue, queued) = exec::queue();
        let mut writing = pin!(self.write_output(queued, output, error));
        let reading = async {
            if let Some(input) = input {
                self.send_input(input).await?;
            }
            pending().await
        };
        // The queue closes only when the first branch has ended.
        let cause = tokio::select! {
            cause = self.channel.receive_all(queue, drop) => cause,
            Some(closing) = &mut writing => return closing,
            failed = reading => return failed,
        };
        // What has arrived is written first, and may include the end.
        writing.await.unwrap_or_else(|| Err(Fault::Connection(self.node.clone(), cause)))
    }

    async fn send_input(&self, input: &mut (impl AsyncRead + Unpin)) -> Result<(), Fault> {
        while let Some(message) = Stream::Input.read_from(input).await.map_err(Fault::Input)? {
            self.has_taken_input.store(true, Ordering::Relaxed);
            // The receiving side reports a broken connection.
            if self.channel.send_in_order(&message).await.is_err() {
                return Ok(());
            }
        }
        let _ = self.channel.send_in_order(&Message::EndOfInput).await;
        Ok(())
    }

    /// `None` if the queue closes before the last message.
    async fn write_output<W: AsyncWrite + Unpin>(
        &self,
        mut queued: mpsc::Receiver<Message>,
        output: &mut W,
        error: &mut W,
    ) -> Option<Result<Closing, Fault>> {
        while let Some(message) = queued.recv().await {
            match message {
                Message::Data(stream, bytes) => {
                    let sink = if stream == Stream::Error { &mut *error } else { &mut *output };
                    if let Err(error) = sink.write_all(&bytes).await.and(sink.flush().await) {
                        return Some(Err(Fault::Output(error)));
                    }
                }
                Message::Ended { ending, is_output_open } => {
                    return Some(Ok(Closing { ending, is_output_open }));
                }
                _ => {}
            }
            let _ = self.channel.acknowledge().await;
        }
        None
    }
}
