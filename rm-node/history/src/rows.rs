//! The rows of a store as plain values, which can be written to another store or to a backup.

use anyhow::Result;
use bytes::Bytes;
use model::records::{ApplicationId, Timestamp};
use rusqlite::{Connection, Row, params};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::application::EndedApplication;
use crate::containers::{ContainerEnd, Pack};
use crate::database::{LogPosition, Progress, blob, encode};
use crate::queue::stored_queue;
use crate::reader::Reader;
use crate::tasks::JobTasks;

/// A page ends with the row that takes it past this size.
const PAGE_BYTES: usize = if cfg!(test) { 2000 } else { 1 << 20 };

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ApplicationRow {
    position: LogPosition,
    id: ApplicationId,
    submitted: Timestamp,
    ended: Timestamp,
    user: String,
    queue: String,
    name: String,
    has_view_acl: bool,
    body: Bytes,
    tasks: Option<Bytes>,
}

impl ApplicationRow {
    pub(crate) fn new(
        application: &EndedApplication,
        tasks: Option<&JobTasks>,
        position: LogPosition,
    ) -> Self {
        let accepted = &application.record.accepted;
        Self {
            position,
            id: application.id(),
            submitted: accepted.submitted,
            ended: application.ended(),
            user: accepted.admission.user.to_string(),
            queue: stored_queue(&application.record).to_owned(),
            name: accepted.submission.name.clone(),
            has_view_acl: accepted.submission.master_launch.acls.view.is_some(),
            body: encode(application),
            tasks: tasks.map(encode),
        }
    }

    fn read(row: &Row) -> rusqlite::Result<(Self, usize)> {
        let read = Self {
            position: row.get("position")?,
            id: ApplicationId::new(row.get("cluster")?, row.get("number")?),
            submitted: row.get("submitted")?,
            ended: row.get("ended")?,
            user: row.get("user")?,
            queue: row.get("queue")?,
            name: row.get("name")?,
            has_view_acl: row.get("has_view_acl")?,
            body: blob(row, "body")?,
            tasks: row.get::<_, Option<Vec<u8>>>("tasks")?.map(Bytes::from),
        };
        let bytes = read.body.len() + read.tasks.as_ref().map_or(0, Bytes::len);
        Ok((read, bytes))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PackRow {
    position: LogPosition,
    pub(crate) id: ApplicationId,
    pub(crate) block: i64,
    latest: Timestamp,
    /// It keeps a pack that is copied twice from being stored twice.
    digest: i64,
    earliest: Timestamp,
    has_failure: bool,
    body: Bytes,
}

impl PackRow {
    pub(crate) fn new(id: ApplicationId, block: i64, pack: &Pack, position: LogPosition) -> Self {
        let body = encode(pack);
        let digest = i64::from_be_bytes(Sha256::digest(&body)[..8].try_into().expect("the hash is longer"));
        let (earliest, latest) = pack.span();
        let has_failure = pack.ends.iter().any(ContainerEnd::has_failed);
        Self { position, id, block, latest, digest, earliest, has_failure, body }
    }

    fn read(row: &Row) -> rusqlite::Result<(Self, usize)> {
        let body = blob(row, "body")?;
        let bytes = body.len();
        let read = Self {
            position: row.get("position")?,
            id: ApplicationId::new(row.get("cluster")?, row.get("number")?),
            block: row.get("block")?,
            latest: row.get("latest")?,
            digest: row.get("digest")?,
            earliest: row.get("earliest")?,
            has_failure: row.get("has_failure")?,
            body,
        };
        Ok((read, bytes))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TotalRow {
    pub(crate) position: LogPosition,
    pub(crate) hour: i64,
    pub(crate) user: String,
    pub(crate) queue: String,
    pub(crate) tag: String,
    pub(crate) source: Timestamp,
    pub(crate) body: Bytes,
}

impl TotalRow {
    fn read(row: &Row) -> rusqlite::Result<(Self, usize)> {
        let read = Self {
            position: row.get("position")?,
            hour: row.get("hour")?,
            user: row.get("user")?,
            queue: row.get("queue")?,
            tag: row.get("tag")?,
            source: row.get("source")?,
            body: blob(row, "body")?,
        };
        let bytes = read.user.len() + read.queue.len() + read.tag.len() + read.body.len();
        Ok((read, bytes))
    }
}

/// Writing the same rows again changes nothing.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Rows {
    pub(crate) applications: Vec<ApplicationRow>,
    pub(crate) packs: Vec<PackRow>,
    pub(crate) totals: Vec<TotalRow>,
    /// These two are those of the store that the rows are from.
    pub(crate) records_since: Timestamp,
    pub(crate) totals_since: Timestamp,
}

impl Rows {
    pub(crate) fn set_position(&mut self, position: LogPosition) {
        self.applications.iter_mut().for_each(|row| row.position = position);
        self.packs.iter_mut().for_each(|row| row.position = position);
        self.totals.iter_mut().for_each(|row| row.position = position);
    }

    pub(crate) fn drop_before(&mut self, position: LogPosition) {
        self.applications.retain(|row| row.position >= position);
        self.packs.retain(|row| row.position >= position);
        self.totals.retain(|row| row.position >= position);
    }

    pub(crate) fn write(&self, connection: &Connection) -> Result<()> {
        let mut add_queue = connection.prepare("INSERT OR IGNORE INTO queues VALUES (?)")?;
        let mut insert = connection.prepare(
            "INSERT INTO applications VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
                 position = max(position, excluded.position), submitted = excluded.submitted, ended = excluded.ended,
                 user = excluded.user, queue = excluded.queue, name = excluded.name,
                 has_view_acl = excluded.has_view_acl, body = excluded.body, tasks = coalesce(excluded.tasks, tasks)",
        )?;
        for row in &self.applications {
            let ApplicationRow {
                position,
                id,
                submitted,
                ended,
                user,
                queue,
                name,
                has_view_acl,
                body,
                tasks,
            } = row;
            let (cluster, number) = (id.cluster_timestamp, id.number);
            let (body, tasks) = (&body[..], tasks.as_deref());
            insert.execute((
                position,
                cluster,
                number,
                submitted,
                ended,
                user,
                queue,
                name,
                has_view_acl,
                body,
                tasks,
            ))?;
            add_queue.execute([queue])?;
        }
        let mut insert =
            connection.prepare("INSERT OR IGNORE INTO packs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        for PackRow { position, id, block, latest, digest, earliest, has_failure, body } in &self.packs {
            let (cluster, number) = (id.cluster_timestamp, id.number);
            insert.execute((
                position,
                cluster,
                number,
                block,
                latest,
                digest,
                earliest,
                has_failure,
                &body[..],
            ))?;
        }
        let mut insert = connection.prepare("REPLACE INTO totals VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        for TotalRow { position, hour, user, queue, tag, source, body } in &self.totals {
            insert.execute((position, !tag.is_empty(), hour, user, queue, tag, source, &body[..]))?;
            add_queue.execute([queue])?;
        }
        Ok(())
    }
}

/// How far a store's rows have been read, in the order of their last change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// Only the rows that have changed after this entry are wanted.
    after: LogPosition,
    /// The store that has been read, and the position and the rowid that each of its tables has been read up to.
    read: Option<(u64, [(LogPosition, i64); 3])>,
}

impl Cursor {
    pub fn after(after: LogPosition) -> Self {
        Self { after, read: None }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    pub rows: Rows,
    pub next: Cursor,
    /// Whether the pages so far have had every row, as of the entry in `progress`.
    pub is_last: bool,
    pub progress: Progress,
}

impl Reader {
    /// A row that changes between two pages comes again on a later one. Another store's cursor starts again from its
    /// beginning, because stores differ in how they pack containers.
    pub fn page(&self, cursor: Cursor) -> Result<Page> {
        let Progress { store, records_since, totals_since, .. } = self.progress;
        let own = cursor.read.filter(|(read, _)| *read == store);
        let mut places = own.map_or([(cursor.after, i64::MAX); 3], |(_, places)| places);
        let mut bytes = 0;
        let rows = Rows {
            applications: self.changed("applications", ApplicationRow::read, &mut places[0], &mut bytes)?,
            packs: self.changed("packs", PackRow::read, &mut places[1], &mut bytes)?,
            totals: self.changed("totals", TotalRow::read, &mut places[2], &mut bytes)?,
            records_since,
            totals_since,
        };
        let next = Cursor { read: Some((store, places)), ..cursor };
        Ok(Page { rows, next, is_last: bytes < PAGE_BYTES, progress: self.progress.clone() })
    }

    fn changed<T>(
        &self,
        table: &str,
        read: fn(&Row) -> rusqlite::Result<(T, usize)>,
        place: &mut (LogPosition, i64),
        bytes: &mut usize,
    ) -> Result<Vec<T>> {
        let mut query = self.connection.prepare(&format!(
            "SELECT rowid, * FROM {table} WHERE position >= ?1 AND (position > ?1 OR rowid > ?2) ORDER BY position, rowid"
        ))?;
        let mut rows = query.query(params![place.0, place.1])?;
        let mut found = Vec::new();
        while *bytes < PAGE_BYTES
            && let Some(row) = rows.next()?
        {
            let (value, size) = read(row)?;
            found.push(value);
            *bytes += size;
            *place = (row.get("position")?, row.get(0)?);
        }
        Ok(found)
    }
}
