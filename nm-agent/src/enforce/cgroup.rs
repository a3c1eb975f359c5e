//! One interface to a cgroup of either version.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use nm_core::{Cgroup, CgroupV1};

use super::{LEAST_QUOTA_CORES, Limits, MIB, MemoryKill, Sample, Unenforced, v1, v2};
use crate::system::folders::entries;

/// The period of a CPU quota, which is the kernel's default.
pub(super) const QUOTA_PERIOD_US: f64 = 100_000.0;

/// Fails unless every limit has been set.
pub(crate) fn create(cgroup: &Cgroup, limits: &Limits) -> io::Result<()> {
    make_folders(cgroup)?;
    match cgroup {
        Cgroup::V1(group) => v1::set_up(group, limits),
        Cgroup::V2(group) => v2::set_up(group, limits),
    }
}

/// Also creates the agent's parent cgroup, which exists only while it has containers.
pub(super) fn make_folders(cgroup: &Cgroup) -> io::Result<()> {
    let make = || match cgroup {
        Cgroup::V1(_) => {
            for folder in cgroup.folders() {
                create_folder(folder)?;
            }
            Ok(())
        }
        Cgroup::V2(group) => v2::make_folders(group),
    };
    // A keeper that is exiting may remove the parent between two steps, so there is a second try.
    make().or_else(|_| make())
}

/// The group must exist.
pub(super) fn unenforced(cgroup: &Cgroup) -> Unenforced {
    match cgroup {
        Cgroup::V1(group) => v1::unenforced(group),
        Cgroup::V2(group) => v2::unenforced(group),
    }
}

/// Moves the calling keeper into the systemd unit of this container, if there is such a unit. Then nothing that
/// systemd does to the agent's unit reaches the keeper.
pub(crate) fn move_keeper_to_unit(cgroup: &Cgroup) -> io::Result<()> {
    match cgroup {
        Cgroup::V1(_) => Ok(()),
        Cgroup::V2(group) => v2::move_keeper_to_unit(group),
    }
}

pub(super) fn limit(cgroup: &Cgroup, limits: &Limits) -> io::Result<()> {
    match cgroup {
        Cgroup::V1(group) => v1::limit(group, limits),
        Cgroup::V2(group) => v2::limit(group, limits),
    }
}

/// A new process joins the group by writing `0` to each of these.
pub(crate) fn join_files(cgroup: &Cgroup) -> io::Result<Vec<File>> {
    // Under cgroup v1, moving a single thread through `tasks` spares the kernel a machine-wide lock.
    let name = if matches!(cgroup, Cgroup::V1(_)) { "tasks" } else { "cgroup.procs" };
    cgroup.folders().iter().map(|folder| File::options().write(true).open(folder.join(name))).collect()
}

pub(super) fn pids(cgroup: &Cgroup) -> Vec<i32> {
    let text = read(cgroup.folders()[0], "cgroup.procs").unwrap_or_default();
    text.lines().filter_map(|pid| pid.parse().ok()).collect()
}

pub(super) fn freeze(cgroup: &Cgroup, frozen: bool) -> io::Result<()> {
    match cgroup {
        Cgroup::V1(group) => write(&group.freezer, "freezer.state", if frozen { "FROZEN" } else { "THAWED" }),
        Cgroup::V2(group) => write(group, "cgroup.freeze", u8::from(frozen)),
    }
}

/// Lets a container that is being killed die quickly. Exiting takes CPU time, and at the lowest weight or quota it gets
/// almost none.
pub(crate) fn lift_cpu_limits(cgroup: &Cgroup) {
    match cgroup {
        Cgroup::V1(CgroupV1 { cpu: Some(cpu), .. }) => {
            let _ = write(cpu, "cpu.shares", v1::SHARES_PER_VCORE);
            let _ = write(cpu, "cpu.cfs_quota_us", v1::NO_QUOTA);
        }
        Cgroup::V1(_) => {}
        Cgroup::V2(group) => _ = write(group, "cpu.weight", v2::WEIGHT_PER_VCORE),
    }
}

/// The first step of a kill. Errors are ignored, because not every kernel has these files and the caller goes on to
/// signal each process.
pub(super) fn stop_forks(cgroup: &Cgroup) {
    let _ = match cgroup {
        Cgroup::V1(group) => group.pids.as_ref().map_or(Ok(()), |pids| write(pids, "pids.max", 0)),
        Cgroup::V2(group) => write(group, "cgroup.kill", 1).or_else(|_| write(group, "pids.max", 0)),
    };
}

pub(super) fn sample(cgroup: &Cgroup) -> io::Result<Sample> {
    match cgroup {
        Cgroup::V1(group) => v1::sample(group),
        Cgroup::V2(group) => v2::sample(group),
    }
}

pub(crate) fn memory_kill(cgroup: &Cgroup) -> Option<MemoryKill> {
    match cgroup {
        Cgroup::V1(group) => v1::memory_kill(group),
        Cgroup::V2(group) => v2::memory_kill(group),
    }
}

/// Whether the memory that is still charged to the cgroup, such as shared memory, is too little to matter to the next
/// container.
pub(crate) fn is_nearly_empty(cgroup: &Cgroup, limits: &Limits) -> bool {
    let charged = match cgroup {
        Cgroup::V1(group) => number(&group.memory, "memory.usage_in_bytes"),
        Cgroup::V2(group) => number(group, "memory.current"),
    };
    let limit_mb = limits.soft_limit_mb.unwrap_or(limits.memory_mb);
    charged.is_some_and(|bytes| bytes <= (limit_mb / 64).min(4) * MIB)
}

/// Removes the empty groups below this one, which a keeper that was killed may have left.
pub(crate) fn remove_children(cgroup: &Cgroup, except: &[&Cgroup]) {
    let kept: Vec<&Path> = except.iter().flat_map(|group| group.folders()).collect();
    let children = cgroup.folders().into_iter().flat_map(entries);
    for child in children.filter(|child| !kept.contains(&&**child)) {
        let _ = fs::remove_dir(child);
    }
}

/// The cgroup's processes must have ended.
pub(crate) fn remove(cgroup: &Cgroup) {
    for folder in cgroup.folders() {
        remove_folder(folder);
    }
}

/// Removes the agent's own group, unless it has other containers.
pub(crate) fn remove_parent(cgroup: &Cgroup) {
    for it in cgroup.folders().iter().filter_map(|folder| folder.parent()) {
        let _ = fs::remove_dir(it);
    }
}

fn remove_folder(folder: &Path) {
    for pause_ms in [0, 1, 10, 100] {
        if !fs::remove_dir(folder).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy) {
            return;
        }
        // The container made groups of its own, or the kernel has not finished with a process.
        for child in entries(folder).filter(|path| path.is_dir()) {
            remove_folder(&child);
        }
        sleep(Duration::from_millis(pause_ms));
    }
}

pub(super) fn quota_us(limits: &Limits) -> Option<i64> {
    limits.quota_cores.map(|cores| (cores.max(LEAST_QUOTA_CORES) * QUOTA_PERIOD_US) as i64)
}

pub(super) fn create_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder).map_err(|error| about(folder, &error))
}

pub(super) fn read(folder: &Path, name: &str) -> io::Result<String> {
    fs::read_to_string(folder.join(name)).map_err(|error| about(&folder.join(name), &error))
}

pub(super) fn number(folder: &Path, name: &str) -> Option<i64> {
    read(folder, name).ok()?.trim().parse().ok()
}

pub(super) fn write(folder: &Path, name: &str, value: impl Display) -> io::Result<()> {
    let path = folder.join(name);
    let file = File::options().write(true).truncate(true).open(&path);
    file.and_then(|mut file| file.write_all(value.to_string().as_bytes()))
        .map_err(|error| about(&path, &error))
}

pub(super) fn require_rights(folder: &Path) -> io::Result<()> {
    match rustix::fs::access(folder, rustix::fs::Access::WRITE_OK) {
        Ok(()) => Ok(()),
        Err(rustix::io::Errno::NOENT) => Err(io::Error::other(format!("there is no {}", folder.display()))),
        Err(_) => Err(io::Error::other(format!("this user may not write to {}", folder.display()))),
    }
}

fn about(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
