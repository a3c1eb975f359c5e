//! The resources that a cluster counts, and their units.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ParseError, Refusal, RefusalKind, Resources};

/// The unit of a custom resource.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
pub enum Unit {
    Pico,
    Nano,
    Micro,
    Milli,
    #[default]
    One,
    Kilo,
    Mega,
    Giga,
    Tera,
    Peta,
    Kibi,
    Mebi,
    Gibi,
    Tebi,
    Pebi,
}

const PICOS: i128 = 10i128.pow(12);

/// Each unit, in the enum's order, with its symbol and its size in picos.
const UNITS: [(Unit, &str, i128); 15] = [
    (Unit::Pico, "p", 1),
    (Unit::Nano, "n", 10i128.pow(3)),
    (Unit::Micro, "u", 10i128.pow(6)),
    (Unit::Milli, "m", 10i128.pow(9)),
    (Unit::One, "", PICOS),
    (Unit::Kilo, "k", 10i128.pow(15)),
    (Unit::Mega, "M", 10i128.pow(18)),
    (Unit::Giga, "G", 10i128.pow(21)),
    (Unit::Tera, "T", 10i128.pow(24)),
    (Unit::Peta, "P", 10i128.pow(27)),
    (Unit::Kibi, "Ki", PICOS << 10),
    (Unit::Mebi, "Mi", PICOS << 20),
    (Unit::Gibi, "Gi", PICOS << 30),
    (Unit::Tebi, "Ti", PICOS << 40),
    (Unit::Pebi, "Pi", PICOS << 50),
];

impl Unit {
    pub fn symbol(self) -> &'static str {
        UNITS[self as usize].1
    }

    /// Truncates. `None` if the result does not fit.
    pub fn convert(self, amount: i64, to: Self) -> Option<i64> {
        let from = UNITS[self as usize].2;
        let to = UNITS[to as usize].2;
        // Divide by the greatest common divisor first, so that the product overflows only if the
        // result would.
        let mut common = from;
        let mut rest = to;
        while rest != 0 {
            let remainder = common % rest;
            common = rest;
            rest = remainder;
        }
        (i128::from(amount).checked_mul(from / common)? / (to / common)).try_into().ok()
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.symbol())
    }
}

impl FromStr for Unit {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let found = UNITS.iter().find(|(_, symbol, _)| *symbol == text.trim());
        found
            .map(|(unit, ..)| *unit)
            .ok_or_else(|| ParseError::new(text, "a unit: p n u m k M G T P Ki Mi Gi Ti Pi"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceType {
    pub name: Arc<str>,
    pub unit: Unit,
}

/// The custom resources that a cluster declares. Memory and vcores always exist and are not listed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceTypes {
    pub custom: Vec<ResourceType>,
}

impl ResourceTypes {
    pub fn get(&self, name: &str) -> Option<&ResourceType> {
        self.custom.iter().find(|declared| &*declared.name == name)
    }

    /// Converts amounts from outside to the declared units, and drops undeclared resources.
    pub fn admit(&self, outside: &Resources) -> Result<Resources, Refusal> {
        let mut admitted = Resources::new(outside.memory_mb, outside.vcores);
        for given in outside.custom() {
            let Some(ResourceType { name, unit }) = self.get(&given.name) else { continue };
            let amount = given.unit.convert(given.amount, *unit).ok_or_else(|| {
                let text =
                    format!("{}{} of {name} is too large to count in \"{unit}\"", given.amount, given.unit);
                Refusal::new(RefusalKind::InvalidResourceRequest, text)
            })?;
            admitted = admitted.with(name.clone(), amount, *unit);
        }
        Ok(admitted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversion_truncates_and_refuses_overflow() {
        for (amount, from, to, expected) in [
            (8, "G", "Mi", Some(7629)),
            (1, "M", "m", Some(1_000_000_000)),
            (i64::MAX, "Pi", "Pi", Some(i64::MAX)),
            (1, "P", "p", None),
        ] {
            assert_eq!(from.parse::<Unit>().unwrap().convert(amount, to.parse().unwrap()), expected);
        }
    }

    #[test]
    fn admitting_converts_declared_resources_and_drops_the_rest() {
        let types = ResourceTypes { custom: vec![ResourceType { name: "disk".into(), unit: Unit::Giga }] };
        let given = Resources::new(1, 1).with("disk", 1, Unit::Tera).with("fpga", 1, Unit::One);
        assert_eq!(types.admit(&given), Ok(Resources::new(1, 1).with("disk", 1000, Unit::Giga)));
    }
}
