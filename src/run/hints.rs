//! Advice for a job that has failed by a common mistake.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use client::job::{Memory, Options};

use crate::logs::FailureCause;
use crate::output::shell_word;

/// What the user should type differently, if the job's failure points to a common mistake.
pub(super) fn for_failure(job: &Options, cause: Option<FailureCause>, diagnostics: &str) -> Option<String> {
    if cause == Some(FailureCause::OutOfMemory) {
        let Memory { initial_mb, max_mb } = job.memory;
        let ceiling_gib = (max_mb / 256).max(4);
        let hint = format!("with --memory {initial_mb}m..{ceiling_gib}g, a task grows as it needs");
        return (initial_mb == max_mb).then_some(hint);
    }
    let (program, arguments) = job.command.split_first()?;
    if cause == Some(FailureCause::ProgramNotFound) {
        let word = shell_word(program.to_str()?);
        if program.as_bytes().contains(&b' ') {
            return Some(format!("no shell reads the command; for one, write sh -c {word}"));
        }
        let path = Path::new(program);
        let is_only_here = path.is_absolute() || job.is_unsent_file(path);
        if program.as_bytes().contains(&b'/') && is_only_here && path.is_file() {
            return Some(format!("the node does not have {word}; send it with --file"));
        }
    }
    // A program that cannot open one of its arguments usually names that argument in its error.
    let mut named =
        arguments.iter().filter_map(|word| word.to_str()).filter(|word| diagnostics.contains(word));
    let file = shell_word(named.find(|word| job.is_unsent_file(word.as_ref()))?);
    Some(format!("a task starts in an empty folder; send {file} with --file, or give its absolute path"))
}
