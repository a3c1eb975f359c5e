//! The SQLite file: its tables, the encoding of its values, and how far it has come.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use model::records::Timestamp;
use rm_core::state::Position;
use rusqlite::{Connection, OptionalExtension, Row, RowIndex};
use schema::Format;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FILE: &str = "history.sqlite";

/// The columns are for finding rows. Each `body` has the whole value.
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS progress (one INTEGER PRIMARY KEY, body BLOB NOT NULL);

    CREATE TABLE IF NOT EXISTS applications (
        position INTEGER, cluster INTEGER, number INTEGER, submitted INTEGER, ended INTEGER,
        user TEXT, queue TEXT, name TEXT, has_view_acl INTEGER, body BLOB, tasks BLOB,
        UNIQUE (cluster, number));
    CREATE INDEX IF NOT EXISTS applications_by_position ON applications (position);
    CREATE INDEX IF NOT EXISTS applications_by_submission ON applications (submitted, cluster, number);
    CREATE INDEX IF NOT EXISTS applications_by_end ON applications (ended, submitted);

    CREATE TABLE IF NOT EXISTS queues (name TEXT PRIMARY KEY) WITHOUT ROWID;

    CREATE TABLE IF NOT EXISTS packs (
        position INTEGER, cluster INTEGER, number INTEGER, block INTEGER, latest INTEGER, digest INTEGER,
        earliest INTEGER, has_failure INTEGER, body BLOB,
        UNIQUE (cluster, number, block, latest, digest));
    CREATE INDEX IF NOT EXISTS packs_by_position ON packs (position);

    CREATE TABLE IF NOT EXISTS totals (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        position INTEGER, is_tag INTEGER, hour INTEGER, user TEXT, queue TEXT, tag TEXT, source INTEGER, body BLOB,
        UNIQUE (is_tag, hour, user, queue, tag, source));
    CREATE INDEX IF NOT EXISTS totals_by_position ON totals (position);
";

/// A [`Position`] as one number, which sorts in the same order.
pub(crate) type LogPosition = i64;

pub(crate) fn log_position(position: Position) -> LogPosition {
    ((position.epoch << 40) | position.entries).cast_signed()
}

/// What a store holds, apart from its rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// A random number that tells this store from any other.
    pub(crate) store: u64,
    /// The last log entry that has been recorded.
    pub position: LogPosition,
    pub gap: Option<Gap>,
    /// The entry of the last restore, which dropped all earlier rows.
    pub(crate) cleared_at: LogPosition,
    /// The cluster timestamp of the last restore. It is part of the key of each total that is counted afterwards, so
    /// those never replace the backup's totals.
    pub(crate) source: Timestamp,
    /// Records of earlier times may have been dropped.
    pub records_since: Timestamp,
    /// Totals of earlier times may have been dropped.
    pub totals_since: Timestamp,
    /// It counts the syncs. SQLite syncs only a transaction that changes some byte.
    pub(crate) syncs: u64,
}

/// Log entries that a store has missed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    /// The store has missed nothing up to this entry.
    pub after: LogPosition,
    /// The first snapshot after that, from which it went on.
    pub resumed: LogPosition,
    /// The snapshots still had every application that ended from this time on.
    pub(crate) remembered_since: Timestamp,
}

/// Opens the store in `dir` for writing, and creates it if it is missing.
pub(crate) fn open(dir: &Path) -> Result<(Connection, Progress)> {
    durable::create_folders(dir, 0o700)?;
    // SQLite gives its other files the mode of this one.
    File::options().append(true).create(true).mode(0o600).open(dir.join(FILE))?;
    let connection = Connection::open(dir.join(FILE))?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.pragma_update(None, "journal_size_limit", 64 << 20)?;
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    connection.execute_batch(&format!("BEGIN; {TABLES} COMMIT;"))?;
    let stored = connection.query_row("SELECT body FROM progress", [], |row| blob(row, 0)).optional()?;
    let progress = match stored {
        Some(body) => decode(&body)?,
        None => Progress { store: fastrand::u64(..), ..Progress::default() },
    };
    Ok((connection, progress))
}

/// Opens a connection that goes on seeing the store as it is now.
pub(crate) fn open_for_reading(dir: &Path) -> Result<Connection> {
    let connection = Connection::open(dir.join(FILE))?;
    connection.execute_batch("PRAGMA query_only = true; BEGIN")?;
    // A transaction takes its view at its first read.
    connection.query_row("SELECT count(*) FROM progress", [], |row| row.get::<_, i64>(0))?;
    Ok(connection)
}

pub(crate) fn save_progress(connection: &Connection, progress: &Progress) -> Result<()> {
    connection.execute("REPLACE INTO progress VALUES (1, ?)", [&encode(progress)[..]])?;
    Ok(())
}

pub(crate) fn blob(row: &Row, column: impl RowIndex) -> rusqlite::Result<Bytes> {
    row.get::<_, Vec<u8>>(column).map(Bytes::from)
}

/// Encodes a value after a byte with its format.
pub fn encode(value: &impl Serialize) -> Bytes {
    schema::encode_newest(&(Format::NEWEST, value)).into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let (&format, body) = bytes.split_first().context("a value of the history is empty")?;
    ensure!(Format(format) <= Format::NEWEST, "the history has format {format}; run a newer release");
    schema::decode(Format(format), body).context("a value of the history is damaged")
}
