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
    if cause == Some(FailureCause::OutOfTime) {
        return None;
    }
    for_command(job, cause, diagnostics).or_else(|| for_environment(job))
}

fn for_command(job: &Options, cause: Option<FailureCause>, diagnostics: &str) -> Option<String> {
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

/// For a user who has activated a Python environment, and has done nothing to give it to the tasks.
fn for_environment(job: &Options) -> Option<String> {
    let active = |name| std::env::var(name).ok().filter(|folder| !folder.is_empty());
    // Conda's installer makes every shell activate `base`.
    let conda =
        || active("CONDA_PREFIX").filter(|_| active("CONDA_DEFAULT_ENV").is_none_or(|name| name != "base"));
    let virtualenv = active("VIRTUAL_ENV").map(|folder| ("virtualenv", folder));
    let (kind, folder) = virtualenv.or_else(|| Some(("conda environment", conda()?)))?;
    let is_named = job.command.iter().any(|word| word.to_string_lossy().contains(&format!("{folder}/")));
    (!is_named && !job.brings_environment()).then(|| {
        let python = shell_word(&format!("{folder}/bin/python"));
        format!(
            "tasks do not inherit your active {kind}. If the nodes have it at the same path, run {python}, or add \
             --env PATH. If not, pack it and pass it with --shared-archive"
        )
    })
}
