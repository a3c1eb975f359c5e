//! cgroup v1, where each controller has a tree of its own.

use std::io;
use std::time::Duration;

use nm_core::CgroupV1;

use super::cgroup::{number, quota_us, read, write};
use super::{Limits, MIB, MemoryKill, Sample, Unenforced, field, whole_mb};

pub(super) const SHARES_PER_VCORE: i64 = 1024;
pub(super) const NO_QUOTA: i64 = -1;
const FEWEST_SHARES: i64 = 2;
const MOST_SHARES: i64 = 262_144;

pub(super) fn unenforced(group: &CgroupV1) -> Unenforced {
    Unenforced {
        cpu_weight: group.cpu.is_none(),
        cpu_quota: group.cpu.as_ref().is_none_or(|cpu| !cpu.join("cpu.cfs_quota_us").exists()),
        processes: group.pids.is_none(),
        swap: false,
    }
}

pub(super) fn set_up(group: &CgroupV1, limits: &Limits) -> io::Result<()> {
    // Otherwise a container at its limit would go on in swap.
    write(&group.memory, "memory.swappiness", 0)?;
    if let Some(pids) = &group.pids {
        write(pids, "pids.max", limits.processes)?;
    }
    limit(group, limits)
}

pub(super) fn limit(group: &CgroupV1, limits: &Limits) -> io::Result<()> {
    if let Some(cpu) = &group.cpu {
        let shares = if limits.is_opportunistic { 0 } else { limits.vcores.saturating_mul(SHARES_PER_VCORE) };
        write(cpu, "cpu.shares", shares.clamp(FEWEST_SHARES, MOST_SHARES))?;
        if !limits.unenforced.cpu_quota {
            write(cpu, "cpu.cfs_quota_us", quota_us(limits).unwrap_or(NO_QUOTA))?;
        }
    }
    let limit_mb = limits.soft_limit_mb.unwrap_or(limits.memory_mb);
    // The limit is written first. A container that waits at its soft limit must have its new room before killing is
    // switched on again.
    write(&group.memory, "memory.limit_in_bytes", limit_mb.saturating_mul(MIB))?;
    write(&group.memory, "memory.oom_control", u8::from(limits.soft_limit_mb.is_some()))
}

pub(super) fn sample(group: &CgroupV1) -> io::Result<Sample> {
    let stat = read(&group.memory, "memory.stat")?;
    let bytes = ["total_rss", "total_shmem"].into_iter().filter_map(|name| field(&stat, name)).sum();
    let cpu_ns = group.cpuacct.as_ref().and_then(|cpuacct| number(cpuacct, "cpuacct.usage"));
    let oom = read(&group.memory, "memory.oom_control")?;
    Ok(Sample {
        memory_mb: whole_mb(bytes),
        cpu: Duration::from_nanos(cpu_ns.unwrap_or(0).unsigned_abs()),
        memory_kill: memory_kill_in(group, &oom),
        is_stalled: field(&oom, "under_oom") == Some(1),
        threads: 0,
    })
}

pub(super) fn memory_kill(group: &CgroupV1) -> Option<MemoryKill> {
    memory_kill_in(group, &read(&group.memory, "memory.oom_control").ok()?)
}

/// cgroup v1 does not record whose limit caused a kill. It was not this group's if that limit cannot kill, or if
/// the group has never reached it.
fn memory_kill_in(group: &CgroupV1, oom_control: &str) -> Option<MemoryKill> {
    if field(oom_control, "oom_kill")? == 0 {
        return None;
    }
    let peak = number(&group.memory, "memory.max_usage_in_bytes").unwrap_or(0);
    let stayed_below = number(&group.memory, "memory.limit_in_bytes").is_some_and(|limit| peak + MIB < limit);
    if stayed_below || field(oom_control, "oom_kill_disable") == Some(1) {
        return Some(MemoryKill::NodeRanOut);
    }
    Some(MemoryKill::AtLimit { peak_mb: whole_mb(peak) })
}
