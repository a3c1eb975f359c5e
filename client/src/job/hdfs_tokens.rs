//! The tokens with which nodes fetch a job's shared files from HDFS, and upload its logs.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use config::Configuration;
use hadoop::kerberos;
use hadoop::token::Credentials;
use hadoop::user::TOKEN_FILE_VARIABLE;
use model::records::{ResourceUrl, Token};
use remote::Settings;
use remote::tokens::{Issuers, TokenClient, is_same_service, log_folder};

use super::Warn;

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(super) struct JobTokens {
    pub(super) credentials: Credentials,
    /// Whether any is from the user's token file. Those must still work after the job.
    pub(super) has_users_own: bool,
}

/// The user's tokens for HDFS, and a new one for each file system that the job needs and that has none among them.
/// It blocks.
pub(super) fn for_job(mut urls: Vec<ResourceUrl>, conf_dir: &Path, warn: Warn) -> Result<JobTokens> {
    let conf = Configuration::load_dir(conf_dir)?;
    let settings = Settings::read(&conf, conf_dir)?;
    if settings.has_kerberos() {
        urls.extend(log_folder(&conf)?);
    }
    if urls.is_empty() {
        return Ok(JobTokens::default());
    }
    let mut credentials = from_token_file()?;
    let has_users_own = credentials.tokens().next().is_some();
    if settings.has_kerberos() {
        add_missing(&mut credentials, &urls, settings, &conf, warn)?;
    }
    Ok(JobTokens { credentials, has_users_own })
}

/// The token for the RMs, which is in the same file, stays here.
fn from_token_file() -> Result<Credentials> {
    let mut chosen = Credentials::default();
    let Some(path) = std::env::var_os(TOKEN_FILE_VARIABLE).filter(|path| !path.is_empty()) else {
        return Ok(chosen);
    };
    let all = Credentials::read_file(path.as_ref())
        .with_context(|| format!("cannot read {} ({TOKEN_FILE_VARIABLE})", path.display()))?;
    for token in all.tokens().filter(|token| remote::TOKEN_KINDS.contains(&token.kind.as_str())) {
        chosen.add(format!("{} {}", token.kind, token.service), token.clone());
    }
    Ok(chosen)
}

/// Gets tokens with the user's ticket. A failure is only a warning, because the RM may get tokens for the job.
fn add_missing(
    tokens: &mut Credentials,
    urls: &[ResourceUrl],
    settings: Settings,
    conf: &Configuration,
    warn: Warn,
) -> Result<()> {
    let locations = Vec::from_iter(urls.iter().filter_map(|url| settings.locate(url).ok().flatten()));
    let issuers = Issuers::read(settings, conf)?;
    let renewer = renewer(conf)?;
    let mut tried = Vec::new();
    for (issuer, kind, service) in locations.iter().filter_map(|location| issuers.for_location(location)) {
        let has_one =
            tokens.tokens().any(|token| token.kind == kind && is_same_service(&token.service, &service));
        if has_one || tried.contains(&service) {
            continue;
        }
        tried.push(service.clone());
        let get = |issuer| {
            TokenClient { issuers: &issuers, issuer: &issuer, keytab: None, timeout: TIMEOUT }
                .get(&renewer, None)
        };
        match issuer.and_then(get) {
            Ok(token) if token.kind == kind => tokens.add(token.service.clone(), token),
            Ok(token) => tokens.add(service.clone(), Token { kind: kind.to_owned(), service, ..token }),
            Err(failure) => warn(format!(
                "cannot get a token for {service}: {failure}\n\
                 The nodes need one to fetch the job's files from there, or to upload its logs. Have you run `kinit`?"
            )),
        }
    }
    Ok(())
}

/// The RMs' principal. It is empty if they have none, and then nobody renews the token.
fn renewer(conf: &Configuration) -> Result<String> {
    let principal = conf.text(kerberos::MANAGER_PRINCIPAL)?.unwrap_or_default();
    let managers = config::managers(conf)?;
    let host = managers.first().map_or("", |manager| hadoop::security::host_of(&manager.client));
    Ok(principal.replace("/_HOST", &format!("/{}", host.to_lowercase())))
}
