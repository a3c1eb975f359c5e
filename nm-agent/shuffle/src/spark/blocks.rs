//! The files in which an executor keeps its blocks.

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nm_core::Executor;

use super::wire::{Block, MapBlock};
use crate::cache::Source;
use crate::files::{Disk, Disks, Folder, OpenFile, Part, damaged};

const CHECKSUM_BUFFER_BYTES: u64 = 64 << 10;

/// Why a reader got a block with the wrong checksum. The numbers are Spark's.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    Disk = 0,
    Network = 1,
    Unknown = 2,
    ChecksumsMatch = 3,
    UnsupportedAlgorithm = 4,
}

pub(super) struct BlockFiles<'a> {
    pub(super) disks: &'a Disks,
}

impl<'a> BlockFiles<'a> {
    pub(super) async fn open(&self, executor: &Executor, block: Block) -> io::Result<Part<'a>> {
        match block {
            Block::Map(block) => self.open_map_block(executor, block).await,
            Block::Cached { rdd, partition } => {
                let (disk, file) = self.with(executor, &format!("rdd_{rdd}_{partition}"), Ok).await?;
                let whole = 0..file.length();
                file.part(disk, whole)
            }
        }
    }

    async fn open_map_block(&self, executor: &Executor, block: MapBlock) -> io::Result<Part<'a>> {
        let read_range = |index| Ok(number_at(&index, block.first)?..number_at(&index, block.end)?);
        let (_, range) = self.with(executor, &file_name(block, "index"), read_range).await?;
        let (disk, data) = self.with(executor, &file_name(block, "data"), Ok).await?;
        data.part(disk, range)
    }

    pub(super) async fn remove(&self, executor: &Executor, name: &str) -> io::Result<()> {
        let (disk, application, inner) = self.place_of(executor, name)?;
        disk.run(|| Folder::open(application, &inner, Source::Disk)?.remove(name)).await
    }

    /// Compares the checksum that a reader got with the one that the writer stored, and with that of the file.
    pub(super) async fn diagnose(
        &self,
        executor: &Executor,
        block: MapBlock,
        of_reader: i64,
        algorithm: &str,
    ) -> io::Result<Cause> {
        let mut checksum = match algorithm {
            "ADLER32" => Checksum::Adler(adler2::Adler32::new()),
            "CRC32" => Checksum::Crc(crc32fast::Hasher::new()),
            _ => return Ok(Cause::UnsupportedAlgorithm),
        };
        let name = file_name(block, &format!("checksum.{algorithm}"));
        let (_, of_writer) = self.with(executor, &name, |file| number_at(&file, block.first)).await?;
        let Part { disk, file, range } = self.open_map_block(executor, block).await?;
        let mut buffer = vec![0; CHECKSUM_BUFFER_BYTES as usize];
        for offset in range.clone().step_by(buffer.len()) {
            let piece = &mut buffer[..CHECKSUM_BUFFER_BYTES.min(range.end - offset) as usize];
            disk.run(|| file.handle.read_exact_at(piece, offset).map(|()| checksum.update(piece))).await?;
        }
        Ok(if u64::from(checksum.finish()) != of_writer {
            Cause::Disk
        } else if of_reader.cast_unsigned() != of_writer {
            Cause::Network
        } else {
            Cause::ChecksumsMatch
        })
    }

    /// Opens the file of this name where Spark puts it, and passes it to `read`.
    async fn with<T>(
        &self,
        executor: &Executor,
        name: &str,
        read: impl Fn(OpenFile) -> io::Result<T>,
    ) -> io::Result<(&'a Disk, T)> {
        let (disk, application, inner) = self.place_of(executor, name)?;
        let result = disk.read(|source| read(disk.open(application, &inner, name, source)?)).await;
        Ok((disk, result.map_err(|error| io::Error::new(error.kind(), format!("{name}: {error}")))?))
    }

    /// The disk, the application's folder on it, and the path from there to the folder that has the file.
    fn place_of<'e>(
        &self,
        Executor { folders, subfolders, .. }: &'e Executor,
        name: &str,
    ) -> io::Result<(&'a Disk, &'e Path, PathBuf)> {
        let hash = name_hash(name) as usize;
        let folder =
            hash.checked_rem(folders.len()).map(|index| &folders[index]).ok_or(ErrorKind::NotFound)?;
        let subfolder =
            (hash / folders.len()).checked_rem(*subfolders as usize).ok_or(ErrorKind::NotFound)?;
        let inner = folder.inner.join(format!("{subfolder:02x}"));
        Ok((self.disks.holding(&folder.application), &folder.application, inner))
    }
}

fn file_name(MapBlock { shuffle, map, .. }: MapBlock, extension: &str) -> String {
    format!("shuffle_{shuffle}_{map}_0.{extension}")
}

/// The absolute value of Java's `hashCode`, or 0 for the one number that has none.
fn name_hash(name: &str) -> u32 {
    let hash = name.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0).cast_unsigned()
}

/// An index, like a file of checksums, is a row of 8-byte numbers.
fn number_at(file: &OpenFile, position: u32) -> io::Result<u64> {
    let mut bytes = [0; 8];
    let offset = u64::from(position) * 8;
    if offset + 8 > file.length() {
        return Err(damaged("it has no such reducer"));
    }
    file.read_exact_at(&mut bytes, offset)?;
    Ok(u64::from_be_bytes(bytes))
}

enum Checksum {
    Adler(adler2::Adler32),
    Crc(crc32fast::Hasher),
}

impl Checksum {
    fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Adler(adler) => adler.write_slice(bytes),
            Self::Crc(crc) => crc.update(bytes),
        }
    }

    fn finish(self) -> u32 {
        match self {
            Self::Adler(adler) => adler.checksum(),
            Self::Crc(crc) => crc.finalize(),
        }
    }
}
