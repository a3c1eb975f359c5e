//! Clusters on several hosts: what `heddle init` writes, and what such a cluster withstands.

mod batch;
mod closed;
mod faults;
mod import;
mod init;
mod kerberos_sites;
mod names;
mod network;
mod one_machine;
mod pipelines;
mod python;
mod results;
mod sessions;
mod shared;
mod site;
mod web_ports;
