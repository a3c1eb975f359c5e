//! The file from which a restarted agent rebuilds its ledger.
//!
//! A record reaches the kernel before anything that depends on it happens, which is enough to survive the death
//! of the agent. It reaches the disk within a second: a power cut ends the containers too.
//!
//! From format 2 on, the file starts with `HDJL`, its format (one byte) and that byte's complement. Each record
//! follows its length, the complement of its length, and its checksum.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use codec::Format;

use crate::folders::write_whole;
use crate::node::{Ledger, Record};

const MAGIC: &[u8] = b"HDJL";
const HEADER_BYTES: usize = 12;
/// The journal is rewritten when it has grown by this much, and has doubled.
const SLACK_BYTES: usize = 8 << 20;

pub(crate) struct Journal {
    path: PathBuf,
    format: Format,
    file: Arc<File>,
    length: usize,
    snapshot_length: usize,
    is_synced: bool,
    /// After a failed write the file may end in half a record, so only a rewrite can go on from there.
    fault: Option<String>,
}

impl Journal {
    /// Changes nothing. A last record that was cut short is left out.
    pub(crate) fn read(path: &Path) -> Result<(Ledger, Format)> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok((Ledger::default(), Format::FIRST));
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
        let (mut ledger, mut rest) = (Ledger::default(), records);
        loop {
            let offset = bytes.len() - rest.len();
            match next_record(format, &mut rest) {
                Ok(Some(record)) => ledger.apply(record),
                // The first record is written whole or not at all.
                Ok(None) if offset > bytes.len() - records.len() => return Ok((ledger, format)),
                _ => bail!(
                    "{} is damaged at byte {offset}; stop this node's containers and move the file away \
                     to start afresh",
                    path.display()
                ),
            }
        }
    }

    pub(crate) fn create(path: PathBuf, format: Format, ledger: &Ledger) -> io::Result<Self> {
        let mut bytes =
            if format == Format::FIRST { Vec::new() } else { [MAGIC, &[format.0, !format.0]].concat() };
        frame(format, &Record::Snapshot(Box::new(ledger.clone())), &mut bytes)?;
        let (file, length) = (Arc::new(write_whole(&path, &bytes)?), bytes.len());
        Ok(Self { path, format, file, length, snapshot_length: length, is_synced: true, fault: None })
    }

    /// `ledger` already includes the records.
    pub(crate) fn append(&mut self, records: &[Record], ledger: &Ledger) {
        if records.is_empty() || self.fault.is_some() {
            return;
        }
        let mut bytes = Vec::new();
        let framed = records.iter().try_for_each(|record| frame(self.format, record, &mut bytes));
        (self.length, self.is_synced) = (self.length + bytes.len(), false);
        if framed.and_then(|()| (&*self.file).write_all(&bytes)).is_err()
            || self.length > 2 * self.snapshot_length + SLACK_BYTES
        {
            self.rewrite(ledger);
        }
    }

    pub(crate) fn rewrite(&mut self, ledger: &Ledger) {
        match Self::create(self.path.clone(), self.format, ledger) {
            Ok(journal) => *self = journal,
            Err(error) => self.fault = Some(Self::unwritable(&self.path, &error)),
        }
    }

    pub(crate) fn format(&self) -> Format {
        self.format
    }

    pub(crate) fn raise_format(&mut self, format: Format, ledger: &Ledger) {
        self.format = format;
        self.rewrite(ledger);
    }

    pub(crate) fn unwritable(path: &Path, error: &io::Error) -> String {
        format!("cannot write {}: {error}; check the disk's free space and health", path.display())
    }

    pub(crate) fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    /// The file, if it has been written since the last call. The caller syncs it.
    pub(crate) fn take_unsynced(&mut self) -> Option<Arc<File>> {
        (!std::mem::replace(&mut self.is_synced, true)).then(|| self.file.clone())
    }
}

fn frame(format: Format, record: &Record, bytes: &mut Vec<u8>) -> io::Result<()> {
    let body = codec::encode(format, record).map_err(io::Error::other)?;
    let length = body.len() as u32;
    bytes.extend([length, !length, crc32fast::hash(&body)].into_iter().flat_map(u32::to_be_bytes));
    bytes.extend(body);
    Ok(())
}

struct Damaged;

fn next_record(format: Format, rest: &mut &[u8]) -> Result<Option<Record>, Damaged> {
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
        codec::decode(format, body).map(Some).map_err(|_| Damaged)
    } else if written < HEADER_BYTES + body.len() && !rest.is_empty() {
        Ok(None)
    } else {
        Err(Damaged)
    }
}
