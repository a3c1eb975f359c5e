//! Kills the leader, and times the first submission that its successor accepts.

use std::time::Duration;

use anyhow::{Context, Result};
use hadoop::rpc::{Client, Identity};
use model::calls::{GetNewApplication, KillApplication, SubmitApplication};
use model::records::{Manager, Submission};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, timeout};

use crate::master::client;

/// This is longer than the node expiry in a generated configuration.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(90);

/// Returns the moment of the kill, and the time from then to the accepted submission. It runs on its own
/// thread, so that the reconnecting nodes do not delay it.
pub(crate) async fn kill_and_submit(
    leader: u32,
    managers: Vec<Manager>,
    user: String,
    queue: String,
) -> Result<(Instant, Option<Duration>)> {
    let pid = leader.try_into().ok().and_then(Pid::from_raw).context("the leader has no process id")?;
    let timing = async move {
        let rpc = client(managers.iter().map(|manager| &manager.client), Identity::User(user));
        rpc.call(&GetNewApplication {}).await?;
        let killed = Instant::now();
        kill_process(pid, Signal::KILL).context("cannot kill the leader")?;
        let accepted = timeout(TIMEOUT, submit(&rpc, queue)).await.ok().transpose()?;
        Ok((killed, accepted.map(|accepted| accepted - killed)))
    };
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    tokio::task::spawn_blocking(move || runtime()?.block_on(timing)).await?
}

async fn submit(rpc: &Client, queue: String) -> Result<Instant> {
    let id = rpc.call(&GetNewApplication {}).await?.id;
    let submission = Submission { unmanaged: true, queue, ..Submission::new(id) };
    rpc.call(&SubmitApplication { submission }).await.context("the new leader refused a submission")?;
    let accepted = Instant::now();
    rpc.call(&KillApplication { id, reason: None }).await?;
    Ok(accepted)
}
