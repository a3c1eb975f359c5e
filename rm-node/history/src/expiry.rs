//! Keeps a store within its limits of age and size.

use anyhow::Result;
use config::{ConfigError, Configuration};
use model::records::{ApplicationId, Timestamp};
use rusqlite::{OptionalExtension, Row, params};

use crate::totals::HOUR_MS;
use crate::writer::Writer;

const RETAIN_SECONDS: &str = "heddle.rm.history.retain-seconds";
const MAX_MB: &str = "heddle.rm.history.max-mb";
/// One step drops at most this many applications or packs, so that records and reads do not wait long.
const ROWS_PER_STEP: usize = 100;
/// Totals are dropped only if there are more than one for each of this many bytes of the limit. That is about a third
/// of the store.
const BYTES_PER_TOTAL: i64 = 512;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub(crate) age_ms: Timestamp,
    pub(crate) bytes: i64,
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
        })
    }
}

impl Writer {
    /// Drops some of the oldest rows, if a limit is passed. Returns whether there may be more to drop.
    pub(crate) fn expire(&mut self, now: Timestamp) -> Result<bool> {
        let cutoff = now.saturating_sub(self.limits.age_ms);
        let mut has_checked_totals = false;
        for _ in 0..ROWS_PER_STEP {
            let oldest = self.oldest_application()?;
            if let Some(oldest) = oldest.filter(|(ended, _)| *ended <= cutoff) {
                self.drop_application(oldest)?;
                continue;
            }
            if self.bytes()? <= self.limits.bytes {
                return Ok(false);
            }
            if !std::mem::replace(&mut has_checked_totals, true) && self.has_too_many_totals()? {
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

    /// The pages that are in use. The file does not shrink, but its free pages are used again.
    pub(crate) fn bytes(&self) -> Result<i64> {
        let pragma = |name| self.connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
        Ok((pragma("page_count")? - pragma("freelist_count")?) * pragma("page_size")?)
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

    fn has_too_many_totals(&self) -> Result<bool> {
        let count: i64 = self.connection.query_row("SELECT count(*) FROM totals", [], |row| row.get(0))?;
        Ok(count > self.limits.bytes / BYTES_PER_TOTAL)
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
