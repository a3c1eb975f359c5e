//! Members in this process, over loopback TCP and real folders.

mod cluster;
mod folders;
mod peers;
mod replication;
mod storage_suite;
