//! Internal to Heddle: a durable replicated log with snapshots.
//!
//! A [`Replica`] is one member of a cluster. It applies committed entries to the caller's
//! [`StateMachine`], and while it leads, hands out a [`Leadership`] through which to propose more.
//!
//! openraft counts the votes and replicates the log. Around it, `storage` keeps the data folder,
//! `peer` talks to the other members, `election` decides when to vote and how long a lease lasts, and
//! `membership` lets members join and leave.

mod blocking;
mod config;
mod election;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod leadership;
mod membership;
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
pub use error::{Deposed, HandOverError, MembershipError, StartError};
pub use leadership::{Leadership, MAX_ENTRY_BYTES};
pub use membership::consent::{Consent, Joining, Loss, Obstacle};
pub use peer::transport::{Listener, Socket, Tcp, Transport};
pub use replica::Replica;
pub use status::{FollowerProgress, Member, Progress, Role, View};
pub use storage::machine::StateMachine;

#[cfg(test)]
mod tests;
