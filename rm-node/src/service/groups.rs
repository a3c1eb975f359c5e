//! A user's groups: from a static mapping, or else from the operating system.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use protocol::config::{ConfigError, Configuration, split_list};
use protocol::records::{Timestamp, wall_clock};

use crate::roster::{Reading, StaticGroups};

const STATIC_MAPPING: &str = "hadoop.user.group.static.mapping.overrides";
/// Callers choose their names, so the cache is emptied when it holds this many.
const MAX_CACHED_USERS: usize = 10_000;

pub(super) struct Groups {
    fixed: Reading<StaticGroups>,
    lifetime: Duration,
    cache: Mutex<HashMap<String, Cached>>,
}

struct Cached {
    groups: Vec<String>,
    since: Instant,
    /// The time of the reading that was in force. A refresh makes the entry stale.
    reading: Timestamp,
}

pub(super) fn read_static(conf: &Configuration) -> Result<Reading<StaticGroups>, ConfigError> {
    let mut fixed = StaticGroups::new();
    for entry in
        conf.text(STATIC_MAPPING)?.unwrap_or_default().split(';').filter(|entry| !entry.trim().is_empty())
    {
        let (user, groups) = entry.split_once('=').unwrap_or((entry, ""));
        if user.trim().is_empty() || groups.contains('=') {
            return Err(conf.invalid(STATIC_MAPPING, "entries such as alice=staff,dev;bob=staff"));
        }
        fixed.insert(user.trim().to_owned(), split_list(groups).map(str::to_owned).collect());
    }
    Ok(Reading::new(fixed, wall_clock()))
}

impl Groups {
    pub(super) fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        let lifetime = Duration::from_secs(conf.number("hadoop.security.groups.cache.secs", 300)?);
        Ok(Self { fixed: read_static(conf)?, lifetime, cache: Mutex::default() })
    }

    /// The primary group comes first.
    pub(super) async fn of(&self, user: &str, refreshed: &Reading<StaticGroups>) -> Vec<String> {
        let fixed = self.fixed.or_later(refreshed);
        if let Some(groups) = fixed.value.get(user) {
            return groups.clone();
        }
        let cache = || self.cache.lock().expect("a panic ends the process");
        let is_fresh =
            |cached: &&Cached| cached.reading == fixed.at && cached.since.elapsed() < self.lifetime;
        if let Some(cached) = cache().get(user).filter(is_fresh) {
            return cached.groups.clone();
        }
        let name = user.to_owned();
        // The name service may be a slow directory server.
        let groups = tokio::task::spawn_blocking(move || system_groups(&name)).await.unwrap_or_default();
        let mut cache = cache();
        if cache.len() >= MAX_CACHED_USERS {
            cache.clear();
        }
        cache.insert(
            user.to_owned(),
            Cached { groups: groups.clone(), since: Instant::now(), reading: fixed.at },
        );
        groups
    }
}

fn system_groups(name: &str) -> Vec<String> {
    let Some(user) = uzers::get_user_by_name(name) else { return Vec::new() };
    let mut groups = user.groups().unwrap_or_default();
    groups.sort_by_key(|group| (group.gid() != user.primary_group_id(), group.gid()));
    groups.dedup_by_key(|group| group.gid());
    groups.iter().map(|group| group.name().to_string_lossy().into_owned()).collect()
}
