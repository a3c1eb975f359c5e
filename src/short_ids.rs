//! Lets every argument that takes an application's id take its number alone, such as `6`.
//!
//! Which cluster completes the number depends on `--conf`, which may come later on the line. So a line that has such a
//! number is parsed twice.

use std::any::TypeId;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use clap::{Arg, ArgMatches, Command};
use model::records::ApplicationId;

use crate::connect;

/// Parses the command line. It exits if the line is not valid.
pub(crate) fn parse(heddle: Command) -> Result<ArgMatches> {
    let has_short_id = Arc::new(AtomicBool::new(false));
    let seen = has_short_id.clone();
    let matches = completing(heddle.clone(), move |number| {
        seen.store(true, Ordering::Relaxed);
        ApplicationId::new(0, number)
    })
    .get_matches();
    if !has_short_id.load(Ordering::Relaxed) {
        return Ok(matches);
    }
    let cluster = connect::find(matches.get_one::<PathBuf>("conf").map(PathBuf::as_path))?;
    let timestamp = connect::block_on(cluster.timestamp())?;
    Ok(completing(heddle, move |number| ApplicationId::new(timestamp, number)).get_matches())
}

pub(crate) fn takes_id(argument: &Arg) -> bool {
    argument.get_value_parser().type_id() == TypeId::of::<ApplicationId>()
}

fn completing(
    command: Command,
    complete: impl Fn(i32) -> ApplicationId + Clone + Send + Sync + 'static,
) -> Command {
    let parse = {
        let complete = complete.clone();
        move |text: &str| match text.trim().parse() {
            Ok(number @ 1..) => Ok(complete(number)),
            _ => text.parse::<ApplicationId>().map_err(|error| format!("{error}, or its last number alone")),
        }
    };
    command
        .mut_args(
            |argument| if takes_id(&argument) { argument.value_parser(parse.clone()) } else { argument },
        )
        .mut_subcommands(|subcommand| completing(subcommand, complete.clone()))
}
