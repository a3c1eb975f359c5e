//! Finds the row that names a table's columns. Rows above it are a title, and are skipped.
//!
//! A skipped row of data would be a task that silently never runs. So rows are skipped only on evidence, and a table that
//! can be read in two ways is refused.

use model::text::shown;

use super::Fault;
use super::decimals::{is_fraction, is_number};
use super::rows::Row;

/// The header is among the first this many rows.
const MAX_TITLE_ROWS: usize = 20;
/// Words that stand in for a number in a row of data.
const PLACEHOLDERS: [&str; 18] = [
    "-",
    "#n/a",
    "all",
    "auto",
    "default",
    "false",
    "full",
    "inf",
    "n/a",
    "na",
    "nan",
    "no",
    "none",
    "null",
    "off",
    "random",
    "true",
    "unlimited",
];

/// Returns the header's index in `rows`, which are the table's first and are not empty.
pub(super) fn find(
    rows: &[Row],
    is_delimiter_declared: bool,
    notes: &mut Vec<Fault>,
) -> Result<usize, Fault> {
    let header = match rows.iter().take(MAX_TITLE_ROWS).position(|row| row.width() > 1) {
        Some(first_wide) => {
            let header = below_single_cells(rows, first_wide, is_delimiter_declared)?;
            below_narrower_rows(rows, header)?
        }
        None => of_one_column(rows)?,
    };
    if let [_, units, below @ ..] = &rows[header..]
        && looks_like_units(units, below)
    {
        let message =
            "this row could hold the columns' units; remove it, or move it further down if it is a task";
        return Err(Fault::new(units.line, message));
    }
    check_names(&rows[header], &rows[header + 1..], notes)?;
    check_for_later_header(&rows[header..], notes)?;
    Ok(header)
}

/// Refuses a header that has numbers wherever the rows below it have them, since it is more likely a task.
fn check_names(header: &Row, below: &[Row], notes: &mut Vec<Fault>) -> Result<(), Fault> {
    let numbers = || header.values().filter(|value| is_number(value));
    let Some(number) = numbers().next().map(shown) else { return Ok(()) };
    let is_year = |value: &str| value.parse().is_ok_and(|year: u16| (1900..2100).contains(&year));
    let are_years = numbers().count() > 1 && numbers().all(is_year);
    let is_like_data = numeric_columns(below).all(|column| is_number(header.value(column)));
    if numbers().any(is_fraction) || numbers().count() == header.width() || (is_like_data && !are_years) {
        let message = format!(
            "`{number}` is a number, but the first row must name the columns; add a header, or a letter to the name"
        );
        return Err(Fault::new(header.line, message));
    }
    notes.push(Fault::new(
        header.line,
        format!("this line is read as the header, and `{number}` as a column's name"),
    ));
    Ok(())
}

/// Looks for the real header below a title that is as wide as the table. `rows` begins with the supposed header.
fn check_for_later_header(rows: &[Row], notes: &mut Vec<Fault>) -> Result<(), Fault> {
    let first = &rows[0];
    let candidates = 1..MAX_TITLE_ROWS.min(rows.len() - 1);
    for index in candidates.filter(|index| is_text(&rows[*index]) && rows[*index].width() >= first.width()) {
        let (above, row, below) = (&rows[..index], &rows[index], &rows[index + 1..]);
        let names_numbers = |column: usize| {
            let name = row.value(column);
            !name.is_empty()
                && !PLACEHOLDERS.iter().any(|word| name.eq_ignore_ascii_case(word))
                && !above.iter().any(|other| other.value(column) == name)
                && !above[1..].iter().any(|other| is_number(other.value(column)))
        };
        // Many rows of text above a few numbers are data.
        if index <= below.len().max(3) && numeric_columns(below).any(names_numbers) {
            let message = format!(
                "line {} has text where the rows below it have numbers. If it is the header, remove the title above it. \
                 If it holds units, remove it. If it is a task, move it below a row that has the numbers",
                row.line
            );
            return Err(Fault::new(first.line, message));
        }
        let is_first_apart = row.follows_empty_row && !above[1..].iter().any(|other| other.follows_empty_row);
        if is_first_apart && !is_double_spaced(rows) && above[1..].iter().all(is_text) {
            if index == 1 && !below.iter().any(|other| other.follows_empty_row) {
                return Err(ambiguous(first, row));
            }
            let note = format!(
                "this line is read as the header; if that is line {}, remove the title above it",
                row.line
            );
            notes.push(Fault::new(first.line, note));
        }
    }
    Ok(())
}

/// Skips the rows of one cell above the first row that has several.
fn below_single_cells(rows: &[Row], first_wide: usize, is_delimiter_declared: bool) -> Result<usize, Fault> {
    let (row, below) = (&rows[first_wide], &rows[first_wide + 1..]);
    if first_wide == 0 || !is_text(row) {
        return Ok(0);
    }
    let is_padded = rows[0].cells.len() > 1;
    let is_table = below.iter().filter(|row| row.width() > 1).count() * 2 > below.len();
    let has_evidence = row.follows_empty_row
        || is_delimiter_declared
        || rows[0].value(0).starts_with('#')
        || (is_padded && !rows[0].value(0).is_empty())
        || numeric_columns(below).next().is_some();
    if is_table && has_evidence { Ok(first_wide) } else { Err(ambiguous(&rows[0], row)) }
}

/// Skips rows such as `Author,Ann` that an empty row separates from a wider header.
fn below_narrower_rows(rows: &[Row], mut header: usize) -> Result<usize, Fault> {
    let candidates = header + 1..MAX_TITLE_ROWS.min(rows.len() - 1);
    for index in candidates.filter(|index| is_text(&rows[*index]) && !is_double_spaced(rows)) {
        let (above, row, below) = (&rows[header..index], &rows[index], &rows[index + 1..]);
        let is_wider = above.iter().all(|other| other.width() < row.width());
        let starts_numbers = || {
            let is_named = |column: &usize| !row.value(*column).is_empty();
            let mut columns = numeric_columns(below).filter(is_named);
            columns.any(|column| !above.iter().any(|other| is_number(other.value(column))))
        };
        // A comma in a sentence has a space after it.
        let follows_sentence = index == header + 1 && is_spaced(&rows[header]) && !is_spaced(row);
        if row.follows_empty_row && is_wider {
            header = index;
        } else if follows_sentence || (row.follows_empty_row && starts_numbers()) {
            return Err(ambiguous(&rows[header], row));
        }
    }
    Ok(header)
}

fn of_one_column(rows: &[Row]) -> Result<usize, Fault> {
    let words = rows[0].values().flat_map(str::split_whitespace).count();
    let is_apart = |index: usize| rows[index].follows_empty_row && !is_double_spaced(rows);
    let texts = rows.iter().take_while(|row| is_text(row)).count();
    if texts < 2 {
        return Ok(0);
    }
    if texts < rows.len().min(MAX_TITLE_ROWS) && !rows[texts..].iter().any(is_text) {
        let last = texts - 1;
        if is_apart(last) {
            return Ok(last);
        }
        if words > 1 {
            return Err(ambiguous(&rows[0], &rows[last]));
        }
    }
    let first_apart = (1..texts.min(rows.len() - 1).min(MAX_TITLE_ROWS)).find(|index| is_apart(*index));
    match first_apart.filter(|index| *index == 1 || words > 2) {
        Some(index) => Err(ambiguous(&rows[0], &rows[index])),
        None => Ok(0),
    }
}

/// Such as `,kg,s` or `(kg),(s)`, above columns of numbers.
fn looks_like_units(row: &Row, below: &[Row]) -> bool {
    let is_set_apart = row.value(0).is_empty() || row.values().all(|value| value.starts_with(['(', '[']));
    let above_numbers = || numeric_columns(below).filter(|column| !row.value(*column).is_empty()).count();
    is_text(row) && is_set_apart && above_numbers() == row.width()
}

fn ambiguous(first: &Row, other: &Row) -> Fault {
    let message = format!(
        "this line could be the header, or a title above the header in line {}. If it is a title, remove it. If it is \
         the header, remove any empty row below it, and put each value that has a comma, semicolon or tab in quotes",
        other.line
    );
    Fault::new(first.line, message)
}

fn is_text(row: &Row) -> bool {
    !row.values().any(is_number)
}

/// Whether the row has a space after a delimiter.
pub(super) fn is_spaced(row: &Row) -> bool {
    row.cells.iter().skip(1).any(|cell| cell.starts_with(' ') && !cell.trim().is_empty())
}

/// Python's `csv` module writes such files on Windows.
fn is_double_spaced(rows: &[Row]) -> bool {
    rows.len() > 2 && rows[1..].iter().all(|row| row.follows_empty_row)
}

/// The columns that have only numbers in these rows, and at least one.
fn numeric_columns(rows: &[Row]) -> impl Iterator<Item = usize> {
    (0..rows.first().map_or(0, |row| row.cells.len())).filter(move |column| {
        let mut values =
            rows.iter().map(|row| row.value(*column)).filter(|value| !value.is_empty()).peekable();
        values.peek().is_some() && values.all(is_number)
    })
}
