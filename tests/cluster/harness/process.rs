//! Commands that cannot outlive or hang their test, and signals for a cluster's processes.

use std::fmt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{PATIENCE, last_lines, poll, read_text, wait_until};

/// A command in the background. Dropping it kills its process group.
pub struct Running {
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let name = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.process_group(0).spawn().unwrap_or_else(|error| panic!("{name}: {error}"));
        Self { name, child, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        read_text(self.stdout.path())
    }

    pub fn stderr(&self) -> String {
        read_text(self.stderr.path())
    }

    pub fn has_ended(&self) -> bool {
        !is_alive(self.pid())
    }

    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.finish_within(PATIENCE)
    }

    #[track_caller]
    pub fn finish_within(mut self, patience: Duration) -> Outcome {
        let Some(status) = poll(patience, || self.child.try_wait().unwrap()) else {
            panic!("{} still runs after {patience:?}", self.name)
        };
        Outcome {
            name: self.name.clone(),
            code: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            eprintln!(
                "---- {}\n{}\n{}",
                self.name,
                last_lines(&self.stdout(), 60),
                last_lines(&self.stderr(), 60)
            );
        }
    }
}

/// How a command ended.
pub struct Outcome {
    name: String,
    /// 128 + the signal, if one ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Running::start(command).finish()
    }

    /// Asserts exit status 0, and gives standard output.
    #[track_caller]
    pub fn succeeded(&self) -> &str {
        assert!(self.code == 0, "{self}");
        &self.stdout
    }

    /// Asserts exit status 1, and gives standard error.
    #[track_caller]
    pub fn failed(&self) -> &str {
        assert!(self.code == 1, "{self}");
        &self.stderr
    }

    /// Standard output, whatever the exit status.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("no JSON ({error}): {self}"))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let stdout = last_lines(&self.stdout, 100);
        let stderr = last_lines(&self.stderr, 100);
        write!(f, "{} exited with {}\n---- stdout\n{stdout}\n---- stderr\n{stderr}", self.name, self.code)
    }
}

#[track_caller]
pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal).unwrap();
}

/// `kill -9`, returning once the process is gone.
#[track_caller]
pub fn kill(pid: u32) {
    signal(pid, Signal::KILL);
    wait_until("a killed process to end", || !is_alive(pid));
}

/// A process that has ended is not alive, even if nobody has collected its status.
pub fn is_alive(pid: u32) -> bool {
    let status = read_text(format!("/proc/{pid}/status").as_ref());
    let is_zombie = status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n");
    !status.is_empty() && !is_zombie
}
