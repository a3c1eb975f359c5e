//! The recent figures that the console's charts show. Each RM keeps its own, in memory and within fixed bounds. They
//! are not replicated, so they outlast a failover but not a restart.

mod samples;

pub(crate) use samples::{Samples, sample};
