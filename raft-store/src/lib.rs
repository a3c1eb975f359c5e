//! Internal to Heddle: a durable replicated log with snapshots.
//!
//! A [`Replica`] is one member of a cluster. It applies committed entries to the caller's
//! [`StateMachine`], and while it leads, hands out a [`Leadership`] through which to propose more.
//!
//! openraft counts the votes and replicates the log. Each folder around it uses only those above it:
//!
//! - `storage` keeps the data folder: the log and the snapshot.
//! - `peer` has the messages between members, and the client that sends them.
//! - `election` has the lease, as pure state machines.
//! - `discovery` decides whether a member with an empty folder starts a cluster or joins one.
//! - `node` is a running member. It campaigns, leads, answers its peers and changes the membership.

mod blocking;
mod config;
mod discovery;
mod election;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod joining;
mod leadership;
mod node;
mod peer;
mod records;
mod replica;
mod runtime;
mod status;
mod storage;
mod types;

pub use blocking::{SimulatedDisk, simulate_disk};
pub use config::{Compaction, Config, MemberId, Timing};
pub use error::{HandOverError, LeadershipLost, MembershipError, StartError};
pub use joining::{Joining, LostFolders, RecoveryConsent, WaitReason};
pub use leadership::{Leadership, MAX_ENTRY_BYTES};
pub use peer::transport::{Listener, Socket, Transport};
pub use replica::Replica;
pub use status::{FollowerProgress, Member, Progress, Role, View};
pub use storage::machine::StateMachine;

#[cfg(test)]
mod tests;
