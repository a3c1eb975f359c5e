//! The operating system's limits on connections.

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Room for submitters' connections, the search for the leader, and log files.
const SPARE_CONNECTIONS: usize = 500;

/// Raises the limit on open files, for this process and the resource managers that it then starts, or says
/// why so many nodes and masters cannot connect.
pub fn raise_connection_limits(nodes: usize, applications: usize) -> Result<()> {
    let needed = (nodes + applications + SPARE_CONNECTIONS) as u64;
    let maximum = getrlimit(Resource::Nofile).maximum;
    let allowed = maximum.unwrap_or(needed);
    if allowed < needed {
        let raised = setrlimit(Resource::Nofile, Rlimit { current: Some(needed), maximum: Some(needed) });
        ensure!(
            raised.is_ok(),
            "{nodes} nodes and {applications} applications need {needed} open files, and the hard limit is \
             {allowed}; raise `ulimit -Hn`, or simulate fewer"
        );
    } else {
        setrlimit(Resource::Nofile, Rlimit { current: Some(allowed), maximum })?;
    }

    // Connections to different ports may share a local one.
    let needed = nodes.max(applications) + SPARE_CONNECTIONS;
    if let Some(ports) = daemon::procfs::ephemeral_ports() {
        let (low, high) = ports.into_inner();
        ensure!(
            usize::from(low) + needed <= usize::from(high),
            "the simulation needs {needed} local ports, and this machine uses {low} to {high}; widen \
             `sysctl net.ipv4.ip_local_port_range`, or simulate fewer nodes and applications"
        );
    }
    Ok(())
}
