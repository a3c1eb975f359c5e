//! Finds the agent's own cgroups, and chooses how to enforce limits.

use std::path::{Path, PathBuf};
use std::{fs, io, process};

use anyhow::{Result, bail};
use protocol::records::ContainerId;

use super::group::{create_folder, number, read, write};
use super::v1::GroupV1;
use super::v2::{self, GroupV2};
use super::{Group, Limits, MIB};
use crate::settings::ENFORCEMENT;

/// Where the agent itself goes under v2.
const LEAF: &str = "heddle-agent";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Best,
    Cgroups,
    Watch,
}

pub(crate) struct Enforcement {
    /// The parent of the containers' groups.
    pub(crate) group: Option<Group>,
    /// For people.
    pub(crate) description: String,
}

impl Enforcement {
    /// `name` tells this agent from others on the machine. `parent` takes the place of the agent's own group.
    pub(crate) fn choose(mode: Mode, parent: Option<&Path>, name: &str) -> Result<Self> {
        let reason = match mode {
            Mode::Watch => format!("{ENFORCEMENT} is watch"),
            Mode::Best | Mode::Cgroups => match Mounts::of("self").usable(parent, name) {
                Ok(enforcement) => return Ok(enforcement),
                Err(error) if mode == Mode::Cgroups => bail!("{ENFORCEMENT} is cgroups, but {error}"),
                Err(error) => error.to_string(),
            },
        };
        let description = format!("watching the real memory of process trees, without cgroups ({reason})");
        Ok(Self { group: None, description })
    }
}

/// The machine's memory, or the lowest limit of the groups that the agent is in.
pub(crate) fn available_memory_mb() -> i64 {
    let machine = rustix::system::sysinfo();
    let machine_bytes = (machine.totalram as i64).saturating_mul(machine.mem_unit.into());
    Mounts::of("self").memory_limit().map_or(machine_bytes, |limit| limit.min(machine_bytes)) / MIB
}

pub(super) struct Mounts {
    /// `/proc/self/mountinfo`.
    pub(super) table: String,
    /// A process's `cgroup` file.
    pub(super) memberships: String,
}

impl Mounts {
    fn of(process: &str) -> Self {
        let read = |path: &str| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        Self { table: read("/proc/self/mountinfo"), memberships: read(&format!("/proc/{process}/cgroup")) }
    }

    /// The folder of a group, by default the agent's, under a v1 controller or, for `""`, under v2.
    pub(super) fn folder(&self, controller: &str, group: Option<&Path>) -> Option<PathBuf> {
        let lists = |list: &str| list.split(',').any(|name| name == controller);
        let own = self.memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            lists(controllers).then_some(Path::new(path))
        });
        let group = Path::new("/").join(group.or(own)?);
        self.table.lines().find_map(|line| {
            let (place, kind) = line.split_once(" - ")?;
            let is_wanted = match kind.split(' ').collect::<Vec<_>>()[..] {
                ["cgroup2", ..] => controller.is_empty(),
                ["cgroup", _, options] => lists(options),
                _ => false,
            };
            let mut place = place.split(' ').skip(3);
            let (root, point) = (place.next()?, place.next().filter(|_| is_wanted)?);
            Some(Path::new(point).join(group.strip_prefix(root).ok()?))
        })
    }

    pub(super) fn memory_limit(&self) -> Option<i64> {
        let lowest = |(controller, file)| {
            self.folder(controller, None)?.ancestors().filter_map(|folder| number(folder, file)).min()
        };
        [("memory", "memory.limit_in_bytes"), ("", "memory.max")].into_iter().filter_map(lowest).min()
    }

    fn usable(&self, parent: Option<&Path>, name: &str) -> io::Result<Enforcement> {
        let (version, above, controllers) = match self.folder("memory", parent) {
            Some(memory) => self.version_1(memory, parent)?,
            None => self.version_2(parent)?,
        };
        let group = above.child(name);
        try_out(&group)?;
        Ok(Enforcement {
            group: Some(group),
            description: format!("cgroup v{version} ({})", controllers.join(", ")),
        })
    }

    fn version_1(
        &self,
        memory: PathBuf,
        parent: Option<&Path>,
    ) -> io::Result<(u8, Group, Vec<&'static str>)> {
        let writable = |controller| self.folder(controller, parent).filter(|folder| may_write(folder));
        let freezer = writable("freezer").ok_or_else(|| denied("the cgroups"))?;
        let group = GroupV1 {
            memory,
            freezer,
            cpu: writable("cpu"),
            cpuacct: writable("cpuacct"),
            pids: writable("pids"),
        };
        let optional = [group.cpu.as_ref().map(|_| "cpu"), group.pids.as_ref().map(|_| "pids")];
        let controllers = ["memory"].into_iter().chain(optional.into_iter().flatten()).collect();
        Ok((1, Group::V1(group), controllers))
    }

    fn version_2(&self, parent: Option<&Path>) -> io::Result<(u8, Group, Vec<&'static str>)> {
        let own = self.folder("", parent).ok_or_else(|| io::Error::other("no cgroups are mounted"))?;
        let folder = home_under_v2(&own)?;
        let controllers = v2::controllers(folder, "cgroup.controllers");
        if !controllers.contains(&"memory") {
            return Err(io::Error::other(format!("{} has no memory controller", folder.display())));
        }
        v2::delegate(folder)?;
        Ok((2, Group::V2(GroupV2(folder.to_owned())), controllers))
    }
}

/// Under v2 a group that holds processes cannot pass controllers on, unless it is the root. So the agent moves
/// out of a group that it has to itself, and from a shared one, such as a terminal's, it uses the parent.
pub(super) fn home_under_v2(own: &Path) -> io::Result<&Path> {
    let members = read(own, "cgroup.procs")?;
    let is_root = !own.join("cgroup.type").exists();
    let is_alone = members.trim() == process::id().to_string();
    let folder = match own.parent() {
        Some(parent) if own.ends_with(LEAF) => parent,
        _ if is_root || is_alone || members.is_empty() => own,
        // Containers must not escape a limit that was meant for them.
        Some(parent) if number(own, "memory.max").is_none() && parent.join("cgroup.procs").exists() => parent,
        _ => {
            return Err(io::Error::other(format!("the agent shares {} with other processes", own.display())));
        }
    };
    if !may_write(folder) {
        return Err(denied(&folder.to_string_lossy()));
    }
    if folder == own && is_alone && !is_root {
        create_folder(&own.join(LEAF))?;
        write(&own.join(LEAF), "cgroup.procs", 0)?;
    }
    Ok(folder)
}

/// For whoever ends containers without their agent: under cgroup v1 a frozen process dies only once it thaws.
pub fn thaw_container_of(pid: u32) {
    let folder = Mounts::of(&pid.to_string()).folder("freezer", None);
    let is_container = |folder: &PathBuf| {
        folder.file_name().and_then(|name| name.to_str()?.parse::<ContainerId>().ok()).is_some()
    };
    folder.filter(is_container).map(|folder| write(&folder, "freezer.state", "THAWED"));
}

fn may_write(folder: &Path) -> bool {
    rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok()
}

fn denied(what: &str) -> io::Error {
    io::Error::other(format!("this user may not write to {what}"))
}

/// Does all that a launch does, so that the agent falls back now rather than fail every container.
fn try_out(parent: &Group) -> io::Result<()> {
    let limits = Limits {
        memory_mb: 64,
        backstop_mb: None,
        vcores: 1,
        is_opportunistic: false,
        quota_cores: None,
        processes: 1,
    };
    let probe = parent.child("probe");
    let result = probe.create(&limits).and_then(|()| try_entering(&probe)).and_then(|()| probe.freeze(false));
    probe.remove();
    probe.remove_parent();
    result
}

/// The right to move a process is checked only when one moves.
fn try_entering(group: &Group) -> io::Result<()> {
    for entrance in group.entrances()? {
        let mut shell = process::Command::new("/bin/sh");
        if !shell.args(["-c", "echo 0"]).stdout(entrance).stderr(process::Stdio::null()).status()?.success() {
            return Err(io::Error::other("a process cannot join a new cgroup"));
        }
    }
    Ok(())
}
