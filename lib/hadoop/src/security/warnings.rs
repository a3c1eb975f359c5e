//! Rate-limits the warnings that remote callers can cause, so that they cannot flood the log.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(60);
const MAX_IN_INTERVAL: usize = 64;

/// Logs the same text at most once a minute.
pub fn warn_seldom(text: String) {
    static RECENT: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());
    let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    recent.retain(|_, at| at.elapsed() < INTERVAL);
    if recent.len() < MAX_IN_INTERVAL && !recent.contains_key(&text) {
        tracing::warn!("{text}");
        recent.insert(text, Instant::now());
    }
}
