//! The settings that a member starts with.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schema::Format;

use crate::{Joining, StartError};

/// A member's name, such as `rm1`.
pub type MemberId = String;

#[derive(Clone, Debug)]
pub struct Config {
    pub id: MemberId,
    /// The data folder. It is created if absent.
    pub dir: PathBuf,
    /// The `host:port` of each member's peer socket, including this member's. Once the cluster
    /// exists, the log decides who the members are, and this list supplies only their addresses.
    pub members: BTreeMap<MemberId, String>,
    pub timing: Timing,
    pub compaction: Compaction,
    /// Returns the format of one of the state machine's entries or snapshots. Before the data
    /// folder stores bytes of a later format, it is marked with that format. From then on the
    /// member refuses peers that do not support the format.
    pub format_of: fn(&[u8]) -> Format,
    pub joining: Joining,
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How often the leader renews its lease.
    pub heartbeat: Duration,
    /// The shortest election timeout. The members also stagger the starts of their campaigns within
    /// this time.
    pub election_min: Duration,
    /// The lease: how long a member that heard from the leader refuses to elect another.
    pub election_max: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            heartbeat: Duration::from_millis(50),
            election_min: Duration::from_millis(100),
            election_max: Duration::from_millis(200),
        }
    }
}

impl Timing {
    /// How long a leader carries on without an answer from a quorum.
    pub(crate) fn quorum_timeout(&self) -> Duration {
        self.election_max * 5
    }
}

/// When to take a snapshot and drop the log behind it. Either threshold is enough.
#[derive(Clone, Copy, Debug)]
pub struct Compaction {
    pub after_entries: u64,
    pub after_bytes: u64,
    /// A snapshot by size also needs this many times the bytes of the last snapshot. Otherwise a
    /// member with a large state would spend all its time writing snapshots.
    pub after_snapshot_sizes: u64,
    /// How many entries are kept behind a snapshot, so that a member that lags a little can catch
    /// up from the log.
    pub keep_entries: u64,
}

impl Compaction {
    pub(crate) fn is_due(&self, log_bytes: u64, snapshot_bytes: u64) -> bool {
        log_bytes >= self.after_bytes.max(snapshot_bytes.saturating_mul(self.after_snapshot_sizes))
    }
}

impl Default for Compaction {
    fn default() -> Self {
        Self { after_entries: 20_000, after_bytes: 64 << 20, after_snapshot_sizes: 8, keep_entries: 2_000 }
    }
}

impl Config {
    pub(crate) fn check(&self) -> Result<(), StartError> {
        let Timing { heartbeat, election_min, election_max } = self.timing;
        let rising = [Duration::ZERO, heartbeat, election_min, election_max, Duration::from_secs(3600)];
        let problem = if !self.members.contains_key(&self.id) {
            format!("{:?} is not one of the members ({})", self.id, names(self.members.keys()))
        } else if !rising.is_sorted_by(|shorter, longer| shorter < longer) {
            format!(
                "the heartbeat ({heartbeat:?}) and the election timeouts ({election_min:?} and \
                 {election_max:?}) must each be longer than the one before, above zero and under an hour"
            )
        } else if self.compaction.after_entries == 0 || self.compaction.after_bytes == 0 {
            "the entries and the bytes between snapshots must each be at least 1".to_owned()
        } else if self.dir.to_str().is_none_or(str::is_empty) {
            format!("the data folder's path {:?} is empty or is not UTF-8", self.dir)
        } else {
            return Ok(());
        };
        Err(StartError::Config(problem))
    }
}

pub(crate) fn names<'a>(ids: impl IntoIterator<Item = &'a MemberId>) -> String {
    ids.into_iter().map(String::as_str).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_larger_state_is_written_less_often() {
        let is_due = |(log, snapshot): (u64, u64)| Compaction::default().is_due(log << 20, snapshot << 20);
        assert_eq!([(63, 0), (64, 1), (799, 100), (800, 100)].map(is_due), [false, true, false, true]);
    }
}
