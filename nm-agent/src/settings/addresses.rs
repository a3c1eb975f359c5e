//! Where the agent listens, and the name by which the cluster knows its host.

use std::cell::LazyCell;
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
use std::{fs, io};

use config::{ConfigError, Configuration, Scheme};
use dns_lookup::{AddrInfoHints, getaddrinfo, lookup_addr, lookup_host};
use hadoop::security::{HOST_FILE, Security, host_of, on_host};
use model::records::Manager;

use crate::system::folders::Folders;

pub(crate) const ADDRESS: &str = "yarn.nodemanager.address";
pub(crate) const WEB_ADDRESS: &str = "yarn.nodemanager.webapp.address";
const HTTPS_ADDRESS: &str = "yarn.nodemanager.webapp.https.address";
const HOSTNAME: &str = "yarn.nodemanager.hostname";
const NAMED_BY_ADDRESS: &str = "heddle.nm.named-by-address";
/// A file in the state folder. Its first line is the kernel's name for the machine, and its second is the host name in
/// the node's id.
pub(crate) const NAME_FILE: &str = "host-name";

/// Both are `host:port`.
#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) bound: String,
    /// The address that others are told. It differs from `bound` when the agent listens on every interface.
    pub(crate) public: String,
}

/// The addresses of the RPC port and of the web port.
pub(crate) fn read(
    conf: &Configuration,
    security: &Security,
    managers: &[Manager],
    folders: &Folders,
) -> Result<[Address; 2], ConfigError> {
    let by_address = conf.flag(NAMED_BY_ADDRESS, false)?;
    let own = LazyCell::new(|| {
        let name = || if by_address { None } else { own_name(managers, folders) };
        certified_host(security).or_else(name).or_else(|| routed_host(managers))
    });
    let host = conf.text(HOSTNAME)?.unwrap_or_else(|| "127.0.0.1".to_owned());
    let bind_host = conf.text("yarn.nodemanager.bind-host")?;
    let address = |given: Option<String>, default_port: u16| {
        let given = given.unwrap_or_else(|| on_host(Some(&host), &format!(":{default_port}")));
        let is_any = address_in(host_of(&given)).is_some_and(|address| address.is_unspecified());
        let unknown =
            || conf.invalid(HOSTNAME, "this host's name, since it has no route to a resource manager");
        let own = (is_any && !security.is_local()).then(|| (*own).clone().ok_or_else(unknown));
        let public = on_host(own.transpose()?.as_deref(), &given);
        Ok::<_, ConfigError>(Address { bound: on_host(bind_host.as_deref(), &given), public })
    };
    let web = match Scheme::read(conf)? {
        Scheme::Http => address(conf.text(WEB_ADDRESS)?, 8042),
        Scheme::Https => address(conf.text(HTTPS_ADDRESS)?.or(conf.text(WEB_ADDRESS)?), 8044),
    };
    Ok([address(conf.text(ADDRESS)?, 0)?, web?])
}

/// Stores the node's name, so that the next start gives it the same id even if the name service is down or answers
/// differently.
pub(crate) fn remember(folders: &Folders, host: &str) -> io::Result<()> {
    let path = folders.state.join(NAME_FILE);
    let text = format!("{}\n{host}\n", kernel_name());
    match address_in(host) {
        Some(_) if path.exists() => fs::remove_file(path),
        Some(_) => Ok(()),
        None if fs::read_to_string(&path).is_ok_and(|old| old == text) => Ok(()),
        None => durable::replace_in_own_folder(&path, 0o600, text.as_bytes()).map(drop),
    }
}

fn certified_host(security: &Security) -> Option<String> {
    let host = fs::read_to_string(security.secrets()?.path(HOST_FILE)).ok()?;
    Some(host.trim().to_owned())
}

/// The host's name. A node that has run before keeps its name, or keeps its address if it had no name. A machine that
/// has been renamed, such as a clone of another, looks its name up again.
fn own_name(managers: &[Manager], folders: &Folders) -> Option<String> {
    let Ok(stored) = fs::read_to_string(folders.state.join(NAME_FILE)) else {
        return if folders.journal().exists() { None } else { canonical_name(managers) };
    };
    match stored.lines().collect::<Vec<_>>()[..] {
        [machine, name] if machine == kernel_name() => Some(name.to_owned()),
        _ => canonical_name(managers),
    }
}

fn kernel_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The name that Hadoop's daemons on this host go by, or else that of the address which reaches the managers.
fn canonical_name(managers: &[Manager]) -> Option<String> {
    let manager_addresses: Vec<_> = managers.iter().map(|it| address_in(host_of(&it.tracker))).collect();
    if manager_addresses.iter().all(|address| address.is_some_and(|address| address.is_loopback())) {
        return None;
    }
    let hints = AddrInfoHints { flags: libc::AI_CANONNAME, ..AddrInfoHints::default() };
    let entries = getaddrinfo(Some(&kernel_name()), None, Some(hints));
    let entries: Vec<_> = entries.into_iter().flatten().flatten().collect();
    let own = entries.first().and_then(|entry| usable_name(entry.canonname.as_deref()?));
    if own.is_some() && entries.iter().any(|entry| !entry.sockaddr.ip().is_loopback()) {
        return own;
    }
    // Debian resolves a host's own name to loopback, which does not show whether other hosts know the name. They
    // probably do if the managers are configured by name.
    let by_route = source_address(managers).and_then(confirmed_name);
    by_route.or(own.filter(|_| manager_addresses.contains(&None)))
}

/// The name of one of this host's addresses, if that name leads back to this host.
fn confirmed_name(address: IpAddr) -> Option<String> {
    let name = usable_name(&lookup_addr(&address).ok()?)?;
    let leads_back = lookup_host(&name).ok()?.any(|found| found == address || found.is_loopback());
    leads_back.then_some(name)
}

fn usable_name(text: &str) -> Option<String> {
    let name = text.trim_end_matches('.').to_ascii_lowercase();
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    (is_name && !name.is_empty() && !name.starts_with("localhost") && address_in(&name).is_none())
        .then_some(name)
}

/// The address from which the managers are reached.
fn routed_host(managers: &[Manager]) -> Option<String> {
    // A host often resolves its own name to loopback. If a manager runs on this host, the other hosts know it by that
    // manager's name.
    let on_this_host = || managers.iter().find(|manager| source_towards(&manager.tracker).is_some());
    let by_address = source_address(managers).map(|address| address.to_string());
    by_address.or_else(|| Some(host_of(&on_this_host()?.tracker).to_owned()))
}

/// The address by which the other hosts know the node that goes by `host`.
pub(crate) fn address_of(host: &str, managers: &[Manager]) -> Option<IpAddr> {
    let by_name = || lookup_host(host).ok()?.filter(|it| !it.is_loopback()).min_by_key(IpAddr::is_ipv6);
    address_in(host).or_else(by_name).or_else(|| source_address(managers))
}

fn address_in(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

/// This host's end of a route to a manager on another host.
fn source_address(managers: &[Manager]) -> Option<IpAddr> {
    managers
        .iter()
        .filter_map(|manager| source_towards(&manager.tracker))
        .find(|source| !source.is_loopback())
}

/// Connecting a datagram socket chooses a route, and sends nothing.
fn source_towards(address: &str) -> Option<IpAddr> {
    let target = address.to_socket_addrs().ok()?.min_by_key(|target| target.is_ipv6())?;
    let socket = UdpSocket::bind(if target.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(target).ok()?;
    Some(socket.local_addr().ok()?.ip())
}
