//! A command on a real pseudo-terminal, with the test as its user.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, ioctl_tiocsctty, kill_process_group, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::{wait_for, wait_until};

/// Dropping it kills the command.
pub struct Terminal {
    master: File,
    slave: OwnedFd,
    child: Child,
    first_modes: String,
    /// All that the terminal has shown, and how much of it the test has passed.
    shown: Vec<u8>,
    passed: usize,
}

impl Terminal {
    /// The terminal has 30 rows of 100 columns, and is a `vt220`.
    #[expect(unsafe_code, reason = "the standard library cannot give a child a controlling terminal")]
    pub fn start(command: &mut Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
        set_size(&slave, 30, 100);
        let first_modes = modes(&slave);
        let copy = || slave.try_clone().unwrap();
        command.env("TERM", "vt220").stdin(copy()).stdout(copy()).stderr(copy());
        let controlling = copy();
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(move || Ok(setsid().and_then(|_| ioctl_tiocsctty(&controlling))?)) };
        let child = command.spawn().unwrap();
        Self { master: master.into(), slave, child, first_modes, shown: Vec::new(), passed: 0 }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        set_size(&self.slave, rows, columns);
    }

    pub fn is_raw(&self) -> bool {
        !tcgetattr(&self.slave).unwrap().local_modes.contains(LocalModes::ICANON)
    }

    /// Waits until the terminal shows this text, after the text of the last call.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let found = wait_for(&format!("the terminal to show {text:?}"), || {
            self.read();
            self.shown[self.passed..].windows(text.len()).position(|window| window == text.as_bytes())
        });
        self.passed += found + text.len();
    }

    /// Waits until a remote shell takes commands.
    #[track_caller]
    pub fn expect_shell(&mut self) {
        wait_until("raw mode", || self.is_raw());
        self.press("echo shell-$((6 * 7))\r");
        self.expect("shell-42");
    }

    /// Returns the exit status, once the command has ended and has left the terminal's modes as it found them.
    #[track_caller]
    pub fn finish(&mut self) -> i32 {
        let status = wait_for("the command to end", || {
            self.read();
            self.child.try_wait().unwrap()
        });
        assert_eq!(modes(&self.slave), self.first_modes);
        status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
    }

    fn read(&mut self) {
        // The error says that there is no more for now.
        let _ = self.master.read_to_end(&mut self.shown);
    }
}

fn modes(terminal: &OwnedFd) -> String {
    format!("{:?}", tcgetattr(terminal).unwrap())
}

fn set_size(terminal: &OwnedFd, rows: u16, columns: u16) {
    tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            self.read();
            eprintln!("---- the terminal\n{}", String::from_utf8_lossy(&self.shown).replace('\x1b', "^["));
        }
    }
}
