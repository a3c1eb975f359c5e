//! The data folder: who owns it, the log, and the snapshot.

pub(crate) mod folder;
mod frame;
mod inspect;
pub(crate) mod log;
pub(crate) mod machine;
mod sealed;
pub(crate) mod snapshots;
