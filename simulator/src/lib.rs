//! Internal to Heddle: nodes and application masters that speak the real protocols to real resource
//! managers, and leave out only the containers' processes.
//!
//! All of them share one thread and one [`cluster`]. The masters run `am-client`'s session,
//! and the nodes run `nm-core`'s. A master starts a container by adding it to the simulated node
//! directly. The node then reports the container, and later its end, as an agent would.

mod cluster;
mod containers;
mod demand;
mod failover;
mod limits;
mod link;
mod master;
mod monitor;
mod outcome;
mod run;
mod search;
mod stats;
mod workload;

pub use limits::raise_connection_limits;
pub use outcome::{Failover, Outcome, QueueOutcome, Sample, Waits};
pub use run::{Observer, RunOptions, run};
pub use workload::{ApplicationGroup, NodeGroup, Workload, is_simulated};
