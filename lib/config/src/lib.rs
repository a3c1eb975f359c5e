//! Hadoop's configuration files: layers of keys, each of which remembers where it was set.

pub mod account;
mod attributes;
mod deprecated;
mod error;
mod file;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod keys;
mod managers;
mod markup;
mod number;
mod paths;
mod resources;
mod scheme;
pub mod script;
mod spelling;
#[cfg(test)]
mod tests;
pub mod tree;
mod variables;
mod xml;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use attributes::node_attributes;
pub use deprecated::present_name;
pub use error::{ConfigError, Origin};
pub use file::{MAX_FILE_BYTES, read_data, read_text};
pub use keys::{IneffectiveKey, QUEUE_PREFIX, ineffective_keys, key_matches};
pub use managers::managers;
pub use markup::markup_warnings;
pub use number::Number;
pub use paths::{local_path, named_folder};
pub use resources::{amount, resource_types, resource_types_from};
pub use scheme::{HTTP_POLICY, Scheme};
use serde::{Deserialize, Serialize};
pub use spelling::{MAX_EDIT_DISTANCE, nearest};
pub use xml::escape as escape_xml;

/// The files of a configuration folder, lowest layer first. The queue file lies above them all.
pub const SITE_FILES: [&str; 4] = ["core-site.xml", YARN_SITE, "resource-types.xml", "node-resources.xml"];
pub const YARN_SITE: &str = "yarn-site.xml";
pub const QUEUE_FILE: &str = "capacity-scheduler.xml";

pub const ENV_WHITELIST: &str = "yarn.nodemanager.env-whitelist";
/// Hadoop's default. A file that adds a variable to the list must repeat these.
pub const DEFAULT_ENV_WHITELIST: &str = "JAVA_HOME,HADOOP_COMMON_HOME,HADOOP_HDFS_HOME,HADOOP_CONF_DIR,\
    CLASSPATH_PREPEND_DISTCACHE,HADOOP_YARN_HOME,HADOOP_HOME,PATH,LANG,TZ";

/// One key space, built from layers. The last definition of a key wins unless an earlier one is final.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Configuration {
    values: BTreeMap<String, (String, Origin)>,
    finals: BTreeSet<String>,
}

/// Whether nothing is at the path. A broken link, or a file that cannot be examined, does not count
/// as absent: it may hold access rules, so loading it must fail.
fn is_absent(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}

impl Configuration {
    /// Reads the [`SITE_FILES`] of a folder. Only `yarn-site.xml` has to be there.
    pub fn load_dir(dir: &Path) -> Result<Self, ConfigError> {
        if !dir.join(YARN_SITE).exists() {
            let what = if dir.is_dir() { "this folder has no yarn-site.xml" } else { "no such folder" };
            let advice =
                "name a Hadoop configuration folder, such as the `conf` folder that `heddle up` writes";
            return Err(ConfigError::new(Origin::file(dir), format!("{what}; {advice}")));
        }
        let mut conf = Self::default();
        for path in SITE_FILES.iter().map(|name| dir.join(name)).filter(|path| !is_absent(path)) {
            conf.load_file(&path)?;
        }
        Ok(conf)
    }

    /// Reads a folder and then its queues: from `file`, else from its `capacity-scheduler.xml`, if it has one.
    pub fn load_queues(dir: &Path, file: Option<&Path>) -> Result<Self, ConfigError> {
        let mut conf = Self::load_dir(dir)?;
        let usual = dir.join(QUEUE_FILE);
        if let Some(file) = file.or((!is_absent(&usual)).then_some(&usual)) {
            conf.load_queue_file(file)?;
        }
        Ok(conf)
    }

    /// Adds a file of queues as the top layer, and returns that layer.
    pub fn load_queue_file(&mut self, path: &Path) -> Result<Self, ConfigError> {
        let mut layer = Self::default();
        layer.load_file(path)?;
        // A configuration with no queue keys means one default queue. Naming the wrong file by
        // mistake must not replace the queues with that.
        let root = format!("{QUEUE_PREFIX}root.");
        if !self.iter().chain(layer.iter()).any(|(key, _)| key.starts_with(&root)) {
            let expected = "the names of root's children, such as `default`. This file describes no queues: \
                            name a capacity-scheduler.xml, or convert a fair-scheduler.xml with `yarn fs2cs`";
            return Err(ConfigError::invalid(Origin::file(path), &format!("{root}queues"), None, expected));
        }
        self.overlay(&layer);
        Ok(layer)
    }

    /// Adds one layer. A refused file changes nothing.
    pub fn load_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        for property in xml::properties(path)? {
            if self.finals.contains(&property.name) {
                continue;
            }
            if property.is_final {
                self.finals.insert(property.name.clone());
            }
            if !property.value.is_empty() {
                self.values.insert(property.name, (property.value, property.origin));
            }
        }
        Ok(())
    }

    /// Adds a layer that was read on its own.
    pub fn overlay(&mut self, layer: &Self) {
        let open = layer.values.iter().filter(|(key, _)| !self.finals.contains(*key));
        self.values.extend(open.map(|(key, value)| (key.clone(), value.clone())));
        self.finals.extend(layer.finals.iter().cloned());
    }

    /// Sets a key, even a final one. An empty value unsets the key, because a file cannot hold an
    /// empty value either.
    pub fn set(&mut self, key: &str, value: &str) {
        if value.is_empty() {
            self.remove(key);
        } else {
            self.values.insert(present_name(key.trim()).to_owned(), (value.to_owned(), Origin::default()));
        }
    }

    pub fn remove(&mut self, key: &str) {
        let key = present_name(key.trim());
        self.values.remove(key);
        self.finals.remove(key);
    }

    /// Every key in order, with its value as it was written.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(key, (value, _))| (key.as_str(), value.as_str()))
    }

    pub fn contains(&self, key: &str) -> bool {
        self.values.contains_key(present_name(key))
    }

    /// Where the winning definition of `key` is.
    pub fn origin(&self, key: &str) -> Origin {
        self.values.get(present_name(key)).map(|(_, origin)| origin.clone()).unwrap_or_default()
    }

    fn written(&self, key: &str) -> Option<&str> {
        self.values.get(present_name(key)).map(|(value, _)| value.as_str())
    }

    /// The value with variables expanded and blanks kept. In an ACL, blanks have a meaning.
    pub fn untrimmed(&self, key: &str) -> Result<Option<String>, ConfigError> {
        let expand = |value| variables::expand(self, value).map_err(|expected| self.invalid(key, expected));
        self.written(key).map(expand).transpose()
    }

    /// The value, expanded and trimmed. A blank value counts as absent.
    pub fn text(&self, key: &str) -> Result<Option<String>, ConfigError> {
        Ok(self.untrimmed(key)?.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty()))
    }

    pub fn number<T: Number>(&self, key: &str, default: T) -> Result<T, ConfigError> {
        let Some(text) = self.text(key)? else { return Ok(default) };
        T::read(&text).ok_or_else(|| self.invalid(key, &T::expected()))
    }

    pub fn millis(&self, key: &str, default_ms: u64) -> Result<Duration, ConfigError> {
        let Some(text) = self.text(key)? else { return Ok(Duration::from_millis(default_ms)) };
        let millis = u64::read(&text).filter(|&millis| i64::try_from(millis).is_ok());
        let expected = "a whole number of milliseconds, 0 or more, with no unit";
        millis.map(Duration::from_millis).ok_or_else(|| self.invalid(key, expected))
    }

    /// As in Hadoop, any value other than `true` or `false` gives the default. Heddle also logs a warning.
    pub fn flag(&self, key: &str, default: bool) -> Result<bool, ConfigError> {
        let Some(text) = self.text(key)? else { return Ok(default) };
        Ok(text.to_ascii_lowercase().parse().unwrap_or_else(|_| {
            tracing::warn!("{}, so it counts as {default}", self.invalid(key, "true or false"));
            default
        }))
    }

    /// Reads a flag that is off by default and decides who gets in. A mistyped value is an error, because counting
    /// it as the default could leave a cluster open.
    pub fn access_flag(&self, key: &str) -> Result<bool, ConfigError> {
        let Some(text) = self.text(key)? else { return Ok(false) };
        text.to_ascii_lowercase().parse().map_err(|_| self.invalid(key, "true or false"))
    }

    pub fn list(&self, key: &str) -> Result<Vec<String>, ConfigError> {
        Ok(split_list(&self.text(key)?.unwrap_or_default()).map(str::to_owned).collect())
    }

    /// The file that `key` names. A relative path starts at the file that sets the key.
    pub fn path(&self, key: &str) -> Result<Option<PathBuf>, ConfigError> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        let expected = "the path of a local file, with no variable that is unknown here";
        let path = local_path(&text).ok_or_else(|| self.invalid(key, expected))?;
        let origin = self.origin(key);
        Ok(Some(Path::new(&*origin.file).parent().unwrap_or(Path::new("")).join(path)))
    }

    /// The text of the file at the [`path`](Self::path) of `key`.
    pub fn file_named_by(&self, key: &str) -> Result<Option<(String, Origin)>, ConfigError> {
        let Some(path) = self.path(key)? else { return Ok(None) };
        if !path.is_file() {
            return Err(self.invalid(key, "the path of a file that exists"));
        }
        Ok(Some((file::read_text(&path)?, Origin::file(&path))))
    }

    /// An error that reads "FILE:LINE: KEY is `VALUE`; expected ...".
    pub fn invalid(&self, key: &str, expected: &str) -> ConfigError {
        ConfigError::invalid(self.origin(key), key, self.written(key), expected)
    }

    /// Writes one XML file that loads as this configuration. Variables are left unexpanded.
    pub fn to_xml(&self) -> String {
        let mut text = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<configuration>\n");
        for (key, value) in self.iter() {
            let end = if self.finals.contains(key) { "<final>true</final>" } else { "" };
            let key = xml::escape(key);
            let value = xml::escape(value);
            let _ = writeln!(text, "  <property><name>{key}</name><value>{value}</value>{end}</property>");
        }
        text + "</configuration>\n"
    }
}

/// The trimmed entries of a comma list, without the empty ones. A line break separates entries too.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty())
}
