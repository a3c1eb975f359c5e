//! Writes files in a way that can be undone.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Removes a file or a folder while cleaning up after a failure. A second failure is not reported.
pub(crate) fn remove_quietly(path: &Path) {
    if fs::remove_dir_all(path).is_err() {
        let _ = fs::remove_file(path);
    }
}

#[derive(Default)]
pub(crate) struct FileChanges {
    /// Each file that was written, with what it held before.
    written: Vec<(PathBuf, Option<Contents>)>,
    is_public: bool,
}

struct Contents {
    bytes: Vec<u8>,
    is_program: bool,
}

impl Contents {
    fn read(path: &Path) -> io::Result<Self> {
        let is_program = fs::metadata(path)?.permissions().mode() & 0o111 != 0;
        Ok(Self { bytes: fs::read(path)?, is_program })
    }
}

impl FileChanges {
    /// Makes every user able to read the files. With `default`, only their owner can.
    pub(crate) fn readable_by_all() -> Self {
        Self { written: Vec::new(), is_public: true }
    }

    /// Like [`write`](Self::write). The copy of a program can be run.
    pub(crate) fn copy(&mut self, from: &Path, to: &Path) -> Result<bool> {
        self.put(to, &Contents::read(from).with_context(|| format!("cannot read {}", from.display()))?)
    }

    /// Returns whether the file changed.
    pub(crate) fn write(&mut self, path: &Path, bytes: &[u8]) -> Result<bool> {
        self.put(path, &Contents { bytes: bytes.to_vec(), is_program: false })
    }

    fn put(&mut self, path: &Path, contents: &Contents) -> Result<bool> {
        let before = match Contents::read(path) {
            // Some file systems show every file as a program.
            Ok(before) if before.bytes == contents.bytes && (before.is_program || !contents.is_program) => {
                return Ok(false);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            before => Some(before.with_context(|| format!("cannot read {}", path.display()))?),
        };
        self.replace(path, contents).with_context(|| format!("cannot write {}", path.display()))?;
        self.written.push((path.to_owned(), before));
        Ok(true)
    }

    /// Ignores failures, because the caller reports the failure that led to the undo.
    pub(crate) fn undo(self) {
        for (path, before) in self.written.iter().rev() {
            let _ = match before {
                Some(contents) => self.replace(path, contents),
                None => fs::remove_file(path),
            };
        }
    }

    fn replace(&self, path: &Path, contents: &Contents) -> io::Result<()> {
        let dir = path.parent().unwrap_or(path);
        let new_folders: Vec<_> = dir.ancestors().take_while(|folder| !folder.exists()).collect();
        durable::create_folders(dir, 0o777)?;
        if self.is_public {
            for folder in new_folders {
                fs::set_permissions(folder, fs::Permissions::from_mode(0o755))?;
            }
        }
        let mode = if contents.is_program { 0o755 } else { 0o644 };
        let mode = if self.is_public { mode } else { mode & 0o700 };
        durable::replace(path, mode, &contents.bytes[..]).map(drop)
    }
}
