//! The JSON bodies that say which program each daemon runs.

use schema::{Format, Version};
use serde::{Deserialize, Serialize};

use crate::records::Refusal;

/// The most daemons that one message names.
const MAX_NAMED: usize = 20;

/// `GET /api/v1/upgrade`: the cluster's format, and the daemons that must support a new format
/// before the cluster can use it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct UpgradeStatus {
    pub format: u8,
    pub daemons: Vec<DaemonVersion>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct DaemonVersion {
    /// A manager's id, or a node's `host:port`.
    pub id: String,
    pub kind: DaemonKind,
    /// Absent while the daemon is not in touch with the leader.
    pub release: Option<String>,
    /// The newest format that the daemon supports. It also supports every earlier one. Absent while
    /// the daemon is not in touch with the leader.
    pub newest_format: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DaemonKind {
    Manager,
    Node,
}

impl DaemonVersion {
    pub fn new(id: String, kind: DaemonKind, version: Option<Version>) -> Self {
        let newest_format = version.as_ref().map(|version| version.newest_format.0);
        Self { id, kind, release: version.map(|version| version.release), newest_format }
    }

    fn describe_lack(&self) -> String {
        let id = &self.id;
        match (self.kind, &self.release) {
            (DaemonKind::Manager, Some(release)) => {
                format!("manager {id} runs {release}; upgrade and restart it")
            }
            (DaemonKind::Node, Some(release)) => {
                format!("node {id} runs {release}; upgrade and restart its agent")
            }
            (DaemonKind::Manager, None) => {
                format!("manager {id} does not answer; start it, or run `heddle member remove {id}`")
            }
            (DaemonKind::Node, None) => {
                format!("node {id} is not connected; start its agent, or wait until the node is LOST")
            }
        }
    }
}

impl UpgradeStatus {
    /// Succeeds if every daemon is known to support `format`. Otherwise the refusal names those that are not.
    pub fn check_ready_for(&self, format: Format) -> Result<(), Refusal> {
        let lacking: Vec<_> =
            self.daemons.iter().filter(|daemon| daemon.newest_format < Some(format.0)).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let mut text =
            format!("Every manager and agent must support format {format} before the upgrade can finish:");
        for daemon in lacking.iter().take(MAX_NAMED) {
            text += &format!("\n  {}", daemon.describe_lack());
        }
        if lacking.len() > MAX_NAMED {
            text +=
                &format!("\n  and {} more, which `heddle upgrade status` lists", lacking.len() - MAX_NAMED);
        }
        Err(Refusal::general(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_or_silent_daemon_holds_back_the_upgrade_and_is_named() {
        let mut status = UpgradeStatus { format: 1, daemons: Vec::new() };
        status.daemons.push(DaemonVersion::new("rm1".into(), DaemonKind::Manager, Some(Version::own())));
        assert_eq!(status.check_ready_for(Format::NEWEST), Ok(()));

        status.daemons.push(DaemonVersion::new("rm2".into(), DaemonKind::Manager, None));
        for port in 0..30 {
            status.daemons.push(DaemonVersion::new(
                format!("a:{port}"),
                DaemonKind::Node,
                Some(Version::first()),
            ));
        }
        let text = status.check_ready_for(Format::NEWEST).unwrap_err().message;
        for expected in ["manager rm2 does not answer", "node a:18 runs 0.1.0", "and 11 more"] {
            assert!(text.contains(expected), "{text}");
        }
        assert!(!text.contains("rm1") && !text.contains("a:19"), "{text}");
    }
}
