//! Long lists, a page at a time.

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub const PAGE_ROWS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Paging {
    /// The page number, counted from 1.
    number: usize,
    last: usize,
    start: usize,
    end: usize,
    pub total: usize,
}

impl Paging {
    /// If the wanted page does not exist, chooses the nearest page that does.
    pub fn new(wanted: usize, rows: usize, total: usize) -> Self {
        let rows = rows.max(1);
        let last = total.div_ceil(rows).max(1);
        let number = wanted.clamp(1, last);
        Self { number, last, start: (number - 1) * rows, end: total.min(number * rows), total }
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }
}
