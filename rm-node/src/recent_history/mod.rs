//! The recent history that the console shows. Each RM keeps its own, in memory and within fixed bounds. It is not
//! replicated, so it outlasts a failover but not a restart.

mod containers;
mod samples;

pub(crate) use containers::{ContainerHistory, HistoryRecorder};
pub(crate) use samples::{Samples, sample};
