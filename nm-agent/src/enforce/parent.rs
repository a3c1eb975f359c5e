//! Chooses the cgroup v2 group below which containers run.
//!
//! A group that holds processes cannot pass controllers on, unless it is the root. So the processes of the chosen
//! group move into a leaf below it. After that systemd cannot start another process in the group, which is why a
//! service's containers belong in a second unit.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process;

use super::cgroup::{create_folder, read, require_rights, write};
use super::v2::KEEPERS;

/// The systemd unit for containers, which is in the same slice as the agent's.
pub(super) const CONTAINERS_UNIT: &str = "heddle-containers.service";
/// Where the agent goes if its containers run below its own group.
const AGENT_LEAF: &str = "heddle-agent";
/// A process may fork while its group is being emptied.
const EMPTYING_ROUNDS: usize = 10;

#[derive(Debug, PartialEq)]
pub(super) struct ParentCgroup {
    pub(super) folder: PathBuf,
    /// The cgroup is that of the agent's own systemd service, so systemd may fail to restart the agent.
    pub(super) blocks_restart: bool,
}

impl ParentCgroup {
    /// Prepares the cgroup that the configuration names.
    pub(super) fn given(folder: &Path) -> io::Result<Self> {
        require_rights(folder)?;
        if !is_root(folder) && !members(folder)?.is_empty() {
            if members(folder)? != [process::id()] {
                return Err(io::Error::other(format!("{} holds other processes", folder.display())));
            }
            empty_into(folder, AGENT_LEAF)?;
        }
        Ok(Self { folder: folder.to_owned(), blocks_restart: false })
    }

    /// Chooses the parent for an agent that runs in the cgroup `own`. Containers never go into a cgroup that systemd
    /// has not delegated, because there they would escape the limits that were meant for them.
    pub(super) fn find(own: &Path) -> io::Result<Self> {
        let own = own.parent().filter(|_| own.ends_with(AGENT_LEAF)).unwrap_or(own);
        let is_service = own.extension() == Some(OsStr::new("service"));
        let unit = own.with_file_name(CONTAINERS_UNIT);
        if is_service && unit.exists() {
            require_rights(&unit)?;
            empty_into(&unit, KEEPERS)?;
            return Ok(Self { folder: unit, blocks_restart: false });
        }
        require_rights(own)?;
        let members = members(own)?;
        if !is_root(own) && !members.is_empty() {
            if members != [process::id()] && !is_delegated_scope(own) {
                return Err(io::Error::other(format!(
                    "the agent shares {} with other processes; to give it a cgroup of its own, put \
                     `systemd-run --scope -p Delegate=yes` before the command, with `--user` unless you are root",
                    own.display()
                )));
            }
            empty_into(own, AGENT_LEAF)?;
        }
        Ok(Self { folder: own.to_owned(), blocks_restart: is_service })
    }
}

fn is_root(folder: &Path) -> bool {
    !folder.join("cgroup.type").exists()
}

/// systemd marks the groups that it has handed over, from version 251 on.
fn is_delegated_scope(folder: &Path) -> bool {
    folder.extension() == Some(OsStr::new("scope"))
        && rustix::fs::getxattr(folder, "user.delegate", &mut [0; 8]).is_ok()
}

fn members(folder: &Path) -> io::Result<Vec<u32>> {
    read(folder, "cgroup.procs")?.lines().map(|pid| pid.parse().map_err(io::Error::other)).collect()
}

/// Moves the cgroup's processes into a leaf below it. If one remains, enabling the controllers fails later with an
/// error that says so.
fn empty_into(folder: &Path, leaf: &str) -> io::Result<()> {
    let leaf = folder.join(leaf);
    create_folder(&leaf)?;
    for _ in 0..EMPTYING_ROUNDS {
        for pid in members(folder)? {
            match write(&leaf, "cgroup.procs", pid) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
                // The process may have ended.
                _ => {}
            }
        }
    }
    Ok(())
}
