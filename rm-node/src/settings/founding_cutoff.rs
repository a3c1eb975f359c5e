//! Which founding tokens have been replaced or revoked, remembered outside the data folder.
//!
//! The replicated state knows this too, but a founding token must stay void when that state is lost. So each RM
//! keeps one time, the cutoff, and refuses every founding token that was issued before it.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::{Context, Result};
use model::claims::{UserClaim, invalid_token};
use model::records::{Refusal, Timestamp};

pub(crate) struct FoundingCutoff {
    time: AtomicI64,
    /// One copy is beside `token.key`, which often outlasts the data disk but may be read-only. The other is beside
    /// the data folder. The lock is held while they are written.
    files: Mutex<Vec<PathBuf>>,
}

impl FoundingCutoff {
    pub(super) fn new(files: Vec<PathBuf>) -> Self {
        Self { time: AtomicI64::new(0), files: Mutex::new(files) }
    }

    /// Takes the latest time that any copy holds. A copy that exists must be readable.
    pub(super) fn load(&self) -> Result<()> {
        for path in self.files.lock().expect("a panic ends the process").iter() {
            let text = match std::fs::read_to_string(path) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    continue;
                }
                text => text.with_context(|| format!("cannot read {}", path.display()))?,
            };
            let time = text.trim().parse().with_context(|| {
                format!("{} is damaged; remove it, and this manager will write it again", path.display())
            })?;
            self.time.fetch_max(time, Ordering::Relaxed);
        }
        Ok(())
    }

    pub(crate) fn get(&self) -> Timestamp {
        self.time.load(Ordering::Relaxed)
    }

    /// Moves the cutoff to `time` unless it is later already, and writes every copy. This blocks on the disks.
    pub(super) fn raise(&self, time: Timestamp) {
        self.time.fetch_max(time, Ordering::Relaxed);
        let files = self.files.lock().expect("a panic ends the process");
        let text = format!("{}\n", self.get());
        let mut failures = Vec::new();
        for path in files.iter() {
            if let Err(error) = durable::replace(path, 0o600, text.as_bytes()) {
                failures.push(format!("{}: {error}", path.display()));
            }
        }
        if !failures.is_empty() && failures.len() == files.len() {
            tracing::error!("cannot record which founding tokens have ended: {}", failures.join("; "));
        }
    }

    /// Refuses a founding token that was issued before the cutoff.
    pub(crate) fn check(&self, claim: &UserClaim) -> Result<(), Refusal> {
        if claim.is_founding() && claim.issued < self.get() {
            return Err(invalid_token(
                "this founding token has been revoked, or replaced by a later founding token. Make another with \
                 `heddle token recover` on a resource manager's host",
            ));
        }
        Ok(())
    }
}
