//! `heddle task exec`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Result, anyhow, bail};
use client::Cluster;
use client::session::{Closing, Ending, Obstacle};
use model::exec::SessionAction;
use model::records::ApplicationId;

use super::LocalStreams;
use crate::output;

/// What a shell gives for a command that SIGKILL has ended.
const KILLED: i32 = 137;

const EXAMPLES: &str = "\
The command runs in the task's cgroup, folder and environment, as its user. It counts against the task's memory, and
ends with the task. The exit status is the command's.

Examples:
  heddle task exec application_1700000000000_0001 3 -- ls -l
  heddle task exec -it application_1700000000000_0001 3 -- bash";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct ExecArguments {
    /// Pass standard input to the command
    #[arg(short, long)]
    interactive: bool,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// The job's application id
    id: ApplicationId,
    /// The task's index, from 0
    task: u32,
    /// The program and its arguments. They are not passed through a shell
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(crate) async fn exec(cluster: &Cluster, arguments: ExecArguments) -> Result<()> {
    let ExecArguments { interactive, tty, id, task, command } = arguments;
    let mut local = LocalStreams::open(interactive, tty)?;
    let command = command.into_iter().map(OsString::into_vec).collect();
    let action = SessionAction::Exec { command, input: local.remote_input.clone() };
    let container = cluster.task_container(id, task).await?;
    let session = match cluster.open_session(&container, action).await? {
        Ok(session) => session,
        Err(Obstacle::NotStarted) => bail!(
            "task {task} has not started yet; its node {} is fetching its files, or has queued it",
            container.node
        ),
        Err(Obstacle::Suspended) => bail!(
            "task {task} is suspended, because it waits for more memory or gives way to guaranteed work; \
             `heddle task list {id}` shows what it waits for"
        ),
        Err(Obstacle::TaskEnded) => bail!("task {task} has ended"),
        Err(Obstacle::Other(reason)) => bail!("cannot run a command in task {task}: {reason}"),
    };
    let Closing { ending, is_output_open } = local.copy(&session).await?;
    match ending {
        Ending::TaskEnded => {
            output::note(format_args!("error: task {task} has ended, so the command was killed"));
            exit_with(KILLED)
        }
        Ending::Exited(status) => {
            if is_output_open {
                output::warn(
                    "a process that the command left behind still has its output open. What it prints from now on is \
                     lost, so redirect its output",
                );
            }
            exit_with(status)
        }
    }
}

fn exit_with(status: i32) -> Result<()> {
    match u8::try_from(status).map_err(|_| anyhow!("the node reports the exit status {status}"))? {
        0 => Ok(()),
        status => Err(output::Exit(status).into()),
    }
}
