//! Unpacks one archive into a hidden folder, where it stays until it is whole.
//!
//! Each step goes from an open folder to one name in it, and follows no link. So no archive can write outside that folder.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use job::archive::{Damaged, Decoder, FileInfo, Omissions, Record, is_plain_path, link_stays_inside};
use model::records::ContainerId;
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, Timespec, Timestamps, futimens, mkdirat, openat, symlinkat, unlinkat,
};
use rustix::io::Errno;

const STAGING_PREFIX: &str = ".heddle-partial-";
const CHECKPOINT_SUFFIX: &str = ".offset";
/// A fetch that is killed repeats at most this much.
const CHECKPOINT_BYTES: u64 = 4 << 20;
const FOLDER_FLAGS: OFlags =
    OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Nothing here is synced, so a checkpoint is good only until the machine restarts.
static BOOT_ID: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());

pub(super) enum Problem {
    Damaged,
    /// The folder takes nothing more, so other archives would fail too.
    Unwritable(io::Error),
    Other(io::Error),
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        if is_full(&error) { Self::Unwritable(error) } else { Self::Other(error) }
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::ReadOnlyFilesystem)
}

pub(super) struct Staging {
    pub(super) path: PathBuf,
    /// It is locked, which keeps another fetch out.
    root: File,
    decoder: Decoder,
    /// The offset in the checkpoint, or 0 if there is none.
    pub(super) saved_offset: u64,
    /// The folder that was written in last, by its path.
    parent: Option<(Vec<u8>, OwnedFd)>,
    /// The file that is being written.
    file: Option<(Vec<u8>, File)>,
    /// What could not be written here, and the last such path.
    refused: Omissions,
    last_refused: Vec<u8>,
}

/// What an archive that has arrived whole lacks.
pub(super) struct Unpacked {
    pub(super) on_node: Omissions,
    pub(super) here: Omissions,
}

fn staging_in(folder: &Path, container: ContainerId) -> PathBuf {
    folder.join(format!("{STAGING_PREFIX}{container}"))
}

fn checkpoint_of(staging: &Path) -> PathBuf {
    let mut path = staging.as_os_str().to_owned();
    path.push(CHECKPOINT_SUFFIX);
    path.into()
}

/// The container of which this name in the folder holds a part.
pub(super) fn staged_container(name: &str) -> Option<ContainerId> {
    name.strip_prefix(STAGING_PREFIX)?.trim_end_matches(CHECKPOINT_SUFFIX).parse().ok()
}

/// The offset at which an earlier fetch of the container's archive can be continued.
pub(super) fn resume_offset(folder: &Path, container: ContainerId) -> u64 {
    let staging = staging_in(folder, container);
    let checkpoint = fs::read_to_string(checkpoint_of(&staging)).unwrap_or_default();
    let offset = checkpoint.strip_suffix(&*BOOT_ID).and_then(|offset| offset.trim().parse().ok());
    offset.filter(|_| staging.is_dir()).unwrap_or(0)
}

pub(super) fn discard(folder: &Path, container: ContainerId) {
    let staging = staging_in(folder, container);
    let _ = fs::remove_file(checkpoint_of(&staging));
    let _ = fs::remove_dir_all(staging);
}

impl Staging {
    /// `offset` is 0, or what [`resume_offset`] has returned.
    pub(super) fn open(folder: &Path, container: ContainerId, offset: u64) -> Result<Self, Problem> {
        let path = staging_in(folder, container);
        let is_new = match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
            made => made.map(|()| true).map_err(Problem::Unwritable)?,
        };
        let in_use = || Problem::Other(io::Error::other("another fetch is writing them to the same folder"));
        let root = File::from(openat(CWD, &path, FOLDER_FLAGS, Mode::empty()).map_err(io::Error::from)?);
        // Some network file systems cannot lock a folder.
        if let Err(TryLockError::WouldBlock) = root.try_lock() {
            return Err(in_use());
        }
        if offset > 0 && resume_offset(folder, container) < offset {
            return Err(in_use());
        }
        if offset == 0 {
            let _ = fs::remove_file(checkpoint_of(&path));
        }
        if offset == 0 && !is_new {
            fs::remove_dir_all(&path)?;
            return Self::open(folder, container, 0);
        }
        Ok(Self {
            path,
            root,
            decoder: Decoder::at(offset),
            saved_offset: offset,
            parent: None,
            file: None,
            refused: Omissions::default(),
            last_refused: Vec::new(),
        })
    }

    /// Takes the archive's next bytes, and passes the path of each entry to `on_path`. Returns something at its end.
    pub(super) fn write(
        &mut self,
        bytes: &[u8],
        on_path: impl Fn(&[u8]),
    ) -> Result<Option<Unpacked>, Problem> {
        self.decoder.push(bytes);
        while let Some(record) = self.decoder.next_record().map_err(|Damaged| Problem::Damaged)? {
            let (path, written) = match record {
                Record::End(on_node) => return Ok(Some(self.finish(on_node)?)),
                Record::Folder { path, mode } => (path.clone(), self.make_folder(&path, mode)),
                Record::Link { path, target } => (path.clone(), self.make_link(&path, &target)),
                Record::Part { file, .. } if file.path == self.last_refused && !file.path.is_empty() => {
                    continue;
                }
                Record::Part { file, offset, bytes } => {
                    (file.path.clone(), self.write_part(&file, offset, &bytes))
                }
            };
            on_path(&path);
            match written {
                Ok(()) => {}
                Err(error) if is_full(&error) => return Err(Problem::Unwritable(error)),
                Err(error) => {
                    self.refused.lose(&path, error);
                    self.last_refused = path.to_vec();
                }
            }
        }
        if self.decoder.offset() - self.saved_offset >= CHECKPOINT_BYTES {
            self.save_checkpoint();
        }
        Ok(None)
    }

    /// A later fetch must meet a refused entry again, or it would not name it.
    fn save_checkpoint(&mut self) {
        if self.refused != Omissions::default() {
            return;
        }
        self.saved_offset = self.decoder.offset();
        // The text always has the same length, so one write replaces it.
        let text = format!("{:20} {}", self.saved_offset, *BOOT_ID);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        if let Ok(file) = openat(CWD, checkpoint_of(&self.path), flags, Mode::RUSR | Mode::WUSR) {
            let _ = File::from(file).write_all_at(text.as_bytes(), 0);
        }
    }

    /// The checkpoint goes first, because the files are about to be moved away.
    fn finish(&mut self, on_node: Omissions) -> io::Result<Unpacked> {
        if self.saved_offset > 0 {
            fs::remove_file(checkpoint_of(&self.path))
                .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        }
        Ok(Unpacked { on_node, here: std::mem::take(&mut self.refused) })
    }

    /// Opens the folder that holds `path`, making it if need be. Also returns the last name of `path`.
    fn parent_of<'p>(&mut self, path: &'p [u8]) -> io::Result<(&OwnedFd, &'p [u8])> {
        if !is_plain_path(path) {
            return Err(io::Error::other("its path leads outside the task's folder"));
        }
        let (parent, name) =
            path.split_at(path.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1));
        let entry = match self.parent.take() {
            Some(entry) if entry.0 == parent => entry,
            _ => {
                let mut folder = OwnedFd::from(self.root.try_clone()?);
                for name in parent.split(|byte| *byte == b'/').filter(|name| !name.is_empty()) {
                    allow_existing(mkdirat(&folder, name, permissions(0o777)))?;
                    folder = openat(&folder, name, FOLDER_FLAGS, Mode::empty())?;
                }
                (parent.to_vec(), folder)
            }
        };
        Ok((&self.parent.insert(entry).1, name))
    }

    fn make_folder(&mut self, path: &[u8], mode: u32) -> io::Result<()> {
        let (parent, name) = self.parent_of(path)?;
        allow_existing(mkdirat(parent, name, permissions(mode | 0o700)))
    }

    fn make_link(&mut self, path: &[u8], target: &[u8]) -> io::Result<()> {
        if !link_stays_inside(path, target) {
            return Err(io::Error::other("it is a link that leads outside the task's folder"));
        }
        let (parent, name) = self.parent_of(path)?;
        allow_existing(symlinkat(target, parent, name))
    }

    fn write_part(&mut self, info: &FileInfo, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (path, file) = match self.file.take() {
            Some(open) if open.0 == info.path => open,
            _ => {
                let (parent, name) = self.parent_of(&info.path)?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                (info.path.to_vec(), File::from(openat(parent, name, flags, permissions(info.mode | 0o600))?))
            }
        };
        if let Err(error) = file.write_all_at(bytes, offset) {
            if !is_full(&error) {
                let (parent, name) = self.parent_of(&info.path)?;
                unlinkat(parent, name, AtFlags::empty())?;
            }
            return Err(error);
        }
        if offset.saturating_add(bytes.len() as u64) < info.length {
            self.file = Some((path, file));
            return Ok(());
        }
        let time = Timespec { tv_sec: info.modified.0, tv_nsec: info.modified.1 };
        // Some file systems do not let a user set the time.
        let _ = futimens(&file, &Timestamps { last_access: time, last_modification: time });
        Ok(())
    }
}

/// Drops set-user-ID and the like. The caller's umask applies too.
fn permissions(mode: u32) -> Mode {
    Mode::from_raw_mode(mode & 0o777)
}

/// A fetch that resumes repeats some records.
fn allow_existing(made: rustix::io::Result<()>) -> io::Result<()> {
    match made {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
