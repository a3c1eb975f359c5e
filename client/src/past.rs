//! Points in the past, as people type them.

use anyhow::{Result, ensure};
use chrono::{DateTime, Days, Local, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use model::records::{Timestamp, wall_clock};

use crate::units;

const EXPECTED: &str = "expected a time ago such as 2h, 3d or 1w; now, today or yesterday; a local date such as \
                        2030-01-31 or '2030-01-31 14:00'; a week such as 2030-W05; a month such as 2030-01; or \
                        2030-01-31T14:00:00Z";

/// A day, a week or a month stands for its start, in local time.
pub fn parse(text: &str) -> Result<Timestamp, String> {
    parse_at(text, wall_clock())
}

fn parse_at(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let text = text.trim().to_ascii_uppercase();
    let today = local_day(now);
    let date = |ending: &str, form| NaiveDate::parse_from_str(&format!("{text}{ending}"), form).ok();
    let day = match text.as_str() {
        "NOW" => return Ok(now),
        "TODAY" => Some(today),
        "YESTERDAY" => today.checked_sub_days(Days::new(1)),
        // chrono would also take a year of one or two digits.
        _ if text.find('-') != Some(4) => {
            let span = units::parse_time(&text).map_err(|_| EXPECTED)?;
            return Ok((now - span.as_millis() as i64).max(0));
        }
        _ => date("", "%Y-%m-%d").or_else(|| date("-1", "%Y-%m-%d")).or_else(|| date("-1", "%G-W%V-%u")),
    };
    if let Some(day) = day {
        return Ok(start_of(day));
    }
    if let Ok(exact) = DateTime::parse_from_rfc3339(&text) {
        return Ok(exact.timestamp_millis());
    }
    let text = text.replacen('T', " ", 1);
    let forms = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M"];
    let time =
        forms.iter().find_map(|form| NaiveDateTime::parse_from_str(&text, form).ok()).ok_or(EXPECTED)?;
    Ok(local(time))
}

pub fn check_order(since: Option<Timestamp>, until: Option<Timestamp>) -> Result<()> {
    let Some((since, until)) = since.zip(until) else { return Ok(()) };
    ensure!(
        since < until,
        "the period is empty: it begins at {} and ends at {}. A date stands for the start of its day, so to include a \
         day, end the period on the next",
        units::date(since),
        units::date(until)
    );
    Ok(())
}

pub(crate) fn local_day(time: Timestamp) -> NaiveDate {
    DateTime::from_timestamp_millis(time).unwrap_or_default().with_timezone(&Local).date_naive()
}

pub(crate) fn start_of(day: NaiveDate) -> Timestamp {
    local(day.and_time(NaiveTime::MIN))
}

/// A time that the clocks skip stands for the first one after it.
fn local(time: NaiveDateTime) -> Timestamp {
    let later = (0..=24 * 60).map(|minutes| time + TimeDelta::minutes(minutes));
    let mut existing = later.filter_map(|time| time.and_local_timezone(Local).earliest());
    existing.next().map_or(time.and_utc().timestamp_millis(), |time| time.timestamp_millis())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read() {
        let now = parse_at("2027-01-20 12:30", 0).unwrap();
        for (text, expected) in [
            ("now", "2027-01-20 12:30:00"),
            ("90", "2027-01-20 12:28:30"),
            ("2h", "2027-01-20 10:30:00"),
            ("1w", "2027-01-13 12:30:00"),
            (" Today", "2027-01-20 00:00:00"),
            ("yesterday", "2027-01-19 00:00:00"),
            ("2027-01-05", "2027-01-05 00:00:00"),
            ("2027-01-05T07:08:09", "2027-01-05 07:08:09"),
            ("2027-w02", "2027-01-11 00:00:00"),
            ("2026-12", "2026-12-01 00:00:00"),
        ] {
            assert_eq!(parse_at(text, now).map(units::date).as_deref(), Ok(expected), "{text}");
        }
        assert_eq!(parse_at("1970-01-01T01:00:01+01:00", now), Ok(1000));
        for text in [
            "",
            "-1h",
            "soon",
            "2027-02-30",
            "2027-13",
            "2027-W54",
            "27-01-05",
            "01/05/2027",
            "2027-01-05 25:00",
        ] {
            assert!(parse_at(text, now).is_err(), "{text}");
        }
    }
}
