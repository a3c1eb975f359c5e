//! An HTTP client for the web ports of a cluster's own daemons.

use hadoop::security::{Role, Trust, crypto_provider};
use ureq::config::{Config, ConfigBuilder};
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    ConnectionDetails, Connector, NextTimeout, RustlsConnector, TcpConnector, Transport,
};

/// Makes a client that, over HTTPS, accepts only a daemon of this `role` with a certificate from `trust`. It
/// ignores proxy settings and redirects, because it must reach the cluster's own addresses directly.
pub fn web_client(config: ConfigBuilder<AgentScope>, trust: Option<&Trust>, role: Role) -> ureq::Agent {
    let authorities = trust.into_iter().flat_map(Trust::certificates);
    let authorities: Vec<_> = authorities.map(|der| Certificate::from_der(der).to_owned()).collect();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&authorities))
        .unversioned_rustls_crypto_provider(crypto_provider());
    let config = config.proxy(None).max_redirects(0).tls_config(tls.build()).build();
    let connector = ().chain(TcpConnector::default()).chain(ByRole(role, RustlsConnector::default()));
    ureq::Agent::with_parts(config, connector, SkipInvalidHosts::default())
}

/// A resolver that fails at once for names under `.invalid`, which simulated nodes use.
#[derive(Debug, Default)]
struct SkipInvalidHosts(DefaultResolver);

fn is_invalid_domain(host: &str) -> bool {
    host.ends_with(".invalid")
}

impl Resolver for SkipInvalidHosts {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        if uri.host().is_some_and(is_invalid_domain) {
            return Err(ureq::Error::HostNotFound);
        }
        self.0.resolve(uri, config, timeout)
    }
}

/// Starts TLS as if the URL named the role, on the connection that was made to the real host.
#[derive(Debug)]
struct ByRole(Role, RustlsConnector);

impl<In: Transport> Connector<In> for ByRole {
    type Out = <RustlsConnector as Connector<In>>::Out;

    fn connect(
        &self,
        real: &ConnectionDetails,
        socket: Option<In>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        let scheme = if real.needs_tls() { "https" } else { "http" };
        let uri = Uri::builder().scheme(scheme).authority(self.0.dns_name()).path_and_query("/").build()?;
        let details = ConnectionDetails {
            uri: &uri,
            addrs: real.addrs.clone(),
            current_time: real.current_time.clone(),
            run_connector: real.run_connector.clone(),
            register_shutdown: real.register_shutdown.clone(),
            ..*real
        };
        self.1.connect(&details, socket)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_reserved_domain_is_skipped() {
        let hosts = ["n1.simulated.invalid", "invalid.example.org", "127.0.0.1"];
        assert_eq!(hosts.map(super::is_invalid_domain), [true, false, false]);
    }
}
