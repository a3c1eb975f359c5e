//! Finds an application's secret in the service data of its launch contexts.

use nm_core::{Secret, SecretReader};
use serde::Deserialize;

use crate::settings::Kind;

const MAX_SECRET_BYTES: usize = 4096;

pub(crate) fn reader(kind: Kind, is_secure: bool) -> SecretReader {
    match kind {
        Kind::MapReduce | Kind::Tez => job_token_password,
        Kind::Spark if is_secure => demanded_spark_secret,
        Kind::Spark => spark_secret,
    }
}

fn bounded(secret: Vec<u8>) -> Result<Secret, &'static str> {
    if secret.len() > MAX_SECRET_BYTES {
        return Err("its secret is longer than 4096 bytes; use a shorter one");
    }
    Ok(Secret(secret))
}

fn job_token_password(data: &[u8]) -> Result<Secret, &'static str> {
    let token = hadoop::token::decode_token(data).ok().filter(|token| !token.password.is_empty());
    bounded(token.ok_or("its service data must be a job token with a password")?.password)
}

fn spark_secret(data: &[u8]) -> Result<Secret, &'static str> {
    #[derive(Deserialize)]
    struct Options {
        #[serde(default)]
        secret: String,
    }
    // Spark sends either the bare secret or a JSON object.
    let options = serde_json::from_slice::<Options>(data).ok().filter(|_| data.starts_with(b"{"));
    bounded(options.map_or_else(|| data.to_vec(), |options| options.secret.into_bytes()))
}

fn demanded_spark_secret(data: &[u8]) -> Result<Secret, &'static str> {
    let secret = spark_secret(data)?;
    if secret.0.is_empty() {
        return Err("on a secure cluster its callers must authenticate; add --conf spark.authenticate=true");
    }
    Ok(secret)
}
