//! The pipes or the pseudo-terminal between a process and a session. Make them with the rights of the container's user,
//! who can open `/dev/stdin` or the terminal only if it is theirs.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use exec::Stream;
use model::exec::{StandardInput, WindowSize};
use rustix::io::ioctl_fionbio;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

/// More than a terminal can hold.
const MAX_UNREAD_BYTES: u64 = 1 << 20;

/// The session's ends. They do not block.
#[derive(Default)]
pub(super) struct SessionEnds(Vec<(Stream, OwnedFd)>);

/// A process's standard input. If that is a terminal, it is also the standard output and error.
pub(super) fn open_input(input: &StandardInput) -> Result<(OwnedFd, SessionEnds)> {
    let mut ends = SessionEnds::default();
    let own = match input {
        StandardInput::Null => File::open("/dev/null")?.into(),
        StandardInput::Pipe => {
            let (reader, writer) = io::pipe().context("cannot make a pipe")?;
            ends.add(Stream::Input, writer.into())?;
            reader.into()
        }
        StandardInput::Terminal(terminal) => {
            let (master, slave) = open_terminal(terminal.size).context("cannot open a pseudo-terminal")?;
            ends.add(Stream::Input, master.try_clone()?)?;
            ends.add(Stream::Output, master)?;
            slave
        }
    };
    Ok((own, ends))
}

/// The three standard streams of a command of `heddle task exec`.
pub(super) fn open_all(input: &StandardInput) -> Result<([OwnedFd; 3], SessionEnds)> {
    let (own_input, mut ends) = open_input(input)?;
    let mut open_output = |stream| {
        if matches!(input, StandardInput::Terminal(_)) {
            return own_input.try_clone();
        }
        let (reader, writer) = io::pipe()?;
        ends.add(stream, reader.into()).map(|()| writer.into())
    };
    let output = open_output(Stream::Output).context("cannot open its standard output")?;
    let error = open_output(Stream::Error).context("cannot open its standard error")?;
    Ok(([own_input, output, error], ends))
}

fn open_terminal(size: WindowSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let slave = ioctl_tiocgptpeer(&master, flags)?;
    // Without this, erasing a character of several bytes would erase only its last byte.
    let mut modes = tcgetattr(&slave)?;
    modes.input_modes |= InputModes::IUTF8;
    tcsetattr(&slave, OptionalActions::Now, &modes)?;
    resize(&master, size)?;
    Ok((master, slave))
}

/// The kernel sends SIGWINCH to the terminal's foreground processes if the size changes.
pub(crate) fn resize(terminal: impl AsFd, WindowSize { rows, columns }: WindowSize) -> io::Result<()> {
    Ok(tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?)
}

impl SessionEnds {
    fn add(&mut self, stream: Stream, end: OwnedFd) -> io::Result<()> {
        ioctl_fionbio(&end, true)?;
        self.0.push((stream, end));
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn list(&self) -> (Vec<Stream>, Vec<BorrowedFd<'_>>) {
        self.0.iter().map(|(stream, end)| (*stream, end.as_fd())).unzip()
    }

    pub(super) fn take(&mut self, wanted: Stream) -> Option<OwnedFd> {
        let index = self.0.iter().position(|(stream, _)| *stream == wanted)?;
        Some(self.0.remove(index).1)
    }

    /// What a terminal holds that no session has read.
    pub(super) fn take_unread_output(&mut self) -> Vec<u8> {
        let mut unread = Vec::new();
        if let Some(terminal) = self.take(Stream::Output) {
            // An error is how a terminal says that it has no more.
            let _ = File::from(terminal).take(MAX_UNREAD_BYTES).read_to_end(&mut unread);
        }
        unread
    }
}
