//! Names for a container's processes and cgroup, which stay valid across a restart of the agent.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// One process. Its start time and boot tell it apart from any later process with the same pid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    /// In clock ticks since the boot.
    pub started_ticks: u64,
    /// A hash of the kernel's boot id.
    pub boot: u32,
}

/// A container's processes. The keeper is their subreaper, so even a daemon stays below it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessTree {
    pub keeper: Process,
    /// The process that the keeper started.
    pub root: Option<Process>,
    pub cgroup: Option<Cgroup>,
}

/// A cgroup, named by its folders.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cgroup {
    V1(CgroupV1),
    /// In version 2 all controllers share one folder.
    V2(PathBuf),
}

/// In version 1 each controller has its own folder. An absent controller is one that the agent cannot use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CgroupV1 {
    pub memory: PathBuf,
    pub freezer: PathBuf,
    pub cpu: Option<PathBuf>,
    pub cpuacct: Option<PathBuf>,
    pub pids: Option<PathBuf>,
}

impl Cgroup {
    #[must_use]
    pub fn child(&self, name: &str) -> Self {
        let below = |folder: &Option<PathBuf>| folder.as_ref().map(|folder| folder.join(name));
        match self {
            Self::V1(parent) => Self::V1(CgroupV1 {
                memory: parent.memory.join(name),
                freezer: parent.freezer.join(name),
                cpu: below(&parent.cpu),
                cpuacct: below(&parent.cpuacct),
                pids: below(&parent.pids),
            }),
            Self::V2(parent) => Self::V2(parent.join(name)),
        }
    }

    /// The list is never empty.
    pub fn folders(&self) -> Vec<&Path> {
        match self {
            Self::V1(CgroupV1 { memory, freezer, cpu, cpuacct, pids }) => {
                let optional = [cpu, cpuacct, pids].into_iter().flatten();
                let mut folders: Vec<&Path> =
                    optional.chain([memory, freezer]).map(PathBuf::as_path).collect();
                // Controllers can share a folder, as `cpu` and `cpuacct` often do.
                folders.dedup();
                folders
            }
            Self::V2(folder) => vec![folder],
        }
    }
}
