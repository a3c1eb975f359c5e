//! Reads the results of a job's tasks from a node's uploads.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use anyhow::Result;
use model::calls::{ArchivePosition, ResultFrame, RunResults, TaskRun};
use model::records::ContainerId;

use crate::index::StoredResults;
use crate::reading::{ContainerLogs, MAX_FRAME_BYTES, MAX_SKIPPED_BYTES, NodeLogs};

/// Bytes of an archive that are to be sent.
struct Wanted {
    container: ContainerId,
    tfile: usize,
    /// Where the archive starts in the TFile.
    start: u64,
    /// Where the bytes are in the TFile.
    range: Range<u64>,
}

impl ContainerLogs {
    pub(crate) fn run_results(&self) -> Option<RunResults> {
        self.results.as_ref().map(|(_, stored)| stored.results.clone())
    }
}

impl NodeLogs<'_> {
    pub fn task_runs(&self) -> impl Iterator<Item = TaskRun> {
        self.containers.values().filter_map(|container| {
            let unfinished = || RunResults::Lost { reason: "its node has not uploaded them".to_owned() };
            Some(TaskRun {
                task: container.source.task?,
                container: container.source.container,
                exit: container.end.map(|end| end.exit),
                is_running: false,
                results: container.run_results().or_else(|| container.end.is_none().then(unfinished)),
            })
        })
    }

    /// Sends the archives in the frames in which their node would send them. The caller adds the stream's last frame.
    pub fn stream_archives(
        &self,
        positions: &[ArchivePosition],
        mut send: impl FnMut(ResultFrame) -> io::Result<()>,
    ) -> Result<()> {
        // Archives that lie close together are read with one call.
        let mut group: VecDeque<Wanted> = VecDeque::new();
        for position in positions {
            let wanted = self.locate(*position);
            let is_near = group.back().zip(wanted.as_ref()).is_some_and(|(last, next)| {
                let gap = next.range.start.checked_sub(last.range.end);
                last.tfile == next.tfile && gap.is_some_and(|gap| gap <= MAX_SKIPPED_BYTES)
            });
            if !is_near {
                self.send_group(std::mem::take(&mut group), &mut send)?;
            }
            match wanted {
                Some(wanted) => group.push_back(wanted),
                None => send(ResultFrame::Unreadable {
                    container: position.container,
                    reason: "they are not in the aggregated logs".to_owned(),
                })?,
            }
        }
        self.send_group(group, &mut send)
    }

    fn locate(&self, ArchivePosition { container, offset }: ArchivePosition) -> Option<Wanted> {
        let (tfile, StoredResults { results, position }) =
            self.containers.get(&container)?.results.as_ref()?;
        let RunResults::Kept { length } = results else { return None };
        let wanted = || Wanted {
            container,
            tfile: *tfile,
            start: *position,
            range: position + offset..position + length,
        };
        (offset < *length).then(wanted)
    }

    fn send_group(
        &self,
        mut group: VecDeque<Wanted>,
        send: &mut impl FnMut(ResultFrame) -> io::Result<()>,
    ) -> Result<()> {
        let Some((first, last)) = group.front().zip(group.back()) else { return Ok(()) };
        let (tfile, range) = (first.tfile, first.range.start..last.range.end);
        let mut position = range.start;
        self.read_stored(tfile, range, |bytes| {
            let arrived = position..position + bytes.len() as u64;
            position = arrived.end;
            while let Some(wanted) = group.front_mut().filter(|wanted| wanted.range.start < arrived.end) {
                let Range { start, end } = wanted.range;
                let end = end.min(arrived.end).min(start + MAX_FRAME_BYTES as u64);
                let piece = bytes[(start - arrived.start) as usize..(end - arrived.start) as usize].to_vec();
                let offset = start - wanted.start;
                send(ResultFrame::Bytes { container: wanted.container, offset, bytes: piece.into() })?;
                wanted.range.start = end;
                if wanted.range.is_empty() {
                    group.pop_front();
                }
            }
            Ok(())
        })
    }
}
