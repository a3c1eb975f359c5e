//! Finds mistakes in a file's XML tags. Hadoop skips tags that it does not know, so each mistake silently drops a key.

use std::path::Path;

use config::{ConfigError, Origin, read_text};
use model::text::shown;
use roxmltree::{Document, Node, ParsingOptions};

const MAX_MISTAKES: usize = 50;

/// Call this only for a file that has already been loaded, and so is within the size limits.
pub(super) fn warnings(file: &Path) -> Result<Vec<String>, ConfigError> {
    // A pipe can be read only once.
    let text = if file.is_file() { read_text(file)? } else { String::new() };
    let warning = |(line, why)| ConfigError::new(Origin { line, ..Origin::file(file) }, why);
    Ok(mistakes_in(&text).into_iter().map(|mistake| warning(mistake).to_string()).collect())
}

fn mistakes_in(whole: &str) -> Vec<(usize, String)> {
    let text = whole.trim_start();
    let blank_lines = whole[..whole.len() - text.len()].matches('\n').count();
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let Ok(document) = Document::parse_with_options(text, options) else { return Vec::new() };
    let line = |node: Node| blank_lines + document.text_pos_at(node.range().start).row as usize;
    let found = document.descendants().filter_map(|node| Some((node, mistake(node)?)));
    found.take(MAX_MISTAKES).map(|(node, why)| (line(node), why)).collect()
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
                let found = warnings(file.path()).unwrap();
                assert_eq!(found.len(), usize::from(phrase.is_some()), "{markup}");
                let is_right = |phrase| found[0].contains(":3: ") && found[0].contains(phrase);
                assert!(phrase.is_none_or(is_right), "{found:?}");
            }
        }
    }
}
