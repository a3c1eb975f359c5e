//! The three ways to write a capacity: `30`, `3w` and `[memory=8Gi,vcores=8]`.

use std::collections::BTreeMap;
use std::fmt;

use config::{Number, amount, split_list};
use model::records::{ResourceTypes, Unit};
use model::text::shown;

use super::Settings;
use super::reader::Reader;

pub(super) const MEMORY: &str = "memory-mb";
pub(super) const VCORES: &str = "vcores";
const MAX_WEIGHT: f64 = 10_000.0;

#[derive(Clone, Debug, PartialEq)]
pub enum Capacity {
    /// A percentage of the parent's, from 0 to 100.
    Percent(f64),
    Weight(f64),
    /// An amount for each resource, by name. In legacy mode every amount is absolute.
    Each(BTreeMap<String, Amount>),
}

/// The capacity for one resource.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Percent(f64),
    Weight(f64),
    Absolute(i64),
}

impl Capacity {
    pub(super) const NONE: Self = Self::Percent(0.0);
    pub(super) const ALL: Self = Self::Percent(100.0);

    pub fn is_absolute(&self) -> bool {
        matches!(self, Self::Each(_))
    }

    /// The capacity for one resource, unless a list leaves that resource out.
    pub(super) fn of(&self, resource: &str) -> Option<Amount> {
        match self {
            Self::Percent(percent) => Some(Amount::Percent(*percent)),
            Self::Weight(weight) => Some(Amount::Weight(*weight)),
            Self::Each(amounts) => amounts.get(resource).copied(),
        }
    }

    /// The resources that are given as plain amounts.
    pub(super) fn amounts(&self) -> impl Iterator<Item = (&str, i64)> {
        let amounts = if let Self::Each(amounts) = self { Some(amounts) } else { None };
        amounts.into_iter().flatten().filter_map(|(name, amount)| match amount {
            Amount::Absolute(amount) => Some((name.as_str(), *amount)),
            Amount::Percent(_) | Amount::Weight(_) => None,
        })
    }

    pub(super) fn amount_of(&self, resource: &str) -> Option<i64> {
        self.amounts().find(|(name, _)| *name == resource).map(|(_, amount)| amount)
    }

    /// Reads a `capacity` key.
    pub(super) fn read(keys: &mut Reader, key: &str, settings: &Settings) -> Option<Self> {
        if keys.text(key)?.starts_with('[') {
            return read_list(keys, key, settings);
        }
        let expected = "a percentage from 0 to 100 such as 50 or 33.5 (no % sign, a point for decimals), \
                        a weight from 0w to 10000w, or amounts such as [memory=8Gi,vcores=8]";
        keys.parsed(key, expected, |text| match text.strip_suffix('w') {
            Some(digits) => weight(digits).map(Self::Weight),
            None => percent(text).map(Self::Percent),
        })
    }

    /// Reads a `maximum-capacity` key. As in Hadoop, only a label's percentage has a range.
    pub(super) fn read_maximum(
        keys: &mut Reader,
        key: &str,
        is_label: bool,
        settings: &Settings,
    ) -> Option<Self> {
        if keys.text(key)?.starts_with('[') {
            let list = read_list(keys, key, settings)?;
            if matches!(&list, Self::Each(amounts) if amounts.values().any(|a| matches!(a, Amount::Weight(_))))
            {
                keys.refuse(key, "amounts or percentages; a maximum cannot be a weight");
            }
            return Some(list);
        }
        let expected = "a percentage from 0 to 100 such as 80 (no % sign, a point for decimals) \
                        or amounts such as [memory=8Gi,vcores=8]; a maximum cannot be a weight";
        let value = keys.parsed(key, expected, if is_label { percent } else { f64::read })?;
        if value == -1.0 {
            return Some(Self::ALL);
        }
        if value < 0.0 {
            keys.warn(key, "the queue gets nothing; -1 or 100 lets it reach its parent's maximum");
        } else if value > 100.0 {
            keys.warn(key, "this is a percentage of the parent's maximum, which no queue can pass");
        }
        Some(Self::Percent(value.max(0.0)))
    }
}

fn percent(text: &str) -> Option<f64> {
    f64::read(text).filter(|percent| (0.0..=100.0).contains(percent)).map(f64::abs)
}

fn weight(text: &str) -> Option<f64> {
    f64::read(text).filter(|weight| (0.0..=MAX_WEIGHT).contains(weight)).map(f64::abs)
}

fn read_list(keys: &mut Reader, key: &str, settings: &Settings) -> Option<Capacity> {
    let is_legacy = settings.legacy_mode;
    let expected = if is_legacy {
        "whole amounts such as [memory=8192,vcores=8], in MiB or with a unit such as Gi or G"
    } else {
        "a whole amount, a percentage or a weight for each resource, such as [memory=50%,vcores=2w]"
    };
    let parse = |text: &str, unit| match (text.strip_suffix('%'), text.strip_suffix('w')) {
        (Some(digits), _) if !is_legacy => percent(digits).map(Amount::Percent),
        (_, Some(digits)) if !is_legacy => weight(digits).map(Amount::Weight),
        _ => amount(text, unit).map(Amount::Absolute),
    };
    let inside = keys.parsed(key, expected, |text| text.strip_prefix('[')?.strip_suffix(']'))?;
    let mut amounts = read_pairs(keys, key, inside, &settings.resource_types, expected, parse)?;
    if is_legacy && amounts.get(MEMORY).is_none_or(|memory| *memory == Amount::Absolute(0)) {
        if amounts.values().any(|amount| *amount != Amount::Absolute(0)) {
            keys.warn(key, "with no memory the whole list counts as not set");
        }
        amounts.clear();
    }
    Some(Capacity::Each(amounts))
}

/// Reads `list`, a part of the value of `key` that has the form `memory=8Gi,vcores=8`.
pub(super) fn read_pairs<T>(
    keys: &mut Reader,
    key: &str,
    list: &str,
    types: &ResourceTypes,
    expected: &str,
    value: impl Fn(&str, Unit) -> Option<T>,
) -> Option<BTreeMap<String, T>> {
    let mut pairs = BTreeMap::new();
    let mut has_warned = false;
    for entry in split_list(list) {
        let (name, text) =
            entry.split_once('=').map_or((MEMORY, ""), |(name, text)| (name.trim(), text.trim()));
        let (name, unit) = match (name, types.get(name)) {
            ("memory" | MEMORY, _) => (MEMORY, Unit::Mebi),
            (VCORES, _) => (VCORES, Unit::One),
            (_, Some(declared)) => (name, declared.unit),
            (_, None) => {
                let why = format!(
                    "`{}` is not memory, vcores or in yarn.resource-types, so it is skipped",
                    shown(name)
                );
                if !has_warned {
                    keys.warn(key, &why);
                    has_warned = true;
                }
                continue;
            }
        };
        let Some(value) = value(text, unit) else {
            keys.refuse(key, expected);
            return None;
        };
        pairs.insert(name.to_owned(), value);
    }
    Some(pairs)
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => Amount::Percent(*percent).fmt(f),
            Self::Weight(weight) => Amount::Weight(*weight).fmt(f),
            Self::Each(amounts) => {
                let pairs: Vec<_> = amounts.iter().map(|(name, amount)| format!("{name}={amount}")).collect();
                write!(f, "[{}]", pairs.join(","))
            }
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Weight(weight) => write!(f, "{weight}w"),
            Self::Absolute(amount) => write!(f, "{amount}"),
        }
    }
}
