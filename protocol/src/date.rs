//! Times in the one text form that Hadoop uses for deadlines: `2030-01-31T12:00:00.000+0000`.

use crate::config::shown;
use crate::records::{Refusal, Timestamp};

const DAY_MS: i64 = 86_400_000;
/// The end of the year 9999, after which the form has no room.
const LATEST: Timestamp = 253_402_300_799_999;

pub fn format(time: Timestamp) -> String {
    let time = time.clamp(0, LATEST);
    let (days, ms) = (time / DAY_MS, time % DAY_MS);
    // No year is longer than 366 days, so this starts at or shortly before the right one.
    let mut year = 1970 + days / 366;
    while first_day(year + 1, 1) <= days {
        year += 1;
    }
    let month = (1..=12).rfind(|month| first_day(year, *month) <= days).unwrap_or(1);
    let day = days - first_day(year, month) + 1;
    let (hour, minute, second) = (ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60);
    format!("{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{:03}+0000", ms % 1000)
}

/// Like [`parse`], with the refusal that Hadoop's clients know.
pub fn parse_deadline(text: &str) -> Result<Timestamp, Refusal> {
    parse(text).ok_or_else(|| {
        Refusal::general(format!(
            "Expire time is not in ISO8601 format: `{}` should look like 2030-01-31T12:00:00.000+0000",
            shown(text)
        ))
    })
}

pub fn parse(text: &str) -> Option<Timestamp> {
    let shape: String = text.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    let east = match shape.strip_prefix("0000-00-00T00:00:00.000")? {
        "+0000" => 1,
        "-0000" => -1,
        _ => return None,
    };
    let field = |at: usize, digits: usize, limit: i64| {
        text.get(at..at + digits)?.parse().ok().filter(|value: &i64| *value <= limit)
    };
    let (year, month) = (field(0, 4, 9999)?, field(5, 2, 12).filter(|month| *month > 0)?);
    let day = field(8, 2, first_day(year, month + 1) - first_day(year, month)).filter(|day| *day > 0)?;
    let offset_minutes = east * (field(24, 2, 23)? * 60 + field(26, 2, 59)?);
    let minutes = field(11, 2, 23)? * 60 + field(14, 2, 59)? - offset_minutes;
    let ms = (minutes * 60 + field(17, 2, 59)?) * 1000 + field(20, 3, 999)?;
    Some((first_day(year, month) + day - 1) * DAY_MS + ms)
}

/// Days from 1970 to the first of a month. Month 13 is the next January.
fn first_day(year: i64, month: i64) -> i64 {
    const DAYS_BEFORE: [i64; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    let leap_days_through = |year: i64| year / 4 - year / 100 + year / 400;
    let leap_days = leap_days_through(if month > 2 { year } else { year - 1 }) - leap_days_through(1969);
    (year - 1970) * 365 + leap_days + DAYS_BEFORE[month as usize - 1]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_back_as_they_print() {
        for (time, text) in [
            (0, "1970-01-01T00:00:00.000+0000"),
            (951_827_696_007, "2000-02-29T12:34:56.007+0000"),
            (4_107_542_400_000, "2100-03-01T00:00:00.000+0000"),
            (LATEST, "9999-12-31T23:59:59.999+0000"),
        ] {
            assert_eq!((format(time).as_str(), parse(text)), (text, Some(time)));
        }
        assert_eq!(format(Timestamp::MAX), format(LATEST));
        assert_eq!(parse("1970-01-01T05:30:00.000+0530"), Some(0));
    }

    #[test]
    fn other_texts_are_not_times() {
        for text in ["", "UNLIMITED", "2100-02-29T00:00:00.000+0000", "2000-00-01T00:00:00.000+0000"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
