//! Hadoop's TFile, as far as aggregated logs need it: unsorted and not compressed.
//!
//! ```text
//! magic, data blocks of records, named blocks, the list of the named blocks, its offset, the version, magic
//! ```
//!
//! A record is a key and a value in chunks. Three of the named blocks are Hadoop's indexes, and the fourth is Heddle's.
//! The reader needs only that one, because it gives the position of every log's bytes.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use model::calls::RunResults;

use crate::index::{Index, StoredResults};

const MAGIC: [u8; 16] = *b"\xD1\x11\xD3\x68\x91\xB5\xD7\xB6\x39\xDF\x41\x40\x92\xBA\xE1\x50";
const VERSION: [u8; 4] = [0, 1, 0, 0];
const NO_COMPRESSION: &[u8] = b"none";
const OWN_BLOCK: &[u8] = b"data:Heddle.index";
const BLOCK_BYTES: u64 = 256 << 10;
/// Hadoop reads the length of a chunk into a Java `int`.
pub(crate) const MAX_CHUNK_BYTES: u64 = 1 << 30;
/// The index is held in memory. This allows about 200,000 log files.
const MAX_INDEX_BYTES: u64 = 32 << 20;
/// The reader's first read, which in most files also covers the index.
const TAIL_BYTES: u64 = 64 << 10;
const DAMAGED: &str = "it is damaged, or was not written by Heddle";

/// TFile's own variable-length integer.
pub(crate) fn put_number(out: &mut Vec<u8>, number: i64) {
    let bytes = number.to_be_bytes();
    let (first, rest) = match number {
        -32..=127 => (number, 0),
        -5120..=5119 => ((number >> 8) - 52, 1),
        -0x10_0000..=0xf_ffff => ((number >> 16) - 88, 2),
        -0x800_0000..=0x7ff_ffff => ((number >> 24) - 112, 3),
        _ => {
            let length = (4..8).find(|length| matches!(number >> (8 * length - 1), 0 | -1)).unwrap_or(8);
            (length - 129, length as usize)
        }
    };
    out.push(first as u8);
    out.extend(&bytes[8 - rest..]);
}

pub(crate) fn take_number(input: &mut &[u8]) -> Option<i64> {
    let first = i64::from(input.split_off_first()?.cast_signed());
    let (high, rest) = match first {
        -32.. => (first, 0),
        -72.. => (first + 52, 1),
        -104.. => (first + 88, 2),
        -120.. => (first + 112, 3),
        _ => (i64::from(input.split_off_first()?.cast_signed()), first + 128),
    };
    let rest = input.split_off(..usize::try_from(rest).ok()?)?;
    Some(rest.iter().fold(high, |number, byte| number << 8 | i64::from(*byte)))
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as i64);
    out.extend(bytes);
}

pub(crate) fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_number(input)?).ok()?;
    input.split_off(..length)
}

/// The offset, the stored size and the raw size.
fn put_region(out: &mut Vec<u8>, region: &Range<u64>) {
    for number in [region.start, region.end - region.start, region.end - region.start] {
        put_number(out, number as i64);
    }
}

/// A text as Java's `writeUTF` writes it, which encodes each half of a surrogate pair by itself.
pub(crate) fn java_text(text: &str) -> Vec<u8> {
    let mut out = vec![0, 0];
    // No more are sure to fit the length of two bytes.
    for unit in text.encode_utf16().take(usize::from(u16::MAX) / 3) {
        let low = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
        match unit {
            1..0x80 => out.push(unit as u8),
            0 | 0x80..0x800 => out.extend([0xc0 | (unit >> 6) as u8, low(0)]),
            _ => out.extend([0xe0 | (unit >> 12) as u8, low(6), low(0)]),
        }
    }
    let length = (out.len() - 2) as u16;
    out[..2].copy_from_slice(&length.to_be_bytes());
    out
}

pub(crate) struct Writer<W> {
    write: W,
    position: u64,
    first_key: Option<Vec<u8>>,
    /// The last one is still being filled.
    blocks: Vec<Block>,
}

struct Block {
    region: Range<u64>,
    last_key: Vec<u8>,
    records: i64,
}

impl<W: FnMut(&[u8]) -> Result<()>> Writer<W> {
    pub(crate) fn new(write: W) -> Result<Self> {
        let mut writer = Self { write, position: 0, first_key: None, blocks: Vec::new() };
        writer.write(&MAGIC)?;
        Ok(writer)
    }

    /// Writes bytes as they are, and returns where they lie. A caller may write only those of a chunk, or
    /// bytes that follow the last record.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<Range<u64>> {
        (self.write)(bytes)?;
        let start = self.position;
        self.position += bytes.len() as u64;
        Ok(start..self.position)
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    fn write_number(&mut self, number: i64) -> Result<u64> {
        let mut out = Vec::new();
        put_number(&mut out, number);
        Ok(self.write(&out)?.end)
    }

    pub(crate) fn record(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.begin_record(key)?;
        self.end_record(value)
    }

    pub(crate) fn begin_record(&mut self, key: &str) -> Result<()> {
        let key = java_text(key);
        let start = self.position;
        self.write_number(key.len() as i64)?;
        self.write(&key)?;
        self.first_key.get_or_insert_with(|| key.clone());
        match self.blocks.last_mut().filter(|block| start - block.region.start < BLOCK_BYTES) {
            Some(block) => {
                block.last_key = key;
                block.records += 1;
            }
            None => self.blocks.push(Block { region: start..start, last_key: key, records: 1 }),
        }
        Ok(())
    }

    /// Announces a chunk of the value, of 1 to [`MAX_CHUNK_BYTES`] bytes, and returns the position of its first byte.
    pub(crate) fn begin_chunk(&mut self, length: u64) -> Result<u64> {
        self.write_number(-(length as i64))
    }

    pub(crate) fn end_record(&mut self, last_chunk: &[u8]) -> Result<()> {
        self.write_number(last_chunk.len() as i64)?;
        let end = self.write(last_chunk)?.end;
        if let Some(block) = self.blocks.last_mut() {
            block.region.end = end;
        }
        Ok(())
    }

    pub(crate) fn finish(mut self, index: &Index) -> Result<()> {
        let mut own = serde_json::to_vec(index)?;
        own.extend(crc32fast::hash(&own).to_be_bytes());
        ensure!(own.len() as u64 <= MAX_INDEX_BYTES, "the application has too many log files on the node");
        let named: [(&[u8], Vec<u8>); 4] = [
            (b"data:TFile.meta", self.summary()),
            (b"data:TFile.index", self.key_index()),
            (b"data:BCFile.index", self.block_index()),
            (OWN_BLOCK, own),
        ];
        let mut list = Vec::new();
        put_number(&mut list, named.len() as i64);
        for (name, content) in named {
            put_bytes(&mut list, name);
            put_bytes(&mut list, NO_COMPRESSION);
            put_region(&mut list, &self.write(&content)?);
        }
        let offset = self.write(&list)?.start;
        self.write(&[&offset.to_be_bytes()[..], &VERSION, &MAGIC].concat()).map(drop)
    }

    fn summary(&self) -> Vec<u8> {
        let mut out = VERSION.to_vec();
        put_number(&mut out, self.blocks.iter().map(|block| block.records).sum());
        // The name of the comparator, which an unsorted file lacks.
        put_bytes(&mut out, b"");
        out
    }

    fn key_index(&self) -> Vec<u8> {
        let (mut out, mut entry) = (Vec::new(), Vec::new());
        put_bytes(&mut entry, self.first_key.as_deref().unwrap_or_default());
        put_bytes(&mut out, &entry);
        for block in &self.blocks {
            entry.clear();
            put_bytes(&mut entry, &block.last_key);
            put_number(&mut entry, block.records);
            put_bytes(&mut out, &entry);
        }
        out
    }

    fn block_index(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put_bytes(&mut out, NO_COMPRESSION);
        put_number(&mut out, self.blocks.len() as i64);
        for block in &self.blocks {
            put_region(&mut out, &block.region);
        }
        out
    }
}

/// Reads Heddle's index from a file of this length. Every part that it lists lies within the file.
pub(crate) fn read_index(length: u64, read: impl Fn(Range<u64>) -> Result<Vec<u8>>) -> Result<Index> {
    let tail_start = length.saturating_sub(TAIL_BYTES);
    let tail = read(tail_start..length)?;
    let region = find_block(&tail, tail_start, OWN_BLOCK).context(DAMAGED)?;
    ensure!(region.end <= length && region.end - region.start <= MAX_INDEX_BYTES, DAMAGED);
    let block = match region.start.checked_sub(tail_start) {
        Some(start) => {
            tail.get(start as usize..(region.end - tail_start) as usize).context(DAMAGED)?.to_vec()
        }
        None => read(region.clone())?,
    };
    let (json, checksum) = block.split_last_chunk().context(DAMAGED)?;
    ensure!(crc32fast::hash(json) == u32::from_be_bytes(*checksum), DAMAGED);
    // The parser's own message could quote the file.
    let index: Index = serde_json::from_slice(json).ok().context(DAMAGED)?;
    for part in index.containers.iter().flat_map(|container| &container.parts) {
        let is_inside = part.position.checked_add(part.length).is_some_and(|end| end <= region.start);
        ensure!(is_inside && part.offset.checked_add(part.length).is_some(), DAMAGED);
    }
    for stored in index.containers.iter().filter_map(|container| container.results.as_ref()) {
        if let StoredResults { results: RunResults::Kept { length }, position } = stored {
            ensure!(position.checked_add(*length).is_some_and(|end| end <= region.start), DAMAGED);
        }
    }
    Ok(index)
}

/// Where a named block is. `tail` is the file from `tail_start` on.
pub(crate) fn find_block(tail: &[u8], tail_start: u64, wanted: &[u8]) -> Option<Range<u64>> {
    let (rest, offset) = tail.strip_suffix(&MAGIC)?.strip_suffix(&VERSION)?.split_last_chunk()?;
    let mut list = rest.get(usize::try_from(u64::from_be_bytes(*offset).checked_sub(tail_start)?).ok()?..)?;
    for _ in 0..take_number(&mut list)? {
        let (name, _compression) = (take_bytes(&mut list)?, take_bytes(&mut list)?);
        let [start, size, _] = [(); 3].map(|()| u64::try_from(take_number(&mut list)?).ok());
        if name == wanted {
            return Some(start?..start?.checked_add(size?)?);
        }
    }
    None
}
