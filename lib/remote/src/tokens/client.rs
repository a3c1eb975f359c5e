//! A NameNode's three calls about tokens. It takes them only from a caller with a Kerberos ticket.

use std::time::Duration;

use hdfs_native::{ClientBuilder, HdfsError};
use model::delegation::{HDFS_TOKEN_KIND, TokenFailure};
use model::records::{Timestamp, Token};
use tokio::task::spawn_blocking;

use super::{Issuer, Issuers};
use crate::error::Error;
use crate::hdfs::{SAME_KEYS, allow_kerberos, client_keys, login_failure};
use crate::runtime;

/// All calls of a process share the tickets that its keytab gets, so the KDC is seldom asked.
const TICKET_CACHE: &str = "MEMORY:heddle-token-client";

/// A principal, and the file with its key.
#[derive(Clone, Copy)]
pub struct Keytab<'a> {
    pub principal: &'a str,
    pub path: &'a str,
}

/// Each call blocks, and asks each NameNode of a name service at most once.
pub struct TokenClient<'a> {
    pub issuers: &'a Issuers,
    pub issuer: &'a Issuer,
    /// Without one, the caller is whoever has run `kinit`.
    pub keytab: Option<Keytab<'a>>,
    /// How long a call may take. A NameNode that is silent for a quarter of it is given up for the next.
    pub timeout: Duration,
}

impl TokenClient<'_> {
    /// A token of the caller's, or of a user for whom the caller is a proxy.
    pub fn get(&self, renewer: &str, as_proxy_for: Option<&str>) -> Result<Token, TokenFailure> {
        let tokens = self.call(as_proxy_for, async |client| client.get_delegation_tokens(renewer).await)?;
        let Some(token) = tokens.first() else {
            return Err(TokenFailure::NotCalled("the NameNode issues no tokens".to_owned()));
        };
        Ok(Token {
            identifier: token.identifier().to_vec(),
            password: token.password().to_vec(),
            kind: token.kind().to_owned(),
            service: token.service().to_owned(),
        })
    }

    /// Returns the token's new expiry.
    pub fn renew(&self, token: &Token) -> Result<Timestamp, TokenFailure> {
        let token = self.for_rpc(token);
        let expires = self.call(None, async |client| client.renew_delegation_token(&token).await)?;
        Ok(expires.try_into().unwrap_or(Timestamp::MAX))
    }

    pub fn cancel(&self, token: &Token) -> Result<(), TokenFailure> {
        let token = self.for_rpc(token);
        self.call(None, async |client| client.cancel_delegation_token(&token).await)
    }

    /// A NameNode's tokens for WebHDFS differ from those for RPC only in their kind and service.
    fn for_rpc(&self, token: &Token) -> hdfs_native::Token {
        let Token { identifier, password, .. } = token.clone();
        hdfs_native::Token::new(identifier, password, HDFS_TOKEN_KIND, self.issuer.service())
    }

    fn call<T>(
        &self,
        as_proxy_for: Option<&str>,
        call: impl AsyncFnOnce(&hdfs_native::Client) -> hdfs_native::Result<T>,
    ) -> Result<T, TokenFailure> {
        if let Some(problem) = self.issuers.settings.problem() {
            return Err(TokenFailure::Refused(format!("the configuration is not valid: {problem}")));
        }
        let runtime = runtime::new().map_err(|error| TokenFailure::Transient(error.to_string()))?;
        let mut builder = self.builder().with_io_runtime(runtime.handle().clone());
        if let Some(user) = as_proxy_for {
            builder = builder.with_user(user);
        }
        let calling = async {
            match async { call(&builder.build()?).await }.await {
                // This is all that the library says if it has no ticket-granting ticket.
                Err(HdfsError::NoSASLMechanism) => Err(self.why_there_is_no_ticket().await),
                outcome => outcome.map_err(failure),
            }
        };
        let outcome = runtime.block_on(async { tokio::time::timeout(self.timeout, calling).await });
        // A thread may still be waiting for the KDC.
        runtime.shutdown_background();
        let silent = || format!("the NameNode or the KDC gave no answer within {:?}", self.timeout);
        outcome.map_err(|_| TokenFailure::Transient(silent()))?
    }

    async fn why_there_is_no_ticket(&self) -> TokenFailure {
        let Some(Keytab { principal, path }) = self.keytab else {
            return TokenFailure::Refused("Kerberos: you have no valid ticket".to_owned());
        };
        let (principal, path) = (principal.to_owned(), path.to_owned());
        let cause = spawn_blocking(move || login_failure(&principal, &path, TICKET_CACHE)).await;
        TokenFailure::Transient(cause.unwrap_or_else(|error| error.to_string()))
    }

    fn builder(&self) -> ClientBuilder {
        let settings = &self.issuers.settings;
        let authority = self.issuer.authority();
        let mut keys = client_keys(settings, authority, self.timeout / 4);
        allow_kerberos(&mut keys, settings);
        // With no folder named, the library would also read the one in HADOOP_CONF_DIR.
        let builder = ClientBuilder::new().with_config_dir("/dev/null").with_config(keys);
        let builder = builder.with_url(format!("hdfs://{authority}"));
        let Some(Keytab { principal, path }) = self.keytab else { return builder };
        builder
            .with_kerberos_principal(principal)
            .with_kerberos_keytab(path)
            .with_kerberos_cache(TICKET_CACHE)
    }
}

fn failure(error: HdfsError) -> TokenFailure {
    match error {
        HdfsError::RPCError(class, message) | HdfsError::FatalRPCError(class, message) => {
            match Error::from_exception(&class, &message) {
                error if class.ends_with("InvalidToken") => TokenFailure::Invalid(error.to_string()),
                // The NameNode's replay cache sometimes refuses one of two honest calls that come at once.
                error if class.ends_with("SaslException") => TokenFailure::Transient(error.to_string()),
                Error::Transient(text) => TokenFailure::Transient(text),
                error => TokenFailure::Refused(error.to_string()),
            }
        }
        HdfsError::GSSAPIError(_, _, message) => TokenFailure::Transient(format!("Kerberos: {message}")),
        HdfsError::SASLError(_) => TokenFailure::Transient(format!("{error}. {SAME_KEYS}")),
        error => match Error::from(error) {
            Error::Transient(text) => TokenFailure::Transient(text),
            error => TokenFailure::Refused(error.to_string()),
        },
    }
}
