//! Takes one of the agent's folders into use: creates it, checks who may change it, locks it and reads its format.

use std::collections::HashMap;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::thread::sleep;
use std::time::Duration;

use hadoop::security::warn_seldom;
use schema::Format;

use super::Role;
use crate::system::folders::{FORMAT_FILE, INNER_FOLDERS};
use crate::system::lock;
use crate::system::programs::others_may_execute;

const FORMAT_PREFIX: &str = "nm-agent ";

/// Why a folder cannot be used.
pub(super) enum Fault {
    /// The folder belongs to another agent or to a newer release, so this agent has been started by mistake.
    Foreign(String),
    /// An admin must repair the folder.
    Misconfigured(String),
    Io(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Fault {
    pub(super) fn describe(&self, folder: &Path) -> String {
        match self {
            Self::Foreign(why) | Self::Misconfigured(why) => {
                format!("cannot use the folder {}: {why}", folder.display())
            }
            Self::Io(error) => format!("{} cannot be written: {error}", folder.display()),
        }
    }
}

/// A folder that is in use.
pub(super) struct Claim {
    /// The open folder, which holds the lock if the folder has one.
    handle: Arc<File>,
    identity: (u64, u64),
    /// The format that the folder's marker file names, if there is such a file.
    format: Option<Format>,
}

/// The locks that this agent holds, by device and inode, since two keys may name one folder.
#[derive(Default)]
pub(super) struct Locks(Mutex<HashMap<(u64, u64), Weak<File>>>);

impl Claim {
    /// A folder that is refused keeps its contents. `has_separate_users` says that containers run as their own users.
    pub(super) fn take(
        folder: &Path,
        role: Role,
        has_separate_users: bool,
        locks: &Locks,
    ) -> Result<Self, Fault> {
        durable::create_folders(folder, 0o777)?;
        if has_separate_users {
            check_folders_above(folder, role != Role::State)?;
            require_root_only(folder, role != Role::State)?;
        }
        let handle = File::open(folder)?;
        let identity = identity_of(&handle.metadata()?);
        if role == Role::Logs {
            return Ok(Self { handle: Arc::new(handle), identity, format: None });
        }
        let claim = Self { handle: locks.take(handle, identity)?, identity, format: read_format(folder)? };
        if role == Role::Local {
            for inner in INNER_FOLDERS.map(|name| folder.join(name)) {
                fs::create_dir_all(&inner)?;
                if has_separate_users {
                    require_root_only(&inner, true)?;
                }
            }
        }
        Ok(claim)
    }

    /// Whether the path still leads to the folder that was claimed.
    pub(super) fn is_current(&self, folder: &Path) -> io::Result<bool> {
        match fs::metadata(folder) {
            Ok(found) => Ok(identity_of(&found) == self.identity),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            Err(_) if self.handle.metadata().is_ok_and(|held| held.nlink() == 0) => Ok(false),
            // Creating the folder again would put this disk's work on the disk that holds its mount point.
            Err(_) => {
                Err(io::Error::other("it has been moved or unmounted; put it back, or create it again"))
            }
        }
    }

    /// Writes `format` into the marker file, so that an agent which does not know that format refuses to use the
    /// folder.
    pub(super) fn mark(&mut self, folder: &Path, format: Format) -> io::Result<()> {
        let path = folder.join(FORMAT_FILE);
        if self.format >= Some(format) && path.try_exists()? {
            return Ok(());
        }
        let format = self.format.map_or(format, |marked| marked.max(format));
        durable::replace(&path, 0o600, format!("{FORMAT_PREFIX}{format}\n").as_bytes())?;
        self.format = Some(format);
        Ok(())
    }
}

fn identity_of(folder: &fs::Metadata) -> (u64, u64) {
    (folder.dev(), folder.ino())
}

impl Locks {
    fn take(&self, handle: File, identity: (u64, u64)) -> Result<Arc<File>, Fault> {
        // An agent that has just been killed may take a moment to release its lock.
        for _ in 0..25 {
            if let Some(held) = lock(&self.0).get(&identity).and_then(Weak::upgrade) {
                return Ok(held);
            }
            match handle.try_lock() {
                Ok(()) => {
                    let handle = Arc::new(handle);
                    let mut locks = lock(&self.0);
                    locks.retain(|_, held| held.strong_count() > 0);
                    locks.insert(identity, Arc::downgrade(&handle));
                    return Ok(handle);
                }
                Err(TryLockError::WouldBlock) => sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        Err(Fault::Foreign(
            "it is in use by another node agent; stop that one, or give each its own folders".into(),
        ))
    }
}

fn read_format(folder: &Path) -> Result<Option<Format>, Fault> {
    let text = match fs::read(folder.join(FORMAT_FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => String::from_utf8_lossy(&read?).into_owned(),
    };
    match text.trim().strip_prefix(FORMAT_PREFIX).and_then(|version| version.parse::<u32>().ok()) {
        Some(newer) if Format::from_u32(newer) > Format::NEWEST => Err(Fault::Foreign(format!(
            "it has format {newer}, which is newer than this build's {}; run the newer release",
            Format::NEWEST
        ))),
        Some(known @ 1..) => Ok(Some(Format::from_u32(known))),
        _ => Err(Fault::Misconfigured(format!(
            "its file {FORMAT_FILE} is damaged; move the folder away to start afresh"
        ))),
    }
}

/// Checks that only root can change the folder. If `is_traversed`, it also lets users pass through the folder.
fn require_root_only(folder: &Path, is_traversed: bool) -> Result<(), Fault> {
    let found = fs::metadata(folder)?;
    if found.uid() != 0 || found.mode() & 0o022 != 0 {
        let name = folder.display();
        return Err(Fault::Misconfigured(format!(
            "on a secure cluster only root may be able to change {name}; check what it holds, and then run \
             `chown root {name} && chmod go-w {name}`"
        )));
    }
    if is_traversed && found.mode() & 0o011 != 0o011 {
        fs::set_permissions(folder, Permissions::from_mode(found.mode() | 0o011))?;
    }
    Ok(())
}

/// Refuses a folder that an account other than root could replace, because root would then write where that account says.
/// If `is_traversed`, it also warns of a folder above that users cannot pass through.
fn check_folders_above(folder: &Path, is_traversed: bool) -> Result<(), Fault> {
    const STICKY: u32 = 0o1000;
    // Each step of the configured path may be a link, so both the step and the path that it resolves to count.
    for step in folder.ancestors() {
        let resolved = step.canonicalize()?;
        let is_link = fs::symlink_metadata(step)?.is_symlink();
        let resolved_steps = resolved.ancestors().skip(usize::from(step == folder));
        for above in is_link.then_some(step).into_iter().chain(resolved_steps) {
            let found = fs::symlink_metadata(above)?;
            let is_writable = !found.is_symlink() && found.mode() & 0o022 != 0 && found.mode() & STICKY == 0;
            if found.uid() != 0 || is_writable {
                let name = above.display();
                return Err(Fault::Misconfigured(format!(
                    "an account other than root can change {name}, and so could replace this folder and become root; \
                     choose a folder elsewhere, or run `chown -h root {name} && chmod go-w {name}`"
                )));
            }
        }
    }
    if is_traversed
        && let Some(closed) =
            folder.canonicalize()?.ancestors().skip(1).find(|above| !others_may_execute(above))
    {
        let name = closed.display();
        warn_seldom(format!(
            "only root's containers can run until users may pass through {name}: `chmod o+x {name}`"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{chown, symlink};

    use super::*;

    #[test]
    fn a_root_agent_refuses_a_folder_that_another_account_could_replace() {
        if !rustix::process::geteuid().is_root() {
            return eprintln!("skipped: only a root agent keeps users apart");
        }
        let base = tempfile::tempdir().unwrap();
        let parent = base.path().join("parent");
        let safe = base.path().join("safe");
        fs::create_dir(&parent).unwrap();
        fs::create_dir(&safe).unwrap();
        symlink(&safe, parent.join("link")).unwrap();
        symlink(&parent, safe.join("back")).unwrap();
        for (owner, mode, is_refused) in
            [(0, 0o755, false), (0, 0o1777, false), (0, 0o775, true), (1, 0o755, true)]
        {
            chown(&parent, Some(owner), None).unwrap();
            fs::set_permissions(&parent, Permissions::from_mode(mode)).unwrap();
            for folder in [parent.join("logs"), parent.join("link/logs"), safe.join("back/logs")] {
                let fault = Claim::take(&folder, Role::Logs, true, &Locks::default()).err();
                let message = fault.map(|fault| fault.describe(&folder));
                assert_eq!(message.is_some(), is_refused, "{folder:?} {owner} {mode:o} {message:?}");
                assert!(
                    message.is_none_or(|text| text.contains(&format!("can change {},", parent.display())))
                );
            }
        }
    }
}
