//! Describes how types are encoded. It acts as a deserializer, and records what each type asks for.
//!
//! `serde-reflection` 0.5 cannot do this job:
//!
//! - It keys types by serde's name, which has no type parameters. So `Reading<String>` and `Reading<HostLists>` clash.
//! - It enters every variant, and gives up at the first error. A `VariantSince` variant fails in an earlier format.
//! - A `Since` field asks for nothing in an earlier format, and it refuses a struct with such an unknown field.
//! - It lists all variants only of the outermost enum. Each nested enum, private ones too, must be named to it.

use std::any::type_name;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use schema::Format;
use serde::de::value::Error;
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

/// Checks the types that `add` names against `tests/format-N/FILE`, for every format. Each of those files has the
/// lines that its format added or changed.
#[track_caller]
pub fn assert_layouts(file: &str, add: impl Fn(&mut Layout)) {
    let mut earlier = BTreeSet::new();
    for format in Format::all() {
        let mut layout = Layout::new(format);
        add(&mut layout);
        let added: BTreeSet<&str> = layout.lines.difference(&earlier).map(String::as_str).collect();
        let path = crate::in_format_folder(format, file);
        if crate::is_writing(format) {
            fs::write(&path, added.iter().flat_map(|line| [line, "\n"]).collect::<String>()).unwrap();
        }
        let text = fs::read_to_string(path).unwrap();
        let pinned: BTreeSet<&str> = text.lines().collect();
        let gone = pinned.difference(&added).map(|line| format!("- {line}\n"));
        let new = added.difference(&pinned).map(|line| format!("+ {line}\n"));
        let differences: String = gone.chain(new).collect();
        let advice = if format == Format::NEWEST {
            "Run this test again with HEDDLE_WRITE_FORMAT=1, and commit the file"
        } else {
            "That format is released, so tag the change as \"Change a format\" in CONTRIBUTING.md says. If only a \
             name has changed, change it in the file too"
        };
        assert!(
            differences.is_empty(),
            "the types differ from tests/format-{format}/{file}. {advice}:\n{differences}"
        );
        earlier = layout.lines;
    }
}

/// One line for each struct and each enum variant that the added types can hold in one format.
#[derive(Default)]
pub struct Layout {
    pub format: Format,
    lines: BTreeSet<String>,
    /// For each enum, how many variants it has and how often it has been decoded. Each decode picks
    /// the next variant.
    turns: BTreeMap<&'static str, (usize, usize)>,
    /// The variants, by enum and index, that a later format added.
    later_variants: BTreeSet<(&'static str, usize)>,
    /// The variant that was entered last.
    last_variant: Option<(&'static str, usize)>,
    /// The structs that are being described, outermost first.
    open: Vec<&'static str>,
    /// Makes every list empty, which ends the recursion in a struct that holds itself.
    is_innermost: bool,
}

impl Layout {
    fn new(format: Format) -> Self {
        Self { format, ..Self::default() }
    }

    pub fn add<T: DeserializeOwned>(&mut self) {
        self.describe::<T>();
    }

    /// Also gives `T` itself a line, for a type that has no name of its own.
    pub fn add_named<T: DeserializeOwned>(&mut self, name: &str) {
        let shape = self.describe::<T>();
        self.lines.insert(format!("{name}: {shape}"));
    }

    fn describe<T: DeserializeOwned>(&mut self) -> String {
        loop {
            let mut shape = String::new();
            let format = self.format;
            match schema::in_format(format, || T::deserialize(Probe { layout: self, shape: &mut shape })) {
                (Ok(_), _) if self.turns.values().all(|(variants, turns)| turns >= variants) => return shape,
                (Ok(_), _) => {}
                (Err(_), Some(_)) => {
                    let is_news =
                        self.last_variant.is_some_and(|variant| self.later_variants.insert(variant));
                    assert!(
                        is_news,
                        "in {}, VariantSince is not on a variant's first field",
                        type_name::<T>()
                    );
                    self.turns.clear();
                }
                (Err(error), None) => panic!("cannot describe {}: {error}", type_name::<T>()),
            }
        }
    }
}

/// A type's name without modules, so that moving a type changes no file.
fn bare_name<T>() -> String {
    let is_in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let pieces = type_name::<T>().split_inclusive(|c| !is_in_path(c));
    pieces.map(|piece| piece.rsplit_once("::").map_or(piece, |(_, last)| last)).collect()
}

/// Supplies a value of whatever type is asked for, and writes that type into `shape`.
struct Probe<'a> {
    layout: &'a mut Layout,
    shape: &'a mut String,
}

impl Probe<'_> {
    /// Supplies `count` values, written as `open name: type, ... close`.
    fn parts<T>(
        self,
        [open, close]: [&str; 2],
        names: &'static [&'static str],
        count: usize,
        visit: impl FnOnce(Parts) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.shape.push_str(open);
        let value = visit(Parts {
            probe: Probe { layout: self.layout, shape: self.shape },
            names,
            count,
            done: 0,
            is_empty: true,
        })?;
        self.shape.push_str(close);
        Ok(value)
    }

    /// Writes only the name here, and gives the type a line of its own.
    fn named<T>(self, name: &str, describe: impl FnOnce(Probe) -> Result<T, Error>) -> Result<T, Error> {
        self.shape.push_str(name);
        let mut line = name.to_owned();
        let value = describe(Probe { layout: self.layout, shape: &mut line })?;
        self.layout.lines.insert(line);
        Ok(value)
    }
}

macro_rules! plain {
    ($($method:ident $name:literal $visit:ident($($value:expr)?),)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.shape.push_str($name);
            visitor.$visit($($value)?)
        }
    )+};
}

impl<'de> de::Deserializer<'de> for Probe<'_> {
    type Error = Error;

    plain! {
        deserialize_bool "bool" visit_bool(true),
        deserialize_i8 "i8" visit_i8(1),
        deserialize_i16 "i16" visit_i16(1),
        deserialize_i32 "i32" visit_i32(1),
        deserialize_i64 "i64" visit_i64(1),
        deserialize_i128 "i128" visit_i128(1),
        deserialize_u8 "u8" visit_u8(1),
        deserialize_u16 "u16" visit_u16(1),
        deserialize_u32 "u32" visit_u32(1),
        deserialize_u64 "u64" visit_u64(1),
        deserialize_u128 "u128" visit_u128(1),
        deserialize_f32 "f32" visit_f32(1.0),
        deserialize_f64 "f64" visit_f64(1.0),
        deserialize_char "char" visit_char('1'),
        deserialize_str "text" visit_str("1"),
        deserialize_string "text" visit_str("1"),
        deserialize_bytes "[u8]" visit_bytes(&[1]),
        deserialize_byte_buf "[u8]" visit_bytes(&[1]),
        deserialize_unit "()" visit_unit(),
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(de::Error::custom(format!("{} needs an encoding that describes itself", type_name::<V::Value>())))
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.parts(["", "?"], &[], 1, |parts| visitor.visit_some(parts.probe))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let count = usize::from(!self.layout.is_innermost);
        self.parts(["[", "]"], &[], count, |parts| visitor.visit_seq(parts))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.parts(["{", "}"], &[], 2, |parts| visitor.visit_map(parts))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, count: usize, visitor: V) -> Result<V::Value, Error> {
        self.parts(["(", ")"], &[], count, |parts| visitor.visit_seq(parts))
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    /// A wrapper adds nothing to the encoding.
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        count: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(count, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Probe { layout, shape } = self;
        let later_variants = layout.later_variants.clone();
        let mut innermost = Layout { is_innermost: true, later_variants, ..Layout::new(layout.format) };
        let layout = if layout.open.contains(&type_name::<V>()) { &mut innermost } else { layout };
        layout.open.push(type_name::<V>());
        let value = Probe { layout, shape }.named(&bare_name::<V::Value>(), |probe| {
            de::VariantAccess::struct_variant(probe, fields, visitor)
        });
        layout.open.pop();
        value
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let key = type_name::<V::Value>();
        let known: Vec<_> = (0..variants.len())
            .filter(|index| !self.layout.later_variants.contains(&(key, *index)))
            .collect();
        let (count, turns) = self.layout.turns.entry(key).or_insert((known.len(), 0));
        let index = known[*turns % *count];
        *turns += 1;
        self.layout.last_variant = Some((key, index));
        self.named(&bare_name::<V::Value>(), |probe| {
            probe.shape.push_str(&format!(" {index:2} {}", variants[index]));
            visitor.visit_enum(Variant(probe, index))
        })
    }
}

struct Parts<'a> {
    probe: Probe<'a>,
    names: &'static [&'static str],
    count: usize,
    done: usize,
    is_empty: bool,
}

impl<'de> de::SeqAccess<'de> for Parts<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if self.done == self.count {
            return Ok(None);
        }
        let Probe { layout, shape } = &mut self.probe;
        let mut part = String::new();
        let value = seed.deserialize(Probe { layout, shape: &mut part })?;
        // A field of a later format asks for nothing.
        if !part.is_empty() {
            shape.push_str(if self.is_empty { "" } else { ", " });
            shape.extend(self.names.get(self.done).map(|name| format!("{name}: ")));
            shape.push_str(&part);
            self.is_empty = false;
        }
        self.done += 1;
        Ok(Some(value))
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        Ok(de::SeqAccess::next_element_seed(self, seed)?.expect("a value follows its key"))
    }
}

struct Variant<'a>(Probe<'a>, usize);

impl<'de, 'a> de::EnumAccess<'de> for Variant<'a> {
    type Error = Error;
    type Variant = Probe<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Probe<'a>), Error> {
        Ok((seed.deserialize(IntoDeserializer::<Error>::into_deserializer(self.1))?, self.0))
    }
}

impl<'de> de::VariantAccess<'de> for Probe<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        self.parts(["(", ")"], &[], 1, |parts| seed.deserialize(parts.probe))
    }

    fn tuple_variant<V: Visitor<'de>>(self, count: usize, visitor: V) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_tuple(self, count, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.parts([" { ", " }"], fields, fields.len(), |parts| visitor.visit_seq(parts))
    }
}

#[cfg(test)]
mod tests {
    use schema::{Since, VariantSince};
    use serde::{Deserialize, Serialize};

    use super::*;

    /// The lines that describe a type in one format.
    fn lines<T: DeserializeOwned>(format: u8) -> Vec<String> {
        let mut layout = Layout::new(Format(format));
        layout.add::<T>();
        layout.lines.into_iter().collect()
    }

    #[derive(Deserialize, Serialize)]
    enum Outer {
        Nothing,
        Inner { maybe: Option<Inner>, sizes: BTreeMap<String, Vec<u32>> },
    }

    #[derive(Deserialize, Serialize)]
    enum Inner {
        One(i64),
        Two(bool, String),
        Three(#[serde(with = "VariantSince::<2>")] Tree),
    }

    #[derive(Deserialize, Serialize)]
    struct Tree {
        #[serde(with = "Since::<2>")]
        weight: u8,
        children: Vec<Tree>,
    }

    mod other {
        #[derive(serde::Deserialize, serde::Serialize)]
        pub(super) struct Tree<T> {
            height: T,
        }
    }

    #[test]
    fn a_struct_may_hold_itself_and_has_a_tagged_field_only_from_its_format_on() {
        assert_eq!(lines::<Tree>(1), ["Tree { children: [Tree] }"]);
        assert_eq!(lines::<Tree>(2), ["Tree { weight: u8, children: [Tree] }"]);
    }

    #[test]
    fn types_of_one_name_are_told_apart() {
        assert_eq!(
            lines::<(Tree, other::Tree<String>, other::Tree<u8>)>(1),
            ["Tree { children: [Tree] }", "Tree<String> { height: text }", "Tree<u8> { height: u8 }"]
        );
    }

    #[test]
    fn every_variant_of_a_format_is_described_however_deep_it_lies() {
        let first = [
            "Inner  0 One(i64)",
            "Inner  1 Two(bool, text)",
            "Outer  0 Nothing",
            "Outer  1 Inner { maybe: Inner?, sizes: {text, [u32]} }",
        ];
        assert_eq!(lines::<Outer>(1), first);
        let mut added = lines::<Outer>(2);
        added.retain(|line| !first.contains(&line.as_str()));
        assert_eq!(added, ["Inner  2 Three(Tree)", "Tree { weight: u8, children: [Tree] }"]);
    }
}
