//! Finds a CSV file's delimiter, and splits the file into rows.

use std::collections::BTreeMap;
use std::io::Read;

use csv::{ReaderBuilder, StringRecord};

use super::Fault;
use super::decimals::has_decimal_comma;

/// How many rows are examined to find the delimiter and the header.
const SAMPLE_ROWS: usize = 1000;
/// If two fit equally well, the later wins. Values often have commas, and seldom have tabs.
const DELIMITERS: [u8; 3] = *b",;\t";
/// The `csv` crate lets the end of the file close a quote. This row is added to the text, and a quote that is still open
/// swallows it.
const LAST_ROW: &str = "\0";

/// A row that has at least one value.
pub(super) struct Row {
    pub(super) line: usize,
    pub(super) follows_empty_row: bool,
    pub(super) cells: StringRecord,
}

impl Row {
    /// The cells that are not blank, without the spaces around them.
    pub(super) fn values(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(str::trim).filter(|cell| !cell.is_empty())
    }

    pub(super) fn value(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or_default().trim()
    }

    pub(super) fn width(&self) -> usize {
        self.values().count()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Csv<'a> {
    text: &'a str,
    pub(super) delimiter: u8,
    /// The file's first line names the delimiter, as in Excel's `sep=;`. That line is not part of `text`.
    pub(super) is_declared: bool,
}

impl<'a> Csv<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
        match declared_delimiter(first) {
            Some(delimiter) => Self { text: rest, delimiter, is_declared: true },
            None => Self { text, delimiter: detect_delimiter(text), is_declared: false },
        }
    }

    pub(super) fn rows(self) -> impl Iterator<Item = Result<Row, Fault>> {
        let source = self.text.as_bytes().chain(&b"\n"[..]).chain(LAST_ROW.as_bytes());
        let reader = ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(self.delimiter)
            .from_reader(source);
        let mut follows_empty_row = false;
        reader.into_records().filter_map(move |cells| {
            let cells = match cells {
                Ok(cells) => cells,
                Err(error) => return Some(Err(Fault::new(0, error))),
            };
            // The crate skips empty lines, and gives the position from before them.
            let position = cells.position()?;
            let rest = self.text.get(position.byte() as usize..).unwrap_or_default();
            let empty_lines = rest.bytes().take_while(|byte| *byte == b'\n').count();
            let line = position.line() as usize + empty_lines + usize::from(self.is_declared);
            if cells.as_slice().ends_with(LAST_ROW) {
                let unclosed = || {
                    Fault::new(line, "a quote in this row is never closed; write a quote in a value as \"\"")
                };
                return (cells.as_slice() != LAST_ROW).then(|| Err(unclosed()));
            }
            let row = Row { line, follows_empty_row: follows_empty_row || empty_lines > 0, cells };
            follows_empty_row = row.values().next().is_none();
            (!follows_empty_row).then_some(Ok(row))
        })
    }

    pub(super) fn sample(self) -> Vec<Row> {
        self.rows().map_while(Result::ok).take(SAMPLE_ROWS).collect()
    }
}

fn declared_delimiter(line: &str) -> Option<u8> {
    let (key, value) = line.trim_matches(['"', ' ']).split_once('=')?;
    // A spreadsheet that has taken the line for a row pads it like the others.
    let (&delimiter, padding) = value.as_bytes().split_first()?;
    let is_padding = padding.iter().all(|byte| *byte == b'"' || DELIMITERS.contains(byte));
    (key.eq_ignore_ascii_case("sep") && is_padding && !delimiter.is_ascii_alphanumeric()).then_some(delimiter)
}

/// How a delimiter splits the first rows.
struct Trial {
    delimiter: u8,
    rows: Vec<Row>,
    /// The most rows that it splits into the same number of cells, if that is more than one.
    agreeing: usize,
}

impl Trial {
    fn new(text: &str, delimiter: u8) -> Self {
        let rows = Csv { text, delimiter, is_declared: false }.sample();
        let mut counts = BTreeMap::<usize, usize>::new();
        for row in rows.iter().filter(|row| is_split(row)) {
            *counts.entry(row.cells.len()).or_default() += 1;
        }
        Self { delimiter, rows, agreeing: counts.into_values().max().unwrap_or(0) }
    }

    /// False if the file more likely has one column, whose values happen to contain the delimiter.
    fn finds_columns(&self) -> bool {
        if self.rows.first().is_some_and(is_split) {
            return true;
        }
        let is_number = |row: &Row| has_decimal_comma(&Vec::from_iter(&row.cells).join(","));
        let are_numbers =
            self.delimiter == b',' && self.rows.iter().filter(|row| is_split(row)).all(is_number);
        let is_regular = self.rows.last().is_some_and(is_split) || self.agreeing * 2 > self.rows.len();
        self.agreeing >= 2 && is_regular && !are_numbers
    }
}

fn is_split(row: &Row) -> bool {
    row.cells.len() > 1
}

fn detect_delimiter(text: &str) -> u8 {
    let trials = DELIMITERS.map(|delimiter| Trial::new(text, delimiter));
    let best = trials
        .iter()
        .filter(|trial| trial.finds_columns())
        .max_by_key(|trial| (trial.agreeing == trial.rows.len(), trial.agreeing));
    let unused = || trials.iter().find(|trial| trial.agreeing == 0);
    best.or_else(unused).map_or(b',', |trial| trial.delimiter)
}
