//! Internal to Heddle: a durable replicated log with snapshots.
