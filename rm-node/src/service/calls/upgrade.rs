//! The calls that show which program each daemon runs, and that raise the cluster's format.

use std::time::Duration;

use hadoop::rpc::Caller;
use model::calls;
use model::calls::{DaemonKind, DaemonVersion, UpgradeStatus};
use model::records::Refusal;
use schema::{Format, Version};
use tokio::time::{Instant, sleep};

use crate::epoch::Leader;
use crate::service::Serve;

/// How long a call waits for daemons that have yet to reach a new leader.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

calls! {
    "getUpgradeStatus": pub(crate) struct GetUpgradeStatus {} -> UpgradeStatus;

    /// The reply is the cluster's format afterwards.
    "finishUpgrade": pub(crate) struct FinishUpgrade {} -> u8;
}

/// Lists every member, every connected agent, and every node that counts as alive without a connection.
/// A member counts as in touch only if it has answered a heartbeat that was sent after `asked`.
async fn read_status(leader: &Leader, asked: Instant) -> Result<UpgradeStatus, Refusal> {
    let state = leader.read().await?;
    let members = leader.replica.view().borrow().members.clone();
    let waited_ms = asked.elapsed().as_millis() as u64;
    let followers = leader.replica.progress().followers;
    let mut daemons = Vec::new();
    for id in members.into_keys() {
        let version = match followers.get(&id) {
            _ if id == leader.settings.own.id => Some(Version::own()),
            Some(follower) if follower.silent_ms.is_some_and(|ms| ms < waited_ms) => follower.version.clone(),
            _ => None,
        };
        daemons.push(DaemonVersion::new(id, DaemonKind::Manager, version));
    }
    for (id, record) in &state.nodes {
        let version = leader.agents.version_of(id);
        if version.is_some() || record.state.is_live() {
            daemons.push(DaemonVersion::new(id.to_string(), DaemonKind::Node, version));
        }
    }
    Ok(UpgradeStatus { format: leader.format.0, daemons })
}

async fn settled_status(leader: &Leader) -> Result<UpgradeStatus, Refusal> {
    let asked = Instant::now();
    loop {
        let status = read_status(leader, asked).await?;
        if status.daemons.iter().all(|daemon| daemon.release.is_some()) || asked.elapsed() >= SETTLE_TIMEOUT {
            return Ok(status);
        }
        sleep(RETRY_PAUSE).await;
    }
}

impl Serve for GetUpgradeStatus {
    const SINCE: Format = Format(2);
    const NEEDS_FORMAT: Format = Format::FIRST;

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<UpgradeStatus, Refusal> {
        settled_status(leader).await
    }
}

impl Serve for FinishUpgrade {
    const SINCE: Format = Format(2);
    const IS_FOR_ADMINS: bool = true;
    const NEEDS_FORMAT: Format = Format::FIRST;

    fn change(&self) -> Option<String> {
        Some(format!("raise the cluster's format to {}", Format::NEWEST))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<u8, Refusal> {
        if leader.format == Format::NEWEST {
            return leader.read().await.map(|state| state.format.0);
        }
        settled_status(leader).await?.check_ready_for(Format::NEWEST)?;
        leader.raise_format(Format::NEWEST).await?;
        Ok(Format::NEWEST.0)
    }
}
