//! Aligned columns.

use std::fmt::{self, Display};

use unicode_width::UnicodeWidthStr;

use super::escape_line;

/// Rows of one line each, under a heading. An empty cell shows a dash, so that columns can be counted.
pub(crate) struct Table<const COLUMNS: usize> {
    rows: Vec<[String; COLUMNS]>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub(crate) fn new(heading: [&str; COLUMNS]) -> Self {
        Self { rows: vec![heading.map(str::to_owned)] }
    }

    pub(crate) fn row(&mut self, cells: [&dyn Display; COLUMNS]) {
        let cells = cells.map(|cell| escape_line(&cell.to_string()));
        self.rows.push(cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell }));
    }
}

impl<const COLUMNS: usize> Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let widths: [usize; COLUMNS] =
            std::array::from_fn(|column| self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
        for (index, row) in self.rows.iter().enumerate() {
            let padded =
                |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width - cell.width() + 2);
            let line: String = row.iter().zip(widths).map(padded).collect();
            write!(f, "{}{}", if index == 0 { "" } else { "\n" }, line.trim_end())?;
        }
        Ok(())
    }
}

/// Lays out one record with a field on each line, and leaves out the empty fields. A value's later lines are
/// indented, so that they cannot be mistaken for fields.
pub(crate) fn fields(fields: &[(&str, &dyn Display)]) -> String {
    let width = fields.iter().map(|(name, _)| name.width()).max().unwrap_or(0);
    let mut lines = Vec::new();
    for (name, value) in fields {
        for (index, line) in value.to_string().trim().lines().enumerate() {
            lines.push(format!("{:width$}  {line}", if index == 0 { name } else { "" }));
        }
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_stays_on_one_line_and_in_its_columns() {
        let mut table = Table::new(["NAME", "SIZE"]);
        table.row([&"a\nb", &1]);
        table.row([&"日本語", &""]);
        assert_eq!(table.to_string(), "NAME    SIZE\na\\nb    1\n日本語  -");
    }

    #[test]
    fn a_value_cannot_pass_for_a_field() {
        assert_eq!(fields(&[("Name", &"a\nUser  b"), ("Tags", &"")]), "Name  a\n      User  b");
    }
}
