//! Where a value came from, and what is wrong with it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use model::text::{escaped, shown};
use serde::{Deserialize, Serialize};

/// A place in a file. `file` is empty for a value that no file set, and `line` is 0 for a whole file.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Origin {
    #[schema(value_type = String)]
    pub file: Arc<str>,
    pub line: usize,
}

impl Origin {
    pub fn file(path: &Path) -> Self {
        Self { file: path.to_string_lossy().into(), line: 0 }
    }

    pub fn at(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line }
    }
}

/// Something wrong with the configuration: where it is, and a sentence that says what would be right.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigError {
    pub origin: Origin,
    pub message: String,
}

impl ConfigError {
    pub fn new(origin: Origin, message: impl Into<String>) -> Self {
        Self { origin, message: message.into() }
    }

    pub fn invalid(origin: Origin, key: &str, value: Option<&str>, expected: &str) -> Self {
        let value = value.map_or("not set".to_owned(), |value| format!("`{}`", shown(value)));
        Self::new(origin, format!("{} is {value}; expected {expected}", shown(key)))
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&*self.origin.file, self.origin.line) {
            ("", _) => {}
            (file, 0) => write!(f, "{}: ", escaped(file))?,
            (file, line) => write!(f, "{}:{line}: ", escaped(file))?,
        }
        f.write_str(&escaped(&self.message))
    }
}

impl std::error::Error for ConfigError {}
