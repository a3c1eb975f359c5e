//! The resource managers that a configuration names, and their addresses.

use std::net::Ipv6Addr;

use model::records::Manager;

use super::{ConfigError, Configuration, Scheme};

/// The default host is loopback. Hadoop's default is every interface.
pub(super) const DEFAULT_HOST: &str = "127.0.0.1";
const HOSTNAME: &str = "yarn.resourcemanager.hostname";
const CLIENT_ADDRESS: &str = "yarn.resourcemanager.address";
const IDS: &str = "yarn.resourcemanager.ha.rm-ids";

/// Lists the managers in `rm-ids` if high availability is on. Otherwise there is a single manager, `rm1`.
pub fn managers(conf: &Configuration) -> Result<Vec<Manager>, ConfigError> {
    if !conf.flag("yarn.resourcemanager.ha.enabled", false)? {
        return Ok(vec![manager(conf, "rm1", "")?]);
    }
    let ids = conf.list(IDS)?;
    let is_repeated = |(index, id): (usize, &String)| ids[..index].contains(id);
    if ids.is_empty() || ids.len() > 64 || ids.iter().enumerate().any(is_repeated) {
        return Err(conf.invalid(IDS, "one different id for each resource manager, such as rm1,rm2,rm3"));
    }
    ids.iter().map(|id| manager(conf, id, &format!(".{id}"))).collect()
}

fn manager(conf: &Configuration, id: &str, suffix: &str) -> Result<Manager, ConfigError> {
    let hostname = format!("{HOSTNAME}{suffix}");
    let host = match (endpoint(conf, &hostname)?, endpoint(conf, &format!("{CLIENT_ADDRESS}{suffix}"))?) {
        (Some((_, Some(_))), _) => return Err(conf.invalid(&hostname, "a host with no port")),
        (Some((host, _)), _) | (None, Some((host, _))) => host,
        (None, None) if suffix.is_empty() => DEFAULT_HOST.to_owned(),
        (None, None) => return Err(conf.invalid(&hostname, &format!("a host, since {IDS} lists {id}"))),
    };
    let address = |key: &str, default_port: u16| {
        let (host, port) = endpoint(conf, &format!("{key}{suffix}"))?.unwrap_or((host.clone(), None));
        Ok(format!("{host}:{}", port.unwrap_or(default_port)))
    };
    let plain = "yarn.resourcemanager.webapp.address";
    let https = "yarn.resourcemanager.webapp.https.address";
    let is_set = |key: &str| conf.contains(&format!("{key}{suffix}"));
    let web = match Scheme::read(conf)? {
        Scheme::Https if is_set(https) || !is_set(plain) => address(https, 8090)?,
        Scheme::Http | Scheme::Https => address(plain, 8088)?,
    };
    Ok(Manager {
        id: id.to_owned(),
        client: address(CLIENT_ADDRESS, 8032)?,
        scheduler: address("yarn.resourcemanager.scheduler.address", 8030)?,
        admin: address("yarn.resourcemanager.admin.address", 8033)?,
        tracker: address("yarn.resourcemanager.resource-tracker.address", 8031)?,
        web,
        peer: address("heddle.rm.peer.address", 8034)?,
    })
}

/// The host that `key` names, and its port if it has one.
fn endpoint(conf: &Configuration, key: &str) -> Result<Option<(String, Option<u16>)>, ConfigError> {
    let Some(text) = conf.text(key)? else { return Ok(None) };
    let invalid = || conf.invalid(key, "HOST or HOST:PORT, with a port up to 65535");
    // Hadoop also takes an address in the form of a URL.
    let text = text.split_once("://").map_or(&*text, |(_, address)| address.trim_end_matches('/'));
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().map_err(|_| invalid())?)),
        None => (text, None),
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(inside) => inside.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)),
    };
    if is_host { Ok(Some((host.to_owned(), port))) } else { Err(invalid()) }
}
