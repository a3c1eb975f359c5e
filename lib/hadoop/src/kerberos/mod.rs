//! Kerberos by Hadoop's keys: a server's [`Acceptor`], a client's [`Initiator`], and the sessions that follow.

mod acceptor;
mod causes;
mod initiator;
mod java_regex;
mod names;
mod principal;
mod session;
mod threads;

pub use acceptor::{Acceptor, Admitted, Login, Port};
use config::{ConfigError, Configuration};
pub use initiator::Initiator;
pub(crate) use initiator::{Begun, KDC_TIMEOUT};
pub use java_regex::JavaRegex;
pub use names::NameRules;
pub use principal::own_principal;
pub use session::Sessions;

pub const AUTHENTICATION: &str = "hadoop.security.authentication";
pub const MANAGER_PRINCIPAL: &str = "yarn.resourcemanager.principal";
const LIBRARY: &str = "heddle.security.gssapi-library";

/// Whether the cluster takes Kerberos tickets. A cluster that only reads from an HDFS with Kerberos sets
/// `hadoop.security.authentication` too, but names no principal for its RMs.
pub fn is_enabled(conf: &Configuration) -> Result<bool, ConfigError> {
    Ok(conf.text(AUTHENTICATION)?.is_some_and(|method| method.eq_ignore_ascii_case("kerberos"))
        && crate::security::is_enabled(conf)?
        && conf.text(MANAGER_PRINCIPAL)?.is_some())
}

/// Why the principal cannot get a ticket with this keytab, if it cannot. It may block on the KDC.
pub fn login_problem(principal: &str, keytab: &str, ticket_cache: &str) -> Option<String> {
    let log_in = |library: &'static gssapi::Library| {
        library.log_in(principal, keytab, ticket_cache).map_err(|error| causes::explain(&error))
    };
    let cause = LibraryFile(gssapi::DEFAULT_LIBRARY.to_owned()).load().and_then(log_in).err()?;
    Some(format!("Kerberos: {principal} cannot log in with {keytab}: {cause}"))
}

/// The file name of the GSSAPI library.
#[derive(Clone, Debug, PartialEq, Eq)]
struct LibraryFile(String);

impl LibraryFile {
    fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        Ok(Self(conf.text(LIBRARY)?.unwrap_or_else(|| gssapi::DEFAULT_LIBRARY.to_owned())))
    }

    fn load(&self) -> Result<&'static gssapi::Library, String> {
        gssapi::Library::load(&self.0).map_err(|error| {
            format!(
                "the GSSAPI library cannot be loaded ({error}). Install MIT Kerberos's libgssapi-krb5-2 or \
                 krb5-libs, or name the library in {LIBRARY}"
            )
        })
    }
}
