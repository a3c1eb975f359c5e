//! Where the agent keeps things.
//!
//! ```text
//! state/  heddle-format, journal, managers.json, exits/CONTAINER[-RUN]
//! local/  heddle-format, apps/APPLICATION/CONTAINER/, cache/ENTRY/, users/USER/, public/
//! logs/   APPLICATION/containers.jsonl, APPLICATION/CONTAINER/FILE, APPLICATION/CONTAINER.results
//! ```
//!
//! Where users are kept apart, each owns its `apps/APPLICATION`, `cache/ENTRY`, `users/USER`, `APPLICATION/CONTAINER` and
//! results, and root owns the rest.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use model::records::ApplicationId;

use super::accounts::Account;

pub(crate) const FORMAT_FILE: &str = "heddle-format";
pub(crate) const MANAGERS_FILE: &str = "managers.json";
/// The subfolders of a local folder that the agent itself owns.
pub(crate) const INNER_FOLDERS: [&str; 4] = ["apps", "cache", "public", "users"];

/// No list is empty, and every path is absolute.
#[derive(Clone, Debug)]
pub(crate) struct Folders {
    pub(crate) state: PathBuf,
    pub(crate) local: Vec<PathBuf>,
    pub(crate) logs: Vec<PathBuf>,
}

impl Folders {
    pub(crate) fn journal(&self) -> PathBuf {
        self.state.join("journal")
    }

    /// Where a keeper leaves its container's outcome if the agent is away.
    pub(crate) fn exits(&self) -> PathBuf {
        exits_in(&self.state)
    }
}

pub(crate) fn cache_in(local: &Path) -> PathBuf {
    local.join("cache")
}

pub(crate) fn applications_in(local: &Path) -> PathBuf {
    local.join("apps")
}

pub(crate) fn application_in(local: &Path, id: ApplicationId) -> PathBuf {
    applications_in(local).join(id.to_string())
}

pub(crate) fn exits_in(state: &Path) -> PathBuf {
    state.join("exits")
}

/// The folder of the configuration that every container may read.
pub(crate) fn conf_in(local: &Path) -> PathBuf {
    local.join("public/conf")
}

pub(crate) fn programs_in(local: &Path) -> PathBuf {
    local.join("public/bin")
}

pub(crate) fn users_in(local: &Path) -> PathBuf {
    local.join("users")
}

/// A user's own folder. The name is escaped, so that it is one component of a path and can stand in a comma list.
pub(crate) fn user_in(local: &Path, user: &str) -> PathBuf {
    let name = user.replace('%', "%25").replace('/', "%2F").replace(',', "%2C");
    users_in(local).join(name.strip_prefix('.').map_or_else(|| name.clone(), |rest| format!("%2E{rest}")))
}

pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The paths in a folder. One that cannot be read has none.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Makes a folder that only the account, or else the agent's user, may enter. Its parent must be the agent's.
pub(crate) fn create_for(account: Option<&Account>, folder: &Path) -> Result<()> {
    let create = || {
        let make = || DirBuilder::new().mode(0o700).create(folder);
        let made = make().or_else(|error| match (error.kind(), folder.parent()) {
            (ErrorKind::NotFound, Some(parent)) => fs::create_dir_all(parent).and_then(|()| make()),
            _ => Err(error),
        });
        made.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?;
        let Some(Account { uid, gid, .. }) = account else { return Ok(()) };
        match fs::symlink_metadata(folder)?.uid() {
            owner if owner == uid.as_raw() => Ok(()),
            0 => lchown(folder, Some(uid.as_raw()), Some(gid.as_raw())),
            _ => Err(io::Error::other("it belongs to another user")),
        }
    };
    create().with_context(|| format!("cannot create {}", folder.display()))
}
