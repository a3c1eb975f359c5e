//! The `name=value,name="value"` lists that make up DIGEST-MD5 messages.

use super::SaslError;

pub(super) struct Directives(Vec<(String, String)>);

impl Directives {
    pub(super) fn parse(message: &[u8]) -> Result<Self, SaslError> {
        let mut rest = str::from_utf8(message).map_err(|_| malformed("it is not UTF-8"))?;
        let mut pairs = Vec::new();
        loop {
            rest = rest.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
            if rest.is_empty() {
                return Ok(Self(pairs));
            }
            let (name, tail) = rest.split_once('=').ok_or_else(|| malformed("a directive has no value"))?;
            let (value, tail) = take_value(tail.trim_start())?;
            pairs.push((name.trim().to_ascii_lowercase(), value));
            rest = tail;
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn require(&self, name: &str) -> Result<&str, SaslError> {
        self.get(name).ok_or_else(|| malformed(format!("it has no {name}")))
    }
}

/// Whether `item` is one of the comma-separated values in `list`.
pub(super) fn list_contains(list: &str, item: &str) -> bool {
    list.split(',').any(|entry| entry.trim() == item)
}

pub(super) fn quote(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
}

pub(super) fn malformed(reason: impl Into<String>) -> SaslError {
    SaslError::Malformed(reason.into())
}

fn take_value(text: &str) -> Result<(String, &str), SaslError> {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_once(',').unwrap_or((text, ""));
        return Ok((value.trim_end().to_owned(), rest));
    };
    let mut value = String::new();
    let mut chars = quoted.chars();
    while let Some(next) = chars.next() {
        match next {
            '"' => return Ok((value, chars.as_str())),
            '\\' => value.extend(chars.next()),
            other => value.push(other),
        }
    }
    Err(malformed("a quote is not closed"))
}
