//! Turns the frames from one node into its tasks' folders. Its calls block on the local disk, and use no network.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use job::OutputPattern;
use job::archive::{Omission, Omissions};
use model::calls::{ArchivePosition, ResultFrame};
use model::text::shown;

use super::catalog::Wanted;
use super::folder::Folder;
use super::staging::{self, Problem, Staging, Unpacked};

/// The positions travel in the request's URL.
const MAX_ARCHIVES_PER_REQUEST: usize = 500;
const MAX_LOSSES_NAMED: usize = 200;
const MAX_NOTES: usize = 10;

/// What the transfers of one fetch share.
pub(super) struct Shared {
    pub(super) folder: Mutex<Folder>,
    pub(super) findings: Mutex<Findings>,
}

#[derive(Default)]
pub(super) struct Findings {
    pub(super) losses: Vec<String>,
    pub(super) unnamed_losses: u64,
    pub(super) notes: Vec<String>,
    /// The job's patterns that no result has matched yet.
    pub(super) unmatched: Vec<OutputPattern>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Findings {
    fn note_path(&mut self, path: &[u8]) {
        self.unmatched.retain(|pattern| !pattern.takes(path));
    }

    fn add(&mut self, task: u32, omissions: Omissions, verb: &str) {
        let line = |Omission { path, reason }: &Omission| {
            format!("{} of task {task} {verb}: {}", shown(path), shown(reason))
        };
        self.unnamed_losses = self.unnamed_losses.saturating_add(omissions.more_lost);
        for omission in &omissions.lost {
            self.note_path(omission.path.as_bytes());
            if self.losses.len() < MAX_LOSSES_NAMED {
                self.losses.push(line(omission));
            } else {
                self.unnamed_losses = self.unnamed_losses.saturating_add(1);
            }
        }
        let room = MAX_NOTES.saturating_sub(self.notes.len());
        self.notes.extend(omissions.skipped.iter().take(room).map(line));
    }
}

pub(super) struct Transfer {
    shared: Arc<Shared>,
    /// The archives that have yet to arrive, in the order in which they are asked for.
    pub(super) pending: VecDeque<Wanted>,
    /// How many of them the present request has asked for.
    requested: usize,
    /// The first of them, once some of it has arrived.
    staging: Option<Staging>,
    /// Grows with each checkpoint and each finished archive. Bytes that a broken stream makes it repeat do not count.
    pub(super) progress: u64,
    /// The archives that the source could not read, each with its reason. Another source may have them.
    pub(super) unreadable: Vec<(Wanted, String)>,
    /// The archives that could not be unpacked, each with its reason.
    pub(super) failed: Vec<(Wanted, String)>,
}

impl Transfer {
    /// Leaves out what the folder already has.
    pub(super) fn new(shared: Arc<Shared>, mut archives: Vec<Wanted>) -> Self {
        archives.retain(|wanted| !lock(&shared.folder).has(wanted.task, wanted.container));
        // They lie in this order in the node's uploads.
        archives.sort_by_key(|wanted| wanted.container);
        Self {
            shared,
            pending: archives.into(),
            requested: 0,
            staging: None,
            progress: 0,
            unreadable: Vec::new(),
            failed: Vec::new(),
        }
    }

    /// The positions to ask for next.
    pub(super) fn next_request(&mut self) -> Vec<ArchivePosition> {
        self.staging = None;
        self.requested = self.pending.len().min(MAX_ARCHIVES_PER_REQUEST);
        let folder = lock(&self.shared.folder).chosen();
        let position = |&Wanted { container, .. }: &Wanted| ArchivePosition {
            container,
            offset: folder.as_ref().map_or(0, |folder| staging::resume_offset(folder, container)),
        };
        self.pending.iter().take(self.requested).map(position).collect()
    }

    /// Whether the present request has nothing more to give.
    pub(super) fn is_request_over(&self) -> bool {
        self.requested == 0
    }

    pub(super) fn take(&mut self, frame: ResultFrame) {
        let Some(first) = self.pending.front().filter(|_| self.requested > 0).cloned() else { return };
        let outcome = match frame {
            ResultFrame::Bytes { container, offset, bytes } if container == first.container => {
                self.write(&first, offset, &bytes)
            }
            ResultFrame::Unreadable { container, reason } if container == first.container => {
                self.unreadable.push((first, reason));
                return self.advance();
            }
            // The first archive has been cut short.
            ResultFrame::End { .. } => Err(Problem::Damaged),
            _ if self.staging.is_some() => Err(Problem::Damaged),
            // The archive before it has bytes after its end.
            _ => Ok(()),
        };
        if let Err(problem) = outcome {
            self.fail(first, problem);
        }
    }

    fn write(&mut self, wanted: &Wanted, offset: u64, bytes: &[u8]) -> Result<(), Problem> {
        let Shared { folder, findings } = &*self.shared;
        let staging = match &mut self.staging {
            Some(staging) => staging,
            absent => {
                let root = lock(folder).make().map_err(Problem::Unwritable)?;
                absent.insert(Staging::open(&root, wanted.container, offset)?)
            }
        };
        let saved_offset = staging.saved_offset;
        let Some(Unpacked { on_node, here }) = staging.write(bytes, |path| lock(findings).note_path(path))?
        else {
            self.progress += u64::from(staging.saved_offset > saved_offset);
            return Ok(());
        };
        let is_whole = on_node.lost.is_empty() && here.lost.is_empty();
        lock(folder).place(wanted.task, wanted.container, &staging.path, is_whole)?;
        lock(findings).add(wanted.task, on_node, "was not kept");
        lock(findings).add(wanted.task, here, "cannot be written here");
        self.progress += 1;
        self.advance();
        Ok(())
    }

    fn advance(&mut self) {
        self.staging = None;
        self.pending.pop_front();
        self.requested -= 1;
    }

    /// Gives up the first archive, and the present request, whose stream may have much more of that archive.
    fn fail(&mut self, first: Wanted, problem: Problem) {
        self.advance();
        self.requested = 0;
        let folder = lock(&self.shared.folder).chosen();
        let place = folder.as_ref().map_or("a new folder".to_owned(), |path| shown(&path.to_string_lossy()));
        match problem {
            Problem::Damaged => {
                if let Some(folder) = &folder {
                    staging::discard(folder, first.container);
                }
                self.failed.push((first, "their archive is damaged".to_owned()));
            }
            Problem::Other(error) => self.failed.push((first, format!("cannot write to {place}: {error}"))),
            Problem::Unwritable(error) => {
                let all = [first].into_iter().chain(self.pending.drain(..));
                self.failed.extend(all.map(|wanted| (wanted, format!("cannot write to {place}: {error}"))));
            }
        }
    }
}
