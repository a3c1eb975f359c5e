//! HTTP requests to one web port of a manager or a node.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;
use std::time::Duration;

use config::Scheme;
use hadoop::rpc::{CallError, Identity};
use hadoop::security::{AUTHORITY_FILE, Role, Trust};
use hadoop::token::TokenText;
use model::calls::{ApiError, ManagerStatus};
use model::records::{Manager, Refusal};
use model::text::shown;
pub use rest::percent_encode;
use serde::de::DeserializeOwned;
use ureq::http::{self, Response, StatusCode};
use ureq::{Agent, AsSendBody, Body};

use super::session::Session;
use super::tickets::{Answer, LogTickets};

const MAX_REPLY_BYTES: u64 = 1 << 30;
/// Connecting has a limit of its own, so that an unreachable host does not use up a long request's whole timeout.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub enum Failure {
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
            ureq::Error::Other(error) => match error.downcast_ref() {
                Some(CallError::Refused(refusal)) => Self::Refused(refusal.clone()),
                _ => Self::NoAnswer(error.to_string()),
            },
            other => Self::NoReply(other.to_string()),
        }
    }
}

/// How to call a cluster's web ports, and as whom.
#[derive(Clone)]
pub struct Web {
    pub scheme: Scheme,
    pub(super) identity: Identity,
    /// It is used only with a Kerberos ticket.
    session: Arc<Session>,
    /// The user for whom this one acts as a proxy user.
    pub(super) acting_for: Option<String>,
    /// Each role has its own agent, because an agent accepts only the certificates of one role.
    manager_agent: Agent,
    node_agent: Agent,
}

impl Web {
    pub(super) fn new(
        scheme: Scheme,
        trust: Option<&Trust>,
        identity: Identity,
        managers: &[Manager],
    ) -> Self {
        let agent = |role| {
            let config = Agent::config_builder()
                .http_status_as_error(false)
                .timeout_connect(Some(CONNECT_TIMEOUT))
                // Each request connects anew. On a reused connection, a server that has gone away could not be
                // told from one that took the request, and `CONNECT_TIMEOUT` would not apply.
                .max_idle_connections(0);
            rest::web_client(config, trust, role)
        };
        let addresses = managers.iter().map(|manager| manager.client.clone()).collect();
        let session = Arc::new(Session::new(addresses, identity.clone()));
        Self {
            scheme,
            identity,
            acting_for: None,
            session,
            manager_agent: agent(Role::Manager),
            node_agent: agent(Role::Node),
        }
    }

    /// `path`, which may have a query, on the daemon at `host:port`.
    pub fn target(&self, role: Role, address: &str, path: &str) -> Target {
        let mut target = self.public_target(role, address, path);
        if let Some(user) = &self.acting_for {
            target = target.with("doAs", user);
        }
        match &self.identity {
            Identity::User(name) => target = target.with("user.name", name),
            Identity::Token(token) => target.bearer = Some(Bearer::Token(token.to_text())),
            Identity::Kerberos(_) => target.bearer = Some(Bearer::Session(self.session.clone())),
        }
        target
    }

    /// Like [`target`](Self::target), for a route that anyone may read. The request carries no user name or token.
    pub fn public_target(&self, role: Role, address: &str, path: &str) -> Target {
        let agent = match role {
            Role::Manager => self.manager_agent.clone(),
            Role::Node => self.node_agent.clone(),
        };
        Target { url: format!("{}://{address}{path}", self.scheme), role, agent, bearer: None, tickets: None }
    }
}

/// A request without its address, so that it can be sent to one manager after another.
#[derive(Clone)]
pub struct Request {
    method: &'static str,
    body: Option<Vec<u8>>,
    timeout: Duration,
    body_file: Option<Arc<File>>,
    reply_file: Option<Arc<File>>,
}

impl Request {
    pub fn new(method: &'static str, body: Option<Vec<u8>>, timeout: Duration) -> Self {
        Self { method, body, timeout, body_file: None, reply_file: None }
    }

    /// Sends the whole file as the body, without holding it in memory.
    pub fn sending(self, file: File) -> Self {
        Self { body_file: Some(file.into()), ..self }
    }

    /// Writes a successful reply to the file, in place of its contents. The reply that the caller gets is empty.
    pub fn saving_to(self, file: File) -> Self {
        Self { reply_file: Some(file.into()), ..self }
    }
}

/// What proves the user to a manager.
#[derive(Clone)]
enum Bearer {
    Token(String),
    Session(Arc<Session>),
}

impl Bearer {
    fn text(&self) -> Result<String, ureq::Error> {
        match self {
            Self::Token(text) => Ok(text.clone()),
            Self::Session(session) => session.get().map_err(|error| ureq::Error::Other(error.into())),
        }
    }
}

#[derive(Clone)]
pub struct Target {
    url: String,
    role: Role,
    agent: Agent,
    bearer: Option<Bearer>,
    pub(super) tickets: Option<Arc<LogTickets>>,
}

impl Target {
    /// Adds a parameter to the query.
    pub fn with(self, name: &str, value: &str) -> Self {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        Self { url: format!("{}{separator}{name}={}", self.url, percent_encode(value)), ..self }
    }

    /// Sends the request, and blocks until the reply's headers have arrived.
    pub(crate) fn open(
        &self,
        method: &str,
        body: Option<Vec<u8>>,
        timeout: Option<Duration>,
    ) -> Result<Response<Body>, ureq::Error> {
        self.open_with(method, body.map(|body| ("application/json", body)), timeout)
    }

    /// Like [`open`](Self::open), with a body of any kind and its media type.
    fn open_with(
        &self,
        method: &str,
        body: Option<(&str, impl AsSendBody)>,
        timeout: Option<Duration>,
    ) -> Result<Response<Body>, ureq::Error> {
        let mut request = http::Request::builder().method(method).uri(&self.url);
        // A node is shown a log ticket in place of the user's token, because whoever controls the node could keep it.
        let bearer = match (&self.bearer, self.role, &self.tickets) {
            (None, ..) | (_, Role::Node, None) => None,
            (Some(own), Role::Manager, _) => Some(own.text()?),
            (Some(own), Role::Node, Some(tickets)) => match tickets.get()? {
                Answer::Ticket(None) if matches!(own, Bearer::Session(_)) => None,
                Answer::Ticket(ticket) => Some(ticket.map_or_else(|| own.text(), Ok)?),
                Answer::Refused(response) => return Ok(*response),
            },
        };
        if let Some(bearer) = bearer {
            request = request.header("Authorization", format!("Bearer {bearer}"));
        }
        match body {
            Some((kind, body)) => self.run(request.header("Content-Type", kind).body(body)?, timeout),
            None => self.run(request.body(())?, timeout),
        }
    }

    fn run(
        &self,
        request: http::Request<impl AsSendBody>,
        timeout: Option<Duration>,
    ) -> Result<Response<Body>, ureq::Error> {
        self.agent.run(self.agent.configure_request(request).timeout_global(timeout).build())
    }
}

pub async fn json<T: DeserializeOwned>(target: Target, request: Request) -> Result<T, Failure> {
    let unreadable =
        |error| Failure::Refused(Refusal::general(format!("the reply is not what Heddle sends: {error}")));
    serde_json::from_slice(&bytes(target, request).await?).map_err(unreadable)
}

pub(super) async fn bytes(target: Target, request: Request) -> Result<Vec<u8>, Failure> {
    let (status, reply) = exchange(target, request).await?;
    if status.is_success() {
        return Ok(reply);
    }
    let refusal = match serde_json::from_slice(&reply) {
        Ok(ApiError { error, code }) => Refusal { code, ..Refusal::general(error) },
        Err(_) if is_web_page(&reply) => {
            Refusal::general(format!("HTTP {status} with a web page, which Heddle does not send"))
        }
        Err(_) => {
            Refusal::general(format!("HTTP {status} {}", shown(String::from_utf8_lossy(&reply).trim())))
        }
    };
    if status == StatusCode::SERVICE_UNAVAILABLE {
        return Err(Failure::NoAnswer(refusal.message));
    }
    Err(Failure::Refused(refusal))
}

fn is_web_page(reply: &[u8]) -> bool {
    reply.trim_ascii_start().starts_with(b"<")
}

/// Whether a Heddle manager answers at `target`, which is a status route. `None` if the reply does not show that.
pub(super) async fn is_heddle(target: Target, timeout: Duration) -> Option<bool> {
    let (status, reply) = exchange(target, Request::new("GET", None, timeout)).await.ok()?;
    if status.is_success() {
        return Some(serde_json::from_slice::<ManagerStatus>(&reply).is_ok());
    }
    let is_foreign = status.is_redirection() || status == StatusCode::NOT_FOUND || is_web_page(&reply);
    // A load balancer's error says nothing about what is behind it.
    (!status.is_server_error()).then_some(!is_foreign)
}

async fn exchange(target: Target, request: Request) -> Result<(StatusCode, Vec<u8>), Failure> {
    let Request { method, body, timeout, body_file, reply_file } = request;
    let exchange = tokio::task::spawn_blocking(move || {
        let mut response = match body_file {
            Some(file) => {
                let mut file = file.try_clone()?;
                file.rewind()?;
                target.open_with(method, Some(("application/octet-stream", file)), Some(timeout))?
            }
            None => target.open(method, body, Some(timeout))?,
        };
        if let Some(file) = reply_file.filter(|_| response.status().is_success()) {
            save(response.body_mut().as_reader(), &file)?;
            return Ok((response.status(), Vec::new()));
        }
        Ok((response.status(), response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec()?))
    });
    let outcome = exchange.await.map_err(|error| Failure::NoReply(error.to_string()))?;
    outcome.map_err(|error| Failure::of(error, timeout))
}

/// A failure to write is final, because another manager would do no better.
fn save(mut reply: impl Read, mut file: &File) -> Result<(), ureq::Error> {
    let cannot_write = |error: io::Error| {
        let refusal = Refusal::general(format!("cannot write the file: {error}"));
        ureq::Error::Other(CallError::Refused(refusal).into())
    };
    file.set_len(0).and_then(|()| file.rewind()).map_err(cannot_write)?;
    let mut buffer = vec![0; 1 << 16];
    loop {
        match reply.read(&mut buffer)? {
            0 => return Ok(()),
            length => file.write_all(&buffer[..length]).map_err(cannot_write)?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_name_stays_one_query_value() {
        let web = Web::new(Scheme::Http, None, Identity::User("x y&é".to_owned()), &[]);
        assert_eq!(
            web.target(Role::Node, "host:1", "/a?b=c").url,
            "http://host:1/a?b=c&user.name=x%20y%26%C3%A9"
        );
    }
}
