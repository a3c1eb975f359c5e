//! Points in time, as people type them.

use chrono::{DateTime, Local, NaiveDateTime, NaiveTime};
use model::records::Timestamp;

use crate::units;

const EXPECTED: &str = "expected now, a time from now such as +90m, a time of day such as 02:00, \
                        a local date such as '2030-01-31 02:00', or 2030-01-31T02:00:00Z";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum When {
    FromNow(i64),
    TimeOfDay(NaiveTime),
    At(Timestamp),
}

impl When {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("now") {
            return Ok(Self::FromNow(0));
        }
        if let Some(span) = text.strip_prefix('+') {
            return milliseconds(span).map(Self::FromNow);
        }
        if let Ok(exact) = DateTime::parse_from_rfc3339(text) {
            return Ok(Self::At(exact.timestamp_millis()));
        }
        let with_seconds =
            if text.matches(':').count() == 1 { format!("{text}:00") } else { text.to_owned() };
        if let Ok(time) = NaiveTime::parse_from_str(&with_seconds, "%H:%M:%S") {
            return Ok(Self::TimeOfDay(time));
        }
        let date = NaiveDateTime::parse_from_str(&with_seconds.replacen('T', " ", 1), "%Y-%m-%d %H:%M:%S");
        local(date.map_err(|_| EXPECTED)?)
            .map(Self::At)
            .ok_or_else(|| "the clocks skip that local time".to_owned())
    }

    /// A time of day stands for its first occurrence at or after `after`.
    pub(super) fn moment(self, now: Timestamp, after: Timestamp) -> Timestamp {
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
pub(super) fn milliseconds(text: &str) -> Result<i64, String> {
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
        let noon = moment("2027-01-20 12:00", NOW);
        assert_eq!(units::date(noon), "2027-01-20 12:00:00");
        assert_eq!(units::date(moment("13:30:15", noon)), "2027-01-20 13:30:15");
        assert_eq!(units::date(moment("02:00", noon)), "2027-01-21 02:00:00");
        for text in ["", "soon", "25:00", "+", "90m", "2027-02-30 12:00"] {
            assert!(When::parse(text).is_err(), "{text}");
        }
    }
}
