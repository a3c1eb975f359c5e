//! Runs the admin's health scripts, which can take the node out of service.

use std::io::{self, ErrorKind};
use std::process::Stdio;
use std::time::Duration;

use model::link::Health;
use model::text::shown;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::mailbox::{AgentHandle, Request};
use crate::settings::HealthScript;
use crate::system::blocking;

const MAX_LINE_BYTES: u64 = 64 << 10;
/// How soon a script that was missing is tried again, if its own interval is longer.
const MISSING_RETRY: Duration = Duration::from_secs(10);

pub(crate) async fn watch_script(agent: AgentHandle, index: usize, script: HealthScript) {
    loop {
        let result = timeout(script.timeout, run(&script)).await.unwrap_or_else(|_| {
            Health::Bad(format!("the health script {} timed out after {:?}", script.path, script.timeout))
        });
        let is_missing = matches!(result, Health::Degraded(_));
        agent.send(Request::ScriptRan(index, result)).await;
        sleep(if is_missing { script.interval.min(MISSING_RETRY) } else { script.interval }).await;
    }
}

/// Ends a script's processes, also if the agent stops while it runs.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// Runs a script once. A mistake in a script must not take a whole cluster out of service. So its exit code is ignored,
/// as in Hadoop, and a missing script only makes the node degraded.
async fn run(script: &HealthScript) -> Health {
    let mut command = Command::new(&script.path);
    command.args(&script.arguments).process_group(0).stdin(Stdio::null()).stdout(Stdio::piped());
    // Starting a program waits for the disk that holds it.
    let started = blocking(move || {
        let child = command.spawn()?;
        let group = ProcessGroup(child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())));
        io::Result::Ok((child, group))
    });
    let (mut child, _group) = match started.await {
        Ok(started) => started,
        Err(error) => {
            let report = format!("cannot run the health script {}: {error}", script.path);
            let is_missing = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied);
            return if is_missing { Health::Degraded(report) } else { Health::Bad(report) };
        }
    };
    let Some(output) = child.stdout.take() else { return Health::Good };
    first_error(output).await.map_or(Health::Good, Health::Bad)
}

/// Reads all of the output, and returns the first line that starts with `ERROR`.
async fn first_error(output: impl AsyncRead + Unpin) -> Option<String> {
    let mut output = BufReader::new(output);
    let mut found = None;
    let mut is_line_start = true;
    let mut piece = Vec::new();
    while let Ok(1..) = (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut piece).await {
        if found.is_none() && is_line_start && piece.starts_with(b"ERROR") {
            found = Some(shown(String::from_utf8_lossy(&piece).trim_end()));
        }
        is_line_start = piece.ends_with(b"\n");
        piece.clear();
    }
    found
}
