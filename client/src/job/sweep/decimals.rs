//! Decides whether a table's `0,5` is a number, which programs expect as `0.5`, or is text such as a list. Where it is
//! a number, `10.000` is ten thousand.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use model::text::shown;

use super::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum DecimalMark {
    /// 0,5 is a half, and 10.000 is ten thousand
    Comma,
    /// Every value stays as it is
    Point,
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn without_sign(text: &str) -> &str {
    text.strip_prefix(['-', '+']).unwrap_or(text)
}

/// Whether the text is digits with an optional exponent, as in `5E-05`.
fn is_mantissa(text: &str) -> bool {
    text.split_once(['e', 'E'])
        .map_or(is_digits(text), |(digits, power)| is_digits(digits) && is_digits(without_sign(power)))
}

/// `0,5`, `-1,5E-05` or `1.234,5`.
pub(super) fn has_decimal_comma(value: &str) -> bool {
    let Some((whole, fraction)) = without_sign(value).split_once(',') else { return false };
    let mut groups = whole.split('.');
    groups.next().is_some_and(is_digits)
        && groups.all(|group| group.len() == 3 && is_digits(group))
        && is_mantissa(fraction)
}

fn has_decimal_point(value: &str) -> bool {
    let parts = without_sign(value).split_once('.');
    parts.is_some_and(|(whole, fraction)| (whole.is_empty() || is_digits(whole)) && is_mantissa(fraction))
}

/// `10.000` or `1.234.567`, whose points may be thousands separators.
fn is_grouped(value: &str) -> bool {
    let Some((first, rest)) = without_sign(value).split_once('.') else { return false };
    first.len() <= 3
        && is_digits(first)
        && !first.starts_with('0')
        && rest.split('.').all(|group| group.len() == 3 && is_digits(group))
        && value.parse::<Ipv4Addr>().is_err()
}

pub(super) fn is_fraction(value: &str) -> bool {
    has_decimal_point(value) || has_decimal_comma(value)
}

pub(super) fn is_number(value: &str) -> bool {
    is_mantissa(without_sign(value)) || is_fraction(value) || is_grouped(value)
}

pub(super) fn with_point(value: &str) -> Cow<'_, str> {
    let number = value.trim();
    if has_decimal_comma(number) || is_grouped(number) {
        number.replace('.', "").replace(',', ".").into()
    } else {
        value.into()
    }
}

/// What one column's values say about their commas and points.
#[derive(Clone, Default)]
pub(super) struct Commas {
    /// The first value that looks like a number with a decimal comma, and its line.
    first: Option<(usize, String)>,
    /// A value such as `0,5` or `1,5E3`, which cannot be a number with its thousands set apart.
    has_plain_fraction: bool,
    has_other_commas: bool,
    /// The first value such as `10.000`, and its line.
    first_grouped: Option<(usize, String)>,
    /// A value such as `0.5`, whose point cannot be a thousands separator.
    has_points: bool,
}

impl Commas {
    pub(super) fn add(&mut self, line: usize, value: &str) {
        if has_decimal_comma(value) {
            self.first.get_or_insert_with(|| (line, value.to_owned()));
            self.has_plain_fraction |= without_sign(value).starts_with("0,") || value.contains(['e', 'E']);
        } else if is_grouped(value) {
            self.first_grouped.get_or_insert_with(|| (line, value.to_owned()));
        } else {
            self.has_other_commas |= value.contains(',');
            self.has_points |= has_decimal_point(value);
        }
    }

    fn may_be_decimal(&self) -> bool {
        self.first.is_some() && !self.has_other_commas
    }

    /// The first value whose points may be thousands separators, unless the other values show that they are not.
    fn grouped(&self) -> Option<&(usize, String)> {
        let has_only_points = self.has_points && self.first.is_none();
        self.first_grouped.as_ref().filter(|_| !self.has_other_commas && !has_only_points)
    }
}

/// Says for each column whether its commas are decimal marks, and its points thousands separators.
pub(super) fn decide(
    columns: &[Commas],
    delimiter: u8,
    given: Option<DecimalMark>,
    notes: &mut Vec<Fault>,
) -> Result<Vec<bool>, Fault> {
    let differs = |column: &Commas| column.may_be_decimal() || column.grouped().is_some();
    let convert = |is_comma: bool| Ok(columns.iter().map(|column| is_comma && differs(column)).collect());
    let has_points = columns.iter().any(|column| column.has_points);
    if given != Some(DecimalMark::Point) {
        check_grouping(columns, delimiter, given.is_some(), notes)?;
    }
    let candidates = || columns.iter().filter(|column| column.may_be_decimal());
    let Some((line, value)) =
        candidates().find_map(|column| column.first.as_ref()).filter(|_| given.is_none())
    else {
        return convert(given == Some(DecimalMark::Comma));
    };
    let (number, value) = (shown(&with_point(value)), shown(value));
    let has_plain_fraction = candidates().any(|column| column.has_plain_fraction);
    let is_mixed = candidates().any(|column| column.has_points);
    match (has_plain_fraction, has_points, delimiter == b',') {
        // Spreadsheets use another delimiter where the comma is the decimal mark.
        (true, false, false) => {
            let note = format!(
                "tasks get `{value}` as {number}, and other numbers likewise; to keep the commas, add --decimal-mark point"
            );
            notes.push(Fault::new(*line, note));
            convert(true)
        }
        (false, true, _) if !is_mixed => convert(false),
        (false, false, true) => {
            let note = format!(
                "tasks get `{value}` as it is; if its comma is a decimal mark, add --decimal-mark comma"
            );
            notes.push(Fault::new(*line, note));
            convert(false)
        }
        _ => Err(Fault::new(
            *line,
            format!(
                "`{value}` may or may not have a decimal comma. Add --decimal-mark comma to give tasks {number}, or \
                 --decimal-mark point to leave it as it is"
            ),
        )),
    }
}

/// Refuses a table in which `10.000` could be either ten or ten thousand.
fn check_grouping(
    columns: &[Commas],
    delimiter: u8,
    is_comma_given: bool,
    notes: &mut Vec<Fault>,
) -> Result<(), Fault> {
    if let Some((line, value)) = columns.iter().filter(|column| column.has_points).find_map(Commas::grouped) {
        let message = format!(
            "`{}` is in a column that has both decimal commas and decimal points; use only one of them, or add \
             --decimal-mark point to leave every value as it is",
            shown(value)
        );
        return Err(Fault::new(*line, message));
    }
    let Some((line, value)) = columns.iter().find_map(Commas::grouped) else { return Ok(()) };
    let (number, value) = (shown(&with_point(value)), shown(value));
    if is_comma_given {
        notes.push(Fault::new(*line, format!("tasks get `{value}` as {number}, and other numbers likewise")));
    } else if delimiter != b',' && !columns.iter().any(|column| column.has_points) {
        let message = format!(
            "`{value}` may or may not have a thousands separator. Add --decimal-mark comma to give tasks {number}, or \
             --decimal-mark point to leave it as it is"
        );
        // Tabs say nothing about the decimal mark, and spreadsheets use semicolons where it is the comma.
        if delimiter == b';' || columns.iter().any(Commas::may_be_decimal) {
            return Err(Fault::new(*line, message));
        }
        notes.push(Fault::new(*line, message));
    }
    Ok(())
}
