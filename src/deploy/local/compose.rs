//! Puts a local cluster's configuration files together: a base, the generated keys, and then `--set`.

use std::path::PathBuf;

use anyhow::Result;
use config::YARN_SITE;
use hadoop::security;

use super::folder::{Folder, Plan};
use crate::deploy::conf::{
    CONTAINER_VARIABLES, Files, Import, Purpose, SPARK_ON_LOOPBACK, generated, split_setting,
};

const ALLOWED_USERS: &str = "heddle.nm.users.allowed";

/// Without `imported`, a cluster that already has files keeps them, with any edits that the user has made.
pub(super) fn compose(
    folder: &Folder,
    plan: &Plan,
    imported: Option<Import>,
    new_settings: &[(String, String)],
) -> Result<Files> {
    let conf = PathBuf::from(folder.conf());
    let mut files = if imported.is_none() && conf.join(YARN_SITE).exists() {
        let mut files = Files::read(&conf)?;
        files.set_all(new_settings.iter().cloned());
        files
    } else {
        new_files(plan, imported)?
    };
    // These are set on every start, so that a folder that was moved or copied uses its own data.
    files.set(generated::DATA_DIR, &folder.managers());
    if plan.is_secure {
        files.set(security::SECRETS_DIR, &folder.secrets());
    }
    Ok(files)
}

fn new_files(plan: &Plan, imported: Option<Import>) -> Result<Files> {
    let purpose = Purpose::Trial { is_secure: plan.is_secure };
    let mut files = match imported {
        Some(import) => import.adapt(purpose, &Vec::from_iter(plan.settings.clone()))?,
        None if plan.is_secure => {
            Files::of([generated::local_defaults(plan.nodes), generated::security()].concat())
        }
        None => Files::of(generated::local_defaults(plan.nodes)),
    };
    files.set_all(generated::addresses(&plan.manager_list(), plan.is_secure));
    files.set_all(generated::client_settings());
    let variables = [files.merged().list(CONTAINER_VARIABLES)?, vec![SPARK_ON_LOOPBACK.to_owned()]];
    files.set(CONTAINER_VARIABLES, &variables.concat().join(","));
    if plan.is_secure {
        files.withhold_secrets();
        // The user who starts the cluster may run containers, even if that user is root.
        let allowed = [files.merged().list(ALLOWED_USERS)?, vec![config::account::own_name()]];
        files.set(ALLOWED_USERS, &allowed.concat().join(","));
    }
    files.set_all(plan.settings.clone());
    Ok(files)
}

/// Reads a `--set` of `heddle up`.
pub(crate) fn parse_setting(text: &str) -> Result<(String, String), String> {
    let (key, value) = split_setting(text)?;
    if generated::is_fixed(&key) {
        return Err(format!("{key} follows from --dir, --rms, --nodes and --secure, and cannot be set"));
    }
    Ok((key, value))
}
