//! Opens a data folder in two steps: [`check`] only reads, and [`Checked::open`] may write.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use schema::Format;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::envelope::{self, Magic};
use super::inspect::inspect;
use super::log::Log;
use super::machine::{Machine, StateMachine};
use crate::records::{Floor, LogPosition, MemberIdentity, Membership, Origin};
use crate::{Config, RecoveryConsent, StartError};

const IDENTITY_FILE: &str = "identity";
const IDENTITY_MAGIC: Magic = *b"HDID";
/// Only a member that joined a running cluster has this file.
const FLOOR_FILE: &str = "floor";
const FLOOR_MAGIC: Magic = *b"HDFL";
/// Only a member of a cluster that has been recovered has this file.
const CONSENT_FILE: &str = "consent";
const CONSENT_MAGIC: Magic = *b"HDCO";
pub(super) const LOG_DIR: &str = "log";
pub(super) const SNAPSHOT_FILE: &str = "snapshot";

/// The lock on a data folder. Everything that writes to the folder holds this.
pub(crate) struct Folder {
    pub(super) dir: PathBuf,
    pub(super) format_of: fn(&[u8]) -> Format,
    /// The format of the identity file. Nothing in the folder has a later one.
    format: watch::Sender<Format>,
    /// Held while the identity file is replaced, since an entry and a snapshot can arrive together.
    raising: Mutex<()>,
    _lock: File,
    _released: DropGuard,
}

impl Folder {
    pub(super) fn format(&self) -> Format {
        *self.format.borrow()
    }

    /// Writes the consent file. Blocks on the disk.
    pub(crate) fn store_consent(&self, consent: &RecoveryConsent) -> io::Result<()> {
        write_file(&self.dir, CONSENT_FILE, CONSENT_MAGIC, Format::FIRST, consent)
    }

    /// Marks the folder with `format`, so that older programs refuse it. Blocks on the disk, unless
    /// the folder has that format already.
    pub(super) fn raise_format(&self, format: Format) -> io::Result<()> {
        let _guard = self.raising.lock().expect("no thread panics while it holds this lock");
        if format <= self.format() {
            return Ok(());
        }
        let stored = read_file::<MemberIdentity>(&self.dir, IDENTITY_FILE, IDENTITY_MAGIC)
            .map_err(io::Error::other)?;
        let file = self.dir.join(IDENTITY_FILE);
        let written = match stored {
            Some((_, identity)) => write_file(&self.dir, IDENTITY_FILE, IDENTITY_MAGIC, format, &identity),
            None => Err(io::ErrorKind::NotFound.into()),
        };
        written.map_err(|error| super::explain(&file, &error))?;
        self.format.send_replace(format);
        Ok(())
    }
}

/// A folder that has passed the checks. It is locked, and nothing in it has been changed yet.
pub(crate) struct Checked {
    folder: Arc<Folder>,
    machine: Machine,
    /// `None` for an empty folder.
    pub(crate) origin: Option<Origin>,
    /// Cancelled once the folder is unlocked.
    pub(crate) released: CancellationToken,
}

pub(crate) fn check(config: &Config, state: Box<dyn StateMachine>) -> Result<Checked, StartError> {
    let dir = &config.dir;
    let released = CancellationToken::new();
    let lock = lock(dir)?;
    let (format, stored) = read_file::<MemberIdentity>(dir, IDENTITY_FILE, IDENTITY_MAGIC)?.unzip();
    let folder = Arc::new(Folder {
        dir: dir.clone(),
        format_of: config.format_of,
        format: watch::Sender::new(format.unwrap_or(Format::FIRST)),
        raising: Mutex::new(()),
        _lock: lock,
        _released: released.clone().drop_guard(),
    });
    if let Some(MemberIdentity { member, .. }) = stored.as_ref().filter(|stored| stored.member != config.id) {
        let owner = member.clone();
        return Err(StartError::OtherMember { dir: dir.clone(), owner, id: config.id.clone() });
    }
    let log = inspect(&dir.join(LOG_DIR))?;
    let machine = Machine::recover(folder.clone(), state, config.compaction)?;
    let snapshot = machine.applied().map(LogPosition::from);
    if stored.is_none() && (log.has_voted || snapshot.is_some()) {
        return Err(StartError::damaged(&dir.join(IDENTITY_FILE), "it is missing"));
    }
    if stored.is_some() && !log.has_entries {
        return Err(StartError::damaged(&dir.join(LOG_DIR), "its files are missing or empty"));
    }
    if log.purged > snapshot {
        return Err(StartError::damaged(&dir.join(SNAPSHOT_FILE), "it is missing or older than the log"));
    }
    let floor = read_file(dir, FLOOR_FILE, FLOOR_MAGIC)?.map(|(_, floor)| floor).unwrap_or_default();
    let consent = read_file(dir, CONSENT_FILE, CONSENT_MAGIC)?.map(|(_, consent)| consent);
    let origin =
        stored.map(|MemberIdentity { initial_members, .. }| Origin { initial_members, floor, consent });
    Ok(Checked { folder, machine, origin, released })
}

impl Checked {
    pub(crate) fn format(&self) -> watch::Receiver<Format> {
        self.folder.format.subscribe()
    }

    /// A reference that does not keep the folder locked.
    pub(crate) fn folder(&self) -> Weak<Folder> {
        Arc::downgrade(&self.folder)
    }

    /// Drops a torn tail from the log, or fills a new folder.
    pub(crate) fn open(
        self,
        identity: &MemberIdentity,
        floor: Floor,
        consent: Option<&RecoveryConsent>,
    ) -> Result<(Log, Machine), StartError> {
        let dir = &self.folder.dir;
        let open = || {
            create_dir(&dir.join(LOG_DIR))?;
            let mut log = Log::open(self.folder.clone())?;
            if self.origin.is_none() {
                log.bootstrap(Membership::initial(&identity.initial_members))?;
                if floor.term > 0 {
                    write_file(dir, FLOOR_FILE, FLOOR_MAGIC, Format::FIRST, &floor)?;
                }
                if let Some(consent) = consent {
                    self.folder.store_consent(consent)?;
                }
                // The cluster may still have the first format. If not, its first entry raises the folder's.
                write_file(dir, IDENTITY_FILE, IDENTITY_MAGIC, Format::FIRST, identity)?;
                // Sync the parent, so that the folder's own directory entry survives a power cut.
                File::open(dir.join(".."))?.sync_all()?;
            }
            Ok(log)
        };
        Ok((open().map_err(StartError::disk(dir))?, self.machine))
    }
}

/// Creates a folder that only its owner may enter, because the application's state may hold keys.
fn create_dir(dir: &Path) -> io::Result<()> {
    if let Some(parent) = dir.parent() {
        durable::create_folders(parent, 0o777)?;
    }
    durable::create_folders(dir, 0o700)
}

/// Locks the directory itself, since a lock file would change a folder that is then refused.
fn lock(dir: &Path) -> Result<File, StartError> {
    let handle = create_dir(dir).and_then(|()| File::open(dir)).map_err(StartError::disk(dir))?;
    match handle.try_lock() {
        Ok(()) => Ok(handle),
        Err(TryLockError::WouldBlock) => Err(StartError::InUse { dir: dir.to_owned() }),
        Err(TryLockError::Error(cause)) => Err(StartError::disk(dir)(cause)),
    }
}

fn read_file<T: DeserializeOwned>(
    dir: &Path,
    name: &str,
    magic: Magic,
) -> Result<Option<(Format, T)>, StartError> {
    let file = dir.join(name);
    match fs::read(&file) {
        Ok(bytes) => envelope::unwrap(magic, &bytes)
            .and_then(|(format, body)| Ok(Some((format, schema::decode(format, body)?))))
            .map_err(|error| error.in_file(&file)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(StartError::disk(&file)(error)),
    }
}

fn write_file(
    dir: &Path,
    name: &str,
    magic: Magic,
    format: Format,
    value: &impl Serialize,
) -> io::Result<()> {
    let body = schema::encode(format, value).map_err(io::Error::other)?;
    durable::replace_in_own_folder(&dir.join(name), 0o600, &envelope::wrap(magic, format, &[&body])[..])
        .map(drop)
}
