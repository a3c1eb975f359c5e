//! Internal to Heddle: `heddle._native`, the extension module of the Python package.
//!
//! It only makes the calls of `client` and `am-client` block. What users see is in `python/heddle`, where
//! `_native.pyi` declares everything that is exported here. Records cross as JSON text.

mod application;
mod blocking;
mod cluster;
mod errors;
mod logs;
mod master;
mod options;
mod watch;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::cluster::Client;
    #[pymodule_export]
    use super::master::{Master, Ticket};
    #[pymodule_export]
    use super::options::job_flags;
    #[pymodule_export]
    use super::watch::Watch;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
