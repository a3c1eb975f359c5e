//! Time zones, and the times at which a schedule's runs are due. The zones' rules are compiled in.

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use jiff::{Span, ZonedDateTime};
use model::records::Timestamp;

const DAY_MS: i64 = 86_400_000;

pub fn is_time_zone(name: &str) -> bool {
    DateTimeParser::new().parse_time_zone(name).is_ok()
}

/// The name has been checked with [`is_time_zone`] when its application was submitted.
fn time_zone(name: &str) -> TimeZone {
    DateTimeParser::new().parse_time_zone(name).unwrap_or(TimeZone::UTC)
}

fn zoned(time: Timestamp, zone: &str) -> ZonedDateTime {
    let instant = jiff::Timestamp::from_millisecond(time).unwrap_or(jiff::Timestamp::MAX);
    ZonedDateTime::new(instant, time_zone(zone))
}

/// `2030-01-31 02:00:00 Europe/Berlin`.
pub(crate) fn local_time(time: Timestamp, zone: &str) -> String {
    zoned(time, zone).strftime("%Y-%m-%d %H:%M:%S %:Q").to_string()
}

/// `2030-01-31T02:00:00+01:00`.
pub fn rfc_3339(time: Timestamp, zone: &str) -> String {
    zoned(time, zone).strftime("%Y-%m-%dT%H:%M:%S%:z").to_string()
}

pub fn parse_rfc_3339(text: &str) -> Option<Timestamp> {
    text.parse().ok().map(jiff::Timestamp::as_millisecond)
}

/// The times of a schedule's runs, which are numbered from 0.
pub(crate) struct Timetable<'a> {
    pub(crate) first: Timestamp,
    pub(crate) every_ms: i64,
    pub(crate) time_zone: &'a str,
}

impl Timetable<'_> {
    /// An interval of whole days keeps the local time of day. If the clocks skip that time, the run is due as much
    /// later as they jump. If they repeat it, the run is due the first time.
    pub(crate) fn time_of(&self, run: i64) -> Timestamp {
        let elapsed_ms = run.saturating_mul(self.every_ms);
        if self.every_ms % DAY_MS != 0 || run == 0 {
            return self.first.saturating_add(elapsed_ms);
        }
        let days = Span::new().try_days(elapsed_ms / DAY_MS);
        let later = days.and_then(|days| zoned(self.first, self.time_zone).checked_add(days));
        later.map_or(Timestamp::MAX, |later| later.timestamp().as_millisecond())
    }

    /// The first run that is due at or after `time`.
    pub(crate) fn run_from(&self, time: Timestamp) -> i64 {
        // No change of the clocks moves a run by more than one interval.
        let mut run = (time.saturating_sub(self.first) / self.every_ms - 2).max(0);
        while self.time_of(run) < time {
            run += 1;
        }
        run
    }

    pub(crate) fn time_after(&self, time: Timestamp) -> Timestamp {
        self.time_of(self.run_from(time.saturating_add(1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BERLIN: &str = "Europe/Berlin";

    fn times(first: &str, every_ms: i64, time_zone: &str) -> [String; 3] {
        let first = parse_rfc_3339(first).unwrap();
        let timetable = Timetable { first, every_ms, time_zone };
        [0, 1, 2].map(|run| rfc_3339(timetable.time_of(run), time_zone))
    }

    #[test]
    fn whole_days_keep_the_time_of_day_when_the_clocks_change() {
        for zone in [BERLIN, "CET-1CEST,M3.5.0,M10.5.0/3"] {
            assert_eq!(
                times("2027-03-27T02:30:00+01:00", DAY_MS, zone),
                ["2027-03-27T02:30:00+01:00", "2027-03-28T03:30:00+02:00", "2027-03-29T02:30:00+02:00"]
            );
            assert_eq!(
                times("2027-10-30T02:30:00+02:00", DAY_MS, zone),
                ["2027-10-30T02:30:00+02:00", "2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"]
            );
        }
        assert_eq!(
            times("2027-10-31T01:30:00+02:00", DAY_MS / 24, BERLIN),
            ["2027-10-31T01:30:00+02:00", "2027-10-31T02:30:00+02:00", "2027-10-31T02:30:00+01:00"]
        );
    }

    #[test]
    fn the_run_from_any_time_is_the_first_that_is_not_earlier() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let timetable = Timetable {
                first: 1_300_000_000_000 + random.i64(0..400 * DAY_MS),
                every_ms: [1000, 5_400_000, DAY_MS, 7 * DAY_MS][random.usize(..4)],
                time_zone: [BERLIN, "Pacific/Apia", "Australia/Lord_Howe", "+05:30"][random.usize(..4)],
            };
            let time = timetable.first + random.i64(-DAY_MS..2000 * DAY_MS);
            let run = timetable.run_from(time);
            assert!(timetable.time_of(run) >= time && (run == 0 || timetable.time_of(run - 1) < time));
            assert!(timetable.time_after(timetable.time_of(run)) > timetable.time_of(run));
        }
    }

    #[test]
    fn only_real_zones_are_zones() {
        assert!(["UTC", BERLIN, "-08:00"].into_iter().all(is_time_zone));
        assert!(!["", "Europe/Berln", "../../etc/passwd"].into_iter().any(is_time_zone));
        assert_eq!(local_time(0, BERLIN), "1970-01-01 01:00:00 Europe/Berlin");
    }
}
