//! The files in which an admin lists hosts and sizes nodes. Each `Reading` carries its files' modification time.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::UNIX_EPOCH;

use config::{ConfigError, Configuration, Origin, split_list};
use model::calls::NodeSize;
use model::records::{NodeId, Resources, Timestamp, wall_clock};
use model::text::shown;
use rm_core::records::{HostLists, NodeSizes, Reading};

const SIZES_FILE: &str = "dynamic-resources.xml";
const SIZED_NODES: &str = "yarn.resource.dynamic.nodes";
const MAX_NAME_BYTES: usize = 261;

type Entries = BTreeMap<String, Option<i32>>;

pub(crate) fn read_host_lists(conf: &Configuration) -> Result<Reading<HostLists>, ConfigError> {
    let mut at = 0;
    let mut read = |key| {
        let Some((text, origin)) = conf.file_named_by(key)? else { return Ok(Entries::new()) };
        at = at.max(modified(Path::new(&*origin.file)));
        let is_xml = origin.file.to_lowercase().ends_with(".xml");
        let entries = if is_xml { parse_xml(&text) } else { parse_plain(&text) };
        entries.map_err(|(line, message)| ConfigError::new(Origin { line, ..origin }, message))
    };
    let lists = HostLists {
        included: read("yarn.resourcemanager.nodes.include-path")?.into_keys().collect(),
        excluded: read("yarn.resourcemanager.nodes.exclude-path")?,
    };
    Ok(Reading::new(lists, at))
}

pub(crate) fn read_node_sizes(dir: &Path) -> Result<Reading<NodeSizes>, ConfigError> {
    let path = dir.join(SIZES_FILE);
    if !path.exists() {
        return Ok(Reading::default());
    }
    let mut conf = Configuration::default();
    let mut sizes = NodeSizes::new();
    conf.load_file(&path)?;
    for node in conf.list(SIZED_NODES)? {
        let id: NodeId = node.parse().map_err(|_| conf.invalid(SIZED_NODES, "a comma list of HOST:PORT"))?;
        let key = |name| format!("yarn.resource.dynamic.{node}.{name}");
        let memory_mb = conf.number(&key("memory"), 8192u32)?;
        let vcores = conf.number(&key("vcores"), 8u32)?;
        let overcommit_ms = conf.number(&key("overcommittimeout"), -1i32)?.try_into().ok();
        let capacity = Resources::new(memory_mb.into(), vcores.into());
        sizes.insert(id, NodeSize { capacity, overcommit_ms });
    }
    Ok(Reading::new(sizes, modified(&path)))
}

/// The file's modification time. It is capped at the present, because a later time would override every refresh.
fn modified(path: &Path) -> Timestamp {
    let since_epoch = || path.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok();
    since_epoch().and_then(|span| span.as_millis().try_into().ok()).unwrap_or(0).min(wall_clock()).max(1)
}

fn host_name(word: &str, line: usize) -> Result<String, (usize, String)> {
    if word.len() <= MAX_NAME_BYTES
        && word.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]%".contains(c))
    {
        return Ok(word.to_lowercase());
    }
    let word = shown(word);
    Err((line, format!("`{word}` is not a host name or an address; separate them with blanks or lines")))
}

fn parse_plain(text: &str) -> Result<Entries, (usize, String)> {
    let mut entries = Entries::new();
    for (line, words) in (1..).zip(text.lines()) {
        for word in words.split_whitespace().take_while(|word| !word.starts_with('#')) {
            entries.insert(host_name(word, line)?, None);
        }
    }
    Ok(entries)
}

/// `<hosts><host><name>a,b</name><timeout>600</timeout></host></hosts>`
fn parse_xml(text: &str) -> Result<Entries, (usize, String)> {
    let mut entries = Entries::new();
    if text.trim().is_empty() {
        return Ok(entries);
    }
    let document = roxmltree::Document::parse(text)
        .map_err(|error| (error.pos().row as usize, format!("this is not well-formed XML: {error}")))?;
    for host in document.descendants().filter(|element| element.has_tag_name("host")) {
        let field = |name| host.children().find(|child| child.has_tag_name(name))?.text().map(str::trim);
        let error_at = |message| (document.text_pos_at(host.range().start).row as usize, message);
        let seconds = |text: &str| {
            text.parse()
                .map_err(|_| error_at(format!("the timeout `{}` is not a number of seconds", shown(text))))
        };
        let timeout = field("timeout").map(seconds).transpose()?;
        for name in split_list(field("name").ok_or_else(|| error_at("this <host> has no <name>".to_owned()))?)
        {
            entries.insert(host_name(name, 0).map_err(|(_, message)| error_at(message))?, timeout);
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_list_are_read() {
        let entries = |pairs: &[(&str, Option<i32>)]| {
            Ok(pairs.iter().map(|(name, own)| (name.to_string(), *own)).collect())
        };
        assert_eq!(parse_plain("# old\nA b # c\n\n\td"), entries(&[("a", None), ("b", None), ("d", None)]));
        let xml =
            "<hosts><host><name>a, b</name><timeout>-1</timeout></host><host><name>c</name></host></hosts>";
        assert_eq!(parse_xml(xml), entries(&[("a", Some(-1)), ("b", Some(-1)), ("c", None)]));
    }

    #[test]
    fn a_fault_is_given_with_its_line() {
        assert_eq!(parse_plain("a\nb,c").unwrap_err().0, 2);
        for host in ["<host/>", "<host><name>a</name><timeout>soon</timeout></host>", "<host></name>"] {
            assert_eq!(parse_xml(&format!("<hosts>\n{host}</hosts>")).unwrap_err().0, 2, "{host}");
        }
    }
}
