//! The machine's processes, as `/proc` shows them.

use anyhow::{Context, Result};
use daemon::procfs::{self, Stat};
use rustix::process::{Pid, Signal, kill_process};

/// One process. Its start time distinguishes it from a later process with the same pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Process {
    pub(super) pid: u32,
    pub(super) parent: u32,
    pub(super) group: u32,
    started_ticks: u64,
}

impl Process {
    /// `None` once the process has ended and released its files and ports.
    fn read(pid: u32) -> Option<Self> {
        Self::of(&Stat::read(pid.cast_signed())?)
    }

    fn of(stat: &Stat) -> Option<Self> {
        let [pid, parent, group] = [stat.pid, stat.parent, stat.group].map(i32::cast_unsigned);
        (!stat.is_dead).then_some(Self { pid, parent, group, started_ticks: stat.started_ticks })
    }

    pub(super) fn is_alive(&self) -> bool {
        Self::read(self.pid).is_some_and(|now| now.started_ticks == self.started_ticks)
    }

    /// Its command line, without the program.
    pub(super) fn arguments(&self) -> Vec<String> {
        self.strings("cmdline").into_iter().skip(1).collect()
    }

    /// The `NAME=value` entries that it started with. Other users' are hidden, except from root.
    pub(super) fn environment(&self) -> Vec<String> {
        self.strings("environ")
    }

    fn strings(&self, file: &str) -> Vec<String> {
        procfs::read(self.pid.cast_signed(), file).split_terminator('\0').map(str::to_owned).collect()
    }

    /// Does nothing if the process has ended.
    pub(super) fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.pid.try_into().ok().and_then(Pid::from_raw);
        let Some(pid) = pid.filter(|_| self.is_alive()) else { return Ok(()) };
        match kill_process(pid, signal) {
            Err(rustix::io::Errno::SRCH) => Ok(()),
            sent => sent.with_context(|| format!("cannot stop process {}; is it another user's?", self.pid)),
        }
    }
}

/// Every live process but this one.
pub(super) fn all() -> Result<Vec<Process>> {
    let stats = Stat::all().context("cannot list the processes in /proc")?;
    Ok(stats.iter().filter_map(Process::of).filter(|process| process.pid != std::process::id()).collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_reused_pid_is_not_signalled() {
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let present = Process::read(child.id()).unwrap();
        let earlier = Process { started_ticks: present.started_ticks - 1, ..present };
        earlier.signal(Signal::KILL).unwrap();
        present.signal(Signal::TERM).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
        assert!(!present.is_alive());
    }
}
