//! The messages between members, and the client that sends them. A connection carries one request
//! and its reply at a time.

pub(crate) mod client;
pub(crate) mod messages;
pub(crate) mod network;
pub(crate) mod transport;
