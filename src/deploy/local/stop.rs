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

/// Says whether anything was running.
pub(super) fn everything(folder: &Folder) -> Result<bool> {
    // Agents go first, while there is still a leader to hear how their containers ended.
    let had_nodes = daemons(folder, Kind::Node)?;
    let had_containers = containers(folder)?;
    await_keepers(folder)?;
    Ok(daemons(folder, Kind::Manager)? || had_nodes || had_containers)
}

/// Takes back a start that failed. An agent that was asked to stop would stop the containers that it had
/// just found again, so each daemon is killed instead, which all of them are made to survive.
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

/// Containers outlive an agent that was killed. They may fork meanwhile, so look until none is left.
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

/// A container's keeper cleans up after it, and writes into the folder if its agent is dead.
fn await_keepers(folder: &Folder) -> Result<()> {
    let nodes = format!("{}/", folder.nodes());
    let mut keepers = processes::all()?;
    keepers.retain(
        |it| matches!(&it.arguments()[..], [path] if path.starts_with(&nodes) && path.ends_with("/exits")),
    );
    survivors(&keepers, KILL_LIMIT);
    Ok(())
}

/// Those whose environment has a container's log folder, with their descendants and their groups.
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

/// Asks, then insists. Gives those that had to be killed.
fn end(processes: &[Process], grace: Duration) -> Result<Vec<Process>> {
    for process in processes {
        process.signal(Signal::TERM)?;
        // A paused process would never see the request.
        process.signal(Signal::CONT)?;
        nm_agent::thaw_container_of(process.pid);
    }
    let stubborn = survivors(processes, grace);
    stubborn.iter().try_for_each(|process| process.signal(Signal::KILL))?;
    match survivors(&stubborn, KILL_LIMIT).first() {
        Some(Process { pid, .. }) => {
            bail!("process {pid} survives SIGKILL; it may be stuck on a disk or frozen")
        }
        None => Ok(stubborn),
    }
}

fn survivors(processes: &[Process], patience: Duration) -> Vec<Process> {
    let (mut alive, started) = (processes.to_vec(), Instant::now());
    loop {
        alive.retain(Process::is_alive);
        if alive.is_empty() || started.elapsed() >= patience {
            return alive;
        }
        sleep(Duration::from_millis(5));
    }
}
