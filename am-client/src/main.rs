//! The application master of a `heddle run` job. A node agent starts it.

use std::process::ExitCode;

use clap::Parser;

/// The application master of a `heddle run` job. A node agent starts it, so do not run it by hand.
#[derive(Parser)]
#[command(version, after_help = "Example:\n  heddle run -n 3 -- hostname")]
struct Arguments {}

fn main() -> ExitCode {
    Arguments::parse();
    am_client::job::main()
}
