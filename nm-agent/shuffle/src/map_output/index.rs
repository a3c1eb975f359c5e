//! Reads a map's index: three numbers of 8 bytes for each reducer, and then the CRC-32 of all that in 8 more.

use std::io::{self, Read};
use std::ops::{Range, RangeInclusive};

use crate::files::{OpenFile, damaged};
use crate::shared_file::IndexEntry;

const ENTRY_BYTES: usize = 24;
const CHECKSUM_BYTES: u64 = 8;
const MAX_REDUCERS: u64 = 1 << 20;
const ENTRIES_PER_READ: usize = 512;
/// This is enough for 2,730 reducers.
const MAX_KEPT_BYTES: u64 = 64 << 10;
const NO_SUCH_REDUCER: &str = "its index has no such reducer";

/// The entries of these reducers, if the whole index is intact. A small index is read once while it is open.
pub(crate) fn look_up(index: &OpenFile, reducers: &RangeInclusive<u32>) -> io::Result<Vec<IndexEntry>> {
    let length = index.length();
    if length > MAX_KEPT_BYTES {
        return read(index.reader(), length, reducers);
    }
    let all = match index.file.index.get() {
        Some(all) => all,
        None => {
            let last = (length as usize / ENTRY_BYTES).saturating_sub(1);
            let all = read(index.reader(), length, &(0..=last as u32))?;
            index.file.index.get_or_init(|| all)
        }
    };
    let wanted = all.get(*reducers.start() as usize..=*reducers.end() as usize);
    Ok(wanted.ok_or_else(|| damaged(NO_SUCH_REDUCER))?.to_vec())
}

fn read(mut index: impl Read, length: u64, reducers: &RangeInclusive<u32>) -> io::Result<Vec<IndexEntry>> {
    let count = length / ENTRY_BYTES as u64;
    if length % ENTRY_BYTES as u64 != CHECKSUM_BYTES || count > MAX_REDUCERS {
        return Err(damaged("its index has an impossible length"));
    }
    if u64::from(*reducers.end()) >= count {
        return Err(damaged(NO_SUCH_REDUCER));
    }
    let count = count as usize;
    let mut entries = Vec::new();
    let mut checksum = crc32fast::Hasher::new();
    let mut buffer = vec![0; ENTRY_BYTES * count.min(ENTRIES_PER_READ)];
    for first in (0..count).step_by(ENTRIES_PER_READ) {
        let piece = &mut buffer[..ENTRY_BYTES * ENTRIES_PER_READ.min(count - first)];
        index.read_exact(piece)?;
        checksum.update(piece);
        let numbered = (first as u32..).zip(piece.as_chunks::<ENTRY_BYTES>().0);
        for (_, entry) in numbered.filter(|(reducer, _)| reducers.contains(reducer)) {
            let [offset, raw_length, stored_length] =
                [0, 1, 2].map(|field| u64::from_be_bytes(entry.as_chunks::<8>().0[field]));
            entries.push(IndexEntry { offset, raw_length, stored_length });
        }
    }
    let mut stored = [0; CHECKSUM_BYTES as usize];
    index.read_exact(&mut stored)?;
    if u64::from_be_bytes(stored) != u64::from(checksum.finalize()) {
        return Err(damaged("its index has the wrong checksum"));
    }
    Ok(entries)
}

/// The one run of bytes that holds these partitions. Tez leaves the offset of an empty one unspecified.
pub(crate) fn run_of(entries: &[IndexEntry]) -> io::Result<Range<u64>> {
    let mut filled = entries.iter().filter(|entry| entry.stored_length > 0).peekable();
    let start = filled.peek().map_or(0, |entry| entry.offset);
    let end = filled
        .try_fold(start, |end, entry| end.checked_add(entry.stored_length).filter(|_| entry.offset == end));
    Ok(start..end.ok_or_else(|| damaged("the partitions in its index do not follow each other"))?)
}
