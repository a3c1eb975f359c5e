//! What each RM remembers for the console, in memory and within fixed bounds. None of it is replicated: every RM
//! keeps its own, so it outlasts a failover but not a restart.

mod containers;
mod samples;

pub(crate) use containers::{ContainerHistory, HistoryRecorder};
pub(crate) use samples::{Samples, sample};
