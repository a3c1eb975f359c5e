//! Runs the daemons of a `heddle init` on loopback addresses, by the commands that it printed.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{HEDDLE, Outcome, Running, Sandbox, signal, wait_for};

/// The first of four free ports in a row, on a loopback address that no other test uses.
pub(super) fn manager_address() -> String {
    static USES: AtomicU8 = AtomicU8::new(1);
    let [_, _, high, low] = std::process::id().to_be_bytes();
    let host = format!("127.{}.{high}.{}", USES.fetch_add(1, Ordering::Relaxed), low.clamp(1, 254));
    let is_free = |first: &u16| (*first..first + 4).all(|port| TcpListener::bind((&*host, port)).is_ok());
    format!("{host}:{}", (9100..9900).find(is_free).unwrap())
}

pub(super) struct Daemons<'a> {
    sandbox: &'a Sandbox,
    running: Vec<Running>,
}

impl<'a> Daemons<'a> {
    /// `init` has written the sandbox's folder `kit`.
    pub(super) fn start(sandbox: &'a Sandbox, init: &Outcome) -> Self {
        let commands = init.succeeded().lines().filter_map(|line| line.trim().strip_prefix("heddle "));
        let commands = commands.filter(|command| command.contains("--conf"));
        let running = commands.map(|command| sandbox.spawn(&Vec::from_iter(command.split(' ')))).collect();
        Self { sandbox, running }
    }

    /// Waits until so many nodes have registered, and gives their reports.
    pub(super) fn nodes(&self, count: usize) -> Vec<Value> {
        wait_for("the nodes to register", || {
            assert!(!self.running.iter().any(Running::has_ended));
            let mut list = self.sandbox.program(HEDDLE);
            list.args(["--conf", "kit/conf", "node", "list", "--json"]);
            let list = Outcome::of(list.env("HADOOP_TOKEN_FILE_LOCATION", "kit/admin.token"));
            let nodes = (list.code == 0).then(|| list.json())?;
            nodes.as_array().filter(|nodes| nodes.len() == count).cloned()
        })
    }

    /// Returns everything that the daemons logged.
    pub(super) fn stop(self) -> String {
        let stop = |daemon: Running| {
            signal(daemon.pid(), Signal::TERM);
            daemon.finish().stderr
        };
        self.running.into_iter().rev().map(stop).collect()
    }
}
