//! An open file, and what one request has learnt about it that the next can use.

use std::fs::File;
use std::ops::Range;
use std::sync::OnceLock;

use crate::cache::Mapping;

pub(crate) struct SharedFile {
    pub(crate) handle: File,
    /// Its length when it was opened.
    pub(crate) length: u64,
    /// All its entries, if it is a small index of a map that has passed its checks.
    pub(crate) index: OnceLock<Vec<IndexEntry>>,
    mapping: OnceLock<Option<Mapping>>,
}

/// Where one reducer's partition is in a map's data file.
#[derive(Clone, Copy)]
pub(crate) struct IndexEntry {
    pub(crate) offset: u64,
    pub(crate) raw_length: u64,
    pub(crate) stored_length: u64,
}

impl SharedFile {
    pub(crate) fn new(handle: File, length: u64) -> Self {
        Self { handle, length, index: OnceLock::new(), mapping: OnceLock::new() }
    }

    /// Whether sending these bytes would not wait for the disk.
    pub(crate) fn is_cached(&self, range: Range<u64>) -> bool {
        let mapping = || self.mapping.get_or_init(|| Mapping::of(&self.handle, self.length)).as_ref();
        range.is_empty() || mapping().is_some_and(|mapping| mapping.is_cached(range))
    }
}
