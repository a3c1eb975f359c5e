//! Kills the containers that an earlier agent started and that the journal does not list, for example because the journal
//! was removed. The RM takes such a container for lost and runs its work again, so it must not go on beside that run.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nm_core::{NodeContainers, Process, ProcessTree};
use rustix::process::getuid;

use super::NAME;
use crate::enforce::{processes, thaw_container_of, tree};
use crate::system::folders::{entries, exits_in};

const KILL_REPEAT: Duration = Duration::from_millis(20);
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

/// `state` is the agent's state folder. It blocks. A keeper is left alive, and cleans up after its container as usual.
pub(crate) fn kill_unknown_containers(state: &Path, containers: &NodeContainers) {
    let known: Vec<&ProcessTree> =
        containers.live.values().filter_map(|live| Some(&live.location.as_ref()?.tree)).collect();
    let keepers = keepers_of(state).filter(|keeper| known.iter().all(|tree| tree.keeper != *keeper));
    let unknown: Vec<_> = keepers.map(|keeper| ProcessTree { keeper, ..ProcessTree::default() }).collect();

    let began = Instant::now();
    let mut has_warned = false;
    while began.elapsed() < KILL_TIMEOUT {
        let mut has_killed = false;
        for tree in &unknown {
            has_killed |= tree::kill(tree);
            for pid in tree::pids(tree) {
                thaw_container_of(pid.cast_unsigned());
            }
        }
        if !has_killed {
            break;
        }
        if !has_warned {
            tracing::warn!("killing containers of an earlier agent that the journal does not list");
            has_warned = true;
        }
        sleep(KILL_REPEAT);
    }
}

/// The keepers that an agent with this user and this state folder has started.
fn keepers_of(state: &Path) -> impl Iterator<Item = Process> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    let arguments = [NAME.as_bytes(), b"\0", exits_in(state).as_os_str().as_bytes(), b"\0"].concat();
    let uid_line = format!("\nUid:\t{}\t", getuid().as_raw());
    entries(Path::new("/proc")).filter_map(move |folder| {
        let pid = folder.file_name()?.to_str()?.parse().ok()?;
        let status = fs::read_to_string(folder.join("status")).ok()?;
        let is_keeper = status.strip_prefix("Name:\t")?.starts_with(NAME)
            && status.contains(&uid_line)
            && fs::read(folder.join("cmdline")).ok()? == arguments;
        // In another mount namespace the same path may be another agent's folder.
        let is_own = is_keeper
            && identity(&folder.join("root").join(state.strip_prefix("/").ok()?))? == identity(state)?;
        if is_own { processes::find(pid) } else { None }
    })
}
