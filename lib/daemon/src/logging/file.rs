//! A log file that rotates, so that it stays within a size limit.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use config::{ConfigError, Configuration};

/// The present file and its predecessors share the space equally.
const FILES: u64 = 4;

/// New lines go to `NAME`, and older ones are in `NAME.1` to `NAME.3`. Another process may remove any of
/// these files at any time. The existing crates for log rotation panic in that case, so they are not used.
pub struct LogFile {
    path: PathBuf,
    max_file_bytes: u64,
    /// The file is opened for the first line, and opened again after an error.
    open: Option<File>,
}

impl LogFile {
    pub fn new(path: PathBuf, space_bytes: u64) -> Self {
        Self { path, max_file_bytes: space_bytes / FILES, open: None }
    }

    /// Reads the size limit in MiB from `key`, and returns it in bytes.
    pub fn space(conf: &Configuration, key: &str) -> Result<u64, ConfigError> {
        match conf.number(key, 64u32)? {
            0 => Err(conf.invalid(key, "at least 1")),
            mebibytes => Ok(u64::from(mebibytes) << 20),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A line is never split between files.
    pub fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let mut file = self.open.take().map_or_else(|| self.reopen(), Ok)?;
        match fs::metadata(&self.path) {
            Ok(named) if named.len() + line.len() as u64 > self.max_file_bytes && named.is_file() => {
                self.rotate()?;
                file = self.reopen()?;
            }
            Ok(named) if is_same(&named, &file.metadata()?) => {}
            _ => file = self.reopen()?,
        }
        file.write_all(line)?;
        self.open = Some(file);
        Ok(())
    }

    fn reopen(&self) -> io::Result<File> {
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::options().append(true).create(true).mode(0o640).open(&self.path)
    }

    fn rotate(&self) -> io::Result<()> {
        let named = |age: u64| match age {
            0 => self.path.clone(),
            _ => self.path.with_added_extension(age.to_string()),
        };
        for age in (1..FILES).rev().filter(|age| named(age - 1).exists()) {
            fs::rename(named(age - 1), named(age))?;
        }
        Ok(())
    }
}

pub(super) fn is_same(one: &fs::Metadata, other: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(log: &mut LogFile) {
        for number in 0..1000 {
            log.append(format!("number {number}\n").as_bytes()).unwrap();
        }
    }

    #[test]
    fn the_newest_lines_are_kept_whole_within_the_space() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = LogFile::new(folder.path().join("rm1.log"), 4000);
        fill(&mut log);
        let texts = ["rm1.log.3", "rm1.log.2", "rm1.log.1", "rm1.log"]
            .map(|name| fs::read_to_string(folder.path().join(name)).unwrap());
        assert!(texts.iter().all(|text| text.len() <= 1000 && text.ends_with('\n')));
        assert!(texts[3].ends_with("number 999\n"));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), texts.len());
    }

    #[test]
    fn the_files_may_be_removed_at_any_time() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = LogFile::new(folder.path().join("logs/rm1.log"), 4000);
        fill(&mut log);
        fs::remove_dir_all(folder.path().join("logs")).unwrap();
        log.append(b"again\n").unwrap();
        assert_eq!(fs::read_to_string(log.path()).unwrap(), "again\n");
        fill(&mut log);
    }
}
