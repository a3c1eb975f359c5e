//! A keeper's part in the sessions with its container: `heddle task exec` and `heddle run -i`.
//!
//! The keeper starts each command, so that the command is one of the container's processes in every respect. It hands
//! the command's streams to the session's relay, and ends the processes of a session whose relay goes away.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::thread::sleep;
use std::time::{Duration, Instant};

use daemon::procfs::Stat;
use exec::{Ending, Obstacle, Stream};
use model::exec::{SessionAction, SessionRequest, StandardInput};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::Job;
use super::control::{Connection, Listener, ToKeeper, ToRelay};
use super::job::SIGNAL_BASE;
use super::streams::SessionEnds;
use crate::enforce::tree;

/// The most commands in one container at a time.
const MAX_COMMANDS: usize = 16;
/// How long a task waits for the `heddle run` that has its input.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(60);
/// The time between SIGHUP and SIGKILL, in which a shell can save its history.
const HANG_UP_GRACE: Duration = Duration::from_secs(1);
/// A command may itself have caused the task's end. It gets this long to exit with its own status.
const END_GRACE: Duration = Duration::from_millis(250);
const POLL: Duration = Duration::from_millis(10);

const NEVER_ATTACHED: &str = "Container killed because it takes its standard input from `heddle run`, and that \
    command did not reach the node's RPC port within a minute.";
const HUNG_UP: &str = "Container killed because it lost the connection to `heddle run`, which had its terminal or the \
    rest of its standard input.";

/// A command's process id and the other ends of its streams, or why it did not start.
type Started = anyhow::Result<(u32, SessionEnds)>;

pub(super) struct Sessions<'a> {
    job: &'a Job,
    root: u32,
    /// The other ends of the task's own input or terminal until a session takes them, and when to stop waiting for one.
    unattached: Option<(SessionEnds, Instant)>,
    open: Vec<Session>,
    hang_ups: Vec<HangUp>,
    /// Why the keeper has ended the task, if it has.
    pub(super) fault: Option<&'static str>,
}

struct Session {
    connection: Connection,
    /// A command, or the task's own process.
    pid: u32,
    has_exited: bool,
    /// The keeper holds the input open too, until the relay has written all of it. So a process never mistakes the death
    /// of its caller for the end of its input.
    input: Option<OwnedFd>,
}

/// Processes that have had SIGHUP, and may still be running.
struct HangUp {
    /// Their session ids, in Linux's sense of the word.
    session_ids: BTreeSet<i32>,
    kill_at: Instant,
    _input: Option<OwnedFd>,
}

impl<'a> Sessions<'a> {
    pub(super) fn new(job: &'a Job, root: u32, ends: SessionEnds) -> Self {
        let unattached = (!ends.is_empty()).then(|| (ends, Instant::now() + ATTACH_TIMEOUT));
        Self { job, root, unattached, open: Vec::new(), hang_ups: Vec::new(), fault: None }
    }

    /// How soon [`Self::meet_deadlines`] has something to do.
    pub(super) fn next_deadline_in(&self) -> Option<Duration> {
        let kills = self.hang_ups.iter().map(|hang_up| hang_up.kill_at);
        let next = kills.chain(self.unattached.iter().map(|(_, deadline)| *deadline)).min()?;
        Some(next.saturating_duration_since(Instant::now()).max(POLL))
    }

    pub(super) fn meet_deadlines(&mut self) {
        if let Some((mut ends, _)) = self.unattached.take_if(|(_, deadline)| *deadline <= Instant::now()) {
            self.fault = Some(NEVER_ATTACHED);
            self.hang_up(self.root, ends.take(Stream::Input));
        }
        let job = self.job;
        self.hang_ups.retain_mut(|hang_up| {
            Instant::now() < hang_up.kill_at
                || signal_sessions(job, &mut hang_up.session_ids, &[Signal::KILL])
        });
    }

    /// Reads what the relays have sent, and takes one new session. `start` starts a command in the container.
    pub(super) fn serve(
        &mut self,
        listener: &Listener,
        start: impl FnOnce(&[OsString], &StandardInput) -> Started,
    ) {
        for session in std::mem::take(&mut self.open) {
            self.listen_to(session);
        }
        let Some((connection, request)) = listener.accept() else { return };
        // A failed write is ignored: if the relay is gone, the next read fails too.
        match self.begin(request, start) {
            Ok((pid, mut ends)) => {
                let (streams, descriptors) = ends.list();
                let _ = connection.send(&ToRelay::Opened(streams), &descriptors);
                self.open.push(Session {
                    connection,
                    pid,
                    has_exited: false,
                    input: ends.take(Stream::Input),
                });
            }
            Err(obstacle) => _ = connection.send(&ToRelay::Refused(obstacle), &[]),
        }
    }

    fn begin(
        &mut self,
        request: SessionRequest,
        start: impl FnOnce(&[OsString], &StandardInput) -> Started,
    ) -> Result<(u32, SessionEnds), Obstacle> {
        if request.container != self.job.id || self.fault.is_some() {
            return Err(Obstacle::TaskEnded);
        }
        request.action.check().map_err(Obstacle::Other)?;
        let SessionAction::Exec { command, input } = request.action else {
            let is_taken =
                || Obstacle::Other("it waits for no input, or another command has attached to it".to_owned());
            return self.unattached.take().map(|(ends, _)| (self.root, ends)).ok_or_else(is_taken);
        };
        if self.open.iter().filter(|session| session.pid != self.root).count() >= MAX_COMMANDS {
            return Err(Obstacle::Other(format!(
                "it already has {MAX_COMMANDS} commands of `heddle task exec`, which is the limit; end one of them"
            )));
        }
        let arguments: Vec<_> = command.into_iter().map(OsString::from_vec).collect();
        start(&arguments, &input).map_err(|error| Obstacle::Other(format!("{error:#}")))
    }

    fn listen_to(&mut self, mut session: Session) {
        loop {
            match session.connection.try_receive() {
                Ok(None) => return self.open.push(session),
                Ok(Some(ToKeeper::InputEnded)) => session.input = None,
                Ok(Some(ToKeeper::Finished)) => return,
                Ok(Some(ToKeeper::Open(_))) | Err(_) => break,
            }
        }
        if session.pid == self.root {
            // A task that has all its input no longer needs its caller.
            if session.input.is_none() {
                return;
            }
            self.fault = Some(HUNG_UP);
        }
        self.hang_up(session.pid, session.input);
    }

    fn hang_up(&mut self, leader: u32, input: Option<OwnedFd>) {
        let mut session_ids = BTreeSet::from([leader.cast_signed()]);
        if signal_sessions(self.job, &mut session_ids, &[Signal::HUP, Signal::CONT]) {
            self.hang_ups.push(HangUp {
                session_ids,
                kill_at: Instant::now() + HANG_UP_GRACE,
                _input: input,
            });
        }
    }

    /// Takes the news that a child of the keeper, other than the task's own process, has ended.
    pub(super) fn note_exit(&mut self, pid: u32, status: ExitStatus) {
        for session in self.open.iter_mut().filter(|session| session.pid == pid && !session.has_exited) {
            session.has_exited = true;
            let code = status.code().unwrap_or_else(|| SIGNAL_BASE + status.signal().unwrap_or_default());
            let _ = session.connection.send(&ToRelay::Ended(Ending::Exited(code)), &[]);
        }
    }

    /// Ends all sessions, because the task's own process has ended. Returns what that process wrote to a terminal that no
    /// session has taken.
    pub(super) fn end(&mut self) -> Vec<u8> {
        self.await_commands();
        let mut session_ids: BTreeSet<i32> =
            self.hang_ups.iter().flat_map(|hang_up| &hang_up.session_ids).copied().collect();
        for session in self.open.iter().filter(|session| !session.has_exited) {
            let _ = session.connection.send(&ToRelay::Ended(Ending::TaskEnded), &[]);
            session_ids.extend((session.pid != self.root).then_some(session.pid.cast_signed()));
        }
        // The task's own processes get time to clean up. A shell that ignores SIGTERM must not use that time up.
        if !session_ids.is_empty() {
            signal_sessions(self.job, &mut session_ids, &[Signal::KILL]);
        }
        self.unattached.as_mut().map(|(ends, _)| ends.take_unread_output()).unwrap_or_default()
    }

    fn await_commands(&mut self) {
        let commands = self.open.iter().filter(|session| session.pid != self.root && !session.has_exited);
        let mut running: Vec<u32> = commands.map(|session| session.pid).collect();
        let began = Instant::now();
        while !running.is_empty() && began.elapsed() < END_GRACE {
            sleep(POLL);
            running.retain(|&pid| {
                let Ok(Some((_, status))) = waitpid(Pid::from_raw(pid.cast_signed()), WaitOptions::NOHANG)
                else {
                    return true;
                };
                // A signal at this moment is most likely the one that has ended the task.
                if status.exited() {
                    self.note_exit(pid, ExitStatus::from_raw(status.as_raw()));
                }
                false
            });
        }
    }
}

/// Signals the container's processes that have one of these session ids, and their descendants. It adds the descendants'
/// session ids, so that they are found again once their parents have died. Returns whether there was any process.
fn signal_sessions(job: &Job, session_ids: &mut BTreeSet<i32>, signals: &[Signal]) -> bool {
    let all = tree::pids(&job.location.tree).into_iter().filter_map(Stat::read);
    let mut others: Vec<Stat> = all.filter(|process| !process.is_dead).collect();
    let mut found = BTreeSet::new();
    while let Some(index) =
        others.iter().position(|other| session_ids.contains(&other.session) || found.contains(&other.parent))
    {
        let process = others.swap_remove(index);
        session_ids.insert(process.session);
        found.insert(process.pid);
    }
    for &signal in signals {
        for pid in found.iter().filter_map(|&pid| Pid::from_raw(pid)) {
            // The process may have ended meanwhile.
            let _ = kill_process(pid, signal);
        }
    }
    !found.is_empty()
}
