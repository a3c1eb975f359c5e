//! cgroup v2, where all controllers share one tree.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use super::cgroup::{QUOTA_PERIOD_US, create_folder, number, quota_us, read, write};
use super::{Limits, MIB, MemoryKill, Sample, Unenforced, field, whole_mb};

pub(super) const WEIGHT_PER_VCORE: i64 = 100;
/// The group for keepers, beside the agent's group of containers. It exists only in the containers' systemd unit.
pub(super) const KEEPERS: &str = "heddle-keepers";
const MOST_WEIGHT: i64 = 10_000;
const CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];

/// The controllers that the agent uses and that this group has.
pub(super) fn controllers(folder: &Path) -> io::Result<Vec<&'static str>> {
    let listed = read(folder, "cgroup.controllers")?;
    Ok(CONTROLLERS.into_iter().filter(|name| listed.split_whitespace().any(|word| word == *name)).collect())
}

/// Lets the groups below `folder` use its controllers. The kernel refuses if it holds processes itself.
///
/// It writes even if the controllers are listed already. The kernel lists them before it has made their files, and
/// only a write waits for another process's write to finish.
pub(super) fn delegate(folder: &Path) -> io::Result<()> {
    let switches: Vec<String> = controllers(folder)?.iter().map(|name| format!("+{name}")).collect();
    write(folder, "cgroup.subtree_control", switches.join(" "))
}

pub(super) fn make_folders(group: &Path) -> io::Result<()> {
    create_folder(group)?;
    group.parent().map_or(Ok(()), delegate)
}

pub(super) fn unenforced(group: &Path) -> Unenforced {
    let lacks = |name| !group.join(name).exists();
    Unenforced {
        cpu_weight: lacks("cpu.weight"),
        cpu_quota: lacks("cpu.max"),
        processes: lacks("pids.max"),
        swap: lacks("memory.swap.max"),
    }
}

pub(super) fn set_up(group: &Path, limits: &Limits) -> io::Result<()> {
    write(group, "memory.oom.group", 1)?;
    if !limits.unenforced.swap {
        write(group, "memory.swap.max", 0)?;
    }
    if !limits.unenforced.processes {
        write(group, "pids.max", limits.processes)?;
    }
    limit_cpu(group, limits)?;
    limit_memory(group, limits)
}

pub(super) fn move_keeper_to_unit(group: &Path) -> io::Result<()> {
    match group.ancestors().nth(2).map(|unit| unit.join(KEEPERS)) {
        Some(keepers) if keepers.exists() => write(&keepers, "cgroup.procs", 0),
        _ => Ok(()),
    }
}

/// The kernel answers a `memory.max` below the use by killing. So this fails instead, as cgroup v1 does, and
/// leaves `memory.high` to hold the container meanwhile.
pub(super) fn limit(group: &Path, limits: &Limits) -> io::Result<()> {
    limit_cpu(group, limits)?;
    let new_max = limits.memory_mb.saturating_mul(MIB);
    if number(group, "memory.max").is_none_or(|max| new_max < max) {
        // This write returns once the kernel has reclaimed what it can.
        write(group, "memory.high", limits.soft_limit_mb.unwrap_or(limits.memory_mb).saturating_mul(MIB))?;
        if charge(group)?.without_cache > new_max {
            return Err(io::Error::new(
                ErrorKind::ResourceBusy,
                "the container uses more than the new limit",
            ));
        }
    }
    limit_memory(group, limits)
}

fn limit_cpu(group: &Path, limits: &Limits) -> io::Result<()> {
    if !limits.unenforced.cpu_weight {
        let weight = if limits.is_opportunistic { 0 } else { limits.vcores.saturating_mul(WEIGHT_PER_VCORE) };
        write(group, "cpu.weight", weight.clamp(1, MOST_WEIGHT))?;
    }
    if !limits.unenforced.cpu_quota {
        let quota = quota_us(limits).map_or("max".to_owned(), |quota| quota.to_string());
        write(group, "cpu.max", format_args!("{quota} {QUOTA_PERIOD_US}"))?;
    }
    Ok(())
}

fn limit_memory(group: &Path, limits: &Limits) -> io::Result<()> {
    let bytes = |mb: i64| mb.saturating_mul(MIB).to_string();
    write(group, "memory.max", bytes(limits.memory_mb))?;
    write(group, "memory.high", limits.soft_limit_mb.map_or("max".to_owned(), bytes))
}

fn charge(group: &Path) -> io::Result<Charge> {
    let total = read(group, "memory.current")?.trim().parse().map_err(io::Error::other)?;
    Ok(Charge::new(total, &read(group, "memory.stat")?))
}

pub(super) fn sample(group: &Path) -> io::Result<Sample> {
    let charge = charge(group)?;
    // While the kernel can reclaim, it keeps the charge at `memory.high`, give or take a batch of pages.
    let is_stalled =
        number(group, "memory.high").is_some_and(|high| charge.without_cache > high + high / 100);
    let cpu_us = field(&read(group, "cpu.stat")?, "usage_usec").unwrap_or(0);
    Ok(Sample {
        memory_mb: whole_mb(if is_stalled { charge.without_cache } else { charge.unreclaimable }),
        cpu: Duration::from_micros(cpu_us.unsigned_abs()),
        memory_kill: memory_kill(group),
        is_stalled,
        threads: 0,
    })
}

pub(super) fn memory_kill(group: &Path) -> Option<MemoryKill> {
    let events = read(group, "memory.events").ok()?;
    // `oom_kill` counts every kill, and `oom` only the times that this group's own limit was the cause.
    if field(&events, "oom_kill")? == 0 {
        return None;
    }
    if field(&events, "oom") == Some(0) {
        return Some(MemoryKill::NodeRanOut);
    }
    // Kernels before 5.19 keep no peak.
    let peak = number(group, "memory.peak").or_else(|| number(group, "memory.max"));
    Some(MemoryKill::AtLimit { peak_mb: peak.map_or(0, whole_mb) })
}

/// The bytes that are charged to a group.
struct Charge {
    /// The processes' own memory, and what the kernel keeps for them, such as page tables and pipes.
    unreclaimable: i64,
    /// This also has the kernel's caches of inodes and names, which it cannot always drop.
    without_cache: i64,
}

impl Charge {
    fn new(total: i64, stat: &str) -> Self {
        let sum = |names: &[&str]| names.iter().filter_map(|name| field(stat, name)).sum::<i64>();
        // The second sum also has the locked pages of files, but the kernel updates it a little later.
        let user = sum(&["anon", "shmem"]).max(sum(&["active_anon", "inactive_anon", "unevictable"]));
        let kernel = match field(stat, "kernel") {
            Some(all) => all - sum(&["slab_reclaimable"]),
            // Kernels before 5.18 give only some parts.
            None => sum(&["kernel_stack", "pagetables", "percpu", "slab_unreclaimable"]),
        };
        let unreclaimable = (user + kernel + sum(&["sock"])).min(total);
        let file_cache =
            sum(&["active_file", "inactive_file"]).max(sum(&["file"]) - sum(&["shmem", "unevictable"]));
        Self { unreclaimable, without_cache: (total - file_cache).max(unreclaimable) }
    }
}
