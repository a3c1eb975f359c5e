//! Internal to Heddle: the description of a `heddle run` job, which its submitter, the RMs and its AM share.

mod spec;

pub use spec::{APPLICATION_KIND, MASTER_SIZE, MAX_TASKS, Spec};
