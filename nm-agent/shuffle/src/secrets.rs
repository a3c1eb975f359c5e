//! Finds an application's secret in the service data of its launch contexts.

use nm_core::{Secret, ServiceData, ServiceDataReader};
use serde::Deserialize;

use crate::settings::Kind;

const MAX_SECRET_BYTES: usize = 4096;

pub(crate) fn reader(kind: Kind, is_secure: bool) -> ServiceDataReader {
    match kind {
        Kind::MapReduce | Kind::Tez => read_job_token,
        Kind::Spark if is_secure => read_spark_with_secret,
        Kind::Spark => read_spark,
    }
}

fn bounded(secret: Vec<u8>) -> Result<Secret, &'static str> {
    if secret.len() > MAX_SECRET_BYTES {
        return Err("its secret is longer than 4096 bytes; use a shorter one");
    }
    Ok(Secret(secret))
}

fn read_job_token(data: &[u8]) -> Result<ServiceData, &'static str> {
    let token = hadoop::token::decode_token(data).ok().filter(|token| !token.password.is_empty());
    let token = token.ok_or("its service data must be a job token with a password")?;
    Ok(ServiceData { secret: bounded(token.password)?, may_be_stored: true })
}

/// Spark sends either the bare secret or a JSON object.
fn read_spark(data: &[u8]) -> Result<ServiceData, &'static str> {
    #[derive(Deserialize)]
    struct Options {
        #[serde(default)]
        secret: String,
        #[serde(default, rename = "spark.yarn.shuffle.server.recovery.disabled")]
        is_recovery_disabled: bool,
    }
    let (secret, may_be_stored) = match serde_json::from_slice::<Options>(data) {
        Ok(options) if data.starts_with(b"{") => (options.secret.into_bytes(), !options.is_recovery_disabled),
        _ => (data.to_vec(), true),
    };
    Ok(ServiceData { secret: bounded(secret)?, may_be_stored })
}

fn read_spark_with_secret(data: &[u8]) -> Result<ServiceData, &'static str> {
    let data = read_spark(data)?;
    if data.secret.0.is_empty() {
        return Err("on a secure cluster its callers must authenticate; add --conf spark.authenticate=true");
    }
    Ok(data)
}
