//! The stored form of log entries and snapshots, and the fence between epochs.
//!
//! The first byte of every entry and snapshot is its format. The cluster's format is that in which its latest epoch
//! began, so a leader raises it by beginning an epoch in a later one.

use bytes::Bytes;
use schema::{Format, NeedsFormat};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{ClusterState, Decision, Position};

const PART_BYTES: usize = 4 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum LogEntry {
    /// A leader starts an epoch. Batches of earlier epochs are ignored from here on.
    Begin { epoch: u64 },
    /// A piece of an encoded `Vec<Decision>`, most often all of it. It is accepted only if the state is
    /// exactly at `after`, and the decisions apply with the last piece.
    Batch { after: Position, part: Bytes, is_last: bool },
}

impl LogEntry {
    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        decode("a log entry", bytes)
    }

    pub fn encode(&self, format: Format) -> Vec<u8> {
        schema::encode(format, &(format, self)).expect("every format has these variants")
    }

    pub fn begin(format: Format, epoch: u64) -> Vec<u8> {
        Self::Begin { epoch }.encode(format)
    }

    /// Encodes the batch that follows `position` as one or more entries, and moves `position` past them.
    pub fn batch(
        format: Format,
        position: &mut Position,
        decisions: &[Decision],
    ) -> Result<Vec<Vec<u8>>, NeedsFormat> {
        let mut rest = Bytes::from(schema::encode(format, &by_application(decisions))?);
        let mut entries = Vec::new();
        while !rest.is_empty() {
            let part = rest.split_to(rest.len().min(PART_BYTES));
            let mut entry = Self::Batch { after: *position, part, is_last: rest.is_empty() }.encode(format);
            // The log's cache counts an entry's length, so spare capacity would escape its bound.
            entry.shrink_to_fit();
            entries.push(entry);
            position.entries += 1;
        }
        Ok(entries)
    }
}

/// Groups the decisions by application, and keeps each application's own in order. Most of the time for applying
/// a batch goes into fetching records from memory, and this way every RM fetches each record once.
fn by_application(decisions: &[Decision]) -> Vec<&Decision> {
    let mut ordered = Vec::from_iter(decisions);
    for run in ordered.split_mut(|decision| decision.application().is_none()) {
        run.sort_by_cached_key(|decision| decision.application());
    }
    ordered
}

/// The format of an entry or a snapshot.
pub fn format_of(bytes: &[u8]) -> Format {
    bytes.first().map_or(Format::FIRST, |number| Format(*number))
}

fn decode<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T, String> {
    let format = format_of(bytes);
    if format > Format::NEWEST {
        return Err(format!(
            "{what} has format {format}, and this release reads formats up to {}; run a newer release",
            Format::NEWEST
        ));
    }
    let body = bytes.get(1..).ok_or_else(|| format!("{what} is empty"))?;
    schema::decode(format, body).map_err(|cause| format!("{what} is damaged: {cause}"))
}

/// A decoded entry that is to be applied. Decoding is a separate step, so that readers wait only while it is applied.
pub enum AcceptedEntry {
    Begin(u64, Format),
    Part(Bytes),
    Batch(Vec<Decision>),
}

impl ClusterState {
    /// Decodes an entry. Returns `None` if it is of another epoch or out of sequence, and must be ignored.
    pub fn check_entry(&self, entry: &[u8]) -> Result<Option<AcceptedEntry>, String> {
        let is_next = |after| after == self.position;
        let format = format_of(entry);
        Ok(match LogEntry::decode(entry)? {
            LogEntry::Begin { epoch } if epoch > self.position.epoch => {
                Some(AcceptedEntry::Begin(epoch, format))
            }
            LogEntry::Batch { after, part, is_last: false } if is_next(after) => {
                Some(AcceptedEntry::Part(part))
            }
            LogEntry::Batch { after, part, .. } if is_next(after) => {
                let decisions = if self.parts.is_empty() {
                    schema::decode(format, &part)
                } else {
                    schema::decode(format, &Vec::from_iter(self.parts.iter().cloned().chain([part])).concat())
                };
                Some(AcceptedEntry::Batch(
                    decisions.map_err(|cause| format!("a log entry is damaged: {cause}"))?,
                ))
            }
            LogEntry::Begin { .. } | LogEntry::Batch { .. } => None,
        })
    }

    /// Applies an entry that [`check_entry`](Self::check_entry) has just accepted. A batch applies whole, with its
    /// last entry. `observer` sees each decision just before it is applied.
    pub fn apply_entry(&mut self, entry: AcceptedEntry, observer: &mut impl FnMut(&Self, &Decision)) {
        self.position.entries += 1;
        match entry {
            AcceptedEntry::Begin(epoch, format) => {
                self.position = Position { epoch, entries: 0 };
                self.format = self.format.max(format);
                self.parts = Vec::new();
            }
            AcceptedEntry::Part(part) => self.parts.push(part),
            AcceptedEntry::Batch(decisions) => {
                self.parts.clear();
                for decision in decisions {
                    observer(self, &decision);
                    self.apply(decision);
                }
            }
        }
    }

    /// Checks and applies an entry with no observer. Returns whether the entry was accepted.
    pub fn accept(&mut self, entry: &[u8]) -> Result<bool, String> {
        let Some(accepted) = self.check_entry(entry)? else { return Ok(false) };
        self.apply_entry(accepted, &mut |_, _| {});
        Ok(true)
    }

    pub fn to_snapshot(&self) -> Vec<u8> {
        schema::encode(self.format, &(self.format, self)).expect("the state came from entries of its format")
    }

    pub fn from_snapshot(bytes: &[u8]) -> Result<Self, String> {
        Ok(Self { format: format_of(bytes), ..decode("the snapshot", bytes)? })
    }
}

#[cfg(test)]
mod tests {
    use model::records::ApplicationId;

    use super::*;
    use crate::records::AttemptChange;

    fn begin(epoch: u64) -> Vec<u8> {
        LogEntry::begin(Format::FIRST, epoch)
    }

    fn batch(epoch: u64, entries: u64) -> Vec<u8> {
        LogEntry::batch(Format::FIRST, &mut Position { epoch, entries }, &[]).unwrap().remove(0)
    }

    #[test]
    fn batches_of_another_epoch_or_out_of_sequence_are_ignored() {
        let mut state = ClusterState::default();
        for (index, (entry, accepted)) in [
            (begin(1), true),
            (batch(1, 0), true),
            (batch(1, 0), false),
            (batch(1, 2), false),
            (begin(1), false),
            (begin(2), true),
            (batch(1, 0), false),
            (batch(2, 0), true),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(state.accept(&entry), Ok(accepted), "entry {index}");
        }
    }

    #[test]
    fn a_batch_of_several_entries_applies_whole_or_not_at_all() {
        let id = ApplicationId::new(1, 1).attempt(1);
        let text = AttemptChange::Diagnosed("x".repeat(PART_BYTES).into());
        let entries = LogEntry::batch(
            Format::FIRST,
            &mut Position::default(),
            &[Decision::AttemptCreated(id, 1), Decision::Attempt(id, text)],
        )
        .unwrap();
        let mut state = ClusterState::default();
        assert_eq!((entries.len(), state.accept(&entries[0]), state.attempts.len()), (2, Ok(true), 0));

        let mut restored = ClusterState::from_snapshot(&state.to_snapshot()).unwrap();
        assert_eq!(restored.accept(&entries[1]), Ok(true));
        assert_eq!(restored.attempts[&id].diagnostics.len(), PART_BYTES);

        assert_eq!(
            [begin(1), entries[1].clone(), batch(1, 0)].map(|entry| state.accept(&entry).unwrap()),
            [true, false, true]
        );
        assert!(state.attempts.is_empty());
    }

    #[test]
    fn an_applications_decisions_come_together_but_never_pass_another_kind() {
        let [one, two] = [1, 2].map(|number| ApplicationId::new(1, number).attempt(1));
        let progress = |id, share| Decision::Attempt(id, AttemptChange::Progressed(share));
        let decisions = [
            progress(two, 0.2),
            progress(one, 0.5),
            progress(two, 0.1),
            Decision::AttemptForgotten(two),
            progress(one, 0.6),
        ];
        assert_eq!(by_application(&decisions), [1, 0, 2, 3, 4].map(|index| &decisions[index]));
    }

    #[test]
    fn a_newer_format_is_named() {
        let newer = Format::NEWEST.0 + 1;
        let error = ClusterState::from_snapshot(&[newer, 0]).unwrap_err();
        assert!(error.contains(&format!("format {newer}")) && error.contains("newer release"), "{error}");
    }

    #[test]
    fn only_an_accepted_epoch_raises_the_format_and_nothing_lowers_it() {
        let mut state = ClusterState::default();
        for (format, epoch, expected) in [(1, 1, 1), (2, 1, 1), (2, 2, 2), (1, 3, 2)] {
            state.accept(&LogEntry::begin(Format(format), epoch)).unwrap();
            assert_eq!(ClusterState::from_snapshot(&state.to_snapshot()).unwrap().format, Format(expected));
        }
    }
}
