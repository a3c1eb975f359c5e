//! Internal to Heddle: records, configuration files, Hadoop RPC, tokens and the node link.

pub mod config;
