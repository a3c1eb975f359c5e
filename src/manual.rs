//! `heddle man`: manual pages, made from the command line's own definition.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use clap::Command;
use clap_mangen::Man;

/// The separate programs, and the subcommands that do the same.
const PROGRAMS: [(&str, &str); 3] = [("rm-node", "rm"), ("nm-agent", "nm"), ("am-client", "am")];

/// Writes a page for each of the commands and for each of their subcommands.
fn write_pages(mut commands: Vec<Command>, dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    while let Some(command) = commands.pop() {
        commands.extend(command.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
        Man::new(command).source(concat!("Heddle ", env!("CARGO_PKG_VERSION"))).generate_to(dir)?;
    }
    Ok(())
}

pub(crate) fn pages(dir: &Path, heddle: Command) -> Result<()> {
    let mut heddle = heddle.disable_help_subcommand(true);
    heddle.build();
    let programs = PROGRAMS.iter().filter_map(|(program, subcommand)| {
        let command = heddle.find_subcommand(subcommand)?.clone();
        Some(command.name(program).bin_name(*program).display_name(*program))
    });
    let commands = programs.chain([heddle.clone()]).collect();
    write_pages(commands, dir)
        .with_context(|| format!("cannot write the manual pages into {}", dir.display()))
}
