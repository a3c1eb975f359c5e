//! Stops a folder's daemons, and whatever their containers left running.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::process::Signal;

use super::daemon::{Child, Kind};
use super::folder::Folder;
use super::processes::{self, Process};
use crate::output;

const DAEMON_GRACE: Duration = Duration::from_secs(30);
const CONTAINER_GRACE: Duration = Duration::from_secs(1);
const KILL_LIMIT: Duration = Duration::from_secs(30);

/// Returns whether anything was running.
pub(super) fn everything(folder: &Folder) -> Result<bool> {
    // Agents go first, while there is still a leader to hear how their containers ended.
    let had_nodes = daemons(folder, Kind::Node)?;
    let had_containers = containers(folder)?;
    await_keepers(folder)?;
    Ok(daemons(folder, Kind::Manager)? || had_nodes || had_containers)
}

/// Undoes a start that failed. The daemons are killed, which every daemon survives without loss. An agent that was
/// asked to stop would also stop the containers that it had just recovered.
pub(super) fn children(children: Vec<Child>) {
    for Child { mut process, .. } in children {
        let _ = process.kill();
        let _ = process.wait();
    }
}

fn daemons(folder: &Folder, kind: Kind) -> Result<bool> {
    let running: Vec<_> = kind.running(folder)?.into_iter().map(|(process, _)| process).collect();
    for Process { pid, .. } in end(&running, DAEMON_GRACE)? {
        output::warn(format_args!("process {pid} did not stop within {DAEMON_GRACE:?}, and was killed"));
    }
    Ok(!running.is_empty())
}

/// Containers outlive an agent that was killed. They may fork while they are being stopped, so this repeats until none
/// is left.
fn containers(folder: &Folder) -> Result<bool> {
    let started = Instant::now();
    let mut found_any = false;
    loop {
        let found = container_processes(folder)?;
        if found.is_empty() {
            return Ok(found_any);
        }
        if started.elapsed() > KILL_LIMIT {
            bail!("containers of {folder} keep starting processes, such as {}", found[0].pid);
        }
        end(&found, if found_any { Duration::ZERO } else { CONTAINER_GRACE })?;
        found_any = true;
    }
}

/// Waits for the keepers, which clean up after their containers and write into the folder if their agent is dead.
fn await_keepers(folder: &Folder) -> Result<()> {
    let nodes = format!("{}/", folder.nodes());
    let mut keepers = processes::all()?;
    keepers.retain(
        |it| matches!(&it.arguments()[..], [path] if path.starts_with(&nodes) && path.ends_with("/exits")),
    );
    wait_for_exit(&keepers, KILL_LIMIT);
    Ok(())
}

/// The processes whose environment names a log folder of this cluster, with their descendants and process groups.
fn container_processes(folder: &Folder) -> Result<Vec<Process>> {
    let mark = format!("LOG_DIRS={}/", folder.nodes());
    let is_marked = |process: &Process| process.environment().iter().any(|entry| entry.starts_with(&mark));
    let (mut found, mut others): (Vec<_>, Vec<_>) = processes::all()?.into_iter().partition(is_marked);
    loop {
        let pids: BTreeSet<u32> = found.iter().map(|process| process.pid).collect();
        found.extend(
            others.extract_if(.., |other| pids.contains(&other.parent) || pids.contains(&other.group)),
        );
        if found.len() == pids.len() {
            return Ok(found);
        }
    }
}

/// Sends SIGTERM, and SIGKILL once `grace` has passed. Returns the processes that needed SIGKILL.
fn end(processes: &[Process], grace: Duration) -> Result<Vec<Process>> {
    for process in processes {
        process.signal(Signal::TERM)?;
        // A paused process would never see the request.
        process.signal(Signal::CONT)?;
        nm_agent::thaw_container_of(process.pid);
    }
    let remaining = wait_for_exit(processes, grace);
    for process in &remaining {
        process.signal(Signal::KILL)?;
    }
    match wait_for_exit(&remaining, KILL_LIMIT).first() {
        Some(Process { pid, .. }) => {
            bail!("process {pid} survives SIGKILL; it may be stuck on a disk or frozen")
        }
        None => Ok(remaining),
    }
}

/// Returns the processes that are still alive after `timeout`.
fn wait_for_exit(processes: &[Process], timeout: Duration) -> Vec<Process> {
    let mut alive = processes.to_vec();
    let started = Instant::now();
    loop {
        alive.retain(Process::is_alive);
        if alive.is_empty() || started.elapsed() >= timeout {
            return alive;
        }
        sleep(Duration::from_millis(5));
    }
}
