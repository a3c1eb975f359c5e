//! The one format number, and the version of the program that writes it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Names the layout of everything that Heddle stores, and of every message between its daemons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Format(pub u8);

impl Format {
    pub const FIRST: Self = Self(1);
    /// The newest format that this program reads and writes. It also reads and writes every earlier one.
    pub const NEWEST: Self = Self(2);

    /// Every format that this program knows, oldest first.
    pub fn all() -> impl Iterator<Item = Self> {
        (Self::FIRST.0..=Self::NEWEST.0).map(Self)
    }

    /// Converts the number from a four-byte header. A number that does not fit becomes 255, which
    /// is newer than any known format.
    pub fn from_u32(number: u32) -> Self {
        Self(number.try_into().unwrap_or(u8::MAX))
    }
}

/// Data that names no format has the first one.
impl Default for Format {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Which program a daemon runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    /// Such as `0.2.0`.
    pub release: String,
    pub newest_format: Format,
}

impl Version {
    pub fn own() -> Self {
        Self { release: env!("CARGO_PKG_VERSION").to_owned(), newest_format: Format::NEWEST }
    }

    /// The version of release 0.1.0, the only release that does not state its version.
    pub fn first() -> Self {
        Self { release: "0.1.0".to_owned(), newest_format: Format::FIRST }
    }
}
