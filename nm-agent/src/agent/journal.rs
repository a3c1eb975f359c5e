//! The file from which a restarted agent rebuilds the node's state.
//!
//! A record reaches the kernel before anything that depends on it happens, which is enough to survive the death of the
//! agent. It is synced only within a second, because a power cut ends the containers too.
//!
//! From format 2 on, the file starts with `HDJL`, its format (one byte) and that byte's complement. Each record
//! follows its length, the complement of its length, and its checksum.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nm_core::{JournalRecord, NodeContainers};
use schema::Format;

const MAGIC: &[u8] = b"HDJL";
const HEADER_BYTES: usize = 12;
/// The journal is rewritten when it has grown by this much, and has doubled.
const SLACK_BYTES: usize = 8 << 20;

pub(crate) struct Journal {
    pub(super) path: PathBuf,
    format: Format,
    file: Arc<File>,
    /// The file's device and inode.
    identity: (u64, u64),
    length: usize,
    snapshot_length: usize,
    is_synced: bool,
    /// The file lacks records or ends in half of one, so only a rewrite can go on from there.
    is_abandoned: bool,
}

impl Journal {
    /// Replays the journal, without changing the file. A last record that was cut short is left out.
    pub(crate) fn read(path: &Path) -> Result<(NodeContainers, Format)> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok((NodeContainers::default(), Format::FIRST));
            }
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let (format, records) = match bytes.strip_prefix(MAGIC) {
            Some([format, complement, records @ ..]) if *format == !complement => (Format(*format), records),
            _ => (Format::FIRST, &bytes[..]),
        };
        if format > Format::NEWEST {
            bail!(
                "{} has format {format}, which is newer than this build's; run the newer release",
                path.display()
            );
        }
        let mut containers = NodeContainers::default();
        let mut rest = records;
        loop {
            let offset = bytes.len() - rest.len();
            match next_record(format, &mut rest) {
                Ok(Some(record)) => containers.apply(record),
                // The first record is written whole or not at all.
                Ok(None) if offset > bytes.len() - records.len() => return Ok((containers, format)),
                _ => bail!(
                    "{} is damaged at byte {offset}; stop this node's containers and move the file away \
                     to start afresh",
                    path.display()
                ),
            }
        }
    }

    pub(crate) fn create(path: PathBuf, format: Format, containers: NodeContainers) -> io::Result<Self> {
        let mut bytes =
            if format == Format::FIRST { Vec::new() } else { [MAGIC, &[format.0, !format.0]].concat() };
        frame(format, &JournalRecord::Snapshot(Box::new(containers)), &mut bytes)?;
        let file = Arc::new(durable::replace_in_own_folder(&path, 0o600, &bytes[..])?);
        let created = file.metadata()?;
        let length = bytes.len();
        Ok(Self {
            path,
            format,
            file,
            identity: (created.dev(), created.ino()),
            length,
            snapshot_length: length,
            is_synced: true,
            is_abandoned: false,
        })
    }

    pub(crate) fn append(&mut self, records: &[JournalRecord]) -> io::Result<()> {
        if self.is_abandoned {
            return Err(io::Error::other("an earlier write has failed"));
        }
        self.is_abandoned = true;
        let mut bytes = Vec::new();
        for record in records {
            frame(self.format, record, &mut bytes)?;
        }
        self.length += bytes.len();
        self.is_synced = false;
        (&*self.file).write_all(&bytes)?;
        self.is_abandoned = false;
        Ok(())
    }

    pub(crate) fn abandon(&mut self) {
        self.is_abandoned = true;
    }

    pub(crate) fn rewrite(&mut self, format: Format, containers: NodeContainers) -> io::Result<()> {
        *self = Self::create(self.path.clone(), format, containers)?;
        Ok(())
    }

    /// Whether it has been abandoned, has grown large, or has been removed.
    pub(crate) fn needs_rewrite(&self) -> bool {
        self.is_abandoned || self.length > 2 * self.snapshot_length + SLACK_BYTES || !self.is_in_place()
    }

    /// Whether the next agent would find this file. A cleaner or an admin may have removed or moved it.
    pub(crate) fn is_in_place(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|found| (found.dev(), found.ino()) == self.identity)
    }

    pub(crate) fn unwritable(path: &Path, error: &io::Error) -> String {
        format!("cannot write {}: {error}; check the disk's free space and health", path.display())
    }

    /// The file, if it has been written since the last call. The caller syncs it.
    pub(crate) fn take_unsynced(&mut self) -> Option<Arc<File>> {
        (!std::mem::replace(&mut self.is_synced, true)).then(|| self.file.clone())
    }
}

fn frame(format: Format, record: &JournalRecord, bytes: &mut Vec<u8>) -> io::Result<()> {
    let body = schema::encode(format, record).map_err(io::Error::other)?;
    let length = body.len() as u32;
    bytes.extend([length, !length, crc32fast::hash(&body)].into_iter().flat_map(u32::to_be_bytes));
    bytes.extend(body);
    Ok(())
}

struct Damaged;

fn next_record(format: Format, rest: &mut &[u8]) -> Result<Option<JournalRecord>, Damaged> {
    // After a power cut a file can be longer than what reached it, and then ends in zeros.
    let written = rest.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let Some(header) = rest.split_off(..HEADER_BYTES).filter(|_| written > HEADER_BYTES) else {
        return Ok(None);
    };
    let [length, complement, checksum] =
        [0, 1, 2].map(|index| u32::from_be_bytes(header.as_chunks::<4>().0[index]));
    if length != !complement {
        return Err(Damaged);
    }
    let Some(body) = rest.split_off(..length as usize) else { return Ok(None) };
    if crc32fast::hash(body) == checksum {
        schema::decode(format, body).map(Some).map_err(|_| Damaged)
    } else if written < HEADER_BYTES + body.len() && !rest.is_empty() {
        Ok(None)
    } else {
        Err(Damaged)
    }
}
