//! The attributes that a node reports about its host.

use model::records::{AttributeKey, Attributes};

use super::{ConfigError, Configuration};

const PROVIDER: &str = "yarn.nodemanager.node-attributes.provider";
const CONFIGURED: &str = "yarn.nodemanager.node-attributes.provider.configured-node-attributes";

pub fn node_attributes(conf: &Configuration) -> Result<Attributes, ConfigError> {
    let mut attributes = Attributes::new();
    match conf.text(PROVIDER)? {
        Some(provider) if provider.eq_ignore_ascii_case("config") => {}
        Some(_) => {
            tracing::warn!("this node reports no attributes: {}", conf.invalid(PROVIDER, "config"));
            return Ok(attributes);
        }
        None => return Ok(attributes),
    }
    let entries = conf.text(CONFIGURED)?.unwrap_or_default();
    for entry in entries.split(':').filter(|entry| !entry.trim().is_empty()) {
        let (key, value) = match entry.split(',').map(str::trim).collect::<Vec<_>>()[..] {
            [name, kind, value] if kind.eq_ignore_ascii_case("STRING") => {
                (AttributeKey::new(AttributeKey::REPORTED, name), value)
            }
            _ => return Err(conf.invalid(CONFIGURED, "entries such as os,STRING,linux:java,STRING,17")),
        };
        key.check(value).map_err(|expected| conf.invalid(CONFIGURED, expected))?;
        attributes.insert(key, value.to_owned());
    }
    if attributes.len() > AttributeKey::MAX_PER_HOST {
        return Err(conf.invalid(CONFIGURED, &format!("at most {} attributes", AttributeKey::MAX_PER_HOST)));
    }
    Ok(attributes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(entries: &str) -> Result<Vec<String>, ConfigError> {
        let mut conf = Configuration::default();
        conf.set(PROVIDER, "config");
        conf.set(CONFIGURED, entries);
        Ok(node_attributes(&conf)?.iter().map(|(key, value)| format!("{key}={value}")).collect())
    }

    #[test]
    fn configured_attributes_get_the_nodes_prefix() {
        assert_eq!(read("os,STRING,linux: ssd,string,").unwrap(), ["nm.yarn.io/os=linux", "nm.yarn.io/ssd="]);
        for entries in ["os,linux", "os,NUMBER,1", "rm.yarn.io/os,STRING,linux", "os,STRING,a b"] {
            assert!(read(entries).unwrap_err().to_string().contains(CONFIGURED), "{entries}");
        }
    }
}
