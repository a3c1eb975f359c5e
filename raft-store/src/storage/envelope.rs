//! The envelope of files that are written whole: `magic | format | body | CRC-32 of all before it`.
//!
//! Every format keeps this envelope, so that any build can tell a newer file from a damaged one.

use std::path::Path;

use schema::Format;

use crate::StartError;

pub(crate) type Magic = [u8; 4];

#[derive(Debug, thiserror::Error)]
pub(crate) enum EnvelopeError {
    #[error("{0}")]
    Damaged(String),
    #[error("it is in the newer format {0}")]
    Newer(Format),
}

impl EnvelopeError {
    pub(super) fn in_file(self, file: &Path) -> StartError {
        match self {
            Self::Damaged(reason) => StartError::damaged(file, reason),
            Self::Newer(found) => {
                StartError::NewerFormat { file: file.to_owned(), found, supported: Format::NEWEST }
            }
        }
    }
}

impl From<schema::DecodeError> for EnvelopeError {
    fn from(error: schema::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}

pub(crate) fn wrap(magic: Magic, format: Format, body: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(12 + body.iter().map(|part| part.len()).sum::<usize>());
    bytes.extend(magic);
    bytes.extend(u32::from(format.0).to_be_bytes());
    for part in body {
        bytes.extend_from_slice(part);
    }
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    bytes
}

/// Returns the format and the body.
pub(super) fn unwrap(magic: Magic, bytes: &[u8]) -> Result<(Format, &[u8]), EnvelopeError> {
    let damaged = |reason: &str| EnvelopeError::Damaged(reason.to_owned());
    let (covered, checksum) = bytes.split_last_chunk().ok_or_else(|| damaged("it is cut short"))?;
    if crc32fast::hash(covered) != u32::from_be_bytes(*checksum) {
        return Err(damaged("its checksum does not match"));
    }
    let (format, body) = covered
        .strip_prefix(&magic)
        .and_then(<[u8]>::split_first_chunk)
        .ok_or_else(|| damaged("it is another kind of file"))?;
    match Format::from_u32(u32::from_be_bytes(*format)) {
        newer if newer > Format::NEWEST => Err(EnvelopeError::Newer(newer)),
        format => Ok((format, body)),
    }
}
