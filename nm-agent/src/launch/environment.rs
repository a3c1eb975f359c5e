//! A container's variables, which come from four sources.
//!
//! 1. Those that the agent passes on from its own environment, unless another source sets them.
//! 2. The application's.
//! 3. The node's own, such as `CONTAINER_ID`. They replace the application's.
//! 4. The admin's. As in Hadoop, each is added to the application's value of the same name, after a colon.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use config::{self, ConfigError, Configuration};
use model::records::NODE_VARIABLES;
use model::text::shown;

use super::java;
use super::script::{in_order_of_use, is_identifier, is_word};
use crate::public::others_may_execute;
use crate::users::Users;

const ADMIN: &str = "yarn.nodemanager.admin-env";
const PASSED_VARIABLES: &str = "JAVA_HOME,HADOOP_COMMON_HOME,HADOOP_HDFS_HOME,HADOOP_CONF_DIR,\
    CLASSPATH_PREPEND_DISTCACHE,HADOOP_YARN_HOME,HADOOP_HOME,PATH,LANG,TZ";
const DEFAULTS: [(&str, &str); 2] = [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("MALLOC_ARENA_MAX", "4")];
pub(super) const HOME: &str = "HOME";

pub(super) type Variables = BTreeMap<String, OsString>;

/// What the configuration says about containers' variables.
#[derive(Clone)]
pub(crate) struct Environment {
    pub(super) inherited: Variables,
    /// Absent if each container gets the home folder of its account.
    pub(super) home: Option<OsString>,
    /// All of the agent's variables, which the admin's values may mention.
    agent: Variables,
    /// Not yet expanded. Each comes after those that it mentions.
    admin: Vec<(String, String)>,
}

/// How the application's values will be read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    Literal,
    /// By bash, inside double quotes.
    Bash,
}

impl Environment {
    pub(crate) fn read(conf: &Configuration, users: &Users) -> Result<Self, ConfigError> {
        let mut inherited: Variables = DEFAULTS.map(|(name, value)| (name.to_owned(), value.into())).into();
        let mut agent = inherited.clone();
        agent.extend(env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value))));
        java::complete(&mut agent);
        if users.are_separate() {
            agent.remove(HOME);
            // A search that met a folder of root's would end in "permission denied" for any missing command.
            let is_open =
                |folder: &PathBuf| folder.is_absolute() && folder.ancestors().all(others_may_execute);
            if let Some(path) = agent.get_mut("PATH") {
                *path = env::join_paths(env::split_paths(path).filter(is_open)).unwrap_or_default();
            }
        }
        let passed =
            conf.text("yarn.nodemanager.env-whitelist")?.unwrap_or_else(|| PASSED_VARIABLES.to_owned());
        for name in config::split_list(&passed) {
            if let Some(value) = agent.get(name) {
                inherited.insert(name.to_owned(), value.clone());
            }
        }
        let configured_home = conf.text("yarn.nodemanager.user-home-dir")?.map(OsString::from);
        let home = configured_home.or_else(|| agent.get(HOME).cloned());
        Ok(Self { inherited, home, agent, admin: admin_values(conf)? })
    }

    pub(super) fn mentions_home(&self) -> bool {
        self.admin.iter().any(|(_, value)| value.contains("$HOME") || value.contains("${HOME}"))
    }

    /// The application's variables with the admin's added, and without those that the node sets itself.
    pub(super) fn merge(
        &self,
        mut given: Variables,
        own: &Variables,
        syntax: Syntax,
        log_dir: &str,
    ) -> Variables {
        given.retain(|name, _| !own.contains_key(name) && !NODE_VARIABLES.contains(&name.as_str()));
        for (name, text) in &self.admin {
            // The admin may choose the home folder, and no other of the node's values.
            if own.contains_key(name) && name != HOME {
                continue;
            }
            let look_up = |mentioned: &str| match given.get(mentioned) {
                Some(value) => Some(value.clone()),
                None => own.get(mentioned).or(self.agent.get(mentioned)).map(|value| syntax.quote(value)),
            };
            // `NAME=$NAME` passes one of the agent's variables on, so it sets none that the agent lacks.
            if text.strip_prefix('$') == Some(name) && look_up(name).is_none() {
                continue;
            }
            let added = substitute(&text.replace("<LOG_DIR>", log_dir), look_up);
            let value = given.entry(name.clone()).or_default();
            // An AM may hand its own variables on to its containers, and the admin's value is among them.
            if *value != added {
                if !value.is_empty() {
                    value.push(":");
                }
                value.push(added);
            }
        }
        given
    }
}

impl Syntax {
    fn quote(self, value: &OsStr) -> OsString {
        let mut quoted = Vec::new();
        for &byte in value.as_bytes() {
            if self == Self::Bash && b"$`\"\\".contains(&byte) {
                quoted.push(b'\\');
            }
            quoted.push(byte);
        }
        OsString::from_vec(quoted)
    }
}

/// The entries of the comma list, and the keys `admin-env.NAME`, which replace them.
fn admin_values(conf: &Configuration) -> Result<Vec<(String, String)>, ConfigError> {
    let mut values = BTreeMap::<&str, String>::new();
    let entries = conf.list(ADMIN)?;
    for entry in &entries {
        let Some((name, value)) = entry.split_once('=').filter(|(name, _)| !name.is_empty()) else {
            let entry = shown(entry);
            tracing::warn!(
                "`{entry}` in {ADMIN} is not NAME=VALUE, and is left out; set a value with commas in {ADMIN}.NAME"
            );
            continue;
        };
        let joined =
            values.get(name).map_or_else(|| value.to_owned(), |earlier| format!("{earlier}:{value}"));
        values.insert(name, joined);
    }
    let prefix = format!("{ADMIN}.");
    for (key, _) in conf.iter() {
        let Some(name) = key.strip_prefix(&prefix) else { continue };
        if name.is_empty() || name.contains('=') {
            return Err(conf.invalid(key, "a key that ends in the name of a variable"));
        }
        values.insert(name, conf.untrimmed(key)?.unwrap_or_default());
    }
    for value in values.values_mut() {
        *value = value.replace("<CPS>", ":").replace("{{", "$").replace("}}", "");
    }
    Ok(in_order_of_use(&values).into_iter().map(|name| (name.to_owned(), values[name].clone())).collect())
}

/// Replaces each `$NAME` and `${NAME}`. A name that has no value stands for nothing.
fn substitute(text: &str, look_up: impl Fn(&str) -> Option<OsString>) -> OsString {
    let mut pieces = text.split('$');
    let mut result = OsString::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let braced = piece.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (name, rest) =
            braced.unwrap_or_else(|| piece.split_at(piece.find(|c| !is_word(c)).unwrap_or(piece.len())));
        if is_identifier(name) {
            result.push(look_up(name).unwrap_or_default());
            result.push(rest);
        } else {
            result.push("$");
            result.push(piece);
        }
    }
    result
}
