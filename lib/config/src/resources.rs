//! Declared resource types, and amounts with units.

use model::records::{ResourceType, ResourceTypes, Unit};

use super::{ConfigError, Configuration, Number, split_list};

const TYPES: &str = "yarn.resource-types";
const MAX_TYPES: usize = 64;

pub fn resource_types(conf: &Configuration) -> Result<ResourceTypes, ConfigError> {
    resource_types_from(|key| conf.text(key), |key, expected| conf.invalid(key, expected))
}

/// Like [`resource_types`], for keys that are not in a [`Configuration`]. `text` returns a key's
/// trimmed value, and `invalid` makes the error for a key.
pub fn resource_types_from(
    text: impl Fn(&str) -> Result<Option<String>, ConfigError>,
    invalid: impl Fn(&str, &str) -> ConfigError,
) -> Result<ResourceTypes, ConfigError> {
    let mut types = ResourceTypes::default();
    for name in split_list(&text(TYPES)?.unwrap_or_default()) {
        if ["memory", "memory-mb", "vcores"].contains(&name) {
            return Err(invalid(TYPES, "only resources other than memory and vcores, which always exist"));
        }
        let is_name =
            name.len() <= 255 && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c));
        if !is_name || types.custom.len() == MAX_TYPES {
            let expected =
                format!("a comma list of at most {MAX_TYPES} names such as scratch or yarn.io/gpu");
            return Err(invalid(TYPES, &expected));
        }
        let key = format!("{TYPES}.{name}.units");
        let unit = text(&key)?.unwrap_or_default().parse();
        let unit = unit.map_err(|_| invalid(&key, "one of p n u m k M G T P Ki Mi Gi Ti Pi"))?;
        if types.get(name).is_none() {
            types.custom.push(ResourceType { name: name.into(), unit });
        }
    }
    Ok(types)
}

/// Reads `16` or `16G` as an amount in `unit`, truncating. A bare number is in `unit` already.
pub fn amount(text: &str, unit: Unit) -> Option<i64> {
    let amount = i64::read(text).or_else(|| {
        let (digits, symbol) = text.split_at(text.find(char::is_alphabetic)?);
        symbol.parse::<Unit>().ok()?.convert(digits.trim().parse().ok()?, unit)
    });
    amount.filter(|&amount| amount >= 0)
}
