//! Node attributes: named values that describe a host.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::named_enum;

/// One host's attributes. Every value is text, and may be empty.
pub type Attributes = BTreeMap<AttributeKey, String>;

/// The key of an attribute, written as `prefix/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct AttributeKey {
    pub prefix: String,
    pub name: String,
}

impl AttributeKey {
    /// The prefix of the attributes that an admin sets.
    pub const CENTRAL: &str = "rm.yarn.io";
    /// The prefix of the attributes that a node reports.
    pub const REPORTED: &str = "nm.yarn.io";
    pub const MAX_PER_HOST: usize = 256;
    const MAX_BYTES: usize = 255;

    pub fn new(prefix: &str, name: &str) -> Self {
        Self { prefix: prefix.to_owned(), name: name.to_owned() }
    }

    /// Checks the name and the value. The error describes what is allowed.
    pub fn check(&self, value: &str) -> Result<(), &'static str> {
        let is_word = |text: &str, marks: &str| {
            text.len() <= Self::MAX_BYTES
                && text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        if !is_word(&self.name, "-_") {
            return Err("a name of at most 255 letters, digits, - and _ that starts with a letter or digit");
        }
        if !value.is_empty() && !is_word(value, "-_.") {
            return Err(
                "a value of at most 255 letters, digits, -, _ and . that starts with a letter or digit",
            );
        }
        Ok(())
    }
}

impl fmt::Display for AttributeKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.prefix, self.name)
    }
}

impl From<String> for AttributeKey {
    fn from(text: String) -> Self {
        let (prefix, name) = text.split_once('/').unwrap_or((Self::CENTRAL, &text));
        Self::new(prefix, name)
    }
}

impl From<AttributeKey> for String {
    fn from(key: AttributeKey) -> Self {
        key.to_string()
    }
}

named_enum! {
    /// How a list of attributes changes those that an admin gave the host before.
    AttributeOperation {
        Replace = "REPLACE",
        Add = "ADD",
        Remove = "REMOVE",
    }
}
