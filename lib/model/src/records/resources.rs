//! An amount of memory, CPU and any other countable resource.

use std::fmt;
use std::ops::{AddAssign, Deref, SubAssign};
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

use super::Unit;

/// A vector of resources. Arithmetic saturates. It assumes that amounts of one resource have the same unit,
/// which [`ResourceTypes::admit`](super::ResourceTypes::admit) ensures when a request arrives.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
pub struct Resources {
    pub memory_mb: i64,
    pub vcores: i64,
    /// Sorted by name and without zeros, so that equal vectors compare equal.
    #[serde(default)]
    #[schema(value_type = Vec<CustomResource>)]
    custom: Custom,
}

/// The list of custom resources. An empty list takes one word, with nothing to allocate or drop.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(from = "Vec<CustomResource>")]
struct Custom(Option<Arc<Vec<CustomResource>>>);

impl From<Vec<CustomResource>> for Custom {
    #[inline]
    fn from(list: Vec<CustomResource>) -> Self {
        Self((!list.is_empty()).then(|| Arc::new(list)))
    }
}

impl Deref for Custom {
    type Target = [CustomResource];

    #[inline]
    fn deref(&self) -> &[CustomResource] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}

impl Serialize for Custom {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        (**self).serialize(to)
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// An amount of a resource other than memory and vcores.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
pub struct CustomResource {
    #[schema(value_type = String)]
    pub name: Arc<str>,
    pub amount: i64,
    pub unit: Unit,
}

impl Resources {
    pub const ZERO: Self = Self::new(0, 0);

    pub const fn new(memory_mb: i64, vcores: i64) -> Self {
        Self { memory_mb, vcores, custom: Custom(None) }
    }

    /// Sets the amount of a custom resource, such as `yarn.io/gpu`.
    #[must_use]
    pub fn with(mut self, name: impl Into<Arc<str>>, amount: i64, unit: Unit) -> Self {
        let name = name.into();
        let mut list = self.custom.0.map(Arc::unwrap_or_clone).unwrap_or_default();
        list.retain(|held| held.name != name);
        if amount != 0 {
            let position = list.partition_point(|held| held.name < name);
            list.insert(position, CustomResource { name, amount, unit });
        }
        self.custom = list.into();
        self
    }

    /// The custom resources whose amount is not zero.
    pub fn custom(&self) -> &[CustomResource] {
        &self.custom
    }

    /// The amount of a custom resource.
    pub fn amount_of(&self, name: &str) -> i64 {
        self.custom.iter().find(|held| &*held.name == name).map_or(0, |held| held.amount)
    }

    /// Combines two vectors, resource by resource. `combine(0, 0)` must be 0.
    #[must_use]
    #[inline]
    pub fn zip_with(&self, other: &Self, combine: impl Fn(i64, i64) -> i64) -> Self {
        let is_plain = self.custom.0.is_none() && other.custom.0.is_none();
        Self {
            memory_mb: combine(self.memory_mb, other.memory_mb),
            vcores: combine(self.vcores, other.vcores),
            custom: if is_plain { Custom(None) } else { self.zip_custom(other, &combine) },
        }
    }

    /// This is not inlined, so that the scheduler's sums of memory and vcores compile to a few instructions.
    #[inline(never)]
    fn zip_custom(&self, other: &Self, combine: &dyn Fn(i64, i64) -> i64) -> Custom {
        let mut result = Self::ZERO;
        for CustomResource { name, unit, .. } in self.custom.iter().chain(other.custom()) {
            result = result.with(name.clone(), combine(self.amount_of(name), other.amount_of(name)), *unit);
        }
        result.custom
    }

    /// Changes each amount. `change(0)` must be 0.
    #[must_use]
    pub fn map(&self, change: impl Fn(i64) -> i64) -> Self {
        self.zip_with(&Self::ZERO, |amount, _| change(amount))
    }

    #[must_use]
    #[inline]
    pub fn plus(&self, other: &Self) -> Self {
        self.zip_with(other, i64::saturating_add)
    }

    #[must_use]
    #[inline]
    pub fn minus(&self, other: &Self) -> Self {
        self.zip_with(other, i64::saturating_sub)
    }

    #[must_use]
    #[inline]
    pub fn times(&self, factor: i64) -> Self {
        self.map(|amount| amount.saturating_mul(factor))
    }

    /// Whether no amount exceeds the same resource in `room`.
    #[inline]
    pub fn fits_in(&self, room: &Self) -> bool {
        self.memory_mb <= room.memory_mb
            && self.vcores <= room.vcores
            && self.custom.iter().all(|held| held.amount <= room.amount_of(&held.name))
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        self.memory_mb == 0 && self.vcores == 0 && self.custom.0.is_none()
    }

    pub fn has_negative(&self) -> bool {
        self.memory_mb < 0 || self.vcores < 0 || self.custom.iter().any(|held| held.amount < 0)
    }
}

impl AddAssign<&Self> for Resources {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        *self = self.plus(other);
    }
}

impl SubAssign<&Self> for Resources {
    #[inline]
    fn sub_assign(&mut self, other: &Self) {
        *self = self.minus(other);
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "<memory:{}, vCores:{}", self.memory_mb, self.vcores)?;
        for CustomResource { name, amount, unit } in self.custom() {
            write!(f, ", {name}:{amount}{unit}")?;
        }
        f.write_str(">")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn custom_resources_take_part_in_arithmetic() {
        let plain = Resources::new(1024, 1);
        let gpu = plain.clone().with("gpu", 2, Unit::One);
        assert_eq!(gpu.plus(&gpu).to_string(), "<memory:2048, vCores:2, gpu:4>");
        assert_eq!(gpu.plus(&plain).minus(&gpu), plain);
        assert!(plain.fits_in(&gpu) && !gpu.fits_in(&plain));
        assert!(plain.minus(&gpu).has_negative());
    }

    #[test]
    fn arithmetic_saturates() {
        assert_eq!(Resources::new(i64::MAX, 2).times(2), Resources::new(i64::MAX, 4));
    }
}
