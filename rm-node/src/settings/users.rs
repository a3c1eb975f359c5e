//! The keys that say who the admins are, and which groups users have.

use std::sync::Arc;

use config::{ConfigError, Configuration, split_list};
use rm_core::records::{AccessFiles, Reading, StaticGroups};

pub(crate) const ADMIN_ACL: &str = "yarn.admin.acl";
pub(crate) const STATIC_MAPPING: &str = "hadoop.user.group.static.mapping.overrides";

/// Reads the admins and the static groups. The host lists are in files of their own, and are left empty here.
pub(crate) fn read_access_files(conf: &Configuration) -> Result<AccessFiles, ConfigError> {
    let admins = Arc::new(read_admins(conf)?);
    let groups = Arc::new(read_static_groups(conf)?);
    Ok(AccessFiles { admins, groups, hosts: Reading::default() })
}

pub(crate) fn read_admins(conf: &Configuration) -> Result<String, ConfigError> {
    Ok(conf.untrimmed(ADMIN_ACL)?.unwrap_or_else(|| "*".to_owned()))
}

pub(crate) fn read_static_groups(conf: &Configuration) -> Result<StaticGroups, ConfigError> {
    let mut fixed = StaticGroups::new();
    for entry in
        conf.text(STATIC_MAPPING)?.unwrap_or_default().split(';').filter(|entry| !entry.trim().is_empty())
    {
        let (user, groups) = entry.split_once('=').unwrap_or((entry, ""));
        if user.trim().is_empty() || groups.contains('=') {
            return Err(conf.invalid(STATIC_MAPPING, "entries such as alice=staff,dev;bob=staff"));
        }
        fixed.insert(user.trim().to_owned(), split_list(groups).map(str::to_owned).collect());
    }
    Ok(fixed)
}
