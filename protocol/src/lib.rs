//! Internal to Heddle: records, configuration files, Hadoop RPC, tokens and the node link.

pub mod calls;
pub mod config;
pub mod daemon;
pub mod date;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod job;
pub mod link;
pub mod logging;
pub mod pace;
pub mod records;
pub mod rpc;
pub mod script;
pub mod security;
pub mod token;
pub mod tree;
pub mod user;
mod wire;
