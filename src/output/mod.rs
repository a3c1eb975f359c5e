//! Results go to standard output and everything else to standard error.
//!
//! Names, tags and diagnostics come from other users, so control characters are escaped in all text that is printed.

pub(crate) mod application;
mod table;

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use model::text::escape_if;
use rustix::termios::{OutputModes, tcgetattr};
use serde::Serialize;
pub(crate) use table::{Table, fields};

/// The `--json` flag, which every command that only reads has.
#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

impl Format {
    /// Prints a result in the form that the user has chosen.
    pub(crate) fn print(self, json: impl Serialize, text: impl Display) -> Result<()> {
        if self.json { print_json(&json) } else { print(text) }
    }
}

/// The reader of standard output has closed it, as `head` does. The command then ends without a message.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub(crate) struct Closed;

/// The command has failed, and has already printed why.
#[derive(Debug, thiserror::Error)]
#[error("the command failed")]
pub(crate) struct Reported;

/// The command ends with the exit status of a command that it ran elsewhere, and prints nothing more.
#[derive(Debug, thiserror::Error)]
#[error("the remote command exited with {0}")]
pub(crate) struct Exit(pub(crate) u8);

/// Writes bytes as they are, for a stream that should stop with [`Closed`] when nobody reads it.
pub(crate) fn stream(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints a result and a newline. It is not an error if standard output has been closed.
pub(crate) fn print(text: impl Display) -> Result<()> {
    print_as_is(escape_text(&text.to_string()))
}

/// Prints without escaping. Use it only for text that a program reads back and that holds nothing from other users.
pub(crate) fn print_as_is(text: String) -> Result<()> {
    stream((text + "\n").as_bytes()).or_else(|error| if error.is::<Closed>() { Ok(()) } else { Err(error) })
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    print_as_is(escape_json(&serde_json::to_string_pretty(value)?))
}

static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// While this is set, [`note`] prints nothing.
pub(crate) fn set_quiet(is_quiet: bool) {
    IS_QUIET.store(is_quiet, Ordering::Relaxed);
}

/// Prints a line of progress on standard error.
pub(crate) fn note(text: impl Display) {
    if !IS_QUIET.load(Ordering::Relaxed) {
        print_to_standard_error(text);
    }
}

pub(crate) fn error(text: impl Display) {
    print_to_standard_error(format_args!("error: {text}"));
}

fn print_to_standard_error(text: impl Display) {
    let mut text = escape_text(&text.to_string()) + "\n";
    // A terminal in raw mode does not return to the first column by itself.
    if tcgetattr(io::stderr()).is_ok_and(|modes| !modes.output_modes.contains(OutputModes::OPOST)) {
        text = text.replace('\n', "\r\n");
    }
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(text.as_bytes());
}

pub(crate) fn warn(text: impl Display) {
    print_to_standard_error(format_args!("warning: {text}"));
}

pub(crate) fn warn_all(warnings: impl IntoIterator<Item = impl Display>) {
    for warning in warnings {
        warn(warning);
    }
}

/// Quotes text, if it needs it, so that a POSIX shell reads it back as one word.
pub(crate) fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Escapes every character that could act on a terminal, except newlines and tabs.
pub(crate) fn escape_text(text: &str) -> String {
    escape_if(&text.replace("\r\n", "\n"), |c| acts_on_terminal(c) && c != '\n' && c != '\t')
}

pub(crate) fn escape_line(text: &str) -> String {
    escape_if(text, acts_on_terminal)
}

/// Escapes the remaining characters that could act on a terminal. JSON itself escapes only the first 32.
pub(crate) fn escape_json(json: &str) -> String {
    let mut plain = String::with_capacity(json.len());
    for c in json.chars() {
        if acts_on_terminal(c) && c != '\n' {
            plain += &format!("\\u{:04x}", u32::from(c));
        } else {
            plain.push(c);
        }
    }
    plain
}

/// Whether this is a control character, or one that reorders or breaks a line.
fn acts_on_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}[2J\u{9b}1m\u{202e}\rb\nç";

    #[test]
    fn text_cannot_act_on_a_terminal() {
        assert_eq!(escape_text(HOSTILE), "a\\u{1b}[2J\\u{9b}1m\\u{202e}\\rb\nç");
    }

    #[test]
    fn json_is_escaped_and_reads_back_unchanged() {
        let json = escape_json(&serde_json::to_string(HOSTILE).unwrap());
        assert!(!json.chars().any(acts_on_terminal), "{json}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}
