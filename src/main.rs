//! The `heddle` command. It parses the command line, and passes each subcommand to the module of that name.

mod admin;
mod app;
mod backup;
mod cert;
mod completion;
mod connect;
mod deploy;
#[cfg(test)]
mod fuzzing;
mod logs;
mod manual;
mod member;
mod node;
mod output;
mod queue;
mod reservation;
mod results;
mod run;
mod schedule;
mod session;
mod short_ids;
mod simulate;
mod status;
mod task;
mod task_list;
mod token;
mod upgrade;
mod usage;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use client::units;

use self::connect::block_on;
use self::deploy::{init, local};

/// A replicated cluster resource manager that speaks YARN's protocols
#[derive(Parser)]
#[command(name = "heddle", version, after_help = EXAMPLES)]
struct CommandLine {
    /// The cluster's Hadoop configuration folder [default: $YARN_CONF_DIR, $HADOOP_CONF_DIR, the local cluster]
    #[arg(long, global = true, value_name = "DIR", display_order = 900)]
    conf: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  heddle run -n 3 -- sh -c 'echo task $HEDDLE_TASK_INDEX'
  heddle up && heddle status";

#[derive(Subcommand)]
enum Command {
    /// Run a command as one or more tasks, and print their output
    Run(Box<run::Arguments>),

    /// Start a cluster on this machine
    Up(local::Up),

    /// Stop a local cluster and its containers, and keep its data
    #[command(after_help = "Example:\n  heddle down --dir /tmp/trial")]
    Down(local::FolderFlag),

    /// Print the lines that point Spark and heddle at a local cluster
    Env(local::Env),

    /// Write the configuration, keys and systemd units of a cluster on several hosts
    Init(init::Arguments),

    /// Show the resource managers and the nodes
    #[command(after_help = "Exits 1, and says why, if no leader serves.\n\nExample:\n  heddle status --json")]
    Status(output::Format),

    /// Inspect and control applications
    #[command(subcommand, after_help = "Example:\n  heddle app list --state running")]
    App(app::Command),

    /// Inspect and change the tasks of a `heddle run` job
    #[command(subcommand, after_help = "Example:\n  heddle task list application_1700000000000_0001")]
    Task(task::Command),

    /// List and end the schedules that `heddle run --every` has made
    #[command(subcommand, after_help = "Example:\n  heddle schedule list")]
    Schedule(schedule::Command),

    /// Show who has used how much of the cluster
    Usage(usage::Arguments),

    /// Inspect and change queues, and check and apply queue files
    #[command(subcommand, after_help = "Example:\n  heddle queue check capacity-scheduler.xml")]
    Queue(queue::Command),

    /// Inspect and label nodes
    #[command(subcommand, after_help = "Example:\n  heddle node list")]
    Node(node::Command),

    /// Book capacity ahead of time
    #[command(
        subcommand,
        after_help = "Example:\n  heddle reservation create -n 8 --duration 1h --start 02:00"
    )]
    Reservation(reservation::Command),

    /// List, add and remove resource managers
    #[command(subcommand, after_help = "Example:\n  heddle member list")]
    Member(member::Command),

    /// Show which release each daemon runs, and finish an upgrade
    #[command(subcommand, after_help = "Example:\n  heddle upgrade status")]
    Upgrade(upgrade::Command),

    /// Create, list and revoke users' tokens
    #[command(subcommand, after_help = "Example:\n  heddle token create --user batch --out batch.token")]
    Token(token::Command),

    /// List and revoke nodes' certificates
    #[command(subcommand, after_help = "Example:\n  heddle cert list")]
    Cert(cert::Command),

    /// Make the cluster read its configuration files again
    #[command(subcommand, after_help = "Example:\n  heddle admin refresh admins")]
    Admin(admin::Command),

    /// Save the cluster's whole state to a file
    Backup(backup::Backup),

    /// Replace the cluster's whole state by a backup
    Restore(backup::Restore),

    /// Try a configuration at full size, with simulated nodes and applications
    Simulate(Box<simulate::Arguments>),

    /// Print the script that completes heddle's commands, application ids and queues in a shell
    #[command(after_help = "Example:\n  source <(heddle completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },

    /// Write the manual pages into a folder
    #[command(after_help = "Example:\n  heddle man ~/.local/share/man/man1 && man heddle-run")]
    Man {
        /// The folder, which is made if it is missing
        dir: PathBuf,
    },

    /// Run one node agent, as the nm-agent program does
    #[command(after_help = "Example:\n  heddle nm --conf /etc/heddle")]
    Nm(nm_agent::Arguments),

    /// Run one resource manager, as the rm-node program does
    Rm(rm_node::Arguments),

    /// Run the application master of a `heddle run` job; a node agent starts this command
    #[command(after_help = "Example:\n  heddle run -n 3 -- hostname")]
    Am,

    /// Print the ids or queues that the last of these words may become; the shell's script runs this
    #[command(hide = true)]
    Complete { words: Vec<String> },

    /// Make a folder for a temporary cluster, and clean it up when standard input ends
    #[command(hide = true)]
    Cleanup,
}

fn main() -> ExitCode {
    nm_agent::run_helper_if_asked();
    local::detach_if_asked();
    run_command().unwrap_or_else(|error| {
        if let Some(output::Exit(status)) = error.downcast_ref() {
            return ExitCode::from(*status);
        }
        if !error.is::<output::Closed>() && !error.is::<output::Reported>() {
            output::error(format_args!("{error:#}"));
        }
        ExitCode::FAILURE
    })
}

fn run_command() -> Result<ExitCode> {
    let CommandLine { conf, command } =
        CommandLine::from_arg_matches(&short_ids::parse(CommandLine::command())?)?;
    let conf = conf.as_deref();
    let cluster = || connect::find(conf);
    match command {
        Command::Run(arguments) => block_on(run::run(*arguments, conf))?,
        Command::Up(arguments) => block_on(local::up(arguments, conf))?,
        Command::Down(dir) => local::down(&dir, conf)?,
        Command::Env(arguments) => local::env(arguments, conf)?,
        Command::Init(arguments) => init::run(arguments)?,
        Command::Status(format) => block_on(status::run(format, &cluster()?))?,
        Command::App(command) => block_on(app::run(command, &cluster()?))?,
        Command::Task(command) => block_on(task::run(command, &cluster()?))?,
        Command::Schedule(command) => block_on(schedule::run(command, &cluster()?))?,
        Command::Usage(arguments) => block_on(usage::run(arguments, &cluster()?))?,
        Command::Queue(command) => block_on(queue::run(command, conf))?,
        Command::Node(command) => block_on(node::run(command, &cluster()?))?,
        Command::Reservation(command) => block_on(reservation::run(command, &cluster()?))?,
        Command::Member(command) => block_on(member::run(command, &cluster()?))?,
        Command::Upgrade(command) => block_on(upgrade::run(command, &mut cluster()?))?,
        Command::Token(command) => block_on(token::run(command, conf))?,
        Command::Cert(command) => block_on(cert::run(command, &cluster()?))?,
        Command::Admin(command) => block_on(admin::run(command, &cluster()?))?,
        Command::Backup(arguments) => block_on(backup::save(arguments, conf))?,
        Command::Restore(arguments) => block_on(backup::restore(arguments, conf))?,
        Command::Simulate(arguments) => block_on(simulate::run(*arguments, conf))?,
        Command::Completions { shell } => completion::print_script(shell, CommandLine::command())?,
        Command::Complete { words } => block_on(completion::print_candidates(words, CommandLine::command()))?,
        Command::Man { dir } => manual::pages(&dir, CommandLine::command())?,
        Command::Cleanup => local::run_cleanup_process()?,
        Command::Nm(arguments) => return Ok(nm_agent::main(arguments, nm_agent::Program::Heddle)),
        Command::Rm(arguments) => return Ok(rm_node::main(arguments, conf)),
        Command::Am => return Ok(am_client::job::main()),
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_help_with_an_example() {
        fn check(command: &clap::Command) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(command.is_hide_set() || help.contains("Example"), "{}", command.get_name());
            for subcommand in command.get_subcommands() {
                check(subcommand);
            }
        }
        CommandLine::command().debug_assert();
        check(&CommandLine::command());
    }
}
