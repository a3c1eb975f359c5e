//! Formats numbers, sizes, durations and wait reasons for people.

use model::records::{ExitStatus, Resources};
use model::wait::{Figure, Wait};

pub(crate) fn number(count: i64) -> String {
    let digits = count.unsigned_abs().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if count < 0 { "-" } else { "" }, groups.join(","))
}

pub(crate) fn counted(count: i64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

pub(crate) fn memory(mb: i64) -> String {
    let mut amount = mb as f64;
    let mut unit = "MiB";
    for larger in ["GiB", "TiB", "PiB"] {
        if amount >= 1024.0 {
            amount /= 1024.0;
            unit = larger;
        }
    }
    let places = usize::from(amount < 100.0);
    format!("{}\u{a0}{unit}", format!("{amount:.places$}").trim_end_matches(".0"))
}

pub(crate) fn size(size: &Resources) -> String {
    let custom = size.custom().iter().map(|it| format!(", {}{} {}", number(it.amount), it.unit, it.name));
    let vcores = counted(size.vcores, "vcore").replace(' ', "\u{a0}");
    format!("{}, {vcores}{}", memory(size.memory_mb), custom.collect::<String>())
}

pub(crate) fn duration(ms: i64) -> String {
    let pair = |large: i64, unit: &str, small: i64, small_unit: &str| match small {
        0 => format!("{large} {unit}"),
        _ => format!("{large} {unit} {small} {small_unit}"),
    };
    match ms.max(0) / 1000 {
        0 => format!("{} ms", ms.max(0)),
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => pair(seconds / 60, "min", seconds % 60, "s"),
        seconds @ ..86_400 => pair(seconds / 3600, "h", seconds / 60 % 60, "min"),
        seconds => pair(seconds / 86_400, "d", seconds / 3600 % 24, "h"),
    }
}

/// The scheduler's sentence without its figures, key and holders, which a page shows apart.
pub(crate) fn headline(wait: Wait) -> String {
    let text = wait.summary().replace(&wait.size.to_string(), &format!("({})", size(&wait.size))) + ".";
    text.replace(" x (", " × (").replace("master of (", "master (")
}

/// How much of the limit is taken, and which key sets it.
pub(crate) fn details(wait: Wait) -> String {
    let advice = wait.advice().map(|advice| format!(" {advice}.")).unwrap_or_default();
    let figure = |figure: Figure| match figure {
        Figure::Resources(amount) => size(&amount),
        Figure::Applications(count) => count.to_string(),
    };
    let figures = match (wait.used.map(figure), wait.allowed.map(figure)) {
        (Some(used), Some(allowed)) => format!("In use: {used}. Limit: {allowed}."),
        (None, Some(allowed)) => format!("Limit: {allowed}."),
        (_, None) => String::new(),
    };
    figures + &advice
}

/// How a container ended, and the CSS class to show it with.
pub(crate) fn ending(exit: ExitStatus) -> (String, &'static str) {
    let (words, tone) = match exit {
        ExitStatus::SUCCESS => ("Succeeded", "succeeded"),
        ExitStatus::PREEMPTED => ("Preempted", "preempted"),
        ExitStatus::EVICTED => ("Evicted", "preempted"),
        ExitStatus::ABORTED => ("Withdrawn", "killed"),
        ExitStatus::KILLED_BY_MASTER
        | ExitStatus::KILLED_BY_MANAGER
        | ExitStatus::KILLED_AFTER_APPLICATION_END => ("Stopped", "killed"),
        ExitStatus::EXCEEDED_MEMORY | ExitStatus::EXCEEDED_VIRTUAL_MEMORY => ("Out of memory", "failed"),
        ExitStatus::EXCEEDED_TIME_LIMIT => ("Out of time", "failed"),
        ExitStatus::DISKS_FAILED => ("Disks failed", "failed"),
        ExitStatus::EXCESS_LOGS => ("Logged too much", "failed"),
        ExitStatus::INVALID => ("Never ran", "failed"),
        other => return (format!("Exit {other}"), "failed"),
    };
    (words.to_owned(), tone)
}

#[cfg(test)]
mod tests {
    use model::wait::{Limit, TRUSTED_USERS};

    use super::*;

    #[test]
    fn a_lack_of_eligible_nodes_is_explained_by_its_key() {
        for (key, cause) in [(TRUSTED_USERS, "not root"), ("another.key", "a placement rule")] {
            let wait = Wait {
                limit: Limit::NoEligibleNode,
                size: Resources::new(1024, 1),
                count: 1,
                is_master: false,
                container: None,
                queue: "root.a".into(),
                partition: String::new(),
                allowed: None,
                used: None,
                holders: Vec::new(),
                key: Some(key.into()),
            };
            assert!(headline(wait.clone()).contains(cause), "{wait}");
            assert_eq!(details(wait), format!(" The limit is set by {key}."));
        }
    }
}
