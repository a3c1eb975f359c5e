//! Reads an application's logs as a stream of frames, a bounded batch at a time.
//!
//! It works in rounds. A round reads the indexes and then visits each container, sending its files as far as they
//! went when it came to them. So a container that never stops writing cannot keep the others waiting.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use model::calls::{LogFrame, LogPosition, LogSource};
use model::records::{Completion, ContainerId};
use serde::Deserialize;

use super::container::ContainerReader;
use super::index::{IndexLine, IndexReader};
use super::store::Removal;

const BATCH_BYTES: usize = 256 << 10;
const BATCH_FRAMES: usize = 256;

#[derive(Clone, Copy, Debug, Deserialize, utoipa::IntoParams)]
pub(crate) struct Selection {
    /// Only this container.
    #[param(value_type = Option<String>)]
    pub(crate) container: Option<ContainerId>,
    /// Leaves out the application master.
    #[serde(default)]
    pub(crate) tasks_only: bool,
    /// Stays open for new output and new containers.
    #[serde(default)]
    pub(crate) follow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Progress {
    /// The round goes on.
    More,
    /// The round is over. Output can appear without notice only while containers run.
    Waiting {
        containers_run: bool,
    },
    Done,
}

pub(crate) struct Follower {
    indexes: Vec<IndexReader>,
    selection: Selection,
    /// Where to start in files that the client has had part of.
    pub(crate) resume: Vec<LogPosition>,
    /// Set if the agent has removed some or all of the logs.
    pub(crate) removal: Option<Removal>,
    /// The containers whose end has not been sent. One that is not selected has no reader.
    open: BTreeMap<ContainerId, Option<ContainerReader>>,
    /// The containers that this round has yet to visit. The next one is last.
    round: Vec<ContainerId>,
    has_caught_up: bool,
    /// Nothing more will come after this round.
    is_over: bool,
}

impl Follower {
    /// `folders` are all those in which the application may have logs.
    pub(crate) fn new(folders: Vec<PathBuf>, selection: Selection) -> Self {
        Self {
            indexes: folders.into_iter().map(IndexReader::new).collect(),
            selection,
            resume: Vec::new(),
            removal: None,
            open: BTreeMap::new(),
            round: Vec::new(),
            has_caught_up: false,
            is_over: !selection.follow,
        }
    }

    /// Also reads those of these folders that it does not read yet.
    pub(crate) fn add_folders(&mut self, mut folders: Vec<PathBuf>) {
        folders.retain(|folder| self.indexes.iter().all(|index| index.folder != *folder));
        self.indexes.extend(folders.into_iter().map(IndexReader::new));
    }

    pub(crate) fn folders(&self) -> Vec<PathBuf> {
        self.indexes.iter().map(|index| index.folder.clone()).collect()
    }

    /// `has_ended` says whether the application has ended, which matters only if it has no index here. Unless
    /// `is_full`, a new round visits only the containers that have ended.
    pub(crate) fn next_batch(&mut self, has_ended: bool, is_full: bool) -> (Vec<LogFrame>, Progress) {
        if self.round.is_empty() {
            self.begin_round(has_ended, is_full);
        }
        let found = self.indexes.iter().filter(|index| index.is_found);
        let places: Vec<PathBuf> = found.map(|index| index.folder.clone()).collect();
        let mut frames = Vec::new();
        let mut bytes = 0;
        while let Some(&id) = self.round.last() {
            if bytes >= BATCH_BYTES || frames.len() >= BATCH_FRAMES {
                return (frames, Progress::More);
            }
            let before = frames.len();
            self.step(id, &places, &mut frames);
            bytes += frames[before..].iter().map(content_bytes).sum::<usize>();
        }
        if self.is_over {
            frames.extend(self.loss().map(|reason| LogFrame::Lost { source: None, file: None, reason }));
        }
        if !std::mem::replace(&mut self.has_caught_up, true) {
            frames.push(LogFrame::CaughtUp);
        }
        if self.is_over {
            frames.push(LogFrame::Complete(()));
            return (frames, Progress::Done);
        }
        (frames, Progress::Waiting { containers_run: self.open.values().any(Option::is_some) })
    }

    fn begin_round(&mut self, has_ended: bool, is_full: bool) {
        self.read_indexes();
        // There is no index until the first container comes.
        let has_no_index = self.indexes.iter().all(|index| index.error.is_some());
        self.is_over |= has_no_index && (has_ended || self.removal.is_some());
        let is_full = is_full || self.is_over || !self.has_caught_up;
        let is_due = |reader: &ContainerReader| is_full || reader.end.is_some();
        let due = self.open.iter().rev().filter(|(_, reader)| reader.as_ref().is_some_and(is_due));
        self.round = due.map(|(id, _)| *id).collect();
    }

    fn step(&mut self, id: ContainerId, places: &[PathBuf], frames: &mut Vec<LogFrame>) {
        if let Some(Some(reader)) = self.open.get_mut(&id) {
            let before = frames.len();
            let has_more = reader.step(places, self.is_over, frames);
            let is_lost = frames[before..].iter().any(|frame| matches!(frame, LogFrame::Lost { .. }));
            // If the agent is removing the files just now, one frame at the end of the stream says so for all
            // containers.
            let is_being_removed = is_lost && self.removal.is_some();
            if is_being_removed {
                frames.truncate(before);
            } else if has_more {
                return;
            }
            if is_being_removed || reader.end.is_some() {
                self.open.remove(&id);
            }
        }
        self.round.pop();
    }

    fn read_indexes(&mut self) {
        // A container's two lines can be in different indexes. So if an end comes without its first line, the indexes
        // are read once more. The same goes for the end of the application.
        let mut unmatched: Vec<Completion> = Vec::new();
        loop {
            let was_over = self.is_over;
            let mut lines = Vec::new();
            for index in &mut self.indexes {
                index.read_into(&mut lines);
            }
            let mut ends = Vec::new();
            for line in lines {
                match line {
                    IndexLine::Accepted(source) => self.accept(source),
                    IndexLine::Ended(end) => ends.push(end),
                    IndexLine::Closed => self.is_over = true,
                    IndexLine::Results(kept) => {
                        if let Some(Some(reader)) = self.open.get_mut(&kept.container) {
                            reader.results = Some(kept.results);
                        }
                    }
                    IndexLine::Discarded(stream) => {
                        if let Some(Some(reader)) = self.open.get_mut(&stream.container) {
                            reader.note_discarded(stream);
                        }
                    }
                }
            }
            for end in std::mem::take(&mut unmatched) {
                // The container's first line is still missing, so a full disk has lost it.
                self.accept(LogSource { container: end.id, task: None, is_master: false });
                ends.push(end);
            }
            for end in ends {
                self.is_over |= self.selection.container == Some(end.id);
                match self.open.get_mut(&end.id) {
                    Some(Some(reader)) => reader.end = Some(end),
                    Some(None) => _ = self.open.remove(&end.id),
                    None => unmatched.push(end),
                }
            }
            if unmatched.is_empty() && self.is_over == was_over {
                return;
            }
        }
    }

    fn accept(&mut self, source: LogSource) {
        let Selection { container, tasks_only, .. } = self.selection;
        let is_selected =
            container.is_none_or(|id| id == source.container) && !(tasks_only && source.is_master);
        let positions = self.resume.iter().filter(|position| position.container == source.container);
        let resume = positions.map(|position| (position.identity, position.offset)).collect();
        self.open
            .entry(source.container)
            .or_insert_with(|| is_selected.then(|| ContainerReader::new(source, resume)));
    }

    /// Why containers may be missing from the stream altogether.
    fn loss(&self) -> Option<String> {
        if let Some(removal) = &self.removal {
            return Some(removal.to_string());
        }
        let is_found = self.indexes.iter().any(|index| index.is_found);
        for index in self.indexes.iter().filter(|index| index.is_found == is_found) {
            let Some(error) = &index.error else { continue };
            if is_found || error.kind() != ErrorKind::NotFound {
                return Some(format!("the logs in {} cannot be read: {error}", index.folder.display()));
            }
        }
        (!is_found).then(|| "the application's logs are in none of the node's log folders".to_owned())
    }
}

fn content_bytes(frame: &LogFrame) -> usize {
    match frame {
        LogFrame::Part { bytes, .. } => bytes.len(),
        LogFrame::Ended { diagnostics, .. } => diagnostics.len(),
        _ => 0,
    }
}
