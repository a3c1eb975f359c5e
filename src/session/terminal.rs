//! The user's terminal, while a remote terminal takes its place.

use std::convert::Infallible;
use std::io;
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail};
use client::session::Session;
use futures_util::future::select_all;
use model::exec::{MAX_TERMINAL_NAME_BYTES, Terminal, WindowSize};
use rustix::process::Signal;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};

const DEFAULT_SIZE: WindowSize = WindowSize { rows: 24, columns: 80 };
/// Uncaught, these would end the process with the terminal still raw.
const FATAL_SIGNALS: [Signal; 7] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::ALARM, Signal::USR1, Signal::USR2];

pub(super) fn describe() -> Terminal {
    let name = std::env::var("TERM").ok().filter(|name| (1..=MAX_TERMINAL_NAME_BYTES).contains(&name.len()));
    Terminal { name: name.unwrap_or_else(|| "dumb".to_owned()), size: size() }
}

fn size() -> WindowSize {
    let (input, output, error) = (io::stdin(), io::stdout(), io::stderr());
    let mut sizes = [input.as_fd(), output.as_fd(), error.as_fd()].into_iter().flat_map(tcgetwinsize);
    let known = sizes.find(|size| size.ws_row > 0 && size.ws_col > 0);
    known.map_or(DEFAULT_SIZE, |size| WindowSize { rows: size.ws_row, columns: size.ws_col })
}

/// Keeps the remote terminal the size of this one. With `is_raw`, every key is input until the future ends or is dropped,
/// even Ctrl-C. It ends only if a signal asks this process to.
pub(super) async fn follow(session: &Session, is_raw: bool) -> Result<Infallible> {
    let catch = |caught: Signal| signal(SignalKind::from_raw(caught.as_raw()));
    let mut resized = catch(Signal::WINCH)?;
    let mut continued = catch(Signal::CONT)?;
    let fatal = FATAL_SIGNALS.into_iter().filter(|_| is_raw).map(catch);
    let mut fatal = fatal.collect::<io::Result<Vec<_>>>()?;
    let raw_mode = is_raw.then(RawMode::enter).transpose().context("cannot put the terminal in raw mode")?;
    loop {
        session.resize(size()).await;
        let any_fatal = async { select_all(fatal.iter_mut().map(|caught| Box::pin(caught.recv()))).await.1 };
        tokio::select! {
            _ = resized.recv() => {}
            // A shell sets its own modes while this process is stopped.
            _ = continued.recv() => drop(raw_mode.as_ref().map(RawMode::apply)),
            index = any_fatal, if is_raw => bail!("signal {} has ended the session", FATAL_SIGNALS[index].as_raw()),
        }
    }
}

/// Restores the terminal's modes when it is dropped.
struct RawMode {
    before: Termios,
}

impl RawMode {
    fn enter() -> io::Result<Self> {
        let mode = Self { before: tcgetattr(io::stdin())? };
        mode.apply()?;
        Ok(mode)
    }

    fn apply(&self) -> io::Result<()> {
        let mut raw = self.before.clone();
        raw.make_raw();
        Ok(tcsetattr(io::stdin(), OptionalActions::Now, &raw)?)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
    }
}
