//! Where the agent keeps things.
//!
//! ```text
//! state/  heddle-format, journal, exits/CONTAINER
//! local/  heddle-format, apps/APPLICATION/CONTAINER/, cache/ENTRY/
//! logs/   APPLICATION/containers.jsonl, APPLICATION/CONTAINER/FILE
//! ```

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use protocol::records::{ApplicationId, ContainerId};

const FORMAT_FILE: &str = "heddle-format";
const FORMAT_PREFIX: &str = "nm-agent ";
const FORMAT: u32 = 1;

/// No list is empty, and every path is absolute.
#[derive(Clone, Debug)]
pub(crate) struct Folders {
    pub(crate) state: PathBuf,
    pub(crate) local: Vec<PathBuf>,
    pub(crate) logs: Vec<PathBuf>,
}

impl Folders {
    /// Claims the folders for as long as the result lives. A folder that is refused is left as it was.
    pub(crate) fn lock(&self) -> Result<Vec<File>> {
        let (mut locks, mut seen) = (Vec::new(), BTreeSet::new());
        for folder in [&self.state].into_iter().chain(&self.local) {
            let context = || format!("cannot use the folder {}", folder.display());
            let real =
                fs::create_dir_all(folder).and_then(|()| folder.canonicalize()).with_context(context)?;
            if seen.insert(real) {
                locks.push(claim(folder).with_context(context)?);
            }
        }
        Ok(locks)
    }

    pub(crate) fn create(&self) -> Result<()> {
        for folder in self.caches().chain(self.logs.iter().cloned()) {
            fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        }
        create_private(&self.exits()).with_context(|| format!("cannot create {}", self.exits().display()))
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.state.join("journal")
    }

    /// Where a keeper leaves its container's outcome if the agent is away.
    pub(crate) fn exits(&self) -> PathBuf {
        self.state.join("exits")
    }

    pub(crate) fn caches(&self) -> impl Iterator<Item = PathBuf> {
        self.local.iter().map(|local| cache_in(local))
    }

    pub(crate) fn application_logs(&self, id: ApplicationId) -> PathBuf {
        self.logs[id.number.unsigned_abs() as usize % self.logs.len()].join(id.to_string())
    }

    pub(crate) fn container_logs(&self, id: ContainerId) -> PathBuf {
        self.application_logs(id.application()).join(id.to_string())
    }
}

pub(crate) fn cache_in(local: &Path) -> PathBuf {
    local.join("cache")
}

pub(crate) fn application_in(local: &Path, id: ApplicationId) -> PathBuf {
    local.join(format!("apps/{id}"))
}

fn claim(folder: &Path) -> Result<File> {
    let lock = File::open(folder)?;
    // An agent that has just been killed may take a moment to let go.
    for tries_left in (0..25).rev() {
        match lock.try_lock() {
            Ok(()) => break,
            Err(TryLockError::WouldBlock) if tries_left > 0 => sleep(Duration::from_millis(20)),
            Err(TryLockError::WouldBlock) => {
                bail!("it is in use by another node agent; stop that one, or give each its own folders")
            }
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    let path = folder.join(FORMAT_FILE);
    let text = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            write_whole(&path, format!("{FORMAT_PREFIX}{FORMAT}\n").as_bytes())?;
            return Ok(lock);
        }
        read => String::from_utf8_lossy(&read?).into_owned(),
    };
    match text.trim().strip_prefix(FORMAT_PREFIX).and_then(|version| version.parse::<u32>().ok()) {
        Some(FORMAT) => Ok(lock),
        Some(newer @ FORMAT..) => {
            bail!("it has format {newer}, which is newer than this build's {FORMAT}; run the newer release")
        }
        _ => bail!("its file {FORMAT_FILE} is damaged; move the folder away to start afresh"),
    }
}

/// Readers see the old file or the whole new one, also after a power cut. Only the owner may read it.
pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<File> {
    use std::io::Write;
    use std::os::unix::fs::OpenOptionsExt;

    let draft = path.with_extension("new");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_data()?;
    fs::rename(&draft, path)?;
    Ok(file)
}

pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The paths in a folder. One that cannot be read has none.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Removes a folder that a container has had the use of. It follows no links.
pub(crate) fn remove_tree(folder: &Path) {
    let remove = || match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    };
    let retry = |_| {
        visit(folder, |path, file| {
            if file.is_dir() {
                let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
            }
        });
        remove()
    };
    if let Err(error) = remove().or_else(retry) {
        tracing::warn!("cannot remove {}: {error}", folder.display());
    }
}

/// Shows `visitor` everything at and below `root`, each folder before its contents. It follows no links.
pub(crate) fn visit(root: &Path, mut visitor: impl FnMut(&Path, &fs::Metadata)) {
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let Ok(file) = fs::symlink_metadata(&path) else { continue };
        visitor(&path, &file);
        if file.is_dir() {
            pending.extend(entries(&path));
        }
    }
}

pub(crate) fn size_bytes(root: &Path) -> u64 {
    let mut total = 0u64;
    visit(root, |_, file| total = total.saturating_add(if file.is_file() { file.len() } else { 0 }));
    total
}
