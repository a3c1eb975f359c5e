//! The template engine. Every name ends in `.html`, so every value is escaped.

use std::sync::LazyLock;

use minijinja::value::Serde;
use minijinja::{Environment, Error, UndefinedBehavior, Value};
use model::records::Resources;
use model::wait::Wait;
use serde::Serialize;
use url::form_urlencoded;

use crate::words;

macro_rules! sources {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../templates/", $name)))),+] };
}

static ENGINE: LazyLock<Result<Environment, Error>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    engine.add_filter("memory", words::memory);
    engine.add_filter("number", words::number);
    engine.add_filter("counted", words::counted);
    engine.add_filter("duration", words::duration);
    engine.add_filter("size", |size: Serde<Resources>| words::size(&size.0));
    engine.add_filter("headline", |wait: Serde<Wait>| words::headline(wait.0));
    engine.add_filter("details", |wait: Serde<Wait>| words::details(wait.0));
    engine.add_test("lasting", |wait: Serde<Wait>| wait.0.limit.is_lasting());
    engine.add_filter("share", share);
    engine.add_filter("having", having);
    engine.add_filter("encoded", |text: &str| encoded(text));
    for (name, source) in sources!(
        "application.html",
        "applications.html",
        "node.html",
        "nodes.html",
        "overview.html",
        "parts.html",
        "problem.html",
        "queues.html",
        "reservations.html",
        "shell.html",
        "view.html"
    ) {
        engine.add_template(name, source)?;
    }
    Ok(engine)
});

pub(crate) fn render(name: &str, context: Value) -> Result<String, Error> {
    let engine = ENGINE.as_ref().map_err(|error| Error::new(error.kind(), error.to_string()))?;
    engine.get_template(name)?.render(context)
}

pub(crate) fn value(data: impl Serialize) -> Value {
    Serde(data).into()
}

/// `part` as a percentage of `whole`, from 0 to 100, with two decimal places.
pub(crate) fn share(part: f64, whole: f64) -> f64 {
    if whole >= 0.0 && part > 0.0 { (10_000.0 * (part / whole).min(1.0)).round() / 100.0 } else { 0.0 }
}

/// Percent-encodes text for a path or a query.
fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes())
        .collect::<String>()
        .replace('+', "%20")
        .replace("%3A", ":")
}

/// Returns the address with one parameter changed, or dropped if its value is empty. The page
/// number is dropped too.
pub(crate) fn having(address: &str, name: &str, value: String) -> String {
    let (path, query) = address.split_once('?').unwrap_or((address, ""));
    let kept = form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key != name && key != "page");
    let pairs = kept.chain([(name.into(), value.into())]).filter(|(_, value)| !value.is_empty());
    match form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}
