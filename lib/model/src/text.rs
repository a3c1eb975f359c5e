//! Makes users' text safe to put in messages and logs.

/// Prepares a user's text for a message: puts it on one line, limits its length, and escapes
/// invisible characters.
pub fn shown(text: &str) -> String {
    const MAX_CHARS: usize = 240;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => escaped(&text[..end]) + "...",
        None => escaped(text),
    }
}

/// Escapes control characters and invisible characters.
pub fn escaped(text: &str) -> String {
    escape_if(text, |c| {
        let has_no_width = matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}');
        c.is_control() || has_no_width || (c.is_whitespace() && c != ' ')
    })
}

pub fn escape_if(text: &str, must_escape: impl Fn(char) -> bool) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        if must_escape(c) {
            plain.extend(c.escape_default());
        } else {
            plain.push(c);
        }
    }
    plain
}

/// Checks a user name that a caller claims. Each endpoint must call this, because the name goes
/// into logs and into the environment of containers.
pub fn check_user_name(name: &str) -> Result<(), String> {
    const MAX_BYTES: usize = 256;
    if name.trim().is_empty() || name.len() > MAX_BYTES || name.contains(char::is_control) {
        return Err(format!("the user name must be 1 to {MAX_BYTES} bytes with no control character"));
    }
    Ok(())
}
