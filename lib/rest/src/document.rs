//! A reply, built once and written as JSON or as XML.

use std::fmt::{Display, Write};

use actix_web::body::BoxBody;
use actix_web::http::header::CONTENT_TYPE;
use actix_web::{HttpRequest, HttpResponse, Responder, web};
use config::escape_xml;
use serde::{Serialize, Serializer};

use crate::{Failure, Format};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Leaves its field out.
    Absent,
    Text(String),
    Integer(i64),
    Real(f32),
    Flag(bool),
    /// In XML, one element for each item, all under the field's name. As in Hadoop, an empty list is left out.
    List(Vec<Value>),
    Object(Vec<(&'static str, Value)>),
    /// Which subtype an object is: an ordinary field in JSON, and the attribute `xsi:type` in XML.
    Subtype(&'static str),
}

/// Builds a [`Value::Object`] from `"name": value` pairs.
#[macro_export]
macro_rules! object {
    ($($name:literal: $value:expr),* $(,)?) => {
        $crate::Value::Object(vec![$(($name, $crate::Value::from($value))),*])
    };
}

impl Value {
    pub fn text(value: impl Display) -> Self {
        Self::Text(value.to_string())
    }

    pub fn list(items: impl IntoIterator<Item: Into<Self>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    /// A map, in Hadoop's form of a list of entries.
    pub fn entries(entries: impl IntoIterator<Item = (impl Into<Self>, impl Into<Self>)>) -> Self {
        let entries =
            entries.into_iter().map(|(key, value)| object! { "key": key.into(), "value": value.into() });
        object! { "entry": Self::list(entries) }
    }

    /// This object with the fields of `more` after its own.
    #[must_use]
    pub fn and(mut self, more: impl Into<Self>) -> Self {
        if let (Self::Object(fields), Self::Object(more)) = (&mut self, more.into()) {
            fields.extend(more);
        }
        self
    }

    /// Turns every number and flag into a string, as Hadoop's JSON has them on some routes.
    #[must_use]
    pub fn quoted(self) -> Self {
        match self {
            Self::Integer(number) => Self::text(number),
            Self::Real(number) => Self::Text(format!("{number:?}")),
            Self::Flag(flag) => Self::text(flag),
            Self::List(items) => Self::list(items.into_iter().map(Self::quoted)),
            Self::Object(fields) => {
                Self::Object(fields.into_iter().map(|(name, value)| (name, value.quoted())).collect())
            }
            Self::Absent | Self::Text(_) | Self::Subtype(_) => self,
        }
    }

    fn is_left_out(&self) -> bool {
        matches!(self, Self::Absent) || matches!(self, Self::List(items) if items.is_empty())
    }

    fn write_xml(&self, name: &str, xml: &mut String) -> std::fmt::Result {
        match self {
            Self::Absent | Self::Subtype(_) => Ok(()),
            Self::Text(text) => write!(xml, "<{name}>{}</{name}>", escape_xml(text)),
            Self::Integer(number) => write!(xml, "<{name}>{number}</{name}>"),
            Self::Real(number) => write!(xml, "<{name}>{number:?}</{name}>"),
            Self::Flag(flag) => write!(xml, "<{name}>{flag}</{name}>"),
            Self::List(items) => items.iter().try_for_each(|item| item.write_xml(name, xml)),
            Self::Object(fields) => {
                write!(xml, "<{name}")?;
                for (_, value) in fields {
                    if let Self::Subtype(subtype) = value {
                        write!(xml, r#" xmlns:xsi="{XSI}" xsi:type="{subtype}""#)?;
                    }
                }
                xml.push('>');
                fields.iter().try_for_each(|(name, value)| value.write_xml(name, xml))?;
                write!(xml, "</{name}>")
            }
        }
    }
}

const XSI: &str = "http://www.w3.org/2001/XMLSchema-instance";

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Absent => to.serialize_none(),
            Self::Text(text) => to.serialize_str(text),
            Self::Subtype(subtype) => to.serialize_str(subtype),
            Self::Integer(number) => to.serialize_i64(*number),
            Self::Real(number) => to.serialize_f32(*number),
            Self::Flag(flag) => to.serialize_bool(*flag),
            Self::List(items) => to.collect_seq(items),
            Self::Object(fields) => {
                let written = fields.iter().filter(|(_, value)| !value.is_left_out());
                to.collect_map(written.map(|(name, value)| (name, value)))
            }
        }
    }
}

macro_rules! conversions {
    ($($($source:ty),+ => $convert:expr;)+) => {$($(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                $convert(source)
            }
        }
    )+)+};
}

conversions! {
    String => Value::Text;
    &str, &String => Value::text;
    bool => Value::Flag;
    i64 => Value::Integer;
    i32, u32 => |number| Value::Integer(i64::from(number));
    u64, usize => |number| Value::Integer(i64::try_from(number).unwrap_or(i64::MAX));
    // JSON cannot express NaN or an infinity.
    f32 => |number: f32| Value::Real(if number.is_nan() { 0.0 } else { number.clamp(f32::MIN, f32::MAX) });
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}

/// An object and the name of its XML root element.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    root: &'static str,
    content: Value,
    is_wrapped: bool,
}

impl Document {
    /// A document whose JSON is `{"root": content}`.
    pub fn wrapped(root: &'static str, content: Value) -> Self {
        Self { root, content, is_wrapped: true }
    }

    /// A document whose JSON is the content alone.
    pub fn bare(root: &'static str, content: Value) -> Self {
        Self { root, content, is_wrapped: false }
    }

    /// Builds and writes a long document on another thread, so that other requests need not wait for it.
    pub async fn render_in_background(
        request: &HttpRequest,
        build: impl FnOnce() -> Self + Send + 'static,
    ) -> Result<HttpResponse, Failure> {
        let format = Format::accepted_by(request);
        Ok(response(format, web::block(move || build().render(format)).await?))
    }

    pub(crate) fn render(self, format: Format) -> String {
        let Self { root, content, is_wrapped } = self;
        match format {
            Format::Json => {
                let whole = if is_wrapped { Value::Object(vec![(root, content)]) } else { content };
                serde_json::to_string(&whole).expect("every name is a string")
            }
            Format::Xml => {
                let mut xml = r#"<?xml version="1.0" encoding="UTF-8" standalone="yes"?>"#.to_owned();
                content.write_xml(root, &mut xml).expect("a string takes any text");
                xml
            }
        }
    }
}

fn response(format: Format, body: String) -> HttpResponse {
    HttpResponse::Ok().insert_header((CONTENT_TYPE, format.content_type())).body(body)
}

impl Responder for Document {
    type Body = BoxBody;

    fn respond_to(self, request: &HttpRequest) -> HttpResponse {
        let format = Format::accepted_by(request);
        response(format, self.render(format))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Value {
        object! {
            "type": Value::Subtype("leaf"),
            "name": "<a> & \"b\"\u{1b}\r",
            "share": 50.0,
            "undefined": f32::NAN,
            "tag": Value::list(["x", "y"]),
            "none": Value::list([0; 0]),
            "absent": None::<i32>,
            "inner": object! { "on": true, "count": 3 },
        }
    }

    #[test]
    fn json_leaves_out_what_is_absent_or_empty() {
        let expected = r#"{"q":{"type":"leaf","name":"<a> & \"b\"\u001b\r","share":50.0,"undefined":0.0,"tag":["x","y"],"inner":{"on":true,"count":3}}}"#;
        assert_eq!(Document::wrapped("q", sample()).render(Format::Json), expected);
        let quoted = Document::bare("q", sample().quoted()).render(Format::Json);
        assert!(
            quoted.starts_with(r#"{"type":"#) && quoted.ends_with(r#"{"on":"true","count":"3"}}"#),
            "{quoted}"
        );
    }

    #[test]
    fn xml_repeats_list_items_and_keeps_text_as_text() {
        let xml = Document::bare("q", sample()).render(Format::Xml);
        let parsed = roxmltree::Document::parse(&xml).unwrap();
        let root = parsed.root_element();
        let children: Vec<_> = root.children().map(|child| (child.tag_name().name(), child.text())).collect();
        assert_eq!(root.attribute((XSI, "type")), Some("leaf"));
        assert_eq!(
            children,
            [
                ("name", Some("<a> & \"b\"\u{fffd}\r")),
                ("share", Some("50.0")),
                ("undefined", Some("0.0")),
                ("tag", Some("x")),
                ("tag", Some("y")),
                ("inner", None),
            ]
        );
    }
}
