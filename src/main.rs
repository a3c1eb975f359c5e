//! The `heddle` command. It parses the command line, and passes each subcommand to the module of that name.

mod admin;
mod app;
mod backup;
mod cert;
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
mod run;
mod simulate;
mod status;
mod task;
mod token;
mod units;
mod upgrade;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};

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
    Run(run::Arguments),

    /// Start a cluster on this machine
    Up(local::Up),

    /// Stop a local cluster and its containers, and keep its data
    Down(local::Down),

    /// Print the lines that point Spark and heddle at a local cluster
    Env(local::Env),

    /// Write the configuration, keys and systemd units of a cluster on several hosts
    Init(init::Arguments),

    /// Show the resource managers and the nodes
    Status(status::Arguments),

    /// Inspect and control applications
    #[command(subcommand, after_help = "Example:\n  heddle app list --state running")]
    App(app::Command),

    /// Inspect and change the tasks of a `heddle run` job
    #[command(subcommand, after_help = "Example:\n  heddle task list application_1700000000000_0001")]
    Task(task::Command),

    /// Inspect queues, and check and apply queue files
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

    /// Print the script that completes heddle's commands in a shell
    Completions(manual::Completions),

    /// Write the manual pages into a folder
    Man(manual::Pages),

    /// Run one node agent, as the nm-agent program does
    #[command(after_help = "Example:\n  heddle nm --conf /etc/heddle")]
    Nm(nm_agent::Arguments),

    /// Run one resource manager, as the rm-node program does
    Rm(rm_node::Arguments),

    /// Run the application master of a `heddle run` job; a node agent starts this command
    #[command(after_help = "Example:\n  heddle run -n 3 -- hostname")]
    Am,

    /// Make a folder for a temporary cluster, and clean it up when standard input ends
    #[command(name = "janitor", hide = true)]
    Cleanup,
}

fn main() -> ExitCode {
    nm_agent::keep_if_asked();
    local::detach_if_asked();
    let CommandLine { conf, command } = CommandLine::parse();
    let conf = conf.as_deref();
    match command {
        Command::Run(arguments) => complete(run::run(arguments, conf)),
        Command::Up(arguments) => complete(local::up(arguments, conf)),
        Command::Down(arguments) => complete(local::down(arguments, conf)),
        Command::Env(arguments) => complete(local::env(arguments, conf)),
        Command::Init(arguments) => complete(init::run(arguments)),
        Command::Status(arguments) => complete(status::run(arguments, conf)),
        Command::App(command) => complete(app::run(command, conf)),
        Command::Queue(command) => complete(queue::run(command, conf)),
        Command::Node(command) => complete(node::run(command, conf)),
        Command::Reservation(command) => complete(reservation::run(command, conf)),
        Command::Member(command) => complete(member::run(command, conf)),
        Command::Upgrade(command) => complete(upgrade::run(command, conf)),
        Command::Token(command) => complete(token::run(command, conf)),
        Command::Cert(command) => complete(cert::run(command, conf)),
        Command::Admin(command) => complete(admin::run(command, conf)),
        Command::Backup(arguments) => complete(backup::save(arguments, conf)),
        Command::Restore(arguments) => complete(backup::restore(arguments, conf)),
        Command::Task(command) => complete(task::run(command, conf)),
        Command::Simulate(arguments) => complete(simulate::run(*arguments, conf)),
        Command::Completions(arguments) => complete(manual::completions(arguments, CommandLine::command())),
        Command::Man(arguments) => complete(manual::pages(arguments, CommandLine::command())),
        Command::Nm(arguments) => nm_agent::main(arguments, nm_agent::Program::Heddle),
        Command::Rm(arguments) => rm_node::main(arguments, conf),
        Command::Am => am_client::job::main(),
        Command::Cleanup => complete(local::run_cleanup_process()),
    }
}

/// Runs a command to its end. An error is printed with its causes and gives exit status 1.
fn complete(command: impl Future<Output = anyhow::Result<ExitCode>>) -> ExitCode {
    block_on(command).unwrap_or_else(|error| {
        if !error.is::<output::Closed>() {
            output::note(format_args!("error: {error:#}"));
        }
        ExitCode::FAILURE
    })
}

fn block_on(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the async runtime")?;
    let outcome = runtime.block_on(command);
    // The runtime is not waited for, because a request to a frozen server may still block one of its threads.
    runtime.shutdown_background();
    outcome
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
