//! The hosts that `heddle init` is given, and the addresses and settings that follow from them.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use hadoop::security::{RESERVED_DOMAIN, host_of};
use model::records::Manager;

use crate::deploy::conf::Files;

/// The ports for clients, masters, admins, nodes, the web and the other managers. All but the last are YARN's defaults.
const DEFAULT_PORTS: [u16; 6] = [8032, 8030, 8033, 8031, 8088, 8034];
/// The same six ports for a manager that is given as `HOST:PORT`, as offsets from that port.
const PORT_OFFSETS: [u16; 6] = [0, 0, 0, 1, 2, 3];
/// When managers share a host, each one's ports are this much higher than those of the one before.
const PORT_STEP: u16 = 100;
const MAX_MANAGERS: usize = 9;

/// Returns a host name in lower case, or an IP address in the form that a URL uses.
pub(super) fn parse_host(text: &str) -> Result<String, String> {
    let text = text.trim().to_ascii_lowercase();
    let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(&text);
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
            && !(label.starts_with('-') || label.ends_with('-'))
    };
    let ends_in_number = text.rsplit('.').next().is_some_and(|last| last.chars().all(|c| c.is_ascii_digit()));
    match bare.parse::<IpAddr>() {
        Ok(address) if address.is_unspecified() || address.is_multicast() => {
            Err("expected the address by which the other hosts reach this one".to_owned())
        }
        Ok(IpAddr::V4(address)) => Ok(address.to_string()),
        Ok(IpAddr::V6(address)) => Ok(format!("[{address}]")),
        Err(_) if text.ends_with(RESERVED_DOMAIN) => {
            Err(format!("names in {RESERVED_DOMAIN} are Heddle's own"))
        }
        Err(_) if text.len() < 240 && text.split('.').all(is_label) && !ends_in_number => Ok(text),
        Err(_) => Err("expected a host's name or IP address, such as rm1.example.org or 10.0.0.1".to_owned()),
    }
}

/// Where a manager is to run.
#[derive(Clone, Debug)]
pub(super) struct ManagerHost {
    host: String,
    first_port: Option<u16>,
}

pub(super) fn parse_manager_host(text: &str) -> Result<ManagerHost, String> {
    match (parse_host(text), text.rsplit_once(':')) {
        (Err(_), Some((host, port))) if !text.contains('/') => {
            let port = port.trim().parse().ok().filter(|port| (1..=u16::MAX - 3).contains(port));
            let port = port.ok_or("expected HOST, or HOST:PORT with the first of four ports in a row")?;
            Ok(ManagerHost { host: parse_host(host)?, first_port: Some(port) })
        }
        (host, _) => Ok(ManagerHost { host: host?, first_port: None }),
    }
}

/// Adds a manager whose addresses clash with no other's.
pub(super) fn add_manager(
    managers: &mut Vec<Manager>,
    id: String,
    ManagerHost { host, first_port }: &ManagerHost,
) -> Result<()> {
    ensure!(managers.len() < MAX_MANAGERS, "a cluster has at most {MAX_MANAGERS} resource managers");
    ensure!(
        managers.iter().all(|other| is_loopback(host_of(&other.peer)) == is_loopback(host)),
        "other hosts cannot reach a loopback address; give loopback for every resource manager or for none"
    );
    let choices: Vec<[u16; 6]> = match first_port {
        Some(first) => vec![PORT_OFFSETS.map(|offset| first + offset)],
        None => {
            (0..MAX_MANAGERS as u16).map(|step| DEFAULT_PORTS.map(|port| port + step * PORT_STEP)).collect()
        }
    };
    // `localhost` and 127.0.0.1 are one address. Two different loopback addresses can use the same ports.
    let normalized = |address: &str| address.replace("localhost:", "127.0.0.1:");
    let taken: Vec<_> = (managers.iter())
        .flat_map(|it| [&it.client, &it.scheduler, &it.admin, &it.tracker, &it.web, &it.peer])
        .map(|address| normalized(address))
        .collect();
    let [client, scheduler, admin, tracker, web, peer] = (choices.into_iter())
        .map(|ports| ports.map(|port| format!("{host}:{port}")))
        .find(|addresses| addresses.iter().all(|address| !taken.contains(&normalized(address))))
        .with_context(|| {
            format!("the ports of {id} on {host} are another manager's; HOST:PORT takes four in a row")
        })?;
    managers.push(Manager { id, client, scheduler, admin, tracker, web, peer });
    Ok(())
}

fn address_in(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || address_in(host).is_some_and(|address| address.is_loopback())
}

pub(super) fn is_one_machine(managers: &[Manager]) -> bool {
    managers.iter().all(|manager| is_loopback(host_of(&manager.peer)))
}

/// Whether a manager is given by name. A host often resolves its own name to loopback, so such a manager must listen
/// on all of its addresses.
pub(super) fn has_named_host(managers: &[Manager]) -> bool {
    !is_one_machine(managers) && managers.iter().any(|manager| address_in(host_of(&manager.peer)).is_none())
}

/// The keys that say where agents listen. The ports are fixed, so that a firewall can allow them, unless the agents
/// share one machine.
pub(super) fn node_addresses(managers: &[Manager]) -> Vec<(String, String)> {
    let (host, [rpc, web]) = match managers.iter().any(|manager| manager.peer.starts_with('[')) {
        _ if is_one_machine(managers) => ("127.0.0.1", [0, 0]),
        true => ("[::]", [8041, 8042]),
        false => ("0.0.0.0", [8041, 8042]),
    };
    let on = |port: u16| format!("${{yarn.nodemanager.hostname}}:{port}");
    [("hostname", host.to_owned()), ("address", on(rpc)), ("webapp.address", on(web))]
        .map(|(key, value)| (format!("yarn.nodemanager.{key}"), value))
        .into()
}

/// Nodes on loopback addresses share one machine, so each listens on its own address and has its own folders.
pub(super) fn files_of_node(files: &Files, host: &str) -> Result<Files> {
    const HOSTNAME: &str = "yarn.nodemanager.hostname";
    let conf = files.merged();
    let mut files = files.clone();
    if !is_loopback(host) || conf.text(HOSTNAME)?.as_deref() == Some(host) {
        return Ok(files);
    }
    files.set(HOSTNAME, &parse_host(host).map_err(anyhow::Error::msg)?);
    for key in ["yarn.nodemanager.local-dirs", "yarn.nodemanager.log-dirs", "yarn.nodemanager.recovery.dir"] {
        let own = |folder: &String| format!("{}-{}", folder.trim_end_matches('/'), host.replace(':', "_"));
        files.set(key, &conf.list(key)?.iter().map(own).collect::<Vec<_>>().join(","));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peers(list: &str) -> Result<Vec<String>, String> {
        let mut managers = Vec::new();
        for text in list.split(',') {
            add_manager(&mut managers, "rm".to_owned(), &parse_manager_host(text)?)
                .map_err(|error| error.to_string())?;
        }
        Ok(managers.into_iter().map(|manager| manager.peer).collect())
    }

    #[test]
    fn managers_on_one_host_get_ports_of_their_own() {
        assert_eq!(peers("A.example, b,a.example").unwrap(), ["a.example:8034", "b:8034", "a.example:8134"]);
        assert_eq!(
            peers("localhost,127.0.0.1,127.0.0.2").unwrap()[1..],
            ["127.0.0.1:8134", "127.0.0.2:8034"]
        );
        assert_eq!(peers("fd00::1,[fd00::1]:9000").unwrap(), ["[fd00::1]:8034", "[fd00::1]:9003"]);
    }

    #[test]
    fn hosts_that_cannot_work_are_refused() {
        let lists = "a b|a,,b|0.0.0.0|10.0.0.256|-a|../a|http://a|a:0|a:65535|a:x|rm.heddle.invalid|*.example|\
                     a,localhost|a:9000,a:9003|a,a,a,a,a,a,a,a,a,a";
        for list in lists.split('|') {
            assert!(peers(list).is_err(), "{list}");
        }
    }
}
