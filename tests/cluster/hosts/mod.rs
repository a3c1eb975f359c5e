//! Clusters on several hosts: what `heddle init` writes, and what such a cluster withstands.

mod closed;
mod faults;
mod import;
mod init;
mod names;
mod network;
mod shared;
mod site;
