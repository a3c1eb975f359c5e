//! Tags that say in which format a field or a variant first appeared, as in `#[serde(with = "Since::<2>")]`.
//!
//! They act only inside this crate's `encode` and `decode`. In JSON a tagged value is written as usual.

use std::cell::Cell;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::Format;

thread_local! {
    /// serde passes no context to a field, so the format of the present call is kept here.
    static FORMAT: Cell<Format> = const { Cell::new(Format::NEWEST) };
    /// The format that a tag has asked for, because the present one was too old.
    static NEEDED: Cell<Option<Format>> = const { Cell::new(None) };
}

/// Runs a serializer or a deserializer in `format`. If it met a value that needs a later format,
/// that format is returned too.
pub fn in_format<T>(format: Format, work: impl FnOnce() -> T) -> (T, Option<Format>) {
    let outer = FORMAT.replace(format);
    let result = work();
    FORMAT.set(outer);
    (result, NEEDED.take())
}

fn is_before(format: u8) -> bool {
    FORMAT.get() < Format(format)
}

/// Notes that the present value needs `format`, and gives the text of the error.
fn need(format: u8) -> String {
    NEEDED.set(Some(Format(format)));
    format!("the value needs format {format}")
}

/// A field that format `N` added. In an earlier format it takes no bytes and reads as its default, and any other
/// value cannot be encoded.
pub struct Since<const N: u8>;

impl<const N: u8> Since<N> {
    pub fn serialize<T, S>(value: &T, serializer: S) -> Result<S::Ok, S::Error>
    where
        T: Serialize + Default + PartialEq,
        S: Serializer,
    {
        if is_before(N) && *value != T::default() {
            return Err(ser::Error::custom(need(N)));
        }
        DroppedBefore::<N>::serialize(value, serializer)
    }

    pub fn deserialize<'de, T, D>(deserializer: D) -> Result<T, D::Error>
    where
        T: Deserialize<'de> + Default,
        D: Deserializer<'de>,
    {
        DroppedBefore::<N>::deserialize(deserializer)
    }
}

/// Like [`Since`], but an earlier format silently drops any value. Use it for a field of a message
/// that the receiver can do without. Do not use it for a value that a manager decides, which must
/// read back from the log unchanged.
pub struct DroppedBefore<const N: u8>;

impl<const N: u8> DroppedBefore<N> {
    pub fn serialize<T: Serialize, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
        if is_before(N) { serializer.serialize_unit() } else { value.serialize(serializer) }
    }

    pub fn deserialize<'de, T, D>(deserializer: D) -> Result<T, D::Error>
    where
        T: Deserialize<'de> + Default,
        D: Deserializer<'de>,
    {
        if is_before(N) { Ok(T::default()) } else { T::deserialize(deserializer) }
    }
}

/// Marks a variant that format `N` added. Put it on the variant's first field, and give a variant
/// with no data a `()` field. An earlier format can neither encode nor decode the variant.
pub struct VariantSince<const N: u8>;

impl<const N: u8> VariantSince<N> {
    pub fn serialize<T: Serialize, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
        if is_before(N) { Err(ser::Error::custom(need(N))) } else { value.serialize(serializer) }
    }

    pub fn deserialize<'de, T, D>(deserializer: D) -> Result<T, D::Error>
    where
        T: Deserialize<'de>,
        D: Deserializer<'de>,
    {
        if is_before(N) { Err(de::Error::custom(need(N))) } else { T::deserialize(deserializer) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{NeedsFormat, decode, encode, encode_oldest};

    const ONE: Format = Format(1);
    const TWO: Format = Format(2);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Job {
        #[serde(default, with = "Since::<2>")]
        after: Vec<u8>,
        tasks: u8,
        #[serde(default, with = "DroppedBefore::<2>")]
        hint: u8,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Change {
        Ended,
        Moved(#[serde(with = "VariantSince::<2>")] u8, u8),
    }

    #[test]
    fn a_new_field_takes_no_bytes_in_the_older_format() {
        let job = Job { after: Vec::new(), tasks: 7, hint: 9 };
        assert_eq!(encode(ONE, &job), Ok(vec![7]));
        assert_eq!(encode(TWO, &job), Ok(vec![0, 7, 9]));
        assert_eq!(decode::<Job>(ONE, &[7]).unwrap(), Job { after: Vec::new(), tasks: 7, hint: 0 });
        assert_eq!(decode::<Job>(TWO, &[0, 7, 9]).unwrap(), job);
    }

    #[test]
    fn a_value_is_never_lost_to_the_older_format() {
        let job = Job { after: vec![3], tasks: 7, hint: 0 };
        assert_eq!(encode(ONE, &job), Err(NeedsFormat(TWO)));
        assert_eq!(encode_oldest(&job), [1, 3, 7, 0]);
        assert_eq!(encode_oldest(&Job { after: Vec::new(), ..job }), [7]);
    }

    #[test]
    fn a_new_variant_does_not_exist_in_the_older_format() {
        assert_eq!(encode(ONE, &Change::Ended), Ok(vec![0]));
        assert_eq!(encode(ONE, &Change::Moved(0, 0)), Err(NeedsFormat(TWO)));
        assert_eq!(encode(TWO, &Change::Moved(4, 5)), Ok(vec![1, 4, 5]));
        assert!(decode::<Change>(ONE, &[1, 4, 5]).is_err());
        assert_eq!(decode::<Change>(TWO, &[1, 4, 5]).unwrap(), Change::Moved(4, 5));
    }
}
