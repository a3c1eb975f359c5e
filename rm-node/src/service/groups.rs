//! A user's groups: from a static mapping, or else from the operating system.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use protocol::config::{ConfigError, Configuration, split_list};

const STATIC_MAPPING: &str = "hadoop.user.group.static.mapping.overrides";
/// Callers choose their names, so the cache is emptied when it holds this many.
const MAX_CACHED_USERS: usize = 10_000;

pub(super) struct Groups {
    fixed: HashMap<String, Vec<String>>,
    lifetime: Duration,
    cache: Mutex<HashMap<String, (Instant, Vec<String>)>>,
}

impl Groups {
    pub(super) fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        let mut fixed = HashMap::new();
        for entry in
            conf.text(STATIC_MAPPING)?.unwrap_or_default().split(';').filter(|entry| !entry.trim().is_empty())
        {
            let (user, groups) = entry.split_once('=').unwrap_or((entry, ""));
            if user.trim().is_empty() || groups.contains('=') {
                return Err(conf.invalid(STATIC_MAPPING, "entries such as alice=staff,dev;bob=staff"));
            }
            fixed.insert(user.trim().to_owned(), split_list(groups).map(str::to_owned).collect());
        }
        let lifetime = Duration::from_secs(conf.number("hadoop.security.groups.cache.secs", 300)?);
        Ok(Self { fixed, lifetime, cache: Mutex::default() })
    }

    /// The primary group comes first.
    pub(super) async fn of(&self, user: &str) -> Vec<String> {
        if let Some(groups) = self.fixed.get(user) {
            return groups.clone();
        }
        let cache = || self.cache.lock().expect("a panic ends the process");
        if let Some((_, groups)) = cache().get(user).filter(|(at, _)| at.elapsed() < self.lifetime) {
            return groups.clone();
        }
        let name = user.to_owned();
        // The name service may be a slow directory server.
        let groups = tokio::task::spawn_blocking(move || system_groups(&name)).await.unwrap_or_default();
        let mut cache = cache();
        if cache.len() >= MAX_CACHED_USERS {
            cache.clear();
        }
        cache.insert(user.to_owned(), (Instant::now(), groups.clone()));
        groups
    }
}

fn system_groups(name: &str) -> Vec<String> {
    let Some(user) = uzers::get_user_by_name(name) else { return Vec::new() };
    let mut groups = user.groups().unwrap_or_default();
    groups.sort_by_key(|group| group.gid() != user.primary_group_id());
    groups.iter().map(|group| group.name().to_string_lossy().into_owned()).collect()
}
