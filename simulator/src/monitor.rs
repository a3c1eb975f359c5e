//! Measures what the resource managers use, from their status, `/proc` and their data folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use daemon::procfs::Stat;
use model::calls::ManagerStatus;

const MIB: f64 = (1 << 20) as f64;

#[derive(Default)]
pub(crate) struct ManagerMonitor {
    /// The folder that holds a folder for each resource manager, if they run on this machine.
    data: Option<PathBuf>,
    pub(crate) leader: Option<ManagerStatus>,
    first_term: Option<u64>,
    pub(crate) snapshots: u64,
    /// Each process's CPU time when it was last read, by pid.
    cpu_seconds: BTreeMap<u32, f64>,
    pub(crate) cpu: Cpu,
}

/// CPU time, in seconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cpu {
    pub(crate) leader: f64,
    pub(crate) followers: f64,
    pub(crate) simulator: f64,
}

impl ManagerMonitor {
    pub(crate) fn new(data: Option<PathBuf>) -> Self {
        Self { data, ..Self::default() }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.data.is_some()
    }

    pub(crate) fn record(&mut self, statuses: Vec<ManagerStatus>) {
        for pid in statuses.iter().map(|status| status.pid).filter(|_| self.data.is_some()) {
            self.cpu_seconds.entry(pid).or_insert_with(|| cpu_seconds(pid).unwrap_or_default());
        }
        let leaders = statuses.into_iter().filter(ManagerStatus::is_leader);
        let Some(leader) = leaders.max_by_key(|status| status.term) else { return };
        let has_new_snapshot =
            |last: &ManagerStatus| last.id == leader.id && last.snapshot_index < leader.snapshot_index;
        self.snapshots += u64::from(self.leader.as_ref().is_some_and(has_new_snapshot));
        self.first_term.get_or_insert(leader.term);
        self.leader = Some(leader);
    }

    /// Each election begins a term, even one that nobody wins.
    pub(crate) fn elections(&self) -> u64 {
        let terms = self.leader.as_ref().zip(self.first_term);
        terms.map_or(0, |(leader, first)| leader.term.saturating_sub(first))
    }

    /// Adds the CPU time since the last call.
    pub(crate) fn count_cpu(&mut self) {
        let own = std::process::id();
        let leader = self.leader.as_ref().map(|leader| leader.pid);
        self.cpu_seconds.entry(own).or_default();
        for (&pid, before) in &mut self.cpu_seconds {
            let Some(now) = cpu_seconds(pid) else { continue };
            let sum = match pid {
                _ if pid == own => &mut self.cpu.simulator,
                _ if Some(pid) == leader => &mut self.cpu.leader,
                _ => &mut self.cpu.followers,
            };
            *sum += now - *before;
            *before = now;
        }
    }

    /// `field` is a line of `/proc/PID/status`.
    pub(crate) fn leader_memory_mib(&self, field: &str) -> Option<f64> {
        let pid = self.leader.as_ref().filter(|_| self.is_local())?.pid;
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
        Some(kib?.parse::<f64>().ok()? / 1024.0)
    }

    /// The size of the leader's data folder.
    pub(crate) fn disk_mib(&self) -> Option<f64> {
        Some(bytes_under(&self.data.as_ref()?.join(&self.leader.as_ref()?.id)) as f64 / MIB)
    }
}

fn cpu_seconds(pid: u32) -> Option<f64> {
    let ticks = Stat::read(pid.cast_signed())?.cpu_ticks as f64;
    Some(ticks / rustix::param::clock_ticks_per_second() as f64)
}

fn bytes_under(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => bytes_under(&entry.path()),
        found => found.map_or(0, |file| file.len()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}
