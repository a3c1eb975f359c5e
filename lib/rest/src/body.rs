//! A request's body, read the same way whether it came as JSON or as XML.
//!
//! XML cannot tell a number from a string, or a list of one item from the item, and Hadoop's JSON often does
//! not either. So a [`Field`] has whatever type its reader asks for. Fields that nobody asks for are ignored.

use std::fmt::Display;
use std::str::FromStr;

use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use actix_web::{FromRequest, HttpRequest};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use model::text::shown;
use serde_json::{Map, Value as Tree};

use crate::{Failure, Format, parse};

/// The same limit as for a submission over RPC. What is parsed from a body is never larger than the body.
const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;
const MAX_ATTRIBUTES: usize = 64;

pub struct Body(Tree);

impl Body {
    pub fn parse(format: Format, bytes: &[u8]) -> Result<Self, Failure> {
        let text = str::from_utf8(bytes).map_err(|error| malformed("UTF-8", error))?;
        let text = text.trim_start_matches('\u{feff}').trim_start();
        match format {
            Format::Json => serde_json::from_str(text).map_err(|error| malformed("JSON", error)),
            Format::Xml => from_xml(text),
        }
        .map(Self)
    }

    /// The top object. JSON may have it on its own, or inside `{"name": ...}`.
    pub fn root(&self, name: &str) -> Field<'_> {
        let tree = self.0.get(name).filter(|inner| inner.is_object()).unwrap_or(&self.0);
        Field { path: String::new(), tree }
    }
}

impl FromRequest for Body {
    type Error = Failure;
    type Future = LocalBoxFuture<'static, Result<Self, Failure>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let header = |name| request.headers().get(name)?.to_str().ok();
        // The format is never guessed, because a page on another site can make a browser send a
        // form or plain text.
        let format = header(CONTENT_TYPE).and_then(Format::of);
        let announced = header(CONTENT_LENGTH).and_then(|length| length.parse().ok());
        let mut payload = payload.take();
        async move {
            let Some(format) = format else {
                let advice = "Send the body with a Content-Type of application/json or application/xml";
                return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, advice));
            };
            check_size(announced.unwrap_or(0))?;
            let mut bytes = Vec::new();
            while let Some(chunk) = payload.try_next().await.map_err(Failure::bad_request)? {
                check_size(bytes.len() + chunk.len())?;
                bytes.extend_from_slice(&chunk);
            }
            Self::parse(format, &bytes)
        }
        .boxed_local()
    }
}

fn check_size(bytes: usize) -> Result<(), Failure> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    let message = format!("The body is over the limit of {MAX_BYTES} bytes");
    Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message))
}

fn malformed(format: &str, error: impl Display) -> Failure {
    Failure::bad_request(format!("The body cannot be read as {format}: {}", shown(&error.to_string())))
}

/// The parser refuses a document type, and with it every entity but the built-in ones.
fn from_xml(text: &str) -> Result<Tree, Failure> {
    // The parser compares each attribute of a tag with all the others, which takes quadratic time.
    if text.split('<').any(|tag| !tag.starts_with('!') && count_attributes(tag) > MAX_ATTRIBUTES) {
        return Err(malformed("XML", format!("an element has more than {MAX_ATTRIBUTES} attributes")));
    }
    let document = roxmltree::Document::parse(text).map_err(|error| malformed("XML", error))?;
    from_element(document.root_element(), 1)
}

/// `tag` is what follows a `<`.
fn count_attributes(mut tag: &str) -> usize {
    let mut count = 0;
    while let Some(at) = tag.find(['"', '\'', '>']).filter(|at| !tag[*at..].starts_with('>')) {
        let (quote, rest) = tag[at..].split_at(1);
        tag = rest.split_once(quote).map_or("", |(_, after)| after);
        count += 1;
    }
    count
}

fn from_element(element: roxmltree::Node, depth: usize) -> Result<Tree, Failure> {
    if depth > MAX_DEPTH {
        return Err(malformed("XML", format!("elements are nested more than {MAX_DEPTH} deep")));
    }
    let mut fields = Map::new();
    for child in element.children().filter(|child| child.is_element()) {
        let value = from_element(child, depth + 1)?;
        match fields.get_mut(child.tag_name().name()) {
            Some(Tree::Array(items)) => items.push(value),
            Some(first) => *first = Tree::Array(vec![first.take(), value]),
            None => {
                fields.insert(child.tag_name().name().to_owned(), value);
            }
        }
    }
    let pieces = element.children().filter(|child| child.is_text()).filter_map(|piece| piece.text());
    Ok(if fields.is_empty() { Tree::String(pieces.collect()) } else { Tree::Object(fields) })
}

/// A part of a body, which may be absent. Its errors say where in the body it is.
#[derive(Clone)]
pub struct Field<'a> {
    path: String,
    tree: &'a Tree,
}

impl<'a> Field<'a> {
    /// A field of this object.
    pub fn get(&self, name: &str) -> Result<Self, Failure> {
        let tree = match self.tree {
            Tree::Object(fields) => fields.get(name).unwrap_or(&Tree::Null),
            _ if self.is_blank() => &Tree::Null,
            _ => return Err(self.invalid(format!("expected one object, with fields such as {name}"))),
        };
        let dot = if self.path.is_empty() { "" } else { "." };
        Ok(Self { path: format!("{}{dot}{name}", self.path), tree })
    }

    /// Whether the field is absent, null, or an empty element.
    pub fn is_blank(&self) -> bool {
        self.tree.is_null() || self.tree.as_str().is_some_and(|text| text.trim().is_empty())
    }

    pub fn items(&self) -> Vec<Self> {
        let item = |(index, tree)| Self { path: format!("{}[{index}]", self.path), tree };
        match self.tree {
            Tree::Null => Vec::new(),
            Tree::Array(items) => items.iter().enumerate().map(item).collect(),
            _ => vec![self.clone()],
        }
    }

    /// A map, in Hadoop's form of `{"entry": [{"key": K, "value": V}]}` or in the plain one of `{K: V}`.
    pub fn entries(&self) -> Result<Vec<(String, Self)>, Failure> {
        let listed = self.get("entry")?;
        match self.tree {
            Tree::Object(fields) if !fields.contains_key("entry") => {
                fields.keys().map(|key| Ok((key.clone(), self.get(key)?))).collect()
            }
            _ => listed
                .items()
                .iter()
                .map(|entry| Ok((entry.get("key")?.need()?, entry.get("value")?)))
                .collect(),
        }
    }

    /// The field's text, exactly as it was sent.
    pub fn text(&self) -> Result<Option<String>, Failure> {
        match self.tree {
            Tree::Null => Ok(None),
            Tree::String(text) => Ok(Some(text.clone())),
            Tree::Number(_) | Tree::Bool(_) => Ok(Some(self.tree.to_string())),
            Tree::Array(_) | Tree::Object(_) => Err(self.invalid("expected one value")),
        }
    }

    /// The text of each item.
    pub fn texts<C: FromIterator<String>>(&self) -> Result<C, Failure> {
        self.items().iter().filter_map(|item| item.text().transpose()).collect()
    }

    /// `None` if it is blank.
    pub fn parse<T: FromStr<Err: Display>>(&self) -> Result<Option<T>, Failure> {
        self.text()?.filter(|_| !self.is_blank()).map(|text| parse(&shown(&self.path), &text)).transpose()
    }

    pub fn need<T: FromStr<Err: Display>>(&self) -> Result<T, Failure> {
        self.parse()?.ok_or_else(|| Failure::bad_request(format!("The body must have {}", shown(&self.path))))
    }

    pub fn flag(&self) -> Result<Option<bool>, Failure> {
        self.parse::<String>()?.map(|text| parse(&shown(&self.path), &text.to_ascii_lowercase())).transpose()
    }

    pub fn invalid(&self, why: impl Display) -> Failure {
        let what = if self.path.is_empty() { "body" } else { &self.path };
        Failure::bad_request(format!("Invalid {}: {why}", shown(what)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(text: &str) -> Result<Body, Failure> {
        Body::parse(if text.contains('<') { Format::Xml } else { Format::Json }, text.as_bytes())
    }

    #[test]
    fn every_spelling_of_a_body_reads_the_same() {
        for text in [
            r#"{"count":3,"on":true,"tag":["a"],"map":{"entry":[{"key":"k","value":" v"}]}}"#,
            r#"{"job":{"count":"3","on":"TRUE","tag":"a","map":{"entry":{"key":"k","value":" v"}},"x":null}}"#,
            r#"{"count":3,"on":true,"tag":"a","map":{"k":" v"},"unknown":[1]}"#,
            "\u{feff}\n<?xml version=\"1.0\"?><job><count> 3 </count><on>true</on><tag>a</tag><x/>\
             <map><entry><key>k</key><value> <!-- c --><![CDATA[v]]></value></entry></map></job>",
        ] {
            let body = body(text).unwrap();
            let field = |name| body.root("job").get(name).unwrap();
            let map = field("map").entries().unwrap();
            assert_eq!((field("count").need(), field("on").flag()), (Ok(3), Ok(Some(true))), "{text}");
            assert_eq!(field("tag").texts(), Ok(vec!["a".to_owned()]), "{text}");
            assert_eq!(
                (map.len(), &*map[0].0, map[0].1.text()),
                (1, "k", Ok(Some(" v".to_owned()))),
                "{text}"
            );
            assert_eq!(field("x").get("y").unwrap().parse::<i32>(), Ok(None), "{text}");
        }
    }

    #[test]
    fn errors_say_what_and_where() {
        let read = |text: &str| body(text)?.root("job").get("a")?.items()[1].get("b")?.need::<i32>();
        let attributes: String = (0..100).map(|number| format!(" a{number}='>'")).collect();
        for (text, expected) in [
            (r#"{"a":[0,{"b":"many"}]}"#, "Invalid a[1].b `many`"),
            (r#"{"a":[0,{"b":[1]}]}"#, "Invalid a[1].b: expected one value"),
            ("<job><a/><a>1</a></job>", "Invalid a[1]: expected one object"),
            ("<job><a/><a/></job>", "must have a[1].b"),
            ("[]", "Invalid body"),
            ("{", "as JSON"),
            ("<!DOCTYPE job [<!ENTITY a 'b'>]><job>&a;</job>", "as XML"),
            (&"[".repeat(100_000), "as JSON"),
            (&("<a>".repeat(100_000) + &"</a>".repeat(100_000)), "32 deep"),
            (&format!("<job{attributes}/>"), "64 attributes"),
        ] {
            let error = read(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
