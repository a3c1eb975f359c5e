//! Runs the asynchronous libraries on the caller's thread.

use crate::error::{Error, Result};

pub(crate) fn new() -> Result<tokio::runtime::Runtime> {
    let built = tokio::runtime::Builder::new_current_thread().enable_all().build();
    built.map_err(|error| Error::Permanent(format!("cannot start a client: {error}")))
}
