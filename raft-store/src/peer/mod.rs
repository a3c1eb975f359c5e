//! Member to member: one request and its reply at a time on each connection.

pub(crate) mod client;
pub(crate) mod messages;
pub(crate) mod network;
pub(crate) mod server;
pub(crate) mod transport;
