//! `heddle run -i` and `-t`: a session that gives the job's one task its standard input or its terminal.
//!
//! The task starts at once, and its node kills it if no session comes, or if the session breaks before the input's end. So
//! the task never takes part of its input for the whole.

use std::fs::{File, Metadata};
use std::io::{self, IsTerminal, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use client::session::{Fault, NodeUnreachable, Obstacle, Session, TaskContainer};
use client::{Cluster, Unavailable, error_code};
use futures_util::FutureExt;
use job::Spec;
use model::exec::{SessionAction, StandardInput};
use model::records::{ApplicationId, ContainerId, ErrorCode};
use tokio::io::AsyncSeekExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::kill;
use crate::output;
use crate::session::LocalStreams;

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A run may end just after its node has handed its terminal over. Its output then comes with the node's answer.
const LAST_ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct InputFlags {
    /// Pass standard input to the job's one task
    #[arg(short, long, conflicts_with = "detach")]
    interactive: bool,
    /// Give the job's one task a terminal; with -it, `bash` is a session on the cluster
    #[arg(short, long, conflicts_with_all = ["detach", "json"])]
    tty: bool,
}

#[derive(Default)]
pub(super) struct Input(Option<Source>);

struct Source {
    local: LocalStreams,
    /// Present if the input is a file, which a task that runs again can read again.
    file: Option<FileStart>,
}

/// A file as it was when the command started.
struct FileStart {
    position: u64,
    metadata: Metadata,
}

/// Whether the user types on the terminal, or the task draws on it. A progress line would then be in the way.
pub(super) fn shares_terminal(spec: &Spec) -> bool {
    match spec.input {
        StandardInput::Null => false,
        StandardInput::Pipe => io::stdin().is_terminal(),
        StandardInput::Terminal(_) => true,
    }
}

impl Input {
    pub(super) fn add_to(spec: &mut Spec, &InputFlags { interactive, tty }: &InputFlags) -> Result<Self> {
        if !interactive && !tty {
            return Ok(Self(None));
        }
        let tasks = spec.tasks_to_run().len();
        ensure!(
            tasks == 1,
            "-i and -t are for a job of one task, and this job has {tasks}. Send the same data to every task with --file"
        );
        let local = LocalStreams::open(interactive, tty)?;
        let file = if local.has_terminal() { None } else { FileStart::of_standard_input()? };
        ensure!(
            spec.retries == 0 || file.is_some(),
            "--retries needs the task's input a second time, which a pipe or a terminal cannot give. Leave it out, or \
             use -i with a file, as in `heddle run -i --retries 2 -- COMMAND < FILE`"
        );
        spec.input = local.remote_input.clone();
        Ok(Self(Some(Source { local, file })))
    }

    /// Serves the task until `following` ends. If that cannot be done, it kills the job and fails.
    pub(super) async fn pass_during<T>(
        self,
        cluster: &Cluster,
        id: ApplicationId,
        following: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(mut source) = self.0 else { return following.await };
        let (end, ended) = watch::channel(None);
        let following = async {
            let outcome = following.await;
            // If the output is closed, the job has been killed.
            let has_failed = outcome.as_ref().is_err_and(|error| !error.is::<output::Closed>());
            end.send_replace(Some(if has_failed { End::FollowingFailed } else { End::JobEnded }));
            anyhow::Ok(outcome)
        };
        let serving = async {
            let served = source.serve_each_run(Job { cluster, id, ended }).await;
            if served.is_err() {
                kill(cluster, id, "`heddle run` could no longer serve the task's input or terminal.").await?;
            }
            Ok(served)
        };
        let (outcome, served) = tokio::try_join!(following, serving)?;
        served.with_context(|| format!("{id} was killed"))?;
        outcome
    }
}

impl Source {
    /// Returns when the job has ended. Each container is one run of the task.
    async fn serve_each_run(&mut self, job: Job<'_>) -> Result<()> {
        let mut next = job.container_after(None).await;
        while let Some(container) = next {
            let successor = job.container_after(Some(container.id)).shared();
            let grace = if self.local.has_terminal() { LAST_ANSWER_TIMEOUT } else { Duration::ZERO };
            let session = tokio::select! {
                biased;
                session = job.attach(&container) => session?,
                () = successor.clone().then(|_| sleep(grace)) => None,
            };
            let Some(session) = session else {
                next = successor.await;
                continue;
            };
            let has_taken_input;
            (next, has_taken_input) = self.serve_run(&job, session, successor).await?;
            if next.is_some() {
                self.prepare_rerun(has_taken_input).await?;
            }
        }
        Ok(())
    }

    /// Returns the task's next container if it gets one, and whether this run has taken any input.
    async fn serve_run(
        &mut self,
        job: &Job<'_>,
        session: Session,
        mut successor: impl Future<Output = Option<TaskContainer>> + Unpin,
    ) -> Result<(Option<TaskContainer>, bool)> {
        let has_terminal = self.local.has_terminal();
        let mut copying = Box::pin(self.local.copy(&session));
        let copied = tokio::select! {
            copied = &mut copying => copied,
            next = &mut successor => {
                if next.is_none() && has_terminal {
                    // The shell may still run, or its last output may still be on its way.
                    copying.await?;
                } else if next.is_none() && *job.ended.borrow() == Some(End::FollowingFailed) {
                    output::warn("cannot follow the job any longer, but its task still gets its input");
                    // The failure to follow is the error that the command reports.
                    let _ = copying.await;
                }
                return Ok((next, session.has_taken_input()));
            }
        };
        drop(copying);
        let has_taken_input = session.has_taken_input();
        drop(session);
        match copied {
            // If the task lacks some of its input, its node kills it. Otherwise it does not need the connection.
            Err(error) if !has_terminal && matches!(error.downcast_ref(), Some(Fault::Connection(..))) => {}
            copied => _ = copied?,
        }
        Ok((successor.await, has_taken_input))
    }

    async fn prepare_rerun(&mut self, has_taken_input: bool) -> Result<()> {
        ensure!(!self.local.has_terminal(), "the task lost its container, and its terminal with it");
        match (&mut self.local.streams.input, &self.file) {
            (Some(input), Some(FileStart { position, metadata })) => {
                let version = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
                ensure!(
                    version(&input.metadata().await?) == version(metadata),
                    "the task had to run again, but the file that is its standard input has changed"
                );
                input.seek(SeekFrom::Start(*position)).await.context("cannot read standard input again")?;
            }
            _ => ensure!(
                !has_taken_input,
                "the task lost its container, and the input that it had read cannot be read again. With a file as \
                 standard input, as in `heddle run -i -- COMMAND < FILE`, the task would have run again"
            ),
        }
        Ok(())
    }
}

impl FileStart {
    /// `None` unless standard input is a regular file.
    fn of_standard_input() -> Result<Option<Self>> {
        let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let metadata = file.metadata().context("cannot read standard input")?;
        ensure!(!metadata.is_dir(), "standard input is a folder; send a folder with --file");
        if !metadata.is_file() {
            return Ok(None);
        }
        Ok(file.stream_position().ok().map(|position| Self { position, metadata }))
    }
}

/// Why `heddle run` no longer follows the job.
#[derive(Clone, Copy, PartialEq)]
enum End {
    JobEnded,
    /// The job may still run, for example if the user's token has expired.
    FollowingFailed,
}

struct Job<'a> {
    cluster: &'a Cluster,
    id: ApplicationId,
    ended: watch::Receiver<Option<End>>,
}

impl Job<'_> {
    /// Waits until the task has a container, and no longer has `last`. `None` once the job is no longer followed.
    async fn container_after(&self, last: Option<ContainerId>) -> Option<TaskContainer> {
        let began = Instant::now();
        let polling = async {
            loop {
                let pause = if last.is_some() { LONGEST_PAUSE } else { began.elapsed() / 8 };
                sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
                // If the cluster cannot answer just now, a later round asks again.
                let containers = self.cluster.task_containers(self.id).await.unwrap_or_default();
                if containers.iter().all(|container| Some(container.id) != last)
                    && let Some(first) = containers.into_iter().next()
                {
                    return first;
                }
            }
        };
        let mut ended = self.ended.clone();
        tokio::select! {
            container = polling => Some(container),
            _ = ended.wait_for(Option::is_some) => None,
        }
    }

    /// `None` if the run has ended without its input. It waits through an outage of the node or of the RMs.
    async fn attach(&self, container: &TaskContainer) -> Result<Option<Session>> {
        let mut has_warned = false;
        loop {
            match self.cluster.open_session(container, SessionAction::Attach).await {
                Ok(Ok(session)) => return Ok(Some(session)),
                Ok(Err(Obstacle::TaskEnded)) => return Ok(None),
                Ok(Err(Obstacle::NotStarted | Obstacle::Suspended)) => {}
                Ok(Err(Obstacle::Other(reason))) => {
                    bail!("cannot attach to the task: {reason}")
                }
                Err(error) if error.is::<NodeUnreachable>() || error.is::<Unavailable>() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        output::warn(format_args!("cannot attach to the task yet: {error}"));
                    }
                    sleep(LONGEST_PAUSE).await;
                }
                Err(error) if error_code(&error) == Some(ErrorCode::TaskNotRunning) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}
