//! The system calls of a keeper, some of which have no safe wrapper.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit, getpid, getrlimit, set_child_subreaper, setrlimit, setsid};

use crate::enforce::FIRST_VICTIM;

/// Without a cgroup, endless forks stop here, which leaves the agent the threads that it needs to end them.
static PROCESS_LIMIT: LazyLock<Rlimit> = LazyLock::new(|| {
    let Rlimit { current, maximum } = getrlimit(Resource::Nproc);
    let of_machine =
        fs::read_to_string("/proc/sys/kernel/pid_max").ok().and_then(|text| text.trim().parse().ok());
    Rlimit { current: current.into_iter().chain(of_machine).min().map(|most| most - most / 10), maximum }
});

/// Leaves the agent's session, so that its terminal cannot end a container, and adopts all orphans below.
#[expect(
    unsafe_code,
    reason = "containers must not get the descriptors and ignored signals that the agent inherited"
)]
pub(super) fn become_keeper(name: &str) {
    // SAFETY: the process has just started, so it has no handlers for these signals, and nothing in it owns a
    // descriptor above the standard three.
    unsafe {
        libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0);
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGCHLD] {
            libc::signal(signal, libc::SIG_DFL);
        }
    }
    let _ = setsid();
    let _ = set_child_subreaper(Some(getpid()));
    let _ = fs::write("/proc/self/comm", name);
}

/// The process is in its own session and its cgroups before its first instruction.
#[expect(unsafe_code, reason = "nothing else runs between fork and exec")]
pub(super) fn confine(command: &mut Command, entrances: Vec<File>, is_first_victim: bool) {
    let process_limit = entrances.is_empty().then(|| *PROCESS_LIMIT);
    let enter = move || {
        setsid()?;
        process_limit.map(|limit| setrlimit(Resource::Nproc, limit));
        for entrance in &entrances {
            rustix::io::write(entrance, b"0")?;
        }
        if is_first_victim {
            let score = rustix::fs::open(
                c"/proc/self/oom_score_adj",
                OFlags::WRONLY | OFlags::CLOEXEC,
                Mode::empty(),
            );
            let _ = score.and_then(|score| rustix::io::write(score, FIRST_VICTIM.as_bytes()));
        }
        Ok(())
    };
    // SAFETY: a keeper has one thread, and the closure only makes system calls.
    unsafe { command.pre_exec(enter) };
}

pub(super) enum Reaped {
    Child {
        pid: u32,
        status: ExitStatus,
        peak_bytes: i64,
    },
    /// Children remain, and none has ended.
    Nothing,
    NoChildren,
}

#[expect(unsafe_code, reason = "only wait4 gives the peak memory of a process that has ended")]
pub(super) fn reap(wait: bool) -> Reaped {
    loop {
        let mut status = 0;
        // SAFETY: zeros are a valid `rusage`, and both pointers outlive the call.
        let (pid, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::wait4(-1, &mut status, if wait { 0 } else { libc::WNOHANG }, &mut usage), usage)
        };
        return match u32::try_from(pid) {
            Ok(0) => Reaped::Nothing,
            Ok(pid) => Reaped::Child {
                pid,
                status: ExitStatus::from_raw(status),
                peak_bytes: usage.ru_maxrss * 1024,
            },
            Err(_) if io::Error::last_os_error().kind() == ErrorKind::Interrupted => continue,
            Err(_) => Reaped::NoChildren,
        };
    }
}
