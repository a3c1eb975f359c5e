//! The files of the audit log. They are rotated so that refusals cannot push out changes, and users' changes cannot
//! push out admins' changes.
//!
//! Every line goes to `ID.log`. When that is full, its lines are sorted into three kinds. Admins' changes move to the
//! end of `ID.log.admin`, which later becomes `ID.log.admin.1`. Other changes move to the end of `ID.log.1`, which
//! later becomes `ID.log.2` and `ID.log.3`. Refusals replace those in `ID.log.refused`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Outcome;

/// How many files there are. They share the space equally.
const FILES: u64 = 7;

pub(super) struct Files {
    path: PathBuf,
    max_file_bytes: u64,
}

impl Files {
    pub(super) fn new(path: PathBuf, space_bytes: u64) -> Self {
        Self { path, max_file_bytes: space_bytes / FILES }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Others may remove any of the files, or their folder, at any time.
    pub(super) fn append(&self, line: &[u8]) -> io::Result<()> {
        let rotated = if self.has_room(&self.path, line) { Ok(()) } else { self.rotate() };
        // After a failed rotation the file outgrows its share, which is better than a lost line.
        append_to(&self.path, line).and(rotated)
    }

    fn has_room(&self, path: &Path, lines: &[u8]) -> bool {
        !path.metadata().is_ok_and(|file| file.len() + lines.len() as u64 > self.max_file_bytes)
    }

    fn rotate(&self) -> io::Result<()> {
        let mut admin_changes = Vec::new();
        let mut changes = Vec::new();
        let mut refusals = Vec::new();
        for line in fs::read(&self.path)?.split_inclusive(|byte| *byte == b'\n') {
            let kept_with = match serde_json::from_slice(line) {
                Ok(LineKind { outcome: Outcome::Refused, .. }) => &mut refusals,
                Ok(LineKind { admin: true, .. }) => &mut admin_changes,
                // A line that cannot be parsed is kept with the changes.
                Ok(_) | Err(_) => &mut changes,
            };
            kept_with.extend_from_slice(line);
        }
        self.archive(&admin_changes, &["admin", "admin.1"])?;
        self.archive(&changes, &["1", "2", "3"])?;
        if !refusals.is_empty() {
            unless_missing(fs::remove_file(self.named("refused")))?;
            append_to(&self.named("refused"), &refusals)?;
        }
        unless_missing(fs::remove_file(&self.path))
    }

    /// Appends lines to the first of a series of files. If that has no room, each file first takes the next name.
    fn archive(&self, lines: &[u8], endings: &[&str]) -> io::Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let newest = self.named(endings[0]);
        if !self.has_room(&newest, lines) {
            for pair in endings.windows(2).rev() {
                unless_missing(fs::rename(self.named(pair[0]), self.named(pair[1])))?;
            }
        }
        append_to(&newest, lines)
    }

    fn named(&self, ending: &str) -> PathBuf {
        self.path.with_added_extension(ending)
    }
}

/// The fields of a line that decide which file keeps it.
#[derive(Deserialize)]
struct LineKind {
    outcome: Outcome,
    #[serde(default)]
    admin: bool,
}

fn append_to(path: &Path, lines: &[u8]) -> io::Result<()> {
    let open = || File::options().append(true).create(true).mode(0o640).open(path);
    let mut file =
        open().or_else(|_| fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| open()))?;
    file.write_all(lines)
}

fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
