//! The only module that names bincode, so that replacing it touches nothing else.

use bincode::config::{Config, standard};
use bincode::enc::write::SizeWriter;
use bincode::error::EncodeError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Format, in_format};

/// The bytes do not hold a value of the expected type.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

/// The value uses a field or a variant that only this format, or a later one, has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it needs format {0}")]
pub struct NeedsFormat(pub Format);

/// Encodes one of Heddle's own types.
pub fn encode<T: Serialize + ?Sized>(format: Format, value: &T) -> Result<Vec<u8>, NeedsFormat> {
    // This is enough for most messages, which would otherwise grow their buffer several times.
    let mut bytes = Vec::with_capacity(128);
    write_in(format, || bincode::serde::encode_into_std_write(value, &mut bytes, standard()).map(drop))?;
    Ok(bytes)
}

/// Encodes in the newest format. Use it for bytes that only this same program will read.
pub fn encode_newest<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    encode(Format::NEWEST, value).expect("no tag names a format after the newest")
}

/// Encodes in the oldest format that can hold the value, so every release gives the same bytes. Use
/// it for checksums and signatures.
pub fn encode_oldest<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    Format::all()
        .find_map(|format| encode(format, value).ok())
        .expect("no tag names a format after the newest")
}

/// How many bytes [`encode`] would give.
pub fn encoded_size<T: Serialize + ?Sized>(format: Format, value: &T) -> Result<usize, NeedsFormat> {
    let mut size = SizeWriter::default();
    write_in(format, || bincode::serde::encode_into_writer(value, &mut size, standard()))?;
    Ok(size.bytes_written)
}

fn write_in(format: Format, write: impl FnOnce() -> Result<(), EncodeError>) -> Result<(), NeedsFormat> {
    match in_format(format, write) {
        (Ok(()), _) => Ok(()),
        (Err(_), Some(needed)) => Err(NeedsFormat(needed)),
        (Err(error), None) => panic!("a derived serializer has failed: {error}"),
    }
}

/// Decodes a value that fills `bytes` exactly.
pub fn decode<T: DeserializeOwned>(format: Format, bytes: &[u8]) -> Result<T, DecodeError> {
    in_format(format, || decode_bounded(bytes)).0
}

fn decode_bounded<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    // bincode allocates as much as a length prefix claims, up to a limit that must be a constant.
    // Choosing the limit by the input's size stops a few bytes from claiming gigabytes. bincode
    // counts an integer at its full width, which is at most 16 times its encoded size.
    const SMALL: usize = 64 << 10;
    const MEDIUM: usize = 16 << 20;
    match bytes.len() {
        length if length <= SMALL => decode_within(bytes, standard().with_limit::<{ 16 * SMALL }>()),
        length if length <= MEDIUM => decode_within(bytes, standard().with_limit::<{ 16 * MEDIUM }>()),
        _ => decode_within(bytes, standard().with_limit::<{ 16 << 30 }>()),
    }
}

fn decode_within<T: DeserializeOwned>(bytes: &[u8], config: impl Config) -> Result<T, DecodeError> {
    match bincode::serde::decode_from_slice(bytes, config) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok((_, used)) => Err(DecodeError(format!("{} bytes follow the value", bytes.len() - used))),
        Err(error) => Err(DecodeError(error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_encoding_is_pinned() {
        let value = (300u32, -2i64, "é".to_owned(), Some(true));
        let bytes = [251, 44, 1, 3, 2, 0xc3, 0xa9, 1, 1];
        assert_eq!(encode_newest(&value), bytes);
        assert_eq!(encoded_size(Format::FIRST, &value), Ok(bytes.len()));
        assert_eq!(decode::<(u32, i64, String, Option<bool>)>(Format::FIRST, &bytes).unwrap(), value);
    }

    #[test]
    fn a_huge_claimed_length_is_refused() {
        assert!(decode::<String>(Format::FIRST, &encode_newest(&(1u64 << 40))).is_err());
    }

    #[test]
    fn trailing_bytes_are_refused() {
        assert_eq!(decode::<u8>(Format::FIRST, &[1, 2]).unwrap_err().to_string(), "1 bytes follow the value");
    }
}
