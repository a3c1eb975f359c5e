//! What the configuration and the agent's own environment say about containers' variables.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use config::{ConfigError, Configuration, DEFAULT_ENV_WHITELIST, ENV_WHITELIST};
use model::text::shown;

use super::java;
use super::users::Users;
use crate::system::programs::others_may_execute;

const ADMIN: &str = "yarn.nodemanager.admin-env";
const DEFAULTS: [(&str, &str); 2] = [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("MALLOC_ARENA_MAX", "4")];
pub(crate) const HOME: &str = "HOME";

pub(crate) type Variables = BTreeMap<String, OsString>;

#[derive(Clone)]
pub(crate) struct EnvironmentSettings {
    /// The agent's variables that every container gets.
    pub(crate) inherited: Variables,
    /// Absent if each container gets the home folder of its account.
    pub(crate) home: Option<OsString>,
    /// All of the agent's variables, which the admin's values may mention.
    pub(crate) agent: Variables,
    /// The values of `admin-env`, not yet expanded.
    pub(crate) admin: BTreeMap<String, String>,
}

impl EnvironmentSettings {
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
        let passed = conf.text(ENV_WHITELIST)?.unwrap_or_else(|| DEFAULT_ENV_WHITELIST.to_owned());
        for name in config::split_list(&passed) {
            if let Some(value) = agent.get(name) {
                inherited.insert(name.to_owned(), value.clone());
            }
        }
        let configured_home = conf.text("yarn.nodemanager.user-home-dir")?.map(OsString::from);
        let home = configured_home.or_else(|| agent.get(HOME).cloned());
        Ok(Self { inherited, home, agent, admin: admin_values(conf)? })
    }
}

/// The entries of the comma list, and the keys `admin-env.NAME`, which replace them.
fn admin_values(conf: &Configuration) -> Result<BTreeMap<String, String>, ConfigError> {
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
    Ok(values.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}
