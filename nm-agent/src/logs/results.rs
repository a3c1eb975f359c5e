//! Reads the results that keepers have put beside an application's logs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use model::calls::{ArchivePosition, LogSource, ResultFrame, RunResults, TaskRun};
use model::records::{Completion, ContainerId, ExitStatus};

use super::files;
use super::index::{IndexLine, IndexReader, TaskResults};

const BATCH_BYTES: usize = 256 << 10;

/// The archive is outside the container's log folder, so no reader of logs comes across it.
pub(crate) fn archive_in(application_logs: &Path, id: ContainerId) -> PathBuf {
    application_logs.join(format!("{id}.results"))
}

/// `folders` are all those in which the application may have logs.
pub(super) fn open_archive(folders: &[PathBuf], id: ContainerId) -> io::Result<File> {
    let mut tries = folders.iter().map(|folder| files::open(&archive_in(folder, id)));
    let found = tries.find(|tried| !tried.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound));
    found.unwrap_or_else(|| Err(io::Error::new(ErrorKind::NotFound, "it has been removed")))
}

/// What became of a task's results if its keeper has reported none.
pub(super) fn unreported_results(end: &Completion) -> Option<RunResults> {
    let reason = || "its node restarted, or its heddle-keeper process was killed".to_owned();
    (end.exit == ExitStatus::LOST && end.cost.is_none()).then(|| RunResults::Lost { reason: reason() })
}

/// Every run of the application's tasks on this node, or `None` if the application has no index here. `live` are the
/// containers that had not ended just before this call.
pub(crate) fn task_runs(
    folders: &[PathBuf],
    live: &BTreeSet<ContainerId>,
) -> Result<Option<Vec<TaskRun>>, String> {
    let mut lines = Vec::new();
    let mut is_found = false;
    for folder in folders {
        let mut index = IndexReader::new(folder.clone());
        index.read_into(&mut lines);
        match index.error {
            None => is_found = true,
            Some(error) if error.kind() == ErrorKind::NotFound => {}
            Some(error) => return Err(format!("the logs in {} cannot be read: {error}", folder.display())),
        }
    }
    let new_run = |task, container| TaskRun {
        task,
        container,
        exit: None,
        is_running: live.contains(&container),
        results: None,
    };
    let mut runs = BTreeMap::new();
    let mut ends = Vec::new();
    for line in lines {
        match line {
            IndexLine::Accepted(LogSource { container, task: Some(task), .. }) => {
                runs.entry(container).or_insert_with(|| new_run(task, container));
            }
            IndexLine::Results(TaskResults { container, task, results }) => {
                runs.entry(container).or_insert_with(|| new_run(task, container)).results = Some(results);
            }
            IndexLine::Ended(end) => ends.push(end),
            _ => {}
        }
    }
    for end in ends {
        if let Some(run) = runs.get_mut(&end.id) {
            run.exit = Some(end.exit);
            run.is_running = false;
            run.results = run.results.take().or_else(|| unreported_results(&end));
        }
    }
    Ok(is_found.then(|| runs.into_values().collect()))
}

/// Reads archives one after the other, a bounded batch at a time.
pub(crate) struct ArchiveReader {
    pub(crate) folders: Vec<PathBuf>,
    positions: VecDeque<ArchivePosition>,
    /// The archive of the first position, with its length.
    open: Option<(File, u64)>,
}

impl ArchiveReader {
    pub(crate) fn new(folders: Vec<PathBuf>, positions: Vec<ArchivePosition>) -> Self {
        Self { folders, positions: positions.into(), open: None }
    }

    /// Returns encoded frames, and whether more follow.
    pub(crate) fn next_batch(&mut self) -> (Vec<u8>, bool) {
        let mut batch = Vec::new();
        while batch.len() < BATCH_BYTES {
            let Some(position) = self.positions.pop_front() else {
                ResultFrame::End { is_complete: true }.append_to(&mut batch);
                return (batch, false);
            };
            let container = position.container;
            let unreadable = |error| ResultFrame::Unreadable {
                container,
                reason: format!("their archive cannot be read: {error}"),
            };
            self.read(position).unwrap_or_else(unreadable).append_to(&mut batch);
        }
        (batch, true)
    }

    fn read(&mut self, ArchivePosition { container, offset }: ArchivePosition) -> io::Result<ResultFrame> {
        let (file, length) = match self.open.take() {
            Some(open) => open,
            None => {
                let file = open_archive(&self.folders, container)?;
                let length = file.metadata()?.len();
                (file, length)
            }
        };
        let bytes = files::read_at(&file, offset, length.saturating_sub(offset).min(BATCH_BYTES as u64))?;
        if bytes.is_empty() {
            return Err(io::Error::other("it has been truncated"));
        }
        let end = offset + bytes.len() as u64;
        if end < length {
            self.positions.push_front(ArchivePosition { container, offset: end });
            self.open = Some((file, length));
        }
        Ok(ResultFrame::Bytes { container, offset, bytes: bytes.into() })
    }
}
