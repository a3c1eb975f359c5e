//! Offers Heddle's programs to every container, although the agent's own program may lie where only root can go.
//!
//! Each local folder has its own copy, so a container needs only the disk that it works on.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};

use super::folders::programs_in;

/// Either of these programs can be the AM of a `heddle run` job.
const PROGRAMS: [&str; 2] = ["heddle", "am-client"];

/// Where containers find Heddle's programs.
pub(crate) enum Programs {
    /// The programs are used where they are, in the folder of the agent's program.
    InPlace(PathBuf),
    /// Each local folder gets copies, because users could not run or find the originals. `sources` has the name and the
    /// original of each.
    Copied { own: PathBuf, sources: Vec<(&'static str, PathBuf)> },
}

impl Programs {
    /// `is_heddle` says that the running program is the `heddle` command, whatever its file is called.
    pub(crate) fn find(is_heddle: bool, users_are_separate: bool) -> Result<Self> {
        let own = env::current_exe().context("cannot find the agent's own program")?;
        let folder = own.parent().unwrap_or(&own);
        let mut sources = Vec::from(PROGRAMS.map(|name| (name, folder.join(name))));
        if is_heddle {
            sources[0].1.clone_from(&own);
        }
        sources.retain(|(_, source)| source.is_file());
        let is_usable = |(name, source): &(&str, PathBuf)| {
            source.ends_with(name) && (!users_are_separate || source.ancestors().all(others_may_execute))
        };
        Ok(if sources.iter().all(is_usable) {
            Self::InPlace(folder.to_owned())
        } else {
            Self::Copied { own, sources }
        })
    }

    pub(crate) fn folder_for(&self, local: &Path) -> PathBuf {
        match self {
            Self::InPlace(folder) => folder.clone(),
            Self::Copied { .. } => programs_in(local),
        }
    }

    /// Makes the copies that are missing. With `replaces_all`, it also replaces those of an earlier agent.
    pub(crate) fn install_in(&self, local: &Path, replaces_all: bool) -> io::Result<()> {
        let Self::Copied { own, sources } = self else { return Ok(()) };
        for (name, source) in sources {
            let copy = programs_in(local).join(name);
            if copy.exists() && !replaces_all {
                continue;
            }
            if source.exists() {
                link_or_copy(source, &copy)?;
            } else if source == own {
                fs::create_dir_all(programs_in(local))?;
                durable::replace(&copy, 0o755, File::open("/proc/self/exe")?)?;
            }
        }
        Ok(())
    }
}

fn link_or_copy(source: &Path, copy: &Path) -> io::Result<()> {
    let link = copy.with_file_name("draft");
    fs::create_dir_all(copy.parent().unwrap_or(copy))?;
    let _ = fs::remove_file(&link);
    if others_may_execute(source) && fs::hard_link(source, &link).is_ok() {
        return fs::rename(&link, copy);
    }
    durable::replace(copy, 0o755, File::open(source)?).map(drop)
}

pub(crate) fn others_may_execute(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.permissions().mode() & 0o001 != 0)
}
