//! The archive in which a node keeps the results of one run of a task.
//!
//! It is a sequence of [`Record`]s, each after its length and its CRC-32. Unlike a tar file, it can be read from any
//! record on, because each part of a file repeats the file's path. So a fetch resumes from one offset, even within a file.
//!
//! The job's user can rewrite an archive on its node, so a reader trusts nothing in it.

use bytes::{Buf, Bytes, BytesMut};
use schema::Format;
use serde::{Deserialize, Serialize};

/// The most bytes of a file in one record.
pub const PART_BYTES: usize = 256 << 10;
/// Linux's limit, without the final zero.
pub const MAX_PATH_BYTES: usize = 4095;
const MAX_RECORD_BYTES: usize = 1 << 20;
const HEADER_BYTES: usize = 8;
const FORMAT: Format = Format(2);

/// Paths are relative to the work folder. A folder that has no record of its own is made when a path needs it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    Folder {
        path: Bytes,
        mode: u32,
    },
    /// Bytes of a file. Those that are in no part are zeros. Every file has a part that reaches its end.
    Part {
        file: FileInfo,
        offset: u64,
        bytes: Bytes,
    },
    Link {
        path: Bytes,
        target: Bytes,
    },
    /// The last record.
    End(Omissions),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileInfo {
    pub path: Bytes,
    pub mode: u32,
    pub length: u64,
    /// Seconds and nanoseconds since 1970.
    pub modified: (i64, i64),
}

/// What was in the work folder, and is not in the archive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Omissions {
    /// The first results that could not be kept.
    pub lost: Vec<Omission>,
    /// How many more were lost.
    pub more_lost: u64,
    /// The first entries that have no content to keep, such as FIFOs.
    pub skipped: Vec<Omission>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Omission {
    /// Made fit for a message.
    pub path: String,
    pub reason: String,
}

impl Omissions {
    const MAX_LOST: usize = 100;
    const MAX_SKIPPED: usize = 10;

    pub fn lose(&mut self, path: &[u8], reason: impl ToString) {
        if self.lost.len() < Self::MAX_LOST {
            self.lost.push(Omission::new(path, reason));
        } else {
            self.more_lost += 1;
        }
    }

    pub fn skip(&mut self, path: &[u8], reason: impl ToString) {
        if self.skipped.len() < Self::MAX_SKIPPED {
            self.skipped.push(Omission::new(path, reason));
        }
    }
}

impl Omission {
    fn new(path: &[u8], reason: impl ToString) -> Self {
        Self { path: model::text::shown(&String::from_utf8_lossy(path)), reason: reason.to_string() }
    }
}

impl Record {
    pub fn append_to(&self, archive: &mut Vec<u8>) {
        let body = schema::encode(FORMAT, self).expect("no record needs a later format");
        archive.extend((body.len() as u32).to_be_bytes());
        archive.extend(crc32fast::hash(&body).to_be_bytes());
        archive.extend(body);
    }
}

/// The bytes are not those that the node wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damaged;

/// Turns bytes, in pieces of any size, back into records.
pub struct Decoder {
    buffer: BytesMut,
    offset: u64,
}

impl Decoder {
    /// A record must start at `offset`.
    pub fn at(offset: u64) -> Self {
        Self { buffer: BytesMut::new(), offset }
    }

    /// Where the next record starts.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// `None` if it needs more bytes.
    pub fn next_record(&mut self) -> Result<Option<Record>, Damaged> {
        let Some((mut header, rest)) = self.buffer.split_at_checked(HEADER_BYTES) else { return Ok(None) };
        let length = header.get_u32() as usize;
        let checksum = header.get_u32();
        if length > MAX_RECORD_BYTES {
            return Err(Damaged);
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        if crc32fast::hash(body) != checksum {
            return Err(Damaged);
        }
        let record = schema::decode(FORMAT, body).map_err(|_| Damaged)?;
        self.buffer.advance(HEADER_BYTES + length);
        self.offset += (HEADER_BYTES + length) as u64;
        Ok(Some(record))
    }
}

/// Whether the path only goes down from the folder that it starts in.
pub fn is_plain_path(path: &[u8]) -> bool {
    let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
    path.len() <= MAX_PATH_BYTES && path.split(|byte| *byte == b'/').all(is_name)
}

/// Whether a symbolic link at `path` leads to a place among the results, provided that every other link does.
///
/// `..` may come only at the start of the target. After a name it would go up from wherever that name leads.
pub fn link_stays_inside(path: &[u8], target: &[u8]) -> bool {
    let depth = path.iter().filter(|byte| **byte == b'/').count();
    let names: Vec<&[u8]> =
        target.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b".")).collect();
    let ups = names.iter().take_while(|name| **name == b"..").count();
    !target.starts_with(b"/") && ups <= depth && !names[ups..].contains(&&b".."[..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(archive: &[u8], random: &mut fastrand::Rng) -> Result<Vec<Record>, Damaged> {
        let mut decoder = Decoder::at(0);
        let mut records = Vec::new();
        for piece in archive.chunks(random.usize(1..200)) {
            decoder.push(piece);
            while let Some(record) = decoder.next_record()? {
                records.push(record);
            }
        }
        Ok(records)
    }

    #[test]
    fn records_arrive_whole_in_any_pieces_and_a_changed_byte_never_passes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut bytes = || Bytes::from_iter((0..random.usize(..300)).map(|_| random.u8(..)));
            let file = FileInfo { path: bytes(), mode: 0o755, length: 1 << 40, modified: (-1, 5) };
            let records = [
                Record::Folder { path: bytes(), mode: 0o700 },
                Record::Part { file, offset: 7, bytes: bytes() },
                Record::Link { path: bytes(), target: bytes() },
                Record::End(Omissions::default()),
            ];
            let mut archive = Vec::new();
            for record in &records {
                record.append_to(&mut archive);
            }
            assert_eq!(decode(&archive, &mut random), Ok(records.to_vec()));

            let place = random.usize(..archive.len());
            archive[place] ^= random.u8(1..);
            let decoded = decode(&archive, &mut random).unwrap_or_default();
            assert!(decoded.len() < records.len() && records.starts_with(&decoded));
        }
    }

    #[test]
    fn no_path_and_no_link_leads_outside() {
        assert!(is_plain_path(b"a/..b/\xff"));
        for path in ["", "/a", "a/", "a//b", ".", "a/../b", "..", "a\0", &"a".repeat(4096)] {
            assert!(!is_plain_path(path.as_bytes()), "{path}");
        }
        for (path, target, stays) in [
            ("latest", "./runs/7/", true),
            ("a/up", "..", true),
            ("a/b/c", "../../d", true),
            ("up", "..", false),
            ("a/b", "../../d", false),
            ("a/b", "up/..", false),
            ("a", "/etc", false),
        ] {
            assert_eq!(link_stays_inside(path.as_bytes(), target.as_bytes()), stays, "{path} -> {target}");
        }
    }
}
