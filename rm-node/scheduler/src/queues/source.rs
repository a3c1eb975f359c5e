//! The scheduler's keys as plain text: what is replicated, and what `heddle queue apply` sends.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use config::{ConfigError, Configuration, MAX_FILE_BYTES, Origin, QUEUE_PREFIX};
use serde::{Deserialize, Serialize};

use super::Problem;

/// A key belongs to the scheduler if it starts with one of these.
const PREFIXES: [&str; 15] = [
    "heddle.security.enabled",
    "yarn.acl.enable",
    "yarn.acl.reservation-enable",
    "yarn.cluster.max-application-priority",
    "yarn.node-labels.enabled",
    "yarn.resource-types",
    "yarn.resourcemanager.am-scheduling.",
    "yarn.resourcemanager.auto-update.containers",
    "yarn.resourcemanager.monitor.capacity.",
    "yarn.resourcemanager.node-labels.am.",
    "yarn.resourcemanager.opportunistic-container-allocation.enabled",
    "yarn.resourcemanager.reservation-system.",
    "yarn.resourcemanager.scheduler.monitor.",
    "yarn.scheduler.",
    QueueSource::FILTER_LISTS,
];

/// Variables are already expanded and files already read, so a source means the same on every manager.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct QueueSource {
    keys: BTreeMap<String, Setting>,
    /// Queues that an earlier source stopped and that no source has started since.
    #[serde(default)]
    pub(super) kept_stopped: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
struct Setting {
    text: String,
    origin: Origin,
}

impl QueueSource {
    /// Whether lists leave out what the caller may not view. It is here to be replicated with the other ACL keys.
    pub const FILTER_LISTS: &str = "yarn.webapp.filter-entity-list-by-user";
    /// The cluster-wide keys that decide who may do what.
    pub const ACCESS_KEYS: [&str; 3] = ["yarn.acl.enable", "yarn.acl.reservation-enable", Self::FILTER_LISTS];

    pub fn of(conf: &Configuration) -> Result<Self, ConfigError> {
        let mut source = Self::default();
        let mut bytes = 0;
        for (key, _) in conf.iter().filter(|(key, _)| PREFIXES.iter().any(|prefix| key.starts_with(prefix))) {
            let text = conf.untrimmed(key)?.unwrap_or_default();
            bytes += key.len() + text.len();
            if bytes > MAX_FILE_BYTES {
                return Err(conf.invalid(key, "the scheduler's keys to expand to at most 16 MiB in all"));
            }
            source.keys.insert(key.to_owned(), Setting { text, origin: conf.origin(key) });
        }
        let inline = full_key("mapping-rule-json");
        let file = full_key("mapping-rule-json-file");
        if source.text(&full_key("mapping-rule-format")) == Some("json")
            && source.text(&inline).is_none()
            && let Some((text, origin)) = conf.file_named_by(&file)?
        {
            source.keys.remove(&file);
            source.keys.insert(inline, Setting { text, origin });
        }
        Ok(source)
    }

    /// Makes a source that comes from no file. A key that does not start with `yarn.` or `heddle.` gets the prefix
    /// `yarn.scheduler.capacity.`.
    pub fn from_pairs(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl ToString)>) -> Self {
        let keys = pairs.into_iter().map(|(key, value)| {
            let key = key.as_ref();
            let is_whole = key.starts_with("yarn.") || key.starts_with("heddle.");
            let key = if is_whole { key.to_owned() } else { full_key(key) };
            (key, Setting { text: value.to_string(), origin: Origin::default() })
        });
        Self { keys: keys.collect(), kept_stopped: BTreeSet::new() }
    }

    /// These queues, with the cluster-wide keys, which belong in `yarn-site.xml`, taken from `site`.
    #[must_use]
    pub fn with_site_of(&self, site: &Self) -> Self {
        let queues = self.keys.iter().filter(|(key, _)| Self::is_queue_key(key));
        let others = site.keys.iter().filter(|(key, _)| !Self::is_queue_key(key));
        let keys = queues.chain(others).map(|(key, value)| (key.clone(), value.clone())).collect();
        Self { keys, kept_stopped: self.kept_stopped.clone() }
    }

    /// This source, with the [`ACCESS_KEYS`](Self::ACCESS_KEYS) of `other`.
    #[must_use]
    pub fn with_access_of(mut self, other: &Self) -> Self {
        for key in Self::ACCESS_KEYS {
            match other.keys.get(key) {
                Some(setting) => self.keys.insert(key.to_owned(), setting.clone()),
                None => self.keys.remove(key),
            };
        }
        self
    }

    /// Returns `None` unless the key is true or false.
    pub fn switch(&self, key: &str) -> Option<bool> {
        self.text(key)?.to_ascii_lowercase().parse().ok()
    }

    /// Whether the two have the same keys and values, wherever those were written.
    pub fn means_the_same(&self, other: &Self) -> bool {
        self.kept_stopped == other.kept_stopped && self.iter().eq(other.iter())
    }

    /// Whether the two differ at most in their cluster-wide keys.
    pub fn has_the_same_queues(&self, other: &Self) -> bool {
        let is_queue_key = |(key, _): &(&str, &str)| Self::is_queue_key(key);
        self.kept_stopped == other.kept_stopped
            && self.iter().filter(is_queue_key).eq(other.iter().filter(is_queue_key))
    }

    /// Whether the key belongs in `capacity-scheduler.xml`.
    pub fn is_queue_key(key: &str) -> bool {
        key.starts_with(QUEUE_PREFIX) || key.starts_with("yarn.scheduler.queue-placement-rules.")
    }

    /// An empty value removes the key.
    pub(super) fn set(&mut self, key: String, text: &str, origin: Origin) {
        if text.is_empty() {
            self.keys.remove(&key);
        } else {
            self.keys.insert(key, Setting { text: text.to_owned(), origin });
        }
    }

    /// Every key in order, with its untrimmed value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.under("")
    }

    /// The keys that start with `prefix`, each without it.
    pub(super) fn under<'a>(&'a self, prefix: &str) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let from = self.keys.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let prefix = prefix.to_owned();
        from.map_while(move |(key, value)| Some((key.strip_prefix(&prefix)?, value.text.as_str())))
    }

    /// Each label that a `QUEUE.accessible-node-labels.LABEL.*` key names, with that key less its prefix.
    pub(super) fn named_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.under(QUEUE_PREFIX).filter_map(|(key, _)| {
            Some((key.split_once(".accessible-node-labels.")?.1.split_once('.')?.0, key))
        })
    }

    /// As in a file, an empty value counts as not set, but a value of only blanks counts as set.
    pub(super) fn untrimmed(&self, key: &str) -> Option<&str> {
        self.keys.get(key).map(|value| value.text.as_str()).filter(|text| !text.is_empty())
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.untrimmed(key).map(str::trim).filter(|text| !text.is_empty())
    }

    /// Where `key` is set. For an absent key, the file in which the queues are.
    pub(super) fn origin(&self, key: &str) -> Origin {
        let queue_file = || {
            let (first, _) = self.under(QUEUE_PREFIX).next()?;
            let value =
                self.keys.get(&full_key("root.queues")).or_else(|| self.keys.get(&full_key(first)))?;
            Some(Origin { line: 0, ..value.origin.clone() })
        };
        self.keys.get(key).map(|value| value.origin.clone()).or_else(queue_file).unwrap_or_default()
    }

    pub(super) fn invalid(&self, key: &str, expected: &str) -> Problem {
        Problem::invalid(self.origin(key), key, self.untrimmed(key), expected)
    }

    /// With no queue keys at all, there is one queue, `root.default`, which has everything.
    pub(super) fn or_default_queue(&self) -> Self {
        let mut source = self.clone();
        if self.under(&full_key("root.")).next().is_none() {
            let default = Self::from_pairs([("root.queues", "default"), ("root.default.capacity", "100")]);
            source.keys.extend(default.keys);
        }
        source
    }
}

/// Puts `yarn.scheduler.capacity.` in front.
pub(super) fn full_key(key: &str) -> String {
    format!("{QUEUE_PREFIX}{key}")
}
