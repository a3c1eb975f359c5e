//! Holds a container's processes to its limits: with cgroups where the agent may use them, else by watching.

mod discover;
mod group;
mod home;
mod processes;
#[cfg(test)]
mod tests;
mod v1;
mod v2;

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, io};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

pub use self::discover::thaw_container_of;
pub(crate) use self::discover::{Enforcement, Mode, available_memory_mb};
pub(crate) use self::group::Group;
pub(crate) use self::processes::Process;

pub(crate) const MIB: i64 = 1 << 20;
/// The `oom_score_adj` of the kernel's first victim.
pub(crate) const FIRST_VICTIM: &str = "1000";
/// The least CPU quota that the kernel takes.
pub(crate) const LEAST_QUOTA_CORES: f64 = 0.01;
/// The diagnostics of [`MemoryKill::NodeRanOut`].
pub(crate) const NODE_RAN_OUT: &str = "Container killed by the kernel because its node ran out of memory: either the \
    machine or a cgroup above the container. The container was within its own limit, so a larger size will not help. \
    An admin can lower yarn.nodemanager.resource.memory-mb on that node, or stop what else uses its memory.";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Limits {
    /// Past this it is killed.
    pub(crate) memory_mb: i64,
    /// The kernel makes it wait here, and does not kill it.
    pub(crate) backstop_mb: Option<i64>,
    pub(crate) vcores: i64,
    pub(crate) is_opportunistic: bool,
    pub(crate) quota_cores: Option<f64>,
    pub(crate) processes: u32,
    /// Any other limit that cannot be set is an error.
    pub(crate) unenforced: Unenforced,
}

/// The limits that this node's kernel or cgroups do not offer. The node's profile names them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unenforced {
    pub(crate) cpu_weight: bool,
    pub(crate) cpu_quota: bool,
    pub(crate) processes: bool,
    pub(crate) swap: bool,
}

/// How a container is made to wait for more memory. Freezing or stopping it cuts a system call short, so that a
/// large `read` gives fewer bytes than it would have. The first two ways do not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Hold {
    /// cgroup v2 delays each allocation above `memory.high`.
    MemoryHigh,
    /// Under cgroup v1 it gets the least CPU quota.
    CpuQuota,
    Freezer,
    /// There is no cgroup, so it gets SIGSTOP.
    Signal,
}

/// Why the kernel killed one of a container's processes for memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MemoryKill {
    /// It reached its own limit. The peak is the most that it was charged.
    AtLimit { peak_mb: i64 },
    /// The machine, or a cgroup above the container, had no memory left.
    NodeRanOut,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Sample {
    /// Without the file cache.
    pub(crate) memory_mb: i64,
    /// Since the start.
    pub(crate) cpu: Duration,
    pub(crate) memory_kill: Option<MemoryKill>,
    /// It waits at its backstop.
    pub(crate) is_stalled: bool,
    /// Counted only where no cgroup limits them.
    pub(crate) threads: u32,
}

/// A container's processes. The keeper adopts their orphans, so even a daemon stays below it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tree {
    pub(crate) keeper: Process,
    /// The process that the keeper started.
    pub(crate) root: Option<Process>,
    pub(crate) group: Option<Group>,
}

impl Tree {
    pub(crate) fn hold(&self, unenforced: Unenforced) -> Hold {
        match &self.group {
            Some(Group::V2(_)) => Hold::MemoryHigh,
            Some(Group::V1(group)) if group.cpu.is_some() && !unenforced.cpu_quota => Hold::CpuQuota,
            Some(Group::V1(_)) => Hold::Freezer,
            None => Hold::Signal,
        }
    }

    pub(crate) fn pids(&self) -> BTreeSet<i32> {
        let mut pids = if self.keeper.is_alive() {
            processes::descendants(self.keeper.pid)
        } else {
            self.root.map(processes::left_by).unwrap_or_default()
        };
        pids.extend(self.group.iter().flat_map(Group::pids));
        pids
    }

    /// Says whether there was any process.
    pub(crate) fn signal(&self, signal: Signal) -> bool {
        let pids = self.pids();
        pids.iter().for_each(|&pid| processes::signal(pid, signal));
        !pids.is_empty()
    }

    pub(crate) fn signal_jvms_or_root(&self, signal: Signal) {
        let mut pids: Vec<i32> = self.pids().into_iter().filter(|&pid| processes::is_jvm(pid)).collect();
        if pids.is_empty() {
            pids.extend(self.root.filter(Process::is_alive).map(|root| root.pid));
        }
        pids.into_iter().for_each(|pid| processes::signal(pid, signal));
    }

    /// Says whether there was any process. Without a cgroup one may fork meanwhile, so repeat it until none is.
    pub(crate) fn kill(&self) -> bool {
        self.group.iter().for_each(Group::stop_forks);
        self.group.iter().for_each(Group::hurry);
        let pids = self.pids();
        pids.iter().for_each(|&pid| processes::kill_with_followers(pid));
        // Under cgroup v1 a frozen process dies only once it thaws.
        self.group.iter().for_each(|group| drop(group.freeze(false)));
        !pids.is_empty()
    }

    pub(crate) fn freeze(&self, frozen: bool) -> io::Result<()> {
        if let Some(group) = &self.group {
            return group.freeze(frozen);
        }
        if frozen {
            // The second round catches what was forked during the first.
            self.signal(Signal::STOP);
        }
        self.signal(if frozen { Signal::STOP } else { Signal::CONT });
        Ok(())
    }

    /// `before` is what holds now, if that is known.
    pub(crate) fn limit(&self, limits: &Limits, before: Option<&Limits>) -> io::Result<()> {
        if before.is_none_or(|before| before.is_opportunistic != limits.is_opportunistic) {
            let usual = fs::read_to_string("/proc/self/oom_score_adj")?;
            let score = if limits.is_opportunistic { FIRST_VICTIM } else { usual.trim() };
            // A process may end meanwhile.
            self.pids().iter().for_each(|pid| drop(fs::write(format!("/proc/{pid}/oom_score_adj"), score)));
        }
        self.group.as_ref().map_or(Ok(()), |group| group.limit(limits))
    }

    /// Watching takes a closer and dearer look at a tree that seems to use more than `limit_mb`.
    pub(crate) fn sample(&self, limit_mb: i64) -> io::Result<Sample> {
        match &self.group {
            Some(group) => group.sample(),
            None => Ok(processes::sample(|| self.pids(), limit_mb)),
        }
    }
}

/// The number after `name` in lines such as `anon 4096` or `RssAnon:  4 kB`.
fn field(text: &str, name: &str) -> Option<i64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|first| *first == name).and_then(|_| words.next()?.parse().ok())
    })
}

pub(crate) fn whole_mb(bytes: i64) -> i64 {
    bytes.saturating_add(MIB - 1) / MIB
}
