//! Reads a text file and decodes it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, REPLACEMENT, UTF_8, UTF_16BE, UTF_16LE};
use model::text::shown;

use super::{ConfigError, Origin};

/// The most that one file may hold, together with all that it includes.
pub const MAX_FILE_BYTES: usize = 16 << 20;

/// Decodes a configuration file, and gives every line a plain newline. All readers of such files use this.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    const ADVICE: &str = "save the file as UTF-8, or declare its encoding, as in \
                          <?xml version=\"1.0\" encoding=\"ISO-8859-1\"?>";
    let origin = Origin::file(path);
    let bytes = read_bytes(File::open(path), MAX_FILE_BYTES, &origin)?;
    let encoding = encoding_of(&bytes).map_err(|message| ConfigError::new(origin.clone(), message))?;
    decode(&bytes, encoding, &origin, ADVICE)
}

/// Like [`read_text`], for a list or a table. It is UTF-8 unless it has a byte-order mark. `-` means standard input.
/// The text has no NUL.
pub fn read_data(path: &Path, max_bytes: usize) -> Result<(String, Origin), ConfigError> {
    const ADVICE: &str = "save the file as text in UTF-8, which a spreadsheet calls \"CSV UTF-8\"";
    let is_input = path == Path::new("-");
    let origin = Origin::file(if is_input { Path::new("standard input") } else { path });
    let bytes = if is_input {
        read_bytes(Ok(io::stdin().lock()), max_bytes, &origin)?
    } else {
        read_bytes(File::open(path), max_bytes, &origin)?
    };
    let text = decode(&bytes, UTF_8, &origin, ADVICE)?;
    match text.split_once('\0') {
        Some((before, _)) => {
            let line = before.matches('\n').count() + 1;
            Err(ConfigError::new(origin.at(line), format!("this line has a NUL byte; {ADVICE}")))
        }
        None => Ok((text, origin)),
    }
}

fn read_bytes(
    source: io::Result<impl Read>,
    max_bytes: usize,
    origin: &Origin,
) -> Result<Vec<u8>, ConfigError> {
    let refuse = |message: String| ConfigError::new(origin.clone(), message);
    let mut bytes = Vec::new();
    source
        .and_then(|source| source.take(max_bytes as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(format!("cannot read this file: {error}")))?;
    if bytes.len() > max_bytes {
        return Err(refuse(format!("this file is larger than the limit of {} MiB", max_bytes >> 20)));
    }
    Ok(bytes)
}

fn decode(
    bytes: &[u8],
    encoding: &'static Encoding,
    origin: &Origin,
    advice: &str,
) -> Result<String, ConfigError> {
    let (text, encoding, is_malformed) = encoding.decode(bytes);
    if is_malformed {
        let line =
            text.chars().take_while(|&c| c != char::REPLACEMENT_CHARACTER).filter(|&c| c == '\n').count();
        let message = format!("this line is not valid {}; {advice}", encoding.name());
        return Err(ConfigError::new(origin.at(line + 1), message));
    }
    // XML reads every kind of line end as one newline; doing so first keeps line numbers simple.
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Chooses the encoding by XML's rules. A byte-order mark overrules the choice when the bytes are decoded.
fn encoding_of(bytes: &[u8]) -> Result<&'static Encoding, String> {
    // Neither encoding_rs nor xmldecl recognises UTF-16 that has no byte-order mark.
    match bytes {
        [b'<', 0, ..] => return Ok(UTF_16LE),
        [0, b'<', ..] => return Ok(UTF_16BE),
        _ => {}
    }
    let head = bytes[..bytes.len().min(256)].trim_ascii_start();
    if let Some(encoding) = xmldecl::parse(head).filter(|encoding| *encoding != REPLACEMENT) {
        return Ok(encoding);
    }
    // xmldecl gives the same answer for an unknown encoding as for none.
    match String::from_utf8_lossy(head).split_once("?>") {
        Some((tag, _)) if tag.starts_with("<?xml ") && tag.contains("encoding") => {
            Err(format!("the declared encoding in `{}?>` is unknown; save the file as UTF-8", shown(tag)))
        }
        _ => Ok(UTF_8),
    }
}
