//! Writes to files that can be taken back.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Each file that was written, with what it held before.
#[derive(Default)]
pub(in crate::local) struct Changes(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Changes {
    /// Says whether the file changed.
    pub(in crate::local) fn write(&mut self, path: &Path, bytes: &[u8]) -> Result<bool> {
        let before = match fs::read(path) {
            Ok(before) if before == bytes => return Ok(false),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            before => Some(before.with_context(|| format!("cannot read {}", path.display()))?),
        };
        replace(path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
        self.0.push((path.to_owned(), before));
        Ok(true)
    }

    /// Does what it can; the failure that led here is the one to report.
    pub(in crate::local) fn undo(self) {
        for (path, before) in self.0.into_iter().rev() {
            let _ = before.map_or_else(|| fs::remove_file(&path), |bytes| replace(&path, &bytes));
        }
    }
}

/// A reader, or a crash, sees the old file or the new one and never a part.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    fs::create_dir_all(dir)?;
    let mut file = NamedTempFile::new_in(dir)?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}
