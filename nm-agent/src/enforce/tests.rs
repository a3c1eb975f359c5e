//! Plain files stand in for the kernel's. `tests/real-host` runs the same code on a kernel with cgroup v2.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nm_core::{Cgroup, CgroupV1};
use tempfile::TempDir;

use super::discover::{Mounts, describe_unenforced};
use super::parent::ParentCgroup;
use super::*;

const LIMITS: Limits = Limits {
    memory_mb: 256,
    soft_limit_mb: None,
    vcores: 2,
    is_opportunistic: false,
    quota_cores: Some(0.5),
    processes: 99,
    unenforced: Unenforced { cpu_weight: false, cpu_quota: false, processes: false, swap: false },
};

const PARENT_FILES: &[(&str, &str)] = &[
    ("cgroup.controllers", "cpuset cpu io memory pids\n"),
    ("cgroup.subtree_control", "cpu memory pids\n"),
    ("cgroup.procs", ""),
];
const FILES: &[(&str, &str)] = &[
    ("cgroup.freeze", "0\n"),
    ("cgroup.kill", ""),
    ("cgroup.procs", "41\n42\n"),
    ("cpu.max", "max 100000\n"),
    ("cpu.stat", "usage_usec 1500000\nuser_usec 1000000\nsystem_usec 500000\n"),
    ("cpu.weight", "100\n"),
    ("memory.current", "1105905663\n"),
    ("memory.events", "low 0\nhigh 0\nmax 0\noom 0\noom_kill 0\noom_group_kill 0\n"),
    ("memory.high", "max\n"),
    ("memory.max", "max\n"),
    ("memory.oom.group", "0\n"),
    ("memory.stat", "anon_thp 7\nanon 104857600\nfile 1001048063\nshmem 1048576\nactive_anon 5\n"),
    ("memory.swap.max", "max\n"),
    ("pids.max", "max\n"),
];

fn fill(folder: &Path, files: &[(&str, &str)]) {
    fs::create_dir_all(folder).unwrap();
    for (name, text) in files {
        fs::write(folder.join(name), text).unwrap();
    }
}

#[track_caller]
fn assert_holds(folder: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        assert_eq!(fs::read_to_string(folder.join(name)).unwrap(), *text, "{name}");
    }
}

fn version_2() -> (TempDir, PathBuf, Cgroup) {
    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("container");
    fill(parent.path(), PARENT_FILES);
    fill(&folder, FILES);
    let group = Cgroup::V2(parent.path().to_owned()).child("container");
    cgroup::create(&group, &LIMITS).unwrap();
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

    cgroup::limit(
        &group,
        &Limits { memory_mb: 1024, soft_limit_mb: Some(512), is_opportunistic: true, ..LIMITS },
    )
    .unwrap();
    assert_holds(&folder, &[("memory.max", "1073741824"), ("memory.high", "536870912"), ("cpu.weight", "1")]);
    cgroup::freeze(&group, true).unwrap();
    cgroup::stop_forks(&group);
    assert_holds(&folder, &[("cgroup.freeze", "1"), ("cgroup.kill", "1")]);
}

#[test]
fn a_limit_that_cannot_be_set_is_an_error_unless_the_node_names_it() {
    for (name, words) in [
        ("cpu.weight", "NOT enforced: CPU weights"),
        ("cpu.max", "NOT enforced: CPU quotas"),
        ("pids.max", "NOT enforced: the limit on processes"),
    ] {
        let (_parent, folder, group) = version_2();
        assert_eq!(describe_unenforced(cgroup::unenforced(&group)), "");
        fs::remove_file(folder.join(name)).unwrap();
        assert!(cgroup::create(&group, &LIMITS).unwrap_err().to_string().contains(name));
        let unenforced = cgroup::unenforced(&group);
        assert!(describe_unenforced(unenforced).ends_with(words));
        cgroup::create(&group, &Limits { unenforced, ..LIMITS }).unwrap();
    }
}

#[test]
fn version_2_stops_forks_on_a_kernel_without_cgroup_kill() {
    let (_parent, folder, group) = version_2();
    fs::remove_file(folder.join("cgroup.kill")).unwrap();
    cgroup::stop_forks(&group);
    assert_holds(&folder, &[("pids.max", "0")]);
}

#[test]
fn version_2_never_sets_the_limit_that_kills_below_the_use() {
    let (_parent, folder, group) = version_2();
    assert_eq!(
        cgroup::limit(&group, &Limits { memory_mb: 64, ..LIMITS }).unwrap_err().kind(),
        io::ErrorKind::ResourceBusy
    );
    assert_holds(&folder, &[("memory.max", "268435456"), ("memory.high", "67108864")]);
    cgroup::limit(&group, &Limits { memory_mb: 128, ..LIMITS }).unwrap();
    assert_holds(&folder, &[("memory.max", "134217728"), ("memory.high", "max")]);
}

#[test]
fn version_2_reads_use_and_memory_kills() {
    let (_parent, folder, group) = version_2();
    assert_eq!(cgroup::pids(&group), [41, 42]);
    assert_eq!(
        cgroup::sample(&group).unwrap(),
        Sample { memory_mb: 101, cpu: Duration::from_millis(1500), ..Sample::default() }
    );
    fill(&folder, &[("memory.events", "low 0\nhigh 0\nmax 9\noom 0\noom_kill 2\noom_group_kill 1\n")]);
    assert_eq!(cgroup::memory_kill(&group), Some(MemoryKill::NodeRanOut));
    fill(&folder, &[("memory.events", "low 0\nhigh 0\nmax 9\noom 1\noom_kill 2\noom_group_kill 1\n")]);
    assert_eq!(cgroup::memory_kill(&group), Some(MemoryKill::AtLimit { peak_mb: 256 }));
    fill(&folder, &[("memory.peak", "269484032\n")]);
    assert_eq!(cgroup::sample(&group).unwrap().memory_kill, Some(MemoryKill::AtLimit { peak_mb: 257 }));
}

#[test]
fn version_2_counts_the_kernels_memory_and_sees_a_stall() {
    let (_parent, folder, group) = version_2();
    let stat = format!("anon {}\nkernel {}\nslab_reclaimable {}\n", 10 * MIB, 120 * MIB, 80 * MIB);
    fill(&folder, &[("memory.stat", &stat), ("memory.current", &(130 * MIB).to_string())]);
    for (high_mb, memory_mb, is_stalled) in [(130, 50, false), (128, 130, true)] {
        fill(&folder, &[("memory.high", &(high_mb * MIB).to_string())]);
        let sample = cgroup::sample(&group).unwrap();
        assert_eq!((sample.memory_mb, sample.is_stalled), (memory_mb, is_stalled));
    }
}

#[test]
fn version_1_blames_the_limit_only_if_the_container_reached_it() {
    let folder = TempDir::new().unwrap();
    let memory = folder.path().to_owned();
    let group = CgroupV1 { freezer: memory.clone(), memory, cpu: None, cpuacct: None, pids: None };
    for (peak_mb, kill) in [(256, MemoryKill::AtLimit { peak_mb: 256 }), (200, MemoryKill::NodeRanOut)] {
        let files = [
            ("memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n"),
            ("memory.limit_in_bytes", "268435456\n"),
            ("memory.max_usage_in_bytes", &(peak_mb * MIB).to_string()),
        ];
        fill(folder.path(), &files);
        assert_eq!(v1::memory_kill(&group), Some(kill));
    }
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
fn under_version_2_containers_never_leave_the_agents_scope() {
    let root = TempDir::new().unwrap();
    let own = root.path().join("own.scope");
    let pid = std::process::id().to_string();
    let leaf = own.join("heddle-agent");
    fill(root.path(), &[("cgroup.procs", "1\n2\n")]);
    fill(&leaf, &[("cgroup.procs", "")]);
    assert_eq!(ParentCgroup::find(root.path()).unwrap().folder, root.path());
    for (members, home) in [("7\n8\n", None), ("", Some(&own)), (&pid, Some(&own))] {
        assert_holds(&leaf, &[("cgroup.procs", "")]);
        fill(&own, &[("cgroup.type", "domain\n"), ("cgroup.procs", members), ("memory.max", "max\n")]);
        assert_eq!(ParentCgroup::find(&own).ok().map(|home| home.folder).as_ref(), home);
    }
    assert_holds(&leaf, &[("cgroup.procs", &pid)]);
    assert_eq!(ParentCgroup::find(&leaf).unwrap().folder, own);
}

#[test]
fn under_version_2_a_services_containers_go_into_the_unit_beside_it() {
    let slice = TempDir::new().unwrap();
    let own = slice.path().join("heddle-nm.service");
    let unit = slice.path().join("heddle-containers.service");
    fill(&own, &[("cgroup.type", "domain\n"), ("cgroup.procs", "")]);
    assert_eq!(ParentCgroup::find(&own).unwrap(), ParentCgroup { folder: own.clone(), blocks_restart: true });
    fill(&unit, &[("cgroup.procs", "7\n")]);
    fill(&unit.join("heddle-keepers"), &[("cgroup.procs", "")]);
    assert_eq!(
        ParentCgroup::find(&own).unwrap(),
        ParentCgroup { folder: unit.clone(), blocks_restart: false }
    );
    assert_holds(&unit, &[("heddle-keepers/cgroup.procs", "7")]);
}
