//! Loopback ports that stay a cluster's own.
//!
//! A port from `bind(0)` can be handed to any outgoing connection while its daemon is down. So clusters take
//! blocks outside the kernel's ephemeral range, and three things keep them off each other's blocks:
//!
//! - while one starts, it listens on the block's first port, which no daemon uses;
//! - while it runs, some port of the block is in use;
//! - while it is stopped, a link in the user's state folder names its folder.

use std::fs;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result};
use client::location;
use model::records::Manager;

use super::folder::{Folder, Plan};

pub(super) const HOST: Ipv4Addr = Ipv4Addr::LOCALHOST;
const BLOCK_SIZE: u16 = 32;
const USABLE_PER_BLOCK: usize = BLOCK_SIZE as usize - 1;
/// Well-known services use many of the ports below this one.
const LOWEST_PORT: u16 = 12_000;
const HIGHEST_BLOCK: u16 = u16::MAX - (BLOCK_SIZE - 1);
const PORTS_PER_MANAGER: usize = 4;
const PORTS_PER_NODE: usize = 2;

impl Plan {
    pub(super) fn manager_list(&self) -> Vec<Manager> {
        let manager = |index: u16| {
            let [client, tracker, web, peer] =
                self.manager_addresses(index).map(|address| address.to_string());
            let id = format!("rm{}", index + 1);
            Manager { id, scheduler: client.clone(), admin: client.clone(), client, tracker, web, peer }
        };
        (0..self.managers).map(manager).collect()
    }

    /// A manager's addresses for RPC, for node agents, for the web and for the other managers.
    fn manager_addresses(&self, manager: u16) -> [SocketAddr; PORTS_PER_MANAGER] {
        std::array::from_fn(|offset| self.address(usize::from(manager) * PORTS_PER_MANAGER + offset))
    }

    /// A node's addresses for RPC and for the web.
    pub(super) fn node_addresses(&self, node: u16) -> [SocketAddr; PORTS_PER_NODE] {
        std::array::from_fn(|offset| self.address(self.ports_before_node(node) + offset))
    }

    /// The port on which all nodes serve Spark's shuffle. It lies between the managers' ports and the nodes'.
    pub(super) fn spark_port(&self) -> Option<u16> {
        self.has_spark_port.then(|| self.address(self.ports_before_node(0) - 1).port())
    }

    pub(super) fn has_valid_ports(&self) -> bool {
        self.port_blocks.len() >= self.blocks_needed()
            && self.port_blocks.iter().all(|&block| block <= HIGHEST_BLOCK)
    }

    fn ports_before_node(&self, node: u16) -> usize {
        let before_nodes = usize::from(self.managers) * PORTS_PER_MANAGER + usize::from(self.has_spark_port);
        before_nodes + usize::from(node) * PORTS_PER_NODE
    }

    fn blocks_needed(&self) -> usize {
        self.ports_before_node(self.nodes).div_ceil(USABLE_PER_BLOCK)
    }

    fn address(&self, index: usize) -> SocketAddr {
        (HOST, self.port_blocks[index / USABLE_PER_BLOCK] + 1 + (index % USABLE_PER_BLOCK) as u16).into()
    }
}

/// Adds the blocks that the plan lacks. The returned listeners keep other clusters off the blocks until the daemons
/// have bound their ports.
pub(super) fn claim(plan: &mut Plan) -> Result<Vec<TcpListener>> {
    let mut guards = Vec::new();
    for &block in &plan.port_blocks {
        guards.extend(guard(block));
    }
    let ephemeral = daemon::procfs::ephemeral_ports().unwrap_or(32_768..=60_999);
    let mut candidates = candidates(&ephemeral).into_iter();
    while plan.port_blocks.len() < plan.blocks_needed() {
        let block = candidates.next().with_context(|| {
            format!("cannot find {BLOCK_SIZE} free ports in a row on {HOST}; is the loopback interface up?")
        })?;
        let Some(guard) = guard(block) else { continue };
        let is_unused = (1..BLOCK_SIZE).all(|offset| is_free((HOST, block + offset).into()));
        if is_unused && !is_reserved(block) {
            plan.port_blocks.push(block);
            guards.push(guard);
        }
    }
    Ok(guards)
}

/// Reserves the plan's blocks for the times when its cluster is stopped. It does nothing if there is no state folder.
pub(super) fn reserve(plan: &Plan, folder: &Folder) {
    for link in plan.port_blocks.iter().filter_map(|&block| reservation(block)) {
        if fs::read_link(&link).is_ok_and(|owner| owner == folder.path()) {
            continue;
        }
        if let Some(parent) = link.parent() {
            let _ = fs::create_dir_all(parent);
        }
        let _ = fs::remove_file(&link);
        let _ = std::os::unix::fs::symlink(folder.path(), &link);
    }
}

pub(super) fn is_free(address: SocketAddr) -> bool {
    !TcpListener::bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
}

fn guard(block: u16) -> Option<TcpListener> {
    TcpListener::bind((HOST, block)).ok()
}

fn reservation(block: u16) -> Option<PathBuf> {
    Some(location::state_home()?.join("ports").join(block.to_string()))
}

fn is_reserved(block: u16) -> bool {
    let owners_plan = || Folder::at(&fs::read_link(reservation(block)?).ok()?).ok()?.plan().ok()?;
    owners_plan().is_some_and(|plan| plan.port_blocks.contains(&block))
}

/// Every block in random order, except that those that overlap the ephemeral range come last.
fn candidates(ephemeral: &RangeInclusive<u16>) -> Vec<u16> {
    let mut blocks: Vec<u16> = (LOWEST_PORT..=HIGHEST_BLOCK).step_by(BLOCK_SIZE.into()).collect();
    fastrand::shuffle(&mut blocks);
    blocks.sort_by_key(|&block| block <= *ephemeral.end() && block + (BLOCK_SIZE - 1) >= *ephemeral.start());
    blocks
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn clusters_that_start_together_share_no_port() {
        let mut ports = BTreeSet::new();
        let mut guards = Vec::new();
        for _ in 0..20 {
            let mut plan = Plan::new(5, 12);
            guards.push(claim(&mut plan).unwrap());
            ports.extend((0..5).flat_map(|manager| plan.manager_addresses(manager)));
            ports.extend((0..12).flat_map(|node| plan.node_addresses(node)));
            ports.insert((HOST, plan.spark_port().unwrap()).into());
        }
        assert_eq!(ports.len(), 20 * (5 * 4 + 12 * 2 + 1));
    }

    #[test]
    fn ephemeral_ports_are_the_last_resort() {
        assert!(candidates(&(12_100..=65_535))[..3].iter().all(|block| block + BLOCK_SIZE <= 12_100));
        assert!(!candidates(&(1024..=65_535)).is_empty());
    }
}
