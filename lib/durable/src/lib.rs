//! Internal to Heddle: replaces files atomically and durably.
//!
//! The bytes go to a draft beside the file. The draft is synced and renamed, and then the folder is synced. So a reader
//! or a crash sees the old file or the whole new one, and once the call has returned a power cut cannot undo it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Replaces a file in any folder. The new file has exactly this mode.
pub fn replace(path: &Path, mode: u32, contents: impl Read) -> io::Result<File> {
    Draft::new(path, mode)?.commit(contents)
}

/// Replaces a file in a folder that only the caller writes in. The draft is always `PATH.new`, so
/// crashes leave at most one draft behind. The umask applies to the mode. The returned file is open
/// for reading and writing, and positioned at its end.
pub fn replace_in_own_folder(path: &Path, mode: u32, contents: impl Read) -> io::Result<File> {
    let name = path.with_added_extension("new");
    let file = File::options().read(true).write(true).create(true).truncate(true).mode(mode).open(&name)?;
    Draft { file, name: DraftName(Some(name)), target: path.to_owned() }.commit(contents)
}

/// The next version of a file. A caller can create it early to check that the folder is writable.
/// It is removed unless it is committed.
pub struct Draft {
    file: File,
    name: DraftName,
    target: PathBuf,
}

struct DraftName(Option<PathBuf>);

impl Draft {
    pub fn new(path: &Path, mode: u32) -> io::Result<Self> {
        let name = folder_of(path).join(format!(".heddle-{:016x}.new", fastrand::u64(..)));
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&name)?;
        let draft = Self { file, name: DraftName(Some(name)), target: path.to_owned() };
        if mode != 0o600 {
            draft.file.set_permissions(Permissions::from_mode(mode))?;
        }
        Ok(draft)
    }

    /// For a caller that writes the contents itself, and then commits no more.
    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn commit(mut self, mut contents: impl Read) -> io::Result<File> {
        io::copy(&mut contents, &mut self.file)?;
        self.file.sync_all()?;
        if let Some(name) = &self.name.0 {
            fs::rename(name, &self.target)?;
        }
        self.name.0 = None;
        sync_folder(folder_of(&self.target))?;
        Ok(self.file)
    }
}

impl Drop for DraftName {
    fn drop(&mut self) {
        // Remove a partly written draft, which would keep a full disk full.
        if let Some(name) = &self.0 {
            let _ = fs::remove_file(name);
        }
    }
}

/// Creates a folder and any missing parents. It syncs each one, so that a power cut cannot lose
/// them with the files inside.
pub fn create_folders(path: &Path, mode: u32) -> io::Result<()> {
    let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
    let missing: Vec<&Path> = path.ancestors().take_while(is_missing).collect();
    DirBuilder::new().recursive(true).mode(mode).create(path)?;
    missing.into_iter().try_for_each(|folder| sync_folder(folder_of(folder)))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder)?.sync_all() {
        // Some network file systems cannot sync a folder.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Broken;

    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(ErrorKind::StorageFull.into())
        }
    }

    #[test]
    fn a_failed_replacement_leaves_the_old_file_and_no_draft() {
        let base = tempfile::tempdir().unwrap();
        let folder = base.path().join("a/b");
        let path = folder.join("file");
        create_folders(&folder, 0o700).unwrap();
        replace(&path, 0o666, &b"old"[..]).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o666);

        replace(&path, 0o600, b"half".chain(Broken)).unwrap_err();
        replace_in_own_folder(&path, 0o600, b"half".chain(Broken)).unwrap_err();
        drop(Draft::new(&path, 0o600).unwrap());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

        replace_in_own_folder(&path, 0o600, &b"new"[..]).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
    }
}
