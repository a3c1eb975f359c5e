//! Reads a dotenv file. The `dotenvy` crate always expands `$NAME` in values, which would damage a password.
//!
//! Such files hold secrets, so no message quotes a value, or a line that might be part of one.

use std::ffi::OsString;

use config::{ConfigError, Origin};

/// The variables, in the order of the file.
pub(super) fn parse(
    text: &str,
    origin: &Origin,
    warn: &mut impl FnMut(String),
) -> Result<Vec<(String, OsString)>, ConfigError> {
    let mut variables = Vec::new();
    let mut lines = (1..).zip(text.lines());
    while let Some((number, line)) = lines.next() {
        let fault = |message: &str| ConfigError::new(origin.at(number), message);
        let line = line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let line = line.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t'])).unwrap_or(line);
        let (name, written) = line.split_once('=').map_or((line, None), |(name, value)| (name, Some(value)));
        let name = name.trim();
        if !is_name(name) {
            return Err(fault(
                "expected NAME=VALUE, with only letters, digits, `_`, `.` and `-` in the name",
            ));
        }
        let Some(written) = written else {
            let unset = "this line has no `=`, and names no variable that is set here; write NAME=VALUE";
            variables.push((name.to_owned(), std::env::var_os(name).ok_or_else(|| fault(unset))?));
            continue;
        };
        let start = written.trim_start();
        let value = match start.chars().next() {
            Some(quote @ ('"' | '\'')) => {
                quoted(quote, &start[1..], &mut lines.by_ref().map(|(_, line)| line)).map_err(fault)?
            }
            Some('“' | '„' | '‘') => {
                return Err(fault("the value begins with a curly quote; type a straight one"));
            }
            _ => without_comment(written).trim().to_owned(),
        };
        if !start.starts_with('\'') && mentions_variable(&value) {
            let message = format!(
                "the `$` in {name} is not expanded; if that is right, put the value in single quotes"
            );
            warn(fault(&message).to_string());
        }
        variables.push((name.to_owned(), value.into()));
    }
    Ok(variables)
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// As in a shell, `#` begins a comment only after a space.
fn without_comment(text: &str) -> &str {
    let mut marks = text.match_indices('#').map(|(at, _)| &text[..at]);
    marks.find(|before| before.ends_with(char::is_whitespace)).unwrap_or(text)
}

fn mentions_variable(value: &str) -> bool {
    value
        .split('$')
        .skip(1)
        .any(|after| after.starts_with(|c: char| c.is_ascii_uppercase() || "{(".contains(c)))
}

/// Reads up to the closing quote, which may be on a later line. `line` is what follows the opening quote.
fn quoted<'a>(
    quote: char,
    mut line: &'a str,
    later: &mut impl Iterator<Item = &'a str>,
) -> Result<String, &'static str> {
    let mut value = String::new();
    loop {
        let mut chars = line.chars();
        while let Some(c) = chars.next() {
            let rest = chars.as_str();
            if c == quote {
                let is_end = without_comment(rest).trim().is_empty();
                return is_end.then_some(value).ok_or(
                    "text follows the value's closing quote; close the value with the quote that opens it, \
                     and use the other kind of quote inside it",
                );
            }
            if c == '\\' && quote == '"' && rest.starts_with(['n', '"', '\\', '$']) {
                value.extend(chars.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped }));
            } else {
                value.push(c);
            }
        }
        value.push('\n');
        line = later.next().ok_or("the quote that opens this value is never closed")?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>, String> {
        let variables =
            parse(text, &Origin::file(".env".as_ref()), &mut drop).map_err(|error| error.to_string())?;
        Ok(variables.into_iter().map(|(name, value)| format!("{name}={}", value.display())).collect())
    }

    #[test]
    fn lines_read_as_people_write_them() {
        for (text, expected) in [
            ("# note\n\n  A=1  \n", "A=1"),
            ("export A = two words # note", "A=two words"),
            ("exported=1", "exported=1"),
            ("A=#fff", "A=#fff"),
            ("A= # nothing", "A="),
            ("A=a=b#c'd", "A=a=b#c'd"),
            ("A=$(reboot) `id` ${HOME}", "A=$(reboot) `id` ${HOME}"),
            (r#"A=' x # \n " ' # note"#, r#"A= x # \n " "#),
            (r#"A="a\nb \"c\" \\ \$ C:\dir""#, "A=a\nb \"c\" \\ $ C:\\dir"),
            ("A=\"one\n\n# two\nB=3\"", "A=one\n\n# two\nB=3"),
            ("CARGO_PKG_NAME", "CARGO_PKG_NAME=client"),
        ] {
            assert_eq!(read(text), Ok(vec![expected.to_owned()]), "{text}");
        }
    }

    #[test]
    fn a_bad_line_is_named_and_not_quoted() {
        for line in
            ["B: secret", "secret", "=secret", "B=\"secret", "B='x' secret", "B=“secret”", "a secret=1"]
        {
            let error = read(&format!("A='\n'\n{line}\nC=1")).unwrap_err();
            assert!(error.starts_with(".env:3: ") && !error.contains("secret"), "{error}");
        }
    }

    #[test]
    fn any_value_survives_double_quotes() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = ['a', 'n', ' ', '#', '=', '"', '\'', '\\', '$', '\n', 'é'];
        for _ in 0..2000 {
            let value: String = (0..random.usize(..8)).filter_map(|_| random.choice(alphabet)).collect();
            let written = value.replace('\\', "\\\\").replace('"', "\\\"");
            assert_eq!(
                read(&format!("A=\"{written}\"\nB=1")),
                Ok(vec![format!("A={value}"), "B=1".to_owned()])
            );
            let _ = read(&value);
        }
    }
}
