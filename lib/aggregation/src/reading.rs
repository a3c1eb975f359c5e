//! Puts a node's uploads together into the logs that it had.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use anyhow::{Context, Result};
use model::calls::{LogFrame, LogPosition, LogSource, name_before_rolling};
use model::records::{ApplicationId, ContainerId, NodeId, UploadOccasion};

use crate::index::{ContainerEnd, Index, Loss, StoredResults};
use crate::store::{Store, TEMPORARY_SUFFIX, file_name, is_outage};

/// One read goes on over a gap of this size between the bytes that are wanted.
pub(crate) const MAX_SKIPPED_BYTES: u64 = 1 << 20;
pub(crate) const MAX_FRAME_BYTES: usize = 64 << 10;
/// How much is read, at most, to find the nodes of an application. It is enough for 16,000 nodes with large files.
const MAX_SEARCHED_BYTES: u64 = 1 << 30;

/// What the store has of one application from one node.
pub struct NodeLogs<'a> {
    store: &'a Store,
    /// The paths of the node's TFiles.
    paths: Vec<String>,
    pub containers: BTreeMap<ContainerId, ContainerLogs>,
    /// Why the node made its latest upload. `None` if the store has none.
    pub latest: Option<UploadOccasion>,
    /// A message about each TFile that is damaged, and one about those that are missing.
    pub damage: Vec<String>,
}

pub struct ContainerLogs {
    pub(crate) source: LogSource,
    pub(crate) end: Option<ContainerEnd>,
    /// With the index of their TFile in `paths`.
    pub(crate) results: Option<(usize, StoredResults)>,
    losses: Vec<Loss>,
    /// `stdout` comes first, and the parts of a rolled log go from the oldest to the newest.
    pub files: Vec<LogFile>,
}

pub struct LogFile {
    /// Its name at the time of its latest upload.
    pub name: String,
    identity: u64,
    /// In the order of their offsets. They do not overlap.
    extents: Vec<Extent>,
}

/// Bytes of a log, and where they are stored.
#[derive(Clone)]
struct Extent {
    range: Range<u64>,
    /// An index in `paths`.
    tfile: usize,
    position: u64,
}

impl Extent {
    fn within(&self, wanted: Range<u64>) -> Option<Self> {
        let range = self.range.start.max(wanted.start)..self.range.end.min(wanted.end);
        (!range.is_empty()).then(|| Self {
            position: self.position + (range.start - self.range.start),
            range,
            ..*self
        })
    }

    fn stored(&self) -> Range<u64> {
        self.position..self.position + (self.range.end - self.range.start)
    }
}

impl LogFile {
    /// The offsets of its first stored byte and of its end.
    pub fn range(&self) -> Range<u64> {
        self.extents.first().map_or(0, |first| first.range.start)
            ..self.extents.last().map_or(0, |last| last.range.end)
    }

    fn sort(&mut self) {
        self.extents.sort_by_key(|extent| extent.range.start);
        let mut reached = 0;
        let trim = |extent: &Extent| {
            let new = extent.within(reached..u64::MAX)?;
            reached = new.range.end;
            Some(new)
        };
        self.extents = self.extents.iter().filter_map(trim).collect();
    }
}

/// What a stream sends next.
enum Step<'a> {
    Bytes(LogSource, &'a LogFile, Extent),
    Frame(LogFrame),
}

impl Store {
    pub fn logs_of(&self, user: &str, id: ApplicationId, node: &NodeId) -> Result<NodeLogs<'_>> {
        let folder = self.application_folder(user, id)?;
        let listing = self.list(&folder)?;
        let mut logs = NodeLogs {
            store: self,
            paths: Vec::new(),
            containers: BTreeMap::new(),
            latest: None,
            damage: Vec::new(),
        };
        let files = self.files_of(node, id, &folder, &listing);
        // While the application runs, its older files may expire. Its last upload makes up for them.
        if let Some(Ok(last)) = files.last().map(|file| &file.index)
            && last.occasion != UploadOccasion::Rolling
        {
            let times: BTreeSet<_> = files.iter().map(|file| file.time).collect();
            let missing = last.earlier_files.iter().filter(|time| !times.contains(*time)).count();
            if missing > 0 {
                logs.damage.push(format!("{} lacks {missing} of the node's files", self.url(&folder)));
            }
        }
        for file in files {
            match file.index {
                Ok(index) => logs.add(file.path, index),
                Err(error) if is_outage(&error) => return Err(error),
                Err(error) => logs.damage.push(format!("{error:#}")),
            }
        }
        for container in logs.containers.values_mut() {
            container.files.iter_mut().for_each(LogFile::sort);
            container.files.sort_by_cached_key(|file| {
                let log = name_before_rolling(&file.name);
                (log != "stdout", log.to_owned())
            });
        }
        Ok(logs)
    }

    /// The nodes that have uploaded logs of the application, other than the `known` ones.
    pub fn other_nodes(&self, user: &str, id: ApplicationId, known: &[NodeId]) -> Result<BTreeSet<NodeId>> {
        let folder = self.application_folder(user, id)?;
        let mut names: BTreeSet<String> = known.iter().map(|node| file_name(node, None)).collect();
        let mut nodes = BTreeSet::new();
        let bytes_left = Cell::new(MAX_SEARCHED_BYTES);
        for (name, status) in self.list(&folder)? {
            let without_time = name.rsplit_once('_').map_or("", |(start, _)| start);
            if name.ends_with(TEMPORARY_SUFFIX) || names.contains(&name) || names.contains(without_time) {
                continue;
            }
            match self.read_index_within(&format!("{folder}/{name}"), status.length, &bytes_left) {
                Ok(Index { node, .. }) => {
                    names.insert(file_name(&node, None));
                    nodes.insert(node);
                }
                Err(error) if is_outage(&error) => return Err(error),
                Err(_) => {}
            }
        }
        Ok(nodes)
    }
}

impl NodeLogs<'_> {
    fn add(&mut self, path: String, index: Index) {
        let tfile = self.paths.len();
        self.paths.push(path);
        self.latest = Some(index.occasion);
        for uploaded in index.containers {
            let source = uploaded.source;
            let container = self.containers.entry(source.container).or_insert(ContainerLogs {
                source,
                end: None,
                results: None,
                losses: Vec::new(),
                files: Vec::new(),
            });
            container.end = uploaded.end.or(container.end);
            container.losses = uploaded.losses;
            container.results = uploaded.results.map(|results| (tfile, results)).or(container.results.take());
            let mut places: BTreeMap<u64, usize> =
                container.files.iter().enumerate().map(|(place, file)| (file.identity, place)).collect();
            for part in uploaded.parts {
                let place = *places.entry(part.identity).or_insert(container.files.len());
                if place == container.files.len() {
                    container.files.push(LogFile {
                        name: String::new(),
                        identity: part.identity,
                        extents: Vec::new(),
                    });
                }
                let file = &mut container.files[place];
                file.extents.push(Extent { range: part.range(), tfile, position: part.position });
                file.name = part.name;
            }
        }
    }

    /// The bytes of a log from `range.start`, as far as they are stored without a gap.
    pub fn read(&self, file: &LogFile, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for extent in file.extents.iter().filter_map(|extent| extent.within(range.clone())) {
            if extent.range.start != range.start + bytes.len() as u64 {
                break;
            }
            self.read_stored(extent.tfile, extent.stored(), |part| {
                bytes.extend(part);
                Ok(())
            })?;
        }
        Ok(bytes)
    }

    pub(crate) fn read_stored(
        &self,
        tfile: usize,
        range: Range<u64>,
        write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<()> {
        let path = &self.paths[tfile];
        self.store
            .client
            .read_range(path, range, write)
            .with_context(|| format!("cannot read {}", self.store.url(path)))
    }

    /// Sends the logs, or those of one container, in the frames in which their node would send them. The caller adds
    /// the stream's last frames.
    pub fn stream(
        &self,
        only: Option<ContainerId>,
        resume: &[LogPosition],
        mut send: impl FnMut(LogFrame) -> io::Result<()>,
    ) -> Result<()> {
        let mut steps = Vec::new();
        for (_, container) in self.containers.iter().filter(|(id, _)| only.is_none_or(|only| only == **id)) {
            container.add_steps(resume, &mut steps);
        }
        let mut rest = &steps[..];
        while let Some(first) = rest.first() {
            let (count, read) = match first {
                Step::Frame(frame) => (1, send(frame.clone()).map_err(Into::into)),
                Step::Bytes(_, _, extent) => {
                    let (count, end) = one_read(rest, extent);
                    (count, self.send_bytes(&rest[..count], extent.tfile, extent.position..end, &mut send))
                }
            };
            read?;
            rest = &rest[count..];
        }
        Ok(())
    }

    /// Takes these steps with one read of a TFile.
    fn send_bytes(
        &self,
        mut steps: &[Step],
        tfile: usize,
        range: Range<u64>,
        send: &mut impl FnMut(LogFrame) -> io::Result<()>,
    ) -> Result<()> {
        let mut position = range.start;
        self.read_stored(tfile, range, |bytes| {
            let arrived = position..position + bytes.len() as u64;
            position = arrived.end;
            while let Some(step) = steps.first() {
                match step {
                    Step::Frame(frame) => send(frame.clone())?,
                    Step::Bytes(source, LogFile { name, identity, .. }, extent) => {
                        let stored = extent.stored();
                        let [start, end] =
                            [stored.start, stored.end].map(|it| it.clamp(arrived.start, arrived.end));
                        let wanted = &bytes[(start - arrived.start) as usize..(end - arrived.start) as usize];
                        let mut offset = extent.range.start + start.saturating_sub(stored.start);
                        for piece in wanted.chunks(MAX_FRAME_BYTES) {
                            let bytes = piece.to_vec().into();
                            send(LogFrame::Part {
                                source: *source,
                                file: name.clone(),
                                identity: *identity,
                                offset,
                                bytes,
                            })?;
                            offset += piece.len() as u64;
                        }
                        if stored.end > arrived.end {
                            break;
                        }
                    }
                }
                steps = &steps[1..];
            }
            Ok(())
        })
    }
}

/// How many of the steps one read can serve, and where that read ends. It begins with `first`.
fn one_read(steps: &[Step], first: &Extent) -> (usize, u64) {
    let mut end = first.position;
    let goes_on = |step: &&Step| {
        let Step::Bytes(_, _, extent) = step else { return true };
        let is_near = extent.position.checked_sub(end).is_some_and(|gap| gap <= MAX_SKIPPED_BYTES);
        let goes_on = extent.tfile == first.tfile && is_near;
        if goes_on {
            end = extent.stored().end;
        }
        goes_on
    };
    let count = steps.iter().take_while(goes_on).count();
    (count, end)
}

impl ContainerLogs {
    fn add_steps<'a>(&'a self, resume: &[LogPosition], steps: &mut Vec<Step<'a>>) {
        let source = self.source;
        for file in &self.files {
            let known =
                resume.iter().find(|it| it.container == source.container && it.identity == file.identity);
            let mut reached = known.map_or(0, |position| position.offset);
            let wanted = reached..u64::MAX;
            for extent in file.extents.iter().filter_map(|extent| extent.within(wanted.clone())) {
                if extent.range.start > reached {
                    let missing = extent.range.start - reached;
                    let reason = format!("{missing} bytes of it were in uploads that have been removed");
                    steps.push(Step::Frame(LogFrame::Lost {
                        source: Some(source),
                        file: Some(file.name.clone()),
                        reason,
                    }));
                }
                reached = extent.range.end;
                steps.push(Step::Bytes(source, file, extent));
            }
        }
        for Loss { file, reason } in self.losses.iter().cloned() {
            steps.push(Step::Frame(LogFrame::Lost { source: Some(source), file, reason }));
        }
        if let Some(ContainerEnd { exit, cost }) = self.end {
            steps
                .extend(self.run_results().map(|results| Step::Frame(LogFrame::Results { source, results })));
            steps.push(Step::Frame(LogFrame::Ended { source, exit, diagnostics: String::new(), cost }));
        }
    }
}
