//! The options that say where a job's tasks run, and which of their files are results.

use std::path::PathBuf;

use anyhow::{Context, Result};
use job::{OutputPattern, TaskFiles};

#[derive(clap::Args)]
pub(super) struct TaskFileOptions {
    /// Keep only the results that match this pattern, such as 'plots/*.png' [default: all that a task creates outside tmp/]
    #[arg(long = "output", value_name = "GLOB", value_parser = OutputPattern::new)]
    patterns: Vec<OutputPattern>,
    /// Start the tasks in this folder, which every node must have. What they write there stays there
    #[arg(long, value_name = "DIR", conflicts_with = "patterns")]
    pub(super) chdir: Option<PathBuf>,
}

impl TaskFileOptions {
    pub(super) fn task_files(&self) -> Result<TaskFiles> {
        let absolute = |folder: &PathBuf| {
            let path: PathBuf = std::path::absolute(folder)?.components().collect();
            path.into_os_string().into_string().ok().context("its path is not UTF-8")
        };
        let folder =
            self.chdir.as_ref().map(absolute).transpose().context("cannot use the folder of --chdir")?;
        Ok(TaskFiles {
            patterns: self.patterns.iter().map(|pattern| pattern.as_str().to_owned()).collect(),
            folder,
        })
    }
}
