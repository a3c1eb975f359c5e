//! A backup file with history. It is written and read one frame at a time, so it may be of any size.
//!
//! The file is `HDBS` and then frames. A frame is its length (u64), its bytes, and their CRC-32. The first frame is a
//! backup of the state, each later one has [`Rows`](crate::Rows), and an empty frame ends the file.

use std::fs::File;
use std::io::{self, Read, Seek};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

const MAGIC: &[u8] = b"HDBS";
/// A backup of the state alone starts with this. A cluster of format 1 writes those.
const STATE_MAGIC: &[u8] = b"HDBK";
const DAMAGED: &str = "the backup is damaged or cut short: its checksum does not match; use another copy";

pub fn backup_start(state: &[u8]) -> Bytes {
    [MAGIC, &backup_frame(state)].concat().into()
}

pub fn backup_frame(bytes: &[u8]) -> Bytes {
    [&(bytes.len() as u64).to_be_bytes(), bytes, &crc32fast::hash(bytes).to_be_bytes()].concat().into()
}

pub fn backup_end() -> Bytes {
    backup_frame(&[])
}

/// A backup of either kind. Its methods block on the disk.
pub struct BackupFile {
    /// The backup of the state, which has a checksum of its own.
    pub state: Bytes,
    /// The file, at its next frame of rows. It is absent if the backup has no history.
    rows: Option<File>,
}

impl BackupFile {
    /// Checks every frame, so that a damaged file is refused before anything is restored from it.
    pub fn open(mut file: File) -> Result<Self> {
        file.rewind()?;
        let mut start = Vec::new();
        file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
        if start == STATE_MAGIC {
            file.read_to_end(&mut start)?;
            return Ok(Self { state: start.into(), rows: None });
        }
        ensure!(start == MAGIC, "the file is not one that `heddle backup` wrote");
        let state = read_frame(&mut file)?;
        let first_rows = file.stream_position()?;
        while !read_frame(&mut file)?.is_empty() {}
        ensure!(file.stream_position()? == file.metadata()?.len(), DAMAGED);
        file.seek(io::SeekFrom::Start(first_rows))?;
        Ok(Self { state, rows: Some(file) })
    }

    pub fn has_history(&self) -> bool {
        self.rows.is_some()
    }

    pub fn next_rows(&mut self) -> Result<Option<Bytes>> {
        let frame = self.rows.as_mut().map(read_frame).transpose()?;
        Ok(frame.filter(|frame| !frame.is_empty()))
    }
}

fn read_frame(file: &mut File) -> Result<Bytes> {
    let left = file.metadata()?.len().saturating_sub(file.stream_position()?);
    let room = left.checked_sub((size_of::<u64>() + size_of::<u32>()) as u64).context(DAMAGED)?;
    let mut length = [0; size_of::<u64>()];
    file.read_exact(&mut length)?;
    let length = u64::from_be_bytes(length);
    ensure!(length <= room, DAMAGED);
    let mut bytes = vec![0; length as usize];
    let mut checksum = [0; size_of::<u32>()];
    file.read_exact(&mut bytes)?;
    file.read_exact(&mut checksum)?;
    ensure!(crc32fast::hash(&bytes).to_be_bytes() == checksum, DAMAGED);
    Ok(bytes.into())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn open(bytes: &[u8]) -> Result<BackupFile> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        BackupFile::open(file)
    }

    #[test]
    fn a_flipped_missing_or_added_byte_anywhere_is_refused() {
        let whole =
            [backup_start(b"state"), backup_frame(b"one"), backup_frame(b"two"), backup_end()].concat();
        let mut backup = open(&whole).unwrap();
        assert_eq!(backup.state, "state");
        assert_eq!(
            [(); 3].map(|()| backup.next_rows().unwrap()),
            [Some("one".into()), Some("two".into()), None]
        );
        for index in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[index] ^= 1;
            assert!(open(&flipped).is_err() && open(&whole[..index]).is_err(), "byte {index}");
        }
        assert!(open(&[&whole[..], b"\n"].concat()).is_err());
    }
}
