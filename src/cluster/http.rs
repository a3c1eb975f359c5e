//! JSON over HTTP, straight to one of the cluster's web ports.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use config::Scheme;
use hadoop::rpc::Identity;
use hadoop::security::{AUTHORITY_FILE, Role, Trust};
use hadoop::token::TokenText;
use model::calls::{ApiError, ManagerStatus};
use model::records::Refusal;
use model::text::shown;
use serde::de::DeserializeOwned;
use ureq::Body;
use ureq::http::{Request, Response, StatusCode};

use super::tickets::{Answer, LogTickets};

const MAX_REPLY_BYTES: u64 = 1 << 30;
/// A host that is cut off must not use up a long request's whole time.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) enum Failure {
    /// The server did not take the request. Another server, or a later try, may do better.
    NoAnswer(String),
    /// The request was sent, and may have taken effect.
    NoReply(String),
    /// The server is there, but the TLS handshake failed.
    Tls(String),
    Refused(Refusal),
}

impl Failure {
    fn of(error: ureq::Error, timeout: Duration) -> Self {
        use io::ErrorKind::{
            AddrNotAvailable, ConnectionRefused, HostUnreachable, InvalidData, NetworkUnreachable,
        };
        use ureq::Timeout::{Connect, Resolve};
        match error {
            ureq::Error::Timeout(Connect | Resolve) => {
                Self::NoAnswer(format!("silent for {CONNECT_TIMEOUT:?}"))
            }
            ureq::Error::Timeout(_) => Self::NoReply(format!("silent for {timeout:?}")),
            ureq::Error::Io(error) => match error.kind() {
                InvalidData => {
                    Self::Tls(format!("TLS failed ({error}); is {AUTHORITY_FILE} this cluster's?"))
                }
                kind @ (AddrNotAvailable | ConnectionRefused | HostUnreachable | NetworkUnreachable) => {
                    Self::NoAnswer(kind.to_string())
                }
                kind => Self::NoReply(kind.to_string()),
            },
            ureq::Error::HostNotFound | ureq::Error::ConnectionFailed => Self::NoAnswer(error.to_string()),
            other => Self::NoReply(other.to_string()),
        }
    }
}

/// How to call a cluster's web ports, and as whom.
#[derive(Clone)]
pub(crate) struct Web {
    pub(crate) scheme: Scheme,
    pub(super) trust: Option<Trust>,
    pub(super) identity: Identity,
}

impl Web {
    /// `path`, which may have a query, on the daemon at `host:port`.
    pub(crate) fn target(&self, role: Role, address: &str, path: &str) -> Target {
        let target = Target {
            url: format!("{}://{address}{path}", self.scheme),
            role,
            web: self.clone(),
            tickets: None,
        };
        match &self.identity {
            Identity::User(name) => target.with("user.name", name),
            Identity::Token(_) => target,
        }
    }

    /// For a route that anyone may read. The request names no user and carries no token.
    pub(crate) fn public_target(&self, role: Role, address: &str, path: &str) -> Target {
        let web = Self { identity: Identity::User(String::new()), ..self.clone() };
        Target { url: format!("{}://{address}{path}", self.scheme), role, web, tickets: None }
    }
}

#[derive(Clone)]
pub(crate) struct Target {
    url: String,
    role: Role,
    web: Web,
    tickets: Option<Arc<LogTickets>>,
}

impl Target {
    pub(super) fn showing(self, tickets: Arc<LogTickets>) -> Self {
        Self { tickets: Some(tickets), ..self }
    }

    /// Adds to the query.
    pub(crate) fn with(self, name: &str, value: &str) -> Self {
        let joint = if self.url.contains('?') { '&' } else { '?' };
        Self { url: format!("{}{joint}{name}={}", self.url, encode(value)), ..self }
    }

    /// Blocks until the reply's head has come.
    pub(crate) fn open(
        &self,
        method: &str,
        body: Option<Vec<u8>>,
        timeout: Option<Duration>,
    ) -> Result<Response<Body>, ureq::Error> {
        let config = ureq::Agent::config_builder().http_status_as_error(false).timeout_global(timeout);
        let agent = rest::web_client(
            config.timeout_connect(Some(CONNECT_TIMEOUT)),
            self.web.trust.as_ref(),
            self.role,
        );
        let mut request = Request::builder().method(method).uri(&self.url);
        // Whoever controls a node could keep what it is shown, so it gets a ticket or nothing.
        let bearer = match (&self.web.identity, self.role, &self.tickets) {
            (Identity::User(_), ..) | (_, Role::Node, None) => None,
            (Identity::Token(token), Role::Manager, _) => Some(token.to_text()),
            (Identity::Token(token), Role::Node, Some(tickets)) => match tickets.get()? {
                Answer::Ticket(ticket) => Some(ticket.unwrap_or_else(|| token.to_text())),
                Answer::Refused(response) => return Ok(*response),
            },
        };
        if let Some(bearer) = bearer {
            request = request.header("Authorization", format!("Bearer {bearer}"));
        }
        match body {
            Some(body) => agent.run(request.header("Content-Type", "application/json").body(body)?),
            None => agent.run(request.body(())?),
        }
    }
}

/// Makes any text safe as one path segment or query value.
pub(crate) fn encode(text: &str) -> String {
    let encode_byte = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' | b'.' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode_byte).collect()
}

pub(crate) async fn json<T: DeserializeOwned>(
    method: &'static str,
    target: Target,
    body: Option<Vec<u8>>,
    timeout: Duration,
) -> Result<T, Failure> {
    let unreadable =
        |error| Failure::Refused(Refusal::general(format!("the reply is not what Heddle sends: {error}")));
    serde_json::from_slice(&bytes(method, target, body, timeout).await?).map_err(unreadable)
}

pub(crate) async fn bytes(
    method: &'static str,
    target: Target,
    body: Option<Vec<u8>>,
    timeout: Duration,
) -> Result<Vec<u8>, Failure> {
    let exchange = tokio::task::spawn_blocking(move || exchange(method, &target, body, timeout)).await;
    let exchange = exchange.map_err(|error| Failure::NoReply(error.to_string()))?;
    let (status, reply) = exchange.map_err(|error| Failure::of(error, timeout))?;
    if status.is_success() {
        return Ok(reply);
    }
    let mut code = None;
    let message = match serde_json::from_slice::<ApiError>(&reply) {
        Ok(body) => {
            code = body.code;
            body.error
        }
        Err(_) if is_web_page(&reply) => format!("HTTP {status} with a web page, which Heddle does not send"),
        Err(_) => format!("HTTP {status} {}", shown(String::from_utf8_lossy(&reply).trim())),
    };
    Err(if status == StatusCode::SERVICE_UNAVAILABLE {
        Failure::NoAnswer(message)
    } else {
        Failure::Refused(Refusal { code, ..Refusal::general(message) })
    })
}

fn is_web_page(reply: &[u8]) -> bool {
    reply.trim_ascii_start().starts_with(b"<")
}

/// Whether a resource manager of Heddle's answers at this address of its status. `None` if nothing tells.
pub(super) async fn is_heddle(target: Target, timeout: Duration) -> Option<bool> {
    let exchange = tokio::task::spawn_blocking(move || exchange("GET", &target, None, timeout));
    let (status, reply) = exchange.await.ok()?.ok()?;
    if status.is_success() {
        return Some(serde_json::from_slice::<ManagerStatus>(&reply).is_ok());
    }
    let is_foreign = status.is_redirection() || status == StatusCode::NOT_FOUND || is_web_page(&reply);
    // A load balancer's error says nothing about what is behind it.
    (!status.is_server_error()).then_some(!is_foreign)
}

fn exchange(
    method: &str,
    target: &Target,
    body: Option<Vec<u8>>,
    timeout: Duration,
) -> Result<(StatusCode, Vec<u8>), ureq::Error> {
    let mut response = target.open(method, body, Some(timeout))?;
    Ok((response.status(), response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_name_stays_one_query_value() {
        let web = Web { scheme: Scheme::Http, trust: None, identity: Identity::User("x y&é".to_owned()) };
        assert_eq!(
            web.target(Role::Node, "host:1", "/a?b=c").url,
            "http://host:1/a?b=c&user.name=x%20y%26%C3%A9"
        );
    }
}
