//! JSON over HTTP, straight to one of the cluster's web ports.

use std::time::Duration;

use protocol::calls::ApiError;
use protocol::config::shown;
use serde::de::DeserializeOwned;
use ureq::http::{Request, StatusCode};

const MAX_REPLY_BYTES: u64 = 1 << 30;

pub(crate) enum Failure {
    /// Another server, or a later try, may do better.
    NoAnswer(String),
    Refused(String),
}

/// A client that ignores proxy settings and redirects, since a cluster's addresses are its own.
pub(crate) fn agent(timeout: Option<Duration>) -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
    config.timeout_global(timeout).build().into()
}

/// The address of `path`, which may have a query, on the server at `host:port`, called as `user`.
pub(crate) fn url(address: &str, path: &str, user: &str) -> String {
    let joint = if path.contains('?') { '&' } else { '?' };
    format!("http://{address}{path}{joint}user.name={}", encode(user))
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
    url: String,
    body: Option<Vec<u8>>,
    timeout: Duration,
) -> Result<T, Failure> {
    let unreadable = |error| Failure::Refused(format!("the reply is not what Heddle sends: {error}"));
    serde_json::from_slice(&bytes(method, url, body, timeout).await?).map_err(unreadable)
}

pub(crate) async fn bytes(
    method: &'static str,
    url: String,
    body: Option<Vec<u8>>,
    timeout: Duration,
) -> Result<Vec<u8>, Failure> {
    let exchange = tokio::task::spawn_blocking(move || exchange(method, &url, body, timeout)).await;
    let (status, reply) =
        exchange.map_err(|error| Failure::NoAnswer(error.to_string()))?.map_err(|error| {
            Failure::NoAnswer(match error {
                ureq::Error::Timeout(_) => format!("silent for {timeout:?}"),
                ureq::Error::Io(error) => error.kind().to_string(),
                other => other.to_string(),
            })
        })?;
    if status.is_success() {
        return Ok(reply);
    }
    let message = match serde_json::from_slice(&reply) {
        Ok(ApiError { error }) => error,
        Err(_) => format!("HTTP {status} {}", shown(String::from_utf8_lossy(&reply).trim())),
    };
    Err(if status == StatusCode::SERVICE_UNAVAILABLE {
        Failure::NoAnswer(message)
    } else {
        Failure::Refused(message)
    })
}

fn exchange(
    method: &str,
    url: &str,
    body: Option<Vec<u8>>,
    timeout: Duration,
) -> Result<(StatusCode, Vec<u8>), ureq::Error> {
    let (agent, request) = (agent(Some(timeout)), Request::builder().method(method).uri(url));
    let mut response = match body {
        Some(body) => agent.run(request.header("Content-Type", "application/json").body(body)?)?,
        None => agent.run(request.body(())?)?,
    };
    Ok((response.status(), response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_name_stays_one_query_value() {
        assert_eq!(url("host:1", "/a?b=c", "x y&é"), "http://host:1/a?b=c&user.name=x%20y%26%C3%A9");
    }
}
