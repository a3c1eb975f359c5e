//! An application's logs, as an upload reads them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use aggregation::{ContainerEnd, LocalContainer, LocalFile, LocalLogs, Loss};
use anyhow::{Result, bail};
use model::calls::{LogFrame, LogSource, RunResults};
use model::records::ContainerId;

use super::container::ContainerReader;
use super::files::{self, LogFileInfo, MAX_FILES};
use super::followed;
use super::index::{IndexLine, IndexReader, TaskResults};
use super::results::{open_archive, unreported_results};

pub(crate) struct ApplicationLogs<F> {
    /// The application's folders that have an index.
    folders: Vec<PathBuf>,
    containers: BTreeMap<ContainerId, LocalContainer>,
    /// They know what a container has discarded, and how it ended.
    readers: RefCell<BTreeMap<ContainerId, ContainerReader>>,
    results: BTreeMap<ContainerId, RunResults>,
    /// The file that was read last, with its container and identity.
    open: RefCell<Option<((ContainerId, u64), File)>>,
    on_progress: F,
}

impl<F: Fn()> ApplicationLogs<F> {
    /// Reads the indexes in these folders, which only the agent may do.
    pub(crate) fn read(folders: &[PathBuf], on_progress: F) -> Result<Self> {
        let mut logs = Self {
            folders: Vec::new(),
            containers: BTreeMap::new(),
            readers: RefCell::default(),
            results: BTreeMap::new(),
            open: RefCell::default(),
            on_progress,
        };
        let mut lines = Vec::new();
        for folder in folders {
            let mut index = IndexReader::new(folder.clone());
            index.read_into(&mut lines);
            match index.error {
                None => logs.folders.push(index.folder),
                Some(error) if error.kind() == ErrorKind::NotFound => {}
                Some(error) => bail!("the logs in {} cannot be read: {error}", folder.display()),
            }
        }
        for line in lines {
            match line {
                IndexLine::Accepted(source) => logs.container(source.container).source = source,
                IndexLine::Ended(end) => {
                    logs.container(end.id).end = Some(ContainerEnd { exit: end.exit, cost: end.cost });
                    if logs.container(end.id).source.task.is_some()
                        && let Some(results) = unreported_results(&end)
                    {
                        logs.results.entry(end.id).or_insert(results);
                    }
                    let reader = logs.reader(end.id);
                    reader.end = Some(end);
                }
                IndexLine::Discarded(stream) => logs.reader(stream.container).note_discarded(stream),
                IndexLine::Results(TaskResults { container, task, results }) => {
                    logs.container(container).source.task = Some(task);
                    logs.results.insert(container, results);
                }
                IndexLine::Closed => {}
            }
        }
        // A full disk may have lost a container's lines.
        let names = logs.folders.iter().flat_map(|folder| crate::system::folders::entries(folder));
        for id in names.filter_map(|path| path.file_name()?.to_str()?.parse().ok()).collect::<Vec<_>>() {
            logs.container(id);
        }
        Ok(logs)
    }

    fn container(&mut self, id: ContainerId) -> &mut LocalContainer {
        let source = LogSource { container: id, task: None, is_master: false };
        self.containers.entry(id).or_insert(LocalContainer { source, end: None })
    }

    fn reader(&mut self, id: ContainerId) -> &mut ContainerReader {
        let source = self.container(id).source;
        self.readers.get_mut().entry(id).or_insert_with(|| ContainerReader::new(source, BTreeMap::new()))
    }

    /// Calls `find` with each place where the container's folder may be, until something is found.
    fn in_folder<T>(&self, id: ContainerId, find: impl Fn(PathBuf) -> io::Result<T>) -> io::Result<T> {
        let results = self.folders.iter().map(|folder| find(folder.join(id.to_string())));
        let is_missing =
            |result: &io::Result<T>| result.as_ref().is_err_and(|it| it.kind() == ErrorKind::NotFound);
        results
            .into_iter()
            .find(|result| !is_missing(result))
            .unwrap_or_else(|| Err(ErrorKind::NotFound.into()))
    }
}

impl<F: Fn()> LocalLogs for ApplicationLogs<F> {
    fn containers(&self) -> Vec<LocalContainer> {
        self.containers.values().copied().collect()
    }

    fn files(&self, id: ContainerId) -> io::Result<Vec<LocalFile>> {
        (self.on_progress)();
        let listing = match self.in_folder(id, |folder| files::list(&folder)) {
            // A container that never started has no folder.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing?,
        };
        if listing.is_partial {
            // Like a folder that may not be read, this one stays on the node.
            return Err(io::Error::new(
                ErrorKind::PermissionDenied,
                format!("it has more than {MAX_FILES} files"),
            ));
        }
        let describe = |entry: &LogFileInfo| LocalFile {
            name: entry.name.to_string_lossy().into_owned(),
            identity: entry.identity,
            length: entry.length,
        };
        Ok(files::in_reading_order(listing.entries.iter().collect()).into_iter().map(describe).collect())
    }

    fn losses(&self, id: ContainerId) -> Vec<Loss> {
        let frames = self.readers.borrow_mut().get_mut(&id).map(|reader| reader.known_losses(&self.folders));
        let loss = |frame: LogFrame| match frame {
            LogFrame::Lost { file, reason, .. } => Some(Loss { file, reason }),
            _ => None,
        };
        frames.into_iter().flatten().filter_map(loss).collect()
    }

    fn read(&self, id: ContainerId, file: &LocalFile, range: Range<u64>) -> io::Result<Vec<u8>> {
        (self.on_progress)();
        let key = (id, file.identity);
        let opened = match self.open.take() {
            Some((open, opened)) if open == key => opened,
            _ => self.in_folder(id, |folder| followed::open(&folder, file.name.as_ref(), file.identity))?,
        };
        let bytes = files::read_at(&opened, range.start, range.end - range.start)?;
        self.open.replace(Some((key, opened)));
        if (bytes.len() as u64) < range.end - range.start {
            return Err(io::Error::other("it was truncated while it was being read"));
        }
        Ok(bytes)
    }

    fn results(&self, id: ContainerId) -> Option<RunResults> {
        let results = self.results.get(&id)?;
        // The user may have damaged the archive. That must not hold up the rest of the upload.
        if let RunResults::Kept { length } = *results
            && let Err(error) = self.read_results(id, length.saturating_sub(1)..length)
            && matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::UnexpectedEof
            )
        {
            return Some(RunResults::Lost {
                reason: format!("their archive could not be uploaded: {error}"),
            });
        }
        Some(results.clone())
    }

    fn read_results(&self, id: ContainerId, range: Range<u64>) -> io::Result<Vec<u8>> {
        (self.on_progress)();
        let mut bytes = vec![0; (range.end - range.start) as usize];
        open_archive(&self.folders, id)?.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }
}
