//! A process's limits, read from the kernel and not from Heddle.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::Cluster;

/// Whether the cluster's first node may use cgroups. If not, it says which checks are left out.
pub(super) fn has_cgroups(cluster: &Cluster) -> bool {
    let node = cluster.json(&["node", "show", &cluster.nodes()[0].id]);
    let has = node["enforcement"].as_str().unwrap().starts_with("cgroup v");
    if !has {
        eprintln!("the node has no cgroup rights, so the kernel's limits are not checked");
    }
    has
}

pub(super) fn memory_limit_mb(pid: u32) -> i64 {
    setting(pid, "memory", &["memory.limit_in_bytes", "memory.max"]) >> 20
}

pub(super) fn cpu_weight(pid: u32) -> i64 {
    setting(pid, "cpu", &["cpu.shares", "cpu.weight"])
}

fn setting(pid: u32, controller: &str, names: &[&str]) -> i64 {
    let folder = group_of(pid, controller).or_else(|| group_of(pid, "")).unwrap();
    let text = names.iter().find_map(|name| fs::read_to_string(folder.join(name)).ok());
    text.unwrap_or_else(|| panic!("{folder:?} has none of {names:?}")).trim().parse().unwrap()
}

/// The hierarchy of cgroup v2 is the one with no controller's name.
fn group_of(pid: u32, controller: &str) -> Option<PathBuf> {
    let names = |list: &str| list.split(',').any(|name| name == controller);
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let mut groups = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, group) = groups.find(|(controllers, _)| names(controllers))?;
    fs::read_to_string("/proc/self/mountinfo").unwrap().lines().find_map(|line| {
        let fields: Vec<_> = line.split(' ').collect();
        let [_, _, _, root, mount_point, .., kind, _, options] = fields[..] else { return None };
        let is_it =
            if controller.is_empty() { kind == "cgroup2" } else { kind == "cgroup" && names(options) };
        Some(Path::new(mount_point).join(Path::new(group).strip_prefix(root).ok()?)).filter(|_| is_it)
    })
}
