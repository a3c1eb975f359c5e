//! Internal to Heddle: the description of a `heddle run` job, which its submitter, the RMs and its AM share.

pub mod archive;
mod files;
mod resubmission;
mod spec;
mod sweep;
mod time_limit;

pub use files::{OutputPattern, TASK_FILES_VARIABLE, TEMPORARY_FOLDER, TaskFiles};
pub use spec::{APPLICATION_KIND, MASTER_SIZE, MAX_TASKS, Spec, default_name};
pub use sweep::{InputFile, Inputs, InputsBuilder, MAX_INPUT_BYTES, Sweep};
pub use time_limit::TimeLimit;
