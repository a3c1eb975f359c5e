//! The access rules that each RM has for itself.

use config::{ConfigError, Configuration};

use super::groups::Groups;

/// The part of the rules that each RM has for itself. The rest is replicated.
pub(crate) struct AccessRules {
    pub(crate) own_user: String,
    pub(crate) has_public_metrics: bool,
    pub(crate) groups: Groups,
}

impl AccessRules {
    pub(crate) fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        Ok(Self {
            own_user: Self::own_user(),
            has_public_metrics: conf.flag("heddle.security.public-metrics", false)?,
            groups: Groups::read(conf)?,
        })
    }

    /// The user who runs this RM, and is always an admin.
    pub(crate) fn own_user() -> String {
        config::account::own_name()
    }
}
