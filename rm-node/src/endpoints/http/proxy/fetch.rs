//! One request to an application's web server.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use actix_web::http::StatusCode;
use model::records::ApplicationId;
use model::text::shown;
use rest::Failure;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{NextTimeout, TcpConnector};
use url::{Position, Url};

use super::{address, page};
use crate::service::MasterWebsite;

pub(super) const VIA: &str = "1.1 heddle";
const MAX_BODY_BYTES: usize = 16 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(30);
/// The most addresses that ureq accepts from a resolver.
const MAX_ADDRESSES: usize = 16;

/// Everything that the application learns of a request. The client's other headers, cookies and ticket are not passed
/// on.
pub(super) struct Fetch {
    pub(super) id: ApplicationId,
    pub(super) site: MasterWebsite,
    pub(super) rest: String,
    pub(super) query: String,
    pub(super) viewer: String,
    pub(super) accept: Option<String>,
    /// What a page's links are to start with. It is not sent.
    pub(super) root: String,
}

pub(super) enum Fetched {
    /// A redirect to this path and query, below the application's root.
    Moved(String),
    Document(Document),
}

/// The parts of the application's response that are passed on to the client.
pub(super) struct Document {
    pub(super) status: StatusCode,
    pub(super) content_type: Option<String>,
    pub(super) disposition: Option<String>,
    pub(super) body: Vec<u8>,
}

impl Fetch {
    /// Sends the request and reads the response. This blocks.
    pub(super) fn run(self) -> Result<Fetched, Failure> {
        let home = Url::parse(&self.site.url)
            .map_err(|error| self.failure(format!("cannot be reached, as that is not a URL: {error}")))?;
        let url = below(&home, &self.rest, &self.query)
            .ok_or_else(|| Failure::bad_request("The path leads out of the application's pages"))?;
        let config = Config::builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(TIMEOUT));
        let agent = ureq::Agent::with_parts(config.build(), TcpConnector::default(), self.pin(&home)?);
        // As with YARN's proxy, the cookie is how Spark's own ACLs know the viewer.
        let request = (agent.get(url.as_str()).header("Via", VIA))
            .header("Accept", self.accept.as_deref().unwrap_or("*/*"))
            .header("Cookie", format!("proxy-user={}", rest::percent_encode(&self.viewer)));
        let mut response = request.call().map_err(|error| self.broken(&error))?;

        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        if let Some(location) = header("location").filter(|_| response.status().is_redirection()) {
            return self.moved(&home, &url, &location).map(Fetched::Moved);
        }
        let content_type = header("content-type");
        let disposition = header("content-disposition");
        let status = StatusCode::from_u16(response.status().as_u16()).ok();
        let status = status.filter(|status| !status.is_informational());
        let status = status.ok_or_else(|| self.failure("answered with no document"))?;
        let body = response.body_mut().with_config().limit(MAX_BODY_BYTES as u64).read_to_vec();
        let mut body = body.map_err(|error| self.broken(&error))?;
        if content_type.as_ref().is_some_and(|kind| kind.to_ascii_lowercase().starts_with("text/html")) {
            let adapted = page::adapt(&body, &address::root(self.id, None), &self.root, MAX_BODY_BYTES);
            body = adapted.ok_or_else(|| self.too_long())?;
        }
        Ok(Fetched::Document(Document { status, content_type, disposition, body }))
    }

    /// The name is looked up once, so it cannot mean one host for the check and another for the connection.
    fn pin(&self, home: &Url) -> Result<Pinned, Failure> {
        let MasterWebsite { node, node_address, .. } = &self.site;
        let named =
            home.socket_addrs(|| None).map_err(|error| self.failure(format!("cannot be found: {error}")))?;
        let of_node = (node.trim_matches(['[', ']']), 0).to_socket_addrs().into_iter().flatten();
        let allowed = on_node(named, &of_node.map(|it| it.ip()).collect::<Vec<_>>(), *node_address);
        if allowed.is_empty() {
            return Err(self.failure(format!(
                "is not on {node}, where its master runs, and the proxy reaches no other host. A Spark driver in \
                 client mode is on the host that submitted it; use --deploy-mode cluster to see its pages here"
            )));
        }
        Ok(Pinned(allowed))
    }

    fn moved(&self, home: &Url, from: &Url, location: &str) -> Result<String, Failure> {
        let to = from.join(location).ok().filter(|to| to.origin() == home.origin());
        let place = to.as_ref().and_then(|to| {
            let place = &to[Position::BeforePath..];
            [&address::root(self.id, None), home.path().trim_end_matches('/')]
                .into_iter()
                .find_map(|root| place.strip_prefix(root).filter(|rest| rest.starts_with('/')))
        });
        place.map(str::to_owned).ok_or_else(|| {
            let advice = match location.contains("/proxy/redirect/") {
                true => "It admits only the hosts in yarn.resourcemanager.webapp.address, and this one called from another address",
                false => "The proxy leads nowhere else",
            };
            self.failure(format!("redirects to {}. {advice}", shown(location)))
        })
    }

    fn broken(&self, error: &ureq::Error) -> Failure {
        match error {
            ureq::Error::BodyExceedsLimit(_) => self.too_long(),
            ureq::Error::Timeout(_) => {
                Failure::new(StatusCode::GATEWAY_TIMEOUT, self.failure("took too long"))
            }
            _ => self.failure(format!("does not answer: {error}. The application may be starting or ending")),
        }
    }

    fn too_long(&self) -> Failure {
        self.failure(format!("sent more than the proxy's limit of {} MiB", MAX_BODY_BYTES >> 20))
    }

    fn failure(&self, what: impl Display) -> Failure {
        let text = format!("The web server of {}, at {}, {what}", self.id, shown(&self.site.url));
        Failure::new(StatusCode::BAD_GATEWAY, text)
    }
}

/// `None` if `rest` climbs out of `home`.
fn below(home: &Url, rest: &str, query: &str) -> Option<Url> {
    let mut url = home.clone();
    let root = home.path().trim_end_matches('/');
    if rest != "/" {
        url.set_path(&format!("{root}{rest}"));
        url.path().strip_prefix(root).filter(|rest| rest.starts_with('/'))?;
    }
    if rest != "/" || !query.is_empty() {
        url.set_query(Some(query).filter(|query| !query.is_empty()));
    }
    url.set_fragment(None);
    Some(url)
}

/// Keeps the addresses in `named` that belong to the node. A loopback address leads to this RM's own host, so it passes
/// only for a node that runs there.
fn on_node(mut named: Vec<SocketAddr>, by_name: &[IpAddr], called_from: Option<IpAddr>) -> Vec<SocketAddr> {
    let called_from = called_from.map(|address| address.to_canonical());
    let is_here = called_from.is_some_and(|address| address.is_loopback());
    named.retain(|address| {
        let address = address.ip().to_canonical();
        let is_this_host = address.is_loopback() || address.is_unspecified();
        Some(address) == called_from || (by_name.contains(&address) && (is_here || !is_this_host))
    });
    named.truncate(MAX_ADDRESSES);
    named
}

#[derive(Debug)]
struct Pinned(Vec<SocketAddr>);

impl Resolver for Pinned {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let mut addresses = self.empty();
        for address in &self.0 {
            addresses.push(*address);
        }
        Ok(addresses)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_below_the_registered_one() {
        for (home, rest, query, expected) in [
            ("http://am:1", "/", "", Some("http://am:1/")),
            ("http://am:1", "/jobs/", "id=1", Some("http://am:1/jobs/?id=1")),
            ("http://am:1", "//other/@x", "", Some("http://am:1//other/@x")),
            ("http://am:1/ui?tab=2#top", "/", "", Some("http://am:1/ui?tab=2")),
            ("http://am:1/ui/?tab=2", "/a", "", Some("http://am:1/ui/a")),
            ("http://am:1/ui", "/../ui2", "", None),
            ("http://am:1/ui", "/%2e%2E/secret", "", None),
            ("http://am:1/ui", "/..\\secret", "", None),
        ] {
            let url = below(&home.parse().unwrap(), rest, query);
            assert_eq!(url.as_ref().map(Url::as_str), expected, "{home} {rest}");
        }
    }

    #[test]
    fn only_the_nodes_addresses_pass() {
        for (named, by_name, called_from, passes) in [
            ("192.0.2.1", "192.0.2.1", "192.0.2.9", true),
            ("192.0.2.9", "192.0.2.1", "::ffff:192.0.2.9", true),
            ("192.0.2.2", "192.0.2.1", "192.0.2.9", false),
            ("127.0.0.1", "192.0.2.1", "192.0.2.1", false),
            ("127.0.0.1", "127.0.0.1", "192.0.2.1", false),
            ("0.0.0.0", "0.0.0.0", "192.0.2.1", false),
            ("::1", "::1", "127.0.0.1", true),
            ("127.0.0.2", "127.0.0.1", "127.0.0.1", false),
        ] {
            let ip = |text: &str| text.parse::<IpAddr>().unwrap();
            let allowed = on_node(vec![(ip(named), 80).into()], &[ip(by_name)], Some(ip(called_from)));
            assert_eq!(!allowed.is_empty(), passes, "{named} {by_name} {called_from}");
        }
    }
}
