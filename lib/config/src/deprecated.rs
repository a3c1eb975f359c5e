//! Hadoop's deprecated names for the keys that Heddle reads or writes.

/// Each old name, and the present one.
const NAMES: [(&str, &str); 5] = [
    ("fs.default.name", "fs.defaultFS"),
    ("topology.node.switch.mapping.impl", "net.topology.node.switch.mapping.impl"),
    ("topology.script.file.name", "net.topology.script.file.name"),
    ("yarn.client.max-nodemanagers-proxies", "yarn.client.max-cached-nodemanagers-proxies"),
    ("yarn.resourcemanager.display.per-user-apps", "yarn.webapp.filter-entity-list-by-user"),
];

/// The name under which a configuration holds the key.
pub fn present_name(key: &str) -> &str {
    NAMES.iter().find(|(old, _)| *old == key).map_or(key, |(_, present)| present)
}
