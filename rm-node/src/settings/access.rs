//! The access rules that each RM has for itself.

use std::net::{Ipv4Addr, SocketAddr};

use config::{ConfigError, Configuration};
use hadoop::rpc::Caller;

use super::groups::Groups;

/// The access rules that come from this RM's own host and files. The other access rules are replicated.
pub(crate) struct AccessRules {
    /// The user who runs this RM, and is always an admin.
    pub(crate) own_user: String,
    pub(crate) has_public_metrics: bool,
    pub(crate) groups: Groups,
}

impl AccessRules {
    pub(crate) fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        Ok(Self {
            own_user: config::account::own_name(),
            has_public_metrics: conf.flag("heddle.security.public-metrics", false)?,
            groups: Groups::read(conf)?,
        })
    }

    /// The caller for what this RM does of its own accord.
    pub(crate) fn own_caller() -> Caller {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        Caller { user: config::account::own_name(), claim: None, key_id: None, address }
    }
}
