//! The properties of an XML file and of the files that it includes.

use std::path::{Path, PathBuf};

use model::text::shown;
use roxmltree::{Document, Error, Node, ParsingOptions};

use super::file::{MAX_FILE_BYTES, read_text};
use super::{ConfigError, Origin, markup, present_name};

const MAX_INCLUDES: usize = 1000;
const MAX_INCLUDE_DEPTH: usize = 32;

pub(super) struct Property {
    pub name: String,
    pub value: String,
    pub is_final: bool,
    pub origin: Origin,
}

/// Every definition, in the order in which it takes effect.
pub(super) fn properties(path: &Path) -> Result<Vec<Property>, ConfigError> {
    let mut reader =
        Reader { folder: folder_of(path), open: Vec::new(), bytes: 0, includes: 0, found: Vec::new() };
    reader.read(path)?;
    Ok(reader.found)
}

struct Reader<'a> {
    /// The configuration folder, which holds the outermost file.
    folder: &'a Path,
    /// The chain of files being read, outermost first.
    open: Vec<PathBuf>,
    bytes: usize,
    includes: usize,
    found: Vec<Property>,
}

impl Reader<'_> {
    fn read(&mut self, path: &Path) -> Result<(), ConfigError> {
        let file = Origin::file(path);
        let whole = read_text(path)?;
        self.bytes = self.bytes.saturating_add(whole.len()).saturating_add(entity_bytes(&whole));
        if self.bytes > MAX_FILE_BYTES {
            let message = "with includes and entities expanded, this is larger than the limit of 16 MiB";
            return Err(ConfigError::new(file, message));
        }
        // XML allows nothing before its declaration, but pasted files often start with a blank line.
        let text = whole.trim_start();
        let first_line = 1 + whole[..whole.len() - text.len()].matches('\n').count();
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document = Document::parse_with_options(text, options)
            .map_err(|error| ill_formed(&file, first_line, text, &error))?;
        // The parser does not check the characters of an entity that is used in an attribute.
        if let Some((at, c)) = text.char_indices().find(|&(_, c)| is_forbidden(c)) {
            let line = first_line + text[..at].matches('\n').count();
            let message = format!("XML does not allow the character U+{:04X}; remove it", u32::from(c));
            return Err(ConfigError::new(file.at(line), message));
        }
        let line_ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        let origin =
            |node: Node| file.at(first_line + line_ends.partition_point(|&end| end < node.range().start));

        self.open.push(identity(path));
        let mut unread = vec![document.root_element()];
        while let Some(node) = unread.pop() {
            if let Some(why) = markup::dropped_acl(node) {
                return Err(ConfigError::new(origin(node), why));
            }
            let inside = match node.tag_name().name() {
                "include" => self.include(node, path, origin(node))?,
                "property" => {
                    self.found.extend(property(node, origin(child(node, "name").unwrap_or(node))));
                    Some(node)
                }
                _ => Some(node),
            };
            unread.extend(inside.iter().flat_map(|node| node.children().rev()).filter(Node::is_element));
        }
        self.open.pop();
        Ok(())
    }

    /// Reads the included file or, if it is missing, returns the fallback to read in its place.
    fn include<'a, 'i>(
        &mut self,
        node: Node<'a, 'i>,
        from: &Path,
        at: Origin,
    ) -> Result<Option<Node<'a, 'i>>, ConfigError> {
        let href = node.attribute("href").unwrap_or_default().trim();
        let refuse =
            |why: &str| ConfigError::new(at.clone(), format!("cannot include `{}`: {why}", shown(href)));
        let name = href.strip_prefix("file://").or_else(|| href.strip_prefix("file:")).unwrap_or(href);
        if name.contains("://") {
            return Err(refuse("only local files are read; copy it into the configuration folder"));
        }
        let candidates = [self.folder.join(name), folder_of(from).join(name)];
        let Some(path) = candidates.iter().find(|path| path.is_file()) else {
            let missing = || refuse("there is no such file; correct the href, or add an <xi:fallback/>");
            return child(node, "fallback").map(Some).ok_or_else(missing);
        };
        if self.open.contains(&identity(path)) {
            return Err(refuse(
                "it includes this file, directly or through others; remove one include of the cycle",
            ));
        }
        self.includes += 1;
        if self.includes > MAX_INCLUDES || self.open.len() > MAX_INCLUDE_DEPTH {
            return Err(refuse(&format!(
                "the limit is {MAX_INCLUDES} includes, nested {MAX_INCLUDE_DEPTH} deep"
            )));
        }
        self.read(path).map(|()| None)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

fn child<'a, 'i>(node: Node<'a, 'i>, name: &str) -> Option<Node<'a, 'i>> {
    node.children().rfind(|child| child.is_element() && child.tag_name().name() == name)
}

fn property(node: Node, origin: Origin) -> Option<Property> {
    // A comment splits an element's text into pieces.
    let text =
        |element: Node| element.children().filter(Node::is_text).filter_map(|piece| piece.text()).collect();
    let field = |name| child(node, name).map(text).or_else(|| node.attribute(name).map(str::to_owned));
    let name = present_name(field("name")?.trim()).to_owned();
    let is_final = field("final").is_some_and(|text| text.trim().eq_ignore_ascii_case("true"));
    (!name.is_empty()).then(|| Property { name, value: field("value").unwrap_or_default(), is_final, origin })
}

/// An upper bound on the text that internal entities add. The parser lets one reference expand to
/// 255 more, but it limits neither their size nor the number of references in the document.
fn entity_bytes(text: &str) -> usize {
    let values = text.split("<!ENTITY").skip(1).filter_map(|declaration| {
        let quoted = &declaration[declaration.find(['"', '\''])?..];
        let (quote, rest) = quoted.split_at(1);
        // If there is no closing quote, the value itself contains `<!ENTITY`, so assume that it is
        // the whole text.
        Some(rest.split_once(quote).map_or(text, |(value, _)| value))
    });
    let mut longest = 0;
    let mut fan_out = 1;
    for value in values {
        longest = value.len().max(longest);
        if value.contains('&') {
            fan_out = 256;
        }
    }
    text.matches('&').count().saturating_mul(longest).saturating_mul(fan_out)
}

fn ill_formed(file: &Origin, first_line: usize, text: &str, error: &Error) -> ConfigError {
    let (row, advice) = match error {
        _ if !text.starts_with('<') => {
            let message =
                "this is not an XML file; expected a <configuration> element that holds <property> elements";
            return ConfigError::new(file.at(first_line), message);
        }
        Error::UnclosedRootNode | Error::UnexpectedEndOfStream | Error::NoRootNode => {
            (text.lines().count(), "; the file ends too soon, so look for a missing closing tag")
        }
        Error::UnknownEntityReference(_, at) => {
            (at.row as usize, "; external entities are never loaded, so use xi:include")
        }
        Error::MalformedEntityReference(at) => (at.row as usize, "; write a plain & as &amp;"),
        Error::UnknownNamespace(_, at) => (
            at.row as usize,
            "; xi:include needs xmlns:xi=\"http://www.w3.org/2001/XInclude\" on the top element",
        ),
        _ => (error.pos().row as usize, ""),
    };
    let message = format!("this is not well-formed XML: {}{advice}", shown(&error.to_string()));
    ConfigError::new(file.at(first_line + row.saturating_sub(1)), message)
}

/// Whether XML 1.0 cannot hold the character at all.
fn is_forbidden(c: char) -> bool {
    matches!(c, '\0'..' ' | '\u{fffe}' | '\u{ffff}') && !matches!(c, '\t' | '\n' | '\r')
}

/// Escapes text for the inside of an element. Characters that XML cannot hold at all are replaced.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '\r' => escaped.push_str("&#13;"),
            _ if is_forbidden(c) => escaped.push(char::REPLACEMENT_CHARACTER),
            _ => escaped.push(c),
        }
    }
    escaped
}
