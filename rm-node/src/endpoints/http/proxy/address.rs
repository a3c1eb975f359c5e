//! The proxy's own addresses.

use model::records::ApplicationId;
use percent_encoding::percent_decode_str;

/// The path segments at which a GET changes an application: Spark's kill links, and Flink's two ways to end a job
/// through a proxy.
const CHANGING_STEPS: [&str; 3] = ["kill", "yarn-cancel", "yarn-stop"];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Route {
    Plain,
    /// `/proxy/redirect/ID`, to which Hadoop's filter in an AM redirects those who call the AM directly.
    Redirect,
    Ticket(String),
}

impl Route {
    pub(super) fn ticket(&self) -> Option<&str> {
        match self {
            Self::Ticket(ticket) => Some(ticket),
            Self::Plain | Self::Redirect => None,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub(super) route: Route,
    pub(super) id: String,
    /// Empty, or a path from its first `/`. It is still percent-encoded, as is the query.
    pub(super) rest: String,
    pub(super) query: String,
}

impl Address {
    /// `None` if the path is not the proxy's.
    pub(super) fn of(path: &str, query: &str) -> Option<Self> {
        let (route, tail) = if let Some(tail) = path.strip_prefix("/ticket/") {
            let (ticket, tail) = tail.split_once('/')?;
            (Route::Ticket(ticket.to_owned()), tail.strip_prefix("proxy/")?)
        } else {
            let tail = path.strip_prefix("/proxy/")?;
            tail.strip_prefix("redirect/").map_or((Route::Plain, tail), |tail| (Route::Redirect, tail))
        };
        let (id, rest) = tail.split_at(tail.find('/').unwrap_or(tail.len()));
        let address = Self { route, id: id.into(), rest: rest.into(), query: query.into() };
        (!["", "redirect"].contains(&id)).then_some(address)
    }

    /// Whether opening this address may change the application. Servers differ in how they decode a path, so every
    /// spelling of a changing segment counts.
    pub(super) fn is_a_change(&self) -> bool {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let path = decode(&decode(&self.rest)).to_lowercase();
        let mut steps = path.split(|c: char| "/\\;?#".contains(c) || c.is_whitespace() || c.is_control());
        steps.any(|step| CHANGING_STEPS.contains(&step))
    }

    /// The same place, under another root.
    pub(super) fn under(&self, root: &str) -> String {
        let rest = if self.rest.is_empty() { "/" } else { &self.rest };
        let mark = if self.query.is_empty() { "" } else { "?" };
        format!("{root}{rest}{mark}{}", self.query)
    }
}

/// The path under which an application's pages are served. The ticket comes first, because Spark's scripts take the
/// segment after `proxy` for the id, and the path up to there for their root.
pub(super) fn root(id: ApplicationId, ticket: Option<&str>) -> String {
    match ticket {
        Some(ticket) => format!("/ticket/{ticket}/proxy/{id}"),
        None => format!("/proxy/{id}"),
    }
}
