//! Keeps a store within its limits of age and size, and from filling its disk.

use anyhow::Result;
use config::{ConfigError, Configuration};
use model::records::{ApplicationId, Timestamp};
use rusqlite::{OptionalExtension, Row, params};
use rustix::fs::statvfs;

use crate::totals::HOUR_MS;
use crate::writer::Writer;

const RETAIN_SECONDS: &str = "heddle.rm.history.retain-seconds";
const MAX_MB: &str = "heddle.rm.history.max-mb";
/// One step drops at most this many applications or packs, so that records and reads do not wait long.
const ROWS_PER_STEP: usize = 100;
/// Totals are dropped only if there are more than one for each of this many bytes of the limit. That is about a third
/// of the store.
const BYTES_PER_TOTAL: i64 = 512;
const MIN_FREE_BYTES: u64 = 1 << 30;
/// A store may grow to this size however full its disk is.
const MIN_BYTES: i64 = if cfg!(test) { 0 } else { 64 << 20 };

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub(crate) age_ms: Timestamp,
    pub(crate) bytes: i64,
    /// With less than this free on its disk, the file stops growing.
    pub(crate) min_free_bytes: u64,
}

impl Limits {
    pub fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        let positive = |key, default: i64| match conf.number(key, default)? {
            number @ 1.. => Ok(number),
            _ => Err(conf.invalid(key, "at least 1")),
        };
        Ok(Self {
            age_ms: positive(RETAIN_SECONDS, 90 * 86_400)?.saturating_mul(1000),
            bytes: positive(MAX_MB, 10_240)?.saturating_mul(1 << 20),
            min_free_bytes: MIN_FREE_BYTES,
        })
    }
}

impl Writer {
    /// Drops some of the oldest rows, if a limit is passed. Returns whether there may be more to drop.
    pub(crate) fn expire(&mut self, now: Timestamp) -> Result<bool> {
        let cutoff = now.saturating_sub(self.limits.age_ms);
        let max_bytes = self.max_bytes()?;
        let mut has_checked_totals = false;
        for _ in 0..ROWS_PER_STEP {
            let oldest = self.oldest_application()?;
            if let Some(oldest) = oldest.filter(|(ended, _)| *ended <= cutoff) {
                self.drop_application(oldest)?;
                continue;
            }
            if self.bytes()? <= max_bytes {
                return Ok(false);
            }
            if !std::mem::replace(&mut has_checked_totals, true) && self.has_too_many_totals(max_bytes)? {
                self.drop_totals()?;
                return Ok(true);
            }
            // A running application's containers go only when they are older than every ended application.
            let pack = self.oldest_pack_of_no_ended_application()?;
            match (pack.filter(|(latest, _)| oldest.is_none_or(|(ended, _)| *latest < ended)), oldest) {
                (Some(pack), _) => self.drop_pack(pack)?,
                (None, Some(oldest)) => self.drop_application(oldest)?,
                (None, None) => return Ok(false),
            }
        }
        Ok(true)
    }

    /// On a disk that is nearly full, a sixteenth of the file is kept free for new rows. Dropping more would not give
    /// the disk any room, because the file does not shrink.
    fn max_bytes(&self) -> Result<i64> {
        let is_nearly_full = statvfs(&self.dir)
            .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < self.limits.min_free_bytes);
        if !is_nearly_full {
            return Ok(self.limits.bytes);
        }
        let file = self.pragma("page_count")? * self.pragma("page_size")?;
        Ok((file - file / 16).max(MIN_BYTES).min(self.limits.bytes))
    }

    fn pragma(&self, name: &str) -> Result<i64> {
        Ok(self.connection.pragma_query_value(None, name, |row| row.get(0))?)
    }

    /// The pages that are in use. The file does not shrink, but its free pages are used again.
    pub(crate) fn bytes(&self) -> Result<i64> {
        Ok((self.pragma("page_count")? - self.pragma("freelist_count")?) * self.pragma("page_size")?)
    }

    fn oldest_application(&self) -> Result<Option<(Timestamp, ApplicationId)>> {
        let query = "SELECT ended, cluster, number FROM applications ORDER BY ended LIMIT 1";
        let read = |row: &Row| Ok((row.get(0)?, ApplicationId::new(row.get(1)?, row.get(2)?)));
        Ok(self.connection.query_row(query, [], read).optional()?)
    }

    /// The time and the rowid of the oldest pack, unless that belongs to an ended application.
    fn oldest_pack_of_no_ended_application(&self) -> Result<Option<(Timestamp, i64)>> {
        let query = "
            SELECT latest, pack FROM (SELECT rowid AS pack, cluster, number, latest FROM packs ORDER BY position LIMIT 1) p
            WHERE NOT EXISTS (SELECT 1 FROM applications a WHERE a.cluster = p.cluster AND a.number = p.number)";
        Ok(self.connection.query_row(query, [], |row| Ok((row.get(0)?, row.get(1)?))).optional()?)
    }

    fn drop_application(&mut self, (ended, id): (Timestamp, ApplicationId)) -> Result<()> {
        self.begin()?;
        for table in ["applications", "packs"] {
            let delete = format!("DELETE FROM {table} WHERE cluster = ? AND number = ?");
            self.connection.execute(&delete, params![id.cluster_timestamp, id.number])?;
        }
        self.progress.records_since = self.progress.records_since.max(ended + 1);
        Ok(())
    }

    fn drop_pack(&mut self, (latest, rowid): (Timestamp, i64)) -> Result<()> {
        self.begin()?;
        self.connection.execute("DELETE FROM packs WHERE rowid = ?", [rowid])?;
        self.progress.records_since = self.progress.records_since.max(latest + 1);
        Ok(())
    }

    /// A backup has its applications first, so an old one can expire before its packs are restored. This drops such
    /// packs from those that the present entry has restored.
    pub(crate) fn drop_restored_packs_of_expired_applications(&self) -> Result<()> {
        let delete = "
            DELETE FROM packs WHERE position = ? AND latest < ?
            AND NOT EXISTS (SELECT 1 FROM applications a WHERE a.cluster = packs.cluster AND a.number = packs.number)";
        self.connection.execute(delete, [self.progress.position, self.progress.records_since])?;
        Ok(())
    }

    fn has_too_many_totals(&self, max_bytes: i64) -> Result<bool> {
        let count: i64 = self.connection.query_row("SELECT count(*) FROM totals", [], |row| row.get(0))?;
        Ok(count > max_bytes / BYTES_PER_TOTAL)
    }

    /// Drops one hour. The totals of tags go first, because some frameworks give each application a tag of its own.
    fn drop_totals(&mut self) -> Result<()> {
        self.begin()?;
        let query = "SELECT is_tag, min(hour) FROM totals WHERE is_tag = (SELECT max(is_tag) FROM totals)";
        let (is_tag, hour): (i64, i64) =
            self.connection.query_row(query, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
        self.connection.execute("DELETE FROM totals WHERE is_tag = ? AND hour = ?", [is_tag, hour])?;
        self.progress.totals_since = self.progress.totals_since.max((hour + 1) * HOUR_MS);
        Ok(())
    }
}
