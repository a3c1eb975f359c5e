//! A keeper's work for one container: prepare, start, wait, and leave no process behind.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use protocol::config::shown;
use protocol::records::ExitStatus;
use rustix::process::Signal;

use super::system::{self, Reaped};
use super::{Job, Outcome, Program};
use crate::enforce::{Group, Process, whole_mb};
use crate::folders::{create_private, entries};
use crate::logs;

const SIGNAL_BASE: i32 = 128;
/// A shell's codes for the same failures.
const NOT_FOUND: ExitStatus = ExitStatus(127);
const NOT_EXECUTABLE: ExitStatus = ExitStatus(126);

pub(super) fn run(job: &Job, started: impl FnOnce(Process)) -> Outcome {
    let mut command = match prepare(job) {
        Ok(command) => command,
        Err(error) => {
            return Outcome::unstarted(
                ExitStatus::INVALID,
                format!("Cannot prepare the container: {error:#}"),
            );
        }
    };
    let began = Instant::now();
    let root = match command.spawn() {
        Ok(child) => child.id(),
        Err(error) => return cannot_run(&command, &error),
    };
    drop(command);
    started(Process::find(root).unwrap_or_default());

    let mut peak = 0;
    let status = loop {
        let Reaped::Child { pid, status, peak_bytes } = system::reap(true) else { break None };
        peak = peak.max(peak_bytes);
        if pid == root {
            break Some(status);
        }
    };
    let duration_ms = Some(began.elapsed().as_millis() as u64);
    let signal = status.and_then(|status| status.signal());
    let code = status.and_then(|status| status.code()).or(signal.map(|signal| SIGNAL_BASE + signal));
    let exit = code.map_or(ExitStatus::LOST, ExitStatus);
    end_leftovers(job, exit, &mut peak);
    Outcome {
        exit,
        diagnostics: describe(exit, signal, &job.site.logs),
        duration_ms,
        peak_mb: whole_mb(peak),
        killed_at_mb: job.site.tree.group.as_ref().and_then(Group::killed_at_mb),
    }
}

fn prepare(Job { site, limits, program, .. }: &Job) -> Result<Command> {
    // First, since a later agent takes this folder as the sign that the launch began.
    fs::create_dir_all(&site.logs).with_context(|| format!("cannot create {}", site.logs.display()))?;
    for folder in program.folders.iter().chain([&site.work]) {
        create_private(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    }
    furnish(&site.work, program)?;
    let entrances = match &site.tree.group {
        Some(group) => {
            group.create(limits).and_then(|()| group.entrances()).context("cannot make its cgroup")?
        }
        None => Vec::new(),
    };
    let log = |name| {
        let file = File::options().create(true).append(true).open(site.logs.join(name));
        file.with_context(|| format!("cannot create {name} in {}", site.logs.display()))
    };
    let (name, arguments) = program.arguments.split_first().context("its command is empty")?;
    let mut command = Command::new(name);
    command.args(arguments).env_clear().envs(program.environment.iter().map(|(name, value)| (name, value)));
    command.current_dir(&site.work).stdin(Stdio::null()).stdout(log("stdout")?).stderr(log("stderr")?);
    system::confine(&mut command, entrances, limits.is_opportunistic);
    Ok(command)
}

fn furnish(work: &Path, program: &Program) -> Result<()> {
    for (name, bytes) in &program.files {
        let file = File::options().write(true).create_new(true).mode(0o600).open(work.join(name));
        file.and_then(|mut file| file.write_all(bytes)).with_context(|| format!("cannot write {name}"))?;
    }
    // A name that ends in `*` stands for each entry of a folder. These go last, so that no other name can lead
    // through one of their links.
    let is_wild = |name: &Path| name.file_name() == Some(OsStr::new("*"));
    for (name, _) in &program.links {
        let parent = work.join(name.parent().unwrap_or(Path::new("")));
        create_private(&parent).with_context(|| format!("cannot make a folder for the resource {name:?}"))?;
    }
    for (name, target) in program.links.iter().filter(|(name, _)| !is_wild(name)) {
        symlink(target, work.join(name)).with_context(|| format!("cannot link the resource {name:?}"))?;
    }
    for (name, folder) in program.links.iter().filter(|(name, _)| is_wild(name)) {
        for target in entries(folder) {
            let link = work.join(name.with_file_name(target.file_name().unwrap_or_default()));
            symlink(&target, &link)
                .with_context(|| format!("cannot link {link:?} for the resource {name:?}"))?;
        }
    }
    match fs::create_dir(work.join("tmp")) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error).context("cannot create tmp"),
        _ => Ok(()),
    }
}

fn cannot_run(command: &Command, error: &io::Error) -> Outcome {
    let name = command.get_program().to_string_lossy();
    let path = command.get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH"));
    let exists = command.get_current_dir().is_some_and(|work| work.join(&*name).is_file());
    let (exit, reason) = match error.kind() {
        ErrorKind::NotFound if !name.contains('/') => {
            let advice = if exists {
                format!("; for the file in the work folder write ./{name}")
            } else {
                String::new()
            };
            let path = path.unwrap_or_default().to_string_lossy();
            (NOT_FOUND, format!("command not found in the node's PATH ({path}){advice}"))
        }
        ErrorKind::NotFound if exists => (NOT_FOUND, "its interpreter was not found on the node".to_owned()),
        ErrorKind::NotFound => (NOT_FOUND, "command not found: no such file on the node".to_owned()),
        _ => (NOT_EXECUTABLE, error.to_string()),
    };
    Outcome::unstarted(exit, format!("Cannot run `{}`: {reason}", shown(&name)))
}

/// A container ends with its first process. What that leaves behind gets the usual time to finish.
fn end_leftovers(job: &Job, exit: ExitStatus, peak: &mut i64) {
    let mut any_left = || loop {
        match system::reap(false) {
            Reaped::Child { peak_bytes, .. } => *peak = peak_bytes.max(*peak),
            Reaped::Nothing => break true,
            Reaped::NoChildren => break false,
        }
    };
    if !any_left() {
        return;
    }
    let (tree, asked) = (&job.site.tree, Instant::now());
    // After a stop they have all been asked already, and a second signal could interrupt their clean-up.
    if exit.0 != SIGNAL_BASE + Signal::TERM.as_raw() {
        tree.signal(Signal::TERM);
    }
    while any_left() {
        if asked.elapsed() >= job.kill_delay {
            tree.kill();
        }
        sleep((asked.elapsed() / 16).clamp(Duration::from_millis(1), Duration::from_millis(200)));
    }
}

fn describe(exit: ExitStatus, signal: Option<i32>, logs: &Path) -> String {
    let cause = match signal {
        _ if exit == ExitStatus::SUCCESS => return String::new(),
        Some(signal) => format!("Container was ended by signal {signal} (exit code {exit})."),
        None => format!("Container exited with a non-zero exit code {exit}."),
    };
    cause + &logs::last_output(logs)
}
