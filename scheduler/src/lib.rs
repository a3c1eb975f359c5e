//! Internal to Heddle: queues, limits, placement and preemption, free of I/O and clocks.

pub mod queues;
pub mod reservations;
