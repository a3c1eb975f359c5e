//! Sets clusters up: `heddle up` on this machine, and `heddle init` for several hosts.
//!
//! Both commands build their configuration files with `conf`, and their keys with `authority`.

mod authority;
mod conf;
pub(crate) mod init;
pub(crate) mod local;
