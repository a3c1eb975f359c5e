//! Shapes that many of Hadoop's messages share.

use std::any::type_name;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prost::Message;

use super::{Carries, Decoded, maybe, need, pack_all, some, unpack_all};

messages! {
    /// A message that only wraps another.
    struct One<M> {
        1 (message, optional) value: Option<M>,
    }

    /// A message that may wrap another.
    struct Maybe<M> {
        1 (message, optional) value: Option<M>,
    }

    /// A message that only wraps a list.
    struct Many<M> {
        1 (message, repeated) values: Vec<M>,
    }

    struct Pair<A, B> {
        1 (message, optional) first: Option<A>,
        2 (message, optional) second: Option<B>,
    }

    /// An entry of a map with text keys. Unlike a protobuf map, it writes an empty key, which Java requires.
    struct Named<M> {
        1 (string, required) name: String,
        2 (message, optional) value: Option<M>,
    }

    struct Flag {
        1 (bool, required) value: bool,
    }

    /// A wrapped integer, which is most often a priority.
    struct Number {
        1 (int32, required) value: i32,
    }

    struct Time {
        1 (int64, required) value: i64,
    }

    struct Text {
        1 (string, required) value: String,
    }

    struct Texts {
        1 (string, repeated) values: Vec<String>,
    }
}

/// Unpacks a required field of a generic message. The error cannot name the field.
fn need_any<M: Carries<T>, T>(field: Option<M>) -> Decoded<T> {
    let name = if field.is_none() { type_name::<T>().rsplit("::").next() } else { None };
    need(field, name.unwrap_or_default())
}

/// Lists the types that are the same in a message and in a plain struct.
macro_rules! unconverted {
    ($($type:ty),+) => {$(
        impl Carries<$type> for $type {
            fn pack(value: &Self) -> Self {
                value.to_owned()
            }

            fn unpack(self) -> Decoded<Self> {
                Ok(self)
            }
        }
    )+};
}
unconverted!((), bool, i32, i64, u32, u64, f32, String, Vec<u8>);
unconverted!(BTreeMap<u32, u32>, BTreeMap<String, String>, BTreeMap<String, Vec<u8>>);

impl Carries<Arc<str>> for String {
    fn pack(text: &Arc<str>) -> Self {
        (**text).to_owned()
    }

    fn unpack(self) -> Decoded<Arc<str>> {
        Ok(self.into())
    }
}

impl<T, M: Carries<T>> Carries<Option<T>> for Option<M> {
    fn pack(value: &Option<T>) -> Self {
        value.as_ref().map(M::pack)
    }

    fn unpack(self) -> Decoded<Option<T>> {
        maybe(self)
    }
}

impl<T, M: Message + Default + Carries<T>> Carries<T> for One<M> {
    fn pack(value: &T) -> Self {
        Self { value: some(value) }
    }

    fn unpack(self) -> Decoded<T> {
        need_any(self.value)
    }
}

impl<T, M: Message + Default + Carries<T>> Carries<Option<T>> for Maybe<M> {
    fn pack(value: &Option<T>) -> Self {
        Self { value: value.as_ref().map(M::pack) }
    }

    fn unpack(self) -> Decoded<Option<T>> {
        maybe(self.value)
    }
}

impl<T, M: Message + Default> Carries<T> for Many<M>
where
    Vec<M>: Carries<T>,
{
    fn pack(value: &T) -> Self {
        Self { values: Carries::pack(value) }
    }

    fn unpack(self) -> Decoded<T> {
        self.values.unpack()
    }
}

impl<T, M: Carries<T>> Carries<Vec<T>> for Vec<M> {
    fn pack(values: &Vec<T>) -> Self {
        pack_all(values)
    }

    fn unpack(self) -> Decoded<Vec<T>> {
        unpack_all(self)
    }
}

impl<T: Ord, M: Carries<T>> Carries<BTreeSet<T>> for Vec<M> {
    fn pack(values: &BTreeSet<T>) -> Self {
        pack_all(values)
    }

    fn unpack(self) -> Decoded<BTreeSet<T>> {
        unpack_all(self)
    }
}

impl<T, U, A, B> Carries<(T, U)> for Pair<A, B>
where
    A: Message + Default + Carries<T>,
    B: Message + Default + Carries<U>,
{
    fn pack((first, second): &(T, U)) -> Self {
        Self { first: some(first), second: some(second) }
    }

    fn unpack(self) -> Decoded<(T, U)> {
        Ok((need_any(self.first)?, need_any(self.second)?))
    }
}

impl<T, M: Message + Default + Carries<T>> Carries<BTreeMap<String, T>> for Vec<Named<M>> {
    fn pack(map: &BTreeMap<String, T>) -> Self {
        map.iter().map(|(name, value)| Named { name: name.clone(), value: some(value) }).collect()
    }

    fn unpack(self) -> Decoded<BTreeMap<String, T>> {
        let entry = |Named { name, value }| match need_any(value) {
            Ok(value) => Ok((name, value)),
            Err(mut refusal) => {
                refusal.message += &format!(" (in {name:?})");
                Err(refusal)
            }
        };
        self.into_iter().map(entry).collect()
    }
}

macro_rules! scalars {
    ($($message:ident: $type:ty),+) => {$(
        impl Carries<$type> for $message {
            fn pack(value: &$type) -> Self {
                Self { value: value.to_owned() }
            }

            fn unpack(self) -> Decoded<$type> {
                Ok(self.value)
            }
        }
    )+};
}
scalars!(Flag: bool, Number: i32, Time: i64, Text: String);

impl<T> Carries<T> for Texts
where
    Vec<String>: Carries<T>,
{
    fn pack(values: &T) -> Self {
        Self { values: Carries::pack(values) }
    }

    fn unpack(self) -> Decoded<T> {
        self.values.unpack()
    }
}
