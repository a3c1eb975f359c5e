//! Chooses the logs to remove and the container to kill when a disk fills. It has no I/O and no clock.

use std::time::Duration;

use model::records::{ApplicationId, ContainerId};

use super::space::{Amount, Space, Usage};

/// A container counts as a writer if it has written within this time.
const WRITER_SECONDS: i64 = 10;

/// The logs that an ended application has on one disk.
pub(super) struct EndedLogs {
    pub(super) id: ApplicationId,
    pub(super) age: Duration,
    pub(super) taken: Amount,
}

/// Chooses the logs to remove to make up for a shortage. Logs are ranked by age times size, so that one large log does
/// not cause the removal of all older small ones.
pub(super) fn choose_for_room(logs: &[EndedLogs], shortage: Amount) -> Vec<ApplicationId> {
    // The part of the shortage that removing these logs would make up for.
    let share = |logs: &EndedLogs| {
        let (taken, lacking) = match shortage.bytes {
            0 => (logs.taken.inodes, shortage.inodes),
            _ => (logs.taken.bytes, shortage.bytes),
        };
        taken as f64 / lacking as f64
    };
    // If the disk is full of other files, removing logs would not help.
    if shortage == Amount::default() || logs.iter().map(share).sum::<f64>() < 0.05 {
        return Vec::new();
    }
    let weight = |logs: &EndedLogs| share(logs) * logs.age.as_secs_f64();
    let mut candidates: Vec<&EndedLogs> = logs.iter().collect();
    candidates.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    let mut chosen = Vec::new();
    let mut made_up = 0.0;
    for logs in candidates {
        if made_up >= 1.0 {
            break;
        }
        made_up += share(logs);
        chosen.push(logs.id);
    }
    chosen
}

/// The running container to end on a nearly full disk, if one is to blame. `now` is in seconds since 1970.
pub(super) fn largest_writer(
    containers: impl IntoIterator<Item = (ContainerId, Usage)>,
    space: &Space,
    now: i64,
) -> Option<(ContainerId, Usage)> {
    let is_writer =
        |usage: &Usage| usage.modified >= now - WRITER_SECONDS && space.is_large_share(usage.taken.bytes);
    containers.into_iter().filter(|(_, usage)| is_writer(usage)).max_by_key(|(_, usage)| usage.taken.bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(bytes: u64) -> Amount {
        Amount { bytes, inodes: 1 }
    }

    #[test]
    fn old_and_large_logs_go_first_and_only_as_many_as_help() {
        let logs = [(1, 900, 1), (2, 800, 100), (3, 700, 100), (4, 20, 100)].map(|(number, age, size)| {
            EndedLogs { id: ApplicationId::new(1, number), age: Duration::from_secs(age), taken: bytes(size) }
        });
        let chosen = |bytes, inodes| -> Vec<_> {
            choose_for_room(&logs, Amount { bytes, inodes }).iter().map(|id| id.number).collect()
        };
        assert_eq!(chosen(150, 0), [2, 3]);
        assert_eq!(chosen(0, 2), [1, 2]);
        assert_eq!(chosen(400, 0), [2, 3, 4, 1]);
        assert!(chosen(0, 0).is_empty() && chosen(1_000_000, 0).is_empty());
    }

    #[test]
    fn neither_an_idle_container_nor_a_small_one_is_the_largest_writer() {
        let space = Space { total: bytes(8000), free: bytes(100) };
        let victim = |containers: &[(i64, u64, i64)]| {
            let usages = containers.iter().map(|&(number, size, modified)| {
                let id = ApplicationId::new(1, 1).attempt(1).container(number);
                (id, Usage { taken: bytes(size), length: size, modified })
            });
            largest_writer(usages, &space, 1000).map(|(id, _)| id.number)
        };
        assert_eq!(victim(&[(1, 5000, 900), (2, 200, 1000), (3, 900, 999)]), Some(3));
        assert_eq!(victim(&[(1, 5000, 900), (2, 50, 1000)]), None);
    }
}
