//! Parses a reducer's HTTP request.

use std::ops::RangeInclusive;

use model::records::ApplicationId;

use crate::settings::Kind;

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 32;
const MAX_ATTEMPT_BYTES: usize = 255;
/// The most maps times reducers in one request.
pub(crate) const MAX_PARTITIONS: u64 = 65_536;

#[derive(Debug)]
pub(crate) struct Request {
    /// The path and the query, as they were sent.
    pub(crate) target: String,
    pub(crate) url_hash: String,
    pub(crate) application: ApplicationId,
    pub(crate) wants_keep_alive: bool,
    pub(crate) action: Action,
}

#[derive(Debug)]
pub(crate) enum Action {
    Fetch(Fetch),
    DeleteDag(u32),
}

#[derive(Debug)]
pub(crate) struct Fetch {
    /// Only Tez has one.
    pub(crate) dag: Option<u32>,
    /// The ids of the maps' attempts. Each is safe as the name of a folder.
    pub(crate) maps: Vec<String>,
    pub(crate) reducers: RangeInclusive<u32>,
}

/// A reply with an error.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) status: Status,
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Status {
    BadRequest,
    Unauthorized,
    NotFound,
    MethodNotAllowed,
    TooManyRequests,
    InternalError,
}

impl Status {
    pub(crate) fn because(self, message: impl Into<String>) -> Failure {
        Failure { status: self, message: message.into() }
    }

    pub(crate) fn line(self) -> &'static str {
        match self {
            Self::BadRequest => "400 Bad Request",
            Self::Unauthorized => "401 Unauthorized",
            Self::NotFound => "404 Not Found",
            Self::MethodNotAllowed => "405 Method Not Allowed",
            Self::TooManyRequests => "429 Too Many Requests",
            Self::InternalError => "500 Internal Server Error",
        }
    }
}

fn bad(message: impl Into<String>) -> Failure {
    Status::BadRequest.because(message)
}

impl Request {
    /// The request at the start of `bytes` and its length, or `None` if more bytes are needed.
    pub(crate) fn parse(bytes: &[u8], kind: Kind) -> Result<Option<(Self, usize)>, Failure> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let length = match head.parse(&bytes[..bytes.len().min(MAX_HEAD_BYTES)]) {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(httparse::Status::Partial) if bytes.len() < MAX_HEAD_BYTES => return Ok(None),
            Ok(httparse::Status::Partial) => {
                return Err(bad(format!("The request is longer than {MAX_HEAD_BYTES} bytes")));
            }
            Err(error) => return Err(bad(format!("The request is not valid HTTP: {error}"))),
        };
        if head.method != Some("GET") {
            return Err(Status::MethodNotAllowed.because("The shuffle service takes only GET"));
        }
        let header = |name: &str| {
            let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
            Some(str::from_utf8(found.value).unwrap_or_default())
        };
        if (header("name"), header("version")) != (Some("mapreduce"), Some("1.0.0")) {
            return Err(bad(
                "Incompatible shuffle request version: send `name: mapreduce` and `version: 1.0.0`",
            ));
        }
        if header("transfer-encoding").is_some() || header("content-length").is_some_and(|it| it != "0") {
            return Err(bad("A shuffle request has no body"));
        }
        let target = head.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        if path != "/mapOutput" {
            return Err(Status::NotFound.because("The shuffle service has only the path /mapOutput"));
        }
        let query = Query(query);
        let request = Self {
            target: target.to_owned(),
            url_hash: header("UrlHash").unwrap_or_default().to_owned(),
            application: query
                .one("job", |job| format!("application_{}", job.strip_prefix("job_")?).parse().ok())?,
            wants_keep_alive: query.all("keepAlive").any(|value| value.eq_ignore_ascii_case("true")),
            action: query.action(kind)?,
        };
        Ok(Some((request, length)))
    }
}

/// No valid value has a character that would need an escape, so none is decoded.
struct Query<'a>(&'a str);

impl Query<'_> {
    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.split('&').filter_map(move |pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    fn one<T>(&self, name: &str, read: impl FnOnce(&str) -> Option<T>) -> Result<T, Failure> {
        let mut values = self.all(name);
        let only = values.next().filter(|_| values.next().is_none());
        only.and_then(read).ok_or_else(|| bad(format!("The query needs one valid `{name}`")))
    }

    fn action(&self, kind: Kind) -> Result<Action, Failure> {
        let is_tez = kind == Kind::Tez;
        let dag = is_tez.then(|| self.one("dag", |dag| dag.parse().ok())).transpose()?;
        if let Some(dag) = dag.filter(|_| self.all("dagAction").any(|action| action == "delete")) {
            return Ok(Action::DeleteDag(dag));
        }
        if self.all("vertexAction").chain(self.all("taskAttemptAction")).next().is_some() {
            return Err(bad("The output of a vertex or an attempt is deleted only with its DAG"));
        }
        let reducers = self.one("reduce", |text| {
            let (first, last) = text.split_once('-').filter(|_| is_tez).unwrap_or((text, text));
            Some(first.parse::<u32>().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
        })?;
        let maps: Vec<_> = self.all("map").flat_map(|list| list.split(',')).map(str::to_owned).collect();
        if maps.is_empty() || !maps.iter().all(|map| is_attempt(map)) {
            return Err(bad("The query needs a `map` that lists attempt ids of letters, digits and _"));
        }
        if maps.len() as u64 * (u64::from(reducers.end() - reducers.start()) + 1) > MAX_PARTITIONS {
            return Err(bad(format!("One request may ask for at most {MAX_PARTITIONS} partitions")));
        }
        Ok(Action::Fetch(Fetch { dag, maps, reducers }))
    }
}

fn is_attempt(text: &str) -> bool {
    (1..=MAX_ATTEMPT_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
