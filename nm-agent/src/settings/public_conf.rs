//! The configuration file that every container may read. The agent's own configuration folder may hold secrets.

use config::{ConfigError, Configuration};
use model::records::Manager;

/// What an AM reads, besides the RMs' addresses.
const KEYS: [&str; 5] = [
    "hadoop.rpc.protection",
    "hadoop.security.token.service.use_ip",
    "heddle.security.enabled",
    "yarn.am.liveness-monitor.expiry-interval-ms",
    "yarn.scheduler.minimum-allocation-mb",
];

#[derive(Clone)]
pub(crate) struct PublicConf {
    keys: Configuration,
}

impl PublicConf {
    pub(crate) fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        let mut keys = Configuration::default();
        for key in KEYS {
            keys.set(key, &conf.text(key)?.unwrap_or_default());
        }
        Ok(Self { keys })
    }

    pub(crate) fn to_xml(&self, managers: &[&Manager]) -> String {
        let mut conf = self.keys.clone();
        let mut set = |name: &str, value: &str| conf.set(&format!("yarn.resourcemanager.{name}"), value);
        set("ha.enabled", "true");
        set("ha.rm-ids", &managers.iter().map(|manager| &*manager.id).collect::<Vec<_>>().join(","));
        for Manager { id, client, scheduler, admin, web, .. } in managers {
            set(&format!("address.{id}"), client);
            set(&format!("scheduler.address.{id}"), scheduler);
            set(&format!("admin.address.{id}"), admin);
            set(&format!("webapp.address.{id}"), web);
        }
        conf.to_xml()
    }
}
