//! Reads a job's options with the parser of `heddle run`.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::{ArgAction, CommandFactory, Parser};
use client::job::Options;
use client::units::parse_size_mb;
use pyo3::prelude::*;

use crate::errors::invalid;

#[derive(Parser)]
#[command(name = "heddle run", no_binary_name = true, disable_help_flag = true)]
struct JobLine {
    #[command(flatten)]
    options: Options,
}

pub(crate) fn parse_job(arguments: Vec<OsString>) -> PyResult<Options> {
    JobLine::try_parse_from(arguments).map(|line| line.options).map_err(|error| {
        // The paragraphs after the first are advice for the command line.
        let text = error.to_string();
        invalid(text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().trim_end())
    })
}

/// The long name of each option, with how it is given: as a `switch`, with a `value`, or `repeated`.
#[pyfunction]
pub(crate) fn job_flags() -> BTreeMap<String, &'static str> {
    let form = |action: &ArgAction| match action {
        ArgAction::Append => "repeated",
        action if action.takes_values() => "value",
        _ => "switch",
    };
    let command = JobLine::command();
    command
        .get_arguments()
        .filter_map(|it| Some((it.get_long()?.to_owned(), form(it.get_action()))))
        .collect()
}

pub(crate) fn parse_memory_mb(text: &str) -> PyResult<i64> {
    parse_size_mb(text).map_err(|why| invalid(format_args!("invalid value '{text}' for memory: {why}")))
}
