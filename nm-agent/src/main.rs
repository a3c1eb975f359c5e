use std::process::ExitCode;

use clap::Parser;

/// Heddle's node agent
#[derive(Parser)]
#[command(name = "nm-agent", version, after_help = "Example:\n  nm-agent --conf /etc/heddle")]
struct CommandLine {
    #[command(flatten)]
    arguments: nm_agent::Arguments,
}

fn main() -> ExitCode {
    nm_agent::run_helper_if_asked();
    nm_agent::main(CommandLine::parse().arguments, nm_agent::Program::Agent)
}
