//! A keeper's work for one container: prepare, start, wait, and leave no process behind.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use daemon::procfs;
use model::exec::StandardInput;
use model::records::ExitStatus;
use model::text::shown;
use nm_core::{Cgroup, Process};
use rustix::process::Signal;

use super::control::Listener;
use super::output::Output;
use super::sessions::Sessions;
use super::streams::{self, SessionEnds};
use super::system::{self, ChildSignals, Fault, Reaped, Spawner, Start};
use super::work::SpareFolder;
use super::{Job, Outcome, line_ends, results};
use crate::enforce::{MAX_OOM_SCORE_ADJ, MemoryKill, NODE_RAN_OUT, cgroup, processes, tree, whole_mb};
use crate::logs::{self, IndexLine};
use crate::system::accounts::{Account, RunAs, acting_as};
use crate::system::folders::create_for;
use crate::system::trees::remove_tree;

pub(super) const SIGNAL_BASE: i32 = 128;
/// A shell's codes for the same failures.
pub(super) const NOT_FOUND: ExitStatus = ExitStatus(127);
pub(super) const NOT_EXECUTABLE: ExitStatus = ExitStatus(126);
/// The cgroup and the work folder are reused only after a container that ran for less than this. Beside a longer run
/// their cost does not matter.
const SHORT_RUN: Duration = Duration::from_secs(1);
/// How long a change to an account can go unnoticed.
const ACCOUNT_LIFETIME: Duration = Duration::from_secs(5);
/// A process that outlives the first one and has its standard output or error open may be a filter with output to
/// deliver, as in `exec > >(sort)`. The keeper waits this long for it.
const FILTER_TIMEOUT: Duration = Duration::from_secs(10);
const KILL_REPEAT: Duration = Duration::from_millis(100);

/// What a keeper carries from one container to the next.
#[derive(Default)]
pub(super) struct Runner {
    spawner: Spawner,
    children: Option<Rc<ChildSignals>>,
    /// Absent if another process has taken its name. Containers then run all the same, but take no sessions.
    listener: Option<Listener>,
    account: Option<(RunAs, Instant, Account)>,
    /// The last container's cgroup, with the files through which a process joins it.
    pub(super) cgroup: Option<(Cgroup, Vec<File>)>,
    pub(super) spare: Option<SpareFolder>,
}

/// A container whose first process has started.
struct Run<'a> {
    job: &'a Job,
    root: u32,
    began: Instant,
    children: Rc<ChildSignals>,
    output: Output,
    sessions: Sessions<'a>,
    /// Kept open until the first process has ended, so that its exit wakes the keeper only once.
    writers: Option<[PipeWriter; 2]>,
    peak_bytes: i64,
}

impl Runner {
    /// Runs one container. The caller must then remove the work folder, unless it has become the spare folder or
    /// a later run may need it.
    pub(super) fn run(&mut self, job: &Job, started: impl FnOnce(Process)) -> Outcome {
        let (mut outcome, was_short) = match self.start(job) {
            Ok(run) => {
                started(processes::find(run.root).unwrap_or_default());
                let began = run.began;
                let (outcome, was_clean) = run.wait(self);
                (outcome, began.elapsed() < SHORT_RUN && was_clean && job.run == 0)
            }
            Err(outcome) => (outcome, false),
        };
        if line_ends::can_explain(outcome.exit)
            && let Ok(Some(cause)) = acting_as(self.account(), || Ok(line_ends::explain(job, outcome.exit)))
        {
            outcome.diagnostics = format!("{cause}. {}", outcome.diagnostics);
        }
        self.drop_spare();
        if was_short {
            self.set_work_aside(job);
        }
        // A work folder that could be set aside is unchanged, and so has no results.
        if self.spare.is_none() && results::keep(job, self.account(), &mut outcome) && was_short {
            self.set_work_aside(job);
        }
        let is_as_new = |(cgroup, _): &(Cgroup, _)| cgroup::is_nearly_empty(cgroup, &job.limits);
        if !(was_short && self.cgroup.as_ref().is_some_and(is_as_new)) {
            self.drop_cgroup();
        }
        outcome
    }

    fn set_work_aside(&mut self, job: &Job) {
        let set_aside = || Ok(SpareFolder::set_aside(&job.location.work, &job.program.work_files));
        self.spare = acting_as(self.account(), set_aside).ok().flatten();
    }

    pub(super) fn clear(&mut self) {
        self.drop_cgroup();
        self.drop_spare();
    }

    fn drop_cgroup(&mut self) {
        if let Some((cgroup, _)) = self.cgroup.take() {
            cgroup::remove(&cgroup);
        }
    }

    fn drop_spare(&mut self) {
        if let Some(spare) = self.spare.take() {
            remove_tree(&spare.path);
        }
    }

    fn account(&self) -> Option<&Account> {
        self.account.as_ref().map(|(_, _, account)| account)
    }

    fn start<'a>(&mut self, job: &'a Job) -> Result<Run<'a>, Outcome> {
        let ((input, ends), output, writers) = self.prepare(job).map_err(setup_failure)?;
        let children = self.children().map_err(setup_failure)?;
        self.listener = self.listener.take().or_else(|| Listener::open().ok());
        let program = &job.program;
        let streams = match program.input {
            StandardInput::Terminal(_) => [input.as_fd(); 3],
            _ => [input.as_fd(), writers[0].as_fd(), writers[1].as_fd()],
        };
        let began = Instant::now();
        let account = self.account.as_ref().map(|(_, _, account)| account);
        let start = Start {
            arguments: &program.arguments,
            environment: &environment(job, account, &program.input),
            work: job.start_folder(),
            streams,
            has_terminal: matches!(program.input, StandardInput::Terminal(_)),
            join_files: self.cgroup.as_ref().map_or(&[], |(_, join_files)| join_files),
            is_killed_first: job.limits.is_opportunistic,
            account,
        };
        let root = self.spawner.spawn(&start).map_err(|fault| match fault {
            Fault::Setup(error) => setup_failure(error.into()),
            Fault::Running(error) => {
                let exists = acting_as(start.account, || Ok(is_in_folder(&start))).unwrap_or(false);
                cannot_run(&start, &error, exists)
            }
        })?;
        let sessions = Sessions::new(job, root, ends);
        Ok(Run { job, root, began, children, output, sessions, writers: Some(writers), peak_bytes: 0 })
    }

    /// Starts a command of `heddle task exec` beside the container's first process, which is `root`.
    fn start_command(
        &self,
        job: &Job,
        root: u32,
        arguments: &[OsString],
        input: &StandardInput,
    ) -> Result<(u32, SessionEnds)> {
        let (streams, ends) = acting_as(self.account(), || streams::open_all(input))?;
        let start = Start {
            arguments,
            environment: &environment(job, self.account(), input),
            work: job.start_folder(),
            streams: streams.each_ref().map(AsFd::as_fd),
            has_terminal: matches!(input, StandardInput::Terminal(_)),
            join_files: self.cgroup.as_ref().map_or(&[], |(_, join_files)| join_files),
            // The container may have been promoted or demoted since it started.
            is_killed_first: procfs::read(root.cast_signed(), "oom_score_adj").trim() == MAX_OOM_SCORE_ADJ,
            account: self.account(),
        };
        let explain = |fault| {
            let Outcome { exit, diagnostics, .. } = match fault {
                Fault::Setup(error) => Outcome::unstarted(
                    NOT_EXECUTABLE,
                    format!("Cannot enter the task or its folder: {error}"),
                ),
                Fault::Running(error) => cannot_run(&start, &error, is_in_folder(&start)),
            };
            (exit.0, format!("error: {diagnostics}\n"))
        };
        Ok((system::fork(&start, explain).context("cannot start a process")?, ends))
    }

    fn children(&mut self) -> Result<Rc<ChildSignals>> {
        let children = match self.children.take() {
            Some(children) => children,
            None => Rc::new(ChildSignals::new().context("cannot watch for the end of its processes")?),
        };
        Ok(self.children.insert(children).clone())
    }

    /// Returns both ends of the standard input, output and error.
    fn prepare(&mut self, job: &Job) -> Result<((OwnedFd, SessionEnds), Output, [PipeWriter; 2])> {
        let Job { location, limits, program, .. } = job;
        ensure!(!program.arguments.is_empty(), "its command is empty");
        self.account.take_if(|(of, since, _)| {
            Some(&*of) != program.run_as.as_ref() || since.elapsed() > ACCOUNT_LIFETIME
        });
        if let (Some(run_as), None) = (&program.run_as, &self.account) {
            self.account = Some((run_as.clone(), Instant::now(), run_as.account()?));
        }
        let account = self.account.as_ref().map(|(_, _, account)| account);
        let spare = &mut self.spare;
        // The log folder is created first, because a later agent takes it as the sign that the launch began.
        for folder in [&location.logs].into_iter().chain(&program.folders) {
            create_for(account, folder)?;
        }
        let mut fill_work_folder = || {
            if job.run > 0 {
                program.work_files.replace_in(&location.work, &program.old_links)?;
            } else if let Some(folder) = spare
                && folder.move_to(&location.work, &program.work_files)
            {
                *spare = None;
            } else {
                program.work_files.place_in(&location.work)?;
            }
            let (output, writers) = Output::open(&location.logs)?;
            anyhow::Ok((streams::open_input(&program.input)?, output, writers))
        };
        let explain = |error| {
            if let Some(account) = account {
                account.check_path_to(&location.work)?;
                account.check_path_to(&location.logs)?;
            }
            Err(error)
        };
        let streams = acting_as(account, || fill_work_folder().or_else(explain))?;
        if let Some(folder) = &program.start_folder {
            acting_as(account, || Ok(folder.join(".").metadata()?)).with_context(|| {
                format!("this node cannot enter {}, which --chdir names", shown(&folder.to_string_lossy()))
            })?;
        }
        self.drop_spare();
        if self.cgroup.as_ref().map(|(cgroup, _)| cgroup) != location.tree.cgroup.as_ref() {
            self.drop_cgroup();
            if let Some(cgroup) = &location.tree.cgroup {
                let (_, join_files) = self.cgroup.insert((cgroup.clone(), Vec::new()));
                *join_files = cgroup::create(cgroup, limits)
                    .and_then(|()| cgroup::move_keeper_to_unit(cgroup))
                    .and_then(|()| cgroup::join_files(cgroup))
                    .context("cannot make its cgroup")?;
            }
        }
        Ok(streams)
    }
}

impl Run<'_> {
    /// Also returns whether the end was clean: no signal from the keeper, no memory kill, and no process left behind.
    fn wait(mut self, runner: &Runner) -> (Outcome, bool) {
        let status = self.wait_for_root(runner);
        let duration_ms = Some(self.began.elapsed().as_millis() as u64);
        self.output.add_to_stdout(&self.sessions.end());
        let signal = status.and_then(|status| status.signal());
        let code = status.and_then(|status| status.code()).or(signal.map(|signal| SIGNAL_BASE + signal));
        let exit = code.map_or(ExitStatus::LOST, ExitStatus);
        let was_killed_for_output = self.output.has_failed();
        self.writers = None;
        let has_other_processes = self.has_other_processes();
        let is_cut_off = has_other_processes && signal.is_none() && !self.wait_for_filters();
        if has_other_processes {
            self.end_other_processes(exit);
        }
        let loss = self.output.finish(exit == ExitStatus::SUCCESS);
        if is_cut_off {
            self.output.add_to_stderr(&format!(
                "heddle: {} s after the command had ended, a process that it left behind still had its output \
                 open. That process was killed, and anything that it had not yet printed is missing. If it is a \
                 daemon, redirect its output.\n",
                FILTER_TIMEOUT.as_secs()
            ));
        }
        self.index_discarded_output();
        let memory_kill = self.job.location.tree.cgroup.as_ref().and_then(cgroup::memory_kill);
        let mut outcome = Outcome {
            exit,
            diagnostics: describe(exit, signal, &self.job.location.logs),
            duration_ms,
            peak_mb: whole_mb(self.peak_bytes),
            killed_at_mb: None,
        };
        if let Some(fault) = self.sessions.fault {
            outcome.exit = ExitStatus(SIGNAL_BASE + Signal::HUP.as_raw());
            outcome.diagnostics = fault.to_owned();
        }
        match memory_kill {
            Some(MemoryKill::AtLimit { peak_mb }) => outcome.killed_at_mb = Some(peak_mb),
            Some(MemoryKill::NodeRanOut) => {
                outcome.exit = ExitStatus(SIGNAL_BASE + Signal::KILL.as_raw());
                outcome.diagnostics = NODE_RAN_OUT.to_owned();
            }
            None => {}
        }
        match loss {
            Some(loss) if was_killed_for_output || outcome.exit == ExitStatus::SUCCESS => {
                outcome.exit = loss.exit;
                outcome.diagnostics = loss.diagnostics.to_string();
            }
            Some(loss) => outcome.diagnostics += &format!("\n{}", loss.diagnostics),
            None => {}
        }
        (outcome, !has_other_processes && !was_killed_for_output && memory_kill.is_none())
    }

    /// Lets a reader of the logs find out that it has missed output.
    fn index_discarded_output(&self) {
        let Some(application_logs) = self.job.location.logs.parent() else { return };
        for stream in self.output.discarded(self.job.id, &self.job.location.logs) {
            // A keeper has no log of its own in which to report a failure.
            let _ = logs::append_to_index(application_logs, &[IndexLine::Discarded(stream)]);
        }
    }

    fn wait_for_root(&mut self, runner: &Runner) -> Option<std::process::ExitStatus> {
        let listener = runner.listener.as_ref();
        loop {
            // A container whose output can no longer be stored is killed, so that it does not seem to succeed.
            let must_die = self.output.has_failed();
            if must_die {
                tree::kill(&self.job.location.tree);
            }
            let timeout =
                self.sessions.next_deadline_in().into_iter().chain(must_die.then_some(KILL_REPEAT)).min();
            let is_called = self.output.copy_or_wake(&self.children, listener.map(AsFd::as_fd), timeout);
            loop {
                match system::reap() {
                    Reaped::Child { pid, status, peak_bytes } => {
                        self.peak_bytes = self.peak_bytes.max(peak_bytes);
                        if pid == self.root {
                            return Some(status);
                        }
                        self.sessions.note_exit(pid, status);
                    }
                    Reaped::Nothing => break,
                    Reaped::NoChildren => return None,
                }
            }
            if let Some(listener) = listener.filter(|_| is_called) {
                self.sessions.serve(listener, |command, input| {
                    runner.start_command(self.job, self.root, command, input)
                });
            }
            self.sessions.meet_deadlines();
        }
    }

    fn has_other_processes(&mut self) -> bool {
        loop {
            match system::reap() {
                Reaped::Child { peak_bytes, .. } => self.peak_bytes = self.peak_bytes.max(peak_bytes),
                Reaped::Nothing => return true,
                Reaped::NoChildren => return false,
            }
        }
    }

    /// A container ends with its first process. The other processes get SIGTERM, and SIGKILL after the usual delay.
    fn end_other_processes(&mut self, exit: ExitStatus) {
        let tree = &self.job.location.tree;
        let asked = Instant::now();
        // If SIGTERM ended the first process, the others have had it too. A second signal could interrupt their
        // clean-up.
        if exit.0 != SIGNAL_BASE + Signal::TERM.as_raw() {
            tree::signal(tree, Signal::TERM);
        }
        while self.has_other_processes() {
            if asked.elapsed() >= self.job.kill_delay {
                tree::kill(tree);
            }
            let pause = (asked.elapsed() / 16).clamp(Duration::from_millis(1), Duration::from_millis(200));
            self.output.copy(&self.children, Some(pause));
        }
    }

    /// Copies output until no process has the pipes open. Returns false if one still has after [`FILTER_TIMEOUT`].
    fn wait_for_filters(&mut self) -> bool {
        let began = Instant::now();
        while self.output.is_open() && self.has_other_processes() {
            let Some(rest) = FILTER_TIMEOUT.checked_sub(began.elapsed()) else { return false };
            self.output.copy(&self.children, Some(rest + Duration::from_millis(1)));
        }
        true
    }
}

fn environment<'a>(
    job: &'a Job,
    account: Option<&'a Account>,
    input: &'a StandardInput,
) -> BTreeMap<&'a str, &'a OsStr> {
    let home = account.map_or(&job.location.work, |account| &account.home);
    let mut environment = BTreeMap::from([("HOME", home.as_os_str())]);
    environment.extend(job.program.environment.iter().map(|(name, value)| (&**name, &**value)));
    if let StandardInput::Terminal(terminal) = input {
        environment.insert("TERM", terminal.name.as_ref());
    }
    environment
}

fn setup_failure(error: anyhow::Error) -> Outcome {
    Outcome::unstarted(ExitStatus::INVALID, format!("Cannot prepare the container: {error:#}"))
}

/// Whether the program's name leads to a file from the folder in which it starts. Call it with the user's rights.
fn is_in_folder(start: &Start) -> bool {
    start.work.join(&start.arguments[0]).is_file()
}

/// `exists` is the answer of [`is_in_folder`].
fn cannot_run(start: &Start, error: &io::Error, exists: bool) -> Outcome {
    let name = start.arguments[0].to_string_lossy();
    let (exit, reason) = match error.kind() {
        ErrorKind::NotFound if !name.contains('/') => {
            let advice = exists.then(|| format!("; for the file in the work folder write ./{name}"));
            let advice = advice.unwrap_or_default();
            let path = start.environment.get("PATH").copied().unwrap_or(OsStr::new("")).to_string_lossy();
            (NOT_FOUND, format!("command not found in the node's PATH ({path}){advice}"))
        }
        ErrorKind::NotFound if exists => (NOT_FOUND, "its interpreter was not found on the node".to_owned()),
        ErrorKind::NotFound => (NOT_FOUND, "command not found: no such file on the node".to_owned()),
        _ => (NOT_EXECUTABLE, error.to_string()),
    };
    Outcome::unstarted(exit, format!("Cannot run `{}`: {reason}", shown(&name)))
}

fn describe(exit: ExitStatus, signal: Option<i32>, logs: &Path) -> String {
    let cause = match signal {
        _ if exit == ExitStatus::SUCCESS => return String::new(),
        Some(signal) => format!("Container was ended by signal {signal} (exit code {exit})."),
        None => format!("Container exited with a non-zero exit code {exit}."),
    };
    cause + &logs::last_output(logs)
}
