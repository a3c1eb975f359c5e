//! Sizes and times, as people type and read them.

use std::time::Duration;

use chrono::{DateTime, Local};
use model::records::{Resources, Timestamp};

/// Reads `512m`, `1.5g`, `2GiB` or bare MiB, and rounds up to whole MiB. Every unit is a power of 1024.
pub fn parse_size_mb(text: &str) -> Result<i64, String> {
    const EXPECTED: &str = "expected a size above 0, such as 512m, 2g or 2GiB; a bare number is MiB";
    let (number, unit) = number_and_unit(text).ok_or(EXPECTED)?;
    let mebibytes = match unit.as_str() {
        "k" | "kb" | "ki" | "kib" => number / 1024.0,
        "" | "m" | "mb" | "mi" | "mib" => number,
        "g" | "gb" | "gi" | "gib" => number * 1024.0,
        "t" | "tb" | "ti" | "tib" => number * 1024.0 * 1024.0,
        _ => return Err(EXPECTED.to_owned()),
    };
    match mebibytes.ceil() {
        0.0 => Err(EXPECTED.to_owned()),
        whole if whole > f64::from(i32::MAX) => Err("expected a size below 2048 TiB".to_owned()),
        whole => Ok(whole as i64),
    }
}

/// Reads `500ms`, `90s`, `5m`, `2h`, `1d`, `2w` or bare seconds.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    const EXPECTED: &str = "expected a time such as 90s, 5m or 2h; a bare number is seconds";
    const DAY: f64 = 24.0 * 3600.0;
    let (number, unit) = number_and_unit(text).ok_or(EXPECTED)?;
    let seconds = match unit.as_str() {
        "ms" => number / 1000.0,
        "" | "s" => number,
        "m" | "min" => number * 60.0,
        "h" => number * 3600.0,
        "d" => number * DAY,
        "w" => number * 7.0 * DAY,
        _ => return Err(EXPECTED.to_owned()),
    };
    if seconds > 3650.0 * DAY {
        return Err("expected a time of at most 3650d".to_owned());
    }
    Ok(Duration::from_secs_f64(seconds))
}

/// Rounds a timeout up to the whole seconds that YARN's calls take.
pub fn whole_seconds(span: Duration) -> i32 {
    span.as_millis().div_ceil(1000).try_into().unwrap_or(i32::MAX)
}

fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    Some((text.strip_suffix(unit)?.parse().ok()?, unit.trim_start().to_ascii_lowercase()))
}

/// `512 MiB`, `2 GiB`, `1.5 GiB`.
pub fn size(mebibytes: i64) -> String {
    let (amount, unit) = match mebibytes {
        ..1024 => return format!("{mebibytes} MiB"),
        1024..1_048_576 => (mebibytes as f64 / 1024.0, "GiB"),
        _ => (mebibytes as f64 / 1_048_576.0, "TiB"),
    };
    format!("{} {unit}", format!("{amount:.1}").trim_end_matches(".0"))
}

/// `2 GiB, 1 vcore, 2 yarn.io/gpu`.
pub fn resources(amounts: &Resources) -> String {
    let mut parts = vec![size(amounts.memory_mb), count(amounts.vcores, "vcore")];
    parts.extend(amounts.custom().iter().map(|held| format!("{}{} {}", held.amount, held.unit, held.name)));
    parts.join(", ")
}

/// `1 node`, `3 nodes`.
pub fn count(number: impl ToString, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// `0.4s`, `42s`, `5m07s`, `3h02m`, `2d05h`.
pub fn time(span: Duration) -> String {
    match span.as_secs() {
        ..10 => format!("{:.1}s", span.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

/// The time between two readings of wall clocks, which may disagree.
pub fn time_between(start: Timestamp, end: Timestamp) -> String {
    time(Duration::from_millis(end.saturating_sub(start).try_into().unwrap_or(0)))
}

/// The local date and time. Empty for 0, which stands for "not yet".
pub fn date(moment: Timestamp) -> String {
    let known = DateTime::from_timestamp_millis(moment).filter(|_| moment > 0);
    known.map(|utc| utc.with_timezone(&Local).format("%Y-%m-%d %H:%M:%S").to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_mebibytes() {
        for (text, mebibytes) in
            [("512", 512), ("512m", 512), ("2g", 2048), ("2GiB", 2048), (" 1.5 GB", 1536), ("1k", 1)]
        {
            assert_eq!(parse_size_mb(text), Ok(mebibytes), "{text}");
        }
        for text in ["", "g", "0", "-1g", "1,5g", "1e3", "2x", "1.2.3", "NaN", "9999t", &"9".repeat(400)] {
            assert!(parse_size_mb(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_read_with_their_units() {
        for (text, millis) in [("90", 90_000), ("90s", 90_000), ("5m", 300_000), ("250ms", 250), ("0", 0)] {
            assert_eq!(parse_time(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "s", "-1s", "5 fortnights", "inf", &"9".repeat(400)] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn amounts_print_briefly() {
        assert_eq!([size(512), size(1536), size(10_240)], ["512 MiB", "1.5 GiB", "10 GiB"]);
        assert_eq!(resources(&Resources::new(2048, 1)), "2 GiB, 1 vcore");
        assert_eq!(
            [time_between(0, 400), time_between(0, 307_000), time_between(9, 0)],
            ["0.4s", "5m07s", "0.0s"]
        );
    }
}
