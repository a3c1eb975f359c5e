//! Where Heddle keeps the user's own files.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// The folder in which Heddle keeps the user's own files.
pub fn state_home() -> Option<PathBuf> {
    let base = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(base.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("heddle"))
}

/// The folder of the local cluster, unless `heddle up --dir` names another.
pub fn default_folder() -> Result<PathBuf> {
    Ok(state_home().context("HOME is not set; set it, or name the cluster's folder")?.join("cluster"))
}
