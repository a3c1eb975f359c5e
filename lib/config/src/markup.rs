//! Finds mistakes in a file's XML tags. Hadoop skips tags that it does not know, so each mistake silently drops a key.

use std::path::Path;

use model::text::shown;
use roxmltree::{Document, Node, ParsingOptions};

use super::{ConfigError, Origin, QUEUE_PREFIX, read_text};

const MAX_WARNINGS: usize = 50;

/// Call this only for a file that has already been loaded, and so is within the size limits.
pub fn markup_warnings(file: &Path) -> Result<Vec<String>, ConfigError> {
    // A pipe can be read only once.
    let whole = if file.is_file() { read_text(file)? } else { String::new() };
    let text = whole.trim_start();
    let blank_lines = whole[..whole.len() - text.len()].matches('\n').count();
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let Ok(document) = Document::parse_with_options(text, options) else { return Ok(Vec::new()) };
    let warning = |node: Node| {
        let why = mistake(node)?;
        let line = blank_lines + document.text_pos_at(node.range().start).row as usize;
        Some(ConfigError::new(Origin::file(file).at(line), why).to_string())
    };
    Ok(document.descendants().filter_map(warning).take(MAX_WARNINGS).collect())
}

/// Why this element drops a queue's ACL, if it does. A queue without its ACL may be open to everybody.
pub(super) fn dropped_acl(element: Node) -> Option<String> {
    let why = mistake(element)?;
    let texts = element.children().filter_map(|child| child.text());
    let mut texts = texts.chain(element.attributes().map(|attribute| attribute.value()));
    let names_acl = texts.any(|text| text.trim().starts_with(QUEUE_PREFIX) && text.contains(".acl_"));
    names_acl.then(|| format!("{why}. It names an ACL, so the file is refused"))
}

fn mistake(node: Node) -> Option<String> {
    let count = |field| {
        let children = node.children().filter(|child| child.tag_name().name() == field);
        children.count() + usize::from(node.has_attribute(field))
    };
    match (node.tag_name().name(), count("name"), count("value")) {
        ("property", 0, _) => Some("this <property> has no <name>, so it has no effect".into()),
        ("property", _, 0) => Some("this <property> has no <value>, so it has no effect".into()),
        ("property", 1, 1) | (_, 0, _) | (_, _, 0) => None,
        ("property", ..) => {
            Some("only the last <name> and <value> of this <property> count; give each key its own".into())
        }
        (other, ..) => {
            Some(format!("<{}> has no effect; a key and its value go in a <property>", shown(other)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_that_drops_an_acl_is_an_error() {
        let name = "<name>yarn.scheduler.capacity.root.acl_submit_applications</name>";
        let others = "<property/>".repeat(MAX_WARNINGS);
        for (value, is_refused) in [("<valeu>ops</valeu>", true), ("<value>ops</value>", false)] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let text = format!("<configuration>{others}<property>{name}{value}</property></configuration>");
            std::fs::write(&file, text).unwrap();
            assert_eq!(
                crate::Configuration::default().load_file(file.path()).is_err(),
                is_refused,
                "{value}"
            );
        }
    }

    #[test]
    fn a_tag_that_drops_a_setting_is_named_with_its_line() {
        for (markup, phrase) in [
            ("<property><name>k</name><vaule>1</vaule></property>", Some("no <value>")),
            ("<property><Name>k</Name><value>1</value></property>", Some("no <name>")),
            ("<propery><name>k</name><value>1</value></propery>", Some("<propery> has no effect")),
            ("<property><name>j</name><value>1</value><name>k</name><value/></property>", Some("the last")),
            ("<property><name>k</name><value/><description>caf\u{e9}</description></property>", None),
            ("<property name='k' value='1'/>", None),
        ] {
            let text = format!("\u{feff}\n<configuration>\u{4e3c}\r\n{markup}\n</configuration>");
            // In UTF-16, one byte of U+4E3C is that of `<`.
            let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for bytes in [text.as_bytes(), &wide] {
                let file = tempfile::NamedTempFile::new().unwrap();
                std::fs::write(&file, bytes).unwrap();
                let found = markup_warnings(file.path()).unwrap();
                assert_eq!(found.len(), usize::from(phrase.is_some()), "{markup}");
                let is_right = |phrase| found[0].contains(":3: ") && found[0].contains(phrase);
                assert!(phrase.is_none_or(is_right), "{found:?}");
            }
        }
    }
}
