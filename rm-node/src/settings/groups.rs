//! A user's groups: from a static mapping, or else from the operating system.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use config::account::{Passwd, group_name};
use config::{ConfigError, Configuration};
use model::records::{Refusal, Timestamp};
use model::text::shown;
use rm_core::records::{Reading, StaticGroups};

/// Callers choose their names, so the cache is emptied when it holds this many.
const MAX_CACHED_USERS: usize = 10_000;

pub(crate) struct Groups {
    lifetime: Duration,
    cache: Mutex<HashMap<String, Cached>>,
}

struct Cached {
    groups: Vec<String>,
    since: Instant,
    /// The time of the static mapping that was in force at the look-up. A refresh changes it, and so makes the entry
    /// stale.
    reading: Timestamp,
}

impl Groups {
    pub(super) fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        let lifetime = Duration::from_secs(conf.number("hadoop.security.groups.cache.secs", 300)?);
        Ok(Self { lifetime, cache: Mutex::default() })
    }

    /// The primary group comes first. A user with no account here has no groups.
    pub(crate) async fn of(&self, user: &str, fixed: &Reading<StaticGroups>) -> Result<Vec<String>, Refusal> {
        if let Some(groups) = fixed.value.get(user) {
            return Ok(groups.clone());
        }
        let cache = || self.cache.lock().expect("a panic ends the process");
        let is_fresh =
            |cached: &&Cached| cached.reading == fixed.at && cached.since.elapsed() < self.lifetime;
        if let Some(cached) = cache().get(user).filter(is_fresh) {
            return Ok(cached.groups.clone());
        }
        let name = user.to_owned();
        // The name service may be a slow directory server.
        let look_up = tokio::task::spawn_blocking(move || SystemGroups::of(&name));
        let found = look_up.await.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
            Refusal::general(format!(
                "The resource manager cannot look up the groups of {}: {error}. Try again, or have an admin check \
                 the directory service and /etc/nsswitch.conf on its host",
                shown(user)
            ))
        })?;
        if found.is_complete {
            let mut cache = cache();
            if cache.len() >= MAX_CACHED_USERS {
                cache.clear();
            }
            let cached = Cached { groups: found.names.clone(), since: Instant::now(), reading: fixed.at };
            cache.insert(user.to_owned(), cached);
        }
        Ok(found.names)
    }
}

struct SystemGroups {
    names: Vec<String>,
    /// Whether the account and each of its groups were found. Only such an answer is cached, because a directory
    /// service that is down often answers "not found".
    is_complete: bool,
}

impl SystemGroups {
    fn of(user: &str) -> io::Result<Self> {
        let Some(account) = Passwd::by_name(user)? else {
            return Ok(Self { names: Vec::new(), is_complete: false });
        };
        let ids = account.group_ids()?;
        let mut names = Vec::new();
        for &id in &ids {
            names.extend(group_name(id)?);
        }
        Ok(Self { is_complete: names.len() == ids.len(), names })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_user_who_was_found_is_cached() {
        let conf = Configuration::default();
        let groups = Groups::read(&conf).unwrap();
        let fixed = Reading::default();
        assert_eq!(groups.of("root", &fixed).await.unwrap()[0], "root");
        assert_eq!(groups.of("no such user", &fixed).await.unwrap(), [""; 0]);
        assert_eq!(groups.cache.lock().unwrap().keys().collect::<Vec<_>>(), ["root"]);
    }
}
