//! Starts real clusters through `heddle up`, drives them as a user would, and removes them again.
//!
//! ```text
//! let cluster = Cluster::builder().managers(3).nodes(1).set("yarn.some.key", 5).start();
//! let job = cluster.spawn(&["run", "--", "sleep", "1"]);
//! cluster.kill_leader();
//! job.finish().succeeded();
//! ```
//!
//! Everything here blocks and panics on failure. Write plain `#[test]`s, and wrap async code in [`block_on`].

mod browser;
mod cluster;
mod java;
mod kdc;
mod kerberos;
mod loopback;
mod master;
mod peers;
mod process;
mod sandbox;
mod terminal;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use browser::Browser;
pub use cluster::{Builder, Cluster, Daemon, files_under, restart_agent};
pub use java::Java;
pub use kdc::{Kdc, TokenTimes};
pub use loopback::on_loopback_only;
pub use master::Master;
pub use peers::Peer;
pub use process::{Outcome, Running, is_alive, kill, signal};
pub use sandbox::{HEDDLE, Sandbox, built_programs};
pub use terminal::Terminal;
use tokio::runtime::Runtime;

/// How long anything may take. Only a failing test waits this long, so it suits the busiest machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `find` gives something. `what` completes the words "gave up waiting for".
#[track_caller]
pub fn wait_for<T>(what: &str, find: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, find)
}

#[track_caller]
pub fn wait_within<T>(patience: Duration, what: &str, find: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(patience, find) else { panic!("gave up waiting for {what}") };
    found
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

fn poll<T>(patience: Duration, mut find: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        let found = find();
        if found.is_some() || started.elapsed() > patience {
            return found;
        }
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)),
        );
    }
}

/// Calls may nest, and the tasks that a future spawns run on while the test blocks.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    tokio::task::block_in_place(|| RUNTIME.block_on(future))
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}

fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// Empty if the file is missing.
fn read_text(path: &std::path::Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}
