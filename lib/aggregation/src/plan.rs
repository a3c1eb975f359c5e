//! Works out which bytes of the local logs the store still lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Range;

use anyhow::{Context, Result};
use model::calls::{LogSource, RunResults, name_before_rolling};
use model::records::ContainerId;

use crate::index::{ContainerEnd, Index, Loss, Part};
use crate::selection::Selection;

const SAMPLE_BYTES: u64 = 256;
/// How far back from the end of a growing file a line break is looked for.
const MAX_LINE_BYTES: u64 = 64 << 10;
/// One loss stands for a container's further ones.
const MAX_LOSSES: usize = 32;

/// An application's logs on its node.
pub trait LocalLogs {
    fn containers(&self) -> Vec<LocalContainer>;

    /// `stdout` comes first, and the parts of a rolled log go from the oldest to the newest.
    fn files(&self, container: ContainerId) -> io::Result<Vec<LocalFile>>;

    /// The container's output that the node itself has lost.
    fn losses(&self, container: ContainerId) -> Vec<Loss>;

    /// Fails if the file has been removed or has become too short.
    fn read(&self, container: ContainerId, file: &LocalFile, range: Range<u64>) -> io::Result<Vec<u8>>;

    /// `None` unless the container is a task that has left results.
    fn results(&self, container: ContainerId) -> Option<RunResults>;

    /// Reads from the archive of those results.
    fn read_results(&self, container: ContainerId, range: Range<u64>) -> io::Result<Vec<u8>>;
}

#[derive(Clone, Copy)]
pub struct LocalContainer {
    pub source: LogSource,
    pub end: Option<ContainerEnd>,
}

#[derive(Clone)]
pub struct LocalFile {
    pub name: String,
    /// Stays the same when the file is renamed.
    pub identity: u64,
    pub length: u64,
}

#[derive(Default)]
pub(crate) struct Plan {
    /// The containers of which the store lacks some bytes, the end, the losses or the results.
    pub(crate) containers: Vec<(LocalContainer, Vec<Missing>, Vec<Loss>)>,
    /// The results of those containers, where the store lacks them.
    pub(crate) results: BTreeMap<ContainerId, RunResults>,
    /// Whether the policy takes any of those containers.
    pub(crate) takes_any: bool,
    /// Whether the node has output that is in no upload, because it is not selected or cannot be read.
    pub(crate) leaves_output: bool,
}

impl Plan {
    /// Leaves on the node the results that would bring the upload's archives above `most_bytes`.
    pub(crate) fn limit_results(&mut self, most_bytes: u64) {
        let mut bytes_left = most_bytes;
        for results in self.results.values_mut() {
            let RunResults::Kept { length } = *results else { continue };
            if length <= bytes_left {
                bytes_left -= length;
            } else {
                let reason = format!(
                    "they were not uploaded, because an upload holds at most {} GiB of results",
                    most_bytes >> 30
                );
                *results = RunResults::Lost { reason };
                self.leaves_output = true;
            }
        }
    }
}

pub(crate) struct Missing {
    pub(crate) file: LocalFile,
    /// The file's identity in the store.
    pub(crate) identity: u64,
    pub(crate) range: Range<u64>,
}

/// What the store has of one container.
#[derive(Default)]
struct Stored<'a> {
    has_end: bool,
    results: Option<&'a RunResults>,
    losses: &'a [Loss],
    /// By identity, and then in the order of their offsets.
    files: BTreeMap<u64, Vec<&'a Part>>,
}

pub(crate) struct Planner<'a> {
    pub(crate) logs: &'a dyn LocalLogs,
    pub(crate) selection: &'a Selection,
    pub(crate) is_rolling: bool,
}

impl Planner<'_> {
    /// `uploaded` are the indexes of the node's files in the store, oldest first.
    pub(crate) fn plan(&self, uploaded: &[&Index]) -> Result<Plan> {
        let mut stored = BTreeMap::<ContainerId, Stored>::new();
        for container in uploaded.iter().flat_map(|index| &index.containers) {
            let known = stored.entry(container.source.container).or_default();
            known.has_end |= container.end.is_some();
            known.results = container.results.as_ref().map(|stored| &stored.results).or(known.results);
            known.losses = &container.losses;
            for part in &container.parts {
                known.files.entry(part.identity).or_default().push(part);
            }
        }
        let mut plan = Plan::default();
        for container in self.logs.containers() {
            let id = container.source.container;
            let mut known = stored.remove(&id).unwrap_or_default();
            known.files.values_mut().for_each(|parts| parts.sort_by_key(|part| part.offset));
            let added = self.add_container(container, &known, &mut plan);
            added.with_context(|| format!("cannot read the logs of {id}"))?;
        }
        Ok(plan)
    }

    fn add_container(&self, container: LocalContainer, stored: &Stored, plan: &mut Plan) -> io::Result<()> {
        let id = container.source.container;
        let (files, mut losses) = match self.logs.files(id) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                (Vec::new(), vec![left_out(None, &format!("its log folder cannot be read: {error}"))])
            }
            files => (files?, Vec::new()),
        };
        let is_stored = matches!(stored.results, Some(RunResults::Kept { .. }));
        let mut results = if container.end.is_some() && !is_stored { self.logs.results(id) } else { None };
        // An earlier upload has left them out.
        let left_out_results = results.take_if(|_| stored.results.is_some());
        plan.leaves_output |= matches!(left_out_results, Some(RunResults::Kept { .. }));
        if !self.selection.takes_container(&container.source, container.end.map(|end| end.exit)) {
            if !losses.is_empty() || results.is_some() || files.iter().any(|file| file.length > 0) {
                plan.leaves_output = true;
                let losses = vec![left_out(None, "the policy for log aggregation leaves it out")];
                if !self.is_rolling && losses != stored.losses {
                    plan.containers.push((LocalContainer { end: None, ..container }, Vec::new(), losses));
                }
            } else if !self.is_rolling
                && container.source.task.is_some()
                && container.end.is_some()
                && !stored.has_end
            {
                // Without this entry, an earlier run of the task would pass for its last.
                plan.containers.push((container, Vec::new(), Vec::new()));
            }
            return Ok(());
        }
        let mut missing = Vec::new();
        let identities = self.identities(id, &files, stored);
        for (file, identity) in files.into_iter().zip(identities) {
            let parts = stored.files.get(&identity).map_or(&[][..], Vec::as_slice);
            if let Some(why) = self.reason_to_skip(container, &file) {
                // Rolling uploads may have taken all of it.
                let uploaded = parts
                    .iter()
                    .fold(0, |end, part| if part.offset > end { end } else { part.range().end.max(end) });
                losses.extend((uploaded < file.length).then(|| left_out(Some(file.name), why)));
                continue;
            }
            for range in self.missing_ranges(container, &file, parts)? {
                missing.push(Missing { file: file.clone(), identity, range });
            }
        }
        plan.leaves_output |= !losses.is_empty();
        if losses.len() > MAX_LOSSES {
            losses.truncate(MAX_LOSSES);
            losses.push(left_out(None, "more of its files were left out"));
        }
        if self.is_rolling && container.end.is_none() {
            // A later upload may take those files.
            losses.clear();
        } else {
            losses.extend(self.logs.losses(id));
        }
        let lacks_end = container.end.is_some() && !stored.has_end;
        if !missing.is_empty() || lacks_end || losses != stored.losses || results.is_some() {
            plan.results.extend(results.map(|results| (id, results)));
            plan.containers.push((container, missing, losses));
            plan.takes_any = true;
        }
        Ok(())
    }

    fn reason_to_skip(&self, container: LocalContainer, file: &LocalFile) -> Option<&'static str> {
        if !self.selection.takes_file(&file.name, self.is_rolling, container.end.is_some()) {
            return Some("the application's patterns leave it out");
        }
        // A container may take away its own right to read a file. That must not hold up its other logs.
        let read = self.logs.read(container.source.container, file, 0..0);
        let is_denied = read.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        is_denied.then_some("the container's account may not read it")
    }

    /// Matches each local file with what has been uploaded of it. A program may have copied a log and then truncated
    /// it. The copy then continues the uploaded parts, and the truncated file is a new one.
    fn identities(&self, id: ContainerId, files: &[LocalFile], stored: &Stored) -> Vec<u64> {
        let continues = |file: &LocalFile, identity: u64| {
            let last = stored.files[&identity].iter().max_by_key(|part| part.range().end);
            last.is_some_and(|last| {
                let is_same_log = identity == file.identity
                    || name_before_rolling(&last.name) == name_before_rolling(&file.name);
                let end = last.range().end;
                is_same_log
                    && end <= file.length
                    && sample(self.logs, id, file, end).is_ok_and(|it| it == last.sample)
            })
        };
        let mut unmatched: BTreeSet<u64> = stored.files.keys().copied().collect();
        let own = |file: &LocalFile| {
            let is_continued = unmatched.contains(&file.identity) && continues(file, file.identity);
            (is_continued && unmatched.remove(&file.identity)).then_some(file.identity)
        };
        let matched: Vec<Option<u64>> = files.iter().map(own).collect();
        let choose = |(file, own): (&LocalFile, Option<u64>)| {
            let copied = || unmatched.iter().copied().find(|identity| continues(file, *identity));
            let mut identity = file.identity;
            while stored.files.contains_key(&identity) {
                identity = identity.wrapping_add(1 << 48);
            }
            let identity = own.or_else(copied).unwrap_or(identity);
            unmatched.remove(&identity);
            identity
        };
        files.iter().zip(matched).map(choose).collect()
    }

    fn missing_ranges(
        &self,
        container: LocalContainer,
        file: &LocalFile,
        parts: &[&Part],
    ) -> io::Result<Vec<Range<u64>>> {
        let mut ranges = Vec::new();
        let mut reached = 0;
        for part in parts {
            // An earlier upload has been removed to make room for later ones. Only the last upload replaces it.
            if part.offset > reached && !self.is_rolling {
                ranges.push(reached..part.offset);
            }
            reached = reached.max(part.range().end);
        }
        let is_growing = self.is_rolling && container.end.is_none();
        let end = if is_growing {
            self.end_of_lines(container.source.container, file, reached)?
        } else {
            file.length
        };
        // `yarn logs` lists empty files too.
        if reached < end || (parts.is_empty() && !is_growing) {
            ranges.push(reached..end);
        }
        Ok(ranges)
    }

    /// Where the last whole line after `start` ends. Hadoop prints each upload under its own heading, so none should
    /// end within a line.
    fn end_of_lines(&self, id: ContainerId, file: &LocalFile, start: u64) -> io::Result<u64> {
        let from = file.length.saturating_sub(MAX_LINE_BYTES).max(start);
        let tail = self.logs.read(id, file, from..file.length)?;
        Ok(match tail.iter().rposition(|byte| *byte == b'\n') {
            Some(last) => from + last as u64 + 1,
            None if from > start => file.length,
            None => start,
        })
    }
}

fn left_out(file: Option<String>, why: &str) -> Loss {
    Loss { file, reason: format!("it was not uploaded, because {why}") }
}

/// The value of [`Part::sample`] for a part that ends at `end`.
pub(crate) fn sample(logs: &dyn LocalLogs, id: ContainerId, file: &LocalFile, end: u64) -> io::Result<u32> {
    Ok(crc32fast::hash(&logs.read(id, file, end.saturating_sub(SAMPLE_BYTES)..end)?))
}
