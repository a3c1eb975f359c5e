//! Named container sizes, from `resource-profiles.json`.

use std::collections::BTreeMap;
use std::path::Path;

use config::{ConfigError, Configuration, Origin, amount, resource_types};
use model::records::{ResourceTypes, Resources, Unit};
use model::text::shown;
use scheduler::Limits;
use serde_json::Value;

const SOURCE: &str = "yarn.resourcemanager.resource-profiles.source-file";

/// `None` if profiles are switched off.
pub(crate) struct Profiles(Option<BTreeMap<String, Resources>>);

impl Profiles {
    pub(super) fn read(conf: &Configuration, dir: &Path) -> Result<Self, ConfigError> {
        if !conf.flag("yarn.resourcemanager.resource-profiles.enabled", false)? {
            return Ok(Self(None));
        }
        let mut conf = conf.clone();
        let path = conf.path(SOURCE)?.unwrap_or_else(|| dir.join("resource-profiles.json"));
        conf.set(SOURCE, &path.to_string_lossy());
        let (text, origin) = conf.file_named_by(SOURCE)?.unwrap_or_default();
        let profiles = parse(&text, &resource_types(&conf)?);
        Ok(Self(Some(
            profiles.map_err(|(line, message)| ConfigError::new(Origin { line, ..origin }, message))?,
        )))
    }

    /// The profiles in the file, and the profiles `minimum` and `maximum`, which follow from the allocation limits.
    pub(crate) fn all(&self, limits: &Limits) -> Option<BTreeMap<String, Resources>> {
        let mut profiles = self.0.clone()?;
        profiles.insert("minimum".to_owned(), limits.minimum_allocation.clone());
        profiles.insert("maximum".to_owned(), limits.maximum_allocation.clone());
        Some(profiles)
    }
}

fn parse(text: &str, types: &ResourceTypes) -> Result<BTreeMap<String, Resources>, (usize, String)> {
    let entries: BTreeMap<String, Value> =
        serde_json::from_str(text).map_err(|error| (error.line(), error.to_string()))?;
    let mut profiles = BTreeMap::new();
    // An entry that is not a JSON object is a comment, such as a licence.
    for (name, amounts) in entries.iter().filter_map(|(name, value)| Some((name, value.as_object()?))) {
        let error_at = |problem: String| (0, format!("the profile {} {problem}", shown(name)));
        let mut size = Resources::ZERO;
        for (resource, value) in amounts {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let read = |unit| {
                amount(&text, unit).ok_or_else(|| {
                    error_at(format!("has {} for {}; expected a whole number", shown(&text), shown(resource)))
                })
            };
            match (resource.as_str(), types.get(resource)) {
                ("memory-mb" | "memory", _) => size.memory_mb = read(Unit::Mebi)?,
                ("vcores", _) => size.vcores = read(Unit::One)?,
                (_, Some(kind)) => size = size.with(kind.name.clone(), read(kind.unit)?, kind.unit),
                (_, None) => {
                    let resource = shown(resource);
                    return Err(error_at(format!("names {resource}, which yarn.resource-types lacks")));
                }
            }
        }
        if name == "minimum" || name == "maximum" {
            return Err(error_at("follows from the allocation limits; remove it from the file".to_owned()));
        }
        profiles.insert(name.clone(), size);
    }
    Ok(profiles)
}
