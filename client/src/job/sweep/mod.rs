//! The options that say which tasks a job has, and what each gets as its input.

mod decimals;
mod header;
mod rows;
mod table;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::value_parser;
use config::{ConfigError, Origin};
use job::{InputsBuilder, MAX_TASKS, Spec};
use model::records::TaskSet;

use self::decimals::DecimalMark;
use self::table::ROW_PREFIX;

const MAX_FILE_BYTES: usize = 256 << 20;
const LINE_VARIABLE: &str = "HEDDLE_TASK_INPUT";

#[derive(clap::Args)]
pub(super) struct SweepOptions {
    /// How many tasks to run [default: 1]
    #[arg(short = 'n', long, value_parser = value_parser!(u32).range(1..=i64::from(MAX_TASKS)))]
    tasks: Option<u32>,
    /// Run a task for each line that is not blank, with the line in HEDDLE_TASK_INPUT; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["tasks", "each_row"])]
    each_line: Option<PathBuf>,
    /// Run a task for each row of a table, with the column `learning rate` in HEDDLE_ROW_LEARNING_RATE
    #[arg(long, value_name = "FILE.csv", conflicts_with = "tasks")]
    each_row: Option<PathBuf>,
    /// Whether 0,5 in the table is a number, which tasks get as 0.5 [default: judged from the table]
    #[arg(long, value_name = "MARK", requires = "each_row")]
    decimal_mark: Option<DecimalMark>,
    /// Run only the tasks with these indexes, such as 3,20,40-50
    #[arg(long, value_name = "LIST", value_parser = parse_indexes, conflicts_with = "gang")]
    indexes: Option<TaskSet>,
    /// Run at most this many tasks at a time
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), conflicts_with = "gang")]
    max_parallel: Option<u32>,
}

/// What is wrong at a line of a file, or with the whole file if the line is 0.
#[derive(Debug)]
struct Fault {
    line: usize,
    message: String,
}

impl Fault {
    fn new(line: usize, message: impl ToString) -> Self {
        Self { line, message: message.to_string() }
    }

    fn in_file(self, origin: &Origin) -> ConfigError {
        ConfigError::new(origin.at(self.line), self.message)
    }
}

impl SweepOptions {
    pub(super) fn apply(&self, spec: &mut Spec, command: &[OsString], warn: fn(String)) -> Result<()> {
        let inputs = self.read_inputs(warn)?;
        let least = self.indexes.as_ref().and_then(|set| set.ranges().last()).map_or(1, |range| range.end);
        spec.tasks = inputs.as_ref().map(InputsBuilder::tasks).or(self.tasks).unwrap_or(least);
        ensure!(
            least <= spec.tasks,
            "--indexes names task {}, but the job's tasks are numbered from 0 to {}",
            least - 1,
            spec.tasks - 1
        );
        spec.indexes.clone_from(&self.indexes);
        spec.sweep.max_parallel = self.max_parallel;
        spec.sweep.inputs = inputs.map(InputsBuilder::finish);
        if let Some(inputs) = spec.sweep.inputs.as_ref().filter(|_| self.each_row.is_some())
            && let Some(name) = unknown_column(command, &inputs.names)
        {
            let known = model::text::shown(&inputs.names.join(", "));
            warn(format!("the command mentions {name}, but the table's columns are {known}"));
        }
        Ok(())
    }

    fn read_inputs(&self, warn: fn(String)) -> Result<Option<InputsBuilder>> {
        let Some(path) = self.each_line.as_ref().or(self.each_row.as_ref()) else { return Ok(None) };
        let (text, origin) = config::read_data(path, MAX_FILE_BYTES)?;
        let mut notes = Vec::new();
        let inputs = if self.each_line.is_some() {
            read_lines(&text)
        } else {
            table::read(&text, self.decimal_mark, &mut notes)
        };
        let inputs = inputs.map_err(|fault| fault.in_file(&origin))?;
        for note in notes {
            warn(note.in_file(&origin).to_string());
        }
        Ok(Some(inputs))
    }
}

fn read_lines(text: &str) -> Result<InputsBuilder, Fault> {
    let mut inputs = InputsBuilder::new(vec![LINE_VARIABLE.to_owned()]);
    for (number, line) in (1..).zip(text.lines()) {
        // Files that were joined with `cat` each bring their byte-order mark.
        let line = line.trim_start_matches('\u{feff}');
        if !line.trim().is_empty() {
            inputs.add_task([line]).map_err(|error| Fault::new(number, error))?;
        }
    }
    if inputs.tasks() == 0 {
        return Err(Fault::new(0, "it has no lines but blank ones, so there is no task to run"));
    }
    Ok(inputs)
}

/// The first variable of a column that the command mentions, and the table lacks.
fn unknown_column(command: &[OsString], names: &[String]) -> Option<String> {
    let words = command.iter().filter_map(|argument| argument.to_str());
    let mut words =
        words.flat_map(|argument| argument.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    let is_column = |word: &str| word.strip_prefix(ROW_PREFIX).is_some_and(|rest| !rest.is_empty());
    words.find(|word| is_column(word) && !names.iter().any(|name| name == word)).map(str::to_owned)
}

fn parse_indexes(text: &str) -> Result<TaskSet, String> {
    let index = |text: &str| match text.trim().parse() {
        Ok(index) if index < MAX_TASKS => Ok(index),
        _ => {
            Err(format!("expected indexes from 0 to {} and ranges of them, as in 3,20,40-50", MAX_TASKS - 1))
        }
    };
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (index(first)?, index(last)?) {
            (first, last) if first <= last => Ok(first..last + 1),
            (first, last) => Err(format!("expected the smaller index first, as in {last}-{first}")),
        }
    };
    text.split(',').map(range).collect()
}
