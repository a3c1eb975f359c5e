//! Where the cluster's configuration folder is, and where Heddle keeps the user's own files.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The configuration folder that the user has named, and the flag or variable that names it.
pub fn named_folder(conf: Option<&Path>) -> Option<(&'static str, PathBuf)> {
    let from_variable = |name| Some((name, path_in(name)?));
    conf.map(|dir| ("--conf", dir.to_owned()))
        .or_else(|| from_variable("YARN_CONF_DIR"))
        .or_else(|| from_variable("HADOOP_CONF_DIR"))
}

/// The folder in which Heddle keeps the user's own files.
pub fn state_home() -> Option<PathBuf> {
    let base = path_in("XDG_STATE_HOME").filter(|path| path.is_absolute());
    Some(base.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("heddle"))
}

/// The folder of the local cluster, unless `heddle up --dir` names another.
pub fn default_folder() -> Result<PathBuf> {
    Ok(state_home().context("HOME is not set; set it, or name the cluster's folder")?.join("cluster"))
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}
