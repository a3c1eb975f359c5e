//! The files of the audit log, which are rotated so that refusals cannot push changes out.
//!
//! Every line goes to `ID.log`. When that is full, its changes move to the end of `ID.log.1`, which in its turn
//! becomes `ID.log.2` and `ID.log.3`. Its refusals replace those in `ID.log.refused`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Outcome;

/// They share the space equally.
const FILES: u64 = 5;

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
        let named = |ending: &str| self.path.with_added_extension(ending);
        let (mut changes, mut refusals) = (Vec::new(), Vec::new());
        for line in fs::read(&self.path)?.split_inclusive(|byte| *byte == b'\n') {
            let kept_with = if is_refusal(line) { &mut refusals } else { &mut changes };
            kept_with.extend_from_slice(line);
        }
        if !changes.is_empty() {
            if !self.has_room(&named("1"), &changes) {
                unless_missing(fs::rename(named("2"), named("3")))?;
                unless_missing(fs::rename(named("1"), named("2")))?;
            }
            append_to(&named("1"), &changes)?;
        }
        if !refusals.is_empty() {
            unless_missing(fs::remove_file(named("refused")))?;
            append_to(&named("refused"), &refusals)?;
        }
        unless_missing(fs::remove_file(&self.path))
    }
}

/// A line that cannot be read is kept as a change is.
fn is_refusal(line: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Line {
        outcome: Outcome,
    }
    matches!(serde_json::from_slice(line), Ok(Line { outcome: Outcome::Refused }))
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
