//! Reads one container's log folder, in visits.
//!
//! A visit lists the folder, reads the files that are known from earlier visits as far as they went at that time,
//! and then reads the new ones. So the rest of a log that was rolled comes before its successor.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use model::calls::{LogFrame, LogSource, RunResults, STANDARD_STREAMS, name_before_rolling};
use model::records::{Completion, ExitStatus};

use super::files::{self, Listing, LogFileInfo, MAX_FILES};
use super::followed::{Chunk, FollowedFile};
use super::index::DiscardedStream;

pub(super) struct ContainerReader {
    source: LogSource,
    /// The container's log folder, once it has been found.
    folder: Option<PathBuf>,
    /// For each file that the client already has part of, by identity, the offset at which to start.
    resume: BTreeMap<u64, u64>,
    files: Vec<FollowedFile>,
    visit: Option<Visit>,
    /// The labels of files that were truncated, by identity. Their new content keeps the label.
    truncated: BTreeMap<u64, String>,
    /// For each standard stream, how many bytes have been sent from it and from the parts that were rolled off it. It is
    /// `None` if the client has had some over an earlier connection.
    sent_bytes: Option<[u64; 2]>,
    /// For each standard stream that the container removed, renamed or truncated, how many bytes it had been given.
    discarded_bytes: [Option<u64>; 2],
    pub(super) results: Option<RunResults>,
    pub(super) end: Option<Completion>,
}

struct Visit {
    entries: Vec<LogFileInfo>,
    /// The file that is being read.
    next: usize,
    has_added_new_files: bool,
}

impl ContainerReader {
    pub(super) fn new(source: LogSource, resume: BTreeMap<u64, u64>) -> Self {
        Self {
            source,
            folder: None,
            sent_bytes: resume.is_empty().then_some([0; 2]),
            resume,
            files: Vec::new(),
            visit: None,
            truncated: BTreeMap::new(),
            discarded_bytes: [None; 2],
            results: None,
            end: None,
        }
    }

    pub(super) fn note_discarded(&mut self, stream: DiscardedStream) {
        if let Some(index) = standard_stream(&stream.name) {
            self.discarded_bytes[index] = Some(stream.written_bytes);
        }
    }

    /// The frames that tell the client how much of each standard stream was gone before this reader came to it.
    fn unsent_output(&self) -> impl Iterator<Item = LogFrame> {
        STANDARD_STREAMS.into_iter().enumerate().filter_map(|(index, name)| {
            let missing = self.discarded_bytes[index]?.saturating_sub(self.sent_bytes?[index]);
            let reason = || format!("{missing} bytes of it were removed or truncated before they were read");
            (missing > 0).then(|| self.lost(Some(name), reason()))
        })
    }

    /// What a reader that began now would be told of output that is gone. It is for a reader that takes no steps.
    pub(super) fn known_losses(&mut self, places: &[PathBuf]) -> Vec<LogFrame> {
        let listing = self.list(places);
        // The caller meets any other error itself.
        if listing.as_ref().map_or_else(|error| error.kind() != ErrorKind::NotFound, |it| it.is_partial) {
            return Vec::new();
        }
        let mut losses = self.losses(&listing);
        let mut present = [0; 2];
        for entry in self.new_files(&listing.unwrap_or_default().entries) {
            if let Some(index) = standard_stream(&entry.name.to_string_lossy()) {
                present[index] += entry.length;
            }
        }
        self.sent_bytes = Some(present);
        losses.extend(self.unsent_output());
        losses
    }

    /// Takes one step of a visit, and returns whether the visit goes on. `places` are the application's folders.
    /// `is_last_round` says that the stream ends after this visit.
    pub(super) fn step(
        &mut self,
        places: &[PathBuf],
        is_last_round: bool,
        frames: &mut Vec<LogFrame>,
    ) -> bool {
        let is_last = is_last_round || self.end.is_some();
        let mut visit = self.visit.take().unwrap_or_else(|| self.begin_visit(places, is_last, frames));
        if visit.next < self.files.len() {
            self.read_file(&mut visit, frames);
        } else if !visit.has_added_new_files {
            self.add_new_files(&visit.entries, is_last);
            visit.has_added_new_files = true;
        } else {
            self.files.retain(|file| !file.is_gone());
            if let Some(end) = &self.end {
                frames.extend(self.unsent_output());
                frames.extend(
                    self.results.take().map(|results| LogFrame::Results { source: self.source, results }),
                );
                frames.push(self.ended(end));
            }
            return false;
        }
        self.visit = Some(visit);
        true
    }

    fn ended(&self, end: &Completion) -> LogFrame {
        let diagnostics = end.diagnostics.to_string();
        LogFrame::Ended { source: self.source, exit: end.exit, diagnostics, cost: end.cost }
    }

    fn lost(&self, file: Option<&str>, reason: String) -> LogFrame {
        LogFrame::Lost { source: Some(self.source), file: file.map(str::to_owned), reason }
    }

    fn begin_visit(&mut self, places: &[PathBuf], is_last: bool, frames: &mut Vec<LogFrame>) -> Visit {
        let listing = self.list(places);
        if is_last {
            frames.extend(self.losses(&listing));
        }
        let entries = listing.unwrap_or_default().entries;
        if !self.files.is_empty() {
            let listed: HashMap<u64, &LogFileInfo> =
                entries.iter().map(|entry| (entry.identity, entry)).collect();
            for file in &mut self.files {
                file.update(listed.get(&file.entry.identity).copied());
            }
        }
        Visit { entries, next: 0, has_added_new_files: false }
    }

    fn list(&mut self, places: &[PathBuf]) -> io::Result<Listing> {
        if let Some(folder) = &self.folder {
            return files::list(folder);
        }
        let mut failure = io::Error::from(ErrorKind::NotFound);
        for place in places {
            let folder = place.join(self.source.container.to_string());
            match files::list(&folder) {
                Ok(listing) => {
                    self.folder = Some(folder);
                    return Ok(listing);
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// The frames that tell the client which output the last visit cannot deliver.
    fn losses(&self, listing: &io::Result<Listing>) -> Vec<LogFrame> {
        // A container that never started has no files, and may have no folder.
        let run = self.end.as_ref().filter(|end| end.cost.is_some());
        let listing = match listing {
            Ok(listing) => listing,
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return vec![self.lost(None, format!("its log folder cannot be read: {error}"))];
            }
            Err(_) if run.is_none() && self.folder.is_none() => return Vec::new(),
            Err(_) => {
                return vec![self.lost(None, "its log folder was removed, and not by the agent".to_owned())];
            }
        };
        let mut losses = Vec::new();
        if listing.is_partial {
            losses.push(self.lost(None, format!("its log folder has more than {MAX_FILES} files")));
        }
        if let Some(end) = run.filter(|end| end.exit == ExitStatus::DISKS_FAILED) {
            losses.push(self.lost(None, end.diagnostics.to_string()));
        }
        for (index, stream) in STANDARD_STREAMS.into_iter().enumerate().filter(|_| run.is_some()) {
            if self.discarded_bytes[index].is_some() && self.sent_bytes.is_some() {
                // The end of the visit says how much is missing.
                continue;
            }
            let is_listed =
                listing.entries.iter().any(|entry| entry.name.as_bytes().starts_with(stream.as_bytes()));
            if !is_listed && !self.files.iter().any(|file| file.label == stream) {
                losses.push(self.lost(Some(stream), "it was removed, and not by the agent".to_owned()));
            }
        }
        losses
    }

    fn read_file(&mut self, visit: &mut Visit, frames: &mut Vec<LogFrame>) {
        let folder = self.folder.clone().unwrap_or_default();
        let file = &mut self.files[visit.next];
        let label = file.label.clone();
        let identity = file.entry.identity;
        match file.next_chunk(&folder) {
            Ok(Chunk::Bytes { offset, bytes }) => {
                if let Some(sent) = &mut self.sent_bytes
                    && let Some(index) = standard_stream(&label)
                {
                    sent[index] += bytes.len() as u64;
                }
                let bytes = bytes.into();
                frames.push(LogFrame::Part { source: self.source, file: label, identity, offset, bytes });
            }
            Ok(Chunk::End) => visit.next += 1,
            Ok(Chunk::Truncated { has_lost_bytes }) => {
                visit.entries = self.list(&[]).unwrap_or_default().entries;
                let file = &self.files[visit.next];
                let mut new_files = self.new_files(&visit.entries).into_iter();
                let copy = new_files.find(|entry| file.is_copied_to(entry, &folder)).cloned();
                let copy_identity = copy.as_ref().map(|copy| copy.identity);
                frames.push(LogFrame::Truncated { source: self.source, identity, copy: copy_identity });
                if has_lost_bytes && copy.is_none() {
                    frames
                        .push(self.lost(Some(&label), "it was truncated while it was being read".to_owned()));
                }
                // What the truncated file holds now counts as a new file, under the same label.
                if standard_stream(&label).is_some() && self.truncated.len() < MAX_FILES {
                    self.truncated.insert(identity, label);
                }
                match copy {
                    Some(copy) => self.files[visit.next].move_to(copy),
                    None => _ = self.files.remove(visit.next),
                }
            }
            Err(error) => {
                frames.push(self.lost(Some(&label), error.to_string()));
                visit.next += 1;
            }
        }
    }

    /// The files that have content and are not followed yet.
    fn new_files<'a>(&self, entries: &'a [LogFileInfo]) -> Vec<&'a LogFileInfo> {
        let known: HashSet<u64> = self.files.iter().map(|file| file.entry.identity).collect();
        let new = entries.iter().filter(|entry| entry.length > 0 && !known.contains(&entry.identity));
        files::in_reading_order(new.collect())
    }

    fn add_new_files(&mut self, entries: &[LogFileInfo], is_last: bool) {
        let mut new_files = self.new_files(entries);
        if let Some(folder) = self.folder.as_ref().filter(|_| !is_last) {
            // A copy of a followed file is not read yet, because its original is probably about to be truncated.
            new_files.retain(|entry| !self.files.iter().any(|file| file.is_copied_to(entry, folder)));
        }
        for entry in new_files {
            let offset = self.resume.remove(&entry.identity).filter(|offset| *offset < entry.length);
            let mut file = FollowedFile::new(entry.clone(), offset.unwrap_or(0));
            if let Some(label) = self.truncated.remove(&entry.identity) {
                file.label = label;
            }
            self.files.push(file);
        }
    }
}

/// The index in [`STANDARD_STREAMS`] of the stream that a file is, or was rolled off.
fn standard_stream(name: &str) -> Option<usize> {
    let log = name_before_rolling(name);
    STANDARD_STREAMS.iter().position(|stream| *stream == log)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use model::records::ContainerId;
    use tempfile::TempDir;

    use super::*;

    /// Returns an application's folder, the path of a log in it, and a reader that has not looked yet.
    fn log_with(text: &str) -> (TempDir, PathBuf, ContainerReader) {
        let application = TempDir::new().unwrap();
        let container: ContainerId = "container_1_0001_01_000002".parse().unwrap();
        let log = application.path().join(container.to_string()).join("app.log");
        fs::create_dir(log.parent().unwrap()).unwrap();
        fs::write(&log, text).unwrap();
        let source = LogSource { container, task: None, is_master: false };
        (application, log, ContainerReader::new(source, BTreeMap::new()))
    }

    fn finish_visit(reader: &mut ContainerReader, application: &TempDir) -> Vec<LogFrame> {
        let mut frames = Vec::new();
        while reader.step(&[application.path().to_owned()], false, &mut frames) {}
        frames
    }

    #[test]
    fn a_new_file_of_the_old_name_is_read_even_if_it_starts_alike() {
        let (application, log, mut reader) = log_with("header\n");
        finish_visit(&mut reader, &application);
        fs::rename(&log, application.path().join("archived")).unwrap();
        fs::write(&log, "header\nsecond\n").unwrap();
        let frames = finish_visit(&mut reader, &application);
        assert!(
            matches!(&frames[..], [LogFrame::Part { bytes, .. }] if bytes == "header\nsecond\n"),
            "{frames:?}"
        );
    }

    #[test]
    fn bytes_that_were_listed_and_then_truncated_are_reported() {
        let (application, log, mut reader) = log_with("first\n");
        assert!(reader.step(&[application.path().to_owned()], false, &mut Vec::new()));
        fs::write(&log, "").unwrap();
        let frames = finish_visit(&mut reader, &application);
        assert!(matches!(&frames[..], [LogFrame::Truncated { .. }, LogFrame::Lost { .. }]), "{frames:?}");
    }
}
