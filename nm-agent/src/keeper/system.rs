//! The system calls of a keeper, some of which have no safe wrapper.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString, c_char, c_int, c_void};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::ptr;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::{
    Pid, Resource, Rlimit, WaitOptions, chdir, getrlimit, ioctl_tiocsctty, setrlimit, setsid, waitpid,
};

use crate::enforce::MAX_OOM_SCORE_ADJ;
use crate::system::accounts::Account;

/// The stack of the new process until it runs its program. `execvp` may also copy the list of arguments there.
const STACK_BYTES: usize = 128 << 10;
/// How long [`fork`] waits at most. The new process takes longer only if its container is being suspended.
const SET_UP_TIMEOUT: Duration = Duration::from_secs(1);

/// Without a cgroup this limit stops a fork bomb, and leaves the agent enough threads to kill it.
static PROCESS_LIMIT: LazyLock<Rlimit> = LazyLock::new(|| {
    let Rlimit { current, maximum } = getrlimit(Resource::Nproc);
    let of_machine =
        fs::read_to_string("/proc/sys/kernel/pid_max").ok().and_then(|text| text.trim().parse().ok());
    Rlimit { current: current.into_iter().chain(of_machine).min().map(|most| most - most / 10), maximum }
});

/// A process of a container. It is in its own session and its cgroups, and is its user's, before its program's
/// first instruction.
pub(super) struct Start<'a> {
    /// The list is never empty.
    pub(super) arguments: &'a [OsString],
    pub(super) environment: &'a BTreeMap<&'a str, &'a OsStr>,
    pub(super) work: &'a Path,
    /// Standard input, output and error.
    pub(super) streams: [BorrowedFd<'a>; 3],
    /// Whether the standard input is a terminal, which then becomes the process's controlling terminal.
    pub(super) has_terminal: bool,
    pub(super) join_files: &'a [File],
    pub(super) is_killed_first: bool,
    pub(super) account: Option<&'a Account>,
}

pub(super) enum Fault {
    /// The node could not set the process up.
    Setup(io::Error),
    /// The program could not be executed.
    Running(io::Error),
}

/// All that the new process needs, made beforehand since it must not allocate.
struct Prepared<'a> {
    start: &'a Start<'a>,
    arguments: *const *const c_char,
    work: CString,
    process_limit: Option<Rlimit>,
    fault: Option<Fault>,
}

#[derive(Default)]
pub(super) struct Spawner {
    stack: Vec<u128>,
}

impl Spawner {
    /// Returns the process's id.
    ///
    /// The process borrows the keeper's memory until it runs its program, as after `vfork`. A real fork, which is all
    /// that the standard library has for this, costs more than the whole of a short task.
    #[expect(unsafe_code, reason = "no safe call starts a process inside cgroups without copying its parent")]
    pub(super) fn spawn(&mut self, start: &Start) -> Result<u32, Fault> {
        self.stack.reserve(STACK_BYTES / size_of::<u128>() + start.arguments.len() + 1);
        let top = self.stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        with_prepared(start, |ready| {
            // SAFETY: a keeper has one thread, which sleeps in `clone` until the child has run its program or exited.
            // So the child has `ready` and its stack to itself, and all that they point to outlives its use.
            let pid = unsafe { libc::clone(enter, top, flags, ptr::from_mut(ready).cast()) };
            let pid = u32::try_from(pid).map_err(|_| Fault::Setup(io::Error::last_os_error()))?;
            let Some(fault) = ready.fault.take() else { return Ok(pid) };
            let _ = waitpid(Pid::from_raw(pid.cast_signed()), WaitOptions::empty());
            Err(fault)
        })
    }
}

/// Starts a process without waiting for its program to load, which may take for ever on a network file system. Returns
/// its id.
///
/// If it cannot run its program, it prints a message and exits, as a shell's child does. `explain` runs in that process,
/// and gives the exit code and the message.
#[expect(unsafe_code, reason = "the standard library waits until the program has been loaded")]
pub(super) fn fork(start: &Start, explain: impl FnOnce(Fault) -> (i32, String)) -> io::Result<u32> {
    let (reader, writer) = io::pipe()?;
    // SAFETY: a keeper has one thread, so the child may do all that the keeper may. It never returns.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        // SAFETY: nothing in this process owns the standard error.
        unsafe { libc::dup2(start.streams[2].as_raw_fd(), libc::STDERR_FILENO) };
        let Err(fault) = with_prepared(start, |ready| Err::<Infallible, _>(execute(ready)));
        let (code, message) = explain(fault);
        let _ = io::stderr().write_all(message.as_bytes());
        // SAFETY: the call only ends the process.
        unsafe { libc::_exit(code) }
    }
    let pid = u32::try_from(pid).map_err(|_| io::Error::last_os_error())?;
    // The child closes the pipe once it is in its session and its cgroups, where signals find it.
    drop(writer);
    poll([Some(reader.as_fd())], Some(SET_UP_TIMEOUT));
    Ok(pid)
}

/// Calls `act` while this process has the environment of the new one, in which `execvp` looks for `PATH`.
#[expect(unsafe_code, reason = "no safe call replaces the whole environment")]
fn with_prepared<T>(start: &Start, act: impl FnOnce(&mut Prepared) -> Result<T, Fault>) -> Result<T, Fault> {
    unsafe extern "C" {
        static mut environ: *const *const c_char;
    }

    let text = |parts: &[&[u8]]| {
        CString::new(parts.concat()).map_err(|error| Fault::Running(io::Error::other(error)))
    };
    let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
    let arguments = start.arguments.iter().map(|argument| text(&[argument.as_bytes()]));
    let variables =
        start.environment.iter().map(|(name, value)| text(&[name.as_bytes(), b"=", value.as_bytes()]));
    let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
    let variables = variables.collect::<Result<Vec<_>, _>>()?;
    let argument_list: Vec<_> = pointers(&arguments);
    let variable_list: Vec<_> = pointers(&variables);
    let mut ready = Prepared {
        start,
        arguments: argument_list.as_ptr(),
        work: text(&[start.work.as_os_str().as_bytes()])?,
        process_limit: start.join_files.is_empty().then(|| *PROCESS_LIMIT),
        fault: None,
    };
    // SAFETY: a keeper has one thread, and the list outlives its use.
    unsafe {
        let own = environ;
        environ = variable_list.as_ptr();
        let outcome = act(&mut ready);
        environ = own;
        outcome
    }
}

/// Runs in the process that `spawn` has started, and returns only if that fails.
#[expect(unsafe_code, reason = "see `spawn`")]
extern "C" fn enter(ready: *mut c_void) -> c_int {
    // SAFETY: this is the pointer that `spawn` passed, and `spawn` is asleep.
    let ready = unsafe { &mut *ready.cast::<Prepared>() };
    ready.fault = Some(execute(ready));
    1
}

/// Turns this process into the new one, and returns only if that fails.
#[expect(unsafe_code, reason = "the safe wrapper allocates")]
fn execute(ready: &Prepared) -> Fault {
    if let Err(error) = set_up_process(ready) {
        return Fault::Setup(error);
    }
    // SAFETY: the list has at least the program's name, and ends in a null pointer.
    unsafe { libc::execvp(*ready.arguments, ready.arguments) };
    Fault::Running(io::Error::last_os_error())
}

#[expect(unsafe_code, reason = "these calls have no safe wrapper")]
fn set_up_process(Prepared { start, work, process_limit, .. }: &Prepared) -> io::Result<()> {
    setsid()?;
    if start.has_terminal {
        ioctl_tiocsctty(start.streams[0])?;
    }
    if let Some(limit) = process_limit {
        let _ = setrlimit(Resource::Nproc, *limit);
    }
    for join_file in start.join_files {
        rustix::io::write(join_file, b"0")?;
    }
    if start.is_killed_first {
        let score =
            rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
        let _ = score.and_then(|score| rustix::io::write(score, MAX_OOM_SCORE_ADJ.as_bytes()));
    }
    // SAFETY: the process has its own descriptors and signal handlers, and uses no other descriptor from here on.
    unsafe {
        for (number, stream) in (0..).zip(start.streams) {
            if libc::dup2(stream.as_raw_fd(), number) < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &child_signal(), ptr::null_mut());
        // The library of a directory service may have left a descriptor open, and `execvp` may take long to close the
        // keeper's own.
        libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0);
        if start.account.is_some() {
            // Root's login may have left a keyring.
            libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, ptr::null::<c_char>());
        }
    }
    if let Some(account) = start.account {
        account.assume()?;
    }
    // The change of folder comes after the change of user, because the user could have put a link in the folder's
    // place.
    Ok(chdir(work.as_c_str())?)
}

/// Becomes readable when a child has ended, so that a keeper can wait for that and for output at once.
pub(super) struct ChildSignals(OwnedFd);

impl ChildSignals {
    /// Blocks SIGCHLD in this process, permanently.
    #[expect(unsafe_code, reason = "signalfd has no safe wrapper")]
    pub(super) fn new() -> io::Result<Self> {
        let signals = child_signal();
        // SAFETY: the set outlives both calls, and nothing else owns the new descriptor.
        unsafe {
            libc::sigprocmask(libc::SIG_BLOCK, &signals, ptr::null_mut());
            match libc::signalfd(-1, &signals, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                number => Ok(Self(OwnedFd::from_raw_fd(number))),
            }
        }
    }

    /// Takes the signal that is waiting, if there is one.
    pub(super) fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; size_of::<libc::signalfd_siginfo>()]);
    }
}

impl AsFd for ChildSignals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[expect(unsafe_code, reason = "sets of signals have no safe wrapper")]
fn child_signal() -> libc::sigset_t {
    // SAFETY: zeros are a valid set, and the pointers outlive the calls.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGCHLD);
        signals
    }
}

/// Waits until one of the descriptors can be read or is closed, and says which. An interruption counts as a timeout.
#[expect(unsafe_code, reason = "the safe wrapper cannot leave a place in the list empty")]
pub(super) fn poll<const N: usize>(sources: [Option<BorrowedFd>; N], timeout: Option<Duration>) -> [bool; N] {
    let entry = |source: Option<BorrowedFd>| libc::pollfd {
        fd: source.map_or(-1, |source| source.as_raw_fd()),
        events: libc::POLLIN,
        revents: 0,
    };
    let mut entries = sources.map(entry);
    let timeout_ms = timeout.map_or(-1, |timeout| timeout.as_millis().try_into().unwrap_or(c_int::MAX));
    // SAFETY: the list has `N` entries, and outlives the call.
    unsafe { libc::poll(entries.as_mut_ptr(), N as libc::nfds_t, timeout_ms) };
    entries.map(|entry| entry.revents != 0)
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
pub(super) fn reap() -> Reaped {
    loop {
        let mut status = 0;
        // SAFETY: zeros are a valid `rusage`, and both pointers outlive the call.
        let (pid, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage), usage)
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
