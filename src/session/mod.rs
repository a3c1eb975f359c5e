//! This command's end of a session with a task: `heddle task exec`, and what it shares with `heddle run -i`.

mod exec;
mod terminal;

use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use client::session::{Closing, Fault, Session, Streams};
use model::exec::StandardInput;
use tokio::fs::File;

pub(crate) use self::exec::{ExecArguments, exec};
use crate::output;

/// This process's standard streams, as `-i` and `-t` connect them to a remote process.
pub(crate) struct LocalStreams {
    /// What the remote process gets.
    pub(crate) remote_input: StandardInput,
    pub(crate) streams: Streams<File, File>,
}

impl LocalStreams {
    pub(crate) fn open(passes_input: bool, mut wants_terminal: bool) -> Result<Self> {
        // A terminal would change the data: it acts on control characters, cuts long lines, and has no end.
        if passes_input && wants_terminal && !io::stdin().is_terminal() {
            output::warn("standard input is not a terminal, so -t is ignored");
            wants_terminal = false;
        }
        let remote_input = match (wants_terminal, passes_input) {
            (true, _) => StandardInput::Terminal(terminal::describe()),
            (false, true) => StandardInput::Pipe,
            (false, false) => StandardInput::Null,
        };
        let file = |stream: BorrowedFd| {
            let own = stream.try_clone_to_owned().context("cannot use the standard streams")?;
            anyhow::Ok(File::from_std(own.into()))
        };
        let streams = Streams {
            input: passes_input.then(|| file(io::stdin().as_fd())).transpose()?,
            output: file(io::stdout().as_fd())?,
            error: file(io::stderr().as_fd())?,
        };
        Ok(Self { remote_input, streams })
    }

    pub(crate) fn has_terminal(&self) -> bool {
        matches!(self.remote_input, StandardInput::Terminal(_))
    }

    /// Copies until the remote process has ended. The error may be a [`Fault`].
    pub(crate) async fn copy(&mut self, session: &Session) -> Result<Closing> {
        let has_terminal = self.has_terminal();
        let passes_input = self.streams.input.is_some();
        let copied = if has_terminal {
            tokio::select! {
                // The terminal is made raw before the first read, and is restored when this future is dropped.
                biased;
                Err(error) = terminal::follow(session, passes_input) => return Err(error),
                copied = session.copy(&mut self.streams) => copied,
            }
        } else {
            session.copy(&mut self.streams).await
        };
        copied.map_err(|fault| match fault {
            Fault::Output(error) if error.kind() == ErrorKind::BrokenPipe => output::Closed.into(),
            fault => fault.into(),
        })
    }
}
