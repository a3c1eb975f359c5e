//! Limits how much of the audit log one user's long commands can fill, so that they cannot push other lines out.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use model::records::Refusal;
use model::text::shown;

const PERIOD: Duration = Duration::from_secs(3600);
/// In one period, a user may fill one part in this many of the log's space.
const PARTS: u64 = 64;
/// This much of each command is not counted, because any other field may be about as long.
const FREE_BYTES: u64 = 256;
/// The most users that are counted apart in one period. All further users share one count.
const MAX_USERS: usize = 1024;

pub(super) struct CommandBudget {
    limit_bytes: u64,
    period_start: Instant,
    used_bytes: BTreeMap<String, u64>,
    used_bytes_of_others: u64,
}

impl CommandBudget {
    pub(super) fn new(space_bytes: u64, now: Instant) -> Self {
        let limit_bytes = space_bytes / PARTS;
        Self { limit_bytes, period_start: now, used_bytes: BTreeMap::new(), used_bytes_of_others: 0 }
    }

    /// The command that crosses the limit is still taken, so even a small log takes the longest command.
    pub(super) fn charge(&mut self, user: &str, bytes: u64, now: Instant) -> Result<(), Refusal> {
        if bytes <= FREE_BYTES {
            return Ok(());
        }
        if now >= self.period_start + PERIOD {
            self.period_start = now;
            self.used_bytes.clear();
            self.used_bytes_of_others = 0;
        }
        let used = if self.used_bytes.len() < MAX_USERS || self.used_bytes.contains_key(user) {
            self.used_bytes.entry(user.to_owned()).or_default()
        } else {
            &mut self.used_bytes_of_others
        };
        if *used >= self.limit_bytes {
            return Err(Refusal::general(format!(
                "Long commands of {} have filled {} KiB of the audit log, which is the limit for an hour. Send a \
                 script as the input of `heddle task exec -i ID TASK -- sh`",
                shown(user),
                self.limit_bytes >> 10
            )));
        }
        *used += bytes - FREE_BYTES;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_user_has_a_limit_for_each_period_and_new_names_do_not_escape_it() {
        let start = Instant::now();
        let mut budget = CommandBudget::new(PARTS * 3000, start);
        let mut taken =
            |user: &str, now| (0..10).filter(|_| budget.charge(user, FREE_BYTES + 1000, now).is_ok()).count();
        assert_eq!([taken("ann", start), taken("bob", start), taken("ann", start + PERIOD / 2)], [3, 3, 0]);
        assert_eq!(taken("ann", start + PERIOD), 3);
        let of_strangers: usize = (0..5000).map(|name| taken(&name.to_string(), start + PERIOD)).sum();
        assert_eq!(of_strangers, 3 * MAX_USERS);
    }
}
