//! The options that describe a job.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use am_client::Launch;
use anyhow::Result;
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::value_parser;
use config::script::{dos_first_line, dos_line_ends_message};
use job::Spec;
use model::records::{NODE_VARIABLES, ReservationId};

use super::conditions::ConditionOptions;
use super::sweep::SweepOptions;
use super::task_files::TaskFileOptions;
use super::{Warn, shared_files};
use crate::units;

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
    /// Like --file, but the nodes read it from this same path, or from an hdfs:// or s3a:// URL, so it may be large
    #[arg(long = "shared-file", value_name = "PATH|URL")]
    pub shared_files: Vec<PathBuf>,
    #[command(flatten)]
    task_files: TaskFileOptions,
    /// Set a variable for each task
    #[arg(long = "env", value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(parse_variable))]
    variables: Vec<(String, OsString)>,
    /// How many times a failed task is run again. A task that the cluster preempts or loses is always run again
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// Start in spare room beyond the queue's share, and give way to guaranteed work
    #[arg(long)]
    opportunistic: bool,
    /// Start all tasks together or none, and stop them all when one has failed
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
        let mut launch = Launch::exact(command);
        for (name, value) in &self.variables {
            if NODE_VARIABLES.contains(&name.as_str()) {
                warn(format!(
                    "nodes set {name} themselves, so --env does not change it; start the command with `env {name}=VALUE`"
                ));
            }
            launch = launch.env(name, value);
        }
        let mut spec = Spec::new(shared_files::add_paths(launch, &self.shared_files)?);
        self.sweep.apply(&mut spec)?;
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
        let mut sent = self.files.iter().chain(&self.shared_files);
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
        let mut sent = self.files.iter().chain(&self.shared_files);
        self.task_files.chdir.is_none()
            && path.is_relative()
            && path.is_file()
            && !sent.any(|file| file.file_name() == first)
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

fn parse_variable(text: OsString) -> Result<(String, OsString), &'static str> {
    let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=');
    match (parts.next().map(str::from_utf8), parts.next()) {
        (Some(Ok(name)), Some(value)) if !name.is_empty() => {
            Ok((name.to_owned(), OsStr::from_bytes(value).to_owned()))
        }
        _ => Err("expected NAME=VALUE"),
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

    #[test]
    fn a_variable_is_split_at_its_first_equals_sign() {
        assert_eq!(parse_variable("A=b=c".into()), Ok(("A".to_owned(), "b=c".into())));
        assert_eq!(parse_variable("A=".into()), Ok(("A".to_owned(), OsString::new())));
        assert!(parse_variable("A".into()).is_err() && parse_variable("=b".into()).is_err());
    }
}
