//! Tests against real processes. They share one binary, so that the workspace is linked once.

pub mod harness;

mod nodes;
mod queues;
mod usage;
