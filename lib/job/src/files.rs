//! Where a job's tasks run, and which of their files are results.

use glob::{MatchOptions, Pattern};
use model::records::LaunchContext;
use serde::{Deserialize, Serialize};

/// Carries [`TaskFiles`] from the AM to the node, as JSON. The node does not pass it on to the task.
pub const TASK_FILES_VARIABLE: &str = "HEDDLE_TASK_FILES";

/// The folder in a work folder whose files are never results.
pub const TEMPORARY_FOLDER: &str = "tmp";

const AS_IN_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskFiles {
    /// The texts of [`OutputPattern`]s. With none, every file is a result.
    pub patterns: Vec<String>,
    /// The absolute path of the folder in which the tasks start, if that is not their work folder.
    pub folder: Option<String>,
}

impl TaskFiles {
    pub(crate) fn add_to(&self, launch: &mut LaunchContext) {
        if *self != Self::default() {
            launch.set_variable(TASK_FILES_VARIABLE, serde_json::json!(self).to_string());
        }
    }
}

/// A pattern of `--output`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputPattern(Pattern);

impl OutputPattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let names: Vec<&str> = text.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        if text.is_empty() || text.starts_with('/') || names.contains(&"..") {
            return Err("expected a path inside the task's work folder, such as 'plots/*.png'".to_owned());
        }
        if names.first() == Some(&TEMPORARY_FOLDER) {
            return Err(format!("files in {TEMPORARY_FOLDER}/ are never kept; write results elsewhere"));
        }
        let in_braces = text.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
        if in_braces.is_some_and(|(inner, _)| inner.contains(',')) {
            return Err("braces are not expanded; give --output once for each alternative".to_owned());
        }
        let plain = if names.is_empty() { "*".to_owned() } else { names.join("/") };
        Pattern::new(&plain).map(Self).map_err(|error| error.msg.to_owned())
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// Whether it matches this path, which is relative to the work folder, or one of the folders above it.
    pub fn takes(&self, path: &[u8]) -> bool {
        let path = String::from_utf8_lossy(path);
        let mut ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
        ends.any(|end| self.0.matches_with(&path[..end], AS_IN_A_SHELL))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_takes_what_a_shell_would_copy_and_hidden_files() {
        let paths: [&[u8]; 5] = [b"a.csv", b".b.csv", b"\xff.csv", b"out/c.csv", b"out/deep/d.png"];
        for (text, taken) in [
            ("*.csv", [true, true, true, false, false]),
            ("**/*.csv", [true, true, true, true, false]),
            ("./out/", [false, false, false, true, true]),
            ("out/**", [false, false, false, true, true]),
            ("out/*.png", [false; 5]),
            ("[ab].csv", [true, false, false, false, false]),
            (".", [true; 5]),
        ] {
            let pattern = OutputPattern::new(text).unwrap();
            assert_eq!(paths.map(|path| pattern.takes(path)), taken, "{text}");
        }
    }

    #[test]
    fn a_pattern_that_could_never_match_is_refused() {
        for text in ["", "/data/out", "../out", "tmp/x", "./tmp", "*.{csv,png}", "[", "a**"] {
            assert!(OutputPattern::new(text).is_err(), "{text}");
        }
    }
}
