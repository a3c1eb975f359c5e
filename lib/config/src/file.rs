//! Reads a text file and decodes it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, REPLACEMENT, UTF_8, UTF_16BE, UTF_16LE};
use model::text::shown;

use super::{ConfigError, Origin};

/// The most that one file may hold, together with all that it includes.
pub const MAX_FILE_BYTES: usize = 16 << 20;

/// Decodes a file that a user wrote, and gives every line a plain newline. All readers of such files use this.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let origin = Origin::file(path);
    let refuse = |message: String| ConfigError::new(origin.clone(), message);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(format!("cannot read this file: {error}")))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(refuse("this file is larger than the limit of 16 MiB".to_owned()));
    }
    let (text, encoding, is_malformed) = encoding_of(&bytes).map_err(refuse)?.decode(&bytes);
    if is_malformed {
        let line =
            text.chars().take_while(|&c| c != char::REPLACEMENT_CHARACTER).filter(|&c| c == '\n').count();
        let message = format!(
            "this line is not valid {}; save the file as UTF-8, or declare its encoding, as in \
             <?xml version=\"1.0\" encoding=\"ISO-8859-1\"?>",
            encoding.name()
        );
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
