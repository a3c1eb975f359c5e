//! Moves the files that a task has left in its work folder into an archive beside its log folder.
//!
//! The task's processes are gone by then. All reading is done with the rights of its user.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use job::OutputPattern;
use model::calls::RunResults;
use model::records::ExitStatus;
use rustix::fs::CWD;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::work::is_marked_to_keep;
use super::{Job, Outcome, listing, packing};
use crate::logs::{IndexLine, TaskResults, append_to_index, archive_in};
use crate::system::accounts::{Account, acting_as};
use crate::system::trees::open_folder;

/// Tells a keeper that its container is a task of a `heddle run` job.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ResultsWanted {
    pub(crate) task: u32,
    pub(crate) patterns: Vec<String>,
}

/// Tells a task's keeper that another container needs the task's room, and cannot wait for large results to be copied.
pub(crate) fn stop_keeping_results(container_logs: &Path) {
    let _ = File::create_new(stop_marker(container_logs));
}

fn stop_marker(container_logs: &Path) -> PathBuf {
    container_logs.with_extension("displaced")
}

/// Returns whether the task had results. They are no longer in its work folder then.
pub(super) fn keep(job: &Job, account: Option<&Account>, outcome: &mut Outcome) -> bool {
    let (Some(wanted), Some(application_logs)) = (&job.program.results, job.location.logs.parent()) else {
        return false;
    };
    // If the task never started, `account` need not be its user's.
    if outcome.duration_ms.is_none() || job.run > 0 || is_marked_to_keep(&job.location.work) {
        return false;
    }
    let archive = archive_in(application_logs, job.id);
    let results = match pack(job, wanted, account, &archive) {
        Ok(None) => return false,
        Ok(Some(length)) => RunResults::Kept { length },
        Err(error) => {
            let _ = fs::remove_file(&archive);
            RunResults::Lost { reason: format!("{error:#}") }
        }
    };
    let line = IndexLine::Results(TaskResults { container: job.id, task: wanted.task, results });
    // Without that line nobody would learn that results are missing, so the task must not seem to have succeeded.
    if let Err(error) = append_to_index(application_logs, &[line]) {
        if outcome.exit == ExitStatus::SUCCESS {
            outcome.exit = ExitStatus::DISKS_FAILED;
        }
        let problem = format!("The node could not keep the task's results on its log disk: {error}.");
        outcome.diagnostics = format!("{problem}\n{}", outcome.diagnostics);
    }
    true
}

/// Returns the archive's length, or `None` if there is nothing to put in one.
fn pack(job: &Job, wanted: &ResultsWanted, account: Option<&Account>, archive: &Path) -> Result<Option<u64>> {
    let patterns: Result<Vec<_>, _> = wanted.patterns.iter().map(|text| OutputPattern::new(text)).collect();
    let patterns = patterns.map_err(anyhow::Error::msg)?;
    let found = acting_as(account, || {
        let work = match open_folder(CWD, &job.location.work) {
            // The task has removed its work folder.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
            opened => opened.context("the work folder cannot be read")?,
        };
        let listing = listing::list(&work, job, &patterns);
        Ok(listing.has_results().then_some((work, listing)))
    })?;
    let Some((work, listing)) = found else { return Ok(None) };
    let file = create(archive, account).context(packing::UNWRITABLE)?;
    acting_as(account, || packing::pack(&work, listing, file, &stop_marker(&job.location.logs))).map(Some)
}

/// The archive is the user's, so that it counts against their quota and their uploader can read it.
fn create(archive: &Path, account: Option<&Account>) -> io::Result<File> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(archive)?;
    if let Some(Account { uid, gid, .. }) = account {
        fchown(&file, Some(uid.as_raw()), Some(gid.as_raw()))?;
    }
    Ok(file)
}
