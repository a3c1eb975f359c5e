//! Typed reading of a source. A bad value is noted and counts as absent, so one pass finds every problem.

use std::collections::BTreeSet;

use config::Number;
use model::text::shown;

use super::{Problem, QueueSource};

/// More than this many errors, or warnings, tell the operator nothing new.
pub(super) const MAX_PROBLEMS: usize = 500;

pub(super) struct Reader<'a> {
    pub source: &'a QueueSource,
    /// The keys that were looked at. The others have no effect.
    pub read: BTreeSet<String>,
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

/// Where one queue's keys are: its own prefix, then those of its templates. Each ends in a dot.
pub(super) struct Scope(pub Vec<String>);

impl<'a> Reader<'a> {
    pub(super) fn new(source: &'a QueueSource) -> Self {
        Self { source, read: BTreeSet::new(), errors: Vec::new(), warnings: Vec::new() }
    }

    /// The key that decides `setting` in `scope`: the first that is set, else the queue's own.
    pub(super) fn key(&mut self, scope: &Scope, setting: &str) -> String {
        let mut keys: Vec<String> = scope.0.iter().map(|prefix| format!("{prefix}{setting}")).collect();
        // An overridden template key still counts as read, because it applies to other queues.
        for key in &keys {
            self.untrimmed(key);
        }
        let first_set = keys.iter().position(|key| self.source.untrimmed(key).is_some());
        keys.swap_remove(first_set.unwrap_or(0))
    }

    pub(super) fn untrimmed(&mut self, key: &str) -> Option<&'a str> {
        let text = self.source.untrimmed(key)?;
        self.read.insert(key.to_owned());
        Some(text)
    }

    pub(super) fn text(&mut self, key: &str) -> Option<&'a str> {
        self.untrimmed(key).map(str::trim).filter(|text| !text.is_empty())
    }

    /// Reads with `parse`, which returns `None` for a value that is not what is `expected`.
    pub(super) fn parsed<T>(
        &mut self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Option<T> {
        let value = parse(self.text(key)?);
        if value.is_none() {
            self.refuse(key, expected);
        }
        value
    }

    pub(super) fn number<T: Number>(&mut self, key: &str) -> Option<T> {
        self.text(key)?;
        self.parsed(key, &T::expected(), T::read)
    }

    /// A number for which any negative value means "not set".
    pub(super) fn count(&mut self, key: &str) -> Option<u64> {
        self.number::<i64>(key)?.try_into().ok()
    }

    /// Reads a fraction. Hadoop accepts any number, so one outside 0 to 1 gets only a warning.
    pub(super) fn fraction(&mut self, key: &str) -> Option<f64> {
        let fraction: f64 = self.number(key)?;
        if !(0.0..=1.0).contains(&fraction) {
            self.warn(key, "this is a fraction, so 0.1 means 10% and 1 means all");
        }
        Some(fraction.max(0.0))
    }

    pub(super) fn flag(&mut self, key: &str) -> Option<bool> {
        let flag = self.text(key)?.to_ascii_lowercase().parse().ok();
        if flag.is_none() {
            self.warn(key, "only true and false count, so the default applies");
        }
        flag
    }

    pub(super) fn refuse(&mut self, key: &str, expected: &str) {
        self.error(self.source.invalid(key, expected));
    }

    pub(super) fn error(&mut self, problem: Problem) {
        note(&mut self.errors, problem);
    }

    pub(super) fn warn(&mut self, key: &str, why: &str) {
        let value =
            self.source.untrimmed(key).map_or("not set".to_owned(), |text| format!("`{}`", shown(text)));
        let message = format!("{} is {value}; {why}", shown(key));
        note(&mut self.warnings, Problem::new(self.source.origin(key), message));
    }
}

fn note(problems: &mut Vec<Problem>, problem: Problem) {
    if problems.len() < MAX_PROBLEMS && !problems.contains(&problem) {
        problems.push(problem);
    }
}
