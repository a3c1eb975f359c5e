//! The agent's side of its keepers.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::{Job, NAME, News, framed};
use crate::enforce::Process;

/// How long a keeper waits for another container.
const MAX_IDLE: Duration = Duration::from_secs(3);

pub(crate) struct Keeper {
    pub(crate) process: Process,
    child: Child,
    input: ChildStdin,
    output: ChildStdout,
    received: BytesMut,
}

impl Keeper {
    pub(crate) async fn assign(&mut self, job: Job) -> io::Result<()> {
        self.input.write_all(&framed(&Some(job))).await
    }

    /// `None` if the keeper has died. Cancel safe.
    pub(crate) async fn news(&mut self) -> Option<News> {
        loop {
            if let Some((length, rest)) = self.received.split_first_chunk::<4>()
                && let Some(body) = rest.get(..u32::from_be_bytes(*length) as usize)
            {
                let (news, used) = (codec::decode(body).ok(), length.len() + body.len());
                self.received.advance(used);
                return news;
            }
            self.output.read_buf(&mut self.received).await.ok().filter(|&count| count > 0)?;
        }
    }

    pub(crate) async fn dismiss(mut self) {
        // It fails only if the keeper is gone already.
        let _ = self.input.write_all(&framed(&None::<Job>)).await;
        let _ = self.child.wait().await;
    }
}

pub(crate) struct Pool {
    exits: PathBuf,
    /// The longest idle first.
    idle: Vec<(Instant, Keeper)>,
}

impl Pool {
    pub(crate) fn new(exits: PathBuf) -> Self {
        Self { exits, idle: Vec::new() }
    }

    pub(crate) fn take(&mut self) -> io::Result<Keeper> {
        while let Some((_, mut keeper)) = self.idle.pop() {
            if matches!(keeper.child.try_wait(), Ok(None)) {
                return Ok(keeper);
            }
        }
        // This path is the running program even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(NAME).arg(&self.exits).env_clear().current_dir("/");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        match (child.id().and_then(Process::find), child.stdin.take(), child.stdout.take()) {
            (Some(process), Some(input), Some(output)) => {
                Ok(Keeper { process, child, input, output, received: BytesMut::with_capacity(256) })
            }
            _ => Err(io::Error::other("/proc does not show it")),
        }
    }

    pub(crate) fn give_back(&mut self, keeper: Keeper) {
        self.idle.push((Instant::now(), keeper));
    }

    /// Those to dismiss: the ones that have waited too long, or all.
    pub(crate) fn surplus(&mut self, all: bool) -> Vec<Keeper> {
        let count = self.idle.partition_point(|(since, _)| all || since.elapsed() > MAX_IDLE);
        self.idle.drain(..count).map(|(_, keeper)| keeper).collect()
    }
}
