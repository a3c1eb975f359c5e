//! Where the node's rack comes from.

use std::path::PathBuf;

use config::{ConfigError, Configuration};
use model::records::DEFAULT_RACK;

/// An import sets the first key of each pair to its own copy of the file. The second key is Hadoop's, which other
/// programs read too.
const TABLE_KEYS: [&str; 2] = ["heddle.nm.rack.table", "net.topology.table.file.name"];
const SCRIPT_KEYS: [&str; 2] = ["heddle.nm.rack.script", "net.topology.script.file.name"];

#[derive(Clone, Debug)]
pub(crate) enum RackSource {
    Given(String),
    Table(PathBuf),
    Script(PathBuf),
}

impl RackSource {
    pub(crate) fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        if let Some(rack) = conf.text("heddle.nm.rack")? {
            return Ok(Self::Given(rack));
        }
        let path = |[own, hadoops]: [&str; 2]| conf.path(if conf.contains(own) { own } else { hadoops });
        let mapping = conf.text("net.topology.node.switch.mapping.impl")?.unwrap_or_default();
        if !mapping.ends_with(".TableMapping")
            && let Some(script) = path(SCRIPT_KEYS)?
        {
            return Ok(Self::Script(script));
        }
        Ok(path(TABLE_KEYS)?.map_or_else(|| Self::Given(DEFAULT_RACK.to_owned()), Self::Table))
    }
}
