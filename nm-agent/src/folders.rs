//! Where the agent keeps things.
//!
//! ```text
//! state/  heddle-format, journal, exits/CONTAINER
//! local/  heddle-format, apps/APPLICATION/CONTAINER/, cache/ENTRY/, public/
//! logs/   APPLICATION/containers.jsonl, APPLICATION/CONTAINER/FILE
//! ```
//!
//! Where users are kept apart, each owns its `apps/APPLICATION`, `cache/ENTRY` and `APPLICATION/CONTAINER`, and
//! root owns the rest.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use codec::Format;
use protocol::records::{ApplicationId, ContainerId};

use crate::public::others_may_execute;
use crate::users::Account;

const FORMAT_FILE: &str = "heddle-format";
const FORMAT_PREFIX: &str = "nm-agent ";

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

    /// Makes every agent that lacks `format` refuse to start here. Only the state folder must take the mark, since
    /// a local folder may be on a disk that has failed.
    pub(crate) fn raise_format(&self, format: Format) -> io::Result<()> {
        for local in &self.local {
            if let Err(error) = write_format(local, format) {
                tracing::warn!("cannot write {FORMAT_FILE} in {}: {error}", local.display());
            }
        }
        write_format(&self.state, format)
    }

    /// For an agent that keeps users apart: they may pass through its folders, and may change none of them.
    pub(crate) fn guard(&self) -> Result<()> {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        let inner = self.local.iter().flat_map(|local| [local.clone(), local.join("apps"), cache_in(local)]);
        let passed: Vec<PathBuf> = inner.chain(self.logs.iter().cloned()).chain([self.public()]).collect();
        let mut above = BTreeSet::new();
        for folder in passed.iter().chain([&self.state]) {
            let (name, context) =
                (folder.display(), || format!("cannot use the folder {}", folder.display()));
            let found =
                fs::create_dir_all(folder).and_then(|()| fs::metadata(folder)).with_context(context)?;
            ensure!(
                found.uid() == 0 && found.mode() & 0o022 == 0,
                "on a secure cluster only root may be able to change {name}; check what it holds, and then run \
                 `chown root {name} && chmod go-w {name}`"
            );
            let is_passed = passed.contains(folder);
            if is_passed && found.mode() & 0o011 != 0o011 {
                fs::set_permissions(folder, Permissions::from_mode(found.mode() | 0o011))
                    .with_context(context)?;
            }
            let real = folder.canonicalize().with_context(context)?;
            above.extend(real.ancestors().skip(1).map(|above| (above.to_owned(), is_passed)));
        }
        let doubts: BTreeSet<_> =
            above.iter().filter_map(|(folder, is_passed)| doubt(folder, *is_passed)).collect();
        doubts.iter().for_each(|doubt| tracing::warn!("{doubt}"));
        Ok(())
    }

    /// For what [every container may read](crate::public).
    pub(crate) fn public(&self) -> PathBuf {
        self.local[0].join("public")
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

/// What is amiss with a folder above the agent's own.
fn doubt(folder: &Path, is_passed: bool) -> Option<String> {
    const STICKY: u32 = 0o1000;
    let (found, name) = (fs::metadata(folder).ok()?, folder.display());
    if found.uid() != 0 || (found.mode() & 0o022 != 0 && found.mode() & STICKY == 0) {
        Some(format!(
            "others than root may change {name}, and so could swap this node's folders and become root"
        ))
    } else {
        (is_passed && !others_may_execute(folder)).then(|| {
            format!("only root's containers can run until users may pass through {name}: `chmod o+x {name}`")
        })
    }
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
            // The cluster may still have the first format. If not, the leader's welcome raises this one.
            write_format(folder, Format::FIRST)?;
            return Ok(lock);
        }
        read => String::from_utf8_lossy(&read?).into_owned(),
    };
    match text.trim().strip_prefix(FORMAT_PREFIX).and_then(|version| version.parse::<u32>().ok()) {
        Some(newer) if Format::from_u32(newer) > Format::NEWEST => bail!(
            "it has format {newer}, which is newer than this build's {}; run the newer release",
            Format::NEWEST
        ),
        Some(1..) => Ok(lock),
        _ => bail!("its file {FORMAT_FILE} is damaged; move the folder away to start afresh"),
    }
}

fn write_format(folder: &Path, format: Format) -> io::Result<()> {
    write_whole(&folder.join(FORMAT_FILE), format!("{FORMAT_PREFIX}{format}\n").as_bytes()).map(drop)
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
