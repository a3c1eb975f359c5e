//! Kills the leader, and times the first submission that its successor accepts.

use std::time::Duration;

use anyhow::{Context, Result};
use hadoop::rpc::{Client, Identity};
use model::calls::{GetNewApplication, KillApplication, SubmitApplication};
use model::records::Submission;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, timeout};

use crate::master::client;

/// This is longer than the node expiry in a generated configuration.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(90);

pub(crate) struct FailoverProbe {
    pub(crate) addresses: Vec<String>,
    pub(crate) user: String,
    pub(crate) queue: String,
}

impl FailoverProbe {
    /// Returns the moment of the kill, and the time from then to the accepted submission. It runs on its own
    /// thread, so that the reconnecting nodes do not delay it.
    pub(crate) async fn kill_and_submit(self, leader: u32) -> Result<(Instant, Option<Duration>)> {
        let pid = leader.try_into().ok().and_then(Pid::from_raw).context("the leader has no process id")?;
        let timing = async move {
            let rpc = client(self.addresses.iter(), Identity::User(self.user.clone()));
            rpc.call(&GetNewApplication {}).await?;
            let killed = Instant::now();
            kill_process(pid, Signal::KILL).context("cannot kill the leader")?;
            let accepted = timeout(TIMEOUT, self.submit(&rpc)).await.ok().transpose()?;
            Ok((killed, accepted.map(|accepted| accepted - killed)))
        };
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
        tokio::task::spawn_blocking(move || runtime()?.block_on(timing)).await?
    }

    async fn submit(&self, rpc: &Client) -> Result<Instant> {
        let id = rpc.call(&GetNewApplication {}).await?.id;
        let submission = Submission { unmanaged: true, queue: self.queue.clone(), ..Submission::new(id) };
        rpc.call(&SubmitApplication { submission }).await.context("the new leader refused a submission")?;
        let accepted = Instant::now();
        rpc.call(&KillApplication { id, reason: None }).await?;
        Ok(accepted)
    }
}
