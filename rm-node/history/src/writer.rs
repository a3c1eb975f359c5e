//! The only writer of a store. It gathers records into packs and totals, and writes each batch in one transaction.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use model::records::{ApplicationId, Timestamp, wall_clock};
use rm_core::state::ClusterState;
use rusqlite::{Connection, OptionalExtension, params};
use rustc_hash::FxHashMap;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::application::EndedApplication;
use crate::containers::{Pack, block_of};
use crate::copying::Copying;
use crate::database::{self, Gap, LogPosition, Progress, blob, decode, encode, log_position};
use crate::expiry::Limits;
use crate::handle::Status;
use crate::queue::{Account, Item, Queue, Record};
use crate::rows::{ApplicationRow, PackRow, Rows, TotalRow};
use crate::tasks::JobTasks;
use crate::totals::{Amounts, Tally};

/// The hour, the user, the queue and the tag. The total of all applications, with tags or without, has an empty tag.
type TotalKey = (i64, Arc<str>, Arc<str>, Arc<str>);

pub(crate) struct Writer {
    pub(crate) dir: PathBuf,
    pub(crate) limits: Limits,
    pub(crate) connection: Connection,
    pub(crate) progress: Progress,
    pub(crate) copying: Option<Copying>,
    status: watch::Sender<Status>,
    /// The packs that are being filled, by application and block.
    open_packs: FxHashMap<(ApplicationId, i64), (Arc<Account>, Pack)>,
    /// This and the remaining fields hold what is ready to be written.
    packs: Vec<PackRow>,
    applications: Vec<ApplicationRow>,
    totals: BTreeMap<TotalKey, Amounts>,
}

impl Writer {
    pub(crate) fn open(dir: PathBuf, limits: Limits, status: watch::Sender<Status>) -> Result<Self> {
        let (connection, progress) = database::open(&dir)?;
        let writer = Self {
            dir,
            limits,
            connection,
            progress,
            copying: None,
            status,
            open_packs: FxHashMap::default(),
            packs: Vec::new(),
            applications: Vec::new(),
            totals: BTreeMap::new(),
        };
        writer.publish_status();
        Ok(writer)
    }

    pub(crate) fn run(mut self, queue: &Queue) -> Result<()> {
        let mut is_expiring = true;
        while let Some(work) = queue.take(is_expiring) {
            for command in work.commands {
                command(&mut self)?;
            }
            for item in work.items {
                self.take(item)?;
            }
            self.commit()?;
            is_expiring = self.expire(wall_clock())?;
            self.commit()?;
        }
        Ok(())
    }

    fn take(&mut self, item: Item) -> Result<()> {
        match item {
            Item::Entry(position, records) if self.advance_to(position) => {
                for record in records {
                    self.add(record)?;
                }
            }
            Item::Entry(..) => {}
            Item::Snapshot(state) => self.snapshot_loaded(&state)?,
            Item::Sync(position, done) => {
                self.advance_to(position);
                self.sync()?;
                let _ = done.send(());
            }
            Item::Read(position, reply) => {
                self.advance_to(position);
                self.commit()?;
                let connection = database::open_for_reading(&self.dir);
                drop(reply.send(connection.map(|connection| (connection, self.progress.clone()))));
            }
        }
        Ok(())
    }

    /// Returns false for an entry that the store has already, as after a restart or a copy.
    fn advance_to(&mut self, position: LogPosition) -> bool {
        let is_new = position > self.progress.position.max(self.progress.cleared_at);
        self.progress.position = self.progress.position.max(position);
        is_new
    }

    fn add(&mut self, record: Record) -> Result<()> {
        match record {
            Record::ContainerEnded(account, end) => self.pack(account, end.task).ends.push(end),
            Record::ContainerUpdated(account, update, task) => self.pack(account, task).updates.push(*update),
            Record::ApplicationEnded(application, job) => {
                let mut tally = Tally::by_hour();
                tally.add_ended(&application);
                self.charge(&Account::of(&application.record), &tally);
                let tasks = job.and_then(|record| JobTasks::of(&record));
                self.applications.push(ApplicationRow::new(
                    &application,
                    tasks.as_ref(),
                    self.progress.position,
                ));
            }
            Record::ApplicationRevised(application) => {
                self.applications.push(ApplicationRow::new(&application, None, self.progress.position));
            }
            Record::Restored { state, has_history } => {
                self.discard_batch();
                self.clear(self.progress.position, state.cluster_timestamp().unwrap_or(0))?;
                if !has_history {
                    self.note_loss(remembered_since(&state));
                }
                self.add_remembered(&state, Timestamp::MIN, !has_history)?;
            }
            Record::RestoredRows(rows) => {
                self.write_batch()?;
                let mut rows: Rows = decode(&rows)?;
                rows.set_position(self.progress.position);
                self.import(&rows)?;
                self.drop_restored_packs_of_expired_applications()?;
            }
        }
        Ok(())
    }

    fn pack(&mut self, account: Arc<Account>, task: Option<u32>) -> &mut Pack {
        let key = (account.id, block_of(task));
        let is_done = |(_, pack): &(_, Pack)| pack.is_full() || pack.queue != account.queue;
        if self.open_packs.get(&key).is_some_and(is_done)
            && let Some((account, pack)) = self.open_packs.remove(&key)
        {
            self.close_pack(&account, key.1, &pack);
        }
        let new = || {
            let pack = Pack { queue: account.queue.clone(), ..Pack::default() };
            (account, pack)
        };
        &mut self.open_packs.entry(key).or_insert_with(new).1
    }

    fn close_pack(&mut self, account: &Account, block: i64, pack: &Pack) {
        let mut tally = Tally::by_hour();
        tally.add_pack(pack);
        self.charge(account, &tally);
        self.packs.push(PackRow::new(account.id, block, pack, self.progress.position));
    }

    /// While a copy is under way, the totals come from the other RM, which may have counted these amounts already.
    fn charge(&mut self, account: &Account, tally: &Tally) {
        if self.copying.is_some() {
            return;
        }
        for tag in account.tags.iter().cloned().chain([Arc::default()]) {
            for (hour, amounts) in &tally.steps {
                let key = (*hour, account.user.clone(), account.queue.clone(), tag.clone());
                self.totals.entry(key).or_default().add(amounts);
            }
        }
    }

    fn snapshot_loaded(&mut self, state: &ClusterState) -> Result<()> {
        let position = log_position(state.position);
        if position <= self.progress.position {
            return Ok(());
        }
        self.write_batch()?;
        let first = Gap { after: self.progress.position, resumed: position, remembered_since: 0 };
        let gap = self.progress.gap.get_or_insert(first);
        gap.remembered_since = gap.remembered_since.max(remembered_since(state));
        self.progress.position = position;
        // The state may still remember applications that have expired here, and those are in the totals already.
        self.add_remembered(state, self.progress.records_since, true)
    }

    /// Adds the state's applications that ended from `since` on, if the store lacks them. Their containers are not known.
    fn add_remembered(&mut self, state: &ClusterState, since: Timestamp, is_charged: bool) -> Result<()> {
        self.begin()?;
        for application in EndedApplication::all_in(state) {
            let ApplicationId { cluster_timestamp, number } = application.id();
            let is_in = |table: &str| {
                let query = format!("SELECT 1 FROM {table} WHERE cluster = ? AND number = ?");
                self.connection.prepare(&query)?.exists(params![cluster_timestamp, number])
            };
            if application.ended() < since || is_in("applications")? {
                continue;
            }
            if is_charged {
                let mut tally = Tally::by_hour();
                tally.add_ended(&application);
                if !is_in("packs")? {
                    tally.add_estimate(&application);
                }
                self.charge(&Account::of(&application.record), &tally);
            }
            self.applications.push(ApplicationRow::new(&application, None, self.progress.position));
        }
        Ok(())
    }

    /// Notes that what ended before `time` may be lost for good.
    pub(crate) fn note_loss(&mut self, time: Timestamp) {
        self.progress.records_since = self.progress.records_since.max(time);
        self.progress.totals_since = self.progress.totals_since.max(time);
    }

    /// Drops every row from before a restore.
    pub(crate) fn clear(&mut self, position: LogPosition, source: Timestamp) -> Result<()> {
        self.begin()?;
        for table in ["applications", "packs", "totals"] {
            self.connection.execute(&format!("DELETE FROM {table} WHERE position < ?"), [position])?;
        }
        let progress = &mut self.progress;
        progress.cleared_at = position;
        progress.source = source;
        progress.records_since = 0;
        progress.totals_since = 0;
        Ok(())
    }

    pub(crate) fn import(&mut self, rows: &Rows) -> Result<()> {
        self.begin()?;
        self.progress.records_since = self.progress.records_since.max(rows.records_since);
        self.progress.totals_since = self.progress.totals_since.max(rows.totals_since);
        rows.write(&self.connection)
    }

    pub(crate) fn begin(&self) -> Result<()> {
        if self.connection.is_autocommit() {
            self.connection.execute_batch("BEGIN IMMEDIATE")?;
        }
        Ok(())
    }

    fn discard_batch(&mut self) {
        self.open_packs.clear();
        self.packs.clear();
        self.applications.clear();
        self.totals.clear();
    }

    fn write_batch(&mut self) -> Result<()> {
        for ((_, block), (account, pack)) in std::mem::take(&mut self.open_packs) {
            self.close_pack(&account, block, &pack);
        }
        if self.packs.is_empty() && self.applications.is_empty() && self.totals.is_empty() {
            return Ok(());
        }
        self.begin()?;
        let mut packs = std::mem::take(&mut self.packs);
        // In the order of the index, each of its pages is visited once.
        packs.sort_unstable_by_key(|pack| (pack.id, pack.block));
        let totals = self.new_totals()?;
        let applications = std::mem::take(&mut self.applications);
        Rows { applications, packs, totals, ..Rows::default() }.write(&self.connection)
    }

    /// Adds the stored totals to those of the batch.
    fn new_totals(&mut self) -> Result<Vec<TotalRow>> {
        let Progress { position, source, .. } = self.progress;
        let mut stored = self.connection.prepare(
            "SELECT body FROM totals
             WHERE is_tag = (?4 <> '') AND hour = ?1 AND user = ?2 AND queue = ?3 AND tag = ?4 AND source = ?5",
        )?;
        let mut rows = Vec::new();
        for ((hour, user, queue, tag), mut amounts) in std::mem::take(&mut self.totals) {
            let body = stored.query_row(params![hour, &*user, &*queue, &*tag, source], |row| blob(row, 0));
            if let Some(body) = body.optional()? {
                amounts.add(&decode(&body)?);
            }
            let [user, queue, tag] = [user, queue, tag].map(|text| text.to_string());
            rows.push(TotalRow { position, hour, user, queue, tag, source, body: encode(&amounts) });
        }
        Ok(rows)
    }

    pub(crate) fn commit(&mut self) -> Result<()> {
        self.write_batch()?;
        if !self.connection.is_autocommit() {
            database::save_progress(&self.connection, &self.progress)?;
            self.connection.execute_batch("COMMIT")?;
        }
        self.publish_status();
        Ok(())
    }

    /// Commits do not wait for the disk, because the log can repeat them. This does, for all earlier commits too.
    fn sync(&mut self) -> Result<()> {
        self.commit()?;
        self.progress.syncs += 1;
        self.connection.pragma_update(None, "synchronous", "FULL")?;
        database::save_progress(&self.connection, &self.progress)?;
        Ok(self.connection.pragma_update(None, "synchronous", "NORMAL")?)
    }

    fn publish_status(&self) {
        self.status.send_if_modified(|status| {
            let gap_found = self.progress.gap.map(|_| status.gap_found.unwrap_or_else(Instant::now));
            let new = Status { gap_found, is_copying: self.copying.is_some() };
            std::mem::replace(status, new) != new
        });
    }
}

/// The state has every application that ended from this time on.
fn remembered_since(state: &ClusterState) -> Timestamp {
    if state.forgotten.is_empty() {
        return 0;
    }
    EndedApplication::all_in(state).next().map_or_else(wall_clock, |oldest| oldest.ended())
}
