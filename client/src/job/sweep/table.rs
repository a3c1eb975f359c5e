//! `--each-row`: makes a task of each row of a table, and a variable of each column.

use std::borrow::Cow;
use std::collections::BTreeMap;

use job::{InputsBuilder, MAX_TASKS};
use model::text::shown;

use super::decimals::{self, Commas, DecimalMark};
use super::rows::{Csv, Row};
use super::{Fault, header};
use crate::units::count;

pub(super) const ROW_PREFIX: &str = "HEDDLE_ROW_";
const MAX_COLUMNS: usize = 1000;
const TOTALS: [&str; 6] = ["total", "totals", "grand total", "subtotal", "summe", "gesamt"];
/// These can label a row of totals, but are also the values of parameters such as a reduction.
const AGGREGATES: [&str; 3] = ["sum", "mean", "average"];

struct Table<'a> {
    csv: Csv<'a>,
    header: &'a Row,
    /// The positions of the columns that tasks get.
    columns: Vec<usize>,
}

/// `notes` gets whatever the user could not tell from looking at the file.
pub(super) fn read(
    text: &str,
    mark: Option<DecimalMark>,
    notes: &mut Vec<Fault>,
) -> Result<InputsBuilder, Fault> {
    let csv = Csv::new(text);
    let sample = csv.sample();
    if sample.len() < 2 {
        csv.rows().try_for_each(|row| row.map(drop))?;
        return Err(Fault::new(
            0,
            "it needs a header that names the columns, and below that a row for each task",
        ));
    }
    let (titles, rows) = sample.split_at(header::find(&sample, csv.is_declared, notes)?);
    let table = Table::new(csv, rows)?;
    if !titles.is_empty() {
        notes.push(Fault::new(
            table.header.line,
            "this line is read as the header, and what is above it as a title",
        ));
    }
    let mut inputs = InputsBuilder::new(table.variables(notes)?);
    let are_decimal = decimals::decide(&table.check_rows(notes)?, csv.delimiter, mark, notes)?;
    // A table that has spaces between the header's names was typed with them for the eye.
    let is_spaced =
        header::is_spaced(table.header) || table.header.cells.iter().any(|cell| cell.ends_with(' '));
    for row in table.rows() {
        let row = row?;
        let values = table.columns.iter().zip(&are_decimal).map(|(column, is_decimal)| {
            let cell = if is_spaced { without_spacing(&row.cells[*column]) } else { &row.cells[*column] };
            if *is_decimal { decimals::with_point(cell) } else { Cow::Borrowed(cell) }
        });
        inputs.add_task(values).map_err(|error| Fault::new(row.line, error))?;
    }
    if inputs.tasks() == 0 {
        return Err(Fault::new(table.header.line, "no row follows this header, so there is no task to run"));
    }
    Ok(inputs)
}

/// Whether the row begins with one of the labels, and goes on with a number.
fn has_label(row: &Row, labels: &[&str]) -> bool {
    let mut values = row.values();
    let label = values.next().unwrap_or_default().trim_end_matches(':');
    let is_label = labels.iter().any(|word| label.eq_ignore_ascii_case(word));
    is_label && values.any(decimals::is_number)
}

/// The `csv` crate does not see a quote that follows a space.
fn without_spacing(cell: &str) -> &str {
    let value = cell.trim();
    let unquoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    unquoted.filter(|_| cell.starts_with(' ')).unwrap_or(value)
}

impl<'a> Table<'a> {
    /// `sample` begins with the header.
    fn new(csv: Csv<'a>, sample: &'a [Row]) -> Result<Self, Fault> {
        let header = &sample[0];
        // pandas and R write a first column of row labels, and give it no name.
        let has_labels = sample[1..].iter().all(|row| !row.value(0).is_empty());
        let is_used = |column: &usize| !header.value(*column).is_empty() || (*column == 0 && has_labels);
        let columns: Vec<_> = (0..header.cells.len()).filter(is_used).collect();
        if columns.len() > MAX_COLUMNS {
            return Err(Fault::new(header.line, format!("a table may have at most {MAX_COLUMNS} columns")));
        }
        if columns.len() == 1
            && !csv.is_declared
            && sample.iter().all(|row| row.cells.as_slice().contains('|'))
        {
            return Err(Fault::new(
                header.line,
                "if `|` separates the columns, add the first line `sep=|`; if not, `sep=,`",
            ));
        }
        Ok(Self { csv, header, columns })
    }

    fn rows(&self) -> impl Iterator<Item = Result<Row, Fault>> {
        self.csv.rows().skip_while(|row| row.as_ref().is_ok_and(|row| row.line <= self.header.line))
    }

    fn variables(&self, notes: &mut Vec<Fault>) -> Result<Vec<String>, Fault> {
        let mut variables = Vec::new();
        let mut taken = BTreeMap::new();
        for &column in &self.columns {
            let name = self.header.value(column);
            let variable = variable_for(name, column);
            if let Some(other) = taken.insert(variable.clone(), column) {
                let [first, second] =
                    [other, column].map(|it| format!("{} (`{}`)", it + 1, shown(self.header.value(it))));
                let message = format!(
                    "the columns {first} and {second} would both be {}; rename one",
                    shown(&variable)
                );
                return Err(Fault::new(self.header.line, message));
            }
            if !name.is_ascii() || !name.contains(char::is_alphanumeric) {
                let note =
                    format!("tasks get column {} (`{}`) as {}", column + 1, shown(name), shown(&variable));
                notes.push(Fault::new(self.header.line, note));
            }
            variables.push(variable);
        }
        Ok(variables)
    }

    /// Checks every row, and returns what each column's values say about their commas.
    fn check_rows(&self, notes: &mut Vec<Fault>) -> Result<Vec<Commas>, Fault> {
        let mut commas = vec![Commas::default(); self.columns.len()];
        // The first row of one value, if an empty row sets it apart from rows of several.
        let mut footnote = None;
        let mut has_narrow_rows = false;
        let mut totals = None;
        let mut doubtful = None;
        for (task, row) in (0..).zip(self.rows()) {
            let row = row?;
            if task == MAX_TASKS {
                return Err(Fault::new(
                    row.line,
                    format!("a job may have at most {MAX_TASKS} tasks; split the file here"),
                ));
            }
            self.check(&row)?;
            totals = (task > 0 && has_label(&row, &TOTALS)).then_some(row.line);
            let is_remark =
                self.columns.len() > 1 && row.width() == 1 && row.value(self.columns[0]).contains(' ');
            doubtful = (task > 0 && (is_remark || has_label(&row, &AGGREGATES))).then_some(row.line);
            if row.width() > 1 {
                footnote = None;
            } else if !std::mem::replace(&mut has_narrow_rows, true) && row.follows_empty_row && task > 0 {
                footnote = Some(row.line);
            }
            for (commas, column) in commas.iter_mut().zip(&self.columns) {
                commas.add(row.line, row.value(*column));
            }
        }
        if let Some(line) = totals {
            return Err(Fault::new(
                line,
                "this row could hold totals; remove it, or move it up if it is a task",
            ));
        }
        let note = "this row is read as a task; if it holds totals or a note, remove it";
        notes.extend(doubtful.map(|line| Fault::new(line, note)));
        let advice = "this line could be a note below the table; remove it, or else the empty row above it";
        footnote.map_or(Ok(commas), |line| Err(Fault::new(line, advice)))
    }

    fn check(&self, row: &Row) -> Result<(), Fault> {
        let header = self.header.line;
        let needed = self.columns.last().map_or(0, |last| last + 1);
        let is_unnamed =
            |column: &usize| !row.value(*column).is_empty() && self.columns.binary_search(column).is_err();
        let message = if let Some(column) = (0..row.cells.len()).find(is_unnamed) {
            format!(
                "`{}` is in column {}, which has no name in line {header}. Name the column, or put a value that \
                 contains the delimiter in quotes. If line {header} is a title, remove it",
                shown(row.value(column)),
                column + 1
            )
        } else if row.cells.len() < needed {
            let cells = count(row.cells.len(), "cell");
            format!(
                "this row has {cells}, and the header in line {header} has {needed}; fill the row up, or remove it"
            )
        } else if self.columns.len() > 1
            && row.values().map(|it| it.trim_start_matches('\u{feff}')).eq(self.header.values())
        {
            "this row repeats the header; remove it".to_owned()
        } else {
            return Ok(());
        };
        Err(Fault::new(row.line, message))
    }
}

/// Shells keep only the variables whose names have nothing but ASCII letters, digits and `_`.
fn variable_for(name: &str, column: usize) -> String {
    let ascii = deunicode::deunicode_with_tofu(name, " ").to_ascii_uppercase();
    let words = ascii.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    match Vec::from_iter(words).join("_") {
        words if words.is_empty() => format!("{ROW_PREFIX}COLUMN_{}", column + 1),
        words => format!("{ROW_PREFIX}{words}"),
    }
}
