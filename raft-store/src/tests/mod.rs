//! Members in this process, over loopback TCP and real folders.

mod cluster;
mod folders;
mod lost_replies;
mod membership;
mod peers;
mod replication;
mod storage_suite;
mod tcp;
