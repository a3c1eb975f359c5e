//! Points in time, as people type them.

use chrono::{DateTime, FixedOffset, Local, NaiveDate, NaiveDateTime, NaiveTime};
use model::records::Timestamp;

use crate::units;

const EXPECTED: &str = "expected now, a time from now such as 90m, a time of day such as 02:00, \
                        a local date such as '2030-01-31 02:00', or 2030-01-31T02:00:00Z";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    FromNow(i64),
    TimeOfDay(NaiveTime),
    At(Timestamp),
}

impl When {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("now") {
            return Ok(Self::FromNow(0));
        }
        if let Some(span) = text.strip_prefix("now").unwrap_or(text).trim_start().strip_prefix('+') {
            return milliseconds(span).map(Self::FromNow);
        }
        // A bare number could as well be an hour of the day.
        if let Some(span) = milliseconds(text).ok().filter(|_| text.ends_with(char::is_alphabetic)) {
            return Ok(Self::FromNow(span));
        }
        let spaced = text.replacen('T', " ", 1);
        let without_seconds = |_| DateTime::parse_from_str(&spaced, "%Y-%m-%d %H:%M%#z");
        if let Ok(exact) = text.parse::<DateTime<FixedOffset>>().or_else(without_seconds) {
            return Ok(Self::At(exact.timestamp_millis()));
        }
        let with_seconds = if text.matches(':').count() == 1 { format!("{spaced}:00") } else { spaced };
        if let Ok(time) = NaiveTime::parse_from_str(&with_seconds, "%H:%M:%S") {
            return Ok(Self::TimeOfDay(time));
        }
        let midnight = |_| NaiveDate::parse_from_str(text, "%Y-%m-%d").map(NaiveDateTime::from);
        let date = NaiveDateTime::parse_from_str(&with_seconds, "%Y-%m-%d %H:%M:%S").or_else(midnight);
        local(date.map_err(|_| EXPECTED)?)
            .map(Self::At)
            .ok_or_else(|| "the clocks skip that local time".to_owned())
    }

    /// A time of day stands for its first occurrence at or after `after`.
    pub fn moment(self, now: Timestamp, after: Timestamp) -> Timestamp {
        match self {
            Self::FromNow(span) => now + span,
            Self::At(moment) => moment,
            Self::TimeOfDay(time) => {
                let today = DateTime::from_timestamp_millis(after).unwrap_or_default().with_timezone(&Local);
                let days = today.date_naive().iter_days().take(3);
                let mut moments = days.filter_map(|day| local(day.and_time(time)));
                moments.find(|&moment| moment >= after).unwrap_or(after)
            }
        }
    }
}

/// A length of time, such as `90m`.
pub fn milliseconds(text: &str) -> Result<i64, String> {
    units::parse_time(text).map(|span| (span.as_secs_f64() * 1000.0).round() as i64)
}

fn local(time: NaiveDateTime) -> Option<Timestamp> {
    time.and_local_timezone(Local).earliest().map(|moment| moment.timestamp_millis())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = 1_800_000_000_000;

    fn moment(text: &str, after: Timestamp) -> Timestamp {
        When::parse(text).unwrap().moment(NOW, after)
    }

    #[test]
    fn moments_read_in_every_form() {
        assert_eq!(
            ["now", "+90s", "2027-01-15T09:00:00+01:00"].map(|text| moment(text, NOW) - NOW),
            [0, 90_000, 0]
        );
        for text in [
            "10m",
            "+10m",
            "now+10m",
            "2027-01-15T08:10Z",
            "2027-01-15 09:10+01:00",
            "2027-01-15 08:10:00 UTC",
        ] {
            assert_eq!(moment(text, NOW) - NOW, 600_000, "{text}");
        }
        assert_eq!(units::date(moment("2027-01-20", NOW)), "2027-01-20 00:00:00");
        let noon = moment("2027-01-20 12:00", NOW);
        assert_eq!(units::date(noon), "2027-01-20 12:00:00");
        assert_eq!(units::date(moment("13:30:15", noon)), "2027-01-20 13:30:15");
        assert_eq!(units::date(moment("02:00", noon)), "2027-01-21 02:00:00");
        for text in ["", "soon", "25:00", "+", "90", "-5m", "2027-02-30 12:00"] {
            assert!(When::parse(text).is_err(), "{text}");
        }
    }
}
