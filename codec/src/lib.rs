//! Internal to Heddle, with no stable API: the binary encoding of stored data and of messages
//! between its own processes.
//!
//! The encoding is not self-describing. So every file and handshake starts with a format version,
//! enums only grow at the end, and decoding has a size limit.

mod binary;
mod channel;

pub use binary::{DecodeError, decode, encode};
pub use channel::{ChannelError, Greeting, Receiver, Sender, open};
