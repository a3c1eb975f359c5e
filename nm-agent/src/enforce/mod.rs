//! Enforces a container's limits: with cgroups where the agent may use them, and else by watching its processes.

pub(crate) mod cgroup;
mod discover;
mod parent;
pub(crate) mod processes;
#[cfg(test)]
mod tests;
pub(crate) mod tree;
mod v1;
mod v2;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::discover::thaw_container_of;
pub(crate) use self::discover::{Enforcement, available_memory_mb};

pub(crate) const MIB: i64 = 1 << 20;
/// The kernel kills a process with this `oom_score_adj` first when memory runs out.
pub(crate) const MAX_OOM_SCORE_ADJ: &str = "1000";
/// The least CPU quota that the kernel takes.
pub(crate) const LEAST_QUOTA_CORES: f64 = 0.01;
/// The diagnostics of [`MemoryKill::NodeRanOut`].
pub(crate) const NODE_RAN_OUT: &str = "Container killed by the kernel because its node ran out of memory: either the \
    machine or a cgroup above the container. The container was within its own limit, so a larger size will not help. \
    An admin can lower yarn.nodemanager.resource.memory-mb on that node, or stop what else uses its memory.";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Limits {
    /// The container is killed if it uses more than this.
    pub(crate) memory_mb: i64,
    /// At this level the kernel makes the container wait, and does not kill it.
    pub(crate) soft_limit_mb: Option<i64>,
    pub(crate) vcores: i64,
    pub(crate) is_opportunistic: bool,
    pub(crate) quota_cores: Option<f64>,
    pub(crate) processes: u32,
    /// The limits that are not to be set. Failing to set any other limit is an error.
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
pub(crate) enum HoldMethod {
    /// cgroup v2 delays each allocation above `memory.high`.
    MemoryHigh,
    /// Under cgroup v1 the container gets the least CPU quota.
    CpuQuota,
    Freezer,
    /// There is no cgroup, so the container gets SIGSTOP.
    Signal,
}

/// Why the kernel killed one of a container's processes for memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MemoryKill {
    /// The container reached its own limit. The peak is the most that it was charged.
    AtLimit { peak_mb: i64 },
    /// The machine, or a cgroup above the container, had no memory left.
    NodeRanOut,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Sample {
    /// The memory in use, without the page cache.
    pub(crate) memory_mb: i64,
    /// The CPU time since the container started.
    pub(crate) cpu: Duration,
    pub(crate) memory_kill: Option<MemoryKill>,
    /// The kernel is making the container wait at its soft limit.
    pub(crate) is_stalled: bool,
    /// Threads are counted only where no cgroup limits them.
    pub(crate) threads: u32,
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
