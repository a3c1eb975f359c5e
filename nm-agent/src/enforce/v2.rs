//! cgroup v2, where all controllers share one tree.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::group::{QUOTA_PERIOD_US, create_folder, number, quota_us, read, write, write_if_present};
use super::{Limits, MIB, Sample, field, whole_mb};

pub(super) const WEIGHT_PER_VCORE: i64 = 100;
const MOST_WEIGHT: i64 = 10_000;
const CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupV2(pub(super) PathBuf);

/// Those of the controllers that the agent uses which `file` lists.
pub(super) fn controllers(folder: &Path, file: &str) -> Vec<&'static str> {
    let listed = read(folder, file).unwrap_or_default();
    CONTROLLERS.into_iter().filter(|name| listed.split_whitespace().any(|word| word == *name)).collect()
}

/// Lets the groups below `folder` use its controllers. The kernel refuses if it holds processes itself.
pub(super) fn delegate(folder: &Path) -> io::Result<()> {
    let available = controllers(folder, "cgroup.controllers");
    if available == controllers(folder, "cgroup.subtree_control") {
        return Ok(());
    }
    let switches: Vec<String> = available.iter().map(|name| format!("+{name}")).collect();
    write(folder, "cgroup.subtree_control", switches.join(" "))
}

impl GroupV2 {
    pub(super) fn create(&self, limits: &Limits) -> io::Result<()> {
        create_folder(&self.0)?;
        self.0.parent().map_or(Ok(()), delegate)?;
        write_if_present(&self.0, "memory.oom.group", 1)?;
        write_if_present(&self.0, "memory.swap.max", 0)?;
        write_if_present(&self.0, "pids.max", limits.processes)?;
        self.limit(limits)
    }

    pub(super) fn limit(&self, limits: &Limits) -> io::Result<()> {
        let weight = if limits.is_opportunistic { 0 } else { limits.vcores.saturating_mul(WEIGHT_PER_VCORE) };
        write_if_present(&self.0, "cpu.weight", weight.clamp(1, MOST_WEIGHT))?;
        if let Some(quota) = quota_us(limits) {
            write_if_present(&self.0, "cpu.max", format_args!("{quota} {QUOTA_PERIOD_US}"))?;
        }
        let bytes = |mb: i64| mb.saturating_mul(MIB).to_string();
        write(&self.0, "memory.max", bytes(limits.memory_mb))?;
        write(&self.0, "memory.high", limits.backstop_mb.map_or("max".to_owned(), bytes))
    }

    pub(super) fn sample(&self) -> io::Result<Sample> {
        let stat = read(&self.0, "memory.stat")?;
        let bytes = ["anon", "shmem"].into_iter().filter_map(|name| field(&stat, name)).sum();
        let cpu_us = field(&read(&self.0, "cpu.stat")?, "usage_usec").unwrap_or(0);
        Ok(Sample {
            memory_mb: whole_mb(bytes),
            cpu: Duration::from_micros(cpu_us.unsigned_abs()),
            killed_at_mb: self.killed_at_mb(),
            ..Sample::default()
        })
    }

    pub(super) fn killed_at_mb(&self) -> Option<i64> {
        // Kernels before 5.19 keep no peak.
        let peak = || number(&self.0, "memory.peak").or_else(|| number(&self.0, "memory.max"));
        (field(&read(&self.0, "memory.events").ok()?, "oom_kill")? > 0).then(|| peak().map_or(0, whole_mb))
    }
}
