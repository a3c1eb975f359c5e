//! Plain files stand in for the kernel's, in the formats that its cgroup v2 manual gives.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::discover::{Mounts, home_under_v2};
use super::v2::GroupV2;
use super::*;

const LIMITS: Limits = Limits {
    memory_mb: 256,
    backstop_mb: None,
    vcores: 2,
    is_opportunistic: false,
    quota_cores: Some(0.5),
    processes: 99,
};

const PARENT_FILES: &[(&str, &str)] = &[
    ("cgroup.controllers", "cpuset cpu io memory pids\n"),
    ("cgroup.subtree_control", "\n"),
    ("cgroup.procs", ""),
];
const FILES: &[(&str, &str)] = &[
    ("cgroup.freeze", "0\n"),
    ("cgroup.kill", ""),
    ("cgroup.procs", "41\n42\n"),
    ("cpu.max", "max 100000\n"),
    ("cpu.stat", "usage_usec 1500000\nuser_usec 1000000\nsystem_usec 500000\n"),
    ("cpu.weight", "100\n"),
    ("memory.events", "low 0\nhigh 0\nmax 0\noom 0\noom_kill 0\noom_group_kill 0\n"),
    ("memory.high", "max\n"),
    ("memory.max", "max\n"),
    ("memory.oom.group", "0\n"),
    ("memory.stat", "anon_thp 7\nanon 104857600\nfile 999999999\nshmem 1048576\nactive_anon 5\n"),
    ("memory.swap.max", "max\n"),
    ("pids.max", "max\n"),
];

fn fill(folder: &Path, files: &[(&str, &str)]) {
    fs::create_dir_all(folder).unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
}

#[track_caller]
fn assert_holds(folder: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        assert_eq!(fs::read_to_string(folder.join(name)).unwrap(), *text, "{name}");
    }
}

fn version_2() -> (TempDir, PathBuf, Group) {
    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("container");
    fill(parent.path(), PARENT_FILES);
    fill(&folder, FILES);
    let group = Group::V2(GroupV2(parent.path().to_owned())).child("container");
    group.create(&LIMITS).unwrap();
    (parent, folder, group)
}

#[test]
fn version_2_writes_each_limit() {
    let (parent, folder, group) = version_2();
    assert_holds(parent.path(), &[("cgroup.subtree_control", "+memory +cpu +pids")]);
    assert_holds(&folder, &[("memory.max", "268435456"), ("memory.high", "max"), ("memory.oom.group", "1")]);
    assert_holds(
        &folder,
        &[("memory.swap.max", "0"), ("cpu.weight", "200"), ("cpu.max", "50000 100000"), ("pids.max", "99")],
    );

    group
        .limit(&Limits { memory_mb: 1024, backstop_mb: Some(512), is_opportunistic: true, ..LIMITS })
        .unwrap();
    assert_holds(&folder, &[("memory.max", "1073741824"), ("memory.high", "536870912"), ("cpu.weight", "1")]);
    group.freeze(true).unwrap();
    group.stop_forks();
    assert_holds(&folder, &[("cgroup.freeze", "1"), ("cgroup.kill", "1")]);
}

#[test]
fn version_2_does_without_the_files_of_newer_kernels_and_other_controllers() {
    let (_parent, folder, group) = version_2();
    for name in ["cgroup.kill", "cpu.weight", "cpu.max", "memory.swap.max"] {
        fs::remove_file(folder.join(name)).unwrap();
    }
    group.create(&LIMITS).unwrap();
    group.stop_forks();
    assert_holds(&folder, &[("pids.max", "0")]);
}

#[test]
fn version_2_reads_use_and_memory_kills() {
    let (_parent, folder, group) = version_2();
    assert_eq!(group.pids(), [41, 42]);
    assert_eq!(
        group.sample().unwrap(),
        Sample { memory_mb: 101, cpu: Duration::from_millis(1500), ..Sample::default() }
    );
    fill(&folder, &[("memory.events", "low 0\nhigh 0\nmax 9\noom 1\noom_kill 2\noom_group_kill 1\n")]);
    assert_eq!(group.killed_at_mb(), Some(256));
    fill(&folder, &[("memory.peak", "269484032\n")]);
    assert_eq!(group.sample().unwrap().killed_at_mb, Some(257));
}

#[test]
fn the_agent_finds_its_own_groups_under_either_version() {
    let mounts = Mounts {
        table: "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n\
            30 24 0:26 / /cg/unified rw shared:5 - cgroup2 cgroup2 rw,nsdelegate\n\
            31 24 0:27 / /cg/cpu,cpuacct rw shared:6 - cgroup cgroup rw,cpu,cpuacct\n\
            32 24 0:28 /box /cg/memory rw - cgroup cgroup rw,memory\n"
            .to_owned(),
        memberships: "4:memory:/box/inner\n3:cpu,cpuacct:/\n0::/system.slice/a:b.service\n".to_owned(),
    };
    for (controller, group, folder) in [
        ("memory", None, Some("/cg/memory/inner")),
        ("cpuacct", None, Some("/cg/cpu,cpuacct")),
        ("cpu", Some("given"), Some("/cg/cpu,cpuacct/given")),
        ("", None, Some("/cg/unified/system.slice/a:b.service")),
        ("pids", None, None),
    ] {
        assert_eq!(mounts.folder(controller, group.map(Path::new)), folder.map(PathBuf::from));
    }
}

#[test]
fn the_lowest_limit_above_the_agent_bounds_its_memory() {
    let root = TempDir::new().unwrap();
    fill(&root.path().join("outer"), &[("memory.max", "1073741824\n")]);
    fill(&root.path().join("outer/own"), &[("memory.max", "max\n")]);
    let table = format!("30 24 0:26 / {} rw - cgroup2 cgroup2 rw\n", root.path().display());
    assert_eq!(Mounts { table, memberships: "0::/outer/own\n".to_owned() }.memory_limit(), Some(1 << 30));
}

#[test]
fn under_version_2_containers_go_below_a_group_that_holds_no_process() {
    let root = TempDir::new().unwrap();
    let (own, pid) = (root.path().join("own"), format!("{}\n", std::process::id()));
    let leaf = own.join("heddle-agent");
    fill(root.path(), &[("cgroup.procs", "1\n2\n")]);
    fill(&leaf, &[("cgroup.procs", "")]);
    assert_eq!(home_under_v2(root.path()).unwrap(), root.path());
    for (members, limit, home) in [
        ("7\n8\n", "max\n", Some(root.path())),
        ("7\n8\n", "4096\n", None),
        ("", "4096\n", Some(&own)),
        (&pid, "4096\n", Some(&own)),
    ] {
        assert_holds(&leaf, &[("cgroup.procs", "")]);
        fill(&own, &[("cgroup.type", "domain\n"), ("cgroup.procs", members), ("memory.max", limit)]);
        assert_eq!(home_under_v2(&own).ok(), home);
    }
    assert_holds(&leaf, &[("cgroup.procs", "0")]);
    assert_eq!(home_under_v2(&leaf).unwrap(), own);
}
