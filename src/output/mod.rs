//! Results go to standard output and everything else to standard error.
//!
//! Names, tags and diagnostics come from other users, so all text is made inert on its way out.

mod table;

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use serde::Serialize;
pub(crate) use table::{Table, fields};

/// The flag of every reading command.
#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

/// The reader of standard output has left, as `head` does. The command ends without a message.
#[derive(Debug)]
pub(crate) struct Closed;

impl Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("standard output was closed")
    }
}

impl std::error::Error for Closed {}

/// Writes bytes as they are, for a stream that should stop with [`Closed`] when nobody reads it.
pub(crate) fn stream(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints a result and a newline. A reader that has left does not change the command's outcome.
pub(crate) fn print(text: impl Display) -> Result<()> {
    print_as_is(inert(&text.to_string()))
}

/// For text that a program reads back, and that holds nothing from other users.
pub(crate) fn print_as_is(text: String) -> Result<()> {
    stream((text + "\n").as_bytes()).or_else(|error| if error.is::<Closed>() { Ok(()) } else { Err(error) })
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    print_as_is(inert_json(&serde_json::to_string_pretty(value)?))
}

/// Progress, on standard error.
pub(crate) fn note(text: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all((inert(&text.to_string()) + "\n").as_bytes());
}

pub(crate) fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Quotes text, if it needs it, so that a POSIX shell reads it back as one word.
pub(crate) fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Spells out every character that could act on a terminal, except newlines and tabs.
pub(crate) fn inert(text: &str) -> String {
    spell_out(&text.replace("\r\n", "\n"), |c| is_active(c) && c != '\n' && c != '\t')
}

fn inert_line(text: &str) -> String {
    spell_out(text, is_active)
}

fn spell_out(text: &str, must: impl Fn(char) -> bool) -> String {
    let mut plain = String::with_capacity(text.len());
    text.chars().for_each(|c| if must(c) { plain.extend(c.escape_default()) } else { plain.push(c) });
    plain
}

/// JSON's own rules escape only the first 32 control characters.
pub(crate) fn inert_json(json: &str) -> String {
    let mut plain = String::with_capacity(json.len());
    for c in json.chars() {
        if is_active(c) && c != '\n' {
            plain += &format!("\\u{:04x}", u32::from(c));
        } else {
            plain.push(c);
        }
    }
    plain
}

/// Control characters, and those that reorder or break a line.
fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}[2J\u{9b}1m\u{202e}\rb\nç";

    #[test]
    fn text_cannot_act_on_a_terminal() {
        assert_eq!(inert(HOSTILE), "a\\u{1b}[2J\\u{9b}1m\\u{202e}\\rb\nç");
    }

    #[test]
    fn json_is_inert_and_reads_back_unchanged() {
        let json = inert_json(&serde_json::to_string(HOSTILE).unwrap());
        assert!(!json.chars().any(is_active), "{json}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}
