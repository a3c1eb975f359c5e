//! The `rm-node` program, which is also `heddle rm`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Run one of Heddle's resource managers
#[derive(Parser)]
#[command(name = "rm-node", version)]
struct CommandLine {
    /// The Hadoop configuration folder [default: $YARN_CONF_DIR, $HADOOP_CONF_DIR]
    #[arg(long, value_name = "DIR")]
    conf: Option<PathBuf>,

    #[command(flatten)]
    arguments: rm_node::Arguments,
}

fn main() -> ExitCode {
    let CommandLine { conf, arguments } = CommandLine::parse();
    rm_node::main(arguments, conf.as_deref())
}
