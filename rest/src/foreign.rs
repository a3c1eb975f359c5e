//! Keeps web pages away from a web port.
//!
//! Nobody signs in, so any page open in a browser on this machine could otherwise submit a job: by a
//! cross-site request, or under a name of its own that it has pointed at loopback.

use std::net::IpAddr;
use std::sync::Arc;

use actix_web::http::header::{ContentType, HOST, ORIGIN};
use actix_web::http::uri::Authority;
use actix_web::web::{self, ServiceConfig};
use actix_web::{HttpResponse, guard};

/// Must come before every other route. `address` is the `host:port` that the server is configured with.
pub fn refuse_foreign_pages(config: &mut ServiceConfig, address: Arc<str>) {
    let from_elsewhere = guard::fn_guard(move |request| {
        let header = |name| request.head().headers.get(name).map(|value| value.to_str().unwrap_or_default());
        !is_own(header(HOST), header(ORIGIN), &address)
    });
    let refuse = async || {
        let text = "This request names another site in its Host or Origin header. Call this port as localhost, \
                    by a loopback address, or by the host in its configuration.\n";
        HttpResponse::Forbidden().content_type(ContentType::plaintext()).body(text)
    };
    config.service(web::scope("").guard(from_elsewhere).default_service(web::to(refuse)));
}

/// Any port will do in `Host`, so that a tunnel works. A browser always sends the header.
fn is_own(host: Option<&str>, origin: Option<&str>, address: &str) -> bool {
    let name = |authority: &str| Some(authority.parse::<Authority>().ok()?.host().to_ascii_lowercase());
    let is_local = |host: String| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
            || Some(host) == name(address)
    };
    host.is_none_or(|host| name(host).is_some_and(is_local))
        && origin.is_none_or(|origin| host.is_some() && origin.strip_prefix("http://") == host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_local_names_and_the_servers_own_pages_pass() {
        for (host, origin, passes) in [
            (None, None, true),
            (Some("127.0.0.1:8088"), None, true),
            (Some("[::1]:9"), None, true),
            (Some("Worker:1"), None, true),
            (Some("localhost:9"), Some("http://localhost:9"), true),
            (Some("localhost:9"), Some("http://localhost:3000"), false),
            (Some("localhost:9"), Some("null"), false),
            (None, Some("null"), false),
            (Some("localhost.example:8088"), Some("http://localhost.example:8088"), false),
            (Some(""), None, false),
        ] {
            assert_eq!(is_own(host, origin, "worker:8088"), passes, "{host:?} {origin:?}");
        }
    }
}
