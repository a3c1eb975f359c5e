//! What the AM of a `heddle run` job tells the node about a task's folder and results.

use std::path::PathBuf;

use anyhow::{Context, Result};
use job::{TASK_FILES_VARIABLE, TaskFiles};

use crate::keeper::ResultsWanted;
use crate::settings::Variables;

/// Returns the folder in which the container starts, if that is not its work folder, and which results it has.
/// `given` are the application's variables, and `own` the node's.
pub(super) fn take(
    task: Option<u32>,
    given: &mut Variables,
    own: &mut Variables,
) -> Result<(Option<PathBuf>, Option<ResultsWanted>)> {
    // Other AMs can number their containers too.
    let Some(task) = task.filter(|_| given.contains_key("HEDDLE_TASK_INDEX")) else {
        return Ok((None, None));
    };
    let files = given.remove(TASK_FILES_VARIABLE).map(|text| serde_json::from_slice(text.as_encoded_bytes()));
    let files = files.transpose().with_context(|| format!("{TASK_FILES_VARIABLE} is reserved for Heddle"))?;
    let TaskFiles { patterns, folder } = files.unwrap_or_default();
    if let Some(folder) = &folder
        && let Some(work) = own.insert("PWD".to_owned(), folder.into())
    {
        own.insert("HEDDLE_WORK_DIR".to_owned(), work);
    }
    Ok((folder.map(PathBuf::from), Some(ResultsWanted { task, patterns })))
}
