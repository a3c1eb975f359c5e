//! Finds out whether a container failed because its script has DOS line ends.

use config::script::{dos_first_line, dos_line_ends_message};
use model::records::ExitStatus;

use super::job::{NOT_EXECUTABLE, NOT_FOUND};
use super::{Job, SCRIPT_FILE};

/// A shell's code for a syntax error.
const BAD_SYNTAX: ExitStatus = ExitStatus(2);
const MAX_WORDS: usize = 64;

pub(super) fn can_explain(exit: ExitStatus) -> bool {
    [BAD_SYNTAX, NOT_FOUND, NOT_EXECUTABLE].contains(&exit)
}

/// Looks at the files that the command names. It must run with the rights of the container's user.
pub(super) fn explain(job: &Job, exit: ExitStatus) -> Option<String> {
    let program = &job.program;
    let command = match program.work_files.files.iter().find(|(name, _)| name == SCRIPT_FILE) {
        Some((_, script)) => String::from_utf8_lossy(script).lines().last()?.to_owned(),
        None => program.arguments.join(" ".as_ref()).to_string_lossy().into_owned(),
    };
    let is_cause = |word: &&str| {
        let Some(line) = dos_first_line(&job.start_folder().join(word)) else { return false };
        // Python copes with DOS line ends and has other uses for exit code 2, so that code counts only for a shell
        // script.
        word.ends_with(".sh") || (line.starts_with(b"#!") && exit != BAD_SYNTAX)
    };
    let words = command.split(|c: char| c.is_whitespace() || "\"';&|()".contains(c));
    words.filter(|word| !word.is_empty()).take(MAX_WORDS).find(is_cause).map(dos_line_ends_message)
}
