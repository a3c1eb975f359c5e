//! The options that describe a job.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use am_client::Launch;
use anyhow::Result;
use clap::value_parser;
use config::script::{dos_first_line, dos_line_ends_message};
use job::Spec;
use model::records::ReservationId;

use super::Warn;
use super::conditions::ConditionOptions;
use super::shared_files::SharedOptions;
use super::sweep::SweepOptions;
use super::task_files::TaskFileOptions;
use super::time_limit::TimeLimitOptions;
use super::variables::VariableOptions;
use crate::units;

/// The RM takes a submission of 1 MiB, of which the rest of the job needs a little. One byte of a value takes up to four.
const MAX_LAUNCH_BYTES: usize = 1020 << 10;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    sweep: SweepOptions,
    /// Each task's memory, such as 2g; with 256m..4g a task starts small, and grows and shrinks with its use
    #[arg(long, value_name = "SIZE[..MAX]", default_value = "256m", value_parser = parse_memory)]
    pub memory: Memory,
    /// Each task's share of the processors
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(i32).range(1..))]
    vcores: i32,
    /// The queue to run in [default: what the placement rules choose, else `default`]
    #[arg(long)]
    pub queue: Option<String>,
    /// Run in this active reservation, and so in its queue
    #[arg(long, value_name = "ID")]
    pub reservation: Option<ReservationId>,
    /// Run only on nodes with this label
    #[arg(long)]
    pub label: Option<String>,
    /// The application's name [default: the command]
    #[arg(long)]
    name: Option<String>,
    /// A tag, by which `heddle app list --tag` finds the job
    #[arg(long = "tag", value_name = "TAG")]
    pub tags: Vec<String>,
    /// Within a queue, a higher priority is served first [default: the queue's]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// Send a file or folder to each task's work folder
    #[arg(long = "file", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) shared: SharedOptions,
    #[command(flatten)]
    task_files: TaskFileOptions,
    #[command(flatten)]
    variables: VariableOptions,
    #[command(flatten)]
    time_limit: TimeLimitOptions,
    /// How many times a failed task is run again. A task that the cluster preempts or loses is always run again
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// Start in spare room beyond the queue's share, and give way to guaranteed work
    #[arg(long)]
    opportunistic: bool,
    /// Start all tasks together or none, tell them where to meet, and stop or retry them all when one has failed
    #[arg(long, conflicts_with = "opportunistic")]
    gang: bool,
    #[command(flatten)]
    pub conditions: ConditionOptions,
    /// The program and its arguments. They are not passed through a shell
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory {
    pub initial_mb: i64,
    pub max_mb: i64,
}

impl Options {
    pub fn spec(&self, warn: Warn) -> Result<Spec> {
        self.check_line_ends()?;
        let mut command = self.command.clone();
        // A task's work folder is empty, so `./my-task` can only mean the program here.
        if let Some(program) = command.first_mut()
            && program.as_bytes().contains(&b'/')
            && self.is_unsent_file(program.as_ref())
        {
            *program = std::path::absolute(&program)?.into();
        }
        let launch = self.variables.add_to(Launch::exact(command), warn)?;
        let mut spec = Spec::new(launch);
        anyhow::ensure!(
            spec.launch_bytes() <= MAX_LAUNCH_BYTES,
            "the command and the variables of --env and --env-file are too large: together they may have about 250 KiB. \
             Send large values with --file"
        );
        self.shared.add_paths(&mut spec)?;
        self.sweep.apply(&mut spec, &self.command, warn)?;
        spec.time_limit = self.time_limit.get(warn);
        spec.files = self.task_files.task_files()?;
        spec.retries = self.retries;
        spec.vcores = self.vcores.into();
        spec.memory_mb = self.memory.initial_mb;
        spec.max_memory_mb = self.memory.max_mb;
        spec.opportunistic = self.opportunistic;
        spec.gang = self.gang;
        Ok(spec)
    }

    /// Refuses a script whose `#!` line ends in a carriage return, because no node has an interpreter of that name.
    fn check_line_ends(&self) -> Result<()> {
        let Some(program) = self.command.first().filter(|program| program.as_bytes().contains(&b'/')) else {
            return Ok(());
        };
        let parts = || Path::new(program).components().filter(|part| *part != Component::CurDir);
        let mut sent = self.files.iter().chain(&self.shared.files);
        let source = match sent.find(|file| file.file_name() == parts().next().map(Component::as_os_str)) {
            Some(file) => file.components().chain(parts().skip(1)).collect(),
            None => PathBuf::from(program),
        };
        // A carriage return after an option is not refused, because some interpreters accept it.
        let is_broken = |line: Vec<u8>| {
            let Some(interpreter) = line.strip_prefix(b"#!") else { return false };
            let words: Vec<_> =
                interpreter.split(|byte| b" \t".contains(byte)).filter(|it| !it.is_empty()).collect();
            words.len() == 1 || (words.len() == 2 && words[0].ends_with(b"/env"))
        };
        if dos_first_line(&source).is_some_and(is_broken) {
            anyhow::bail!(dos_line_ends_message(&source.to_string_lossy()));
        }
        Ok(())
    }

    /// Whether this is a relative path to a file that exists here, and that will not be where a task starts.
    pub fn is_unsent_file(&self, path: &Path) -> bool {
        let first = path.components().find(|part| *part != Component::CurDir).map(Component::as_os_str);
        let is_sent = self.files.iter().any(|file| file.file_name() == first)
            || first.is_some_and(|name| self.shared.has_name(name));
        self.task_files.chdir.is_none() && path.is_relative() && path.is_file() && !is_sent
    }

    /// Whether the tasks get a packed environment, or a `PATH` of the user's.
    pub fn brings_environment(&self) -> bool {
        self.shared.has_archives() || self.variables.sets("PATH")
    }

    pub fn name(&self) -> String {
        self.name
            .clone()
            .unwrap_or_else(|| job::default_name(&self.command.join(OsStr::new(" ")).to_string_lossy()))
    }
}

fn parse_memory(text: &str) -> Result<Memory, String> {
    let (least, most) = text.split_once("..").unwrap_or((text, text));
    // `1...2g` would read as 1 MiB to 0.2 GiB.
    if most.starts_with('.') && least != most {
        return Err("expected two dots between the sizes, as in 256m..4g".to_owned());
    }
    let memory = Memory { initial_mb: units::parse_size_mb(least)?, max_mb: units::parse_size_mb(most)? };
    if memory.initial_mb <= memory.max_mb {
        Ok(memory)
    } else {
        Err("expected the smaller size first, as in 256m..4g".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_a_size_or_a_range() {
        assert_eq!(parse_memory("1.5g"), Ok(Memory { initial_mb: 1536, max_mb: 1536 }));
        assert_eq!(parse_memory("256m..4g"), Ok(Memory { initial_mb: 256, max_mb: 4096 }));
        for text in ["4g..256m", "..1g", "1g..", "1...2g", "1..2..3", "lots"] {
            assert!(parse_memory(text).is_err(), "{text}");
        }
    }
}
