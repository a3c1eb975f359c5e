//! Times in the one text form that Hadoop uses for deadlines: `2030-01-31T12:00:00.000+0000`.

use chrono::{DateTime, Timelike};

use crate::records::{Refusal, Timestamp};
use crate::text::shown;

const FORM: &str = "%Y-%m-%dT%H:%M:%S%.3f%z";
/// The end of the year 9999, which is the latest time that the form can express.
const LATEST: Timestamp = 253_402_300_799_999;

pub fn format(time: Timestamp) -> String {
    DateTime::from_timestamp_millis(time.clamp(0, LATEST)).unwrap_or_default().format(FORM).to_string()
}

/// Like [`parse`], but fails with the message that Hadoop's clients know.
pub fn parse_deadline(text: &str) -> Result<Timestamp, Refusal> {
    parse(text).ok_or_else(|| {
        Refusal::general(format!(
            "Expire time is not in ISO8601 format: `{}` should look like 2030-01-31T12:00:00.000+0000",
            shown(text)
        ))
    })
}

pub fn parse(text: &str) -> Option<Timestamp> {
    // chrono alone would also take other widths, and leap seconds.
    let shape: String = text.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    shape.strip_prefix("0000-00-00T00:00:00.000").filter(|zone| matches!(*zone, "+0000" | "-0000"))?;
    let time = DateTime::parse_from_str(text, FORM).ok().filter(|time| time.nanosecond() < 1_000_000_000)?;
    Some(time.timestamp_millis())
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
